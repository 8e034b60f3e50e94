"""Landmarks of a CT: blobs inside the body, each with a descriptor of what surrounds it.

Patients lie much the same way in every scanner, so patches keep the scan's own axes. That makes
descriptors far more telling than those of keypoints, which must survive any turn or mirror.
"""

from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ..fingerprint import DESCRIPTOR_SIZE
from ..imaging.grid import Grid
from ..imaging.weights import load_weights
from .body import Body

SHIPPED = Path(__file__).parents[1] / "assets" / "landmarks.npz"
STEP_MM = 3.0
BLOB_SIGMAS = (3.0, 5.0)
MIN_RESPONSE = 0.002
MAX_LANDMARKS = 500
SPREAD_MM = 45.0  # the best landmark of each cube this large comes before any second best
PATCHES = ((2.2, 4.0, 3.5), (6.0, 12.0, 3.0))  # blur and step in mm, and radius in steps
WIDTH = 256


def find_landmarks(body: Body) -> Tensor:
    """The places (n, 3) of the strongest blobs, spread over the body, best first."""
    fine = body.image.at_resolution(STEP_MM, BLOB_SIGMAS[0])
    wider = fine.filtered(np.sqrt(BLOB_SIGMAS[1] ** 2 - BLOB_SIGMAS[0] ** 2))
    response = (fine.values - wider.values).abs_()
    core, peaks = response[1:-1, 1:-1, 1:-1], response
    for axis in range(3):
        size = peaks.shape[axis] - 2
        before, own, after = (peaks.narrow(axis, n, size) for n in range(3))
        peaks = torch.maximum(before, own).maximum(after)
    indices = ((core >= peaks) & (core > MIN_RESPONSE)).nonzero() + 1
    steps = torch.eye(3, dtype=torch.long, device=indices.device)
    before, own, after = (
        response[(indices[:, None] + shift * steps).unbind(-1)] for shift in (-1, 0, 1)
    )
    curvature = (2 * own - before - after).clamp(min=1e-9)
    places = fine.position(indices + (after - before) / (2 * curvature))
    inside = body.mask.sample(places) > 0.8
    # A blob that is flat along some axis slides, as along a rib or the skin, and counts for less.
    places, strength = places[inside], curvature[inside].amin(1)
    places = places[strength.argsort(descending=True, stable=True)]
    return places[_spread_order(places.cpu().numpy())[:MAX_LANDMARKS]]


def _spread_order(places: np.ndarray) -> list[int]:
    """Reorders landmarks so that no one bone takes all the first places."""
    cubes = np.unique(places // SPREAD_MM, axis=0, return_inverse=True)[1].ravel()
    order = np.argsort(cubes, kind="stable")
    earlier = np.empty(len(places))
    earlier[order] = np.arange(len(places)) - np.searchsorted(cubes[order], cubes[order])
    return np.argsort((np.arange(len(places)) + 20) * (1 + earlier), kind="stable").tolist()


def ball(radius: float) -> np.ndarray:
    """The points (n, 3) of the unit lattice that lie within the radius."""
    reach = int(radius)
    lattice = np.indices((2 * reach + 1,) * 3).reshape(3, -1).T - reach
    return lattice[np.linalg.norm(lattice, axis=1) <= radius]


def patches(image: Grid, places: Tensor) -> Tensor:
    """(n, m): a close and a wide view around each place, each with mean 0 and about spread 1."""
    views = []
    for sigma, step, radius in PATCHES:
        blurred = image.at_resolution(max(STEP_MM, sigma), sigma)
        values = blurred.sample(places[:, None] + image.tensor(step * ball(radius)))
        values = values - values.mean(1, keepdim=True)
        views.append(values / (values.square().mean(1, keepdim=True) + 0.01**2).sqrt())
    return torch.cat(views, 1)


def describer() -> nn.Sequential:
    size = sum(len(ball(radius)) for *_, radius in PATCHES)
    return nn.Sequential(
        nn.Linear(size, WIDTH),
        nn.GELU(),
        nn.Linear(WIDTH, WIDTH),
        nn.GELU(),
        nn.Linear(WIDTH, DESCRIPTOR_SIZE),
    )


def describe(image: Grid, places: Tensor) -> Tensor:
    """A descriptor of unit length for each place."""
    return nn.functional.normalize(shipped_describer(image.device)(patches(image, places)), dim=1)


@cache
def shipped_describer(device: str) -> nn.Module:
    return load_weights(describer(), SHIPPED, device)

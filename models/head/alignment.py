"""Finds a head in a scan and aligns it to the template, without skull stripping."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from ..imaging.batching import in_batches
from ..imaging.grid import Grid, apply_affine
from ..imaging.preview import FLAT
from ..imaging.registration import refine
from .template import Template

COARSE_MM = 8.0
# Nodding varies most between scans. Each pose is within reach of refinement from its neighbours.
PITCHES = (-36, -24, -12, 0, 12, 24, 36)
YAWS = (-14, 0, 14)
SIZES = (0.88, 1.02)
RESIZINGS = (0.88, 0.96, 1.04)
USUAL_SHAPE = (0.89, 0.91, 0.82)  # the median over the train split: MNI152 is a large brain
STARTS = 5
KERNEL_SHAPE = (21, 25, 23)  # that holds the brain in every pose
PLAUSIBLE_SIZES = (0.55, 1.3)


@dataclass(frozen=True)
class Alignment:
    transform: Tensor  # (4, 4) from template to scan coordinates
    fit: float


def coarse_detail(image: Grid) -> Grid:
    return image.at_resolution(COARSE_MM, 4.0).detail(10.0, FLAT)


def medium_detail(image: Grid) -> Grid:
    return image.at_resolution(4.0, 2.2).detail(6.0, FLAT)


def align(images: Sequence[Grid], template: Template) -> list[Alignment]:
    """Places the template's brain in each image. The `fit` tells whether it is a head."""
    return in_batches(partial(_aligned, template), images)


def _aligned(template: Template, batch: Grid) -> list[Alignment]:
    coarse, medium = coarse_detail(batch), medium_detail(batch)
    starts = torch.stack([_search(image, template) for image in coarse.unbatched()])
    # At 8 mm the scalp passes for cortex, and would pull the brain outwards if it could stretch.
    poses = _best(
        *refine(template.coarse_target, coarse, starts, 6, rigid=True), coarse, template, 2
    )
    resizings = coarse.tensor([np.diag([size, size, size, 1]) for size in RESIZINGS])
    resized = (poses[:, :, None] @ resizings).flatten(1, 2)
    best = _best(*refine(template.sparse_target, medium, resized, 7), medium, template, 1)
    transforms, fits = refine(template.medium_target, medium, best, 12)
    return list(map(Alignment, transforms[:, 0], (fits * _plausible(transforms))[:, 0].tolist()))


def _plausible(transforms: Tensor) -> Tensor:
    sizes = torch.linalg.svdvals(transforms[..., :3, :3])
    return (sizes[..., 2] > PLAUSIBLE_SIZES[0]) & (sizes[..., 0] < PLAUSIBLE_SIZES[1])


def _best(transforms: Tensor, fits: Tensor, batch: Grid, template: Template, count: int) -> Tensor:
    """Picks the `count` best transforms.

    A good fit of a small corner is chance, so fits count by the root of their cover.
    """
    cover = batch.contains(apply_affine(template.coarse_target.points, transforms)).float().mean(-1)
    best = (fits * cover.sqrt() * _plausible(transforms)).topk(count).indices
    return transforms.take_along_dim(best[..., None, None], 1)


def _search(coarse: Grid, template: Template) -> Tensor:
    """Cross-correlates with the template in every pose at every shift. Gives (STARTS, 4, 4)."""
    size = coarse.shape
    # Correlation by FFT wraps around: padding keeps a brain at one border off the opposite one.
    shape = tuple(int(n) for n in np.maximum((size + 11) // 8 * 8, 32))
    poses, spectra = _posed_spectra(template, shape)
    padded = coarse.values.new_zeros(shape)
    padded[: size[0], : size[1], : size[2]] = coarse.values
    centred = padded.roll([n // 2 for n in KERNEL_SHAPE], (0, 1, 2))
    scores = spectra * torch.fft.rfftn(centred)
    for axis in (1, 2):  # an axis at a time, so that the padding's scores are not worked out
        scores = torch.fft.ifft(scores, dim=axis).narrow(axis, 0, size[axis - 1])
    peaks, places = torch.fft.irfft(scores, shape[2])[..., : size[2]].flatten(1).max(1)
    best = peaks.topk(STARTS).indices
    starts = poses[best]
    indices = np.stack(np.unravel_index(places[best].cpu().numpy(), size), 1)
    starts[:, :3, 3] = coarse.position(coarse.tensor(indices))
    return starts


@lru_cache(maxsize=8)
def _posed_spectra(template: Template, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    poses, kernels = _posed_kernels(template)
    return poses, torch.fft.rfftn(kernels, shape).conj_physical_()


@lru_cache(maxsize=2)
def _posed_kernels(template: Template) -> tuple[Tensor, Tensor]:
    coarse = template.coarse
    poses = coarse.tensor([_pose(*p) for p in itertools.product(PITCHES, YAWS, SIZES)])
    shape = KERNEL_SHAPE
    box = Grid(coarse.values.new_empty(shape), COARSE_MM * np.array(shape))
    points = apply_affine(box.points().view(-1, 3), torch.linalg.inv(poses))
    kernels = coarse.with_values(coarse.values * template.surround.values).sample(points)
    return poses, (kernels / kernels.norm(dim=1, keepdim=True)).view(-1, *shape)


def _pose(pitch: float, yaw: float, size: float) -> np.ndarray:
    (cos_p, cos_y), (sin_p, sin_y) = (f(np.radians([pitch, yaw])) for f in (np.cos, np.sin))
    nod = np.array([[1, 0, 0], [0, cos_p, -sin_p], [0, sin_p, cos_p]])
    turn = np.array([[cos_y, -sin_y, 0], [sin_y, cos_y, 0], [0, 0, 1]])
    pose = np.eye(4)
    pose[:3, :3] = size * turn @ nod * USUAL_SHAPE
    return pose

"""Simulates another day's CT of the same person, for training and for benchmarks."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from ..imaging.grid import VOXEL_BLUR, Grid
from ..volume import Volume, unpadded
from .fields import smooth_noise

AIR_HU = -1000.0
WINDOWS = ((-160, 240), (-135, 215), (-200, 400), (-450, 1050))


@dataclass(frozen=True)
class Rescan:
    volume: Volume
    to_source: Callable[[Tensor], Tensor]  # mm from its centre to mm from the source's


def simulate_rescan(source: Volume, rng: np.random.Generator, bend_mm: float = 8) -> Rescan:
    """Another pose, coverage, slice grid, kernel, contrast phase and noise.

    The body bends smoothly by about `bend_mm`, and by a fifth of that from place to place.
    """
    image = Grid(torch.tensor(source.first).clamp(min=AIR_HU), source.spacing * source.first.shape)
    low, high = np.array([(s.start, s.stop) for s in unpadded(source.first > -500)]).T
    size, centre = (
        (high - low) * source.spacing,
        (low + high) * source.spacing / 2 - image.extent / 2,
    )
    extent = size * [1.05, 1.05, rng.uniform(0.55, 1)]
    centre[2] += rng.uniform(-0.5, 0.5) * (size[2] - extent[2])
    spacing = np.maximum(source.spacing * rng.uniform(0.9, 1.15), [1.5, 1.5, rng.uniform(2, 5)])
    box = Grid(torch.empty(np.ceil(extent / spacing).astype(int).tolist()), extent)
    turn = Rotation.from_euler("xyz", rng.normal(0, [7, 4, 5]), degrees=True).as_matrix()
    bend = bend_mm * min(1, size.max() / 300) / np.sqrt(3)
    shifts = [
        bend
        * (smooth_noise(box, box.extent / 6, rng) + smooth_noise(box, box.extent / 16, rng) / 5)
        for _ in range(3)
    ]

    def to_source(places: Tensor) -> Tensor:
        shift = torch.stack([box.with_values(own).sample(places) for own in shifts], -1)
        return places @ box.tensor(turn) + box.tensor(centre) + shift

    there = to_source(box.points())
    thick = image.at_resolution(image.spacing, VOXEL_BLUR * box.spacing)
    values = torch.where(thick.contains(there), thick.sample(there), AIR_HU)
    values += rng.uniform(-0.5, 1.2) * (
        values - box.with_values(values).filtered(0.8 * box.spacing * [1, 1, 0]).values
    )
    uptake = torch.exp(-((values - 50) / 45).square()) * (
        smooth_noise(box, box.extent / 40, rng) + 0.3
    ).clamp(min=0)
    values += rng.uniform(0, 70) * uptake
    values += rng.uniform(4, 22) * box.tensor(rng.standard_normal(values.shape, np.float32))
    return Rescan(Volume(np.asfortranarray(values.round().numpy()), box.spacing, "CT"), to_source)


def windowed(volume: Volume, rng: np.random.Generator) -> Volume:
    """The CT in one of the usual windows, at 8 bits."""
    low, high = WINDOWS[rng.integers(len(WINDOWS))]
    voxels = ((volume.voxels.clip(low, high) - low) * (255 / (high - low))).round()
    return replace(volume, voxels=voxels)

"""A volume as a tensor in a box, and the filters that all matching is built from.

Coordinates are millimetres from the centre of the box, along the voxel axes. Every resampling
keeps the box, so a transform found at one resolution holds at all others.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import grid_sample

VOXEL_BLUR = 0.4  # the Gaussian sigma, in voxels, that stands for an image's own resolution
BAND_ROWS = 24  # filter matrices are banded; this many rows at a time skips most of their zeros


@dataclass(frozen=True)
class Grid:
    values: Tensor  # (x, y, z) float32
    extent: np.ndarray  # (3,) mm

    @property
    def spacing(self) -> np.ndarray:
        return self.extent / self.values.shape

    def tensor(self, array: ArrayLike) -> Tensor:
        """The array as float32 on this grid's device."""
        return torch.as_tensor(np.array(array, np.float32), device=self.values.device)

    def holding(self, values: Tensor) -> "Grid":
        return Grid(values, self.extent)

    def filtered(self, sigma: ArrayLike, shape: ArrayLike | None = None) -> "Grid":
        """Blurs by `sigma` mm and interpolates to `shape`. Borders average only what is inside."""
        values = self.values
        sizes = np.asarray(values.shape if shape is None else shape)
        sigmas = np.asarray(sigma) / self.spacing
        for axis in (2, 1, 0):  # each pass consumes the last axis and puts its result first
            rows = values.reshape(-1, values.shape[2]).T
            size = int(sizes[axis])
            out = values.new_empty((size, rows.shape[1]))
            bands = _bands(len(rows), size, round(float(sigmas[axis]), 2), values.device)
            for target, source, weights in bands:
                torch.mm(weights, rows[source], out=out[target])
            values = out.view(size, values.shape[0], values.shape[1])
        return self.holding(values)

    def at_resolution(self, step: ArrayLike, sigma: ArrayLike) -> "Grid":
        """Resamples to about `step` mm, blurred to `sigma` mm counting the image's own blur."""
        missing = np.square(sigma) - np.square(VOXEL_BLUR * self.spacing)
        shape = np.maximum(np.round(self.extent / np.asarray(step)), 2)
        return self.filtered(np.sqrt(missing.clip(0)), shape)

    def detail(self, window: float, floor: float) -> "Grid":
        """Local contrast: less the local mean, over the local spread. Needs no bias correction.

        `floor` is the spread below which a region counts as flat.
        """
        centred = self.values - self.filtered(window).values
        variance = self.holding(centred.square()).filtered(window).values
        return self.holding(centred.mul_(variance.add_(floor**2).rsqrt_()))

    def sample(self, points: Tensor) -> Tensor:
        """Trilinear values at `points` (..., 3); beyond the box, those at its border."""
        unit = (points * self.tensor(2 / self.extent)).reshape(1, 1, 1, -1, 3)
        volume = self.values.permute(2, 1, 0)[None, None]
        values = grid_sample(volume, unit, padding_mode="border", align_corners=False)
        return values.view(points.shape[:-1])

    def contains(self, points: Tensor, margin: ArrayLike = 0) -> Tensor:
        inside = points.abs() <= self.tensor(self.extent / 2 - np.asarray(margin))
        return inside[..., 0] & inside[..., 1] & inside[..., 2]

    def position(self, indices: Tensor) -> Tensor:
        """The coordinates of voxel `indices` (..., 3)."""
        return (indices + 0.5) * self.tensor(self.spacing) - self.tensor(self.extent / 2)

    def points(self) -> Tensor:
        """The coordinates of all voxels, (x, y, z, 3)."""
        return self.position(self.tensor(np.moveaxis(np.indices(self.values.shape), 0, -1)))


def moved(points: Tensor, transform: Tensor) -> Tensor:
    """Applies affine `transform` (..., 4, 4) to `points` (n, 3), giving (..., n, 3)."""
    return points @ transform[..., :3, :3].mT + transform[..., None, :3, 3]


@lru_cache(maxsize=1024)
def _bands(
    size_in: int, size_out: int, sigma: float, device: torch.device
) -> list[tuple[slice, slice, Tensor]]:
    """The non-zero blocks of the matrix that blurs one axis and interpolates it linearly."""
    index = np.arange(size_in)
    centres = ((np.arange(size_out) + 0.5) * size_in / size_out - 0.5).clip(0, size_in - 1)
    below = centres.astype(int)
    matrix = np.zeros((size_out, size_in))
    for tap, share in ((below, 1 - (centres - below)), (below + 1, centres - below)):
        distance = (index - tap.clip(max=size_in - 1)[:, None]) / max(sigma, 1e-3)
        kernel = np.exp(-0.5 * np.minimum(distance**2, 16)) * (np.abs(distance) <= 3.5)
        matrix += share[:, None] * kernel / kernel.sum(1, keepdims=True)
    bands = []
    for start in range(0, size_out, BAND_ROWS):
        target = slice(start, start + BAND_ROWS)
        used = np.flatnonzero(matrix[target].any(0))
        source = slice(used[0], used[-1] + 1)
        weights = torch.tensor(matrix[target, source], dtype=torch.float32, device=device)
        bands.append((target, source, weights))
    return bands

"""A volume as a tensor in a box, and the filters that all matching is built from.

Coordinates are millimetres from the centre of the box, along the voxel axes. Every resampling
keeps the box, so a transform found at one resolution holds at all others.

A grid may also be a batch of n volumes, each with a shape and box of its own. Its values, extents
and the points given to it then have n as their first axis, and each volume gets the result that
it would get alone.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import grid_sample

VOXEL_BLUR = 0.4  # the Gaussian sigma, in voxels, that stands for an image's own resolution
KERNEL_REACH = 3.5  # in sigmas
BAND_ROWS = 16  # filter matrices are banded; this many rows at a time skips most of their zeros
GPU_BAND_ROWS = 288  # as a GPU wants few products, and a long axis needs no square matrix


@dataclass(frozen=True)
class Grid:
    values: Tensor  # (x, y, z) float32; in a batch, padded at the far ends
    extent: np.ndarray  # (3,) mm
    shapes: np.ndarray | None = None  # (n, 3), of a batch's volumes without their padding

    @classmethod
    def batch(cls, images: Sequence["Grid"]) -> "Grid":
        shapes = np.array([image.shape for image in images])
        values = images[0].values.new_zeros((len(images), *shapes.max(0)))
        for padded, image, (x, y, z) in zip(values, images, shapes, strict=True):
            padded[:x, :y, :z] = image.values
        return cls(values, np.array([image.extent for image in images]), shapes)

    def unbatched(self) -> list["Grid"]:
        volumes = zip(self.values, self.extent, self.shape, strict=True)
        return [Grid(values[:x, :y, :z], extent) for values, extent, (x, y, z) in volumes]

    @property
    def shape(self) -> np.ndarray:
        return np.array(self.values.shape) if self.shapes is None else self.shapes

    @property
    def spacing(self) -> np.ndarray:
        return self.extent / self.shape

    @property
    def device(self) -> str:
        return str(self.values.device)

    def tensor(self, array: ArrayLike) -> Tensor:
        """The array as float32 on this grid's device."""
        return uploaded(np.array(array, np.float32), self.values.device)

    def with_values(self, values: Tensor) -> "Grid":
        return replace(self, values=values)

    def filtered(self, sigma: ArrayLike, shape: ArrayLike | None = None) -> "Grid":
        """Blurs by `sigma` mm and interpolates to `shape`. Borders average only what is inside."""
        values, lead = self.values, self.values.shape[:-3]
        after = np.broadcast_to(self.shape if shape is None else shape, (*lead, 3)).astype(int)
        plans = np.stack([self.shape, after, np.round(np.asarray(sigma) / self.spacing, 2)], -1)
        for axis in (2, 1, 0):  # each pass consumes the last axis and puts its result first
            values = _filter_last(values, plans[..., axis, :])
        return Grid(values, self.extent, after if lead else None)

    def at_resolution(self, step: ArrayLike, sigma: ArrayLike) -> "Grid":
        """Resamples to about `step` mm, blurred to `sigma` mm counting the image's own blur."""
        return self.filtered(*_resampling(self.extent, self.spacing, step, sigma))

    def detail(self, window: float, floor: float) -> "Grid":
        """Local contrast: less the local mean, over the local spread. Needs no bias correction.

        `floor` is the spread below which a region counts as flat.
        """
        centred = self.values - self.filtered(window).values
        variance = self.with_values(centred.square()).filtered(window).values
        return self.with_values(centred.mul_(variance.add_(floor**2).rsqrt_()))

    def sample(self, points: Tensor) -> Tensor:
        """Trilinear values at `points` (..., 3); beyond the box, those at its border.

        It blends two bilinear samples, which a CPU takes in a quarter of the time of one in 3D.
        That rounds the places by about a thousandth of a voxel. It is quickest where each
        coordinate lies together in memory, as `apply_affine` leaves it.
        """
        planes, (scale, shift, low, high) = self._as_planes, self._to_planes
        count, rows = len(planes), self.values.shape[-2]
        given = (points if self.values.ndim > 3 else points[None]).movedim(-1, 0)
        scale, shift = (term.view(3, count, *[1] * (given.ndim - 2)) for term in (scale, shift))
        places = torch.addcmul(shift, given, scale, out=given.new_empty(given.shape))
        x, y, _ = places = places.view(3, count, 1, -1).clamp_(low, high)
        before = x.floor().clamp_(max=self.values.shape[-3] - 2)
        y.add_(before, alpha=rows).mul_(2 / (planes.shape[3] - 1)).sub_(1)
        both = grid_sample(planes, places[1:].movedim(0, -1), "bilinear", "border", True)
        return both[:, 0].lerp_(both[:, 1], x.sub_(before)).reshape(points.shape[:-1])

    @cached_property
    def _as_planes(self) -> Tensor:
        """(n, 2, z, x·y): all planes but the last in one image, and beside it each one's next."""
        x, y, z = self.values.shape[-3:]
        volumes = self.values.reshape(-1, x, y, z).contiguous()
        return volumes.as_strided((len(volumes), 2, z, (x - 1) * y), (x * y * z, y * z, 1, z))

    @cached_property
    def _to_planes(self) -> tuple[Tensor, ...]:
        """A scale, a shift and two limits, from mm to voxels in x and y, and to -1 to 1 in z."""
        unit, start = np.array([1, 1, 2 / (self.values.shape[-1] - 1)]), np.array([0, 0, -1])
        length = unit * (self.shape - 1)
        terms = np.broadcast_arrays(unit / self.spacing, start + length / 2, start, start + length)
        by_axis = np.reshape(terms, (4, -1, 1, 1, 3)).transpose(0, 4, 1, 2, 3)
        return self.tensor(by_axis).contiguous().unbind()

    def contains(self, points: Tensor, margin: ArrayLike = 0) -> Tensor:
        inside = points.abs() <= self._beside(points, self.extent / 2 - np.asarray(margin))
        return inside[..., 0] & inside[..., 1] & inside[..., 2]

    def position(self, indices: Tensor) -> Tensor:
        """The coordinates of voxel `indices` (..., 3)."""
        spacing, corner = (self._beside(indices, mm) for mm in (self.spacing, self.extent / 2))
        return (indices + 0.5) * spacing - corner

    def points(self) -> Tensor:
        """The coordinates of all voxels of one volume, (x, y, z, 3)."""
        return self.position(self.tensor(np.moveaxis(np.indices(self.values.shape), 0, -1)))

    def _beside(self, points: Tensor, vectors: np.ndarray) -> Tensor:
        """Each volume's vector, shaped to broadcast against its points."""
        between = (1,) * (points.ndim - vectors.ndim)
        return self.tensor(vectors.reshape(*vectors.shape[:-1], *between, 3))


def uploaded(array: np.ndarray, device: torch.device | str) -> Tensor:
    """The array on the device. It does not wait for a GPU, which serves its workers in turns."""
    return torch.from_numpy(array).to(device, non_blocking=True)


def shrink(
    slabs: Iterable[np.ndarray],
    shape: np.ndarray,
    extent: np.ndarray,
    step: np.ndarray,
    device: str,
) -> Tensor:
    """Does what `at_resolution` does, to a volume that comes in slabs along its first axis."""
    spacing = extent / shape
    sigma, after = _resampling(extent, spacing, step, VOXEL_BLUR * step)
    plans = np.stack([shape, after, np.round(sigma / spacing, 2)], -1)
    # Filled in place, as small results that are kept between large slabs would fragment the heap.
    narrowed = torch.empty((*after[1:].astype(int), shape[0]), device=device)
    done = 0
    for slab in slabs:
        part = _filter_last(_filter_last(uploaded(slab, device).float(), plans[2]), plans[1])
        narrowed[..., done : (done := done + len(slab))] = part
    return _filter_last(narrowed, plans[0])


def _resampling(
    extent: np.ndarray, spacing: np.ndarray, step: ArrayLike, sigma: ArrayLike
) -> tuple[np.ndarray, np.ndarray]:
    """The blur that is still to be added, and the shape."""
    missing = np.square(np.asarray(sigma)) - np.square(VOXEL_BLUR * spacing)
    return np.sqrt(missing.clip(0)), np.maximum(np.round(extent / np.asarray(step)), 2)


def _filter_last(values: Tensor, plans: np.ndarray) -> Tensor:
    """Filters the last axis, which then comes first. `plans` are as for `_bands`."""
    lead = values.shape[:-3]
    rows = values.reshape(lead.numel(), -1, values.shape[-1]).mT
    out = values.new_empty((len(rows), int(plans[..., 1].max()), rows.shape[2]))
    plan = tuple(map(tuple, plans.reshape(-1, 3).tolist()))
    for target, source, weights in _bands(plan, values.device):
        torch.bmm(weights, rows[:, source], out=out[:, target])
    return out.view(*lead, -1, *values.shape[-3:-1])


def apply_affine(points: Tensor, transform: Tensor) -> Tensor:
    """Applies affine `transform` (..., 4, 4) to `points` (n, 3), giving (..., n, 3)."""
    return (transform[..., :3, :3] @ points.mT).add_(transform[..., :3, 3:]).mT


@lru_cache(maxsize=512)
def _bands(
    plan: tuple[tuple[float, float, float], ...], device: torch.device
) -> list[tuple[slice, slice, Tensor]]:
    """The non-zero blocks of the matrices that blur one axis and interpolate it linearly.

    `plan` gives each volume's size before and after, and its sigma in voxels.
    """
    before, after, sigma = np.transpose(plan)[:, :, None]
    rows = np.arange(after.max())
    centres = ((rows + 0.5) * before / after - 0.5).clip(0, before - 1)
    taps = np.stack([centres // 1, np.minimum(centres // 1 + 1, before - 1)])  # (2, n, rows)
    shares = np.stack([1 - centres % 1, centres % 1]) * (rows < after)
    low = np.maximum(taps - KERNEL_REACH * sigma // 1, 0)
    high = np.minimum(taps + KERNEL_REACH * sigma // 1, before - 1)

    terms = np.array(np.broadcast_arrays(taps, shares, low, high, sigma.clip(1e-3)), np.float32)
    band = BAND_ROWS if device.type == "cpu" else GPU_BAND_ROWS
    corners = np.arange(0, len(rows), band)
    starts = np.minimum.reduceat(low.min((0, 1)), corners).astype(int)
    stops = np.maximum.reduceat(high.max((0, 1)), corners).astype(int) + 1
    # Each row is computed over its band's columns alone, all of them as wide as the widest.
    columns = starts.repeat(band)[: len(rows), None] + np.arange((stops - starts).max())
    index = uploaded(columns.astype(np.float32), device)
    tap, share, first, last, width = uploaded(terms[..., None], device)
    kernels = ((index - tap) / width).square_().clamp_(max=16).mul_(-0.5).exp_()
    kernels *= (first <= index) & (index <= last)
    matrices = (kernels * (share / kernels.sum(-1, keepdim=True))).sum(0).split(band, 1)
    return [
        (slice(corner, corner + band), slice(start, stop), matrix[..., : stop - start])
        for corner, start, stop, matrix in zip(
            corners.tolist(), starts.tolist(), stops.tolist(), matrices, strict=True
        )
    ]

"""A scan's voxels in the one arrangement that all fingerprints start from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Volume:
    """Scaled values as float32, axes in RAS+ order, with time as an optional fourth axis."""

    voxels: np.ndarray
    spacing: np.ndarray  # (3,) mm

    @cached_property
    def first(self) -> np.ndarray:
        """The first time point, gaps filled. It stands for the scan in all but the digests."""
        voxels = self.voxels if self.voxels.ndim == 3 else self.voxels[..., 0]
        if np.isfinite(voxels.min()) and np.isfinite(voxels.max()):
            return voxels
        finite = np.isfinite(voxels)
        return np.where(finite, voxels, voxels.min(where=finite, initial=0))


def unpadded(voxels: np.ndarray) -> tuple[slice, ...]:
    """The box that is left without the outer planes that hold one value."""
    box = [slice(0, size) for size in voxels.shape]
    while True:
        before = list(box)
        for axis in range(3):
            planes = np.moveaxis(voxels[(*box[:axis], slice(None), *box[axis + 1 :])], axis, 0)
            start, stop = box[axis].start, box[axis].stop
            while stop - start > 2 and _constant(planes[start]):
                start += 1
            while stop - start > 2 and _constant(planes[stop - 1]):
                stop -= 1
            box[axis] = slice(start, stop)
        if box == before:
            return tuple(box)


def _constant(plane: np.ndarray) -> bool:
    return bool(plane.min() == plane.max())


def evenly_sampled(values: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of the values. Golden-ratio steps never fall in step with rows or slices."""
    flat = values.ravel(order="F")
    if flat.size <= most:
        return flat
    fractions = np.arange(most) * 0.6180339887498949 % 1
    return flat[(fractions * flat.size).astype(np.int64)]

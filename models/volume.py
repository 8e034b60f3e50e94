"""A scan's voxels in the one arrangement that all fingerprints start from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .types import Units

# Air is at -1,000 HU and water at 0. Scanners pad with values down to about -3,000.
AIR_HU, SOFT_TISSUE_HU = (-3100, -800), (-200, 200)
MIN_SHARE_OF_EACH = 0.01


@dataclass(frozen=True)
class Volume:
    """Scaled values as float32, axes in RAS+ order, with time as an optional fourth axis."""

    voxels: np.ndarray
    spacing: np.ndarray  # (3,) mm
    modality: str = ""  # DICOM's code, if the source gives one
    evened: np.ndarray | None = None  # the first time point on an even grid, if its slices are not

    @cached_property
    def units(self) -> Units:
        """What the values mean.

        They are judged by the values, as files seldom say, and a windowed CT is still labelled CT.
        """
        if self.modality not in ("", "CT"):
            return Units.ARBITRARY
        sample = evenly_sampled(self.first, 1 << 14)
        air, tissue, opposite = (
            np.mean((low <= sample) & (sample <= high))
            for low, high in (AIR_HU, SOFT_TISSUE_HU, (-AIR_HU[1], -AIR_HU[0]))
        )
        # Phase images and field maps also reach far below zero, but as far above it.
        hounsfield = min(air, tissue) >= MIN_SHARE_OF_EACH and air > 2 * opposite
        return Units.HOUNSFIELD if hounsfield else Units.ARBITRARY

    @cached_property
    def first(self) -> np.ndarray:
        """The first time point, gaps filled. It stands for the scan in all but the digests."""
        voxels = self.voxels if self.evened is None else self.evened
        voxels = voxels if voxels.ndim == 3 else voxels[..., 0]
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


def evenly_sampled(values: np.ndarray, limit: int) -> np.ndarray:
    """At most `limit` of the values. Golden-ratio steps never fall in step with rows or slices."""
    flat = values.ravel(order="F")
    if flat.size <= limit:
        return flat
    fractions = np.arange(limit) * 0.6180339887498949 % 1
    return flat[(fractions * flat.size).astype(np.int64)]

"""A scan's voxels in the one arrangement that all fingerprints start from."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .types import Units

# Air is at -1,000 HU and water at 0. Scanners pad with values down to about -3,000.
AIR_HU, SOFT_TISSUE_HU = (-3100, -800), (-200, 200)
MIN_SHARE_OF_EACH = 0.01
MIN_PADDING_GAP = 0.05  # of the range of the other values
SLAB_VOXELS = 1 << 22  # that are turned into floats at a time


class Display(NamedTuple):
    """What a DICOM header says of values that do not show the body as it is."""

    inverted: bool = False  # MONOCHROME1
    padding: tuple[float, ...] = ()  # the lowest and highest value of what lies outside the image

    def upright(self, voxels: np.ndarray) -> np.ndarray:
        """Makes the background dark. Each attribute is believed only if the values bear it out."""
        if self.padding:
            low, high = self.padding
            sample = evenly_sampled(voxels, 1 << 16)
            rest = sample[(sample < low) | (sample > high)]
            if 0 < len(rest) < len(sample):
                least, most = float(rest.min()), float(rest.max())
                if max(least - high, low - most) > MIN_PADDING_GAP * (most - least):
                    dark = rest.max() if self._is_inverted(voxels, rest) else rest.min()
                    voxels = voxels.copy(order="F")
                    for plane in voxels.T:
                        plane[(plane >= low) & (plane <= high)] = dark
        return voxels.max() - voxels.astype(np.float32) if self._is_inverted(voxels) else voxels

    def _is_inverted(self, voxels: np.ndarray, rest: np.ndarray | None = None) -> bool:
        if not self.inverted:
            return False
        centre = voxels[tuple(slice(n // 3, n - n // 3) for n in voxels.shape)]
        whole = evenly_sampled(voxels, 1 << 16) if rest is None else rest
        return bool(whole.mean() > centre.mean())


@dataclass(frozen=True)
class Volume:
    """Scaled values, axes in RAS+ order, with time as an optional fourth axis.

    They are float32, or integers of up to 16 bits, which take half the memory and time.
    """

    voxels: np.ndarray
    spacing: np.ndarray  # (3,) mm
    modality: str = ""  # DICOM's code, if the source gives one
    evened: np.ndarray | None = None  # the first time point on an even grid, if its slices are not
    display: Display = field(default_factory=Display)

    def as_float(self) -> "Volume":
        return replace(self, voxels=self.voxels.astype(np.float32, copy=False))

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
        if voxels.dtype.kind == "f" and not np.isfinite([voxels.min(), voxels.max()]).all():
            finite = np.isfinite(voxels)
            voxels = np.where(finite, voxels, voxels.min(where=finite, initial=0))
        return self.display.upright(voxels)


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
    """At most `limit` of the values."""
    return values.ravel(order="F")[even_places(values.size, limit)]


def even_places(count: int, limit: int) -> np.ndarray:
    """At most `limit` indices. Golden-ratio steps never fall in step with rows or slices."""
    if count <= limit:
        return np.arange(count)
    turns = np.arange(limit) * 0.6180339887498949
    return ((turns - np.floor(turns)) * count).astype(np.int64)


def slabs(voxels: np.ndarray, size: int = SLAB_VOXELS) -> Iterator[np.ndarray]:
    """The transpose, a few contiguous slices at a time."""
    count = max(size // (voxels.shape[0] * voxels.shape[1]), 1)
    for start in range(0, voxels.shape[2], count):
        yield np.require(voxels.T[start : start + count], requirements=["C", "W"])

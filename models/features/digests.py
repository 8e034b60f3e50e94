"""SHA-256 digests that are equal for one scan stored twice."""

import hashlib
from dataclasses import dataclass

import numpy as np

from ..volume import Volume, evenly_sampled

CHUNK = 1 << 16  # voxels: small enough for all passes over a chunk to stay in cache
RANKED_VOXELS = 1 << 14


@dataclass(frozen=True)
class Digests:
    values: str  # equal for the same shape and voxel values
    ranks: str  # also equal after any change of intensities that keeps their order
    blank: bool  # one value throughout: such volumes match nothing


def digest(volume: Volume) -> Digests:
    """Digests the shape as little-endian int64, then the float32 values with x running fastest.

    Ranking every voxel would take a sort, which costs more than all other fingerprints together.
    The rank digest takes each voxel's rank against its neighbour, and the dense ranks of a sample.
    """
    values, ranks = (hashlib.sha256(_shape(volume)) for _ in range(2))
    flat, varies = volume.voxels.ravel(order="F"), False
    for start in range(0, flat.size, CHUNK):
        values.update(_encoded(flat[start : start + CHUNK]))
        chunk = flat[start : start + CHUNK + 1]
        for steps in (chunk[1:] > chunk[:-1], chunk[1:] < chunk[:-1]):
            varies = varies or bool(steps.any())
            ranks.update(np.packbits(steps).data)
    _, dense = np.unique(evenly_sampled(flat, RANKED_VOXELS), return_inverse=True)
    ranks.update(dense.astype("<i4").data)
    return Digests(values.hexdigest(), ranks.hexdigest(), blank=not varies)


def values_digest(volume: Volume) -> str:
    """The first of `digest`'s two alone."""
    values, flat = hashlib.sha256(_shape(volume)), volume.voxels.ravel(order="F")
    for start in range(0, flat.size, CHUNK):
        values.update(_encoded(flat[start : start + CHUNK]))
    return values.hexdigest()


def _shape(volume: Volume) -> bytes:
    return np.array(volume.voxels.shape, "<i8").tobytes()


def _encoded(chunk: np.ndarray) -> memoryview:
    if chunk.dtype.kind == "f":
        chunk = chunk + np.float32(0)  # turns -0.0 into 0.0
        if (missing := np.isnan(chunk)).any():
            chunk[missing] = np.nan  # of the many bit patterns of NaN, one
    return chunk.astype("<f4", copy=False).data

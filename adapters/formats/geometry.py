"""From voxels as a file stores them to the one arrangement that is fingerprinted."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import nibabel as nib
import numpy as np
from nibabel import orientations

from dejascan.models.volume import Volume

from ..errors import SkippedError, UnreadableError
from ..limits import check_shape

MAX_EVENED = 4  # times as many slices; beyond that, a series is mostly gaps
LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])


class Stored(NamedTuple):
    voxels: np.ndarray  # three axes of space, then any of time or channels
    affine: np.ndarray  # from voxel indices to RAS mm
    slope: float = 1
    inter: float = 0


def check_header(shape: Sequence[int], dtype: np.dtype) -> None:
    """Refuses a file before its voxels are read."""
    if dtype.kind not in "iufb":
        raise SkippedError("colour or complex voxels")
    if not shape or min(shape) < 1:
        raise UnreadableError("damaged: its header gives no voxels")
    check_shape(shape)


def canonical(
    stored: np.ndarray,
    affine: np.ndarray,
    slope: float = 1,
    inter: float = 0,
    places: Sequence[float] = (),
) -> Volume:
    """Turns the axes to RAS+ without interpolation, scales in float64, and rounds to float32.

    Unscaled integers of up to 16 bits stay as they are.

    `places` are those of unevenly spaced slices, as in a sidecar.
    """
    stored = stored.reshape((*(*stored.shape, 1, 1)[:3], -1), order="F")
    if stored.shape[3] == 1:
        stored = stored[..., 0]
    if sorted(stored.shape)[-3] == 1:
        raise SkippedError("not a volume: a single slice")
    affine = _usable(affine)
    turn = orientations.io_orientation(affine)
    turned = orientations.apply_orientation(stored, turn)
    spacing = nib.affines.voxel_sizes(affine)[np.argsort(turn[:, 0])]
    voxels = _scaled(turned, slope, inter)
    even = _evened(stored, np.array(places))
    return Volume(
        voxels, spacing, "", None if even is None else canonical(even, affine, slope, inter).voxels
    )


def directions(affine: np.ndarray) -> np.ndarray:
    """For each axis, -1 if `canonical` reverses it, and else 1."""
    return orientations.io_orientation(_usable(affine))[:, 1]


def _usable(affine: np.ndarray) -> np.ndarray:
    spans = np.isfinite(affine).all() and np.linalg.matrix_rank(affine[:3, :3]) == 3
    return affine if spans else np.eye(4)


def _scaled(turned: np.ndarray, slope: float, inter: float) -> np.ndarray:
    unscaled, kind = (slope, inter) == (1, 0), turned.dtype
    small = unscaled and kind.kind in "iu" and kind.itemsize <= 2
    wanted = kind.newbyteorder("=") if small else np.dtype(np.float32)
    if unscaled and kind == wanted and turned.flags.f_contiguous and turned.flags.writeable:
        return turned
    voxels = np.empty(turned.shape, wanted, "F")
    # A plane at a time, which holds the fastest axis of both, so that transposing stays in cache.
    axis = 1 if np.abs(turned.strides[:3]).argmin() == 2 else 2
    for source, target in zip(*(np.moveaxis(v, axis, 0) for v in (turned, voxels)), strict=True):
        plane = (
            source.copy("K")
            if unscaled
            else source.astype(np.float64) * float(slope) + float(inter)
        )
        target[...] = plane
    return voxels


def _evened(stored: np.ndarray, places: np.ndarray) -> np.ndarray | None:
    """The first time point, interpolated at whole slice steps. None if `places` do not fit it."""
    count = stored.shape[2]
    rising = len(places) == count > 1 and places[0] == 0 and (np.diff(places) > 0).all()
    if not (rising and 1 <= places[-1] <= MAX_EVENED * count):
        return None
    first = stored if stored.ndim == 3 else stored[..., 0]
    indices = np.interp(np.arange(int(places[-1] + 1.01)), places, np.arange(count))
    even = np.empty((*first.shape[:2], len(indices)), np.float32, order="F")
    for number, index in enumerate(indices):
        before, share = first[..., int(index)], index % 1
        even[..., number] = before * (1 - share) + first[..., math.ceil(index)] * share
    return even

"""The largest input that is taken. `docs/configuration.md` lists these for users."""

import math
from collections.abc import Sequence

from .errors import UnreadableError

MOST_VOXELS = 1_000_000_000  # an hour of high-resolution fMRI, and 4 GB in memory
LONGEST_SIDE = 32_767  # what NIfTI-1 can hold
LARGEST_OBJECT_BYTES = 4 << 30  # the longest value that DICOM can encode
LARGEST_TABLE_BYTES = 1 << 30
LARGEST_SIDECAR_BYTES = 64 << 20


def check_shape(shape: Sequence[int]) -> None:
    if max(shape) > LONGEST_SIDE or math.prod(shape) > MOST_VOXELS:
        raise UnreadableError(
            f"too large: {'×'.join(map(str, shape))} is beyond the limits of"
            f" {MOST_VOXELS:,} voxels and {LONGEST_SIDE:,} a side"
        )

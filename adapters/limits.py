"""The largest input that is taken. `docs/configuration.md` lists these for users."""

import math
from collections.abc import Sequence

from .errors import UnreadableError

MAX_VOXELS = 1_000_000_000  # an hour of high-resolution fMRI, and 4 GB in memory
MAX_SIDE = 32_767  # what NIfTI-1 can hold
MAX_OBJECT_BYTES = 4 << 30  # the longest value that DICOM can encode
MAX_INFLATION = 100  # times an archive's own size; images seldom shrink to a tenth
ANY_ARCHIVE_BYTES = 512 << 20  # what even the smallest archive may inflate to
MAX_MEMBER_BYTES = 16 << 30
MAX_NESTING = 3  # archives, one inside the other
MAX_UPLOAD_BYTES = 32 << 30  # once it is unpacked
MAX_UPLOAD_FILES = 200_000
MAX_TABLE_BYTES = 1 << 30
MAX_SIDECAR_BYTES = 64 << 20


def check_shape(shape: Sequence[int]) -> None:
    if max(shape) > MAX_SIDE or math.prod(shape) > MAX_VOXELS:
        raise UnreadableError(
            f"too large: {'×'.join(map(str, shape))} is beyond the limits of"
            f" {MAX_VOXELS:,} voxels and {MAX_SIDE:,} a side"
        )

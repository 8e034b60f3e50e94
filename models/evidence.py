"""What was measured on two scans. It is stored, and `decision.py` makes a verdict of it."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

import numpy as np

Transform = tuple[tuple[float, ...], ...]  # (4, 4) from the first scan's preview to the second's


class Change(StrEnum):
    """A way in which two copies of one acquisition differ."""

    FLIPPED_LEFT_RIGHT = "flipped_left_right"
    FLIPPED_FRONT_BACK = "flipped_front_back"
    FLIPPED_HEAD_FOOT = "flipped_head_foot"
    AXES_SWAPPED = "axes_swapped"
    AXES_SWAPPED_AND_MIRRORED = "axes_swapped_and_mirrored"
    RESAMPLED = "resampled"
    SUBSAMPLED = "subsampled"
    VOXEL_SIZE = "voxel_size"
    CROPPED = "cropped"
    PADDED = "padded"
    BLANKED = "blanked"
    CLIPPED = "clipped"
    CONTRAST_CURVE = "contrast_curve"
    RESCALED = "rescaled"
    NOISE_OR_SHADING = "noise_or_shading"
    ROUNDED = "rounded"
    FEW_VOXELS = "few_voxels"


FLIPS = (Change.FLIPPED_LEFT_RIGHT, Change.FLIPPED_FRONT_BACK, Change.FLIPPED_HEAD_FOOT)


class Digest(StrEnum):
    """Which digest two scans have in common."""

    VALUES = "values"
    RANKS = "ranks"


@dataclass(frozen=True)
class Overlay:
    """How well two previews agree once they are registered."""

    correlation: float  # of fine detail, in the median of 27 blocks
    sharpness: float = 0  # how much of that is lost by shifting one image a voxel and a half
    share: float = 0  # of the smaller foreground that both scans show
    voxels: int = 0  # how many of the fine level's voxels that is
    resolution: float = 0  # in mm, or the mm at which a head would have as few voxels, if coarser
    stretch: float = 0  # the largest change of size along any direction, as a logarithm
    backed_by: str = ""  # the identity method that had already found the two alike


@dataclass(frozen=True)
class Noise:
    """Whether two scans share their noise, as only copies do. Measuring it takes both originals."""

    correlation: float | None  # None in evidence from version 0.1.0, which kept the changes alone
    strength: float = 0  # at which one's noise is present in the other; 0 unless on one lattice
    changes: tuple[Change, ...] = ()  # none where the noise was not found to be shared


@dataclass(frozen=True)
class Identity:
    """What an identity method measured after registering two scans."""

    method: str
    score: float
    share: float = 0  # of the method's anatomy that both scans show
    stretch: float = 0  # as in `Overlay`
    fit: float = 0  # of coarse shape, where the method must first show that both are one region
    span: float = 0  # mm from head to foot that both scans show, likewise
    landmarks: int = 0  # that correspond, likewise
    well_measured: bool = False  # both scans are
    contrasts: tuple[str, ...] = ()  # if the two differ
    translated: bool = False  # neither is in the contrast that the method compares


@dataclass(frozen=True)
class SharedUids:
    """How many slices have one SOP Instance UID in both scans."""

    slices: int
    other_pixels: int
    same_pixels: int  # a sidecar gives UIDs without pixels, so some slices may be neither


@dataclass(frozen=True)
class People:
    """The IDs of a record's scans that seem to show one person, and another."""

    main: tuple[int, ...]
    stray: tuple[int, ...]


@dataclass(frozen=True)
class Evidence:
    """Each part is None unless the comparison got that far."""

    digest: Digest | None = None
    overlay: Overlay | None = None
    noise: Noise | None = None
    identity: Identity | None = None
    transform: Transform | None = None
    anatomy: bool = False  # at least one of the two looks like a person
    uids: SharedUids | None = None
    people: People | None = None

    @property
    def registered(self) -> bool:
        return bool(self.overlay or self.identity)

    def reversed(self) -> Self:
        """The evidence with the two scans in the other order."""
        inverse = self.transform and as_transform(np.linalg.inv(self.transform))
        return replace(self, transform=inverse)

    def with_registration(self, measured: "Evidence") -> Self:
        """Replaces all that registering gives, and keeps what the digests and UIDs gave."""
        parts = ("overlay", "noise", "identity", "transform", "anatomy")
        return replace(self, **{name: getattr(measured, name) for name in parts})


def as_transform(matrix: np.ndarray) -> Transform:
    return tuple(map(tuple, matrix.tolist()))


def stretch_of(transform: np.ndarray) -> float:
    """The largest change of size along any direction, as a logarithm."""
    return float(np.abs(np.log(np.linalg.svd(transform[:3, :3])[1])).max())


def orientation_changes(linear: np.ndarray) -> list[Change]:
    """The flips and swaps in a (3, 3) map between two RAS+ volumes. Small turns are ignored."""
    directions = linear / np.linalg.norm(linear, axis=0)
    if (np.abs(directions).argmax(0) != np.arange(3)).any():
        mirrored = np.linalg.det(linear) < 0
        return [Change.AXES_SWAPPED_AND_MIRRORED if mirrored else Change.AXES_SWAPPED]
    return [flip for axis, flip in enumerate(FLIPS) if linear[axis, axis] < 0]

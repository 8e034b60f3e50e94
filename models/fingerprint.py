"""What is computed once per scan. Plain arrays, so that holding them does not load torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .types import Units

# Raise one when a change makes old results incomparable. Each identity method has its own.
PREVIEW_VERSION = 2
FEATURES_VERSION = 3  # of the keypoints and the thumbnail

DESCRIPTOR_SIZE = 64


@dataclass(frozen=True)
class Preview:
    """The small 8-bit volume that stands for a scan. The defaults are those of version 1."""

    voxels: np.ndarray  # (x, y, z) uint8
    extent: np.ndarray  # (3,) mm
    native_shape: np.ndarray  # (3,) of the scan itself, less its padding
    levels: np.ndarray = field(default_factory=lambda: np.arange(256.0))  # each byte's true value
    units: Units = Units.ARBITRARY  # of the levels
    modality: str = ""
    version: int = 1

    @property
    def native_spacing(self) -> np.ndarray:
        return self.extent / self.native_shape

    def share_at(self, byte: int) -> float:
        """The share of the voxels that have this value. Windowing piles them up at 0 and 255."""
        return float(np.mean(self.voxels.ravel()[::97] == byte))


@dataclass(frozen=True)
class Signature:
    """What an identity method measured on one scan."""

    embedding: np.ndarray  # a float32 vector, or descriptors as bytes
    quality: float  # from 0 to 1; a record's scans of higher quality are compared first
    well_measured: bool  # good enough to show that a record holds two people
    focus: np.ndarray  # (3,) mm: the place to show first, which is clear of the face
    details: Mapping[str, Any]  # the method's own arrays, numbers and words
    anatomy: bool | None = None  # whether it shows a person, if the method can tell
    indexed: np.ndarray | None = None  # what the index holds, if not the embedding
    exclusive: bool = False  # the scan is surely of this method's kind, so no later one is tried


@dataclass(frozen=True)
class Keypoints:
    """A scan's keypoints, strongest first."""

    positions: np.ndarray  # (n, 3) mm
    scales: np.ndarray  # (n,) sigma in mm
    frames: np.ndarray  # (n, 3, 3) with the local axes as columns, of either handedness
    descriptors: np.ndarray  # (n, DESCRIPTOR_SIZE) uint8 ranks

    def __len__(self) -> int:
        return len(self.scales)


@dataclass(frozen=True)
class Features:
    """What is measured on every preview, whatever it shows."""

    spacing: np.ndarray  # (3,) mm of the scan itself
    keypoints: Keypoints
    headerless_keypoints: Keypoints  # as if the voxels were 1 mm cubes; none if they nearly are
    # As if the body were equally wide along each axis, which needs no header and no voxel size.
    rounded_keypoints: Keypoints
    rounding: np.ndarray  # (3,) the factors that make it so
    thumbnail: np.ndarray  # (32³,) int8: coarse detail, with the box taken for a cube


@dataclass(frozen=True)
class Fingerprint:
    """All that is measured on a preview."""

    features: Features
    signatures: Mapping[str, Signature]  # by the name of each method that applies
    anatomy: bool  # false for phantoms, masks and test patterns
    versions: Mapping[str, str]  # of the preview, the features, and every method that was tried


def lacks_header(spacing: np.ndarray) -> bool:
    """Whether the voxels are the 1 mm cubes that a tool leaves when it loses the header."""
    return bool(np.allclose(spacing, 1, atol=0.01))

"""What is computed once per scan. Plain arrays, so that holding them does not load torch."""

from dataclasses import dataclass

import numpy as np

from .types import Contrast

# Raise when a change to the template or to any measure makes old fingerprints incomparable.
METHOD_VERSION = 1

EMBEDDING_SIZE = 1024
FINE_SIZE = 8192
DESCRIPTOR_SIZE = 64
GPU_BATCH = 32  # previews that a GPU measures at once


@dataclass(frozen=True)
class Preview:
    voxels: np.ndarray  # (x, y, z) uint8
    extent: np.ndarray  # (3,) mm
    native_shape: np.ndarray  # (3,) of the scan itself, less its padding

    @property
    def native_spacing(self) -> np.ndarray:
        return self.extent / self.native_shape


@dataclass(frozen=True)
class Head:
    """A scan that was aligned to the head template."""

    contrast: Contrast
    transform: np.ndarray  # (4, 4) from template to scan coordinates
    fit: float  # correlation with the template
    cover: float  # the share of the template's brain that the scan shows
    embedding: np.ndarray  # (EMBEDDING_SIZE,) float32 of unit length
    fine_embedding: np.ndarray  # (FINE_SIZE,) likewise, with a third of the error in its cosines
    well_measured: bool  # good enough to show that a record is mixed


@dataclass(frozen=True)
class Keypoints:
    """Strongest first."""

    positions: np.ndarray  # (n, 3) mm
    scales: np.ndarray  # (n,) sigma in mm
    frames: np.ndarray  # (n, 3, 3) with the local axes as columns, of either handedness
    descriptors: np.ndarray  # (n, DESCRIPTOR_SIZE) uint8 ranks

    def __len__(self) -> int:
        return len(self.scales)


@dataclass(frozen=True)
class Features:
    """All that is measured on a preview."""

    spacing: np.ndarray  # (3,) mm of the scan itself
    head: Head | None
    keypoints: Keypoints
    bare_keypoints: Keypoints  # as if the voxels were 1 mm cubes; none if they nearly are
    anatomy: bool  # false for phantoms, masks and test patterns
    thumbnail: np.ndarray  # (32³,) int8: coarse detail, with the box taken for a cube


@dataclass(frozen=True)
class FoldMargin:
    """How two heads stand in the verifier's test of their folds."""

    correlation: float
    threshold: float
    shape_passes: bool


def mirrored(embedding: np.ndarray) -> np.ndarray:
    """The embedding of the same head with left and right swapped."""
    return embedding * np.repeat(np.array([1, -1], np.float32), embedding.shape[-1] // 2)


def likeness(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The cosines between embeddings, with the second ones mirrored where that fits better."""
    return np.maximum(a @ b.T, a @ mirrored(b).T)

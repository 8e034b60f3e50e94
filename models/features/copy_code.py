"""The DKFZ copy code (Kirchhoff et al., arXiv:2611.10144): 4,096 bits that need no header."""

import numpy as np

from ..volume import Volume, slabs

SIDE = 16
CODE_BITS = SIDE**3
MAX_DIFFERING_BITS = 100  # as published
CACHED_VOXELS = 1 << 16


def copy_code(volume: Volume) -> bytes:
    """One bit for each cell of a 16³ grid: whether its mean is above the median cell's."""
    x, y, z = map(_shares, volume.first.shape)
    parts = (slab.astype(np.float32, copy=False) for slab in slabs(volume.first, CACHED_VOXELS))
    planes = np.concatenate([y.T @ (part @ x) for part in parts])
    cells = np.tensordot(z, planes, (0, 0))
    return np.packbits(cells > np.median(cells)).tobytes()


def _shares(size: int) -> np.ndarray:
    """(size, SIDE): how much of each cell each voxel fills."""
    edges = np.arange(size + 1)[:, None] * SIDE / size - np.arange(SIDE)
    return np.diff(edges.clip(0, 1), axis=0).astype(np.float32)

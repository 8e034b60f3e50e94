"""Tells a label map from an image by its voxels, before anything is measured."""

import numpy as np

from ..volume import Volume, evenly_sampled

MAX_LABELS = 32
MIN_EQUAL_NEIGHBOURS = 0.6  # of the foreground's voxels


def is_label_map(volume: Volume) -> bool:
    """Whether it has only a few values, or mostly the same value from one voxel to the next."""
    sample = evenly_sampled(volume.voxels, 1 << 14)
    if len(np.unique(sample)) <= MAX_LABELS:
        return True
    rows = volume.first[:, ::4, ::4]
    inside = rows[:-1] != rows.min()
    return bool((rows[:-1] == rows[1:])[inside].mean() >= MIN_EQUAL_NEIGHBOURS)

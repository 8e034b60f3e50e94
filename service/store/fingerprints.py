"""What the database holds of each fingerprint."""

from typing import Any

import numpy as np

from dejascan.models.fingerprint import EMBEDDING_SIZE, Features

INDEXED_KEYPOINTS, INDEXED_BARE_KEYPOINTS = 160, 64  # the strongest; verification uses them all


def vectors_of(features: Features, encoded: np.ndarray | None = None) -> dict[str, Any]:
    """What the index holds of a scan, as the columns of `VectorsRow`."""
    strongest = (
        features.keypoints.descriptors[:INDEXED_KEYPOINTS],
        features.bare_keypoints.descriptors[:INDEXED_BARE_KEYPOINTS],
    )
    return {
        "embedding": _padded(features.head.embedding) if features.head else None,
        "encoded": None if encoded is None else _padded(encoded),
        "descriptors": np.concatenate(strongest).tobytes(),
    }


def _padded(vector: np.ndarray) -> bytes:
    return np.pad(vector, (0, EMBEDDING_SIZE - len(vector))).astype("<f4").tobytes()

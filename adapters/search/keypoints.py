"""Descriptors in an inverted file, and the scans that their nearest neighbours vote for."""

from collections.abc import Collection, Sequence

import faiss
import numpy as np
from faiss.contrib.ivf_tools import add_preassigned

from dejascan.models.fingerprint import DESCRIPTOR_SIZE

NEIGHBOURS = 30  # as in 3D SIFT-Rank
# Squared distances between rank vectors, which are about 43,700 apart by chance.
NEAREST_FLOOR, FARTHEST_MATCH = 1500, 6000
MIN_JACCARD = 0.004
SCANS_A_LIST = 2  # about 350 descriptors
LISTS_SEARCHED = 6
SAMPLED_A_LIST = 12
EXHAUSTIVE_LISTS = 2000  # above this many, the nearest lists are found by a graph


class KeypointIndex:
    def __init__(self, centroids: bytes) -> None:
        points = _rows([centroids])
        self._quantizer = _quantizer(len(points))
        self._quantizer.add(points)
        as_bytes = faiss.ScalarQuantizer.QT_8bit_direct
        self._index = faiss.IndexIVFScalarQuantizer(
            self._quantizer, DESCRIPTOR_SIZE, len(points), as_bytes, faiss.METRIC_L2, False
        )
        self._index.is_trained, self._index.nprobe = True, LISTS_SEARCHED
        self._counts = np.zeros(0, np.int32)  # of keypoints, by ID

    def assign(self, descriptors: Sequence[bytes]) -> list[bytes]:
        """Finds each descriptor's inverted list, which is most of the cost of adding it."""
        nearest = self._quantizer.search(_rows(descriptors), 1)[1].astype("<i4")
        return [lists.tobytes() for lists in _by_scan(nearest, descriptors)]

    def add(self, descriptors: Sequence[bytes], lists: Sequence[bytes], ids: np.ndarray) -> None:
        counts, places = _counts(descriptors), np.frombuffer(b"".join(lists), "<i4")
        owners = ids.repeat(counts)  # needs a name here, as FAISS keeps only a pointer to it
        add_preassigned(self._index, _rows(descriptors), places.astype(np.int64), owners)
        self._counts = np.pad(self._counts, (0, max(ids.max(initial=0) + 1 - len(self._counts), 0)))
        self._counts[ids] = counts

    def search(
        self, descriptors: Sequence[bytes], ignored: Sequence[Collection[int]]
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each scan, the IDs of those that it overlaps, and by how much."""
        found = (
            _by_scan(x, descriptors) for x in self._index.search(_rows(descriptors), NEIGHBOURS)
        )
        return [self._jaccards(*scan) for scan in zip(*found, ignored, strict=True)]

    def _jaccards(
        self, distances: np.ndarray, owners: np.ndarray, ignored: Collection[int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The soft Jaccard overlap of 3D SIFT-Rank, whose distance is minus its logarithm."""
        usable = (distances < FARTHEST_MATCH) & (owners >= 0) & ~np.isin(owners, list(ignored))
        distances = np.where(usable, distances, FARTHEST_MATCH)
        nearest = distances.min(1, keepdims=True).clip(NEAREST_FLOOR)
        weights = np.exp(-distances / (2 * nearest))[usable]
        # A keypoint votes once for a scan, with its nearest match there.
        keypoints = len(distances)
        votes, first = np.unique(
            owners[usable] * keypoints + usable.nonzero()[0], return_index=True
        )
        ids, which = np.unique(votes // max(keypoints, 1), return_inverse=True)
        shared = np.bincount(which, weights[first], len(ids))
        jaccard = shared / (keypoints + self._counts[ids] - shared)
        return ids[jaccard >= MIN_JACCARD], jaccard[jaccard >= MIN_JACCARD]


def keypoint_centroids(sample: Sequence[bytes], total: int) -> bytes:
    """Fits centroids by k-means on a sample, for an index of `total` scans."""
    points = _rows(sample)
    lists = min(total // SCANS_A_LIST, len(points) // SAMPLED_A_LIST)
    if lists <= LISTS_SEARCHED:
        return bytes(DESCRIPTOR_SIZE)
    means = faiss.Clustering(DESCRIPTOR_SIZE, lists)
    means.niter, means.min_points_per_centroid, means.max_points_per_centroid = 3, 1, SAMPLED_A_LIST
    means.train(points, quantizer := _quantizer(lists))
    # `means.centroids` cannot be read once SimpleITK is imported, as both wrap C++ vectors by SWIG.
    centroids = quantizer.reconstruct_n(0, lists).round().astype(np.uint8)
    return np.unique(centroids, axis=0).tobytes()


def _quantizer(lists: int) -> faiss.Index:
    many = lists > EXHAUSTIVE_LISTS
    return faiss.IndexHNSWFlat(DESCRIPTOR_SIZE, 16) if many else faiss.IndexFlatL2(DESCRIPTOR_SIZE)


def _rows(descriptors: Sequence[bytes]) -> np.ndarray:
    ranks = np.frombuffer(b"".join(descriptors), np.uint8)
    return ranks.reshape(-1, DESCRIPTOR_SIZE).astype(np.float32)


def _counts(descriptors: Sequence[bytes]) -> np.ndarray:
    return np.array([len(own) // DESCRIPTOR_SIZE for own in descriptors], int)


def _by_scan(rows: np.ndarray, descriptors: Sequence[bytes]) -> list[np.ndarray]:
    return np.split(rows, _counts(descriptors).cumsum())[:-1]

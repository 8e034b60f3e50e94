"""Descriptors in an inverted file, and the scans that their nearest neighbours vote for."""

from collections.abc import Callable, Collection, Sequence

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
ADDING_BREADTH = 8  # of the walk through that graph: it then finds the nearest list 97 times in 100
REGIONS = 512
MAX_KEYPOINTS = 4096  # a descriptor's label holds its scan's ID and, below this, how many that has


def empty_keypoint_index(sample: Sequence[bytes], total: int) -> faiss.IndexIVF:
    """An inverted file that suits `total` scans like those of the sample."""
    points = _rows(sample)
    lists = min(total // SCANS_A_LIST, len(points) // SAMPLED_A_LIST)
    many = lists > EXHAUSTIVE_LISTS
    quantizer = (
        faiss.IndexHNSWFlat(DESCRIPTOR_SIZE, 16) if many else faiss.IndexFlatL2(DESCRIPTOR_SIZE)
    )
    if lists <= LISTS_SEARCHED:
        quantizer.add(_rows([bytes(DESCRIPTOR_SIZE)]))
    else:
        means = faiss.Clustering(DESCRIPTOR_SIZE, lists)
        means.niter, means.min_points_per_centroid = 3, 1
        means.max_points_per_centroid = SAMPLED_A_LIST
        drawn = points[np.random.default_rng(0).permutation(len(points))[: SAMPLED_A_LIST * lists]]
        means.train(drawn[_by_region(drawn)], quantizer)
    as_bytes = faiss.ScalarQuantizer.QT_8bit_direct
    index = faiss.IndexIVFScalarQuantizer(
        quantizer, DESCRIPTOR_SIZE, quantizer.ntotal, as_bytes, faiss.METRIC_L2, False
    )
    index.is_trained, index.nprobe = True, LISTS_SEARCHED
    return index


def add_keypoints(index: faiss.IndexIVF, descriptors: Sequence[bytes], ids: Sequence[int]) -> None:
    counts = _counts(descriptors)
    labels = np.array(ids, np.int64) * MAX_KEYPOINTS + counts
    order = _by_region(rows := _rows(descriptors))
    graph = isinstance(faiss.downcast_index(index.quantizer), faiss.IndexHNSW)
    (hasty := faiss.SearchParametersHNSW()).efSearch = ADDING_BREADTH
    lists = index.quantizer.search(rows := rows[order], 1, params=hasty if graph else None)[1][:, 0]
    labels = labels.repeat(counts)[order]  # FAISS keeps only a pointer, so this needs a name
    add_preassigned(index, rows, lists, ids=labels)


def overlaps(
    indexes: Sequence[faiss.Index],
    descriptors: Sequence[bytes],
    ignored: Sequence[Collection[int]],
    each: Callable = map,
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each scan, the IDs of those that it overlaps, and by how much. `each` may use threads."""
    order = _by_region(rows := _rows(descriptors))
    nearest = faiss.ResultHeap(len(rows), NEIGHBOURS)
    for result in each(lambda index: index.search(rows[order], NEIGHBOURS), indexes):
        nearest.add_result(*result)
    nearest.finalize()
    back, ends = order.argsort(), _counts(descriptors).cumsum()
    found = (np.split(each[back], ends)[:-1] for each in (nearest.D, nearest.I))
    return [_jaccards(*scan) for scan in zip(*found, ignored, strict=True)]


def _jaccards(
    distances: np.ndarray, labels: np.ndarray, ignored: Collection[int]
) -> tuple[np.ndarray, np.ndarray]:
    """The soft Jaccard overlap of 3D SIFT-Rank, whose distance is minus its logarithm."""
    usable = (distances < FARTHEST_MATCH) & ~np.isin(labels // MAX_KEYPOINTS, list(ignored))
    distances = np.where(usable, distances, FARTHEST_MATCH)
    nearest = distances.min(1, keepdims=True).clip(NEAREST_FLOOR)
    weights = np.exp(-distances / (2 * nearest))[usable]
    # A keypoint votes once for a scan, with its nearest match there.
    keypoints = len(distances)
    votes, first = np.unique(labels[usable] * keypoints + usable.nonzero()[0], return_index=True)
    voted, which = np.unique(votes // max(keypoints, 1), return_inverse=True)
    ids, counts = np.divmod(voted, MAX_KEYPOINTS)
    shared = np.bincount(which, weights[first], len(ids))
    jaccard = shared / (keypoints + counts - shared)
    return ids[jaccard >= MIN_JACCARD], jaccard[jaccard >= MIN_JACCARD]


def _by_region(rows: np.ndarray) -> np.ndarray:
    """An order that puts alike rows together. They then find their lists in the CPU's cache."""
    if len(rows) <= REGIONS:
        return np.arange(len(rows))
    return faiss.knn(rows, rows[:: len(rows) // REGIONS], 1)[1][:, 0].argsort(kind="stable")


def _rows(descriptors: Sequence[bytes]) -> np.ndarray:
    ranks = np.frombuffer(b"".join(descriptors), np.uint8)
    return ranks.reshape(-1, DESCRIPTOR_SIZE).astype(np.float32)


def _counts(descriptors: Sequence[bytes]) -> np.ndarray:
    return np.array([len(own) // DESCRIPTOR_SIZE for own in descriptors], int)

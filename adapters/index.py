"""The FAISS indexes that propose candidates: in memory, and filled from the database."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import faiss
import numpy as np

from dejascan.models.copy_code import CODE_BITS, MOST_DIFFERING_BITS
from dejascan.models.fingerprint import DESCRIPTOR_SIZE, EMBEDDING_SIZE, mirrored
from dejascan.models.words import Route

MOST_NEIGHBOURS = 500  # as in HAPPEN
KEYPOINT_NEIGHBOURS = 30  # as in 3D SIFT-Rank
# Squared distances between rank vectors, which are about 43,700 apart by chance.
NEAREST_FLOOR, FARTHEST_MATCH = 1500, 6000
LEAST_JACCARD = 0.004
EXHAUSTIVE_KEYPOINTS = 4000  # above this many, search only the nearest cells
EXHAUSTIVE_CELLS = 2000  # and above this many cells, find those by a graph
CELLS_SEARCHED = 6

Neighbours = list[tuple[int, float]]  # fingerprint IDs with their scores, best first


@dataclass(frozen=True)
class Entry:
    id: int
    code: bytes
    embedding: bytes | None
    descriptors: bytes


class Index:
    def __init__(self) -> None:
        self._codes = faiss.IndexBinaryIDMap(faiss.IndexBinaryFlat(CODE_BITS))
        self._embeddings = faiss.IndexIDMap(faiss.IndexFlatIP(EMBEDDING_SIZE))
        self._keypoints = _KeypointIndex()
        self._ids: set[int] = set()

    def __contains__(self, fingerprint_id: int) -> bool:
        return fingerprint_id in self._ids

    def add(self, entries: Sequence[Entry]) -> None:
        self._ids.update(entry.id for entry in entries)
        self._codes.add_with_ids(_codes(entries), _ids(entries))
        heads = [entry for entry in entries if entry.embedding]
        self._embeddings.add_with_ids(_embeddings(heads), _ids(heads))
        self._keypoints.add(entries)

    def search(
        self, entries: Sequence[Entry], ignored: Sequence[Collection[int]], least_cosine: float
    ) -> list[dict[Route, Neighbours]]:
        """Each entry's neighbours by each route, without the fingerprints that it is to ignore."""
        heads = [entry for entry in entries if entry.embedding]
        vectors = _embeddings(heads)
        cosines: dict[int, Neighbours] = defaultdict(list)
        for queries in (vectors, mirrored(vectors)):
            found = _ranges(*self._embeddings.range_search(queries, least_cosine))
            for head, neighbours in zip(heads, found, strict=True):
                cosines[head.id] = cosines[head.id] + neighbours
        limits, bits, ids = self._codes.range_search(_codes(entries), MOST_DIFFERING_BITS + 1)
        codes = _ranges(limits, 1 - bits / CODE_BITS, ids)
        jaccards = self._keypoints.search(entries, ignored)
        return [
            {
                Route.EMBEDDING: _best(cosines[entry.id], ignore),
                Route.KEYPOINTS: _best(jaccard, ignore),
                Route.COPY_CODE: _best(code, ignore),
            }
            for entry, ignore, jaccard, code in zip(entries, ignored, jaccards, codes, strict=True)
        ]


class _KeypointIndex:
    """An inverted file of descriptors, divided anew whenever it has grown fourfold."""

    def __init__(self) -> None:
        self._index = self._empty(np.zeros((1, DESCRIPTOR_SIZE), np.float32))
        self._divided_at = EXHAUSTIVE_KEYPOINTS // 4
        self._counts: dict[int, int] = {}
        self._batches: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, entries: Sequence[Entry]) -> None:
        descriptors, counts = _descriptors(entries)
        self._counts.update(zip(_ids(entries).tolist(), counts, strict=True))
        self._batches.append((descriptors, np.repeat(_ids(entries), counts)))
        new = self._batches[-1:]
        if (total := self._index.ntotal + len(descriptors)) > 4 * self._divided_at:
            self._index, self._divided_at, new = self._divided(total), total, self._batches
        for batch, owners in new:
            self._index.add_with_ids(batch.astype(np.float32), owners)

    def _divided(self, total: int) -> faiss.IndexIVF:
        cells = int(3 * total**0.5)
        stride = max(1, total // (20 * cells))
        sample = np.concatenate([batch[::stride] for batch, _ in self._batches])
        means = faiss.Kmeans(DESCRIPTOR_SIZE, cells, niter=4, min_points_per_centroid=1)
        means.train(sample.astype(np.float32))
        return self._empty(np.asarray(means.centroids))

    @staticmethod
    def _empty(centres: np.ndarray) -> faiss.IndexIVF:
        many = len(centres) > EXHAUSTIVE_CELLS
        cells = (
            faiss.IndexHNSWFlat(DESCRIPTOR_SIZE, 16) if many else faiss.IndexFlatL2(DESCRIPTOR_SIZE)
        )
        cells.add(centres)
        as_bytes = faiss.ScalarQuantizer.QT_8bit_direct
        index = faiss.IndexIVFScalarQuantizer(
            cells, DESCRIPTOR_SIZE, len(centres), as_bytes, faiss.METRIC_L2, False
        )
        index.is_trained, index.nprobe = True, CELLS_SEARCHED
        return index

    def search(
        self, entries: Sequence[Entry], ignored: Sequence[Collection[int]]
    ) -> list[Neighbours]:
        descriptors, counts = _descriptors(entries)
        distances, owners = self._index.search(descriptors.astype(np.float32), KEYPOINT_NEIGHBOURS)
        ends = np.cumsum(counts)
        return [
            self._jaccards(distances[end - count : end], owners[end - count : end], ignore)
            for end, count, ignore in zip(ends, counts, ignored, strict=True)
        ]

    def _jaccards(
        self, distances: np.ndarray, owners: np.ndarray, ignored: Collection[int]
    ) -> Neighbours:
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
        jaccard = shared / (keypoints + np.array([self._counts[n] for n in ids.tolist()]) - shared)
        kept = jaccard >= LEAST_JACCARD
        return list(zip(ids[kept].tolist(), jaccard[kept].tolist(), strict=True))


def _ids(entries: Sequence[Entry]) -> np.ndarray:
    return np.array([entry.id for entry in entries], np.int64)


def _codes(entries: Sequence[Entry]) -> np.ndarray:
    return _as_rows([entry.code for entry in entries])


def _embeddings(entries: Sequence[Entry]) -> np.ndarray:
    joined = b"".join(entry.embedding or b"" for entry in entries)
    return np.frombuffer(joined, "<f4").reshape(-1, EMBEDDING_SIZE)


def _descriptors(entries: Sequence[Entry]) -> tuple[np.ndarray, list[int]]:
    joined = np.frombuffer(b"".join(entry.descriptors for entry in entries), np.uint8)
    counts = [len(entry.descriptors) // DESCRIPTOR_SIZE for entry in entries]
    return joined.reshape(-1, DESCRIPTOR_SIZE), counts


def _ranges(limits: np.ndarray, scores: np.ndarray, ids: np.ndarray) -> list[Neighbours]:
    found = []
    for start, stop in zip(limits[:-1].tolist(), limits[1:].tolist(), strict=True):
        best = start + np.argsort(-scores[start:stop], kind="stable")[: 2 * MOST_NEIGHBOURS]
        found.append(list(zip(ids[best].tolist(), scores[best].tolist(), strict=True)))
    return found


def _best(neighbours: Neighbours, ignored: Collection[int]) -> Neighbours:
    best: dict[int, float] = {}
    for other, score in sorted(neighbours, key=lambda neighbour: (-neighbour[1], neighbour[0])):
        if other not in ignored:
            best.setdefault(other, score)
    return list(best.items())[:MOST_NEIGHBOURS]


def nearest_codes(queries: Sequence[bytes], codes: Sequence[bytes]) -> list[tuple[int, int]]:
    """For each query, the place of the nearest of `codes` and the bits in which they differ."""
    if not (queries and codes):
        return []
    bits, places = faiss.knn_hamming(_as_rows(queries), _as_rows(codes), 1)
    return list(zip(places[:, 0].tolist(), bits[:, 0].tolist(), strict=True))


def _as_rows(codes: Sequence[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(codes), np.uint8).reshape(-1, CODE_BITS // 8)

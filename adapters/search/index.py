"""The three indexes that propose candidates: in memory, and filled from the database."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import faiss
import numpy as np

from dejascan.models.features.copy_code import CODE_BITS
from dejascan.models.fingerprint import EMBEDDING_SIZE, mirrored
from dejascan.models.types import Matcher

from .codes import CodeIndex, code_centres
from .keypoints import KeypointIndex, keypoint_centres

MAX_NEIGHBOURS = 500  # as in HAPPEN

Neighbours = list[tuple[int, float]]  # fingerprint IDs with their scores, best first


@dataclass(frozen=True)
class Entry:
    id: int
    code: bytes
    embedding: bytes | None
    descriptors: bytes
    cells: bytes | None = None  # of the descriptors, if known from an index of the same division


@dataclass(frozen=True)
class Centroids:
    """The centres of the cells that codes and descriptors are sorted into."""

    scans: int
    code_centres: bytes
    keypoint_centres: bytes

    @classmethod
    def of(cls, sample: Sequence[Entry], scans: int) -> "Centroids":
        return cls(
            scans,
            code_centres([entry.code for entry in sample], scans),
            keypoint_centres([entry.descriptors for entry in sample], scans),
        )


def use_threads(count: int) -> None:
    """For the calling thread's searches. OpenMP would take all cores, allotted or not."""
    faiss.omp_set_num_threads(count)


class Index:
    def __init__(self, division: Centroids) -> None:
        self.division = division
        self._codes = CodeIndex(division.code_centres)
        self._keypoints = KeypointIndex(division.keypoint_centres)
        # Searched exhaustively: a match at cosine 0.3 is too far for cells or a graph to find.
        self._embeddings = faiss.IndexIDMap(faiss.IndexFlatIP(EMBEDDING_SIZE))
        self._ids: set[int] = set()

    def __contains__(self, fingerprint_id: int) -> bool:
        return fingerprint_id in self._ids

    def __len__(self) -> int:
        return len(self._ids)

    def add(self, entries: Sequence[Entry]) -> dict[int, bytes]:
        """Returns the cells of the entries that came without."""
        unplaced = {entry.id: entry.descriptors for entry in entries if entry.cells is None}
        placed = dict(zip(unplaced, self._keypoints.cells(list(unplaced.values())), strict=True))
        cells = [placed.get(entry.id, entry.cells or b"") for entry in entries]
        self._keypoints.add([entry.descriptors for entry in entries], cells, _ids(entries))
        self._codes.add([entry.code for entry in entries], _ids(entries))
        heads = [entry for entry in entries if entry.embedding]
        self._embeddings.add_with_ids(_embeddings(heads), _ids(heads))
        self._ids.update(entry.id for entry in entries)
        return placed

    def search(
        self, entries: Sequence[Entry], ignored: Sequence[Collection[int]], least_cosine: float
    ) -> list[dict[Matcher, Neighbours]]:
        """Each entry's neighbours by each route, without the fingerprints that it is to ignore."""
        found = zip(
            self._cosines(entries, least_cosine),
            self._keypoints.search([entry.descriptors for entry in entries], ignored),
            self._codes.search([entry.code for entry in entries], MAX_NEIGHBOURS),
            ignored,
            strict=True,
        )
        return [
            {
                Matcher.EMBEDDING: _best(*cosines, ignore),
                Matcher.KEYPOINTS: _best(*jaccards, ignore),
                Matcher.COPY_CODE: _best(ids, 1 - bits / CODE_BITS, ignore),
            }
            for cosines, jaccards, (ids, bits), ignore in found
        ]

    def _cosines(
        self, entries: Sequence[Entry], least: float
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """With each head and its mirror image."""
        vectors = _embeddings([entry for entry in entries if entry.embedding])
        both = np.stack([vectors, mirrored(vectors)], 1).reshape(-1, EMBEDDING_SIZE)
        limits, cosines, ids = self._embeddings.range_search(both, least)
        ends = limits[2 * np.cumsum([bool(entry.embedding) for entry in entries], dtype=int)]
        parts = (np.split(found, ends.astype(int))[:-1] for found in (ids, cosines))
        return list(zip(*parts, strict=True))


def _ids(entries: Sequence[Entry]) -> np.ndarray:
    return np.array([entry.id for entry in entries], np.int64)


def _embeddings(heads: Sequence[Entry]) -> np.ndarray:
    joined = b"".join(entry.embedding or b"" for entry in heads)
    return np.frombuffer(joined, "<f4").reshape(-1, EMBEDDING_SIZE)


def _best(ids: np.ndarray, scores: np.ndarray, ignored: Collection[int]) -> Neighbours:
    order = np.lexsort((ids, -scores))[: 2 * (MAX_NEIGHBOURS + len(ignored))]
    best: dict[int, float] = {}
    for other, score in zip(ids[order].tolist(), scores[order].tolist(), strict=True):
        if other not in ignored:
            best.setdefault(other, score)
    return list(best.items())[:MAX_NEIGHBOURS]

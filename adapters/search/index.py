"""The indexes that propose candidates: in memory, and filled from the database."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import faiss
import numpy as np

from dejascan.models.features.copy_code import CODE_BITS
from dejascan.models.identity import IdentityMethod
from dejascan.models.types import Matcher

from .codes import CodeIndex, code_centroids
from .embeddings import EmbeddingIndex
from .keypoints import KeypointIndex, keypoint_centroids

MAX_NEIGHBOURS = 500  # as in HAPPEN

Neighbours = list[tuple[int, float]]  # fingerprint IDs with their scores, best first


@dataclass(frozen=True)
class Entry:
    id: int
    code: bytes
    embeddings: Mapping[str, bytes]  # by identity method
    descriptors: bytes  # of its keypoints
    assignments: bytes | None = (
        None  # the descriptors' inverted lists, if known for these centroids
    )


@dataclass(frozen=True)
class Centroids:
    """The centroids of the inverted lists that codes and descriptors are sorted into."""

    scans: int
    codes: bytes
    keypoints: bytes

    @classmethod
    def of(
        cls, sample: Sequence[Entry], scans: int, methods: Sequence[IdentityMethod]
    ) -> "Centroids":
        return cls(
            scans,
            code_centroids([entry.code for entry in sample], scans),
            keypoint_centroids([_all_descriptors(entry, methods) for entry in sample], scans),
        )


def use_threads(count: int) -> None:
    """Limits the calling thread's searches. OpenMP would take all cores, allotted or not."""
    faiss.omp_set_num_threads(count)


class Index:
    def __init__(self, centroids: Centroids, methods: Sequence[IdentityMethod]) -> None:
        self.centroids, self._methods = centroids, methods
        self._codes = CodeIndex(centroids.codes)
        self._keypoints = KeypointIndex(centroids.keypoints)
        self._embeddings = {
            m.name: EmbeddingIndex(m, m.embedding_size) for m in methods if m.embedding_size
        }
        self._ids: set[int] = set()

    def __contains__(self, fingerprint_id: int) -> bool:
        return fingerprint_id in self._ids

    def __len__(self) -> int:
        return len(self._ids)

    def add(self, entries: Sequence[Entry]) -> dict[int, bytes]:
        """Adds the entries, and returns the assignments of those that came without."""
        descriptors = {entry.id: _all_descriptors(entry, self._methods) for entry in entries}
        unplaced = {e.id: descriptors[e.id] for e in entries if e.assignments is None}
        placed = dict(zip(unplaced, self._keypoints.assign(list(unplaced.values())), strict=True))
        assignments = [placed.get(entry.id, entry.assignments or b"") for entry in entries]
        self._keypoints.add(list(descriptors.values()), assignments, _ids(entries))
        self._codes.add([entry.code for entry in entries], _ids(entries))
        for name, index in self._embeddings.items():
            own = [entry for entry in entries if name in entry.embeddings]
            index.add([entry.embeddings[name] for entry in own], _ids(own))
        self._ids.update(entry.id for entry in entries)
        return placed

    def search(
        self, entries: Sequence[Entry], ignored: Sequence[Collection[int]]
    ) -> list[dict[Matcher, Neighbours]]:
        """Each entry's neighbours by each matcher, less the fingerprints that it is to ignore."""
        found = zip(
            self._by_embedding(entries, ignored),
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

    def _by_embedding(
        self, entries: Sequence[Entry], ignored: Sequence[Collection[int]]
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each entry's IDs and scores, from the index of every method that it has."""
        found = [[(np.empty(0, np.int64), np.empty(0, np.float32))] for _ in entries]
        for name in (method.name for method in self._methods):
            own = {n: e.embeddings[name] for n, e in enumerate(entries) if name in e.embeddings}
            if index := self._embeddings.get(name):
                results = index.search(list(own.values()))
            else:
                results = self._keypoints.search(list(own.values()), [ignored[n] for n in own])
            for n, neighbours in zip(own, results, strict=True):
                found[n].append(neighbours)
        return [
            (np.concatenate([ids for ids, _ in parts]), np.concatenate([s for _, s in parts]))
            for parts in found
        ]


def _all_descriptors(entry: Entry, methods: Sequence[IdentityMethod]) -> bytes:
    """Keypoints and landmarks share one inverted file, in which they lie far apart."""
    landmarks = (entry.embeddings.get(m.name, b"") for m in methods if not m.embedding_size)
    return b"".join([entry.descriptors, *landmarks])


def _ids(entries: Sequence[Entry]) -> np.ndarray:
    return np.array([entry.id for entry in entries], np.int64)


def _best(ids: np.ndarray, scores: np.ndarray, ignored: Collection[int]) -> Neighbours:
    order = np.lexsort((ids, -scores))[: 2 * (MAX_NEIGHBOURS + len(ignored))]
    best: dict[int, float] = {}
    for other, score in zip(ids[order].tolist(), scores[order].tolist(), strict=True):
        if other not in ignored:
            best.setdefault(other, score)
    return list(best.items())[:MAX_NEIGHBOURS]

"""The job that searches the index, which every worker maps from the workspace's files."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dejascan.adapters.search.codes import near_codes
from dejascan.adapters.search.keypoints import overlaps
from dejascan.adapters.search.segment import Embeddings, Entry, Segment, as_vectors
from dejascan.models.features.copy_code import CODE_BITS
from dejascan.models.identity import IdentityMethod
from dejascan.models.methods import Methods
from dejascan.models.types import Matcher

from .device import on_device

MAX_NEIGHBOURS = 500  # as in HAPPEN

Neighbours = list[int]  # fingerprint IDs, best first
_Scored = tuple[np.ndarray, np.ndarray]  # IDs and their scores

_mapped: dict[Path, Segment] = {}


class Query(NamedTuple):
    entry: Entry
    ignored: Collection[int] = ()  # fingerprints
    # Its keypoints are searched for only if its embedding finds a sure match.
    by_embedding: bool = False


@dataclass(frozen=True)
class SearchJob:
    folders: Sequence[Path]  # of the segments
    methods: Methods
    device: str
    last: int  # embeddings are searched up to this ID
    threads: int = 1  # that share the segments, where few scans would leave cores idle

    def __call__(self, queries: Sequence[Query]) -> list[dict[Matcher, Neighbours]]:
        """Each query's neighbours by each matcher."""
        for folder in _mapped.keys() - self.folders:
            del _mapped[folder]
        _mapped.update({f: Segment(f) for f in self.folders if f not in _mapped})
        with ThreadPoolExecutor(self.threads) as threads:
            each = threads.map if self.threads > 1 else map
            return self._search(list(_mapped.values()), queries, each)

    def _search(
        self, segments: Sequence[Segment], queries: Sequence[Query], each: Callable
    ) -> list[dict[Matcher, Neighbours]]:
        entries, ignored, spared = zip(*queries, strict=True)
        descriptors = [
            b"" if own else e.descriptors for e, own in zip(entries, spared, strict=True)
        ]
        inverted = [segment.keypoints for segment in segments]
        by_embedding: list[list[_Scored]] = [[] for _ in entries]
        for method in self.methods:
            name = method.name
            own = {n: e.embeddings[name] for n, e in enumerate(entries) if name in e.embeddings}
            if not own:
                continue
            if method.embedding_size:
                held = [s.embeddings[name] for s in segments if name in s.embeddings]
                work = partial(self._by_cosine, held, method, as_vectors(own.values()), each)
                found = on_device(self.device, work)
            else:
                found = overlaps(inverted, list(own.values()), [ignored[n] for n in own], each)
            for n, (ids, scores) in zip(own, found, strict=True):
                by_embedding[n].append((ids, scores))
                if spared[n] and set(ids[scores >= method.sure_affinity]) - {*ignored[n]}:
                    descriptors[n] = entries[n].descriptors
        by_keypoints = overlaps(inverted, descriptors, ignored, each)
        by_code = near_codes([s.codes for s in segments], [e.code for e in entries], MAX_NEIGHBOURS)
        return [
            {
                Matcher.EMBEDDING: _best(cosines, ignore),
                Matcher.KEYPOINTS: _best([jaccards], ignore),
                Matcher.COPY_CODE: _best([(ids, 1 - bits / CODE_BITS)], ignore),
            }
            for cosines, jaccards, (ids, bits), ignore in zip(
                by_embedding, by_keypoints, by_code, ignored, strict=True
            )
        ]

    def _by_cosine(
        self,
        held: Sequence[Embeddings],
        method: IdentityMethod,
        vectors: np.ndarray,
        each: Callable,
        device: str,
    ) -> list[_Scored]:
        from dejascan.models.imaging.cosines import cosines_above

        def near(own: Embeddings) -> tuple[np.ndarray, ...]:
            rows = slice(own.ids.searchsorted(self.last, "right"))
            query, row, cosine = cosines_above(
                method.min_cosine,
                vectors,
                own.values[rows],
                own.scales[rows],
                method.cosines,
                device,
            )
            return query, own.ids[row], cosine

        reached = [own for own in held if own.ids[0] <= self.last]
        found = (each if device == "cpu" else map)(near, reached)
        nothing = np.empty(0, int), np.empty(0, int), np.empty(0)
        query, other, cosine = map(np.concatenate, zip(nothing, *found, strict=True))
        ends = np.bincount(query, minlength=len(vectors)).cumsum()[:-1]
        return [(other[own], cosine[own]) for own in np.split(query.argsort(), ends)]


def _best(parts: Sequence[_Scored], ignored: Collection[int]) -> Neighbours:
    if not parts:
        return []
    ids, scores = map(np.concatenate, zip(*parts, strict=True))
    order = np.lexsort((ids, -scores))[: 2 * (MAX_NEIGHBOURS + len(ignored))]
    return [n for n in dict.fromkeys(ids[order].tolist()) if n not in ignored][:MAX_NEIGHBOURS]

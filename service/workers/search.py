"""The job that searches the index, which every worker maps from the workspace's files."""

from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dejascan.adapters.search.codes import near_codes
from dejascan.adapters.search.keypoints import overlaps
from dejascan.adapters.search.segment import Entry, Segment, as_vectors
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


def search_index(
    folders: Sequence[Path], methods: Methods, device: str, last: int, queries: Sequence[Query]
) -> list[dict[Matcher, Neighbours]]:
    """Each query's neighbours by each matcher. Embeddings are searched up to the ID `last`."""
    for folder in _mapped.keys() - folders:
        del _mapped[folder]
    _mapped.update({folder: Segment(folder) for folder in folders if folder not in _mapped})
    segments = [_mapped[folder] for folder in folders]
    entries, ignored, spared = zip(*queries, strict=True)
    descriptors = [b"" if own else e.descriptors for e, own in zip(entries, spared, strict=True)]
    inverted = [segment.keypoints for segment in segments]
    by_embedding: list[list[_Scored]] = [[] for _ in entries]
    for method in methods:
        own = {
            n: e.embeddings[method.name]
            for n, e in enumerate(entries)
            if method.name in e.embeddings
        }
        if not own:
            continue
        if method.embedding_size:
            vectors = as_vectors(own.values())
            found = on_device(device, partial(_by_cosine, segments, method, vectors, last))
        else:
            found = overlaps(inverted, list(own.values()), [ignored[n] for n in own])
        for n, scored in zip(own, found, strict=True):
            by_embedding[n].append(scored)
            if spared[n] and set(scored[0][scored[1] >= method.sure_affinity]) - {*ignored[n]}:
                descriptors[n] = entries[n].descriptors
    by_keypoints = overlaps(inverted, descriptors, ignored)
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
    segments: Sequence[Segment], method: IdentityMethod, vectors: np.ndarray, last: int, device: str
) -> list[_Scored]:
    from dejascan.models.imaging.cosines import cosines_above

    found = [(np.empty(0, int), np.empty(0, int), np.empty(0))]
    for ids, values, scales in (
        s.embeddings[method.name] for s in segments if method.name in s.embeddings
    ):
        if end := ids.searchsorted(last, "right"):
            query, row, cosine = cosines_above(
                method.min_cosine, vectors, values[:end], scales[:end], method.cosines, device
            )
            found.append((query, ids[row], cosine))
    query, other, cosine = map(np.concatenate, zip(*found, strict=True))
    ends = np.bincount(query, minlength=len(vectors)).cumsum()[:-1]
    return [(other[own], cosine[own]) for own in np.split(query.argsort(), ends)]


def _best(parts: Sequence[_Scored], ignored: Collection[int]) -> Neighbours:
    if not parts:
        return []
    ids, scores = map(np.concatenate, zip(*parts, strict=True))
    order = np.lexsort((ids, -scores))[: 2 * (MAX_NEIGHBOURS + len(ignored))]
    return [n for n in dict.fromkeys(ids[order].tolist()) if n not in ignored][:MAX_NEIGHBOURS]

"""Keeps the index in step with the database, which holds all that it is built from."""

import secrets
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import numpy as np
from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from dejascan.adapters.compute.resources import release_memory
from dejascan.adapters.db.engine import in_parts
from dejascan.adapters.db.schema import DescriptorsRow, FingerprintRow, SignatureRow
from dejascan.adapters.db.values import JobState
from dejascan.adapters.search.segment import Entry, ids_in, size_of, write_segment

from ..store.index import are_whole, list_segments, listed_segments
from ..workers.progress import Progress
from ..workspace import Workspace

MAX_SEGMENT = 1 << 17  # fingerprints; writing such a segment takes a minute and 2 GB
MERGED_UP_TO = 2  # new fingerprints take in each last segment of up to this many times as many
SAMPLED_EVERY, MIN_SAMPLED = 12, 500  # the fingerprints that a segment's lists are fitted to
# A segment is written again once one in this many of its fingerprints has been deleted.
STALE_AMONG = 2000

_ENTRIES = (
    select(FingerprintRow.id, FingerprintRow.code, DescriptorsRow.descriptors)
    .join(DescriptorsRow, DescriptorsRow.id == FingerprintRow.id)
    .order_by(FingerprintRow.id)
)
_EMBEDDINGS = select(
    SignatureRow.fingerprint_id,
    SignatureRow.method,
    func.coalesce(SignatureRow.indexed, SignatureRow.embedding),
)


def entries(db: Session, ids: Collection[int]) -> list[Entry]:
    """What the index holds of those fingerprints that have been measured."""
    embeddings: dict[int, dict[str, bytes]] = defaultdict(dict)
    for n, method, embedding in db.execute(_EMBEDDINGS.where(SignatureRow.fingerprint_id.in_(ids))):
        embeddings[n][method] = embedding
    rows = db.execute(_ENTRIES.where(FingerprintRow.id.in_(ids)))
    return [Entry(n, code, embeddings[n], descriptors) for n, code, descriptors in rows]


class LiveIndex:
    """New fingerprints become a new segment, into which the last small ones are merged."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._ids: dict[Path, np.ndarray] = {}  # of each segment

    def updated(self, db: Session, wanted: Collection[int], progress: Progress) -> list[Path]:
        """Returns the segments of all fingerprints, after adding those of `wanted` that it lacks.

        A segment that is lost or cut short is built again.
        """
        listed = listed_segments(self._workspace, db)
        sizes = {folder: size for folder, size in listed.items() if size_of(folder) == size}
        held = {f: self._ids[f] if f in self._ids else ids_in(f) for f in sizes}
        measured = select(FingerprintRow.id).filter_by(job_state=JobState.DONE)
        if whole := are_whole(db, sizes):
            parts = in_parts(_without(np.array(sorted(wanted), int), held.values()).tolist())
            new = _array(db, *(measured.where(FingerprintRow.id.in_(part)) for part in parts))
        else:
            new = _without(_array(db, measured), held.values())
        while len(new) and held and _merges(len(held[next(reversed(held))]), len(new)):
            new = np.union1d(held.popitem()[1], new)
        for start in range(0, len(new), MAX_SEGMENT):
            folder = self._workspace.index / secrets.token_hex(8)
            self._write(db, folder, new, start, progress)
            held[folder], sizes[folder] = ids_in(folder), size_of(folder)
            list_segments(self._workspace, db, {folder: sizes[folder] for folder in held})
        if len(new) or not whole:
            list_segments(self._workspace, db, {f: sizes[f] for f in held}, whole=True)
        self._ids = held
        return list(held)

    def _write(
        self, db: Session, folder: Path, new: np.ndarray, start: int, progress: Progress
    ) -> None:
        ids = new[start : start + MAX_SEGMENT].tolist()

        def parts() -> Iterator[list[Entry]]:
            done = start
            for part in in_parts(ids):
                yield entries(db, part)
                progress("Indexing", done := done + len(part), len(new))

        sampled = ids[:: min(1 + len(ids) // MIN_SAMPLED, SAMPLED_EVERY)]
        sample = [entry for part in in_parts(sampled) for entry in entries(db, part)]
        write_segment(folder, parts(), sample, len(ids), self._workspace.methods)
        release_memory()


def prune_index(workspace: Workspace, db: Session, *, thoroughly: bool = False) -> None:
    """Removes the segments with too many deleted fingerprints, or `thoroughly` those with any.

    The next check builds what they held again.
    """
    current, kept = _array(db, select(FingerprintRow.id)), {}
    for folder, size in listed_segments(workspace, db).items():
        if size_of(folder) == size:
            stale = len(_without(ids := ids_in(folder), [current]))
            if not (stale and thoroughly) and stale * STALE_AMONG < len(ids):
                kept[folder] = size
    list_segments(workspace, db, kept)


def _merges(last: int, new: int) -> bool:
    return last <= MERGED_UP_TO * new and last + new <= MAX_SEGMENT


def _array(db: Session, *queries: Select) -> np.ndarray:
    """The IDs that the queries select, sorted."""
    return np.sort(
        np.array([n for query in queries for n in db.connection().scalars(query).all()], int)
    )


def _without(ids: np.ndarray, held: Iterable[np.ndarray]) -> np.ndarray:
    for own in held:
        ids = ids[~np.isin(ids, own, assume_unique=True)]
    return ids

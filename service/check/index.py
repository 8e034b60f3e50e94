"""Keeps the index in step with the database, which holds all that it is built from."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import asdict

from sqlalchemy import delete, func, insert, select
from sqlalchemy.orm import Session

from dejascan.adapters.db.engine import in_parts
from dejascan.adapters.db.schema import (
    AssignmentsRow,
    CentroidsRow,
    DescriptorsRow,
    FingerprintRow,
    SignatureRow,
)
from dejascan.adapters.db.values import JobState
from dejascan.adapters.search.index import Centroids, Entry, Index
from dejascan.models.methods import Methods

from ..workers.progress import Progress

MAX_GROWTH = 2  # then new centroids are fitted, for more inverted lists
SAMPLED_EVERY, MIN_SAMPLED = 12, 500  # the scans that centroids are fitted to

_ENTRIES = (
    select(
        FingerprintRow.id,
        FingerprintRow.code,
        DescriptorsRow.descriptors,
        AssignmentsRow.assignments,
    )
    .join(DescriptorsRow, DescriptorsRow.id == FingerprintRow.id)
    .outerjoin(AssignmentsRow, AssignmentsRow.id == FingerprintRow.id)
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
    return [Entry(n, code, embeddings[n], *keypoints) for n, code, *keypoints in rows]


class LiveIndex:
    """Built when it is first needed, and from then on only added to."""

    def __init__(self, methods: Methods) -> None:
        self._methods = methods
        self._index: Index | None = None

    def updated(self, db: Session, wanted: Collection[int], progress: Progress) -> Index:
        """Returns the index of all fingerprints, after adding those of `wanted` that it lacks."""
        index, self._index = self._index, None  # an interruption must leave no half-filled one
        new = sorted(n for n in wanted if index is None or n not in index)
        if index is None or len(index) + len(new) > MAX_GROWTH * index.centroids.scans:
            del index  # before the next one takes as much memory
            measured = select(FingerprintRow.id).filter_by(job_state=JobState.DONE)
            new = sorted(db.scalars(measured))
            index = Index(_centroids(db, new, self._methods), self._methods)
        done = 0
        for part in in_parts(new):
            if placed := index.add(entries(db, part)):
                db.execute(
                    insert(AssignmentsRow), [{"id": n, "assignments": c} for n, c in placed.items()]
                )
                db.commit()
            progress("Indexing", done := done + len(part), len(new))
        self._index = index
        return index


def _centroids(db: Session, ids: Sequence[int], methods: Methods) -> Centroids:
    """Loads the stored centroids, or fits new ones if the archive has outgrown them."""
    row = db.scalar(select(CentroidsRow))
    if row and len(ids) <= MAX_GROWTH * row.scans:
        return Centroids(row.scans, row.codes, row.keypoints)
    sampled = ids[:: min(1 + len(ids) // MIN_SAMPLED, SAMPLED_EVERY)]
    centroids = Centroids.of(
        [e for part in in_parts(sampled) for e in entries(db, part)], len(ids), methods
    )
    db.execute(delete(AssignmentsRow))
    db.execute(delete(CentroidsRow))
    db.execute(insert(CentroidsRow), asdict(centroids))
    db.commit()
    return centroids

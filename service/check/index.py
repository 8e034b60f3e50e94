"""Keeps the index in step with the database, which holds all that it is built from."""

from collections.abc import Collection, Sequence
from dataclasses import asdict

from sqlalchemy import delete, func, insert, select
from sqlalchemy.orm import Session

from dejascan.adapters.db.engine import in_parts
from dejascan.adapters.db.schema import CellsRow, DivisionRow, FingerprintRow, JobState, VectorsRow
from dejascan.adapters.search.index import Centroids, Entry, Index

from ..workers.progress import Progress

MAX_GROWTH = 2  # then the index is divided anew, into more cells
SAMPLED_EVERY, MIN_SAMPLED = 12, 500  # the scans that a division is fitted to

_ENTRIES = (
    select(
        FingerprintRow.id,
        FingerprintRow.code,
        func.coalesce(VectorsRow.encoded, VectorsRow.embedding),
        VectorsRow.descriptors,
        CellsRow.cells,
    )
    .join(VectorsRow, VectorsRow.id == FingerprintRow.id)
    .outerjoin(CellsRow, CellsRow.id == FingerprintRow.id)
    .order_by(FingerprintRow.id)
)


def entries(db: Session, ids: Collection[int]) -> list[Entry]:
    return [Entry(*row) for row in db.execute(_ENTRIES.where(FingerprintRow.id.in_(ids)))]


class LiveIndex:
    """Built when it is first needed, and from then on only added to."""

    def __init__(self) -> None:
        self._index: Index | None = None

    def updated(self, db: Session, wanted: Collection[int], progress: Progress) -> Index:
        """The index of all fingerprints, given those that may be new since the last call."""
        index, self._index = self._index, None  # an interruption must leave no half-filled one
        new = sorted(n for n in wanted if index is None or n not in index)
        if index is None or len(index) + len(new) > MAX_GROWTH * index.division.scans:
            del index  # before the next one takes as much memory
            measured = select(FingerprintRow.id).filter_by(work=JobState.DONE)
            new = sorted(db.scalars(measured))
            index = Index(_division(db, new))
        done = 0
        for part in in_parts(new):
            if placed := index.add(entries(db, part)):
                db.execute(insert(CellsRow), [{"id": n, "cells": c} for n, c in placed.items()])
                db.commit()
            progress("Indexing", done := done + len(part), len(new))
        self._index = index
        return index


def _division(db: Session, ids: Sequence[int]) -> Centroids:
    """The stored one, unless the archive has outgrown it."""
    row = db.scalar(select(DivisionRow))
    if row and len(ids) <= MAX_GROWTH * row.scans:
        return Centroids(row.scans, row.code_centres, row.keypoint_centres)
    sampled = ids[:: min(1 + len(ids) // MIN_SAMPLED, SAMPLED_EVERY)]
    division = Centroids.of([e for part in in_parts(sampled) for e in entries(db, part)], len(ids))
    db.execute(delete(CellsRow))
    db.execute(delete(DivisionRow))
    db.execute(insert(DivisionRow), asdict(division))
    db.commit()
    return division

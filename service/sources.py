"""The job table's front door: every input, by whichever way it came, is registered here."""

import hashlib
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from dejascan.adapters.schema import Format, RecordRow, SourceRow, Work
from dejascan.adapters.spool import Series
from dejascan.models.words import Record, Status

from .workspace import Workspace


@dataclass(frozen=True)
class Source:
    label: str
    format: Format
    record: Record
    session: str = ""
    files: Sequence[str] = ()
    signature: str = ""
    series_uid: str = ""
    problem: tuple[Status, str] | None = None

    @property
    def key(self) -> str:
        return short_digest([self.label, self.record.dataset, self.record.subject, self.series_uid])


def short_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def register_audit(workspace: Workspace, found: dict[str, list[Source]]) -> None:
    """Makes what was found under each audited path all that the workspace holds from it."""
    with workspace.db() as db:
        columns = (
            SourceRow.id,
            SourceRow.origin,
            SourceRow.label,
            SourceRow.signature,
            SourceRow.work,
        )
        audited = select(SourceRow.key, *columns).where(SourceRow.format != Format.RECEIVED)
        known = {row.key: row for row in db.execute(audited)}
        current = {s.key: (origin, s) for origin, sources in found.items() for s in sources}
        records = {row.record: row for row in db.scalars(select(RecordRow))}
        for key, (origin, source) in current.items():
            signature = short_digest(
                [
                    source.signature,
                    source.session,
                    source.problem,
                    workspace.settings.check.include_derived,
                ]
            )
            row = known.get(key)
            if not row or row.signature != signature or row.work in (Work.FAILED, Work.GONE):
                if source.record not in records:
                    records[source.record] = RecordRow(**vars(source.record))
                _queue(db, row and row.id, key, origin, source, signature, records[source.record])
            elif row.origin != origin:
                db.get_one(SourceRow, row.id).origin = origin
        # A file that is now listed under another record must not be flagged as a copy of itself.
        labels = {source.label for _, source in current.values()}
        mark_gone(
            db,
            [
                r.id
                for k, r in known.items()
                if k not in current and (r.origin in found or r.label in labels)
            ],
        )
        db.commit()


def register_received(workspace: Workspace, series: Series, files: list[Path]) -> None:
    source = Source(
        series.series_uid,
        Format.RECEIVED,
        Record(series.dataset, series.subject),
        series.study_uid,
        [str(file.relative_to(workspace.folder)) for file in files],
    )
    signature = short_digest(sorted(source.files))
    with workspace.db() as db:
        row = db.scalar(select(SourceRow).where(SourceRow.key == series.key))
        if not row or row.signature != signature or row.work in (Work.FAILED, Work.GONE):
            _queue(
                db,
                row and row.id,
                series.key,
                series.pacs,
                source,
                signature,
                record_row(db, source.record),
            )
            db.commit()


def mark_gone(db: Session, source_ids: Collection[int]) -> None:
    """Their scans are removed after the next reading step, unless a new source takes them over."""
    if source_ids:
        db.execute(update(SourceRow), [{"id": n, "work": Work.GONE} for n in source_ids])


def record_row(db: Session, record: Record) -> RecordRow:
    """Made if it is new."""
    query = select(RecordRow).filter_by(dataset=record.dataset, subject=record.subject)
    return db.scalar(query) or RecordRow(dataset=record.dataset, subject=record.subject)


def _queue(
    db: Session,
    known_id: int | None,
    key: str,
    origin: str,
    source: Source,
    signature: str,
    record: RecordRow,
) -> None:
    row = db.get_one(SourceRow, known_id) if known_id else SourceRow(key=key)
    row.origin, row.label, row.format = origin, source.label, source.format
    row.files, row.signature, row.work = list(source.files), signature, Work.WAITING
    row.problem = source.problem and dict(zip(("status", "reason"), source.problem, strict=True))
    row.record, row.session = record, source.session
    db.add(row)

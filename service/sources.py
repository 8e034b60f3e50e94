"""The job table's front door: every input, by whichever way it came, is registered here."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select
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
    current = {
        source.key: (origin, source)
        for origin, sources in found.items()
        for source in sources
        if source.record not in workspace.forgotten
    }
    with workspace.db() as db:
        audited = select(SourceRow).where(SourceRow.format != Format.RECEIVED)
        known = {row.key: row for row in db.scalars(audited)}
        records = {row.record: row for row in db.scalars(select(RecordRow))}
        for key, (origin, source) in current.items():
            row = known.get(key) or SourceRow(key=key)
            row.origin = origin
            if source.record not in records:  # new, or stored with its odd characters escaped
                odd = not (source.record.dataset + source.record.subject).isprintable()
                new = record_row(db, source.record) if odd else RecordRow(**vars(source.record))
                records[source.record] = new
            _queue_if_changed(workspace, db, row, source, records[source.record])
        # A file that is now listed under another record must not be flagged as a copy of itself.
        labels = {source.label for _, source in current.values()}
        for key, row in known.items():
            if key not in current and (row.origin in found or row.label in labels):
                row.work = Work.GONE  # removed once the new sources had their chance to take over
        db.commit()


def register_received(workspace: Workspace, series: Series, files: list[Path]) -> None:
    names = [str(file.relative_to(workspace.folder)) for file in files]
    record = Record(series.dataset, series.subject)
    signature = short_digest(sorted(names))
    source = Source(series.series_uid, Format.RECEIVED, record, series.study_uid, names, signature)
    with workspace.db() as db:
        row = db.scalar(select(SourceRow).filter_by(key=series.key))
        row = row or SourceRow(key=series.key, origin=series.pacs, baseline=series.baseline)
        _queue_if_changed(workspace, db, row, source, record_row(db, record))
        db.commit()


def record_row(db: Session, record: Record) -> RecordRow:
    """Made if it is new."""
    query = select(RecordRow).filter_by(dataset=record.dataset, subject=record.subject)
    return db.scalar(query) or RecordRow(dataset=record.dataset, subject=record.subject)


def _queue_if_changed(
    workspace: Workspace, db: Session, row: SourceRow, source: Source, record: RecordRow
) -> None:
    """One that failed is also tried again, as the cause may have passed."""
    derived = workspace.settings.check.include_derived
    signature = short_digest([source.signature, source.session, source.problem, derived])
    if row.signature != signature or row.work in (Work.FAILED, Work.GONE):
        row.label, row.format, row.files = source.label, source.format, list(source.files)
        row.problem = source.problem and {"status": source.problem[0], "reason": source.problem[1]}
        row.record, row.session = record, source.session
        row.signature, row.work = signature, Work.WAITING
        db.add(row)

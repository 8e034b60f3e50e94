"""The owner of sources. Every input is registered here, and waits as a job until it is read."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import Any

from sqlalchemy import ColumnElement, insert, select, true, update
from sqlalchemy.orm import Session

from dejascan.adapters.db.columns import storable
from dejascan.adapters.db.schema import ScanRow, SourceRow, UploadRow
from dejascan.adapters.db.values import JobState
from dejascan.adapters.files import short_digest
from dejascan.adapters.formats.names import TABLE_SUFFIXES
from dejascan.adapters.storage.spool import Series
from dejascan.models.types import Filing, Format, Problem, Record, Status

from ..workspace import Workspace
from .cases import mark_stale
from .records import file_series, record_ids
from .scans import move_scans
from .transitions import StateMachine

INCOMPLETE = "incomplete:"  # how the reason of a scan begins, if instances did not arrive
READER_VERSION = "2"  # raise it to have every audited source read again


class SourceEvent(Enum):
    REGISTERED = auto()  # it is new, has changed, or is worth another try
    READ = auto()
    CHECK_FAILED = auto()
    READ_AGAIN = auto()
    REFILED = auto()
    REMOVED = auto()


SOURCE_STATES = StateMachine(
    SourceRow.job_state,
    {
        SourceEvent.REGISTERED: (list(JobState), [JobState.WAITING]),
        SourceEvent.READ: ([JobState.WAITING], [JobState.DONE, JobState.FAILED]),
        SourceEvent.CHECK_FAILED: ([JobState.DONE], [JobState.FAILED]),
        SourceEvent.READ_AGAIN: ([JobState.DONE, JobState.FAILED], [JobState.WAITING]),
        SourceEvent.REFILED: (list(JobState), [JobState.MOVED]),
        SourceEvent.REMOVED: (list(JobState), [JobState.GONE]),
    },
)

_KNOWN = select(
    SourceRow.id,
    SourceRow.key,
    SourceRow.origin,
    SourceRow.label,
    SourceRow.signature,
    SourceRow.job_state,
)


@dataclass(frozen=True)
class Source:
    label: str
    format: Format
    record: Record
    session: str = ""
    files: Sequence[str] = ()
    signature: str = ""
    series_uid: str = ""
    problem: Problem | None = None
    filing: Filing | None = None
    rule: str = ""  # by which its path named its record

    @property
    def key(self) -> str:
        return short_digest([self.label, self.record.dataset, self.record.subject, self.series_uid])


def unusable(label: str, record: Record, status: Status, reason: str) -> Source:
    return Source(label, Format.OTHER, record, problem=Problem(status, reason))


def register_audit(workspace: Workspace, found: dict[str, list[Source]]) -> None:
    """Makes what was found under each audited path all that the workspace holds from it."""
    current: dict[str, tuple[str, Source]] = {}
    masked = workspace.forgotten.masker()
    for origin, source in ((origin, source) for origin, own in found.items() for source in own):
        if source.problem and not source.record.subject:
            source = replace(source, label=masked(source.label))
        key = source.key
        if key in current and current[key][1].session != source.session:  # one file, two visits
            key = short_digest([key, source.session])
        if source.record not in workspace.forgotten:
            current[key] = storable(origin), source
    origins = set(map(storable, found))
    labels = {storable(source.label): origin for origin, source in current.values()}
    is_list = cache(
        lambda origin: origin.lower().endswith(TABLE_SUFFIXES) and Path(origin).is_file()
    )

    def is_relisted(row: Any) -> bool:
        """Two manifests may both list a file, as those of a training and a test set do."""
        return row.label in labels and not (is_list(row.origin) and is_list(labels[row.label]))

    with workspace.db() as db:
        audited = db.connection().execute(_KNOWN.where(SourceRow.format != Format.RECEIVED))
        known = {row.key: row for row in audited}
        due = {
            key: (origin, source)
            for key, (origin, source) in current.items()
            if _is_due(workspace, source, known.get(key))
        }
        records = record_ids(db, [source.record for _, source in due.values()])
        new, changed = [], []
        for (key, (origin, source)), record_id in zip(due.items(), records, strict=True):
            values = _as_job(workspace, source, record_id) | {"origin": origin}
            if key in known:
                changed.append(values | {"id": known[key].id})
            else:
                new.append(values | {"key": key})
        for key, row in known.items():
            if key in current and row.origin != current[key][0]:
                changed.append({"id": row.id, "origin": current[key][0]})
            # A file that is now listed under another record must not be flagged as its own copy.
            # It is removed once the new sources have had their chance to take over its scans.
            elif key not in current and (row.origin in origins or is_relisted(row)):
                changed.append({"id": row.id} | SOURCE_STATES.values(SourceEvent.REMOVED))
        if any(key in known and known[key].job_state is JobState.GONE for key in due):
            mark_stale(db)
        for statement, rows in ((insert(SourceRow), new), (update(SourceRow), changed)):
            if rows:
                db.execute(statement, rows)
        db.commit()


def register_received(workspace: Workspace, series: Series, files: list[Path]) -> None:
    names = [str(file.relative_to(workspace.folder)) for file in files]
    signature, filing = short_digest(sorted(names)), series.filing
    with workspace.db() as db:
        record, session = file_series(workspace, db, filing)
        source = Source(
            series.series_uid, Format.RECEIVED, record, session, names, signature, filing=filing
        )
        known = db.execute(_KNOWN.filter_by(key=series.key)).first()
        if _is_due(workspace, source, known):
            values = _as_job(workspace, source, *record_ids(db, [record]))
            values["family"] = series.family if len(files) == 1 else ""
            if known:
                db.execute(update(SourceRow).filter_by(id=known.id).values(values))
            else:
                origin = {"origin": series.pacs, "baseline": series.baseline}
                db.add(SourceRow(key=series.key, expected=series.expected, **origin, **values))
            db.commit()


def register_families(workspace: Workspace, db: Session, least: int) -> None:
    """Makes one more source of the received series that are each a slice of one volume."""
    waiting = select(SourceRow.family).filter_by(job_state=JobState.WAITING).distinct()
    for family in db.scalars(waiting.where(SourceRow.family != "")).all():
        own = select(SourceRow).filter_by(family=family).where(SourceRow.job_state != JobState.GONE)
        slices = [s for s in db.scalars(own.order_by(SourceRow.id)) if s.files and s.whole]
        if len(slices) < least:
            continue
        first, files = slices[0], sorted(one.files[0] for one in slices)
        source = Source(
            f"slices with {first.label}",
            Format.RECEIVED,
            first.record.record,
            first.session,
            files,
            short_digest(files),
            filing=first.filing,
        )
        known = db.execute(_KNOWN.filter_by(key=family)).first()
        values = _as_job(workspace, source, first.record_id)
        if not known:
            db.add(SourceRow(key=family, origin=first.origin, baseline=first.baseline, **values))
        elif _is_due(workspace, source, known):
            db.execute(update(SourceRow).filter_by(id=known.id).values(values))
    db.commit()


def set_expected(db: Session, count: int, *which: ColumnElement[bool]) -> None:
    """Notes how many files would make these series complete. A change has them read again."""
    changed = update(SourceRow).where(*which, SourceRow.expected != count).values(expected=count)
    ids = db.scalars(changed.returning(SourceRow.id)).all()
    doubted = select(ScanRow.source_id).where(ScanRow.reason.startswith(INCOMPLETE))
    again = SourceRow.id.in_(ids), true() if count else SourceRow.id.in_(doubted)
    SOURCE_STATES.fire(db, SourceEvent.READ_AGAIN, *again)


def register_uploaded(
    workspace: Workspace, db: Session, upload: UploadRow, sources: Sequence[Source]
) -> None:
    for source in sources:
        key = short_digest([upload.key, source.files[0]])
        kept = replace(source, files=[f"{upload.key}/{name}" for name in source.files])
        db.add(SourceRow(key=key, origin=upload.key, **_as_job(workspace, kept, upload.record_id)))


def move_source(db: Session, source_id: int, record_id: int, session: str) -> None:
    """Files a source and its scans under another visit, without reading it again."""
    db.execute(
        update(SourceRow).filter_by(id=source_id).values(record_id=record_id, session=session)
    )
    move_scans(db, ScanRow.source_id == source_id, record_id, session=session)


def set_whole(db: Session, whole: bool, *which: ColumnElement[bool]) -> None:
    """Notes whether the spool holds all the instances that these series were sent with."""
    db.execute(update(SourceRow).where(*which).values(whole=whole))


def release_sources(db: Session) -> int:
    """Ends the hold on the series of first sweeps, and returns how many there were."""
    held = update(SourceRow).filter_by(baseline=True).values(baseline=False)
    return len(db.scalars(held.returning(SourceRow.id)).all())


def _signature(workspace: Workspace, source: Source) -> str:
    derived = workspace.settings.check.include_derived
    problem = source.problem and astuple(source.problem)
    return short_digest([source.signature, source.session, problem, derived])


def _is_due(workspace: Workspace, source: Source, known: Any) -> bool:
    """Whether the source is to be read: it is new, has changed, or failed the last time."""
    if not known or known.job_state in (JobState.FAILED, JobState.GONE):
        return True
    return known.signature != _signature(workspace, source)


def _as_job(workspace: Workspace, source: Source, record_id: int) -> dict[str, Any]:
    return {
        "label": source.label,
        "format": source.format,
        "files": list(source.files),
        "problem": source.problem,
        "record_id": record_id,
        "session": source.session,
        "study_uid": source.filing.study_uid if source.filing else "",
        "patient_id": source.filing.patient_id if source.filing else "",
        "filing": source.filing if source.format is Format.RECEIVED else None,
        "signature": _signature(workspace, source),
        **SOURCE_STATES.values(SourceEvent.REGISTERED),
    }

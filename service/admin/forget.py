"""`dejascan forget`: removes a record and all that was derived from it, for withdrawn consent."""

import json
import shutil
from dataclasses import replace

from sqlalchemy import delete, select, text, update
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import (
    CaseRecordRow,
    DecisionRow,
    FolderRow,
    HoldingRow,
    OutboxRow,
    RecordRow,
    RunRow,
    ScanRow,
    SourceRow,
    StateRow,
)
from dejascan.adapters.errors import UserError
from dejascan.adapters.files import durable
from dejascan.models.types import Record

from ..config.filing import add_forgotten, authority_of, place_of
from ..fingerprint.scans import remove_gone
from ..store.cases import mark_stale
from ..store.records import record_row
from ..store.sources import SOURCE_STATES, SourceEvent
from ..workspace import Workspace
from .retention import tidy


def forget(workspace: Workspace, record: Record) -> tuple[int, int]:
    """Returns how many scans went, and how many SRs about them are in a PACS, out of reach."""
    spool = workspace.spool
    with workspace.step(), workspace.db() as db:
        row = record_row(db, record)
        datasets = workspace.settings.datasets
        places = {s: place_of(datasets, s.filing) for s in map(spool.about, spool.held())}
        if not (row.id or any(record in (p.record, p.qualified) for p in places.values())):
            raise UserError(
                f"There is no subject {record.subject} in the dataset {record.dataset}."
            )
        # First, so that nothing of it comes in meanwhile.
        add_forgotten(workspace.forgotten, record, authority_of(datasets, row.issuer or ""))
        sources = select(SourceRow.key, SourceRow.patient_id).filter_by(record_id=row.id)
        patient_ids = dict(db.execute(sources).all())
        for series, place in places.items():
            if series.key not in patient_ids and not place.is_in(workspace.forgotten):
                continue
            with spool.lock(series.key):
                spool.remove(series.key)
        scans = db.scalars(select(ScanRow.id).filter_by(record_id=row.id)).all()
        SOURCE_STATES.fire(db, SourceEvent.REMOVED, SourceRow.record_id == row.id)
        remove_gone(db, SourceRow.record_id == row.id)
        sent = db.scalars(
            delete(OutboxRow).filter_by(record_id=row.id).returning(OutboxRow.sent)
        ).all()
        # Notes, and SRs that were allowed to name the other record, may hold its ID.
        cases = select(CaseRecordRow.case_id).filter_by(record_id=row.id)
        db.execute(update(DecisionRow).where(DecisionRow.case_id.in_(cases)).values(note=""))
        for report in db.scalars(select(OutboxRow).where(OutboxRow.case_id.in_(cases))):
            texts = tuple(line for line in report.content.texts if line[0] != "other")
            report.content = replace(report.content, texts=texts)
        db.execute(
            delete(HoldingRow).where(
                HoldingRow.subject.in_({record.subject, *patient_ids.values()})
            )
        )
        db.execute(delete(FolderRow))  # only a cache, which holds PatientIDs
        db.execute(delete(RecordRow).filter_by(id=row.id))
        _scrub_paths(workspace, db, record.subject)
        mark_stale(db)
        db.commit()
        tidy(workspace, thoroughly=True)
        shutil.rmtree(workspace.folder / "report", ignore_errors=True)
        if workspace.engine.dialect.name == "sqlite":
            db.execute(text("PRAGMA wal_checkpoint(TRUNCATE)"))
    return len(scans), sum(time is not None for time in sent)


def _scrub_paths(workspace: Workspace, db: Session, subject: str) -> None:
    """Removes what is kept of paths that name the subject, unless a scan needs them."""
    masked = workspace.forgotten.masker()
    nobody = SourceRow.record_id.in_(select(RecordRow.id).filter_by(subject=""))
    named = select(SourceRow).where(nobody, SourceRow.label.contains(subject, autoescape=True))
    for source in db.scalars(named).all():
        if masked(source.label) != source.label:
            SOURCE_STATES.apply(source, SourceEvent.REMOVED)
    remove_gone(db, nobody)
    unused = ~select(SourceRow.id).where(SourceRow.record_id == RecordRow.id).exists()
    db.execute(delete(RecordRow).where(RecordRow.subject == "", unused))
    for state in db.scalars(select(StateRow).where(StateRow.name.startswith("dataset "))).all():
        if masked(state.value) != state.value:
            db.delete(state)
    for run in db.scalars(select(RunRow)):
        run.command = replace(run.command, sources=tuple(map(masked, run.command.sources)))
    for path in workspace.folder.glob("runs/*.json"):
        saved = json.loads(path.read_bytes())
        with durable(path) as file:
            file.write(
                json.dumps(
                    saved | {"sources": list(map(masked, saved["sources"]))}, indent=2
                ).encode()
            )

"""`dejascan forget`: removes a record and all that was derived from it, for withdrawn consent."""

import shutil
from dataclasses import replace

from sqlalchemy import delete, select, text, update

from dejascan.adapters.db.schema import (
    CaseRecordRow,
    CentroidsRow,
    DecisionRow,
    FolderRow,
    HoldingRow,
    OutboxRow,
    RecordRow,
    ScanRow,
    SourceRow,
)
from dejascan.adapters.errors import UserError
from dejascan.models.types import Record

from ..fingerprint.read import remove_gone
from ..store.cases import mark_stale
from ..store.sources import SOURCE_STATES, SourceEvent, record_row
from ..workspace import Workspace
from .retention import tidy


def forget(workspace: Workspace, record: Record) -> tuple[int, int]:
    """Returns how many scans went, and how many SRs about them are in a PACS, out of reach."""
    spool = workspace.spool
    with workspace.step(), workspace.db() as db:
        row = record_row(db, record)
        arrived = [
            s for s in map(spool.about, spool.held()) if Record(s.dataset, s.subject) == record
        ]
        if not (row.id or arrived):
            raise UserError(
                f"There is no subject {record.subject} in the dataset {record.dataset}."
            )
        workspace.forgotten.add(record)  # first, so that nothing of it comes in meanwhile
        for series in arrived:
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
        db.execute(delete(HoldingRow).filter_by(subject=record.subject))
        db.execute(delete(FolderRow))  # only a cache, which holds PatientIDs
        db.execute(delete(CentroidsRow))  # a centroid may be one of its keypoints or codes
        db.execute(delete(RecordRow).filter_by(id=row.id))
        mark_stale(db)
        db.commit()
        tidy(workspace)
        shutil.rmtree(workspace.folder / "report", ignore_errors=True)
        if workspace.engine.dialect.name == "sqlite":
            db.execute(text("PRAGMA wal_checkpoint(TRUNCATE)"))
    return len(scans), sum(time is not None for time in sent)

"""Lets go of the instances that a PACS has withdrawn by a rejection note."""

import logging
from contextlib import suppress
from functools import partial

from sqlalchemy import select

from dejascan.adapters.db.schema import HoldingRow, SourceRow
from dejascan.adapters.dicom.header import read_header
from dejascan.adapters.errors import SkippedError, UnreadableError
from dejascan.models.types import Format

from ..store.sources import SOURCE_STATES, SourceEvent, register_received, set_expected
from ..workspace import Workspace

log = logging.getLogger(__name__)


def follow_rejections(workspace: Workspace) -> None:
    for pacs, rejection in workspace.spool.notes():
        for series_uid, rejected in rejection.series.items():
            _reject(workspace, pacs, rejection.patient_id, series_uid, set(rejected))


def _reject(
    workspace: Workspace, pacs: str, subject: str, series_uid: str, rejected: set[str]
) -> None:
    spool = workspace.spool
    spool.take(
        lambda series, _: series.series_uid == series_uid, partial(register_received, workspace)
    )
    with workspace.db() as db:
        own = select(SourceRow).filter_by(format=Format.RECEIVED, label=series_uid)
        own = own.where(SourceRow.origin.in_((pacs, "")))  # a scanner may have sent it to both
        sources = db.scalars(own).all()
        # The same UIDs may have come again under the corrected ID.
        for source in [s for s in sources if s.patient_id == subject] or sources:
            holdings = (
                select(HoldingRow)
                .filter_by(study_uid=source.study_uid)
                .where(HoldingRow.pacs != pacs)
            )
            if any(series_uid in other.series for other in db.scalars(holdings)):
                continue
            with spool.lock(source.key):
                folder = spool.series_folder(source.key)
                for file in spool.files(folder):
                    with suppress(UnreadableError, SkippedError):
                        if read_header(file).sop_uid in rejected:
                            file.unlink()
                slices = {uid for scan in source.scans for uid, _ in scan.slices}
                if (files := spool.files(folder)) and source.whole:
                    set_expected(db, 0, SourceRow.id == source.id)
                    db.commit()
                    register_received(workspace, spool.about(folder), files)
                elif not files and slices <= rejected:
                    SOURCE_STATES.apply(source, SourceEvent.REMOVED)
                    db.commit()
                else:
                    log.warning("%s withdrew part of a series whose DICOM is no longer kept", pacs)

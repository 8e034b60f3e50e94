"""Sends the outbox's SRs, in order, and tries again until each is confirmed stored."""

import logging
import threading
from functools import cache, partial

from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import HoldingRow, OutboxRow, now
from dejascan.adapters.db.values import OutboxState
from dejascan.adapters.dicom.sr import Content, FlaggedSeries, write_sr
from dejascan.adapters.errors import PacsError
from dejascan.adapters.network.pacs import NotOfferedError, Pacs
from dejascan.models.types import Finding

from ..config.clients import connect
from ..intake.identities import query_for
from ..intake.sample import sample_study
from ..store.outbox import OUTBOX_STATES, UNSENT, OutboxEvent, postpone, sent_today
from ..workspace import Workspace

log = logging.getLogger(__name__)

MAX_PAUSE_SECONDS = 60
SAMPLE_TRIES = 3  # then an SR goes without a look at the images
FAILURES_A_ROUND = 3  # then the PACS is left alone until the next round
_REFRESHED = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber")


def deliver(workspace: Workspace, name: str, stop: threading.Event) -> int:
    """Sends some of what is due. Returns how many went."""
    settings = workspace.settings.pacs[name]
    with workspace.db() as db:
        due = select(OutboxRow).filter_by(pacs=name).where(UNSENT, OutboxRow.due <= now())
        room = settings.daily_cap - sent_today(db, name)
        if room <= 0:
            due = due.filter_by(finding=Finding.WITHDRAWN)
        failures = sent = 0
        pacs = cache(partial(connect, workspace.settings, name, workspace.folder))
        for report in db.scalars(due.order_by(OutboxRow.attempts, OutboxRow.id).limit(100)).all():
            db.refresh(report)
            if report.state is not OutboxState.QUEUED or (
                sent >= room and report.finding is not Finding.WITHDRAWN
            ):
                continue
            try:
                _send(workspace, db, pacs(), report)
                sent += report.sent is not None
            except SQLAlchemyError:
                raise
            except Exception as error:  # noqa: BLE001 - no SR may hold up another
                # Another error's text could name the patient.
                problem = str(error) if isinstance(error, PacsError) else type(error).__name__
                log.warning(
                    "The SR for case %d did not reach %s: %s", report.case_id, name, problem
                )
                postpone(report, problem, MAX_PAUSE_SECONDS)
                failures += 1
            db.commit()
            if failures == FAILURES_A_ROUND or stop.is_set():
                break
    return sent


def _send(workspace: Workspace, db: Session, pacs: Pacs, report: OutboxRow) -> None:
    study_tags, own = _current_tags(workspace, db, pacs, report), OutboxRow.id == report.id
    if study_tags is None:
        problem = "its study is gone, or now has another PatientID"
        OUTBOX_STATES.fire(db, OutboxEvent.OBSOLETE, own, problem=problem)
        return
    stored = report.content
    content = Content(
        seed=f"{workspace.id} {report.case_id} {report.record_id} {report.pacs}",
        revision=report.revision,
        study_tags=study_tags,
        series=[FlaggedSeries(*series) for series in stored.series],
        texts=stored.texts,
        verified_by=(stored.reviewer, workspace.settings.review.organisation)
        if stored.reviewer
        else None,
        predecessor=stored.predecessor,
    )
    try:
        encoded = write_sr(content)
    except (ValueError, TypeError) as error:
        raise PacsError("the study's attributes cannot be written into an SR") from error
    # From here on the PACS may hold it, whatever the reply, so a later revision must answer it.
    claimed = OUTBOX_STATES.fire(
        db, OutboxEvent.ABOUT_TO_SEND, own, sop_uid=content.uid(report.revision)
    )
    db.commit()
    if claimed:
        pacs.store(encoded)
        OUTBOX_STATES.fire(db, OutboxEvent.STORED, own, sent=now(), problem="")
        log.info("Sent the %s SR for case %d to %s", report.finding, report.case_id, report.pacs)


def _current_tags(
    workspace: Workspace, db: Session, pacs: Pacs, report: OutboxRow
) -> dict[str, str] | None:
    """The study as the PACS files it now. None if the SR would revive a deleted or merged one."""
    study_tags = report.content.study_tags
    study_uid = study_tags["StudyInstanceUID"]
    try:
        query = dict.fromkeys(_REFRESHED, "") | {"StudyInstanceUID": study_uid}
        studies = [s for s in pacs.find("STUDY", query) if s["StudyInstanceUID"] == study_uid]
    except NotOfferedError:
        return study_tags
    if not studies:
        swept = db.scalar(select(HoldingRow.pacs).filter_by(pacs=report.pacs, study_uid=study_uid))
        earlier = select(OutboxRow.id).filter_by(case_id=report.case_id, record_id=report.record_id)
        delivered = db.scalar(
            earlier.filter_by(pacs=report.pacs).where(OutboxRow.sent.is_not(None))
        )
        return None if swept or delivered or report.content.origin == report.pacs else study_tags
    studies = [_confirmed(workspace, pacs, report, study, len(studies)) for study in studies]
    same = [study for study in studies if study["PatientID"] == study_tags["PatientID"]]
    if not same and report.finding is not Finding.WITHDRAWN:
        return None
    current = (same or studies)[0]
    return study_tags | (
        {name: value for name, value in current.items() if value} if same else current
    )


def _confirmed(
    workspace: Workspace, pacs: Pacs, report: OutboxRow, answer: dict[str, str], rivals: int
) -> dict[str, str]:
    """Where a PACS's answer differs from the images that were read, its images now decide."""
    known = report.content.study_tags
    if (
        all(answer[name] in (known[name], "") for name in _REFRESHED)
        and answer["PatientID"] == known["PatientID"]
    ):
        return answer
    try:
        tags = sample_study(workspace, report.pacs, pacs, query_for(answer, rivals))
    except PacsError as error:
        if report.attempts < SAMPLE_TRIES and not isinstance(error, NotOfferedError):
            raise
        tags = None
    if tags:
        return {name: tags[name] for name in answer}
    # An unconfirmed new ID stops the SR, unless it is the old one less some letters.
    garbled = _ascii(answer["PatientID"]) == _ascii(known["PatientID"])
    return {name: known[name] for name in answer} if garbled else answer


def _ascii(text: str) -> bytes:
    return text.encode("ascii", "ignore").replace(b"?", b"").strip()

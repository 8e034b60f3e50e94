"""Announces verdicts and cases to a webhook, from an outbox that outlives a restart."""

import logging
from dataclasses import asdict

from sqlalchemy import String, select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import AnnouncementRow, CaseRow, UploadRow, now
from dejascan.adapters.network.webhook import WebhookError, post_json
from dejascan.models.types import UNDECIDED

from ..config.settings import WebhookSettings
from ..review.accounts import Access
from ..review.verdicts import verdict_on
from ..store.outbox import postpone
from ..workspace import Workspace

log = logging.getLogger(__name__)

MAX_PAUSE_SECONDS = 300
A_ROUND = 100
_NOBODY = Access("", {})  # so that no other record is named


def queue_verdict(workspace: Workspace, db: Session, upload: UploadRow) -> None:
    if workspace.settings.webhook.url:
        body = {"event": "verdict", **asdict(verdict_on(db, _NOBODY, upload.id))}
        db.add(AnnouncementRow(record_id=upload.record_id, body=body))


def announce(workspace: Workspace) -> bool:
    """Posts what is due, oldest first. Returns whether any went."""
    sent = False
    with workspace.db() as db:
        _queue_cases(workspace, db)
        due = select(AnnouncementRow).where(AnnouncementRow.due <= now())
        for message in db.scalars(due.order_by(AnnouncementRow.id).limit(A_ROUND)).all():
            if problem := _post(workspace.settings.webhook, message):
                log.warning("Message %d did not reach the webhook: %s", message.id, problem)
                postpone(message, problem, MAX_PAUSE_SECONDS)
                db.commit()
                break
            db.delete(message)
            db.commit()
            sent = True
    return sent


def _queue_cases(workspace: Workspace, db: Session) -> None:
    """Queues each case whose status or topic is news. One that was over before is passed by."""
    state = CaseRow.status.cast(String) + " " + CaseRow.topic.cast(String)
    for case in db.scalars(select(CaseRow).where(CaseRow.announced != state)).all():
        if case.announced or case.status in UNDECIDED:
            facts = {"case": case.id, "kind": case.kind, "topic": case.topic, "status": case.status}
            link = f"{workspace.settings.web.base}/cases/{case.id}"
            db.add(AnnouncementRow(body={"event": "case", **facts, "link": link}))
        case.announced = f"{case.status} {case.topic}"
    db.commit()


def _post(settings: WebhookSettings, message: AnnouncementRow) -> str:
    """Returns what went wrong, if anything."""
    token = settings.token and settings.token.get_secret_value()
    try:
        post_json(settings.url or "", {"id": message.id, **message.body}, token or None)
    except WebhookError as error:
        return str(error)
    return ""

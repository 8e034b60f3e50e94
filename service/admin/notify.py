"""The digest of new cases, by mail or webhook. It holds no identifiers."""

import smtplib
import ssl
from collections import Counter
from email.message import EmailMessage

from sqlalchemy import select

from dejascan.adapters.db.schema import CaseRow
from dejascan.adapters.db.state import get_state, set_state
from dejascan.adapters.errors import UserError
from dejascan.adapters.network.webhook import WebhookError, post_json

from ..cases.wording import TITLES
from ..config.settings import DigestSettings
from ..store.cases import IS_OPEN
from ..workspace import Workspace

TIMEOUT_SECONDS = 30


def send_digest(workspace: Workspace) -> None:
    """Announces new cases by webhook and by mail. A way that fails catches up the next time."""
    settings, link = workspace.settings.digest, f"{workspace.settings.web.base}/cases"
    failure = None
    for way, wanted, send in (
        ("webhook", settings.webhook, _post),
        ("mail", settings.email_to, _mail),
    ):
        with workspace.db() as db:
            told = int(get_state(db, f"digest by {way}") or 0)
            new = select(CaseRow).where(IS_OPEN, CaseRow.id > told)
            if not (wanted and (cases := db.scalars(new.order_by(CaseRow.id)).all())):
                continue
            kinds = Counter(TITLES[case.kind] for case in cases)
            lines = [f"dejascan has {len(cases)} new case{'s' * (len(cases) > 1)} to review"]
            lines += [*(f"{count} × {title}" for title, count in kinds.items()), link]
            try:
                send(settings, lines, [case.id for case in cases])
            except OSError as error:
                cause = error if isinstance(error, WebhookError) else type(error).__name__
                failure = f"The digest could not go out by {way} ({cause})."
                continue
            set_state(db, f"digest by {way}", str(cases[-1].id))
            db.commit()
    if failure:
        raise UserError(failure)


def _post(settings: DigestSettings, lines: list[str], cases: list[int]) -> None:
    post_json(settings.webhook or "", {"text": "\n".join(lines), "cases": cases})


def _mail(settings: DigestSettings, lines: list[str], _: list[int]) -> None:
    message = EmailMessage()
    message["Subject"] = lines[0]
    message["From"], message["To"] = settings.email_from, settings.email_to
    message.set_content("\n".join(lines))
    with smtplib.SMTP(
        settings.smtp_host, settings.smtp_port, "localhost", TIMEOUT_SECONDS
    ) as server:
        if settings.smtp_username and settings.smtp_password:
            server.starttls(context=ssl.create_default_context())
            server.login(settings.smtp_username, settings.smtp_password.get_secret_value())
        server.send_message(message)

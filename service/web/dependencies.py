"""What routes are given: the workspace, its database, and the user who asks."""

import hmac
import ipaddress
from collections.abc import Callable, Iterator
from typing import Annotated

from fastapi import BackgroundTasks, Depends, HTTPException, Request
from sqlalchemy.orm import Session

from ..review import accounts
from ..review.accounts import Access
from ..store.activity import note_activity
from ..workspace import Workspace

COOKIE = "dejascan"


def _workspace(request: Request) -> Workspace:
    return request.app.state.workspace


Here = Annotated[Workspace, Depends(_workspace)]


def _database(workspace: Here) -> Iterator[Session]:
    with workspace.db() as db:
        yield db


Database = Annotated[Session, Depends(_database)]


def peer(request: Request) -> str:
    return request.client.host if request.client else ""


def bearer(request: Request) -> str:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _user(request: Request, workspace: Here, db: Database) -> Access:
    web = workspace.settings.web
    named = request.headers.get(web.proxy_user_header) if web.proxy_user_header else None
    if token := bearer(request):
        access = accounts.access_by_token(db, token)
    elif named and any(
        ipaddress.ip_address(peer(request)) in proxy for proxy in web.trusted_proxies
    ):
        access = accounts.access_by_name(db, named)
    else:
        access = accounts.access_by_token(db, request.cookies.get(COOKIE, ""))
    if not access:
        raise HTTPException(401, "Log in, or send a token.", {"WWW-Authenticate": "Bearer"})
    # A browser sends cookies and a proxy's login by itself, also for another site's page.
    if request.method != "GET" and not token:
        sent = request.headers.get("X-CSRF-Token", "")
        if not hmac.compare_digest(sent.encode(), csrf_token(request, access).encode()):
            raise HTTPException(403, "The page is out of date. Load it again.")
    return access


User = Annotated[Access, Depends(_user)]


def _log(workspace: Here, user: User, later: BackgroundTasks) -> Callable[[str, str], None]:
    """Logs an action once the reply has gone, so that no page waits for the write lock."""
    return lambda action, what: later.add_task(note_activity, workspace, user.user, action, what)


Log = Annotated[Callable[[str, str], None], Depends(_log)]


def csrf_token(request: Request, access: Access) -> str:
    subject = f"{access.user} {request.cookies.get(COOKIE, '')}"
    return hmac.new(
        request.app.state.workspace.secret.encode(), subject.encode(), "sha256"
    ).hexdigest()

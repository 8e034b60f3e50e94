"""Who is asking: by a login's cookie, an API token, or a trusted proxy's word."""

import hmac
import ipaddress
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Depends, Form, HTTPException, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from sqlalchemy import select
from sqlalchemy.orm import Session

from dejascan.adapters.database import fact
from dejascan.adapters.schema import UserRow

from .. import accounts
from ..accounts import Access
from ..rendering import render
from ..workspace import Workspace

COOKIE = "dejascan"
MOST_FAILURES, FAILURE_SECONDS = 10, 300  # for one name from one address

router = APIRouter(include_in_schema=False)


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
        if not hmac.compare_digest(sent.encode(), csrf_token(request, db, access).encode()):
            raise HTTPException(403, "The page is out of date. Load it again.")
    return access


User = Annotated[Access, Depends(_user)]


def csrf_token(request: Request, db: Session, access: Access) -> str:
    subject = f"{access.user} {request.cookies.get(COOKIE, '')}"
    return hmac.new(fact(db, "secret").encode(), subject.encode(), "sha256").hexdigest()


class Throttle:
    def __init__(self) -> None:
        self._tries: dict[tuple[str, str], deque[float]] = defaultdict(deque)

    def allows(self, key: tuple[str, str]) -> bool:
        """Counts the try before it is made, so that many at once gain nothing."""
        recent = time.monotonic() - FAILURE_SECONDS
        for stale in [
            k for k, tries in list(self._tries.items()) if not tries or tries[-1] < recent
        ]:
            self._tries.pop(stale, None)
        if len(self._tries[key]) >= MOST_FAILURES:
            return False
        self._tries[key].append(time.monotonic())
        return True

    def forgive(self, key: tuple[str, str]) -> None:
        self._tries.pop(key, None)


@router.get("/login")
def login_page(db: Database, then: str = "/") -> HTMLResponse:
    return _login_form(db, then, "", 200)


def _login_form(db: Session, then: str, problem: str, status: int) -> HTMLResponse:
    nobody = not db.scalar(select(UserRow.name).limit(1))
    return HTMLResponse(render("login.html", then=then, problem=problem, nobody=nobody), status)


@router.post("/login")
def log_in(
    request: Request,
    workspace: Here,
    db: Database,
    name: Annotated[str, Form(max_length=200)] = "",
    password: Annotated[str, Form(max_length=1000)] = "",
    then: Annotated[str, Form()] = "/",
) -> Response:
    throttle, key, web = request.app.state.throttle, (peer(request), name), workspace.settings.web
    if request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
        return _login_form(db, "/", "Log in from this page.", 403)
    if not throttle.allows(key):
        return _login_form(db, then, "Too many tries. Wait five minutes.", 429)
    if not accounts.password_is_right(db, name, password):
        return _login_form(db, then, "The name or the password is wrong.", 401)
    throttle.forgive(key)
    local = then.startswith("/") and then[1:2] not in ("/", "\\") and then.isprintable()
    response = RedirectResponse(then if local else "/", 303)
    token = accounts.issue_token(db, name, timedelta(hours=web.login_hours))
    response.set_cookie(COOKIE, token, httponly=True, secure=web.base.startswith("https"))
    return response


@router.post("/logout")
def log_out(request: Request, db: Database, _: User) -> Response:
    accounts.revoke_token(db, request.cookies.get(COOKIE, ""))
    response = Response(status_code=204)
    response.delete_cookie(COOKIE)
    return response

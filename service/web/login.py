"""Logging in and out."""

import time
from collections import defaultdict, deque
from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Form, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response

from ..review import accounts
from ..review.rendering import render
from .dependencies import COOKIE, Database, Here, peer

MAX_FAILURES, FAILURE_SECONDS = 10, 300  # for one name from one address

router = APIRouter(include_in_schema=False)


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
        if len(self._tries[key]) >= MAX_FAILURES:
            return False
        self._tries[key].append(time.monotonic())
        return True

    def forgive(self, key: tuple[str, str]) -> None:
        self._tries.pop(key, None)


@router.get("/login")
def login_page(db: Database, then: str = "/") -> HTMLResponse:
    return _login_form(db, then, "", 200)


def _login_form(db: Database, then: str, problem: str, status: int) -> HTMLResponse:
    nobody = not accounts.all_users(db)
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
def log_out(request: Request, db: Database) -> Response:
    """Needs no valid login, as one that has expired must still be able to leave."""
    if request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
        return Response(status_code=403)
    accounts.revoke_token(db, request.cookies.get(COOKIE, ""))
    response = Response(status_code=204)
    response.delete_cookie(COOKIE)
    return response

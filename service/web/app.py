"""Puts the routes together, behind the guards that every request passes."""

from collections.abc import Callable
from importlib.metadata import version
from urllib.parse import urlencode

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dejascan.adapters.errors import UnreadableError, UserError

from ..cases.decisions import ConflictError
from ..config.settings import WebSettings
from ..review.rendering import STATIC, render
from ..workspace import Workspace
from . import exports, json_api, login, monitoring, pages, stow, visits_api
from .dependencies import User

PARTS = (login, pages, exports, json_api, visits_api, stow, monitoring)
MAX_BODY_BYTES = 64 << 10  # but for images
_TAKING_IMAGES = ("/dicom-web/", "/api/visits")
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def create_app(workspace: Workspace, problems: Callable[[], list[str]] = list) -> FastAPI:
    """Builds the web application.

    `problems` tells `/health` what is wrong with the rest of the service.
    """
    app = FastAPI(title="dejascan", version=version("dejascan"), openapi_url=None)
    app.state.workspace, app.state.problems = workspace, problems
    app.state.throttle = login.Throttle()
    for part in PARTS:
        app.include_router(part.router)

    @app.get("/api/openapi.json", include_in_schema=False)
    def schema(_: User) -> dict:
        return app.openapi()

    app.mount("/static", StaticFiles(directory=str(STATIC), follow_symlink=True))
    for failure in (
        HTTPException,
        ConflictError,
        RequestValidationError,
        UserError,
        UnreadableError,
    ):
        app.add_exception_handler(failure, _refusal)
    app.add_middleware(_Guards, web=workspace.settings.web)
    return app


def _refusal(request: Request, error: Exception) -> Response:
    status, detail, headers = 409, str(error), None
    if isinstance(error, HTTPException):
        status, detail, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, UserError):
        status = 400
    elif isinstance(error, UnreadableError):
        status, detail = 404, "The previews of this pair are missing from the workspace."
    elif isinstance(error, RequestValidationError):
        first = error.errors()[0]
        status, detail = 422, f"{first['loc'][min(1, len(first['loc']) - 1)]}: {first['msg']}"
    if request.method != "GET" or request.url.path.startswith(("/api/", "/volumes/")):
        return JSONResponse({"detail": detail}, status, headers)
    if status == 401:
        wanted = request.url.path + f"?{request.url.query}" * bool(request.url.query)
        return RedirectResponse("/login?" + urlencode({"then": wanted}), 303)
    if status == 422 or detail == "Not Found":
        detail = "There is no page with this address."
    return HTMLResponse(render("problem.html", problem=detail), status)


class _Guards:
    def __init__(self, app: ASGIApp, web: WebSettings) -> None:
        self._app, self._web = app, web

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send_guarded)

    def _refusal(self, scope: Scope) -> Response | None:
        if not self._web.admits(scope["client"][0]):
            return JSONResponse({"detail": "web.allow does not name your address."}, 403)
        headers = Headers(scope=scope)
        too_large = (
            "Transfer-Encoding" in headers or int(headers.get("Content-Length", 0)) > MAX_BODY_BYTES
        )
        if too_large and not scope["path"].startswith(_TAKING_IMAGES):
            return JSONResponse(
                {"detail": "A request may have 64 KiB, and must state its length."}, 413
            )
        return None

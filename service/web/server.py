"""Serves the web application from a thread."""

import socket
import threading
from collections.abc import Callable

import uvicorn

from dejascan.adapters.errors import UserError

from ..config.clients import server_tls
from ..workspace import Workspace
from .app import create_app


def start_web(workspace: Workspace, problems: Callable[[], list[str]]) -> Callable[[], None]:
    """Returns what stops it."""
    web = workspace.settings.web
    server_tls(web)  # fails with a clear line
    config = uvicorn.Config(
        create_app(workspace, problems),
        log_config=None,
        access_log=False,
        proxy_headers=False,  # or any local process could claim any address
        server_header=False,
        lifespan="off",
        timeout_graceful_shutdown=5,
        ssl_certfile=web.certificate,
        ssl_keyfile=web.private_key,
    )
    try:
        listening = socket.create_server((web.bind, web.port))
    except OSError as error:
        raise UserError(f"Cannot serve on port {web.port}: {error.strerror}.") from error
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listening],))
    thread.start()

    def stop() -> None:
        server.should_exit = True
        thread.join()

    return stop

"""`dejascan serve`: the listener, the web server, and the schedule that drives the pipeline."""

import logging
import multiprocessing
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from datetime import datetime
from functools import partial

import uvicorn
from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.interval import IntervalTrigger
from filelock import FileLock, Timeout

from dejascan.adapters.errors import UserError

from .audit import queue_folder
from .connections import connect, server_tls
from .delivery import deliver
from .digest import send_digest
from .intake import Intake, listen_until_closed
from .pipeline import Pipeline
from .schedule import cron_trigger
from .sweep import Sweep
from .web.app import create_app
from .workspace import Workspace

log = logging.getLogger(__name__)

POLL_SECONDS = 0.25
SOURCES_A_TURN = 16  # for each worker; then a check that is due gets its turn


def serve(workspace: Workspace) -> None:
    """Runs until SIGTERM or Ctrl-C. Work that is under way then is done again at the next start."""
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    for name in workspace.settings.pacs:
        connect(workspace.settings, name)  # fails now if its certificates are unusable
    with ExitStack() as running:
        try:
            running.enter_context(FileLock(workspace.folder / "serve.lock").acquire(timeout=2))
        except Timeout:
            raise UserError(f"{workspace.folder} is being served already.") from None
        listener = running.enter_context(closing(_Listener(workspace)))
        pipeline = running.enter_context(closing(Pipeline(workspace)))
        schedule = _Schedule(stop)
        running.callback(_start_web(workspace, lambda: listener.problems() + schedule.problems()))
        dicom, web = workspace.settings.dicom, workspace.settings.web
        log.info(
            "Receiving as %s on %s:%d. Review at %s",
            dicom.ae_title,
            dicom.bind,
            dicom.port,
            web.base,
        )
        compute = pipeline.compute
        log.info("Measuring on %s with %d workers", compute.device.name, compute.worker_count)
        while not stop.is_set():  # an audit may be the coordinator for a while yet
            with suppress(Timeout), workspace.coordinator.acquire(timeout=1):
                _add_jobs(schedule, workspace, pipeline, listener, stop)
                schedule.run(abandon=pipeline.close)
    log.info("Stopped")


def _add_jobs(
    schedule: "_Schedule",
    workspace: Workspace,
    pipeline: Pipeline,
    listener: "_Listener",
    stop: threading.Event,
) -> None:
    settings = workspace.settings

    def take_up() -> None:
        pipeline.take_received()
        pipeline.fingerprint(SOURCES_A_TURN * pipeline.compute.worker_count)
        pipeline.plan()

    schedule.every("receiving", POLL_SECONDS, take_up, in_pipeline=True)
    schedule.every("checking", settings.check.every_seconds, pipeline.check, in_pipeline=True)
    schedule.every("tidying", 3600, pipeline.tidy, in_pipeline=True)
    schedule.every("listening", 2, listener.revive)
    for name, pacs in settings.pacs.items():
        if pacs.reports:
            schedule.every(
                f"reporting to {name}", 2 * POLL_SECONDS, partial(deliver, workspace, name, stop)
            )
        if pacs.sweep:
            schedule.at(f"sweeping {name}", pacs.sweep, Sweep(workspace, name, stop=stop).run)
    for name, folder in settings.folder.items():
        if folder.sweep:
            schedule.at(
                f"sweeping folder {name}",
                folder.sweep,
                partial(queue_folder, workspace, pipeline, folder),
            )
    if settings.digest.webhook or settings.digest.email_to:
        schedule.at("sending the digest", settings.digest.schedule, partial(send_digest, workspace))


class _Schedule:
    """A job that fails is tried again at its next time, and `/health` says so meanwhile."""

    def __init__(self, stop: threading.Event) -> None:
        self._stop = stop
        self._failing: dict[str, str] = {}
        self._scheduler = BackgroundScheduler(
            executors={"default": ThreadPoolExecutor(64), "pipeline": ThreadPoolExecutor(1)},
            job_defaults={
                "coalesce": True,
                "misfire_grace_time": None,
            },  # late is better than never
        )

    def every(
        self, name: str, seconds: float, job: Callable[[], object], *, in_pipeline: bool = False
    ) -> None:
        options = {
            "executor": "pipeline" if in_pipeline else "default",
            "next_run_time": datetime.now(),
        }
        self._scheduler.add_job(
            self._guarded, IntervalTrigger(seconds=seconds), (name, job, True), **options
        )

    def at(self, name: str, cron: str, job: Callable[[], object]) -> None:
        self._scheduler.add_job(self._guarded, cron_trigger(cron), (name, job, False))

    def run(self, abandon: Callable[[], None]) -> None:
        self._scheduler.start()
        self._stop.wait()
        abandon()
        self._scheduler.shutdown()

    def problems(self) -> list[str]:
        return [f"{name} fails" for name in list(self._failing)]

    def _guarded(self, name: str, job: Callable[[], object], vital: bool) -> None:
        try:
            if not self._stop.is_set():
                job()
            self._failing.pop(name, None)
        except Exception as error:
            if not self._stop.is_set() and self._failing.get(name) != type(error).__name__:
                log.exception("%s failed, and will be tried again", name.capitalize())
            if vital:
                self._failing[name] = type(error).__name__


class _Listener:
    """In a process of its own, so that no other work can stall an association."""

    def __init__(self, workspace: Workspace) -> None:
        self._intake = Intake(workspace.settings, workspace.spool, workspace.forgotten)
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=listen_until_closed, args=(self._intake, theirs))
        self._process.start()
        theirs.close()
        if problem := self._pipe.recv():
            raise UserError(problem)

    def revive(self) -> None:
        if not self._process.is_alive():
            log.error("The listener died, and is started again")
            self._start()

    def problems(self) -> list[str]:
        return [] if self._process.is_alive() else ["the listener is down"]

    def close(self) -> None:
        self._pipe.close()
        self._process.join(10)
        self._process.kill()


def _start_web(workspace: Workspace, problems: Callable[[], list[str]]) -> Callable[[], None]:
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

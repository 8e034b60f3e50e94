"""`dejascan serve`: the listener, the web server, and the schedule that drives the pipeline."""

import logging
import signal
import threading
from contextlib import ExitStack, closing, suppress
from functools import partial

from filelock import FileLock, Timeout

from dejascan.adapters.errors import UserError

from .admin.notify import send_digest
from .admin.status import note_problems
from .audit import queue_folder
from .config.clients import connect
from .intake.receive import Intake, ListenerProcess
from .intake.sweep import Sweep, describe_sweep
from .pipeline import Pipeline
from .schedule import Schedule
from .web.server import start_web
from .workspace import Workspace

log = logging.getLogger(__name__)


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
        intake = Intake(workspace.settings, workspace.spool, workspace.forgotten)
        listener = running.enter_context(closing(ListenerProcess(intake)))
        pipeline = running.enter_context(closing(Pipeline(workspace, stop=stop)))
        schedule = Schedule(stop)
        problems = partial(_problems, listener, schedule)
        note_problems(workspace, [])
        running.callback(start_web(workspace, problems))
        dicom, web = workspace.settings.dicom, workspace.settings.web
        log.info("Receiving as %s on %s:%d", dicom.ae_title, dicom.bind, dicom.port)
        log.info("Review at %s", web.base)
        compute = pipeline.compute
        log.info("Measuring on %s with %d workers", compute.device(), compute.worker_count)
        while not stop.is_set():  # an audit may be the coordinator for a while yet
            with suppress(Timeout), workspace.coordinator.acquire(timeout=1):
                _add_jobs(schedule, workspace, pipeline, listener, stop)
                schedule.run(abandon=pipeline.close)
    log.info("Stopped")


def _problems(listener: ListenerProcess, schedule: Schedule) -> list[str]:
    return listener.problems() + schedule.problems()


def _add_jobs(
    schedule: Schedule,
    workspace: Workspace,
    pipeline: Pipeline,
    listener: ListenerProcess,
    stop: threading.Event,
) -> None:
    settings = workspace.settings

    def sweep(name: str) -> None:
        for line in describe_sweep(name, Sweep(workspace, name, stop=stop).run()):
            log.info("Swept %s", line)

    for step in pipeline.steps(in_turns=True):
        schedule.every(
            step.name, step.every_seconds, step.run, in_pipeline=not step.waits_on_network
        )
    schedule.once("warming up", pipeline.warm_up)
    schedule.every("listening", 2, listener.revive)
    schedule.every(
        "noting problems", 1, lambda: note_problems(workspace, _problems(listener, schedule))
    )
    for name, pacs in settings.pacs.items():
        if pacs.sweep:
            schedule.at(f"sweeping {name}", pacs.sweep, partial(sweep, name))
    for name, folder in settings.folder.items():
        if folder.sweep:
            schedule.at(
                f"sweeping folder {name}",
                folder.sweep,
                partial(queue_folder, workspace, pipeline, folder),
            )
    if settings.digest.webhook or settings.digest.email_to:
        schedule.at("sending the digest", settings.digest.schedule, partial(send_digest, workspace))

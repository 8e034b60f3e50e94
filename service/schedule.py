"""Runs the service's jobs at their times."""

import logging
import threading
from collections.abc import Callable
from datetime import datetime

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger
from apscheduler.triggers.interval import IntervalTrigger

from .config.cron import next_time

log = logging.getLogger(__name__)


class Cron(BaseTrigger):
    """APScheduler's own trigger counts weekdays from Monday, and ignores a change of clocks."""

    def __init__(self, expression: str) -> None:
        self._expression = expression

    def get_next_fire_time(self, previous: datetime | None, now: datetime) -> datetime | None:
        return next_time(self._expression, previous or now)


class Schedule:
    """A job that fails is tried again at its next time, and `/health` says so meanwhile."""

    def __init__(self, stop: threading.Event) -> None:
        self._stop = stop
        self._failing: dict[str, str] = {}
        self._scheduler = BackgroundScheduler(
            executors={"default": ThreadPoolExecutor(64), "pipeline": ThreadPoolExecutor(1)},
            job_defaults={"coalesce": True, "misfire_grace_time": None},  # better late than never
        )

    def every(
        self, name: str, seconds: float, job: Callable[[], object], *, in_pipeline: bool = False
    ) -> None:
        options = {
            "executor": "pipeline" if in_pipeline else "default",
            "next_run_time": datetime.now(),
        }
        self._scheduler.add_job(
            self._guarded, IntervalTrigger(seconds=seconds), (name, job), **options
        )

    def once(self, name: str, job: Callable[[], object]) -> None:
        """In the pipeline's thread, after the first turn of the jobs that were added before."""

        def run() -> None:
            self._guarded(name, job)
            self._failing.pop(name, None)  # it has no next time at which to recover

        self._scheduler.add_job(run, executor="pipeline")

    def at(self, name: str, cron: str, job: Callable[[], object]) -> None:
        self._scheduler.add_job(self._guarded, Cron(cron), (name, job))

    def run(self, abandon: Callable[[], None]) -> None:
        self._scheduler.start()
        # A signal that another thread catches is handled only once this one wakes.
        while not self._stop.wait(0.2):
            pass
        abandon()
        self._scheduler.shutdown()

    def problems(self) -> list[str]:
        return [f"{name} fails" for name in list(self._failing)]

    def _guarded(self, name: str, job: Callable[[], object]) -> None:
        try:
            if not self._stop.is_set():
                job()
            self._failing.pop(name, None)
        except Exception as error:
            if not self._stop.is_set() and self._failing.get(name) != type(error).__name__:
                log.exception("%s failed", name.capitalize())
            self._failing[name] = type(error).__name__

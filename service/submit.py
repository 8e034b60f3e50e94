"""`dejascan submit`: takes in one visit, and waits for its verdict."""

import time
from contextlib import closing, suppress
from pathlib import Path

from filelock import Timeout

from .intake.uploads import Submission, take_upload
from .review.accounts import OWNER
from .review.verdicts import Verdict, verdict_on
from .store.uploads import is_concluded
from .workspace import Workspace

POLL_SECONDS = 0.03


def submit(workspace: Workspace, source: Path, visit: Submission) -> Verdict:
    """A running service does the work. Without one, this process does."""
    name = source.resolve().name if source.is_dir() else source.name
    number = take_upload(workspace, source, name, visit)
    while True:
        with workspace.db() as db:
            if is_concluded(db, number):
                return verdict_on(db, OWNER, number)
        with suppress(Timeout), workspace.coordinator.acquire(blocking=False):
            from .pipeline import Pipeline  # slow to import

            with closing(Pipeline(workspace)) as pipeline:
                pipeline.run_once()
        time.sleep(POLL_SECONDS)

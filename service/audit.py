"""`dejascan audit`: folders and manifests in, reports out."""

import json
import os
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from filelock import Timeout
from sqlalchemy import select

from dejascan.adapters.database import fact
from dejascan.adapters.files import durable
from dejascan.adapters.folders import Patterns
from dejascan.adapters.schema import ScanRow, SourceRow, Work
from dejascan.models.words import Status

from .cases import CASES_STALE
from .discovery import Discovery
from .housekeeping import tidy
from .pipeline import Pipeline
from .progress import Progress
from .reports import Summary, write_reports
from .sources import register_audit
from .workspace import Workspace


def audit(
    workspace: Workspace, paths: Sequence[Path], patterns: Patterns, progress: Progress
) -> Summary:
    origins = [os.path.abspath(path) for path in paths]  # noqa: PTH100 - links stay as given
    with closing(Pipeline(workspace, progress)) as pipeline:
        if workspace.settings.compute.device == "cuda":
            _ = pipeline.device  # fails now if there is none
        discovery = Discovery(workspace, pipeline.workers, patterns, progress)
        register_audit(workspace, {origin: discovery.sources(Path(origin)) for origin in origins})
        run = workspace.record_run(command="audit", sources=origins, **vars(patterns))
        while not _coordinate(workspace, pipeline) and _unfinished(workspace):
            progress("Waiting for the running service", 0, 1)
            time.sleep(0.5)
    summary = write_reports(workspace)
    with durable(workspace.folder / "runs" / f"{run.id:04}.json") as file:
        saved = {
            "started": f"{run.started:%Y-%m-%dT%H:%M:%SZ}",
            **run.command,
            "settings": run.settings,
        }
        file.write(json.dumps(saved, indent=2).encode())
    return summary


def _coordinate(workspace: Workspace, pipeline: Pipeline) -> bool:
    """Does the work, unless another process is the coordinator and will."""
    with suppress(Timeout), workspace.coordinator.acquire(blocking=False):
        while pipeline.fingerprint():
            pass
        pipeline.check()
        tidy(workspace)
        return True
    return False


def _unfinished(workspace: Workspace) -> bool:
    with workspace.db() as db:
        unread = select(SourceRow.id).where(SourceRow.work.in_((Work.WAITING, Work.GONE)))
        unchecked = select(ScanRow.id).filter_by(status=Status.PENDING)
        return bool(
            db.scalar(unread.limit(1)) or db.scalar(unchecked.limit(1)) or fact(db, CASES_STALE)
        )

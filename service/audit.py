"""`dejascan audit`: folders and manifests in, reports out."""

import json
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from dejascan.adapters.files import durable
from dejascan.adapters.folders import Patterns

from .discovery import Discovery, absolute, check_audit_paths
from .pipeline import Pipeline
from .progress import Progress, silently
from .reports import Summary, write_reports
from .settings import Folder
from .sources import register_audit
from .workspace import Workspace


def audit(
    workspace: Workspace, paths: Sequence[Path], patterns: Patterns, progress: Progress
) -> Summary:
    with closing(Pipeline(workspace, progress)) as pipeline:
        queue_paths(workspace, pipeline, paths, patterns, progress)
        pipeline.finish()
    return write_reports(workspace)


def queue_folder(
    workspace: Workspace, pipeline: Pipeline, folder: Folder, progress: Progress = silently
) -> None:
    check_audit_paths([folder.path])
    queue_paths(
        workspace, pipeline, [folder.path], Patterns(folder.include, folder.exclude), progress
    )


def queue_paths(
    workspace: Workspace,
    pipeline: Pipeline,
    paths: Sequence[Path],
    patterns: Patterns,
    progress: Progress,
) -> None:
    origins = list(map(absolute, paths))
    discovery = Discovery(workspace, pipeline.compute.workers, patterns, progress)
    register_audit(workspace, {origin: discovery.sources(Path(origin)) for origin in origins})
    run = workspace.record_run(command="audit", sources=origins, **vars(patterns))
    saved = {
        "started": f"{run.started:%Y-%m-%dT%H:%M:%SZ}",
        **run.command,
        "settings": run.settings,
    }
    with durable(workspace.folder / "runs" / f"{run.id:04}.json") as file:
        file.write(json.dumps(saved, indent=2).encode())

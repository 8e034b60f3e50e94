"""`dejascan audit`: queues the scans under some paths, and sees the work through."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from sqlalchemy import select

from dejascan.adapters.db.schema import ScanRow, SourceRow
from dejascan.adapters.db.values import JobState, RunCommand
from dejascan.adapters.files import durable
from dejascan.adapters.formats.audit_paths import absolute, check_audit_paths
from dejascan.adapters.formats.names import stem_of
from dejascan.adapters.formats.patterns import Patterns
from dejascan.models.types import Status

from .config.settings import ComputeSettings, FolderSettings
from .intake.dataset_names import name_dataset
from .intake.dicom_folders import series_in
from .intake.folders import Discovery
from .pipeline import Pipeline
from .reports.summary import Summary
from .reports.tables import write_reports
from .store.sources import Source, register_audit
from .workers.pool import Compute
from .workers.progress import Progress, silently
from .workspace import Workspace


def audit(
    workspace: Workspace, paths: Sequence[Path], patterns: Patterns, progress: Progress
) -> Summary:
    with closing(Pipeline(workspace, progress)) as pipeline:
        layouts, found = queue_paths(workspace, pipeline, paths, patterns, progress)
        with workspace.db() as db:
            missing = select(ScanRow.id, SourceRow.label).join(ScanRow.source)
            missing = missing.where(
                SourceRow.job_state == JobState.GONE, ScanRow.sha256.is_not(None)
            )
            labels = dict(db.execute(missing).all())
        pipeline.run_once()
    summary = write_reports(workspace)
    summary.layouts.extend(layouts)
    summary.records.update(
        {path: {s.record for s in own if not _is_skipped(s)} for path, own in found.items()}
    )
    with workspace.db() as db:  # those that had only moved are still there
        summary.removed.extend(label for n, label in labels.items() if not db.get(ScanRow, n))
    return summary


def preview(paths: Sequence[Path], patterns: Patterns, progress: Progress) -> list[str]:
    """What an audit would find, and by which rules. It reads no voxels, and needs no workspace."""
    with closing(Compute(ComputeSettings())) as compute:
        headers = partial(series_in, None, compute.workers, progress)
        discovery = Discovery(patterns, Path(os.devnull), lambda home: stem_of(home.name), headers)
        found = [source for path in paths for source in discovery.sources(Path(absolute(path)))]
    problems = Counter(source.problem for source in found if source.problem)
    left = [f"{count:,} would be {p.status}: {p.reason}" for p, count in problems.most_common()]
    return discovery.describe() + left


def _is_skipped(source: Source) -> bool:
    return bool(source.problem and source.problem.status is Status.SKIPPED)


def queue_folder(
    workspace: Workspace, pipeline: Pipeline, folder: FolderSettings, progress: Progress = silently
) -> None:
    check_audit_paths([folder.path])
    queue_paths(
        workspace,
        pipeline,
        [folder.path],
        Patterns(folder.include, folder.exclude, folder.pattern),
        progress,
    )


def queue_paths(
    workspace: Workspace,
    pipeline: Pipeline,
    paths: Sequence[Path],
    patterns: Patterns,
    progress: Progress,
) -> tuple[list[str], dict[str, list[Source]]]:
    """Returns a line on each layout that was met, and the sources under each path."""

    def named(folder: Path) -> str:
        with workspace.db() as db:
            return name_dataset(db, folder)

    origins = list(map(absolute, paths))
    headers = partial(series_in, workspace, pipeline.compute.workers, progress)
    discovery = Discovery(patterns, workspace.folder, named, headers)
    found = {origin: discovery.sources(Path(origin)) for origin in origins}
    register_audit(workspace, found)
    run = workspace.record_run(
        RunCommand(
            "audit",
            tuple(origins),
            tuple(patterns.include),
            tuple(patterns.exclude),
            patterns.layout,
        )
    )
    saved = {
        "started": f"{run.started:%Y-%m-%dT%H:%M:%SZ}",
        **vars(run.command),
        "settings": run.settings,
    }
    with durable(workspace.folder / "runs" / f"{run.id:04}.json") as file:
        file.write(json.dumps(saved, indent=2).encode())
    return discovery.describe(), found

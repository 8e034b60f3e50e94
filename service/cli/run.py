"""The three doors into the pipeline, and its reports."""

from pathlib import Path
from typing import Annotated

import typer

from dejascan.adapters.errors import UserError

from ..workers.progress import progress_bars
from .options import (
    WORKSPACE,
    Config,
    Exclude,
    Folder,
    Include,
    Pattern,
    Scheduler,
    Sources,
    note,
    opened,
)
from .terminal import say, show_summary

commands = typer.Typer()


@commands.command()
def audit(
    sources: Sources,
    workspace: Annotated[Path | None, WORKSPACE] = None,
    config: Config = None,
    include: Include = None,
    exclude: Exclude = None,
    pattern: Pattern = "",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show how the files would be given to subjects.")
    ] = False,
    scheduler: Scheduler = None,
) -> None:
    """Check folders or manifests, and write reports. A second run does only what changed."""
    from dejascan.adapters.compute.processes import start_early

    if not (dry_run or scheduler):
        start_early("dejascan.service.workers.measure", "dejascan.models.features.extract")
    from dejascan.adapters.formats.audit_paths import check_audit_paths
    from dejascan.adapters.formats.patterns import Patterns

    check_audit_paths(sources)
    from .. import audit  # slow to import, so bad paths are refused first

    patterns = Patterns(include or (), exclude or (), pattern)
    if dry_run:
        with progress_bars() as progress:
            lines = audit.preview(sources, patterns, progress)
        for line in lines:
            say(line)
        return
    if not workspace:
        raise UserError("Name the folder for the results with --workspace.")
    here = opened(workspace, config, create=True, scheduler=scheduler)
    with progress_bars() as progress:
        summary = audit.audit(here, sources, patterns, progress)
    show_summary(summary)


@commands.command()
def serve(workspace: Folder, config: Config = None) -> None:
    """Receive and check DICOM, send SRs, and serve the pages."""
    from .. import serve

    serve.serve(opened(workspace, config, create=True))


@commands.command()
def sweep(
    workspace: Folder,
    names: Annotated[
        list[str] | None, typer.Argument(help="A PACS or folder that the configuration names.")
    ] = None,
    config: Config = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only estimate what a PACS would send.")
    ] = False,
    any_hour: Annotated[
        bool,
        typer.Option("--any-hour", help="Sweep even outside the hours that are set for the PACS."),
    ] = False,
) -> None:
    """Fetch and check what is new in a PACS or folder. Exits with 1 if a fetch failed."""
    from ..intake.sweep import describe_sweep
    from ..reports.tables import write_reports
    from ..sweep import sweep_now

    here = opened(workspace, config, create=True)
    with progress_bars() as progress:
        outcomes = sweep_now(here, names or (), progress, dry_run=dry_run, any_hour=any_hour)
    for name, done in outcomes.items():
        lines = describe_sweep(name, done)
        if dry_run:
            minutes = done.bytes / here.settings.pacs[name].megabytes_per_second / 60e6
            time = f"{minutes / 60:,.1f} hours" if minutes > 120 else f"{minutes:.1f} minutes"
            size = f"{done.series:,} series, about {done.bytes / 1e6:,.0f} MB"
            lines[0] = f"{name}: {done.studies:,} studies. To fetch: {size}, in {time} or more."
        for line in lines:
            say(line)
    if not dry_run:
        show_summary(write_reports(here))
    raise typer.Exit(any(done.problems for done in outcomes.values()))


@commands.command()
def report(workspace: Folder, config: Config = None) -> None:
    """Write the reports again, with the decisions made since."""
    from ..reports.tables import write_reports

    show_summary(write_reports(here := opened(workspace, config)))
    note(here, "exported", "the reports")

"""`dejascan sweep`: fetches from each PACS and folder now, and sees the work through."""

from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress

from dejascan.adapters.db.values import SweepOutcome
from dejascan.adapters.errors import UserError

from .audit import queue_folder
from .intake.receive import Intake
from .intake.sweep import Sweep
from .pipeline import Pipeline
from .workers.progress import Progress
from .workspace import Workspace


def sweep_now(
    workspace: Workspace, names: Sequence[str], progress: Progress, *, dry_run: bool, any_hour: bool
) -> dict[str, SweepOutcome]:
    """Sweeps the named PACS and folders, and runs the pipeline on what they give.

    Without names it sweeps those that have a schedule or, if none has one, all.
    """
    settings = workspace.settings
    places = settings.folder | settings.pacs
    if unknown := [name for name in names if name not in places]:
        raise UserError(f"The configuration has no [pacs.{unknown[0]}] or [folder.{unknown[0]}].")
    if not places:
        raise UserError("The configuration names no PACS and no folder to sweep.")
    names = names or [name for name, place in places.items() if place.sweep] or list(places)
    swept = [name for name in names if name in settings.pacs]
    with ExitStack() as stack:
        pipeline = stack.enter_context(closing(Pipeline(workspace, progress)))
        if not dry_run and any(settings.pacs[name].retrieve == "move" for name in swept):
            with suppress(UserError):  # the running service has the port
                stack.callback(Intake(settings, workspace.spool, workspace.forgotten).listen().stop)
        outcomes = {
            name: Sweep(workspace, name, dry_run, any_hour or dry_run, progress).run()
            for name in swept
        }
        if dry_run:
            return outcomes
        for name in settings.folder.keys() & names:
            queue_folder(workspace, pipeline, settings.folder[name], progress)
        pipeline.run_once(reports=True)
    return outcomes

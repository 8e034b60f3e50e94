"""`dejascan sweep`: sweeps at once, and sees the work through unless the service does."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress

from dejascan.adapters.errors import UserError

from .audit import queue_folder
from .delivery import deliver
from .intake import Intake
from .pipeline import Pipeline
from .progress import Progress
from .sweep import Outcome, Sweep
from .workspace import Workspace


def sweep_now(
    workspace: Workspace, names: Sequence[str], progress: Progress, *, dry_run: bool, any_hour: bool
) -> dict[str, Outcome]:
    """Without names: those with a schedule or, if none has one, all."""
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
        if pipeline.finish():
            pipeline.plan()
            for name in (name for name, pacs in settings.pacs.items() if pacs.reports):
                while deliver(workspace, name, threading.Event()):
                    pass
    return outcomes

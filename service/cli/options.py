"""What all commands take."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from ..workspace import Workspace

WORKSPACE = typer.Option(
    "--workspace",
    "-w",
    envvar="DEJASCAN_WORKSPACE",
    help="The folder in which dejascan keeps everything.",
)
Folder = Annotated[Path, WORKSPACE]
Config = Annotated[
    Path | None,
    typer.Option(
        envvar="DEJASCAN_CONFIG",
        help="Read the settings from this file, and not from the workspace's dejascan.toml.",
    ),
]
Sources = Annotated[
    list[Path], typer.Argument(help="Folders, zip or tar archives, volume files, or manifests.")
]
Out = Annotated[Path, typer.Argument(help="The file to write.")]
Include = Annotated[
    list[str] | None,
    typer.Option(help="Take only the paths that match a pattern such as '*_T1w.nii.gz'."),
]
Exclude = Annotated[
    list[str] | None, typer.Option(help="Leave out the paths that match this pattern.")
]
Pattern = Annotated[
    str,
    typer.Option(
        help="Say where the names stand in a path, as in '{dataset}/{subject}/{session}'."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Scheduler = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS", help="Do the work on the Dask cluster that has this scheduler."
    ),
]


def opened(
    folder: Path, config: Path | None, *, create: bool = False, scheduler: str | None = None
) -> "Workspace":
    from ..config.logs import start_logging
    from ..workspace import Workspace

    start_logging()
    if scheduler:
        os.environ["DEJASCAN_COMPUTE__SCHEDULER"] = scheduler
    return Workspace(folder, config, create=create)


def note(workspace: "Workspace", action: str, what: str) -> None:
    """Logs what a command did, under the name of the account that ran it."""
    from ..store.activity import note_activity

    account = os.environ.get("SUDO_USER") or os.environ.get("USER") or f"user {os.getuid()}"
    note_activity(workspace, f"{account} (command line)", action, what)

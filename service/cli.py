"""The `dejascan` command. Each command imports what it needs, so that `--help` stays quick."""

import errno
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from dejascan.adapters.errors import UserError

app = typer.Typer(
    help="Finds one scan stored twice, one person under two IDs, and two people under one ID.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Folder = Annotated[
    Path,
    typer.Option(
        "--workspace", "-w", envvar="DEJASCAN_WORKSPACE", help="The folder with all state."
    ),
]
Config = Annotated[
    Path | None,
    typer.Option(help="A TOML file of settings. [default: dejascan.toml in the workspace]"),
]


@app.command()
def audit(
    sources: Annotated[
        list[Path], typer.Argument(help="Folders of DICOM or NIfTI, BIDS roots, or manifest CSVs.")
    ],
    workspace: Folder,
    config: Config = None,
    include: Annotated[
        list[str] | None, typer.Option(help="Take only paths that match, such as '*_T1w.nii.gz'.")
    ] = None,
    exclude: Annotated[list[str] | None, typer.Option(help="Leave out paths that match.")] = None,
) -> None:
    """Check folders or manifests, and write reports. A second run does only what changed."""
    from dejascan.adapters.folders import Patterns

    from . import audit, discovery, terminal
    from .workspace import Workspace

    discovery.check_audit_paths(sources)
    opened = Workspace(workspace, config, create=True)
    with terminal.progress_bars() as progress:
        summary = audit.audit(opened, sources, Patterns(include or (), exclude or ()), progress)
    terminal.show_summary(summary)


@app.command()
def report(workspace: Folder, config: Config = None) -> None:
    """Write the reports again, from the workspace as it stands."""
    from . import reports, terminal
    from .workspace import Workspace

    terminal.show_summary(reports.write_reports(Workspace(workspace, config)))


def main() -> None:
    os.umask(0o077)
    try:
        app()
    except UserError as error:
        print(f"dejascan: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS):
            raise
        print(f"dejascan: {error}. Nothing is lost: mend that, and run it again.", file=sys.stderr)
        sys.exit(2)

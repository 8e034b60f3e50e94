"""Commands for research teams and curators."""

import json
from pathlib import Path
from typing import Annotated

import typer

from ..reports.summary import counted
from .options import Config, Folder, Out, note, opened
from .terminal import say

commands = typer.Typer()


@commands.command()
def links(
    table: Annotated[
        Path, typer.Argument(help="A CSV: dataset_a, subject_a, dataset_b, subject_b, relation.")
    ],
    workspace: Folder,
    config: Config = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Drop the links imported before.")
    ] = False,
) -> None:
    """Import records that you know to be one person or relatives, so that they make no case."""
    from ..cases.gather import gather_cases
    from ..cases.known_links import import_links

    here = opened(workspace, config, create=True)
    count, unseen = import_links(here, table, replace=replace)
    gather_cases(here)
    for record in unseen:
        say(f"No scans yet: {record.dataset}/{record.subject}")
    say(f"Imported {count:,} links.")


@commands.command()
def export_codes(
    out: Out,
    workspace: Folder,
    config: Config = None,
    dataset: Annotated[list[str] | None, typer.Option(help="Export only this dataset.")] = None,
) -> None:
    """Write a file by which another site can find copies of your scans. It has no IDs."""
    from ..reports import exchange

    count = exchange.export_codes(here := opened(workspace, config), out, dataset or ())
    note(here, "exported", f"the codes of {count} scans")
    say(f"Wrote {count:,} scans to {out}.")


@commands.command()
def check_codes(
    codes: Annotated[
        Path, typer.Argument(help="The file that another site wrote with `export-codes`.")
    ],
    workspace: Folder,
    config: Config = None,
) -> None:
    """Check this workspace's scans against another site's codes."""
    from ..reports import exchange

    here = opened(workspace, config)
    found = exchange.check_codes(here, codes, out := here.folder / "report" / "matches.csv")
    say(f"Matches: {counted(found)}. They are in {out}.")
    if found["hint"]:
        say("A hint is a match by code alone. It proves nothing, as no voxels could be compared.")


@commands.command()
def profile(
    dataset: Annotated[str, typer.Argument(help="The dataset to describe.")],
    workspace: Folder,
    config: Config = None,
    source: Annotated[list[str] | None, typer.Option(help="Where its scans came from.")] = None,
    handling: Annotated[str, typer.Option(help="What was done about duplicates.")] = "",
) -> None:
    """Print as JSON where a dataset came from, what it overlaps, and what was decided."""
    from ..reports.provenance import provenance_profile

    print(
        json.dumps(
            provenance_profile(opened(workspace, config), dataset, source or [], handling), indent=2
        )
    )

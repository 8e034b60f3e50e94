"""Commands for research teams and curators."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dejascan.adapters.errors import UserError

from .options import Config, Folder, note, opened
from .terminal import counted, say

if TYPE_CHECKING:
    from dejascan.models.types import Record

commands = typer.Typer()

ConfirmedOnly = Annotated[
    bool, typer.Option("--confirmed-only", help="Do not count undecided and Maybe cases as links.")
]
Out = Annotated[Path, typer.Argument(help="The file to write.")]


@commands.command()
def leakage(
    splits: Annotated[
        Path, typer.Argument(help="A CSV with the columns dataset, subject and split.")
    ],
    workspace: Folder,
    config: Config = None,
    confirmed_only: ConfirmedOnly = False,
) -> None:
    """Name each person on both sides of a split.

    Exits with 1 on a leak, else with 2 if a listed record was never checked.
    """
    from ..api import Archive, read_splits

    assignments, archive = read_splits(splits), Archive(workspace, config)
    found = archive.leakage(assignments, confirmed_only=confirmed_only)
    for leak in found.leaks:
        members = ", ".join(
            f"{record.dataset}/{record.subject} ({side})" for record, side in leak.members
        )
        say(f"Leak, {'relatives' if leak.relatives_only else 'one person'}: {members}")
    _name_gaps(found.unchecked, found.partly_checked, archive.records())
    records = len({record for record, _ in assignments})
    say(f"Records: {records}. Leaks: {len(found.leaks)}. Never checked: {len(found.unchecked)}.")
    raise typer.Exit(1 if found.leaks else 2 if found.unchecked else 0)


@commands.command()
def split(
    out: Out,
    workspace: Folder,
    config: Config = None,
    shares: Annotated[
        str, typer.Option(help="Names and sizes of the splits.")
    ] = "train=8,val=1,test=1",
    folds: Annotated[
        int | None, typer.Option(min=2, help="Make this many equal folds instead.")
    ] = None,
    records: Annotated[
        Path | None,
        typer.Option(help="A CSV with the columns dataset and subject, to split only those."),
    ] = None,
    seed: int = 0,
    confirmed_only: ConfirmedOnly = False,
) -> None:
    """Write leak-free splits or folds. Relatives stay together too."""
    from collections import Counter

    from dejascan.adapters.formats.csv_files import read_table, write_table

    from ..api import Archive, Record

    archive = Archive(workspace, config)
    chosen = (
        [Record(**row) for _, row in read_table(records, ("dataset", "subject"))]
        if records
        else None
    )
    if folds:
        dealt = archive.folds(folds, chosen, seed=seed, confirmed_only=confirmed_only)
    else:
        dealt = archive.split(_shares(shares), chosen, seed=seed, confirmed_only=confirmed_only)
    write_table(
        out, ("dataset", "subject", "split"), ((r.dataset, r.subject, s) for r, s in dealt.items())
    )
    found = archive.leakage(dealt, confirmed_only=confirmed_only)
    _name_gaps(found.unchecked, found.partly_checked, archive.records())
    say(f"Wrote {out}: {counted(dict(sorted(Counter(dealt.values()).items())))}.")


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
    """Import links that the site already knows. They raise no case."""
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
    dataset: Annotated[list[str] | None, typer.Option(help="Only this dataset.")] = None,
) -> None:
    """Write codes for another site. They hold no images or IDs."""
    from ..reports import exchange

    count = exchange.export_codes(here := opened(workspace, config), out, dataset or ())
    note(here, "exported", f"the codes of {count} scans")
    say(f"Wrote {count:,} scans to {out}.")


@commands.command()
def check_codes(
    codes: Annotated[Path, typer.Argument(help="What another site exported.")],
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
    dataset: str,
    workspace: Folder,
    config: Config = None,
    source: Annotated[list[str] | None, typer.Option(help="Where its scans came from.")] = None,
    handling: Annotated[str, typer.Option(help="What was done about duplicates.")] = "",
) -> None:
    """Print a dataset's provenance profile as JSON."""
    from ..reports.provenance import provenance_profile

    print(
        json.dumps(
            provenance_profile(opened(workspace, config), dataset, source or [], handling), indent=2
        )
    )


def _shares(text: str) -> dict[str, float]:
    try:
        named = [part.split("=") for part in text.split(",")]
        shares = {name.strip().lower(): float(share.strip(" %")) for name, share in named}
    except ValueError:
        shares = {}
    if "" in shares or len(shares) != len(named):
        raise UserError(f'--shares "{text}" is not like train=8,val=1,test=1.')
    return shares


def _name_gaps(unchecked: list["Record"], partly: list["Record"], known: list["Record"]) -> None:
    def loosely(record: "Record") -> tuple[str, str]:
        return record.dataset.lower(), record.subject.lower().removeprefix("sub-").lstrip("0")

    alike = {loosely(record): record for record in known}
    for record in unchecked:
        near = alike.get(loosely(record), record)
        hint = f" (but there is {near.dataset}/{near.subject}: check case, sub- and zeros)"
        say(f"Never checked: {record.dataset}/{record.subject}{hint * (near != record)}")
    for record in partly:
        say(f"Some scans not checked: {record.dataset}/{record.subject}")

"""Commands that keep one person out of both training and test data."""

import json
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dejascan.adapters.errors import UserError

from ..reports.summary import counted
from ..workers.progress import progress_bars
from .options import Config, Exclude, Folder, Include, Out, Pattern, Scheduler, note, opened
from .terminal import say

if TYPE_CHECKING:
    from dejascan.models.types import Record

    from ..api import Archive, Assignment, Leakage

commands = typer.Typer()

ConfirmedOnly = Annotated[
    bool, typer.Option("--confirmed-only", help="Do not count undecided and Maybe cases as links.")
]
Side = Annotated[Path, typer.Argument(help="A folder, an archive, a volume file or a manifest.")]


@commands.command()
def leakage(
    splits: Annotated[
        Path, typer.Argument(help="A table with the columns dataset, subject and split.")
    ],
    workspace: Folder,
    config: Config = None,
    confirmed_only: ConfirmedOnly = False,
) -> None:
    """Name each person on both sides of a split.

    Exits with 1 if there is such a person. Otherwise it exits with 2 if a listed record was not
    checked in full.
    """
    from ..api import Archive, read_splits

    raise typer.Exit(_judge(read_splits(splits), Archive(workspace, config), confirmed_only))


@commands.command()
def overlap(
    train: Side,
    test: Side,
    workspace: Folder,
    config: Config = None,
    include: Include = None,
    exclude: Exclude = None,
    pattern: Pattern = "",
    scheduler: Scheduler = None,
    confirmed_only: ConfirmedOnly = False,
) -> None:
    """Audit a training set and a test set, and name each person who is in both.

    Exits with 1 if there is one. Otherwise it exits with 2 if anything in them could not be
    checked.
    """
    from dejascan.adapters.formats.audit_paths import absolute, check_audit_paths
    from dejascan.adapters.formats.patterns import Patterns

    from ..api import Archive
    from ..audit import audit

    check_audit_paths([train, test])
    patterns = Patterns(include or (), exclude or (), pattern)
    here = opened(workspace, config, create=True, scheduler=scheduler)
    with progress_bars() as progress:
        summary = audit(here, [train, test], patterns, progress)
    for line in summary.lines():
        say(line)
    sides = {"train": summary.records[absolute(train)], "test": summary.records[absolute(test)]}
    assignments = [(record, side) for side, records in sides.items() for record in records]
    status = _judge(assignments, Archive(workspace, config), confirmed_only)
    raise typer.Exit(status or 2 * (not all(sides.values())))


@commands.command()
def split(
    out: Annotated[
        Path, typer.Argument(help="The CSV file to write, or a splits_final.json for nnU-Net.")
    ],
    workspace: Folder,
    config: Config = None,
    shares: Annotated[
        str, typer.Option(help="The names of the splits, and their relative sizes.")
    ] = "train=8,val=1,test=1",
    folds: Annotated[
        int | None, typer.Option(min=2, help="Make this many equal folds instead.")
    ] = None,
    records: Annotated[
        Path | None,
        typer.Option(help="A table with the columns dataset and subject, to split only those."),
    ] = None,
    dataset: Annotated[list[str] | None, typer.Option(help="Split only this dataset.")] = None,
    stratify: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN", help="Spread each value of this column of --records evenly."
        ),
    ] = None,
    repair: Annotated[
        Path | None, typer.Option(help="Start from this split, and move as few records as can be.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Another number gives another random split.")] = 0,
    confirmed_only: ConfirmedOnly = False,
) -> None:
    """Write splits or folds that keep each person, and each family, on one side."""
    from dejascan.adapters.formats.csv_files import write_table

    from ..api import Archive, read_splits

    archive, for_nnunet = Archive(workspace, config), out.suffix.lower() == ".json"
    if repair and (folds or records or dataset or stratify):
        raise UserError("--repair keeps the records and splits of its table, so give it alone.")
    if repair:
        before = read_splits(repair)
        dealt = archive.repair(before, confirmed_only=confirmed_only)
        for record, side in (pair for pair in before if dealt[pair[0]] != pair[1]):
            say(f"Moved from {side} to {dealt[record]}: {record.dataset}/{record.subject}")
    else:
        strata = _strata(records, stratify)
        known = strata or (for_nnunet and archive.training_cases()) or archive.records()
        chosen = [record for record in known if not dataset or record.dataset in dataset]
        options: dict = {"seed": seed, "confirmed_only": confirmed_only, "strata": strata}
        if folds or for_nnunet:
            dealt = archive.folds(folds or 5, chosen, **options)
        else:
            dealt = archive.split(_shares(shares), chosen, **options)
    if for_nnunet:
        _write_for_nnunet(out, dealt)
    else:
        rows = ((record.dataset, record.subject, side) for record, side in dealt.items())
        write_table(out, ("dataset", "subject", "split"), rows)
    _name_gaps(archive.leakage(dealt, confirmed_only=confirmed_only), archive)
    say(f"Wrote {out}: {counted(dict(sorted(Counter(dealt.values()).items())))}.")


@commands.command()
def dedupe(out: Out, workspace: Folder, config: Config = None) -> None:
    """List which files to keep: of each acquisition, the most complete and least altered copy."""
    from contextlib import closing

    from dejascan.adapters.formats.csv_files import write_table

    from ..reports.keep_list import Kept, keep_list
    from ..workers.pool import Compute

    here = opened(workspace, config)
    with closing(Compute(here.settings.compute)) as compute:
        rows = keep_list(here, compute.workers)
    write_table(out, Kept._fields, rows)
    note(here, "exported", "the keep list")
    dropped, unchecked = sum(r.keep == "no" for r in rows), sum(r.checked == "no" for r in rows)
    say(f"Wrote {out}: keep {len(rows) - dropped:,}, and drop {dropped:,}.")
    if unchecked:
        say(f"{unchecked:,} of those to keep could not be checked, and may be copies.")


def _judge(assignments: list["Assignment"], archive: "Archive", confirmed_only: bool) -> int:
    found = archive.leakage(assignments, confirmed_only=confirmed_only)
    for leak in found.leaks:
        members = ", ".join(
            f"{record.dataset}/{record.subject} ({side})" for record, side in leak.members
        )
        say(f"Leak, {'relatives' if leak.relatives_only else 'one person'}: {members}")
    _name_gaps(found, archive)
    records = len({record for record, _ in assignments})
    say(f"Records: {records}. Leaks: {len(found.leaks)}. Never checked: {len(found.unchecked)}.")
    return 1 if found.leaks else 2 if found.unchecked else 0


def _strata(table: Path | None, column: str | None) -> dict["Record", str]:
    from dejascan.adapters.formats.csv_files import column_name, read_table
    from dejascan.models.types import Record

    if column and not table:
        raise UserError("--stratify names a column of the table that --records gives.")
    wanted = dict.fromkeys(["dataset", "subject", column_name(column or "dataset")])
    strata: dict[Record, str] = {}
    for line, row in read_table(table, list(wanted)) if table else ():
        value = row[column_name(column)].lower() if column else ""
        if strata.setdefault(Record(row["dataset"], row["subject"]), value) != value:
            raise UserError(f"{table}, line {line}: this subject has another {column} above.")
    return strata


def _write_for_nnunet(out: Path, dealt: dict["Record", str]) -> None:
    from dejascan.adapters.files import durable

    if len(datasets := sorted({record.dataset for record in dealt})) > 1:
        raise UserError(
            f"nnU-Net splits one dataset. Choose with --dataset: {', '.join(datasets)}."
        )
    folds = [
        {
            "train": [record.subject for record, own in dealt.items() if own != fold],
            "val": [record.subject for record, own in dealt.items() if own == fold],
        }
        for fold in sorted(set(dealt.values()), key=lambda name: (len(name), name))
    ]
    with durable(out.absolute()) as file:
        file.write(json.dumps(folds, indent=2).encode())


def _shares(text: str) -> dict[str, float]:
    try:
        named = [part.split("=") for part in text.split(",")]
        shares = {name.strip().lower(): float(share.strip(" %")) for name, share in named}
    except ValueError:
        shares = {}
    if "" in shares or len(shares) != len(named):
        raise UserError(f'--shares "{text}" is not like train=8,val=1,test=1.')
    return shares


def _name_gaps(found: "Leakage", archive: "Archive") -> None:
    def loosely(record: "Record") -> tuple[str, str]:
        return record.dataset.lower(), record.subject.lower().removeprefix("sub-").lstrip("0")

    alike = {loosely(record): record for record in archive.records()}
    for record in sorted({*found.unchecked} - {*found.partly_checked}):
        near = alike.get(loosely(record), record)
        hint = f" (but there is {near.dataset}/{near.subject}: check case, sub- and zeros)"
        say(f"Never checked: {record.dataset}/{record.subject}{hint * (near != record)}")
    for record in found.partly_checked:
        say(f"Some scans not checked: {record.dataset}/{record.subject}")

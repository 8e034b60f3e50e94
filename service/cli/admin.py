"""Commands for the admin who runs the service."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from dejascan.adapters.errors import UserError

from ..reports.summary import counted
from .options import AsJson, Config, Folder, note, opened
from .terminal import say

commands = typer.Typer()

Backup = Annotated[Path, typer.Argument(help="The backup, which is a tar file.")]


@commands.command()
def init(workspace: Folder) -> None:
    """Make a workspace, with a configuration file that explains every setting."""
    from ..config.file import commented_config
    from ..workspace import CONFIG_NAME

    if (path := workspace / CONFIG_NAME).exists():
        raise UserError(f"{path} exists already.")
    opened(workspace, None, create=True)
    path.write_text(commented_config(), "utf-8")
    say(f"Wrote {path}. Edit it, then run `dejascan doctor` and `dejascan serve`.")


@commands.command()
def doctor(workspace: Folder, config: Config = None) -> None:
    """Test the disk, the GPU, the ports and each connection. Exits with 1 if any test fails."""
    from ..admin.doctor import examine

    healthy = True
    for name, in_order, seen in examine(opened(workspace, config, create=True)):
        say(f"{'ok  ' if in_order else 'FAIL'}  {name}: {seen}")
        healthy &= in_order
    raise typer.Exit(not healthy)


@commands.command()
def status(
    workspace: Folder,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Show what waits, what failed, how many cases are open, and how each PACS is doing."""
    from ..admin.status import overall_status

    now = overall_status(opened(workspace, config))
    if as_json:
        print(json.dumps(asdict(now), indent=2, default=str))
        return
    taken = max(sum(now.scans.values()) - now.scans["skipped"], 1)
    for problem in now.problems:
        say(f"PROBLEM: {problem}")
    say(f"Service: {'running' if now.running else 'not running'}, {now.free_gb} GB free")
    say(f"Backlog: {counted(now.backlog).replace('_', ' ')}")
    say(f"Scans:   {counted(now.scans)}; {now.quarantined:,} series in quarantine")
    for failure in now.failures:
        say(f"Failed:  {failure.scan}: {failure.reason}")
    say("Checks:  " + ", ".join(f"{name} {n / taken:.0%}" for name, n in now.checks.items()))
    say(f"Cases:   {now.open_cases:,} open")
    if now.baseline_held:
        say(f"Held:    SRs for {now.baseline_held:,} series wait for `dejascan release`")
    for name, pacs in now.pacs.items():
        sent = f"{pacs.sent_today} of {pacs.daily_cap} sent in 24 h"
        swept = f"{pacs.last_sweep:%Y-%m-%d %H:%M} UTC" if pacs.last_sweep else "never"
        say(f"{name}: {pacs.outbox} in the outbox, {sent}, last swept {swept}")
        for problem in filter(None, (pacs.last_error, *pacs.sweep_problems)):
            say(f"{name}: {problem}")


@commands.command()
def explain(
    name: Annotated[
        str,
        typer.Argument(
            help="A patient or subject ID, accession number, study or series UID, or path."
        ),
    ],
    workspace: Folder,
    config: Config = None,
) -> None:
    """Say which checks a patient's series got, or why they got none. It also asks each PACS."""
    from ..admin.explain import explain

    lines = explain(opened(workspace, config), name.strip())
    for line in lines or ["Nothing goes by that name. IDs must match exactly, in case and zeros."]:
        say(line)
    raise typer.Exit(not lines)


@commands.command()
def release(workspace: Folder, config: Config = None) -> None:
    """Send the SRs that were held back after the first sweep. Look at their cases first."""
    from ..sr.plan import release_baseline

    count = release_baseline(opened(workspace, config))
    say(f"Released {count:,} series. `serve` or the next `sweep` sends their SRs.")


@commands.command()
def quarantine(workspace: Folder, config: Config = None) -> None:
    """List the received series that failed, with the reasons."""
    from ..admin.quarantine import quarantined

    for line in quarantined(opened(workspace, config)) or ["Nothing is in quarantine."]:
        say(line)


@commands.command()
def replay(workspace: Folder, config: Config = None) -> None:
    """Have the service try the quarantined series again."""
    from ..admin.quarantine import replay

    say(f"{replay(opened(workspace, config)):,} series will be read again.")


@commands.command()
def forget(
    dataset: Annotated[str, typer.Argument(help="The record's dataset.")],
    subject: Annotated[str, typer.Argument(help="Its patient or subject ID.")],
    workspace: Folder,
    config: Config = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask for confirmation.")] = False,
    allow_again: Annotated[
        bool, typer.Option("--allow-again", help="Accept new scans of a forgotten record again.")
    ] = False,
) -> None:
    """Remove a record and all that was made from it, and refuse its scans from now on."""
    from dejascan.models.types import Record

    from ..admin.forget import forget
    from ..cases.gather import gather_cases

    here, record = opened(workspace, config), Record(dataset, subject)
    if allow_again:
        for entry in (record, Record("", subject)):
            here.forgotten.discard(entry)
        say("New scans of this record will be accepted again.")
    elif yes or typer.confirm("Remove this record for good?", abort=True):
        scans, reports = forget(here, record)
        gather_cases(here)
        say(f"Removed {scans} scans and the reports. Backups and audited folders stay.")
        if reports:
            say(f"{reports} SRs about it are in a PACS, where only its admin can delete them.")


@commands.command()
def activity(
    out: Annotated[Path, typer.Argument(help="The CSV file to write.")],
    workspace: Folder,
    config: Config = None,
) -> None:
    """Export who decided, viewed, submitted and exported what, and when."""
    from dejascan.adapters.formats.csv_files import write_table

    from ..reports.lists import ACTIVITY_COLUMNS, activity_rows

    note(here := opened(workspace, config), "exported", "the activity log")
    with here.db() as db:
        write_table(out, ACTIVITY_COLUMNS.split(), rows := activity_rows(db))
    say(f"Wrote {len(rows):,} rows to {out}.")


@commands.command()
def backup(file: Backup, workspace: Folder, config: Config = None) -> None:
    """Save the workspace to one file. The service may be running."""
    from ..admin.backup import back_up

    back_up(here := opened(workspace, config), file)
    note(here, "exported", "a backup")
    say(f"Wrote {file}. It holds patient data and secrets.")


@commands.command()
def restore(file: Backup, workspace: Folder) -> None:
    """Make a new workspace from a backup."""
    from ..admin.backup import restore

    restore(file, workspace)
    say(f"Restored {workspace}.")

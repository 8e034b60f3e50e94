"""What commands show in a terminal."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from dejascan.models.types import IdentityStatus

from ..workers.progress import Progress

if TYPE_CHECKING:
    from ..reports.tables import Summary

SHOWN_REASONS = 8
LOG_SECONDS = 60  # a batch job's log shows no bars until the end, so it gets a line this often


@contextmanager
def progress_bars() -> Iterator[Progress]:
    from rich import progress as bars
    from rich.console import Console

    columns = (
        "{task.description}",
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
    )
    with bars.Progress(*columns, console=Console(stderr=True), refresh_per_second=2) as display:
        tasks: dict[str, bars.TaskID] = {}
        logged = time.monotonic()

        def show(step: str, done: int, total: int) -> None:
            nonlocal logged
            if not display.console.is_terminal and time.monotonic() > logged + LOG_SECONDS:
                logged = time.monotonic()
                display.console.print(f"{time.strftime('%H:%M')} {step}: {done:,} of {total:,}")
            if step not in tasks:
                tasks[step] = display.add_task(step)
            display.update(tasks[step], completed=done, total=total)

        yield show


def printable(line: str) -> str:
    """Users' text must not steer the terminal."""
    return "".join(character if character.isprintable() else "?" for character in line)


def say(line: str) -> None:
    print(printable(line), flush=True)


def counted(counts: dict) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items()) or "none"


def show_table(title: str, columns: list[str], rows: list[list[object]]) -> None:
    lines = [columns, *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    say(title)
    for line in lines:
        say("  " + "  ".join(map(str.ljust, line, widths)).rstrip())
    say("")


def show_summary(summary: "Summary") -> None:
    say(f"Scans:  {counted(summary.statuses)}")
    for (status, reason), count in summary.reasons.most_common(SHOWN_REASONS):
        say(f"        {count:,} {status}: {reason}")
    if len(summary.reasons) > SHOWN_REASONS:
        say("        more reasons are in scans.csv")
    if summary.removed:
        say(f"Gone:   {len(summary.removed):,} scans are no longer there, and were removed")
        for label in summary.removed[:SHOWN_REASONS]:
            say(f"        {label}")
    share = summary.identities[IdentityStatus.CANNOT_TELL] / max(summary.identities.total(), 1)
    say(f"Visits: {counted(summary.identities)}; {share:.1%} could not be judged")
    say(f"Checks: {counted(summary.checks)}")
    say(f"Pairs:  {counted(summary.pairs)}")
    say(f"Cases:  {counted(summary.cases)}")
    say(f"Report: {summary.folder / 'index.html'}")
    if summary.cases:
        say("To decide the cases, run `dejascan serve`, and log in after `dejascan user add`.")

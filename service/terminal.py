"""What commands show in a terminal."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich import progress as bars
from rich.console import Console

from .progress import Progress

if TYPE_CHECKING:
    from .reports import Summary

SHOWN_REASONS = 8


@contextmanager
def progress_bars() -> Iterator[Progress]:
    columns = (
        "{task.description}",
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
    )
    with bars.Progress(*columns, console=Console(stderr=True), refresh_per_second=2) as display:
        tasks: dict[str, bars.TaskID] = {}

        def show(step: str, done: int, total: int) -> None:
            if step not in tasks:
                tasks[step] = display.add_task(step)
            display.update(tasks[step], completed=done, total=total)

        yield show


def say(line: str) -> None:
    """Prints a line that may hold users' text, without letting it steer the terminal."""
    print("".join(c if c.isprintable() else "?" for c in line), flush=True)


def counted(counts: dict) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items()) or "none"


def show_summary(summary: "Summary") -> None:
    say(f"Scans:  {counted(summary.statuses)}")
    for (status, reason), count in summary.reasons.most_common(SHOWN_REASONS):
        say(f"        {count:,} {status}: {reason}")
    if len(summary.reasons) > SHOWN_REASONS:
        say("        more reasons are in scans.csv")
    say(f"Checks: {counted(summary.checks)}")
    say(f"Pairs:  {counted(summary.pairs)}")
    say(f"Cases:  {counted(summary.cases)}")
    say(f"Report: {summary.folder}")

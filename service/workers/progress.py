"""How the pipeline tells a progress bar where it is."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LOG_SECONDS = 60  # a batch job's log shows no bars until the end, so it gets a line this often

Progress = Callable[[str, int, int], None]  # the step, how many are done, and of how many


def silently(step: str, done: int, total: int) -> None:
    pass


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

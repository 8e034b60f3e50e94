"""How the pipeline tells a progress bar where it is."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]  # the step, how many are done, and of how many


def silently(step: str, done: int, total: int) -> None:
    pass

"""What commands show in a terminal."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..reports.summary import Summary


def printable(line: str) -> str:
    """Users' text must not steer the terminal."""
    return "".join(character if character.isprintable() else "?" for character in line)


def say(line: str) -> None:
    print(printable(line), flush=True)


def show_table(title: str, columns: list[str], rows: list[list[object]]) -> None:
    lines = [columns, *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    say(title)
    for line in lines:
        say("  " + "  ".join(map(str.ljust, line, widths)).rstrip())
    say("")


def show_summary(summary: "Summary") -> None:
    for line in summary.lines():
        say(line)

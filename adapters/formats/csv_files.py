"""Tables: those that people save, and the CSV files written for their spreadsheets."""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from ..errors import UserError
from ..files import durable
from ..limits import MAX_TABLE_BYTES

SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 50
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_ROUNDED = re.compile(r"\d([.,]\d+)?[eE]\+\d+")

Row = dict[str, str]


def read_table(
    path: Path, required: Sequence[str], optional: Collection[str] = ()
) -> list[tuple[int, Row]]:
    """The rows with their line numbers. The header is the first line with the required columns."""
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise UserError(f"{path} is larger than the 1 GiB that a table may have.")
        lines = _sheet(path, required) if path.suffix.lower() == ".xlsx" else _text(path)
        skipped, separator, header = _find_header(path, lines, required)
        reader = csv.reader(
            lines[skipped:], delimiter=separator, skipinitialspace=True, strict=True
        )
        body = [(skipped + reader.line_num, [_plain(cell) for cell in cells]) for cells in reader]
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from error
    except csv.Error as error:
        raise UserError(f"{path} is not valid CSV: {error}. Is a quote left open?") from error
    wanted = [*required, *optional]
    if twice := [name for name in wanted if header.count(name) > 1]:
        raise UserError(f"{path} has two columns named {twice[0]}.")
    rows = []
    for line, cells in body:
        if not any(cells) or [column_name(cell) for cell in cells] == header:
            continue
        if any(cells[len(header) :]):
            raise UserError(f"{path}, line {line}: more cells than the header has columns.")
        row = dict.fromkeys(wanted, "") | dict(zip(header, cells, strict=False))
        if empty := [name for name in required if not row[name]]:
            raise UserError(f"{path}, line {line}: {empty[0]} is empty.")
        if ruined := [
            v for n, v in row.items() if n.startswith("subject") and _ROUNDED.fullmatch(v)
        ]:
            raise UserError(
                f"{path}, line {line}: a spreadsheet has rounded an ID to {ruined[0]}."
                " Format the column as text, and enter the IDs again."
            )
        rows.append((line, {name: row[name] for name in wanted}))
    if not rows:
        raise UserError(f"{path} has a header but no rows.")
    return rows


def _text(path: Path) -> list[str]:
    from bs4 import UnicodeDammit  # slow to import

    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup
    return io.StringIO(text, newline=None).readlines()


def _sheet(path: Path, required: Sequence[str]) -> list[str]:
    """The lines of the one sheet that has the columns."""
    from .workbooks import sheets_as_csv  # slow to import

    sheets, fitting = sheets_as_csv(path), {}
    for name, lines in sheets.items():
        with suppress(UserError):
            _find_header(path, lines, required)
            fitting[name] = lines
    if len(fitting) > 1:
        raise UserError(
            f"{path} has such a table on several sheets: {', '.join(fitting)}. Keep one."
        )
    return next(iter((fitting or sheets).values()), [])


def _find_header(
    path: Path, lines: list[str], required: Sequence[str]
) -> tuple[int, str, list[str]]:
    closest: list[str] = []
    for (n, line), separator in itertools.product(enumerate(lines[:MAX_TITLE_LINES]), SEPARATORS):
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        header = [column_name(cell) for cell in cells]
        present = [name for name in required if name in header]
        if len(present) == len(required):
            return n + 1, separator, header
        closest = max(closest, present, key=len)
    missing = ", ".join(name for name in required if name not in closest)
    raise UserError(f"{path} needs the columns {', '.join(required)}. Missing: {missing}.")


def column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().lower())


def _plain(cell: str) -> str:
    """Strips spaces, and the apostrophe that `write_table` puts before formulas."""
    cell = cell.replace("\0", "").strip()
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    content = as_csv(columns, rows)
    with durable(path) as file:
        file.write(content)


def as_csv(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """Text that a spreadsheet would run gets a leading apostrophe."""
    content = io.StringIO()
    writer = csv.writer(content)
    writer.writerow(columns)
    writer.writerows(
        [f"'{c}" if isinstance(c, str) and c.startswith(_FORMULA_STARTS) else c for c in row]
        for row in rows
    )
    return content.getvalue().encode(errors="replace")


def spaced(numbers: Iterable[int]) -> str:
    """The numbers in rising order, for one cell."""
    return " ".join(map(str, sorted(numbers)))

"""Excel workbooks, as the text that their cells show."""

import csv
import io
import warnings
import zipfile
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any

import openpyxl

from ..errors import UserError
from ..limits import MAX_TABLE_BYTES

EXACT_BELOW = 10**15  # Excel keeps no more digits of a number


def sheets_as_csv(path: Path) -> dict[str, list[str]]:
    """The lines of each sheet that is not hidden."""
    try:
        with zipfile.ZipFile(path) as packed:
            if sum(entry.file_size for entry in packed.infolist()) > MAX_TABLE_BYTES:
                raise UserError(f"{path} inflates to more than the 1 GiB that a table may have.")
        with (
            warnings.catch_warnings(action="ignore"),
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
        ):
            return {s.title: _lines(s) for s in book.worksheets if s.sheet_state == "visible"}
    except (zipfile.BadZipFile, KeyError, SyntaxError, ValueError) as error:
        raise UserError(f"{path} is damaged, has a password, or is no Excel workbook.") from error


def _lines(sheet: Any) -> list[str]:
    sheet.reset_dimensions()  # some programs state them wrongly
    text = io.StringIO()
    csv.writer(text).writerows(map(_shown, row) for row in sheet.iter_rows())
    return io.StringIO(text.getvalue(), newline=None).readlines()


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if type(value) in (int, float) and value % 1 == 0:
        if abs(value) >= EXACT_BELOW:
            return f"{value:E}"
        digits = cell.number_format if set(cell.number_format) == {"0"} else ""
        return str(int(value)).zfill(len(digits))
    return "" if value is None else str(value)

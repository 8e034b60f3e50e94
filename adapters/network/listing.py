"""Lists all of a PACS's studies and series, even if it cuts long answers without a word."""

import string
from collections.abc import Iterable, Iterator
from datetime import date, datetime, timedelta

from .pacs import Pacs, Query

SMALLEST_CAP = 4  # no server is set to answer with fewer
SMALL_ARCHIVE = 50  # in answers of the largest size: cheap enough to list again by PatientID
HIGHEST_SERIES_NUMBER = 2000
STUDY_KEYS = (
    "StudyInstanceUID", "PatientID", "StudyDate", "StudyTime", "NumberOfStudyRelatedSeries",
    "NumberOfStudyRelatedInstances",
)  # fmt: skip
SERIES_KEYS = (
    "SeriesInstanceUID",
    "Modality",
    "SeriesDescription",
    "NumberOfSeriesRelatedInstances",
)
_ID_CHARACTERS = set(string.digits + string.ascii_letters + " -_./:+#()")
_RANGES = (
    ("StudyDate", "%Y%m%d", timedelta(days=1)),
    ("StudyTime", "%H%M%S", timedelta(seconds=1)),
)

Row = dict[str, str]


class StudyListing:
    """If the server has a cap, the widest query shows its size. So any answer of that size is
    split, by date, then time, then PatientID, until the parts are smaller."""

    def __init__(self, pacs: Pacs, since: date | None, until: date | None) -> None:
        self._pacs = pacs
        self._found: dict[tuple[str, str], Row] = {}
        self._unsplittable = False
        dates = "-".join(f"{day:%Y%m%d}" if day else "" for day in (since, until))
        widest = {"StudyDate": dates if since or until else ""}
        rows = self._ask(widest)
        # Orthanc may answer with one more than its cap.
        self._cap = max(len(rows) - 1, SMALLEST_CAP)
        self._split(widest, rows)
        capped = len(self._found) > len(rows)
        round_number = len(rows) % 10 < 2  # as caps are, give or take Orthanc's one more
        self.complete = not (self._unsplittable and (capped or round_number))
        # No range of dates holds a study without one.
        undated = any(not row["StudyDate"] for row in self.studies)
        affordable = len(self._found) <= SMALL_ARCHIVE * self._cap
        if (undated or (capped and affordable)) and not (since or until):
            self._split(widest, rows, by_id=True)

    @property
    def studies(self) -> list[Row]:
        return list(self._found.values())

    def _ask(self, query: Query) -> list[Row]:
        rows = self._pacs.find("STUDY", dict.fromkeys(STUDY_KEYS, "") | dict(query))
        self._found |= {
            (r["StudyInstanceUID"], r["PatientID"]): r for r in rows if r["StudyInstanceUID"]
        }
        return rows

    def _split(self, query: Row, rows: list[Row], *, by_id: bool = False) -> None:
        if len(rows) < self._cap:
            return
        for key, form, step in () if by_id else _RANGES:
            parts = _halves(query, rows, key, form, step)
            # Undated studies have a pass of their own; those without a time need the IDs now.
            if self._ask_all(parts, by_id=False) and (
                key == "StudyDate" or all(r[key] for r in rows)
            ):
                return
        if not self._ask_all(_by_prefix(query, rows), by_id=True):
            self._unsplittable = True

    def _ask_all(self, parts: Iterable[Row], *, by_id: bool) -> bool:
        """Runs the queries. Returns False if they found nothing, as when none is supported."""
        found = False
        for part in parts:
            found |= bool(rows := self._ask(part))
            self._split(part, rows, by_id=by_id)
        return found


def _halves(query: Row, rows: list[Row], key: str, form: str, step: timedelta) -> list[Row]:
    """The query for the middle value of those seen, for all before it, and for all after it."""
    low, _, high = query.get(key, "").partition("-")
    digits = len(datetime(2000, 1, 1).strftime(form))
    seen = sorted(row[key][:digits] for row in rows if _is_valid(row[key][:digits], form, digits))
    seen = [value for value in seen if low <= value <= (high or "9" * digits)[:digits]]
    if not seen or (low and low == high[:digits]):
        return []
    middle = seen[len(seen) // 2]
    before, after = ((datetime.strptime(middle, form) + n * step).strftime(form) for n in (-1, 1))
    fraction = ".999999" * (key == "StudyTime")
    spans = [f"{middle}-{middle}{fraction}"]
    spans += [f"{low}-{before}{fraction}"] * (low <= before < middle)
    spans += [f"{after}-{high}"] * (middle < after <= (high or after))
    return [query | {key: span} for span in spans]


def _is_valid(value: str, form: str, digits: int) -> bool:
    try:
        return len(value) == digits and 1000 < datetime.strptime(value, form).year < 9000
    except ValueError:
        return False


def _by_prefix(query: Row, rows: list[Row]) -> Iterator[Row]:
    pattern = query.get("PatientID", "*")
    prefix = pattern.removesuffix("*")
    # A server that ignores wildcards would be asked without end.
    if pattern == prefix or not all(
        r["PatientID"].lower().startswith(prefix.lower()) for r in rows
    ):
        return
    if prefix.strip():
        yield query | {"PatientID": prefix}
    seen = {character for row in rows for character in row["PatientID"]}
    for character in sorted((_ID_CHARACTERS | seen) - set("*?\\,")):
        yield query | {"PatientID": f"{prefix}{character}*"}


def list_series(pacs: Pacs, study: Query, expected: int) -> tuple[list[Row], bool]:
    """A study's series, and whether they are as many as the study says that it has."""
    query = dict.fromkeys(SERIES_KEYS, "") | dict(study)
    found = {row["SeriesInstanceUID"]: row for row in pacs.find("SERIES", query)}
    for number in range(HIGHEST_SERIES_NUMBER + 1):
        if not SMALLEST_CAP <= len(found) < expected:
            break
        rows = pacs.find("SERIES", query | {"SeriesNumber": str(number)})
        found |= {row["SeriesInstanceUID"]: row for row in rows}
    return [row for uid, row in found.items() if uid], len(found) >= expected

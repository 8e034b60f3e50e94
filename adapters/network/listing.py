"""Lists all of a PACS's studies and series, even if it cuts long answers without a word."""

import string
from collections.abc import Iterable, Iterator
from datetime import date, datetime, timedelta

from .pacs import NotOfferedError, Pacs, Query, RefusedError, Whole

SMALLEST_CAP = 4  # no server is set to answer with fewer
SMALL_ARCHIVE = 20_000  # studies, which are few enough to list again by PatientID
UNDATED = "the PACS caps its answers, so studies without a date may be missing"
HIGHEST_SERIES_NUMBER, MAX_ID_LENGTH = 2000, 64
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

# Some archives refuse any long range, so no wider ones are tried. De-identifiers shift up to 2200.
_EXTREMES = {"StudyDate": ("18500101", "22491231"), "StudyTime": ("000000", "235959")}
# Queries that match next to nothing, and so are refused only if their kind is.
_NARROW = {
    "StudyDate": {"StudyDate": "19020303-19020303"},
    "StudyTime": {"StudyTime": "030303-030303"},
    "PatientID": {"PatientID": "zq7zq7zq7*"},
}

Row = dict[str, str]


class StudyListing:
    """If the server has a cap, the longest answer shows its size. So any answer of that size is
    split, by date, then time, then PatientID, until the parts are smaller. So is a refused one."""

    def __init__(self, pacs: Pacs, since: date | None, until: date | None) -> None:
        self._pacs = pacs
        self._found: dict[tuple[str, str], Row] = {}
        self._unsplittable, self._cap = False, SMALLEST_CAP
        self._taken: dict[tuple, bool] = {}
        self.problems: list[str] = []
        dates = "-".join(f"{day:%Y%m%d}" if day else "" for day in (since, until))
        widest = {"StudyDate": dates if since or until else ""}
        if (rows := self._ask(widest)) is None:
            pacs.find("STUDY", dict.fromkeys(STUDY_KEYS, "") | _NARROW["StudyDate"])  # or all fail
        self._split(widest, rows)
        capped = rows is None or len(self._found) > len(rows)
        # Caps are round numbers, give or take Orthanc's one more.
        doubtful = capped or (self._is_full(rows) and len(rows or ()) % 10 < 2)
        if self._unsplittable and doubtful:
            self.problems.append(
                "the PACS caps its answers, and some could not be split any further"
            )
        # No range of dates holds a study without one.
        undated = any(not row["StudyDate"] for row in self.studies)
        if (undated or capped) and not (since or until):
            self._unsplittable = not undated and len(self._found) > SMALL_ARCHIVE
            if not self._unsplittable:
                self._split(widest, rows, by_id=True)
            if self._unsplittable and doubtful:
                self.problems.append(UNDATED)

    @property
    def studies(self) -> list[Row]:
        return list(self._found.values())

    def _ask(self, query: Query) -> list[Row] | None:
        """None if the query is refused."""
        try:
            rows = self._pacs.find("STUDY", dict.fromkeys(STUDY_KEYS, "") | dict(query))
        except RefusedError:
            return None
        self._found |= {
            (r["StudyInstanceUID"], r["PatientID"]): r for r in rows if r["StudyInstanceUID"]
        }
        self._cap = max(self._cap, len(rows) - 1)  # Orthanc may answer with one more than its cap
        return rows

    def _takes(self, query: Row) -> bool:
        if (key := tuple(query.items())) not in self._taken:
            self._taken[key] = self._ask(query) is not None
        return self._taken[key]

    def _is_full(self, rows: list[Row] | None) -> bool:
        return rows is None or (len(rows) >= self._cap and not isinstance(rows, Whole))

    def _split(self, query: Row, rows: list[Row] | None, *, by_id: bool = False) -> None:
        if not self._is_full(rows):
            return
        for key, form, step in () if by_id else _RANGES:
            parts = (
                _bisected(query, key, form, step)
                if rows is None
                else _halves(query, rows, key, form, step)
            )
            # Undated studies have a pass of their own; those without a time need the IDs now.
            found = self._ask_all(key, query, parts, by_id=False)
            if found and (key == "StudyDate" or (rows is not None and all(r[key] for r in rows))):
                return
            if found and rows is None and query.get(key):
                return  # the day that this is part of looks for the studies without a time
        if not self._ask_all("PatientID", query, _by_prefix(query, rows or []), by_id=True):
            self._unsplittable = True

    def _ask_all(self, key: str, query: Row, parts: Iterable[Row], *, by_id: bool) -> bool:
        """Runs the queries. Returns False if they found nothing, as when none is supported."""
        found = False
        for part in parts:
            rows = self._ask(part)
            if rows is None and not self._takes(query | _NARROW[key]):
                return False  # it is this kind of query that is refused
            found |= rows != []
            self._split(part, rows, by_id=by_id)
        return found


def _bisected(query: Row, key: str, form: str, step: timedelta) -> list[Row]:
    """The two halves of the query's range, for when nothing is known of what it holds."""
    first, last = _EXTREMES[key]
    low, _, high = query.get(key, "").partition("-")
    start, end = (
        datetime.strptime(text[: len(first)], form) for text in (low or first, high or last)
    )
    if start >= end:
        return []
    middle, fraction = start + (end - start) // step // 2 * step, ".999999" * (key == "StudyTime")
    spans = ((start, middle), (middle + step, end))
    return [query | {key: f"{a:{form}}-{b:{form}}{fraction}"} for a, b in spans]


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
    if len(prefix) >= MAX_ID_LENGTH:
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


def list_instances(pacs: Pacs, series: Query) -> dict[str, str]:
    """The SOP class of each instance, by its UID. The PACS may leave out some, or all."""
    try:
        rows = pacs.find("IMAGE", {"SOPInstanceUID": "", "SOPClassUID": ""} | dict(series))
    except (NotOfferedError, RefusedError):
        return {}
    return {row["SOPInstanceUID"]: row["SOPClassUID"] for row in rows if row["SOPInstanceUID"]}

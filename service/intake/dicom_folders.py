"""Gathers audited folders' DICOM files into series, reading each header only once."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import select

from dejascan.adapters.db.schema import FolderHeaders, FolderRow
from dejascan.adapters.dicom.header import MIN_FAMILY, Header, read_header
from dejascan.adapters.errors import SkippedError, UnreadableError
from dejascan.adapters.files import short_digest
from dejascan.adapters.formats.archives import archive_of
from dejascan.adapters.formats.folders import Folder, absence, stamp
from dejascan.adapters.formats.names import UNREAD, may_hold_images
from dejascan.models.types import Format, Problem, Record, Status

from ..config.filing import place_of
from ..config.settings import DatasetSettings
from ..store.records import file_series
from ..store.sources import READER_VERSION, Source
from ..workers.jobs import run_each
from ..workers.progress import Progress
from ..workers.read import not_read
from ..workspace import Workspace

HEADERS_A_JOB = 500

Stamps = dict[str, str]  # by file name


class Given(NamedTuple):
    """What a manifest or a path says of whose files these are. It beats the headers."""

    record: Record  # without a subject, it only names the dataset of files that are not DICOM
    session: str = ""
    problem: Problem | None = None  # of any series among them
    rule: str = ""


Listing = tuple[Folder, Given]


class _Copy(NamedTuple):
    """The files of a series, from folders that have no instance in common."""

    header: Header
    members: Stamps  # by path
    instances: set[str]


def series_in(
    workspace: Workspace | None, workers: Executor, progress: Progress, listings: Sequence[Listing]
) -> Iterator[Source]:
    """Gathers series across folders. Without a workspace, as for a dry run, nothing is kept."""
    stamps = [{n: stamp(f"{folder.path}/{n}") for n in folder.names} for folder, _ in listings]
    headers = _headers(workspace, listings, stamps, workers, progress)
    series: dict[tuple[Given, str, str, str], list[_Copy]] = defaultdict(list)
    unread: list[tuple[str, Given, Problem, tuple | None]] = []
    for (folder, given), own_stamps, own_headers in zip(listings, stamps, headers, strict=True):
        whose = given if given.record.subject else given._replace(record=Record("", ""))
        here: dict[tuple[Given, str, str, str], _Copy] = {}
        for name, found in ((name, own_headers[name]) for name in folder.names):
            if not isinstance(found, Problem):
                header = Header(*found)
                subject = whose.record.subject or header.subject
                key = whose, subject, header.study_uid, header.series_uid
                copy = here.setdefault(key, _Copy(header, {}, set()))
                copy.members[f"{folder.path}/{name}"] = own_stamps[name]
                copy.instances.add(header.sop_uid)
        for key, copy in here.items():
            rest = (other for other in series[key] if other.instances.isdisjoint(copy.instances))
            if other := next(rest, None):
                other.members.update(copy.members)
                other.instances.update(copy.instances)
            else:
                series[key].append(copy)
        # A damaged file is a gap in the record of the series that it lies among.
        owner = next(iter(here)) if len({key[1] for key in here}) == 1 else None
        for name, found in own_headers.items():
            if isinstance(found, Problem):
                unread.append((f"{folder.path}/{name}", given, found, owner))
    _gather_slices(series)
    filed: dict[tuple | None, tuple[Record, str]] = {}
    with workspace.db() if workspace else nullcontext() as db:
        for key, copies in series.items():
            given = key[0]
            for number, (header, members, _) in enumerate(copies):
                record, session = given.record, given.session or header.study_uid
                if workspace and db and not record.subject:
                    record, session = file_series(workspace, db, header.filing())
                    db.commit()
                elif not record.subject:
                    record = place_of(DatasetSettings(), header.filing()).record
                filed[key] = record, session
                home = os.path.commonpath({file.rpartition("/")[0] or "/" for file in members})
                yield Source(
                    home,
                    Format.DICOM,
                    record,
                    session,
                    list(members) if archive_of(home + "/") else sorted(members),
                    short_digest([READER_VERSION, *sorted(members.items())]),
                    header.study_uid + header.series_uid + "+" * number,
                    given.problem,
                    header.filing(),
                    given.rule,
                )
    for path, given, problem, owner in unread:
        if problem.status is Status.SKIPPED and may_hold_images(path):
            problem = Problem(Status.FAILED, UNREAD)
        gap = problem.status is Status.FAILED and owner in filed
        record, session = filed[owner] if gap else (given.record, given.session)
        yield Source(path, Format.OTHER, record, session, problem=problem)


def _gather_slices(series: dict[tuple[Given, str, str, str], list[_Copy]]) -> None:
    """Joins the series of one slice each that are one volume's."""
    families = defaultdict(list)
    for key, copies in series.items():
        if all(len(copy.instances) == 1 for copy in copies) and copies[0].header.family:
            families[key[0], copies[0].header.family].append(key)
    for first, *others in (sorted(own, key=lambda key: key[3]) for own in families.values()):
        for key in others if len(others) + 1 >= MIN_FAMILY else ():
            for number, copy in enumerate(series.pop(key)):
                series[first][min(number, len(series[first]) - 1)].members.update(copy.members)


def _headers(
    workspace: Workspace | None,
    listings: Sequence[Listing],
    stamps: list[Stamps],
    workers: Executor,
    progress: Progress,
) -> list[FolderHeaders]:
    """Takes the headers of unchanged folders from the database, and has workers read the rest."""
    with workspace.db() if workspace else nullcontext() as db:
        keys = [
            {"path": str(folder.path), "signature": short_digest([own, len(fields(Header))])}
            for (folder, _), own in zip(listings, stamps, strict=True)
        ]
        held = select(FolderRow.headers)
        headers = [(db.scalar(held.filter_by(**key)) if db else None) or {} for key in keys]
        jobs = [
            ((n, names), partial(read_headers, folder.path, names))
            for n, (folder, _) in enumerate(listings)
            for start in range(0, 0 if headers[n] else len(folder.names), HEADERS_A_JOB)
            for names in [folder.names[start : start + HEADERS_A_JOB]]
        ]
        unread = set()  # and so to be tried again by the next run
        for done, ((n, names), read) in enumerate(run_each(workers, jobs), 1):
            if isinstance(read, Exception):
                read = dict.fromkeys(names, _problem(read))
                unread.add(n)
            headers[n] |= read
            folder, given = listings[n]
            whole = len(headers[n]) == len(folder.names) and n not in unread
            if workspace and db and whole and not _names_forgotten(workspace, given, headers[n]):
                db.merge(FolderRow(**keys[n], headers=headers[n]))
                db.commit()
            progress("Listing", done, len(jobs))
    return headers


def _names_forgotten(workspace: Workspace, given: Given, headers: FolderHeaders) -> bool:
    read = (Header(*found) for found in headers.values() if isinstance(found, tuple))
    if given.record.subject:
        return given.record in workspace.forgotten
    places = {place_of(workspace.settings.datasets, header.filing()) for header in read}
    return any(place.is_in(workspace.forgotten) for place in places)


def read_headers(folder: Path, names: list[str]) -> FolderHeaders:
    """Runs in a worker."""
    headers: FolderHeaders = {}
    for name in names:
        try:
            if absent := absence(folder / name):
                raise UnreadableError(absent)
            headers[name] = tuple(vars(read_header(folder / name)).values())
        except (SkippedError, UnreadableError) as error:
            headers[name] = _problem(error)
    return headers


def _problem(error: Exception) -> Problem:
    scan = not_read(error)
    return Problem(scan.status, scan.reason)

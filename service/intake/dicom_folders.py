"""Gathers audited folders' DICOM files into series, reading each header only once."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import select

from dejascan.adapters.db.schema import FolderHeaders, FolderRow
from dejascan.adapters.dicom.header import Header, read_header
from dejascan.adapters.errors import SkippedError, UnreadableError
from dejascan.adapters.files import short_digest
from dejascan.adapters.formats.folders import Folder, absence, stamp
from dejascan.models.types import Format, Problem, Record

from ..config.filing import place_of
from ..store.records import file_series
from ..store.sources import Source, unusable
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


Listing = tuple[Folder, Given]


def series_in(
    workspace: Workspace, listings: Sequence[Listing], workers: Executor, progress: Progress
) -> Iterator[Source]:
    """Gathers series across folders."""
    stamps = [{n: stamp(f"{folder.path}/{n}") for n in folder.names} for folder, _ in listings]
    headers = _headers(workspace, listings, stamps, workers, progress)
    series: dict[tuple[Given, str, str, str], tuple[Header, Stamps]] = {}
    for (folder, given), own_stamps, own_headers in zip(listings, stamps, headers, strict=True):
        whose = given if given.record.subject else given._replace(record=Record("", ""))
        for name, found in own_headers.items():
            path = os.path.join(folder.path, name)  # noqa: PTH118 - a Path for each costs seconds
            if isinstance(found, Problem):
                yield unusable(path, given.record, found.status, found.reason)
                continue
            header = Header(*found)
            key = whose, whose.record.subject or header.subject, header.study_uid, header.series_uid
            series.setdefault(key, (header, {}))[1][path] = own_stamps[name]
    with workspace.db() as db:
        for (given, *_), (header, members) in series.items():
            record, session, filing = (
                given.record,
                given.session or header.study_uid,
                header.filing(),
            )
            if not record.subject:
                record, session = file_series(workspace, db, filing)
                db.commit()
            files, signature = sorted(members), short_digest(sorted(members.items()))
            home = os.path.commonpath({file.rpartition("/")[0] or "/" for file in files})
            uids = header.study_uid + header.series_uid
            yield Source(
                home, Format.DICOM, record, session, files, signature, uids, given.problem, filing
            )


def _headers(
    workspace: Workspace,
    listings: Sequence[Listing],
    stamps: list[Stamps],
    workers: Executor,
    progress: Progress,
) -> list[FolderHeaders]:
    """Takes the headers of unchanged folders from the database, and has workers read the rest."""
    with workspace.db() as db:
        keys = [
            {"path": str(folder.path), "signature": short_digest([own, len(fields(Header))])}
            for (folder, _), own in zip(listings, stamps, strict=True)
        ]
        headers = [db.scalar(select(FolderRow.headers).filter_by(**key)) or {} for key in keys]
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
            if whole and not _names_forgotten(workspace, given, headers[n]):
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

"""Gathers audited folders' DICOM files into series, reading each header only once."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from functools import partial
from pathlib import Path

from sqlalchemy import select

from dejascan.adapters.db.schema import FolderHeaders, FolderRow
from dejascan.adapters.dicom.header import Header, read_header
from dejascan.adapters.errors import SkippedError, UnreadableError
from dejascan.adapters.files import short_digest
from dejascan.adapters.formats.folders import Folder, absence, stamp
from dejascan.models.types import Format, Problem, Record

from ..store.sources import Source, unusable
from ..workers.jobs import run_each
from ..workers.progress import Progress
from ..workers.read import not_read
from ..workspace import Workspace

HEADERS_A_JOB = 500

Stamps = dict[str, str]  # by file name


def series_in(
    workspace: Workspace,
    listings: Sequence[tuple[Folder, Record]],
    workers: Executor,
    progress: Progress,
) -> Iterator[Source]:
    """Across folders. Each folder comes with a record, whose subject, if any, beats PatientID."""
    stamps = [{n: stamp(f"{folder.path}/{n}") for n in folder.names} for folder, _ in listings]
    headers = _headers(workspace, listings, stamps, workers, progress)
    series: dict[tuple[Record, str, str], Stamps] = defaultdict(dict)
    for (folder, given), own_stamps, own_headers in zip(listings, stamps, headers, strict=True):
        for name, found in own_headers.items():
            path = os.path.join(folder.path, name)  # noqa: PTH118 - a Path for each costs seconds
            if isinstance(found, Problem):
                yield unusable(path, given, found.status, found.reason)
                continue
            header = Header(*found)
            record = _record(workspace, given, header)
            series[record, header.study_uid, header.series_uid][path] = own_stamps[name]
    for (record, study_uid, series_uid), members in series.items():
        files, signature = sorted(members), short_digest(sorted(members.items()))
        home = os.path.commonpath({file.rpartition("/")[0] or "/" for file in files})
        yield Source(
            home, Format.DICOM, record, study_uid, files, signature, study_uid + series_uid
        )


def _record(workspace: Workspace, given: Record, header: Header) -> Record:
    dataset = workspace.settings.datasets.of(header.issuer, "", header.institution)
    return given if given.subject else Record(dataset, header.subject)


def _headers(
    workspace: Workspace,
    listings: Sequence[tuple[Folder, Record]],
    stamps: list[Stamps],
    workers: Executor,
    progress: Progress,
) -> list[FolderHeaders]:
    """Takes the headers of unchanged folders from the database, and has workers read the rest."""
    with workspace.db() as db:
        keys = [
            {"path": str(folder.path), "signature": short_digest(own)}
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


def _names_forgotten(workspace: Workspace, given: Record, headers: FolderHeaders) -> bool:
    read = (Header(*found) for found in headers.values() if isinstance(found, tuple))
    records = {_record(workspace, given, header) for header in read}
    return any(record in workspace.forgotten for record in records)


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

"""Turns what `audit` was given into sources, each with its record."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import astuple, replace
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import select

from dejascan.adapters.database import fact, set_fact
from dejascan.adapters.dicom_header import Header, read_header
from dejascan.adapters.errors import SkippedError, UnreadableError, UserError
from dejascan.adapters.folders import Folder, Patterns, absence, bids_entity, stamp, walk
from dejascan.adapters.nifti import is_nifti, sidecar_path, stem_of
from dejascan.adapters.schema import FolderRow, Format
from dejascan.adapters.tables import read_table
from dejascan.models.words import Record, Status

from .jobs import run_each
from .progress import Progress
from .sources import Source, short_digest
from .workspace import Workspace

MANIFEST_SUFFIXES = (".csv", ".tsv", ".txt")
HEADERS_A_JOB = 500


def check_audit_paths(paths: Sequence[Path]) -> None:
    """Fails before a workspace is made for a mistyped path."""
    for path in paths:
        if not os.path.lexists(path):
            raise UserError(f"{path} does not exist.")
        if not (path.is_dir() or is_nifti(path.name) or path.suffix.lower() in MANIFEST_SUFFIXES):
            raise UserError(f"{path} is not a folder, a NIfTI file or a manifest saved as CSV.")


class Discovery:
    def __init__(
        self, workspace: Workspace, workers: Executor, patterns: Patterns, progress: Progress
    ) -> None:
        self._workspace, self._workers = workspace, workers
        self._patterns, self._progress = patterns, progress

    def sources(self, path: Path) -> list[Source]:
        if path.is_dir():
            found = self._folder(path)
            if all(s.format is Format.OTHER and not _is_failure(s) for s in found):
                raise UserError(f"{path} holds no DICOM or NIfTI files.")
            return found
        if is_nifti(path.name):
            return [_nifti(path, path.name, self._dataset(path.parent))]
        return list(self._manifest(path))

    def _manifest(self, manifest: Path) -> Iterator[Source]:
        for _, row in read_table(manifest, ("path", "dataset", "subject"), ("session",)):
            path = _normal(manifest.parent / row["path"].replace("\\", "/"))
            record = Record(row["dataset"], row["subject"])
            if path.is_dir():
                found = self._folder(path, record) or [
                    _other(path, record, Status.FAILED, "an empty folder")
                ]
            elif is_nifti(path.name):
                found = [self._filtered(_nifti(path, "", ""), row["path"], bids=False)]
            else:
                found = list(
                    self._dicom([Folder(path.parent, "", None, [path.name])], record, path)
                )
            for source in found:
                yield replace(source, record=record, session=row["session"] or source.session)

    def _folder(self, root: Path, record: Record | None = None) -> list[Source]:
        found, others = [], []
        datasets: dict[Path, str] = {}
        for folder in walk(root, self._workspace.folder):
            home = folder.bids_root or root
            if home not in datasets:
                datasets[home] = record.dataset if record else self._dataset(home)
            nobody = Record(datasets[home], "")
            if folder.problem:
                found.append(_other(folder.path, nobody, Status.FAILED, folder.problem))
            bids, rest = folder.bids_root is not None, []
            for name in folder.names:
                relative = folder.relative + name
                if is_nifti(name):
                    inside = str((folder.path / name).relative_to(home))
                    source = _nifti(folder.path / name, inside, datasets[home])
                    found.append(self._filtered(source, relative, bids=bids, inside=inside))
                elif not self._patterns.objection(relative, bids=bids):
                    rest.append(name)
            if left_out := [n for n in folder.names if not is_nifti(n) and n not in set(rest)]:
                why = self._patterns.objection(folder.relative + left_out[0], bids=bids)
                source = _other(folder.path, nobody, Status.SKIPPED, why)
                found.append(replace(source, format=Format.DICOM))
            if rest:
                others.append(replace(folder, names=rest))
        if others:
            found += self._dicom(
                others, record or Record(datasets[others[0].bids_root or root], "")
            )
        return found

    def _filtered(self, source: Source, relative: str, *, bids: bool, inside: str = "") -> Source:
        by_pattern = self._patterns.include or self._patterns.objection(relative, bids=False)
        why = self._patterns.objection(relative if by_pattern else inside, bids=bids)
        return replace(source, problem=(Status.SKIPPED, why)) if why else source

    def _dicom(
        self, folders: list[Folder], fallback: Record, label: Path | None = None
    ) -> Iterator[Source]:
        """Gathers files into series, across folders. A subject in `fallback` beats PatientID."""
        series: dict[tuple[Record, str, str], list[Path]] = defaultdict(list)
        for folder, _, headers in self._headers(folders):
            for name, found in headers.items():
                if isinstance(found, dict):
                    yield _other(
                        folder.path / name, fallback, Status(found["status"]), found["reason"]
                    )
                    continue
                header = Header(*found)
                dataset = self._workspace.settings.datasets.of(
                    header.issuer, "", header.institution
                )
                record = fallback if fallback.subject else Record(dataset, header.subject)
                series[record, header.study_uid, header.series_uid].append(folder.path / name)
        for (record, study_uid, series_uid), members in series.items():
            files = sorted(str(path) for path in members)
            home = label or os.path.commonpath({path.parent for path in members})
            signature = short_digest([(file, stamp(file)) for file in files])
            yield Source(
                str(home), Format.DICOM, record, study_uid, files, signature, study_uid + series_uid
            )

    def _headers(self, folders: list[Folder]) -> Iterator[tuple[Folder, str, dict[str, Any]]]:
        """From the database for folders that have not changed, else read by the workers."""
        stale: dict[Path, tuple[Folder, str, dict[str, Any]]] = {}
        with self._workspace.db() as db:
            for folder in folders:
                signature = short_digest([(n, stamp(f"{folder.path}/{n}")) for n in folder.names])
                known = select(FolderRow.headers).filter_by(
                    path=str(folder.path), signature=signature
                )
                if headers := db.scalar(known):
                    yield folder, signature, headers
                else:
                    stale[folder.path] = folder, signature, {}
            jobs = [
                ((path, names), partial(read_headers, path, names))
                for path, (folder, _, _) in stale.items()
                for start in range(0, len(folder.names), HEADERS_A_JOB)
                if (names := folder.names[start : start + HEADERS_A_JOB])
            ]
            for done, ((path, names), read) in enumerate(run_each(self._workers, jobs), 1):
                folder, signature, headers = stale[path]
                if isinstance(read, Exception):
                    signature = ""  # so that the next run tries again
                    stale[path] = folder, signature, headers
                    read = {name: {"status": Status.FAILED, "reason": str(read)} for name in names}
                headers |= read
                if len(headers) == len(folder.names):
                    db.merge(FolderRow(path=str(path), signature=signature, headers=headers))
                    db.commit()
                self._progress("Listing", done, len(jobs))
        yield from stale.values()

    def _dataset(self, folder: Path) -> str:
        """The folder's name, with as many parents as tell it from another audited folder."""
        with self._workspace.db() as db:
            for depth in range(1, len(folder.parts) + 1):
                name = "/".join(folder.parts[-depth:])
                holder = fact(db, f"dataset {name}")
                if holder == str(folder) or not (holder and Path(holder).exists()):
                    break
            set_fact(db, f"dataset {name}", str(folder))
            db.commit()
        return name


def read_headers(folder: Path, names: list[str]) -> dict[str, Any]:
    """Runs in a worker. Gives each file's header, or the status and reason of one without."""
    headers: dict[str, Any] = {}
    for name in names:
        try:
            if absent := absence(folder / name):
                raise UnreadableError(absent)
            headers[name] = astuple(read_header(folder / name))
        except SkippedError as reason:
            headers[name] = {"status": Status.SKIPPED, "reason": str(reason)}
        except UnreadableError as reason:
            headers[name] = {"status": Status.FAILED, "reason": str(reason)}
    return headers


def _nifti(path: Path, relative: str, dataset: str) -> Source:
    """Without a `sub-` label in its path, a file is a record of its own."""
    subject = bids_entity(relative, "sub") or stem_of(relative or path.name)
    signature = f"{stamp(path)} {stamp(sidecar_path(path))}"
    session = bids_entity(relative, "ses")
    return Source(
        str(path), Format.NIFTI, Record(dataset, subject), session, [str(path)], signature
    )


def _other(path: Path, record: Record, status: Status, reason: str) -> Source:
    return Source(str(path), Format.OTHER, record, problem=(status, reason))


def _is_failure(source: Source) -> bool:
    return source.problem is not None and source.problem[0] is Status.FAILED


def _normal(path: Path) -> Path:
    """Absolute, but with links kept: git-annex hides names behind them."""
    return Path(os.path.abspath(path))  # noqa: PTH100

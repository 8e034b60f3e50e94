"""Turns what `audit` was given into sources, each with its record."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import cache
from pathlib import Path

from dejascan.adapters.db.state import get_state, set_state
from dejascan.adapters.errors import UserError
from dejascan.adapters.formats.csv_files import read_table
from dejascan.adapters.formats.folders import (
    Folder,
    Patterns,
    bids_entity,
    stamp,
    walk,
    without_contrast,
)
from dejascan.adapters.formats.names import is_nifti, stem_of
from dejascan.models.types import Format, Problem, Record, Status

from ..store.sources import Source, unusable
from ..workers.progress import Progress
from ..workspace import Workspace
from .dicom_folders import Given, Listing, series_in

MANIFEST_SUFFIXES = (".csv", ".tsv", ".txt")


def check_audit_paths(paths: Sequence[Path]) -> None:
    """Fails before a workspace is made for a mistyped path."""
    for path in paths:
        if not os.path.lexists(path):
            raise UserError(f"{path} does not exist.")
        if not (path.is_dir() or is_nifti(path.name) or path.suffix.lower() in MANIFEST_SUFFIXES):
            raise UserError(f"{path} is not a folder, a NIfTI file or a manifest saved as CSV.")


def absolute(path: str | Path) -> str:
    """Makes a path absolute without resolving links, behind which git-annex hides names."""
    return os.path.abspath(path)  # noqa: PTH100


class Discovery:
    def __init__(
        self, workspace: Workspace, workers: Executor, patterns: Patterns, progress: Progress
    ) -> None:
        self._workspace, self._workers = workspace, workers
        self._patterns, self._progress = patterns, progress
        self._dataset = cache(self._name_dataset)

    def sources(self, path: Path) -> list[Source]:
        if is_nifti(path.name) and not path.is_dir():
            return [_nifti(str(path), _by_name(self._dataset(path.parent), path.name), path.name)]
        if not path.is_dir():
            return list(self._manifest(path))
        found, listings = self._folder(path)
        found += series_in(self._workspace, listings, self._workers, self._progress)
        if all(
            s.format is Format.OTHER and s.problem and s.problem.status is Status.SKIPPED
            for s in found
        ):
            raise UserError(f"{path} holds no DICOM or NIfTI files.")
        return found

    def _manifest(self, manifest: Path) -> Iterator[Source]:
        listings: list[Listing] = []
        listed_alone = set()
        for _, row in read_table(manifest, ("path", "dataset", "subject"), ("session",)):
            path = Path(absolute(manifest.parent / row["path"].replace("\\", "/")))
            given = Given(Record(row["dataset"], row["subject"]), row["session"])
            if path.is_dir():
                found, folders = self._folder(path, given)
                listings += folders
                yield from found
                if not (found or folders):
                    yield unusable(str(path), given.record, Status.FAILED, "an empty folder")
            elif is_nifti(path.name):
                yield _nifti(str(path), given, "", self._patterns.objection(row["path"]))
            else:
                listings.append((Folder(path.parent, "", None, [path.name]), given))
                listed_alone.add((str(path),))
        for source in series_in(self._workspace, listings, self._workers, self._progress):
            alone = tuple(source.files) in listed_alone
            yield replace(source, label=source.files[0]) if alone else source

    def _folder(self, root: Path, given: Given | None = None) -> tuple[list[Source], list[Listing]]:
        """Walks a folder. Returns the sources that names tell, and the files that may be DICOM."""
        found, listings = [], []
        for folder in walk(root, self._workspace.folder):
            home = folder.bids_root or root
            record = given.record if given else Record(self._dataset(home), "")
            if folder.problem:
                found.append(unusable(str(folder.path), record, Status.FAILED, folder.problem))
            others: dict[str, list[str]] = defaultdict(list)  # by why they are left out
            for name in folder.names:
                path = os.path.join(folder.path, name)  # noqa: PTH118 - a Path for each costs seconds
                inside = path[len(str(home)) :].lstrip("/")
                in_bids = inside if folder.bids_root else ""
                why = self._patterns.objection(folder.relative + name, in_bids)
                if is_nifti(name):
                    own = given or self._by_pattern(record, folder.relative + name)
                    found.append(_nifti(path, own or _by_name(record.dataset, inside), inside, why))
                else:
                    others[why].append(name)
            if names := others.pop("", None):
                own = given or self._by_pattern(record, folder.relative)
                listings.append((replace(folder, names=names), own or Given(record)))
            if others:
                left_out = Problem(Status.SKIPPED, min(others))
                found.append(Source(str(folder.path), Format.DICOM, record, problem=left_out))
        return found, listings

    def _by_pattern(self, record: Record, relative: str) -> Given | None:
        if not self._patterns.layout:
            return None
        if not (names := self._patterns.names(relative)):
            return Given(
                record, problem=Problem(Status.FAILED, "its path does not fit the pattern")
            )
        record = Record(names.get("dataset", record.dataset), names["subject"])
        return Given(record, names.get("session", ""))

    def _name_dataset(self, folder: Path) -> str:
        """The folder's name, with as many parents as tell it from another audited folder."""
        with self._workspace.db() as db:
            for depth in range(1, len(folder.parts) + 1):
                name = "/".join(folder.parts[-depth:])
                holder = get_state(db, f"dataset {name}")
                if holder == str(folder) or not (holder and Path(holder).exists()):
                    break
            set_state(db, f"dataset {name}", str(folder))
            db.commit()
        return name


def _by_name(dataset: str, inside: str) -> Given:
    """Names the record of a NIfTI file by its path.

    Without a `sub-` label, files share a record if their paths differ only in a contrast.
    """
    return Given(Record(dataset, bids_entity(inside, "sub") or without_contrast(stem_of(inside))))


def _nifti(path: str, given: Given, inside: str, left_out: str = "") -> Source:
    signature = f"{stamp(path)} {stamp(f'{stem_of(path)}.json')}"
    problem = Problem(Status.SKIPPED, left_out) if left_out else given.problem
    session = given.session or bids_entity(inside, "ses")
    return Source(path, Format.NIFTI, given.record, session, [path], signature, problem=problem)

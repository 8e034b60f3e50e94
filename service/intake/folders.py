"""Turns what `audit` was given into sources, each with its record."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from dejascan.adapters.errors import UserError
from dejascan.adapters.formats.audit_paths import absolute, has_files, is_manifest
from dejascan.adapters.formats.csv_files import read_table
from dejascan.adapters.formats.folders import Folder, stamp, walk, with_header
from dejascan.adapters.formats.layouts import Place, place_dicom, place_files, place_in_bids
from dejascan.adapters.formats.names import (
    DICOM_SUFFIXES,
    companions_of,
    is_archive,
    is_volume,
    may_hold_images,
    stem_of,
)
from dejascan.adapters.formats.patterns import Patterns
from dejascan.models.types import Format, Problem, Record, Status

from ..store.sources import READER_VERSION, Source, unusable
from .dicom_folders import Given, Listing

BY_HEADERS, BY_MANIFEST, BY_PATTERN = "DICOM headers", "a manifest", "the pattern"
_NO_FIT = Problem(Status.FAILED, "its path does not fit the pattern")


@dataclass(frozen=True)
class _File:
    """A volume, or a file that may hold images, before its record is known."""

    path: str
    relative: str
    bids_root: Path | None
    problem: Problem | None = None


@dataclass
class Discovery:
    patterns: Patterns
    avoid: Path  # the workspace
    name_dataset: Callable[[Path], str]
    read_headers: Callable[[Sequence[Listing]], Iterator[Source]]
    rules: dict[str, list[Source]] = field(default_factory=lambda: defaultdict(list))

    def __post_init__(self) -> None:
        self._dataset = cache(lambda folder: self.name_dataset(Path(folder)))

    def sources(self, path: Path) -> list[Source]:
        if is_manifest(path):
            found = list(self._manifest(path))
        elif not has_files(path):
            path = with_header(path)
            found = list(self._files(path.parent, [_File(str(path), path.name, None)], None))
        else:
            found = self._folders([(path, None)])
            problems = (s.problem for s in found if s.format is Format.OTHER)
            if sum(bool(p and p.status is Status.SKIPPED) for p in problems) == len(found):
                raise UserError(f"{path} holds no DICOM or volume files.")
        for source in found:
            if source.record.subject and not source.problem:
                self.rules[source.rule or BY_HEADERS].append(source)
        return found

    def describe(self) -> list[str]:
        """A line for each rule that named records, with an example."""
        lines = []
        for rule, sources in self.rules.items():
            records, first = {source.record for source in sources}, sources[0]
            datasets = len({record.dataset for record in records})
            lines.append(
                f"By {rule}: {_count(len(records), 'subject')} in {_count(datasets, 'dataset')},"
                f" from {len(sources):,} files or series. {first.label} is subject"
                f" {first.record.subject} of {first.record.dataset}."
            )
        return lines

    def _manifest(self, manifest: Path) -> Iterator[Source]:
        roots: list[tuple[Path, Given | None]] = []
        alone: list[Listing] = []
        for _, row in read_table(manifest, ("path", "dataset", "subject"), ("session",)):
            path = with_header(Path(absolute(manifest.parent / row["path"].replace("\\", "/"))))
            given = Given(Record(row["dataset"], row["subject"]), row["session"], rule=BY_MANIFEST)
            if has_files(path):
                roots.append((path, given))
            elif is_volume(path.name):
                why = self.patterns.objection(row["path"])
                yield _volume(str(path), given, Problem(Status.SKIPPED, why) if why else None)
            else:
                alone.append((Folder(path.parent, "", None, [path.name]), given))
        listed_alone = {(str(folder.path / folder.names[0]),) for folder, _ in alone}
        for source in self._folders(roots, alone):
            single = tuple(source.files) in listed_alone
            yield replace(source, label=source.files[0]) if single else source

    def _folders(
        self, roots: Sequence[tuple[Path, Given | None]], alone: Sequence[Listing] = ()
    ) -> list[Source]:
        """Walks the folders, and reads the headers of all that may be DICOM at once."""
        found: list[Source] = []
        listings, walked = list(alone), []
        for root, given in roots:
            before = len(found), len(listings)
            files, suspects = self._walk(root, given, found, listings)
            walked.append((root, given, files, suspects))
            if given and not files and before == (len(found), len(listings)):
                found.append(unusable(str(root), given.record, Status.FAILED, "an empty folder"))
        series = list(self.read_headers(listings))
        unread = {s.label: s.problem for s in series if s.format is Format.OTHER}
        placed: list[Source] = []
        for root, given, files, suspects in walked:
            for file in (file for file in suspects if file.path in unread):
                files.append(replace(file, problem=unread[file.path]))
            placed += self._files(root, files, given)
        labels = {source.label for source in placed}
        return (
            placed
            + found
            + [s for s in series if s.format is Format.DICOM or s.label not in labels]
        )

    def _walk(
        self, root: Path, given: Given | None, found: list[Source], listings: list[Listing]
    ) -> tuple[list[_File], list[_File]]:
        """Returns the volumes, and the files that are unread images unless they prove DICOM."""
        files, suspects = [], []
        for folder in walk(root, self.avoid, enters=self.patterns.enters):
            home, here = folder.bids_root or root, str(folder.path)
            record = given.record if given else Record("", "")
            if folder.problem and is_archive(here) and folder.relative:
                problem = Problem(Status.FAILED, folder.problem)
                files.append(_File(here, folder.relative[:-1], folder.bids_root, problem))
            elif folder.problem and not (given or folder.relative):
                raise UserError(f"{root}: {folder.problem}.")
            elif folder.problem:
                status = Status.SKIPPED if folder.loop else Status.FAILED
                if not given:
                    inside = place_in_bids(f"{here}/"[len(str(home)) :]).subject
                    record = Record(self._dataset(home), inside * inside.startswith("sub-"))
                found.append(unusable(here, record, status, folder.problem))
            others: dict[str, list[str]] = defaultdict(list)  # by why they are left out
            for name in folder.names:
                path, relative = f"{here}/{name}", folder.relative + name
                in_bids = path[len(str(home)) + 1 :] if folder.bids_root else ""
                why = self.patterns.objection(relative, in_bids)
                file = _File(
                    path, relative, folder.bids_root, Problem(Status.SKIPPED, why) if why else None
                )
                if is_volume(name):
                    files.append(file)
                    continue
                others[why].append(name)
                if not why and may_hold_images(name) and not name.lower().endswith(DICOM_SUFFIXES):
                    suspects.append(file)
            if others and not given:
                record = Record(self._dataset(home), "")
            if names := others.pop("", None):
                listings.append(
                    (replace(folder, names=names), given or self._dicom(folder, record))
                )
            if others:
                left_out = Problem(Status.SKIPPED, min(others))
                found.append(Source(here, Format.DICOM, record, problem=left_out))
        return files, suspects

    def _dicom(self, folder: Folder, nobody: Record) -> Given:
        if self.patterns.layout:
            return self._by_pattern(nobody.dataset, folder.relative)
        if not (place := place_dicom(folder.path)):
            return Given(nobody)
        record = Record(place.dataset or nobody.dataset, place.subject)
        return Given(record, place.session, rule=place.rule)

    def _files(self, root: Path, files: Sequence[_File], given: Given | None) -> Iterator[Source]:
        places: dict[str, Place] = {}
        if not (given or self.patterns.layout):
            wanted = (f for f in files if not (f.problem and f.problem.status is Status.SKIPPED))
            places = place_files(root, [file.path for file in wanted if not file.bids_root])
        for file in files:
            home, problem = file.bids_root or root, file.problem
            inside = file.path[len(str(home)) :].lstrip("/")
            if given:
                own = given._replace(session=given.session or place_in_bids(inside).session)
            elif self.patterns.layout:
                own = self._by_pattern(self._dataset(home), file.relative)
                own = own._replace(session=own.session or place_in_bids(inside).session)
            else:
                place = places.get(file.path) or place_in_bids(inside)
                record = Record(self._dataset(place.home or home), place.subject)
                own = Given(record, place.session, rule=place.rule)
                if place.left_out and not (problem or self.patterns.include):
                    problem = Problem(Status.SKIPPED, place.left_out)
            if is_volume(file.path):
                yield _volume(file.path, own, problem)
            else:
                yield Source(file.path, Format.OTHER, own.record, own.session, problem=problem)

    def _by_pattern(self, dataset: str, relative: str) -> Given:
        if not (names := self.patterns.names(relative)):
            return Given(Record(dataset, ""), problem=_NO_FIT)
        record = Record(names.get("dataset", dataset), names["subject"])
        return Given(record, names.get("session", ""), rule=BY_PATTERN)


def _volume(path: str, given: Given, problem: Problem | None) -> Source:
    # Of a NIfTI file's companions only this one is read, and each look costs time.
    others = [f"{stem_of(path)}.json"] if ".nii" in path[-7:].lower() else companions_of(path)
    signature = " ".join([READER_VERSION, *map(stamp, (path, *others))])
    return Source(
        path,
        Format.FILE,
        given.record,
        given.session,
        [path],
        signature,
        problem=problem or given.problem,
        rule=given.rule,
    )


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"

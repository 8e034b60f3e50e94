"""The Python API for research teams: audits, their results, and leak-free splits."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import select

from dejascan.adapters.db.schema import RecordRow, SourceRow
from dejascan.adapters.errors import UserError
from dejascan.adapters.formats.audit_paths import check_audit_paths
from dejascan.adapters.formats.csv_files import read_table
from dejascan.adapters.formats.patterns import Patterns
from dejascan.models.types import Record

from .cases import splits as dealing
from .cases.completeness import Completeness
from .cases.groups import Group, Linkage
from .reports import tables
from .reports.keep_list import keep_list
from .review.accounts import OWNER
from .review.images import Picture, Shown, faceless_png
from .review.records import VisitView, find_visits
from .store.pairs import pair_between
from .workers.pool import Compute
from .workers.progress import progress_bars, silently
from .workspace import Workspace

if TYPE_CHECKING:
    from .compare import Outcome

__all__ = [
    "Archive", "Group", "Leak", "Leakage", "Record", "UserError", "audit", "compare", "read_splits",
]  # fmt: skip

Assignment = tuple[Record, str]
Named = Record | tuple[str, str]  # its dataset and subject
Location = str | os.PathLike[str]
Splits = Mapping[Any, str] | Iterable[tuple[Named, str]]
Row = dict[str, Any]


@dataclass(frozen=True)
class Leak:
    """One person, or one family, on more than one side."""

    members: list[Assignment]
    relatives_only: bool


@dataclass(frozen=True)
class Leakage:
    leaks: list[Leak]
    unchecked: list[Record]  # listed, but with no scan, or with one that failed or still waits
    partly_checked: list[Record]  # those of them that also have a checked scan


class Archive:
    """A workspace that `audit` or `serve` has filled. Each call reads its current state."""

    def __init__(self, workspace: str | Path, config: str | Path | None = None) -> None:
        self._workspace = Workspace(Path(workspace), Path(config) if config else None)

    def records(self) -> list[Record]:
        """Lists the records that have scans, checked or not."""
        with self._workspace.db() as db:
            return Completeness(db).records()

    def scans(self) -> list[Row]:
        """Returns the rows of `scans.csv`, as `pandas.DataFrame` takes them."""
        return tables.as_dicts(self._workspace, "scans")

    def pairs(self) -> list[Row]:
        """Returns the rows of `pairs.csv`."""
        return tables.as_dicts(self._workspace, "pairs")

    def cases(self) -> list[Row]:
        """Returns the rows of `cases.csv`."""
        return tables.as_dicts(self._workspace, "cases")

    def group_rows(self) -> list[Row]:
        """Returns the rows of `groups.csv`."""
        return tables.as_dicts(self._workspace, "groups")

    def keep_list(self) -> list[Row]:
        """Says of each file and series whether to keep it, as `dejascan dedupe` does."""
        with closing(Compute(self._workspace.settings.compute)) as compute:
            return [row._asdict() for row in keep_list(self._workspace, compute.workers)]

    def picture(self, pair: Mapping[str, Any]) -> Picture:
        """Draws a slice of each scan in a row of `pairs`, side by side.

        A notebook shows the picture, and its `png` holds the bytes.
        """
        with self._workspace.db() as db:
            found = pair_between(db, int(pair["scan_id_a"]), int(pair["scan_id_b"]))
        if not (found and found.a.measured and found.b.measured):
            raise UserError("There is no such pair, or its scans are too thin to picture.")
        return Picture(faceless_png(Shown.of(self._workspace, found), height=280))

    def group_labels(
        self, samples: Iterable[Location | Named], *, confirmed_only: bool = False
    ) -> list[int]:
        """Numbers each file or record, for the `groups` of scikit-learn's splitters.

        One person's samples share it, and so do relatives'. An unchecked sample is an error.
        """
        listed = select(SourceRow.label, RecordRow.dataset, RecordRow.subject).join(RecordRow)
        with self._workspace.db() as db:
            families = Linkage(db).inseparable(undecided=not confirmed_only, relatives=True)
            files = {label: Record(*names) for label, *names in db.execute(listed)}
            records = [
                files.get(os.path.abspath(s), Record("", str(s)))  # noqa: PTH100 - links stay
                if isinstance(s, str | os.PathLike)
                else _record(s)
                for s in samples
            ]
            if unchecked := Completeness(db).unchecked(records):
                name = f"{unchecked[0].dataset}/{unchecked[0].subject}".removeprefix("/")
                raise UserError(f"{name} was not checked in full, so its group is not known.")
        numbers: dict[int, int] = {}
        return [numbers.setdefault(id(families[record]), len(numbers)) for record in records]

    def groups(self) -> list[Group]:
        """Lists the records that are known to be one person.

        Each group has its `records`, the `cases` that joined them, and as `conflicts` the cases
        between them that a reviewer rejected.
        """
        with self._workspace.db() as db:
            return Linkage(db).groups()

    def visits(self) -> list[VisitView]:
        """Lists every visit with its `record`, `session`, `identity` and `reason`."""
        with self._workspace.db() as db:
            return find_visits(db, OWNER).visits

    def leakage(
        self,
        splits: Splits,
        *,
        confirmed_only: bool = False,
    ) -> Leakage:
        """Finds the people who are in more than one split, and the records that were not checked.

        Undecided and Maybe cases count as links, unless `confirmed_only`. The result's `leaks`
        says nothing of the records in its `unchecked`, so test both. `partly_checked` lists the
        unchecked records that also have a checked scan.
        """
        assignments = _assignments(splits)
        with self._workspace.db() as db:
            linkage = Linkage(db)
            people = linkage.inseparable(undecided=not confirmed_only, relatives=False)
            families = linkage.inseparable(undecided=not confirmed_only, relatives=True)
            checked = Completeness(db)
        by_family: dict[int, list[Assignment]] = defaultdict(list)
        for record, split in assignments:
            by_family[id(families[record])].append((record, split))
        leaks = []
        for members in by_family.values():
            if len({split for _, split in members}) > 1:
                placed = {(id(people[record]), split) for record, split in members}
                each_on_one_side = len(placed) == len({person for person, _ in placed})
                leaks.append(Leak(members, relatives_only=each_on_one_side))
        unchecked = checked.unchecked(record for record, _ in assignments)
        return Leakage(leaks, unchecked, list(filter(checked.has_checked, unchecked)))

    def split(
        self,
        shares: Mapping[str, float],
        records: Iterable[Named] | None = None,
        *,
        seed: int = 0,
        confirmed_only: bool = False,
        strata: Mapping[Any, object] | None = None,
    ) -> dict[Record, str]:
        """Deals records out in about these shares, keeping people and relatives together.

        `strata` gives each record's class, and each class is then spread in those shares too.
        """
        classes = {_record(named): str(value) for named, value in (strata or {}).items()}
        chosen = (classes or self.records()) if records is None else records
        return dealing.deal(self._families(chosen, confirmed_only), shares, classes, seed)

    def folds(
        self,
        count: int,
        records: Iterable[Named] | None = None,
        *,
        seed: int = 0,
        confirmed_only: bool = False,
        strata: Mapping[Any, object] | None = None,
    ) -> dict[Record, str]:
        """Deals records into equal folds named `fold1`, `fold2` and so on, as `split` does."""
        if count > 1000:
            raise UserError("There may be at most 1,000 folds.")
        shares = {f"fold{n + 1}": 1.0 for n in range(count)}
        return self.split(shares, records, seed=seed, confirmed_only=confirmed_only, strata=strata)

    def repair(self, splits: Splits, *, confirmed_only: bool = False) -> dict[Record, str]:
        """Ends the leaks in a split by moving as few records as can be."""
        assignments = _assignments(splits)
        families = self._families((record for record, _ in assignments), confirmed_only)
        return dealing.repair(families, assignments)

    def training_cases(self) -> list[Record]:
        """Lists the records in the `imagesTr` folders of nnU-Net or Decathlon datasets."""
        held = select(RecordRow.dataset, RecordRow.subject).select_from(SourceRow).join(RecordRow)
        with self._workspace.db() as db:
            rows = db.execute(held.where(SourceRow.label.contains("/imagesTr")))
            return sorted({Record(dataset, subject) for dataset, subject in rows if subject})

    def _families(self, records: Iterable[Named], confirmed_only: bool) -> list[list[Record]]:
        with self._workspace.db() as db:
            families = Linkage(db).inseparable(undecided=not confirmed_only, relatives=True)
        members = defaultdict(list)
        for record in sorted(set(map(_record, records))):
            members[id(families[record])].append(record)
        return list(members.values())


def audit(
    *sources: Location,
    workspace: Location = "workspace",
    pattern: str = "",
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    config: Location | None = None,
    progress: bool = True,
) -> Archive:
    """Does what `dejascan audit` does, and returns the results as an `Archive`."""
    from .audit import audit as run  # slow to import

    if not (paths := list(map(Path, sources))):
        raise UserError("Name at least one folder, archive, file or manifest to audit.")
    check_audit_paths(paths)
    include, exclude = ([p] if isinstance(p, str) else p for p in (include, exclude))
    patterns, settings = Patterns(include, exclude, pattern), Path(config) if config else None
    with progress_bars() if progress else nullcontext(silently) as show:
        summary = run(Workspace(Path(workspace), settings, create=True), paths, patterns, show)
    for line in summary.lines() if progress else ():
        print(line)
    return Archive(Path(workspace), settings)


def compare(a: Any, b: Any, *, spacing: Sequence[float] | None = None) -> "Outcome":
    """Does what `dejascan compare` does. Each scan is a path, a nibabel image or an array.

    An array's axes point right, forward and up, and `spacing` gives its voxels' size in mm. The
    result has a `verdict`, a `score`, a `reason` and a `picture`.
    """
    from .compare import as_path
    from .compare import compare as run

    with tempfile.TemporaryDirectory() as scratch:
        paths = [as_path(scan, spacing, Path(scratch, name)) for name, scan in (("a", a), ("b", b))]
        return run(*paths, pictured=True)


def _assignments(splits: Splits) -> list[Assignment]:
    given = splits.items() if isinstance(splits, Mapping) else splits
    return sorted({(_record(named), split) for named, split in given})


def _record(named: Named) -> Record:
    names = (named.dataset, named.subject) if isinstance(named, Record) else named
    if not (isinstance(names, tuple) and len(names) == 2):
        raise UserError(f"{named!r} is neither a Record nor a (dataset, subject) tuple.")
    return Record(*map(str, names))


def read_splits(path: str | Path) -> list[Assignment]:
    """Reads a table with the columns dataset, subject and split. Splits are put in lower case."""
    rows = read_table(Path(path), ("dataset", "subject", "split"))
    return [(Record(row["dataset"], row["subject"]), row["split"].lower()) for _, row in rows]

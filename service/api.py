"""The Python API for research teams: groups, leakage and leak-free splits."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import select

from dejascan.adapters.db.schema import RecordRow, ScanRow, SourceRow
from dejascan.adapters.db.values import JobState
from dejascan.adapters.errors import UserError
from dejascan.adapters.formats.csv_files import read_table
from dejascan.models.types import Record, Status

from .cases.groups import Group, Linkage
from .review.accounts import OWNER
from .review.records import VisitView, find_visits
from .workspace import Workspace

__all__ = ["Archive", "Group", "Leak", "Leakage", "Record", "UserError", "read_splits"]

Assignment = tuple[Record, str]
Named = Record | tuple[str, str]  # its dataset and subject


@dataclass(frozen=True)
class Leak:
    """One person, or one family, on more than one side."""

    members: list[Assignment]
    relatives_only: bool


@dataclass(frozen=True)
class Leakage:
    leaks: list[Leak]
    unchecked: list[Record]  # listed, but with no checked scan: nothing is known of them
    partly_checked: list[Record]  # with a checked scan, and also one that failed or still waits


class Archive:
    """A workspace that `audit` or `serve` has filled. Each call reads its current state."""

    def __init__(self, workspace: str | Path, config: str | Path | None = None) -> None:
        self._workspace = Workspace(Path(workspace), Path(config) if config else None)

    def records(self) -> list[Record]:
        """Lists the records that have scans, checked or not."""
        return sorted(self._statuses())

    def groups(self) -> list[Group]:
        with self._workspace.db() as db:
            return Linkage(db).groups()

    def visits(self) -> list[VisitView]:
        """Lists every visit with its identity, each record's in order."""
        with self._workspace.db() as db:
            return find_visits(db, OWNER).visits

    def leakage(
        self,
        splits: Mapping[Any, str] | Iterable[tuple[Named, str]],
        *,
        confirmed_only: bool = False,
    ) -> Leakage:
        """Finds the people who are in more than one split, and the records that were not checked.

        Undecided and Maybe cases count as links, unless `confirmed_only`.
        """
        given = splits.items() if isinstance(splits, Mapping) else splits
        assignments = sorted({(_record(named), split) for named, split in given})
        with self._workspace.db() as db:
            linkage = Linkage(db)
            people = linkage.inseparable(undecided=not confirmed_only, relatives=False)
            families = linkage.inseparable(undecided=not confirmed_only, relatives=True)
        by_family: dict[int, list[Assignment]] = defaultdict(list)
        for record, split in assignments:
            by_family[id(families[record])].append((record, split))
        leaks = []
        for members in by_family.values():
            if len({split for _, split in members}) > 1:
                placed = {(id(people[record]), split) for record, split in members}
                each_on_one_side = len(placed) == len({person for person, _ in placed})
                leaks.append(Leak(members, relatives_only=each_on_one_side))
        return Leakage(leaks, *self._gaps(record for record, _ in assignments))

    def split(
        self,
        shares: Mapping[str, float],
        records: Iterable[Named] | None = None,
        *,
        seed: int = 0,
        confirmed_only: bool = False,
    ) -> dict[Record, str]:
        """Deals records out in about these shares, keeping people and relatives together."""
        if len(shares) < 2 or not all(0 < share < float("inf") for share in shares.values()):
            raise UserError("Name at least two splits, each with a share above 0.")
        with self._workspace.db() as db:
            families = Linkage(db).inseparable(undecided=not confirmed_only, relatives=True)
        by_family = defaultdict(list)
        for record in sorted(set(self.records() if records is None else map(_record, records))):
            by_family[id(families[record])].append(record)
        if len(by_family) < len(shares):
            raise UserError(f"{len(by_family)} people cannot fill {len(shares)} splits.")

        def shuffled(family: list[Record]) -> bytes:
            return hashlib.sha256(
                repr((seed, family[0].dataset, family[0].subject)).encode()
            ).digest()

        sizes = dict.fromkeys(shares, 0)
        dealt: dict[Record, str] = {}
        for family in sorted(
            by_family.values(), key=lambda family: (-len(family), shuffled(family))
        ):
            emptiest = min(shares, key=lambda name: (sizes[name] / shares[name], -shares[name]))
            sizes[emptiest] += len(family)
            dealt |= dict.fromkeys(family, emptiest)
        return dict(sorted(dealt.items()))

    def folds(
        self,
        count: int,
        records: Iterable[Named] | None = None,
        *,
        seed: int = 0,
        confirmed_only: bool = False,
    ) -> dict[Record, str]:
        """Deals records into equal folds named `fold1`, `fold2` and so on, as `split` does."""
        if count > 1000:
            raise UserError("There may be at most 1,000 folds.")
        shares = {f"fold{n + 1}": 1.0 for n in range(count)}
        return self.split(shares, records, seed=seed, confirmed_only=confirmed_only)

    def _gaps(self, records: Iterable[Record]) -> tuple[list[Record], list[Record]]:
        statuses, listed = self._statuses(), sorted(set(records))
        unchecked = [record for record in listed if Status.CHECKED not in statuses.get(record, ())]
        mixed = [
            record for record in listed if len(statuses.get(record, set()) - {Status.SKIPPED}) > 1
        ]
        return unchecked, [record for record in mixed if Status.CHECKED in statuses[record]]

    def _statuses(self) -> dict[Record, set[Status]]:
        found = defaultdict(set)
        names = RecordRow.dataset, RecordRow.subject
        with self._workspace.db() as db:
            scans = select(*names, ScanRow.status).join(ScanRow.record).distinct()
            for dataset, subject, status in db.execute(scans):
                found[Record(dataset, subject)].add(status)
            unread = (
                select(*names).join(SourceRow.record).where(SourceRow.job_state == JobState.WAITING)
            )
            for dataset, subject in db.execute(unread):
                found[Record(dataset, subject)].add(Status.PENDING)
        return {
            r: statuses
            for r, statuses in found.items()
            if r.subject and statuses != {Status.SKIPPED}
        }


def _record(named: Named) -> Record:
    names = (named.dataset, named.subject) if isinstance(named, Record) else named
    if not (isinstance(names, tuple) and len(names) == 2):
        raise UserError(f"{named!r} is neither a Record nor a (dataset, subject) tuple.")
    return Record(*map(str, names))


def read_splits(path: str | Path) -> list[Assignment]:
    """Reads a CSV with the columns dataset, subject and split. Splits are put in lower case."""
    rows = read_table(Path(path), ("dataset", "subject", "split"))
    return [(Record(row["dataset"], row["subject"]), row["split"].lower()) for _, row in rows]

"""Scans that are linked through pairs, and the records that they are filed under."""

from collections.abc import Hashable, Iterable

from sqlalchemy import select
from sqlalchemy.orm import Session, aliased

from dejascan.adapters.db.engine import in_parts
from dejascan.adapters.db.schema import PairRow, ScanRow

# More records than anyone's IDs: a phantom, a template, or a volunteer for scanner tests.
CROWD = 20


class DisjointSets[T: Hashable]:
    """Union-find. Importing SciPy's would add a third to the start-up of every command."""

    def __init__(self) -> None:
        self._members: dict[T, set[T]] = {}

    def __getitem__(self, item: T) -> set[T]:
        """The set itself, so that `is` tells whether two items are joined."""
        return self._members.setdefault(item, {item})

    def join(self, a: T, b: T) -> None:
        small, large = sorted((self[a], self[b]), key=len)
        if small is not large:
            large |= small
            self._members.update(dict.fromkeys(small, large))

    def all(self) -> list[set[T]]:
        return list({id(members): members for members in self._members.values()}.values())


class Components:
    def __init__(self) -> None:
        self._sets: DisjointSets[int] = DisjointSets()
        self._record_of: dict[int, int] = {}
        self._counted: dict[int, tuple[int, int]] = {}
        self._loaded: set[int] = set()

    def load(self, db: Session, scan_ids: Iterable[int]) -> None:
        """Links the stored pairs between records that can be reached from these scans."""
        a, b = aliased(ScanRow), aliased(ScanRow)
        pairs = select(a.id, a.record_id, b.id, b.record_id).select_from(PairRow)
        pairs = pairs.join(a, PairRow.a).join(b, PairRow.b).where(a.record_id != b.record_id)
        new = set(scan_ids)
        while new := new - self._loaded:
            self._loaded |= new
            for part in in_parts(list(new)):
                for pair in db.execute(
                    pairs.where(PairRow.a_id.in_(part) | PairRow.b_id.in_(part))
                ):
                    self.link(*pair)
                    new.update(pair[::2])

    def link(self, a: int, record_a: int, b: int, record_b: int) -> None:
        self._record_of |= {a: record_a, b: record_b}
        self._sets.join(a, b)

    def scans(self, scan: int) -> set[int]:
        return self._sets[scan]

    def records(self, scan: int) -> int:
        """How many records the scan's cluster spans."""
        members = self._sets[scan]
        key = next(iter(members))
        if self._counted.get(key, (0, 0))[0] != len(members):
            self._counted[key] = len(members), len({self._record_of.get(n) for n in members})
        return self._counted[key][1]

    def in_one_crowd(self, a: int, b: int) -> bool:
        return self._sets[a] is self._sets[b] and self.records(a) > CROWD

"""Which visits of a mixed record do not belong there, and whose they seem to be."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from sqlalchemy.orm import Session

from dejascan.adapters.db.engine import in_parts
from dejascan.adapters.db.schema import ScanRow
from dejascan.adapters.db.values import Stray

from ..store.pairs import Pair, strongest_first
from ..store.scans import COMPARABLE, Scan, load_scans
from .components import DisjointSets

Party = set[Scan]  # a record's scans that are taken for one person's


def find_strays(
    db: Session, mixed: Mapping[int, Sequence[Pair]], matches: Iterable[Pair]
) -> dict[int, Stray]:
    """For each mixed record, from its own pairs and the `matches` between records.

    The record belongs to the person with the most visits. Among equals, it belongs to the only one
    who has no other record.
    """
    members = defaultdict(list)
    for part in in_parts(list(mixed)):
        for scan in load_scans(db, COMPARABLE, ScanRow.record_id.in_(part)):
            members[scan.record_id].append(scan)
    parties = {record: _parties(members[record], pairs) for record, pairs in mixed.items()}
    leaders = {record: _largest(own) for record, own in parties.items()}
    doubtful = {
        scan.id
        for record, own in parties.items()
        for party in own
        if leaders[record] != [party]
        for scan in party
    }
    owners: dict[int, int] = {}
    for pair in strongest_first(
        p for p in matches if p.a.record_id in mixed or p.b.record_id in mixed
    ):
        for own, other in (pair.scans, pair.scans[::-1]):
            if other.id not in doubtful:
                owners.setdefault(own.id, other.record_id)
    return {record: _stray(own, leaders[record], owners) for record, own in parties.items()}


def _parties(scans: Sequence[Scan], mixed: Sequence[Pair]) -> list[Party]:
    """Those that the pairs set apart. A visit stays whole, unless a visit itself is mixed."""
    by_visit = all(pair.a.session != pair.b.session for pair in mixed)
    for whole_visits in (by_visit, False):
        sets: DisjointSets[Scan] = DisjointSets()
        firsts: dict[int | str, Scan] = {}
        for scan in scans:
            for shared in filter(None, (scan.person, whole_visits and scan.session)):
                sets.join(scan, firsts.setdefault(shared, scan))
        if all(sets[pair.a] is not sets[pair.b] for pair in mixed):
            break
    return list({id(sets[scan]): sets[scan] for pair in mixed for scan in pair.scans}.values())


def _largest(parties: list[Party]) -> list[Party]:
    """By their visits or, where they all lie in the same visits, by their acquisitions."""
    visits = [{scan.session for scan in party} for party in parties]
    sizes = [len(own) for own in visits]
    if all(own == visits[0] for own in visits):
        sizes = [len({scan.ranks for scan in party}) for party in parties]
    return [party for party, size in zip(parties, sizes, strict=True) if size == max(sizes)]


def _stray(parties: list[Party], leaders: list[Party], owners: Mapping[int, int]) -> Stray:
    if len(leaders) > 1:
        leaders = [party for party in leaders if not any(scan.id in owners for scan in party)]
    certain = len(leaders) == 1 < len(parties)
    ids = {scan.id for party in parties if not certain or party != leaders[0] for scan in party}
    owner = next((record for n, record in owners.items() if certain and n in ids), None)
    return Stray(tuple(sorted(ids)), owner, certain)

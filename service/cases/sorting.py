"""Which case each pair belongs to, and what that case asks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import FEW_RECORDS, CaseRow
from dejascan.adapters.db.values import CaseKey, Scope, Stray
from dejascan.models.types import REJECTED, CaseStatus, Kind, Topic

from ..store.pairs import Pair, strongest_first
from .components import Components
from .known_links import KnownLinks
from .strays import find_strays

Cases = Mapping[CaseKey, CaseRow]


def sort_pairs(
    db: Session, pairs: Sequence[Pair], cases: Cases
) -> tuple[dict[CaseKey, list[Pair]], dict[CaseKey, Stray]]:
    """Sorts pairs by their case, and finds the stray scans of each mixed record.

    A repeat inside one visit gets no case, nor does a pair that a known link explains.
    """
    known, components = KnownLinks(db), Components()
    for a, b in (pair.scans for pair in pairs if not pair.within_record):
        components.link(a.id, a.record_id, b.id, b.record_id)
    between = [p for p in pairs if not p.within_record and not known.explain(p)]
    mixed = defaultdict(list)
    for pair in pairs:
        if pair.kind is Kind.MIXED_RECORD:
            mixed[pair.a.record_id].append(pair)
    matches = (p for p in between if not (p.only_uids_clash or _rejected(cases, _records_key(p))))
    strays = {
        CaseKey(Scope.MIXED, (record,)): stray
        for record, stray in find_strays(db, mixed, matches).items()
    }
    homes = {
        scan: key
        for key, stray in strays.items()
        if stray.owner and not _rejected(cases, key)
        for scan in stray.scans
    }
    gathered: dict[CaseKey, list[Pair]] = defaultdict(list)
    crowds: dict[int, list[Pair]] = defaultdict(list)
    listed = {pair.ids for pair in between}
    for pair in pairs:
        if pair.kind is Kind.MIXED_RECORD or pair.repeats_a_visit:
            scope = Scope.MIXED if pair.kind is Kind.MIXED_RECORD else Scope.VISITS
            gathered[CaseKey(scope, (pair.a.record_id,))].append(pair)
        elif pair.ids in listed:
            own = cases.get(key := _records_key(pair))
            home = homes.get(pair.a.id) or homes.get(pair.b.id)
            many = components.records(pair.a.id) > (FEW_RECORDS if pair.shows_anatomy else 2)
            if home and not pair.only_uids_clash and _may_join(pair, own, cases.get(home)):
                gathered[home].append(pair)
            elif many and not (own and own.answer):
                crowds[id(components.scans(pair.a.id))].append(pair)
            else:
                gathered[key].append(pair)
    crowd_keys = {case.id: key for key, case in cases.items() if key.scope is Scope.CROWD}
    for crowd in crowds.values():
        earlier = sorted({pair.case_id for pair in crowd if pair.case_id in crowd_keys})
        free = (crowd_keys[n] for n in earlier if n and crowd_keys[n] not in gathered)
        gathered[next(free, CaseKey(Scope.CROWD, (min(pair.a.id for pair in crowd),)))] += crowd
    return gathered, strays


def topic_of(scope: Scope, pairs: Sequence[Pair], stray: Stray | None) -> Topic:
    if scope is Scope.VISITS:
        return Topic.REPEATED_VISIT
    if scope is Scope.MIXED:
        return Topic.MISFILED_VISIT if stray and stray.certain else Topic.MIXED_RECORD
    resent = {scan.visit for pair in pairs if pair.resent for scan in pair.scans}
    if scope is Scope.RECORDS and all(p.a.visit in resent or p.b.visit in resent for p in pairs):
        return Topic.CORRECTED_ID
    strongest = strongest_first(pairs)[0]
    if strongest.kind is Kind.UID_CLASH and not strongest.only_uids_clash:
        return Topic.COPY if strongest.one_acquisition else Topic.SAME_PERSON
    return Topic(strongest.kind)


def _records_key(pair: Pair) -> CaseKey:
    return CaseKey(Scope.RECORDS, tuple(sorted((pair.a.record_id, pair.b.record_id))))


def _rejected(cases: Cases, key: CaseKey) -> bool:
    return key in cases and cases[key].status in REJECTED


def _may_join(pair: Pair, own: CaseRow | None, mixed: CaseRow | None) -> bool:
    """Whether a stray scan's pair can go to the mixed record's case without undoing an answer."""
    if not own or own.status is CaseStatus.RESOLVED:
        return True
    decided_apart = mixed and mixed.answer and pair.case_id == own.id
    return pair.ids not in own.answered_on.pairs and not decided_apart

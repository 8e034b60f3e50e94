"""Each scan's and visit's identity: what the rest of its record says of whom it shows."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session, aliased

from dejascan.adapters.db.schema import (
    CaseRow,
    ComparisonRow,
    FingerprintRow,
    PairRow,
    RecordRow,
    ScanRow,
)
from dejascan.models.decision import Judgement, judge
from dejascan.models.thresholds import SHIPPED
from dejascan.models.types import CaseStatus, IdentityStatus, Kind, Record, Status

from ..store.pairs import Pair, load_pairs
from ..store.scans import on_two_occasions
from .components import DisjointSets


class Judged(NamedTuple):
    identity: IdentityStatus
    reason: str


def _unknown(reason: str) -> Judged:
    return Judged(IdentityStatus.CANNOT_TELL, reason)


NOT_CHECKED = _unknown("it was not checked")
_WAITING = _unknown("it waits to be checked")
_ALONE = Judged(IdentityStatus.NO_REFERENCE, "the record has no other visit")
_MATCHES = Judged(IdentityStatus.VERIFIED, "it shows the same person as another visit")
_STRAY = Judged(IdentityStatus.MISMATCH, "it shows another person than the rest of the record")
_MIXED = Judged(IdentityStatus.MISMATCH, "the record shows two people, and either may be its own")
_REPEAT = _unknown("it repeats an acquisition of another visit")
_REPEATED = _unknown("another visit only repeats its acquisition")
_ONLY_STRAYS = _unknown("the only other visit that can be compared seems to be misfiled")
_NO_PERSON = _unknown("no person can be made out in it")
_NOTHING_ALIKE = _unknown("no other visit shows the same anatomy in a way that can be compared")
_DOUBTS = {
    Judgement.INCONCLUSIVE: _unknown("it is neither like nor unlike the other visits enough"),
    Judgement.POOR_QUALITY: _unknown(
        "it matches no other visit, but the scans are too poor to be sure"
    ),
    Judgement.TOO_LITTLE_IN_COMMON: _unknown("it shares too little anatomy with the other visits"),
}
_RANKS = {identity: rank for rank, identity in enumerate(IdentityStatus)}

_SCANS = (
    select(
        *(ScanRow.id, ScanRow.record_id, RecordRow.dataset, RecordRow.subject, ScanRow.session),
        *(ScanRow.study_uid, ScanRow.status, ScanRow.person, FingerprintRow.anatomy),
        func.coalesce(ScanRow.attributes["date"].as_string(), "").label("date"),
    )
    .join(ScanRow.record)
    .outerjoin(ScanRow.fingerprint)
    .where(ScanRow.status != Status.SKIPPED)
    .order_by(ScanRow.record_id, ScanRow.id)
)


@dataclass(frozen=True)
class Visit:
    record_id: int
    record: Record
    session: str
    date: str
    scans: dict[int, Judged]  # without the skipped ones

    @property
    def judged(self) -> Judged:
        """The most telling of its scans. A repeated acquisition outweighs a match."""
        own = list(self.scans.values())
        best = min(own, key=lambda one: (_RANKS[one.identity], one in (_NO_PERSON, _NOTHING_ALIKE)))
        return _REPEAT if _REPEAT in own and best.identity is not IdentityStatus.MISMATCH else best


@dataclass
class _Evidence:
    """What is known within one record."""

    pairs: list[Pair] = field(default_factory=list)
    doubts: dict[int, set[Judgement]] = field(default_factory=lambda: defaultdict(set))


def load_visits(db: Session, *which: ColumnElement[bool]) -> list[Visit]:
    """The visits of the records that meet the conditions, each record's in order of date."""
    evidence, visits = _evidence(db, *which), []
    case_ids = {pair.case_id for own in evidence.values() for pair in own.pairs}
    cases = {n: case for n in case_ids if n and (case := db.get(CaseRow, n))}
    rows = db.connection().execute(_SCANS.where(*which))
    for record_id, members in itertools.groupby(rows, lambda scan: scan.record_id):
        scans = list(members)
        judged = dict(_judge(scans, evidence.get(record_id) or _Evidence(), cases))
        sessions = defaultdict(list)
        for scan in scans:
            sessions[scan.session].append(scan)
        record = Record(scans[0].dataset, scans[0].subject)
        own = [
            Visit(
                record_id,
                record,
                name,
                max(s.date for s in held),
                {s.id: judged[s.id] for s in held},
            )
            for name, held in sessions.items()
        ]
        visits += sorted(own, key=lambda visit: visit.date) if all(v.date for v in own) else own
    return visits


def _evidence(db: Session, *which: ColumnElement[bool]) -> dict[int, _Evidence]:
    found: dict[int, _Evidence] = defaultdict(_Evidence)
    other = aliased(ScanRow)
    within = select().select_from(ScanRow).join(ScanRow.record).where(*which)
    within = within.join(ComparisonRow, ComparisonRow.a_id == ScanRow.id)
    within = within.join(other, other.id == ComparisonRow.b_id)
    within = within.where(other.record_id == ScanRow.record_id)
    for pair in load_pairs(db, PairRow.a_id.in_(within.add_columns(ScanRow.id))):
        if pair.within_record:
            found[pair.a.record_id].pairs.append(pair)
    compared = within.add_columns(ScanRow.record_id, ScanRow.id, other.id, ComparisonRow.evidence)
    for record_id, a, b, measured in db.execute(compared.where(other.session != ScanRow.session)):
        for scan_id in (a, b) if measured.identity else ():
            found[record_id].doubts[scan_id].add(judge(measured.identity, SHIPPED))
    return found


def _judge(
    scans: Sequence[Any], known: _Evidence, cases: dict[int, CaseRow]
) -> Iterator[tuple[int, Judged]]:
    people: DisjointSets[int] = DisjointSets()
    for scan in scans:
        people.join(scan.id, -(scan.person or scan.id))
    settled: dict[int, Judged] = {}
    repeated: set[str] = set()
    beside_strays: set[int] = set()
    for pair in known.pairs:
        case = cases.get(pair.case_id or 0)
        status = case.status if case else CaseStatus.OPEN
        if status is CaseStatus.NOT_A_PERSON:
            settled |= dict.fromkeys(pair.ids, _NO_PERSON)
        elif status is CaseStatus.NO and pair.kind is Kind.MIXED_RECORD:
            people.join(*pair.ids)
        elif pair.kind is Kind.MIXED_RECORD:
            stray = case and case.stray
            beside_strays.update(pair.ids)
            ids = stray.scans if stray else pair.ids
            settled |= dict.fromkeys(ids, _STRAY if stray and stray.certain else _MIXED)
        elif pair.repeats_a_visit and status is not CaseStatus.NO:
            repeated.add(pair.a.session)
            settled.setdefault(pair.b.id, _REPEAT)
    copies = {scan.session for scan in scans if settled.get(scan.id) is _REPEAT}
    for scan in scans:
        others = [other for other in scans if other.session != scan.session]
        own = people[scan.id]
        if scan.status is not Status.CHECKED:
            verdict = _WAITING if scan.status is Status.PENDING else NOT_CHECKED
        elif scan.id in settled:
            verdict = settled[scan.id]
        elif not others:
            verdict = _ALONE
        elif scan.anatomy is False:
            verdict = _NO_PERSON
        elif any(
            o.id in own and o.session not in copies and on_two_occasions(scan, o) for o in others
        ):
            verdict = _MATCHES
        elif scan.session in repeated:
            verdict = _REPEATED
        elif own & beside_strays:
            verdict = _ONLY_STRAYS
        else:
            doubts = known.doubts.get(scan.id, ())
            verdict = next((_DOUBTS[why] for why in _DOUBTS if why in doubts), _NOTHING_ALIKE)
        yield scan.id, verdict

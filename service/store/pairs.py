"""The owner of pairs. Whatever changes one also marks the cases as stale."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    String,
    cast,
    delete,
    insert,
    or_,
    select,
    tuple_,
    union,
    update,
)
from sqlalchemy.orm import Session

from dejascan.adapters.db.columns import adapter
from dejascan.adapters.db.engine import in_parts
from dejascan.adapters.db.schema import ComparisonRow, PairRow, ScanRow
from dejascan.models.decision import Basis, Verdict
from dejascan.models.evidence import Evidence
from dejascan.models.types import Kind, Level, Matcher

from .cases import mark_stale
from .scans import Scan, load_scans, on_two_occasions

ScanIds = tuple[int, int]  # the lower first

_IDS = tuple_(PairRow.a_id, PairRow.b_id)
_COMPARISON = (ComparisonRow.a_id == PairRow.a_id) & (ComparisonRow.b_id == PairRow.b_id)


class Pair(NamedTuple):
    a: Scan
    b: Scan
    kind: Kind
    score: float
    basis: Basis
    case_id: int | None
    # As JSON, since most readers of many pairs need neither.
    stored_matchers: str
    stored_evidence: str

    @property
    def matchers(self) -> tuple[Matcher, ...]:
        return adapter(tuple[Matcher, ...]).validate_json(self.stored_matchers)

    @property
    def evidence(self) -> Evidence:
        return adapter(Evidence).validate_json(self.stored_evidence)

    @property
    def scans(self) -> tuple[Scan, Scan]:
        return self.a, self.b

    @property
    def ids(self) -> tuple[int, int]:
        return self.a.id, self.b.id

    @property
    def level(self) -> Level:
        a, b = self.scans
        return Level.of(a.dataset == b.dataset, a.record_id == b.record_id, a.session == b.session)

    @property
    def within_record(self) -> bool:
        return self.a.record_id == self.b.record_id

    @property
    def one_acquisition(self) -> bool:
        return self.kind is Kind.COPY or self.basis in (Basis.DIGEST, Basis.NOISE)

    @property
    def repeats_a_visit(self) -> bool:
        return self.within_record and self.one_acquisition and on_two_occasions(*self.scans)

    @property
    def only_uids_clash(self) -> bool:
        """Whether the voxels do not match, so that the pair says nothing of who is shown."""
        return self.kind is Kind.UID_CLASH and self.basis is Basis.UIDS

    @property
    def resent(self) -> bool:
        """Whether the same instances came again under another PatientID of their dataset."""
        a, b = self.scans
        if (a.dataset, a.study_uid) != (b.dataset, b.study_uid) or a.patient_id == b.patient_id:
            return False
        return bool((uids := self.evidence.uids) and uids.same_pixels)

    @property
    def shows_anatomy(self) -> bool:
        """Whether either scan looks like a person, or could not be judged."""
        return any(scan.anatomy or not scan.measured for scan in self.scans)


def load_pairs(db: Session, *which: ColumnElement[bool]) -> list[Pair]:
    """Loads pairs with their scans, in the order in which they became possible."""
    query = select(
        *(PairRow.a_id, PairRow.b_id, PairRow.kind, PairRow.score, PairRow.basis, PairRow.case_id),
        *(cast(ComparisonRow.matchers, String), cast(ComparisonRow.evidence, String)),
    ).join(ComparisonRow, _COMPARISON)
    rows: Sequence[Any] = (
        db.connection().execute(query.where(*which).order_by(PairRow.b_id, PairRow.a_id)).all()
    )
    paired = union(*(select(side).where(*which) for side in (PairRow.a_id, PairRow.b_id)))
    scans = {scan.id: scan for scan in load_scans(db, ScanRow.id.in_(paired))}
    # The pipeline may have dropped a pair between the two queries.
    return [Pair(scans[a], scans[b], *rest) for a, b, *rest in rows if a in scans and b in scans]


def pair_between(db: Session, a_id: int, b_id: int) -> Pair | None:
    return next(iter(load_pairs(db, PairRow.a_id == a_id, PairRow.b_id == b_id)), None)


def pairs_of(db: Session, case_id: int) -> list[Pair]:
    return strongest_first(load_pairs(db, PairRow.case_id == case_id))


# A mixed record's own pairs come before those that point to the stray visit's owner.
_CERTAINTY = {kind: rank for rank, kind in enumerate(Kind)} | {Kind.MIXED_RECORD: -1}


def strongest_first(pairs: Iterable[Pair]) -> list[Pair]:
    return sorted(
        pairs,
        key=lambda p: (not p.shows_anatomy, p.only_uids_clash, _CERTAINTY[p.kind], -p.score, p.ids),
    )


def store_verdicts(db: Session, verdicts: Mapping[ScanIds, Verdict | None]) -> None:
    """Makes, changes or removes each pair. One that stays keeps its case."""
    columns = select(PairRow.a_id, PairRow.b_id, PairRow.kind, PairRow.score, PairRow.basis)
    for part in in_parts(sorted(verdicts)):
        rows = db.execute(columns.where(PairRow.a_id.in_({a for a, _ in part})))
        stored = {(a, b): Verdict(kind, score, basis) for a, b, kind, score, basis in rows}
        changed = {ids: verdicts[ids] for ids in part if verdicts[ids] != stored.get(ids)}
        if gone := [ids for ids, verdict in changed.items() if not verdict]:
            db.execute(delete(PairRow).where(_IDS.in_(gone)))
        for statement, known in ((insert(PairRow), False), (update(PairRow), True)):
            if values := [
                {"a_id": a, "b_id": b, **vars(verdict)}
                for (a, b), verdict in changed.items()
                if verdict and ((a, b) in stored) is known
            ]:
                db.execute(statement, values)
        _mark_stale(db, {scan_id for ids in changed for scan_id in ids})


def file_pairs(db: Session, pairs: Iterable[Pair]) -> None:
    """Stores the case that each pair was gathered into."""
    if values := [{"a_id": p.a.id, "b_id": p.b.id, "case_id": p.case_id} for p in pairs]:
        db.execute(update(PairRow), values)


def remove_pairs(db: Session, scan_id: int) -> set[int]:
    """Removes the scan's pairs, and returns the scans that it was paired with."""
    own = delete(PairRow).where(or_(PairRow.a_id == scan_id, PairRow.b_id == scan_id))
    scans = {n for ids in db.execute(own.returning(PairRow.a_id, PairRow.b_id)) for n in ids}
    _mark_stale(db, scans | {scan_id})
    return scans - {scan_id}


def _mark_stale(db: Session, scan_ids: set[int]) -> None:
    for part in in_parts(list(scan_ids)):
        mark_stale(db, db.scalars(select(ScanRow.record_id).where(ScanRow.id.in_(part))).all())

"""Scans and pairs as plain values, which load many times faster than mapped rows."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, case, select, union
from sqlalchemy.orm import Session

from dejascan.adapters.schema import (
    FingerprintRow,
    Format,
    PairRow,
    RecordRow,
    ScanRow,
    SourceRow,
    Work,
)
from dejascan.models.words import Kind, Level, Record, Status

from .matching import Stored
from .workspace import Workspace

COMPARABLE: ColumnElement[bool] = ScanRow.ranks.is_not(None) & (ScanRow.status != Status.SKIPPED)


class Scan(NamedTuple):
    id: int
    record_id: int
    dataset: str
    subject: str
    session: str
    label: str
    sha256: str
    ranks: str
    derived: bool
    converted: str | None  # the NIfTI made from DICOM, while it is kept
    own_files: list[str] | None  # of a scan that came as NIfTI
    # The rest is None for a scan that is too thin for a fingerprint.
    fingerprint_id: int | None
    key: str | None
    measured: bool | None
    problem: str | None
    anatomy: bool | None
    well_measured: bool | None

    @property
    def record(self) -> Record:
        return Record(self.dataset, self.subject)

    def stored(self, workspace: Workspace) -> Stored:
        assert self.key
        original = self.own_files[0] if self.own_files else self.converted
        path = workspace.folder / original if original else None
        return Stored(workspace.fingerprints, self.key, path, self.sha256)


SCANS = (
    select(
        *(ScanRow.id, ScanRow.record_id, RecordRow.dataset, RecordRow.subject, ScanRow.session),
        *(SourceRow.label, ScanRow.sha256, ScanRow.ranks, ScanRow.derived, ScanRow.nifti),
        case((SourceRow.format == Format.NIFTI, SourceRow.files)),
        *(ScanRow.fingerprint_id, FingerprintRow.key, FingerprintRow.work == Work.DONE),
        *(FingerprintRow.problem, FingerprintRow.anatomy, FingerprintRow.well_measured),
    )
    .join(ScanRow.record)
    .join(ScanRow.source)
    .outerjoin(ScanRow.fingerprint)
)


def load_scans(db: Session, *which: ColumnElement[bool], most: int | None = None) -> list[Scan]:
    """Oldest first."""
    query = SCANS.where(*which).order_by(ScanRow.id).limit(most)
    return list(map(Scan._make, db.connection().execute(query)))


class Pair(NamedTuple):
    a: Scan
    b: Scan
    kind: Kind
    score: float
    evidence: str
    routes: str
    case_id: int | None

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
    def shows_anatomy(self) -> bool:
        """A scan that could not be judged gets the benefit of the doubt."""
        return any(scan.anatomy or not scan.measured for scan in self.scans)


def load_pairs(db: Session, *which: ColumnElement[bool]) -> list[Pair]:
    """In the order in which they became possible."""
    query = select(
        *(PairRow.a_id, PairRow.b_id, PairRow.kind, PairRow.score),
        *(PairRow.evidence, PairRow.routes, PairRow.case_id),
    )
    rows: Sequence[Any] = (
        db.connection().execute(query.where(*which).order_by(PairRow.b_id, PairRow.a_id)).all()
    )
    paired = union(*(select(side).where(*which) for side in (PairRow.a_id, PairRow.b_id)))
    scans = {scan.id: scan for scan in load_scans(db, ScanRow.id.in_(paired))}
    # The pipeline may have dropped a pair between the two queries.
    return [Pair(scans[a], scans[b], *rest) for a, b, *rest in rows if a in scans and b in scans]


def pairs_of(db: Session, case_id: int) -> list[Pair]:
    return strongest_first(load_pairs(db, PairRow.case_id == case_id))


_CERTAINTY = {kind: rank for rank, kind in enumerate(Kind)}


def strongest_first(pairs: Iterable[Pair]) -> list[Pair]:
    return sorted(pairs, key=lambda p: (not p.shows_anatomy, _CERTAINTY[p.kind], -p.score, p.ids))

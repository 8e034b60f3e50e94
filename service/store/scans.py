"""The owner of scans' statuses. It loads scans as plain values, which is many times faster."""

from enum import Enum, auto
from typing import NamedTuple, Protocol

from sqlalchemy import ColumnElement, case, exists, func, select, update
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import FingerprintRow, RecordRow, ScanRow, SignatureRow, SourceRow
from dejascan.adapters.db.values import JobState
from dejascan.models.methods import METHODS
from dejascan.models.types import Format, Record, Status

from ..workers.scan_files import ScanFiles
from ..workspace import Workspace
from .cases import mark_stale
from .transitions import StateMachine


class ScanEvent(Enum):
    READ = auto()
    FOUND_REDUNDANT = auto()
    CHECKED = auto()
    CHECK_AGAIN = auto()


SCAN_STATES = StateMachine(
    ScanRow.status,
    {
        ScanEvent.READ: (list(Status), [Status.PENDING, Status.SKIPPED, Status.FAILED]),
        ScanEvent.FOUND_REDUNDANT: ([Status.PENDING], [Status.SKIPPED]),
        ScanEvent.CHECKED: ([Status.PENDING], [Status.CHECKED, Status.FAILED]),
        ScanEvent.CHECK_AGAIN: ([Status.CHECKED], [Status.PENDING]),
    },
)

PENDING = ScanRow.status == Status.PENDING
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
    content: str
    person: int | None
    study_uid: str
    patient_id: str
    derived: bool
    modality: str
    converted: str | None  # the NIfTI made from DICOM, while it is kept
    own_files: list[str] | None  # of a scan that came as NIfTI: its one file
    # The rest is None for a scan that is too thin for a fingerprint.
    fingerprint_id: int | None
    key: str | None
    measured: bool | None
    problem: str | None
    anatomy: bool | None
    well_measured: bool | None

    def __hash__(self) -> int:
        return self.id

    @property
    def record(self) -> Record:
        return Record(self.dataset, self.subject)

    @property
    def visit(self) -> tuple[int, str]:
        return self.record_id, self.session

    def files(self, workspace: Workspace) -> ScanFiles:
        assert self.key
        original = self.own_files[0] if self.own_files else self.converted
        path = workspace.folder / original if original else None
        return ScanFiles(workspace.fingerprints, self.key, path, self.sha256, self.modality)


class Filed(Protocol):
    @property
    def session(self) -> str: ...
    @property
    def study_uid(self) -> str: ...


def on_two_occasions(a: Filed, b: Filed) -> bool:
    """Whether two scans of a record are filed under different visits.

    A scan without a session may be from any visit, and a study may be known by its UID and a name.
    """
    one_study = a.study_uid == b.study_uid and a.study_uid in (a.session, b.session)
    return bool(a.session and b.session) and a.session != b.session and not one_study


_MODALITY = func.coalesce(ScanRow.attributes["modality"].as_string(), "")
SCANS = (
    select(
        *(ScanRow.id, ScanRow.record_id, RecordRow.dataset, RecordRow.subject, ScanRow.session),
        *(SourceRow.label, ScanRow.sha256, ScanRow.ranks, ScanRow.content, ScanRow.person),
        *(ScanRow.study_uid, SourceRow.patient_id, ScanRow.derived, _MODALITY),
        ScanRow.nifti,
        case((SourceRow.format == Format.FILE, SourceRow.files)),
        *(ScanRow.fingerprint_id, FingerprintRow.key, FingerprintRow.job_state == JobState.DONE),
        *(FingerprintRow.problem, FingerprintRow.anatomy, FingerprintRow.well_measured),
    )
    .join(ScanRow.record)
    .join(ScanRow.source)
    .outerjoin(ScanRow.fingerprint)
)


def load_scans(db: Session, *which: ColumnElement[bool], limit: int | None = None) -> list[Scan]:
    """Loads the scans that meet the conditions, oldest first."""
    query = SCANS.where(*which).order_by(ScanRow.id).limit(limit)
    return list(map(Scan._make, db.connection().execute(query)))


def has_signature(method: str) -> ColumnElement[bool]:
    """Which scans the identity method applies to."""
    own = SignatureRow.fingerprint_id == ScanRow.fingerprint_id
    return exists().where(own, SignatureRow.method == method).correlate(ScanRow)


MIN_KEYPOINTS = 12  # with fewer, a scan is not said to have had the keypoint check
_MEASURED = (ScanRow.status == Status.CHECKED) & (FingerprintRow.job_state == JobState.DONE)
# Which scans got each check. To be used on scans joined to their fingerprints.
CHECKS = {
    "exact": ScanRow.ranks.is_not(None) & ScanRow.status.in_((Status.CHECKED, Status.FAILED)),
    "copy_code": _MEASURED,
    "keypoints": _MEASURED & (FingerprintRow.keypoints >= MIN_KEYPOINTS),
    **{method.name: _MEASURED & has_signature(method.name) for method in METHODS},
    "mixed_record": _MEASURED & FingerprintRow.well_measured & ~ScanRow.irregular,
}


def move_scans(db: Session, which: ColumnElement[bool], record_id: int, **values: object) -> None:
    """Files scans under a record. They and the scans that they leave are checked again."""
    left = select(ScanRow.record_id).where(which)
    SCAN_STATES.fire(db, ScanEvent.CHECK_AGAIN, ScanRow.record_id.in_(left))
    db.execute(update(ScanRow).where(which).values(record_id=record_id, person=None, **values))
    mark_stale(db)

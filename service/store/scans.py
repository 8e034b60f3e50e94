"""The owner of scans' statuses. It loads scans as plain values, which is many times faster."""

from enum import Enum, auto
from typing import NamedTuple

from sqlalchemy import ColumnElement, case, exists, func, select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import FingerprintRow, RecordRow, ScanRow, SignatureRow, SourceRow
from dejascan.adapters.db.values import JobState
from dejascan.models.methods import METHODS
from dejascan.models.types import Format, Record, Status

from ..workers.scan_files import ScanFiles
from ..workspace import Workspace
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

    @property
    def record(self) -> Record:
        return Record(self.dataset, self.subject)

    def files(self, workspace: Workspace) -> ScanFiles:
        assert self.key
        original = self.own_files[0] if self.own_files else self.converted
        path = workspace.folder / original if original else None
        return ScanFiles(workspace.fingerprints, self.key, path, self.sha256, self.modality)


_MODALITY = func.coalesce(ScanRow.attributes["modality"].as_string(), "")
SCANS = (
    select(
        *(ScanRow.id, ScanRow.record_id, RecordRow.dataset, RecordRow.subject, ScanRow.session),
        *(SourceRow.label, ScanRow.sha256, ScanRow.ranks, ScanRow.derived, _MODALITY),
        ScanRow.nifti,
        case((SourceRow.format == Format.NIFTI, SourceRow.files)),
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

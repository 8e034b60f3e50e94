"""Scans as plain values, which load many times faster than mapped rows."""

from typing import NamedTuple

from sqlalchemy import ColumnElement, case, select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import FingerprintRow, JobState, RecordRow, ScanRow, SourceRow
from dejascan.models.types import Format, Record, Status

from ..workers.scan_files import ScanFiles
from ..workspace import Workspace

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

    def stored(self, workspace: Workspace) -> ScanFiles:
        assert self.key
        original = self.own_files[0] if self.own_files else self.converted
        path = workspace.folder / original if original else None
        return ScanFiles(workspace.fingerprints, self.key, path, self.sha256)


SCANS = (
    select(
        *(ScanRow.id, ScanRow.record_id, RecordRow.dataset, RecordRow.subject, ScanRow.session),
        *(SourceRow.label, ScanRow.sha256, ScanRow.ranks, ScanRow.derived, ScanRow.nifti),
        case((SourceRow.format == Format.NIFTI, SourceRow.files)),
        *(ScanRow.fingerprint_id, FingerprintRow.key, FingerprintRow.work == JobState.DONE),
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


MIN_KEYPOINTS = 12  # with fewer, a scan is not said to have had the keypoint check
_MEASURED = (ScanRow.status == Status.CHECKED) & (FingerprintRow.work == JobState.DONE)
# Which scans got each check. To be used on scans joined to their fingerprints.
CHECKS = {
    "exact": ScanRow.ranks.is_not(None) & ScanRow.status.in_((Status.CHECKED, Status.FAILED)),
    "copy_code": _MEASURED,
    "keypoints": _MEASURED & (FingerprintRow.keypoints >= MIN_KEYPOINTS),
    "head": _MEASURED & FingerprintRow.head_fit.is_not(None),
    "mixed_record": _MEASURED & FingerprintRow.well_measured & ~ScanRow.irregular,
}

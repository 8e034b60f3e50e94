"""The owner of fingerprints' rows, and of what the index is built from."""

from enum import Enum, auto

import numpy as np
from sqlalchemy import ColumnElement, delete, insert, select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import DescriptorsRow, FingerprintRow, ScanRow, SignatureRow
from dejascan.adapters.db.values import JobState
from dejascan.models.fingerprint import PREVIEW_VERSION, Features, Fingerprint
from dejascan.models.methods import METHODS

from .index import unlist_segments
from .scans import SCAN_STATES, ScanEvent
from .transitions import StateMachine

# The strongest of each set. Verification uses them all.
INDEXED_KEYPOINTS, INDEXED_HEADERLESS, INDEXED_ROUNDED = 160, 64, 48
_CAN_PROVE_DIFFERENT = {method.name for method in METHODS if method.can_prove_different}


class FingerprintEvent(Enum):
    SCAN_READ = auto()
    MEASURED = auto()
    OUTDATED = auto()


_STATES = StateMachine(
    FingerprintRow.job_state,
    {
        FingerprintEvent.SCAN_READ: ([JobState.WAITING, JobState.FAILED], [JobState.WAITING]),
        FingerprintEvent.MEASURED: ([JobState.WAITING], [JobState.DONE, JobState.FAILED]),
        FingerprintEvent.OUTDATED: (list(JobState), [JobState.WAITING]),
    },
)


def fingerprint_row(db: Session, key: str, code: bytes, versions: str) -> FingerprintRow:
    """Finds or makes the row. Unless it has been measured, it then waits to be."""
    known = select(FingerprintRow).filter_by(key=key).execution_options(populate_existing=True)
    row = db.scalar(known) or FingerprintRow(
        key=key, code=code, preview_version=PREVIEW_VERSION, versions=versions
    )
    if row.job_state is not JobState.DONE:
        _STATES.apply(row, FingerprintEvent.SCAN_READ)
    db.add(row)
    db.flush()
    return row


def store_measured(db: Session, key: str, result: Fingerprint | Exception) -> None:
    """Stores a measured fingerprint, or why it could not be measured."""
    own, event = FingerprintRow.key == key, FingerprintEvent.MEASURED
    if isinstance(result, Exception):
        _STATES.fire(db, event, own, to=JobState.FAILED, problem=str(result))
        return
    able = (s for name, s in result.signatures.items() if name in _CAN_PROVE_DIFFERENT)
    (number,) = _STATES.fire(
        db,
        event,
        own,
        to=JobState.DONE,
        problem="",
        keypoints=len(result.features.keypoints),
        well_measured=result.anatomy and any(signature.well_measured for signature in able),
        anatomy=result.anatomy,
    )
    descriptors = indexed_descriptors(result.features)
    db.connection().execute(insert(DescriptorsRow), {"id": number, "descriptors": descriptors})
    for method, signature in result.signatures.items():
        row = {
            "fingerprint_id": number,
            "method": method,
            "quality": signature.quality,
            "well_measured": signature.well_measured and result.anatomy,
            "embedding": signature.embedding.tobytes(),
            "indexed": None if signature.indexed is None else signature.indexed.tobytes(),
        }
        db.connection().execute(insert(SignatureRow), row)


def measure_again(db: Session, which: ColumnElement[bool], **values: object) -> None:
    """Has these fingerprints measured again, and their scans checked again."""
    outdated = select(FingerprintRow.id).where(which)
    SCAN_STATES.fire(db, ScanEvent.CHECK_AGAIN, ScanRow.fingerprint_id.in_(outdated))
    db.execute(delete(DescriptorsRow).where(DescriptorsRow.id.in_(outdated)))
    db.execute(delete(SignatureRow).where(SignatureRow.fingerprint_id.in_(outdated)))
    unlist_segments(db)
    _STATES.fire(db, FingerprintEvent.OUTDATED, which, to=None, **values)


def indexed_descriptors(features: Features) -> bytes:
    strongest = (
        features.keypoints.descriptors[:INDEXED_KEYPOINTS],
        features.headerless_keypoints.descriptors[:INDEXED_HEADERLESS],
        features.rounded_keypoints.descriptors[:INDEXED_ROUNDED],
    )
    return np.concatenate(strongest).tobytes()

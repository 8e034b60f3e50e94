"""Measures the previews that wait, after an upgrade or because their batch failed."""

from functools import partial

from sqlalchemy import select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import FingerprintRow
from dejascan.adapters.db.values import JobState

from ..store.fingerprints import store_measured
from ..workers.device import GPU_BATCH
from ..workers.jobs import run_together
from ..workers.measure import measure_stored
from ..workers.pool import Compute
from ..workers.progress import Progress
from ..workspace import Workspace


def measure_waiting(
    workspace: Workspace, db: Session, compute: Compute, progress: Progress
) -> None:
    waiting = select(FingerprintRow.key).filter_by(job_state=JobState.WAITING)
    if not (keys := db.scalars(waiting).all()):
        return
    device = workspace.settings.compute.device
    measure = partial(measure_stored, workspace.fingerprints, device, workspace.methods)
    together = compute.share(len(keys), GPU_BATCH)
    results = run_together(compute.workers, measure, zip(keys, keys, strict=True), together)
    for done, (key, result) in enumerate(results, 1):
        store_measured(db, key, result)
        db.commit()
        progress("Fingerprinting", done, len(keys))

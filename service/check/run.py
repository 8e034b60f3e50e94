"""The checking step: every pending scan against all others, a batch at a time."""

from collections.abc import Sequence
from concurrent.futures import Executor

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from dejascan.adapters.db.engine import CASES_STALE, fact, set_fact
from dejascan.adapters.db.schema import JobState, PairRow, ScanRow, SourceRow
from dejascan.models.types import Status

from ..cases.components import Components
from ..config.settings import CheckSettings
from ..store.scans import COMPARABLE, Scan, load_scans
from ..workers.progress import Progress
from ..workspace import Workspace
from .candidates import find_similar, search
from .exact import find_identical
from .found_pairs import Findings
from .index import LiveIndex
from .mixed_records import find_mixed
from .shared_uids import find_shared_uids
from .verifier import Comparer

BATCH = 1000  # an interrupted run repeats at most this many
_PENDING = ScanRow.status == Status.PENDING


def check_scans(
    workspace: Workspace, live: LiveIndex, workers: Executor, progress: Progress
) -> None:
    settings, comparer = workspace.settings.check, Comparer(workspace, workers)
    with workspace.db() as db:
        if db.scalar(select(SourceRow.id).filter_by(work=JobState.GONE).limit(1)):
            return  # a moved file would be flagged as a copy of itself
        _follow_settings(db, settings)
        if not settings.include_derived:
            _skip_reformats(db)
        if not (pending := db.scalars(select(ScanRow.fingerprint_id).where(_PENDING)).all()):
            return
        index = live.updated(db, set(filter(None, pending)), progress)
        components, done = Components(db), 0
        progress("Checking", done, len(pending))
        while scans := load_scans(db, _PENDING, most=BATCH):
            findings = Findings(components, settings)
            find_identical(db, scans, findings)
            neighbours = search(db, index, scans, workspace.method.least_cosine)
            find_similar(db, neighbours, comparer, findings)
            find_shared_uids(db, scans, comparer, findings)
            find_mixed(workspace, db, scans, workers, findings)
            findings.store(db)
            _conclude(db, scans, findings)
            db.commit()
            progress("Checking", done := done + len(scans), len(pending))


def _follow_settings(db: Session, settings: CheckSettings) -> None:
    """Pairs that other settings produced are found anew. Their cases and decisions stay."""
    current = settings.model_dump_json(include={"least_cosine", "least_score", "compare"})
    if fact(db, "check settings") != current:
        db.execute(delete(PairRow))
        db.execute(update(ScanRow).filter_by(status=Status.CHECKED).values(status=Status.PENDING))
        set_fact(db, "check settings", current)
        set_fact(db, CASES_STALE, "yes")
        db.commit()


def _skip_reformats(db: Session) -> None:
    for scan in db.scalars(select(ScanRow).where(_PENDING, ScanRow.derived)).all():
        beside = select(ScanRow.id).filter_by(study_uid=scan.study_uid, record_id=scan.record_id)
        if db.scalar(beside.where(COMPARABLE, ~ScanRow.derived).limit(1)):
            scan.status, scan.reason = Status.SKIPPED, "a reformat of a series that is present"
    db.commit()


def _conclude(db: Session, scans: Sequence[Scan], findings: Findings) -> None:
    """A scan that missed part of its check is never shown as clean, and is tried again."""
    batch = update(ScanRow).where(ScanRow.id.in_([scan.id for scan in scans]))
    db.execute(batch.values(status=Status.CHECKED))
    for scan in scans:
        if problem := findings.failures.get(scan.id) or scan.problem:
            row = db.get_one(ScanRow, scan.id)
            row.status = Status.FAILED
            row.reason = f"got the exact check, but not all others: {problem}"
            if row.source.work is JobState.DONE:
                row.source.work = JobState.FAILED

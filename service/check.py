"""The checking step: every pending scan against all others, a batch at a time."""

from collections.abc import Sequence
from concurrent.futures import Executor

from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import Session, selectinload

from dejascan.adapters.database import CASES_STALE, fact, set_fact
from dejascan.adapters.schema import PairRow, ScanRow, SourceRow, Work
from dejascan.models.words import Kind, Status, Verdict

from .clusters import Clusters
from .findings import ALL_PAIRS_UP_TO, COMPARABLE, Findings
from .mixed import find_mixed
from .progress import Progress
from .settings import Check
from .similar import Searcher
from .uids import find_shared_uids
from .workspace import Workspace

BATCH = 200  # an interrupted run repeats at most this many

_EXACT = Verdict(Kind.EXACT, 1, "Every voxel has the same value.")
_SAME_RANKS = Verdict(
    Kind.COPY, 1, "The same acquisition: only the intensity scale or rounding differs."
)


def check_scans(
    workspace: Workspace, searcher: Searcher, workers: Executor, progress: Progress
) -> None:
    with workspace.db() as db:
        if db.scalar(select(SourceRow.id).filter_by(work=Work.GONE).limit(1)):
            return  # a moved file would be flagged as a copy of itself
        _follow_settings(db, workspace.settings.check)
        if not workspace.settings.check.include_derived:
            _skip_reformats(db)
        pending = select(ScanRow).filter_by(status=Status.PENDING).order_by(ScanRow.id)
        total, done = db.scalar(select(func.count()).select_from(pending.subquery())) or 0, 0
        if not total:
            return
        progress("Checking", 0, total)
        searcher.update(db)
        clusters = Clusters(db)
        loaded = pending.options(
            *map(selectinload, (ScanRow.source, ScanRow.record, ScanRow.fingerprint))
        )
        while scans := db.scalars(loaded.limit(BATCH)).all():
            findings = Findings(clusters, workspace.settings.check)
            _find_identical(db, scans, findings)
            searcher.find_similar(db, scans, workers, findings)
            find_shared_uids(workspace, db, scans, workers, findings)
            find_mixed(workspace, db, scans, workers, findings)
            findings.store(db)
            set_fact(db, CASES_STALE, "yes")
            for scan in scans:
                _conclude(scan, findings)
            db.commit()
            progress("Checking", done := done + len(scans), total)


def _follow_settings(db: Session, settings: Check) -> None:
    """Pairs that other settings produced are found anew. Their cases and decisions stay."""
    current = settings.model_dump_json(include={"least_cosine", "least_score", "compare"})
    if fact(db, "check settings") != current:
        db.execute(delete(PairRow))
        db.execute(update(ScanRow).filter_by(status=Status.CHECKED).values(status=Status.PENDING))
        set_fact(db, "check settings", current)
        db.commit()


def _skip_reformats(db: Session) -> None:
    derived = ScanRow.derived
    for scan in db.scalars(select(ScanRow).filter_by(status=Status.PENDING).where(derived)).all():
        beside = select(ScanRow.id).filter_by(study_uid=scan.study_uid, record_id=scan.record_id)
        if db.scalar(beside.where(COMPARABLE, ~derived).limit(1)):
            scan.status, scan.reason = Status.SKIPPED, "a reformat of a series that is present"
    db.commit()


def _find_identical(db: Session, scans: Sequence[ScanRow], findings: Findings) -> None:
    """Equal values have equal ranks, so one look-up finds both kinds."""
    for scan in scans:
        alike = select(ScanRow).where(COMPARABLE, ScanRow.ranks == scan.ranks).order_by(ScanRow.id)
        others = db.scalars(alike.limit(ALL_PAIRS_UP_TO + 1)).all()
        if len(others) > ALL_PAIRS_UP_TO:
            others = [others[0], *db.scalars(alike.filter_by(sha256=scan.sha256).limit(1))]
        for other in others:
            if other is not scan and other.sha256 == scan.sha256:
                findings.add(scan, other, _EXACT, ["digest"])
            elif other.record_id != scan.record_id:
                findings.add(scan, other, _SAME_RANKS, ["digest"])


def _conclude(scan: ScanRow, findings: Findings) -> None:
    """A scan that missed part of its check is never shown as clean, and is tried again."""
    problem = findings.failures.get(scan.id) or (scan.fingerprint and scan.fingerprint.problem)
    scan.status = Status.FAILED if problem else Status.CHECKED
    if problem:
        scan.reason = f"got the exact check, but not all others: {problem}"
        if scan.source.work is Work.DONE:
            scan.source.work = Work.FAILED

"""The checking step: every pending scan against all others, a batch at a time."""

from collections.abc import Sequence
from concurrent.futures import Executor

from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import Session

from dejascan.adapters.database import CASES_STALE, fact, set_fact
from dejascan.adapters.schema import PairRow, ScanRow, SourceRow, Work
from dejascan.models.words import Kind, Status, Verdict

from .clusters import Clusters
from .comparing import Comparer
from .findings import ALL_PAIRS_UP_TO, Findings
from .indexing import LiveIndex
from .mixed import find_mixed
from .progress import Progress
from .scans import COMPARABLE, Scan, load_scans
from .settings import Check
from .similar import find_similar, search
from .uids import find_shared_uids
from .workspace import Workspace

BATCH = 1000  # an interrupted run repeats at most this many

_EXACT = Verdict(Kind.EXACT, 1, "Every voxel has the same value.")
_SAME_RANKS = Verdict(
    Kind.COPY, 1, "The same acquisition: only the intensity scale or rounding differs."
)
_PENDING = ScanRow.status == Status.PENDING


def check_scans(
    workspace: Workspace, live: LiveIndex, workers: Executor, progress: Progress
) -> None:
    settings, comparer = workspace.settings.check, Comparer(workspace, workers)
    with workspace.db() as db:
        if db.scalar(select(SourceRow.id).filter_by(work=Work.GONE).limit(1)):
            return  # a moved file would be flagged as a copy of itself
        _follow_settings(db, settings)
        if not settings.include_derived:
            _skip_reformats(db)
        if not (pending := db.scalars(select(ScanRow.fingerprint_id).where(_PENDING)).all()):
            return
        index = live.holding(db, set(filter(None, pending)), progress)
        clusters, done = Clusters(db), 0
        progress("Checking", done, len(pending))
        while scans := load_scans(db, _PENDING, most=BATCH):
            findings = Findings(clusters, settings)
            _find_identical(db, scans, findings)
            neighbours = search(db, index, scans, workspace.method.least_cosine)
            find_similar(db, neighbours, comparer, findings)
            find_shared_uids(db, scans, comparer, findings)
            find_mixed(workspace, db, scans, workers, findings)
            findings.store(db)
            _conclude(db, scans, findings)
            db.commit()
            progress("Checking", done := done + len(scans), len(pending))


def _follow_settings(db: Session, settings: Check) -> None:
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


def _find_identical(db: Session, scans: Sequence[Scan], findings: Findings) -> None:
    """Equal values have equal ranks, so one look-up finds both kinds."""
    held = select(ScanRow.ranks).where(ScanRow.ranks.in_({scan.ranks for scan in scans}))
    repeated = set(db.scalars(held.group_by(ScanRow.ranks).having(func.count() > 1)))
    for scan in (scan for scan in scans if scan.ranks in repeated):
        alike = COMPARABLE & (ScanRow.ranks == scan.ranks)
        others = load_scans(db, alike, most=ALL_PAIRS_UP_TO + 1)
        if len(others) > ALL_PAIRS_UP_TO:
            others = [others[0], *load_scans(db, alike, ScanRow.sha256 == scan.sha256, most=1)]
        for other in others:
            if other.id != scan.id and other.sha256 == scan.sha256:
                findings.add(scan, other, _EXACT, ["digest"])
            elif other.record_id != scan.record_id:
                findings.add(scan, other, _SAME_RANKS, ["digest"])


def _conclude(db: Session, scans: Sequence[Scan], findings: Findings) -> None:
    """A scan that missed part of its check is never shown as clean, and is tried again."""
    batch = update(ScanRow).where(ScanRow.id.in_([scan.id for scan in scans]))
    db.execute(batch.values(status=Status.CHECKED))
    for scan in scans:
        if problem := findings.failures.get(scan.id) or scan.problem:
            row = db.get_one(ScanRow, scan.id)
            row.status = Status.FAILED
            row.reason = f"got the exact check, but not all others: {problem}"
            if row.source.work is Work.DONE:
                row.source.work = Work.FAILED

"""The checking step: every pending scan against all others, a batch at a time."""

from collections.abc import Sequence

from sqlalchemy import select, union
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import PairRow, ScanRow, SourceRow
from dejascan.adapters.db.state import get_state, set_state
from dejascan.adapters.search.segment import use_threads
from dejascan.models.types import Kind, Status

from ..cases.components import Components
from ..intake.refile import is_folder_moving
from ..store.cases import mark_stale
from ..store.scans import COMPARABLE, PENDING, SCAN_STATES, Scan, ScanEvent, load_scans
from ..store.sources import INCOMPLETE, SOURCE_STATES, SourceEvent
from ..workers.pool import Compute
from ..workers.progress import Progress
from ..workspace import Workspace
from .candidates import find_similar
from .comparisons import Comparisons
from .decide import Decider
from .exact import find_identical
from .index import LiveIndex
from .mixed_records import find_mixed
from .other_visits import find_in_other_visits
from .outdated import verify_outdated
from .search import Search
from .shared_uids import find_shared_uids
from .verifier import Verifier

BATCH = 1000  # an interrupted run repeats at most this many


def check_scans(
    workspace: Workspace, live: LiveIndex, compute: Compute, progress: Progress
) -> None:
    with workspace.db() as db:
        decider = Decider(workspace, db)
        if is_folder_moving(db):
            return  # its scans would be flagged as copies of themselves
        decider.follow_thresholds(db)
        _follow_search(workspace, db, decider)
        if not workspace.settings.check.include_derived:
            _skip_reformats(db)
        pending = db.scalars(select(ScanRow.fingerprint_id).where(PENDING)).all()
        use_threads(compute.worker_count)
        segments = live.updated(db, set(filter(None, pending)), progress)
        if not pending:
            return
        search = Search(workspace, db, compute, segments, many=len(pending) > BATCH)
        components, done = Components(), 0
        progress("Checking", done, len(pending))
        while scans := load_scans(db, PENDING, limit=BATCH):
            found = Comparisons(db, scans, components, decider)
            verifier = Verifier(workspace, compute.workers, found)
            find_identical(db, scans, found)
            verify_outdated(verifier, found)
            find_similar(db, scans, search, verifier, found)
            find_shared_uids(db, scans, verifier, found)
            find_in_other_visits(db, scans, verifier, found)
            find_mixed(workspace, db, scans, compute.workers, found)
            found.store(db)
            _conclude(db, scans, found)
            db.commit()
            progress("Checking", done := done + len(scans), len(pending))


def _follow_search(workspace: Workspace, db: Session, decider: Decider) -> None:
    """Has all scans checked again if what is searched or measured has changed. Pairs stay."""
    gates = [method.min_cosine for method in workspace.methods]
    current = f"{decider.versions}, gates {gates}, datasets {decider.settings.compare}"
    if get_state(db, "search") != current:
        SCAN_STATES.fire(db, ScanEvent.CHECK_AGAIN)
        set_state(db, "search", current)
        db.commit()


def _skip_reformats(db: Session) -> None:
    """Skips each reformat whose study has an original series, unless it is in a pair already."""
    paired = union(select(PairRow.a_id), select(PairRow.b_id))
    reformats = select(ScanRow).where(PENDING, ScanRow.derived, ScanRow.id.not_in(paired))
    for scan in db.scalars(reformats).all():
        beside = select(ScanRow.id).filter_by(study_uid=scan.study_uid, record_id=scan.record_id)
        if db.scalar(beside.where(COMPARABLE, ~ScanRow.derived).limit(1)):
            SCAN_STATES.apply(scan, ScanEvent.FOUND_REDUNDANT)
            scan.reason = "a reformat of a series that is present"
    db.commit()


def _conclude(db: Session, scans: Sequence[Scan], found: Comparisons) -> None:
    """Marks the scans as checked. One that missed part of its check fails, and is tried again."""
    batch = ScanRow.id.in_([scan.id for scan in scans])
    # Which scans of a mixed record are strays depends on all that it holds.
    mixed = select(ScanRow.record_id).join(PairRow, PairRow.a_id == ScanRow.id)
    filed = ScanRow.record_id.in_({scan.record_id for scan in scans})
    mark_stale(db, db.scalars(mixed.where(filed, PairRow.kind == Kind.MIXED_RECORD)).all())
    partial = batch, ScanRow.reason.startswith(INCOMPLETE)
    SCAN_STATES.fire(db, ScanEvent.CHECKED, *partial, to=Status.FAILED)
    for scan in scans:
        if problem := found.failures.get(scan.id) or scan.problem:
            own, reason = (
                ScanRow.id == scan.id,
                f"got the exact check, but not all others: {problem}",
            )
            SCAN_STATES.fire(db, ScanEvent.CHECKED, own, to=Status.FAILED, reason=reason)
            source = SourceRow.id.in_(select(ScanRow.source_id).where(own))
            SOURCE_STATES.fire(db, SourceEvent.CHECK_FAILED, source)
    SCAN_STATES.fire(db, ScanEvent.CHECKED, batch, to=Status.CHECKED)

"""Has workers search the index for each scan's neighbours."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import false, select
from sqlalchemy.orm import Session, aliased

from dejascan.adapters.db.schema import ScanRow, SignatureRow
from dejascan.models.types import Matcher

from ..store.scans import COMPARABLE, PENDING, Scan
from ..workers.jobs import run_together
from ..workers.pool import Compute
from ..workers.search import Neighbours, Query, SearchJob
from ..workspace import Workspace
from .index import entries

MIN_SEARCHED = 32  # scans a job, as each job reads all embeddings
Searched = list[tuple[Scan, dict[Matcher, Neighbours] | Exception]]


class Search:
    """The searches of one check, for which the index holds every pending scan."""

    def __init__(
        self, workspace: Workspace, db: Session, compute: Compute, segments: list[Path], many: bool
    ) -> None:
        """Among `many` scans, well-measured heads may be spared the search of their keypoints.

        Their embeddings find each other. Any other scan finds them by its own keypoints, as long
        as it has yet to be checked.
        """
        self._workspace, self._db, self._compute, self._segments = workspace, db, compute, segments
        names = [method.name for method in workspace.methods if method.finds_own_copies]
        self._spared = select(SignatureRow.fingerprint_id).where(
            SignatureRow.method.in_(names), SignatureRow.well_measured
        )
        is_spared = self._spared.where(SignatureRow.fingerprint_id == ScanRow.fingerprint_id)
        others = select(ScanRow.id).where(COMPARABLE, ~PENDING, ScanRow.fingerprint_id > 0)
        self.spares_heads = many and not db.scalar(others.where(~is_spared.exists()).limit(1))
        if not self.spares_heads:
            self._spared = self._spared.where(false())

    def neighbours(self, scans: Sequence[Scan]) -> Searched:
        """Finds each measured scan's neighbours, leaving out those that only its own record has.

        Embeddings are not held against those of later batches, which will find these as surely.
        """
        db, workspace = self._db, self._workspace
        ids = [scan.fingerprint_id for scan in scans if scan.fingerprint_id]
        by_id = {entry.id: entry for entry in entries(db, ids)}
        searched = [(s, by_id[s.fingerprint_id]) for s in scans if s.fingerprint_id in by_id]
        unshared = _unshared(db, {scan.record_id for scan, _ in searched})
        spared = set(db.scalars(self._spared.where(SignatureRow.fingerprint_id.in_(ids))))
        queries = (
            (scan, Query(entry, unshared[scan.record_id] | {entry.id}, entry.id in spared))
            for scan, entry in searched
        )
        checked = select(ScanRow.fingerprint_id).where(~PENDING, ScanRow.fingerprint_id > 0)
        last = max([db.scalar(checked.order_by(ScanRow.fingerprint_id.desc()).limit(1)) or 0, *ids])
        settings, few = workspace.settings.compute, len(searched) <= MIN_SEARCHED
        threads = self._compute.worker_count if few and not settings.scheduler else 1
        work = SearchJob(self._segments, workspace.methods, settings.device, last, threads)
        together = max(math.ceil(len(searched) / self._compute.width), MIN_SEARCHED)
        found = dict(run_together(self._compute.workers, work, queries, together))
        return [(scan, found[scan]) for scan, _ in searched]


def _unshared(db: Session, record_ids: set[int]) -> dict[int, set[int]]:
    other = aliased(ScanRow)
    shared = select(other.id).where(
        other.fingerprint_id == ScanRow.fingerprint_id, other.record_id != ScanRow.record_id
    )
    own = select(ScanRow.record_id, ScanRow.fingerprint_id).where(ScanRow.record_id.in_(record_ids))
    found: dict[int, set[int]] = defaultdict(set)
    for record_id, fingerprint_id in db.execute(own.where(~shared.exists())):
        found[record_id] |= {fingerprint_id} if fingerprint_id else set()
    return found

"""Search, then verify: finds the altered copies and rescans of each scan in other records."""

import math
from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from sqlalchemy import false, select
from sqlalchemy.orm import Session, aliased

from dejascan.adapters.db.engine import in_parts
from dejascan.adapters.db.schema import ScanRow, SignatureRow
from dejascan.models.types import Matcher

from ..store.scans import COMPARABLE, PENDING, Scan, load_scans
from ..workers.jobs import run_together
from ..workers.pool import Compute
from ..workers.search import Neighbours, Query, search_index
from ..workspace import Workspace
from .comparisons import ALL_PAIRS_UP_TO, Comparisons
from .index import entries
from .strangers import plain_strangers
from .verifier import Candidate, Result, Verifier, is_match

# A matcher's neighbours are verified best first, until this many have proved to be strangers.
MAX_STRANGERS = {Matcher.EMBEDDING: 6, Matcher.KEYPOINTS: 4, Matcher.COPY_CODE: 3}
ONE_WAY_STRANGERS = 12  # by keypoints, where the neighbours will not search for the scan in turn
BEST_OF_A_RECORD = 4  # scans of one other record that a scan is registered to
MIN_SEARCHED = 32  # scans a job, as each job reads all embeddings

Searched = list[tuple[Scan, dict[Matcher, Neighbours] | Exception]]
Proposer = Generator[Candidate, Result | None, None]  # is sent each candidate's result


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
        if not many or db.scalar(others.where(~is_spared.exists()).limit(1)):
            self._spared = self._spared.where(false())
            self.max_strangers = MAX_STRANGERS
        else:
            self.max_strangers = MAX_STRANGERS | {Matcher.KEYPOINTS: ONE_WAY_STRANGERS}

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
        device = workspace.settings.compute.device
        work = partial(search_index, self._segments, workspace.methods, device, last)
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


def find_similar(
    db: Session, scans: Sequence[Scan], search: Search, verifier: Verifier, found: Comparisons
) -> None:
    """Verifies in rounds of one candidate from each scan, so that timing changes no result."""
    searched, limits = search.neighbours(scans), search.max_strangers
    found.failures |= {
        s.id: f"searching the index: {e}" for s, e in searched if isinstance(e, Exception)
    }
    proposed = [(scan, own) for scan, own in searched if not isinstance(own, Exception)]
    holders = _Holders(db)
    holders.load(
        other
        for _, neighbours in proposed
        for matcher, best in neighbours.items()
        for other in best[: limits[matcher] + 1]
    )
    results: dict[Proposer, Result | None] = {
        _propose(*s, limits, holders, found): None for s in proposed
    }
    while results:
        candidates = {}
        for proposer, result in results.items():
            with suppress(StopIteration):
                candidates[proposer] = proposer.send(result)
        dismissed = plain_strangers(db, candidates.values())
        asked = {proposer: c for proposer, c in candidates.items() if c not in dismissed}
        results = dict.fromkeys(candidates)
        results.update(zip(asked, verifier.verify(asked.values()), strict=True))


class _Holders:
    """The scans that have each fingerprint. Of very many, the first stands for all."""

    def __init__(self, db: Session) -> None:
        self._db = db
        self._scans: dict[int | None, list[Scan]] = {}

    def load(self, fingerprint_ids: Iterable[int]) -> None:
        for part in in_parts(sorted(set(fingerprint_ids))):
            self._scans |= {fingerprint_id: [] for fingerprint_id in part}
            for scan in load_scans(self._db, COMPARABLE, ScanRow.fingerprint_id.in_(part)):
                self._scans[scan.fingerprint_id].append(scan)

    def __getitem__(self, fingerprint_id: int) -> list[Scan]:
        if fingerprint_id not in self._scans:
            self.load([fingerprint_id])
        scans = self._scans[fingerprint_id]
        return scans if len(scans) <= ALL_PAIRS_UP_TO else scans[:1]


def _propose(
    scan: Scan,
    neighbours: dict[Matcher, Neighbours],
    limits: dict[Matcher, int],
    holders: _Holders,
    found: Comparisons,
) -> Proposer:
    """Proposes one neighbour after another, and notes the evidence that comes back."""
    listed = {matcher: set(best) for matcher, best in neighbours.items()}
    matches: dict[int, bool] = {}
    matched: Counter[int] = Counter()
    for matcher, best in neighbours.items():
        strangers = 0
        for other in best:
            if strangers >= limits[matcher]:
                break
            if other not in matches:
                partners = [
                    partner
                    for partner in holders[other]
                    if found.worth_verifying(scan, partner)
                    and matched[partner.record_id] < BEST_OF_A_RECORD
                ]
                if not partners:
                    continue
                matchers = frozenset(m for m in listed if other in listed[m])
                result = yield Candidate(scan, partners[0], matchers)
                if isinstance(result, Exception):
                    found.fail(scan, partners[0], result)
                elif result and result.registered:
                    for partner in partners:
                        found.add_registration(scan, partner, matchers, result)
                matches[other] = bool(result and is_match(result))
                matched.update({partner.record_id for partner in partners if matches[other]})
            strangers += not matches[other]

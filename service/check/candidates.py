"""Search, then verify: finds the altered copies and rescans of each scan in other records."""

from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Sequence
from contextlib import suppress

from sqlalchemy import select
from sqlalchemy.orm import Session, aliased

from dejascan.adapters.db.engine import in_parts
from dejascan.adapters.db.schema import ScanRow
from dejascan.adapters.search.index import Index, Neighbours
from dejascan.models.types import Matcher

from ..store.scans import COMPARABLE, Scan, load_scans
from .comparisons import ALL_PAIRS_UP_TO, Comparisons
from .index import entries
from .verifier import Candidate, Result, Verifier, is_match

# A matcher's neighbours are verified best first, until this many have proved to be strangers.
MAX_STRANGERS = {Matcher.EMBEDDING: 6, Matcher.KEYPOINTS: 4, Matcher.COPY_CODE: 3}
BEST_OF_A_RECORD = 4  # scans of one other record that a scan is registered to

Searched = list[tuple[Scan, dict[Matcher, Neighbours]]]
Proposer = Generator[Candidate, Result | None, None]  # is sent each candidate's result


def search(db: Session, index: Index, scans: Sequence[Scan]) -> Searched:
    """Finds each measured scan's neighbours, leaving out those that only its own record has."""
    by_id = {e.id: e for e in entries(db, [s.fingerprint_id for s in scans if s.fingerprint_id])}
    searched = [
        (scan, by_id[scan.fingerprint_id]) for scan in scans if scan.fingerprint_id in by_id
    ]
    unshared = _unshared(db, {scan.record_id for scan, _ in searched})
    ignored = [unshared[scan.record_id] | {entry.id} for scan, entry in searched]
    found = index.search([entry for _, entry in searched], ignored)
    return [(scan, neighbours) for (scan, _), neighbours in zip(searched, found, strict=True)]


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


def find_similar(db: Session, searched: Searched, verifier: Verifier, found: Comparisons) -> None:
    """Verifies in rounds of one candidate from each scan, so that timing changes no result."""
    holders = _Holders(db)
    holders.load(
        other
        for _, neighbours in searched
        for matcher, best in neighbours.items()
        for other, _ in best[: MAX_STRANGERS[matcher] + 1]
    )
    results: dict[Proposer, Result | None] = {_propose(*s, holders, found): None for s in searched}
    while results:
        candidates = {}
        for proposer, result in results.items():
            with suppress(StopIteration):
                candidates[proposer] = proposer.send(result)
        results = dict(zip(candidates, verifier.verify(candidates.values()), strict=True))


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
    scan: Scan, neighbours: dict[Matcher, Neighbours], holders: _Holders, found: Comparisons
) -> Proposer:
    """Proposes one neighbour after another, and notes the evidence that comes back."""
    listed = {matcher: {other for other, _ in best} for matcher, best in neighbours.items()}
    matches: dict[int, bool] = {}
    matched: Counter[int] = Counter()
    for matcher, best in neighbours.items():
        strangers = 0
        for other, _ in best:
            if strangers >= MAX_STRANGERS[matcher]:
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

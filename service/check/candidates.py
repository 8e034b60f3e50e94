"""Verifies each scan's neighbours, which finds its altered copies and rescans in other records."""

from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from contextlib import suppress

from sqlalchemy.orm import Session

from dejascan.adapters.db.engine import in_parts
from dejascan.adapters.db.schema import ScanRow
from dejascan.models.types import Matcher

from ..store.scans import COMPARABLE, Scan, load_scans
from ..workers.search import Neighbours
from .comparisons import ALL_PAIRS_UP_TO, Comparisons
from .search import Search
from .strangers import plain_strangers
from .verifier import Candidate, Result, Verifier, is_match

# A matcher's neighbours are verified best first, until this many have proved to be strangers.
MAX_STRANGERS = {Matcher.EMBEDDING: 6, Matcher.KEYPOINTS: 4, Matcher.COPY_CODE: 3}
ONE_WAY_STRANGERS = 12  # by keypoints, where the neighbours will not search for the scan in turn
BEST_OF_A_RECORD = 4  # scans of one other record that a scan is registered to

Proposer = Generator[Candidate, Result | None, None]  # is sent each candidate's result


def find_similar(
    db: Session, scans: Sequence[Scan], search: Search, verifier: Verifier, found: Comparisons
) -> None:
    """Verifies in rounds of one candidate from each scan, so that timing changes no result."""
    searched = search.neighbours(scans)
    found.failures |= {
        s.id: f"searching the index: {e}" for s, e in searched if isinstance(e, Exception)
    }
    proposed = [(scan, own) for scan, own in searched if not isinstance(own, Exception)]
    holders = _Holders(db)
    limits = MAX_STRANGERS | ({Matcher.KEYPOINTS: ONE_WAY_STRANGERS} if search.spares_heads else {})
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
    """Proposes one neighbour after another, and notes the evidence that comes back.

    `limits` above the usual ones hold only until the scan is, or has matched, a well-measured one,
    as that finds the person's other such scans by its embedding.
    """
    limits = MAX_STRANGERS if scan.well_measured else limits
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
                if matches[other] and partners[0].well_measured:
                    limits = MAX_STRANGERS
            strangers += not matches[other]

"""Search, then verify: finds the altered copies and rescans of each scan in other records."""

from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Sequence
from contextlib import suppress

from sqlalchemy import select
from sqlalchemy.orm import Session, aliased

from dejascan.adapters.db.engine import in_parts
from dejascan.adapters.db.schema import ScanRow
from dejascan.adapters.search.index import Index, Neighbours
from dejascan.models.types import Matcher, Verdict

from ..store.scans import COMPARABLE, Scan, load_scans
from .found_pairs import ALL_PAIRS_UP_TO, Findings
from .index import entries
from .verifier import Comparer, Question, Reply

# A route's neighbours are verified best first, until this many have proved to be strangers.
MAX_STRANGERS = {Matcher.EMBEDDING: 6, Matcher.KEYPOINTS: 4, Matcher.COPY_CODE: 3}
BEST_OF_A_RECORD = 4  # scans of one other record that a scan is registered to

Found = list[tuple[Scan, dict[Matcher, Neighbours]]]
Inquiry = Generator[Question, Reply, None]


def search(db: Session, index: Index, scans: Sequence[Scan], least_cosine: float) -> Found:
    """Each measured scan's neighbours, without those that only its own record has."""
    by_id = {e.id: e for e in entries(db, [s.fingerprint_id for s in scans if s.fingerprint_id])}
    searched = [
        (scan, by_id[scan.fingerprint_id]) for scan in scans if scan.fingerprint_id in by_id
    ]
    unshared = _unshared(db, {scan.record_id for scan, _ in searched})
    ignored = [unshared[scan.record_id] | {entry.id} for scan, entry in searched]
    found = index.search([entry for _, entry in searched], ignored, least_cosine)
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


def find_similar(db: Session, found: Found, comparer: Comparer, findings: Findings) -> None:
    """In rounds of one question from each scan, so that results do not depend on timing."""
    holders = _Holders(db)
    holders.load(
        other
        for _, neighbours in found
        for route, best in neighbours.items()
        for other, _ in best[: MAX_STRANGERS[route] + 1]
    )
    replies: dict[Inquiry, Reply] = {_inquire(*each, holders, findings): None for each in found}
    while replies:
        questions = {}
        for inquiry, reply in replies.items():
            with suppress(StopIteration):
                questions[inquiry] = inquiry.send(reply)
        replies = dict(zip(questions, comparer.answer(questions.values()), strict=True))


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


def _inquire(
    scan: Scan, neighbours: dict[Matcher, Neighbours], holders: _Holders, findings: Findings
) -> Inquiry:
    """Asks about one neighbour after another, and notes the pairs that the replies make."""
    listed = {route: {other for other, _ in found} for route, found in neighbours.items()}
    replies: dict[int, Reply] = {}
    matched: Counter[int] = Counter()
    for route, found in neighbours.items():
        strangers = 0
        for other, _ in found:
            if strangers >= MAX_STRANGERS[route]:
                break
            if other not in replies:
                partners = [
                    partner
                    for partner in holders[other]
                    if findings.worth_verifying(scan, partner)
                    and matched[partner.record_id] < BEST_OF_A_RECORD
                ]
                if not partners:
                    continue
                routes = frozenset(r for r in listed if other in listed[r])
                replies[other] = reply = yield Question(scan, partners[0], routes)
                if isinstance(reply, Exception):
                    findings.failures[scan.id] = f"comparing it with scan {partners[0].id}: {reply}"
                elif reply:
                    for partner in partners:
                        findings.add(scan, partner, reply, routes)
                    matched.update({partner.record_id for partner in partners})
            strangers += not isinstance(replies[other], Verdict)

"""Search, then verify: finds the altered copies and rescans of each scan in other records."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Executor
from functools import cache, partial

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from dejascan.adapters.index import Entry, Index, Neighbours
from dejascan.adapters.schema import FingerprintRow, ScanRow, Work
from dejascan.adapters.workers import as_finished
from dejascan.models.words import Route, Verdict

from .findings import ALL_PAIRS_UP_TO, COMPARABLE, Findings, stored
from .ingest import AHEAD, result_of
from .matching import compare
from .workspace import Workspace

# A route's neighbours are verified best first, until this many have proved to be strangers.
MOST_STRANGERS = {Route.EMBEDDING: 6, Route.KEYPOINTS: 4, Route.COPY_CODE: 3}
BEST_OF_A_RECORD = 4  # scans of one other record that a scan is registered to

Question = tuple[ScanRow, ScanRow, frozenset[Route]]
Answer = Verdict | Exception | None
Inquiry = Generator[Question, Answer, None]

_ENTRIES = select(
    FingerprintRow.id,
    FingerprintRow.code,
    func.coalesce(FingerprintRow.encoded, FingerprintRow.embedding),
    FingerprintRow.descriptors,
).filter_by(work=Work.DONE)


class Searcher:
    """Owns the index."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._index = Index()

    def update(self, db: Session) -> None:
        measured = select(FingerprintRow.id).filter_by(work=Work.DONE).order_by(FingerprintRow.id)
        new = [n for n in db.scalars(measured) if n not in self._index]
        for start in range(0, len(new), 10_000):
            self._index.add(_entries(db, new[start : start + 10_000]))

    def find_similar(
        self, db: Session, scans: Sequence[ScanRow], workers: Executor, findings: Findings
    ) -> None:
        @cache
        def scans_of(fingerprint_id: int) -> Sequence[ScanRow]:
            sharing = select(ScanRow).where(COMPARABLE).filter_by(fingerprint_id=fingerprint_id)
            found = db.scalars(sharing.order_by(ScanRow.id).limit(ALL_PAIRS_UP_TO + 1)).all()
            return found if len(found) <= ALL_PAIRS_UP_TO else found[:1]

        entries = {e.id: e for e in _entries(db, [s.fingerprint_id for s in scans])}
        searched = [(s, entries[s.fingerprint_id]) for s in scans if s.fingerprint_id in entries]
        found = self._index.search(
            [entry for _, entry in searched],
            [_only_in_record(db, scan) for scan, _ in searched],
            self._workspace.method.least_cosine,
        )
        inquiries = [
            _inquire(scan, neighbours, scans_of, findings)
            for (scan, _), neighbours in zip(searched, found, strict=True)
        ]
        self._answer(inquiries, workers)

    def _answer(self, inquiries: list[Inquiry], workers: Executor) -> None:
        """In rounds of one question from each scan, so that results do not depend on timing."""
        known: dict[tuple[int | None, int | None], tuple[frozenset[Route], Answer]] = {}
        answers: dict[Inquiry, Answer] = dict.fromkeys(inquiries)
        while answers:
            questions = {}
            for inquiry, answer in answers.items():
                try:
                    questions[inquiry] = inquiry.send(answer)
                except StopIteration:
                    continue
            wanted: dict[tuple[int | None, int | None], Question] = {}
            for question in questions.values():
                a, b, routes = _ordered(question)
                tried, answer = known.get(
                    key := (a.fingerprint_id, b.fingerprint_id), (frozenset(), None)
                )
                if answer is None and not routes <= tried:
                    wanted[key] = (
                        a,
                        b,
                        routes | tried | (wanted[key][2] if key in wanted else routes),
                    )
            jobs = [
                (
                    key,
                    partial(
                        compare, stored(self._workspace, a), stored(self._workspace, b), routes
                    ),
                )
                for key, (a, b, routes) in wanted.items()
            ]
            for key, outcome in as_finished(jobs, workers, AHEAD):
                known[key] = wanted[key][2], result_of(outcome)
            answers = {}
            for inquiry, question in questions.items():
                a, b, _ = _ordered(question)
                answer = known[a.fingerprint_id, b.fingerprint_id][1]
                swapped = a is not question[0]
                answers[inquiry] = (
                    answer.reversed() if swapped and isinstance(answer, Verdict) else answer
                )


def _inquire(
    scan: ScanRow,
    neighbours: dict[Route, Neighbours],
    scans_of: Callable[[int], Sequence[ScanRow]],
    findings: Findings,
) -> Inquiry:
    """Asks about one neighbour after another, and notes the pairs that the answers make."""
    listed = {route: {other for other, _ in found} for route, found in neighbours.items()}
    answers: dict[int, Answer] = {}
    matched: Counter[int] = Counter()
    for route, found in neighbours.items():
        strangers = 0
        for other, _ in found:
            if strangers >= MOST_STRANGERS[route]:
                break
            if other not in answers:
                partners = [
                    partner
                    for partner in scans_of(other)
                    if partner.record_id != scan.record_id
                    and partner.ranks != scan.ranks
                    and findings.compares(scan, partner)
                    and matched[partner.record_id] < BEST_OF_A_RECORD
                    and not findings.clusters.in_one_crowd(scan.id, partner.id)
                ]
                if not partners:
                    continue
                routes = frozenset(r for r in listed if other in listed[r])
                answers[other] = answer = yield scan, partners[0], routes
                if isinstance(answer, Exception):
                    findings.failures[scan.id] = (
                        f"comparing it with scan {partners[0].id}: {answer}"
                    )
                elif answer:
                    for partner in partners:
                        findings.add(scan, partner, answer, routes)
                    matched.update({partner.record_id for partner in partners})
            strangers += not isinstance(answers[other], Verdict)


def _ordered(question: Question) -> Question:
    a, b, routes = question
    return question if (a.fingerprint_id or 0) < (b.fingerprint_id or 0) else (b, a, routes)


def _entries(db: Session, ids: Iterable[int | None]) -> list[Entry]:
    return [Entry(*row) for row in db.execute(_ENTRIES.where(FingerprintRow.id.in_(list(ids))))]


def _only_in_record(db: Session, scan: ScanRow) -> set[int]:
    """The scan's own fingerprint, and those that no other record has."""
    own = select(ScanRow.fingerprint_id).filter_by(record_id=scan.record_id)
    own = own.where(ScanRow.fingerprint_id.is_not(None))
    shared = select(ScanRow.fingerprint_id).where(
        ScanRow.fingerprint_id.in_(own), ScanRow.record_id != scan.record_id
    )
    return {n for n in (*db.scalars(own.except_(shared)), scan.fingerprint_id) if n}

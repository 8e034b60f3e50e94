"""Has workers verify pairs of scans, and remembers what they found."""

from collections.abc import Iterable
from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

from dejascan.models.types import Matcher, Verdict

from ..store.scans import Scan
from ..workers.jobs import run_each
from ..workers.verify import compare
from ..workspace import Workspace

MAX_TOGETHER = 16  # comparisons a job: most take less time than the job's round trip

Reply = Verdict | Exception | None  # None for strangers


class Question(NamedTuple):
    a: Scan
    b: Scan
    routes: frozenset[Matcher]  # that proposed the two

    @property
    def swapped(self) -> bool:
        """Two scans are always compared in one order, whichever of them asks."""
        return (self.a.fingerprint_id or 0) > (self.b.fingerprint_id or 0)

    @property
    def key(self) -> frozenset[int | None]:
        return frozenset((self.a.fingerprint_id, self.b.fingerprint_id))


class Comparer:
    def __init__(self, workspace: Workspace, workers: Executor) -> None:
        self._workspace, self._workers = workspace, workers
        # Both scans of a match come to ask about it. Strangers seldom do, and are many.
        self._matches: dict[frozenset[int | None], Verdict] = {}

    def answer(self, questions: Iterable[Question]) -> list[Reply]:
        """Each verdict is from the question's `a` to its `b`."""
        questions, new = list(questions), dict[frozenset[int | None], Question]()
        for question in (q for q in questions if q.key not in self._matches):
            routes = question.routes | new.get(question.key, question).routes
            new[question.key] = question._replace(routes=routes)
        jobs = ((key, self._job(question)) for key, question in new.items())
        replies = dict(run_each(self._workers, jobs, min(1 + len(new) // 64, MAX_TOGETHER)))
        self._matches |= {key: r for key, r in replies.items() if isinstance(r, Verdict)}
        found = ((q, self._matches.get(q.key) or replies[q.key]) for q in questions)
        return [r.reversed() if q.swapped and isinstance(r, Verdict) else r for q, r in found]

    def _job(self, question: Question) -> partial[Verdict | None]:
        a, b = (question.b, question.a) if question.swapped else (question.a, question.b)
        return partial(
            compare, a.stored(self._workspace), b.stored(self._workspace), question.routes
        )

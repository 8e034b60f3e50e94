"""Has workers register candidates, unless their evidence is known already."""

from collections.abc import Iterable
from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

from dejascan.models.decision import match_of
from dejascan.models.evidence import Evidence
from dejascan.models.thresholds import SHIPPED
from dejascan.models.types import Matcher

from ..store.scans import Scan
from ..workers.jobs import run_each
from ..workers.verify import compare
from ..workspace import Workspace
from .comparisons import Comparisons

MAX_TOGETHER = 16  # comparisons a job: most take less time than the job's round trip

Result = Evidence | Exception
Fingerprints = frozenset[int | None]  # the IDs of two, which scans with equal voxels share


class Candidate(NamedTuple):
    a: Scan
    b: Scan
    matchers: frozenset[Matcher]  # that proposed the two

    @property
    def swapped(self) -> bool:
        """Whether `b` is registered first. Two fingerprints are always taken in one order."""
        return (self.a.fingerprint_id or 0) > (self.b.fingerprint_id or 0)

    @property
    def key(self) -> Fingerprints:
        return frozenset((self.a.fingerprint_id, self.b.fingerprint_id))


def is_match(result: Result) -> bool:
    """Whether the result is a match.

    The shipped thresholds judge, so that what is measured does not depend on the settings.
    """
    return isinstance(result, Evidence) and match_of(result, SHIPPED) is not None


class Verifier:
    """For one batch. Two scans are registered once, though each may propose the other."""

    def __init__(self, workspace: Workspace, workers: Executor, known: Comparisons) -> None:
        self._workspace, self._workers, self._known = workspace, workers, known
        self._matches: dict[Fingerprints, Evidence] = {}
        self._misses: dict[tuple[Fingerprints, frozenset[Matcher]], Result] = {}
        self._earlier: dict[Fingerprints, Evidence] = {}
        for stored in known.stored.values():
            candidate = Candidate(stored.a, stored.b, frozenset())
            evidence = _oriented(candidate, Evidence().with_registration(stored.evidence))
            if evidence.noise:
                self._earlier[candidate.key] = evidence
            if is_match(evidence) and not known.decider.is_outdated(stored):
                self._matches[candidate.key] = evidence

    def verify(self, candidates: Iterable[Candidate]) -> list[Result]:
        """Returns each candidate's evidence from its `a` to its `b`, or why there is none."""
        candidates, new = list(candidates), dict[Fingerprints, Candidate]()
        for candidate in (c for c in candidates if c.key not in self._matches):
            matchers = candidate.matchers | new.get(candidate.key, candidate).matchers
            new[candidate.key] = candidate._replace(matchers=matchers)
        tries = {key: (key, candidate.matchers) for key, candidate in new.items()}
        jobs = ((key, self._job(c)) for key, c in new.items() if tries[key] not in self._misses)
        for key, result in run_each(self._workers, jobs, min(1 + len(new) // 64, MAX_TOGETHER)):
            if isinstance(result, Evidence) and is_match(result):
                self._matches[key] = result
            else:
                self._misses[tries[key]] = result
        found = ((c, self._matches.get(c.key) or self._misses[tries[c.key]]) for c in candidates)
        return [_oriented(c, r) if isinstance(r, Evidence) else r for c, r in found]

    def _job(self, candidate: Candidate) -> partial[Evidence]:
        scans = (candidate.b, candidate.a) if candidate.swapped else (candidate.a, candidate.b)
        a, b = (scan.files(self._workspace) for scan in scans)
        earlier, linked = self._earlier.get(candidate.key), self._known.are_linked(*scans)
        device = self._workspace.settings.compute.device
        return partial(compare, a, b, candidate.matchers, earlier, linked, device)


def _oriented(candidate: Candidate, evidence: Evidence) -> Evidence:
    """Turns evidence from the candidate's order to that of its fingerprints, or back."""
    return evidence.reversed() if candidate.swapped else evidence

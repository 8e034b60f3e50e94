"""After an upgrade, registers again the scans whose evidence is from other versions."""

from dejascan.models.types import SEARCHES, Matcher

from .comparisons import Comparisons
from .verifier import Candidate, Verifier


def verify_outdated(verifier: Verifier, found: Comparisons) -> None:
    """Does so whether or not a search proposes them again, so that only a rejection ends a pair."""
    candidates = [
        Candidate(c.a, c.b, SEARCHES.union(c.matchers))
        for c in found.stored.values()
        if found.decider.is_outdated(c) and c.a.measured and c.b.measured
        if c.a.record_id != c.b.record_id
        or Matcher.RECORD not in c.matchers  # else `find_mixed` does
    ]
    for (a, b, _), result in zip(candidates, verifier.verify(candidates), strict=True):
        if isinstance(result, Exception):
            found.fail(a, b, result)
            found.fail(b, a, result)
        else:
            found.add_registration(a, b, (), result)

"""Dismisses the candidates that only keypoints propose, where the stored embeddings can."""

from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.orm import Session

from dejascan.adapters.db.schema import SignatureRow
from dejascan.models.methods import METHODS
from dejascan.models.types import Matcher

from .verifier import Candidate


def plain_strangers(db: Session, candidates: Collection[Candidate]) -> set[Candidate]:
    """Those that a worker would dismiss at a glance. Among heads, they are most candidates."""
    doubtful = [c for c in candidates if c.matchers == {Matcher.KEYPOINTS}]
    ids = {fingerprint_id for candidate in doubtful for fingerprint_id in candidate.key}
    stored = select(SignatureRow.fingerprint_id, SignatureRow.embedding)
    stored = stored.where(SignatureRow.fingerprint_id.in_(ids), SignatureRow.well_measured)
    found = set()
    for method in METHODS:
        if method.stranger_affinity is None:
            continue
        held = dict(db.connection().execute(stored.filter_by(method=method.name)).all())
        for candidate in doubtful:
            both = [held[number] for number in candidate.key if number in held]
            if len(both) == 2 and method.affinities(both)[0, 1] < method.stranger_affinity:
                found.add(candidate)
    return found

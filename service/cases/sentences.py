"""Puts a pair's evidence into words. They name neither record, as they go into both SRs."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from dejascan.models.decision import Basis, Verdict
from dejascan.models.evidence import (
    FLIPS,
    Change,
    Digest,
    Evidence,
    SharedUids,
    orientation_changes,
)
from dejascan.models.methods import METHODS
from dejascan.models.types import Kind

if TYPE_CHECKING:  # `compare` has no database, and would wait for its imports
    from ..store.pairs import Pair

LISTED_SCANS = 12
ANATOMY = {method.name: method.anatomy for method in METHODS}
_SAME_RANKS = "only the intensity scale or rounding differs"
_CHANGES = {
    Change.FLIPPED_LEFT_RIGHT: "left-right",
    Change.FLIPPED_FRONT_BACK: "front-back",
    Change.FLIPPED_HEAD_FOOT: "head-foot",
    Change.AXES_SWAPPED: "axes swapped",
    Change.AXES_SWAPPED_AND_MIRRORED: "axes swapped (a mirror image)",
    Change.RESAMPLED: "resampled",
    Change.SUBSAMPLED: "slices or voxels left out",
    Change.VOXEL_SIZE: "voxel size changed",
    Change.CROPPED: "cropped",
    Change.PADDED: "padded",
    Change.BLANKED: "parts blanked (as by defacing or skull stripping)",
    Change.CLIPPED: "intensities clipped",
    Change.CONTRAST_CURVE: "contrast curve changed",
    Change.RESCALED: "intensities rescaled",
    Change.NOISE_OR_SHADING: "noise or shading changed",
    Change.ROUNDED: "intensities rounded",
    Change.FEW_VOXELS: "a few voxels changed",
}


def describe_pair(pair: "Pair") -> str:
    evidence = pair.evidence
    uids = evidence.uids
    if pair.kind is Kind.MIXED_RECORD:
        return _two_people(evidence)
    if not uids:
        return describe_match(pair, evidence)
    if pair.basis is Basis.UIDS:
        return _uids_alone(pair.kind, uids)
    if pair.kind is Kind.UID_CLASH:
        return f"{_uids_alone(pair.kind, uids)} {describe_match(pair, evidence)}"
    return f"{describe_match(pair, evidence)} {_shared(uids)}."


def changes_seen(pair: "Pair") -> list[str]:
    """The ways in which two copies of one acquisition differ."""
    return _changes(pair.basis, pair.evidence)


def _changes(basis: Basis, evidence: Evidence) -> list[str]:
    if evidence.digest is Digest.RANKS:
        return [_SAME_RANKS]
    return phrases(evidence.noise.changes) if evidence.noise and basis is Basis.NOISE else []


def phrases(changes: Sequence[Change]) -> list[str]:
    flips = " and ".join(_CHANGES[change] for change in changes if change in FLIPS)
    others = [_CHANGES[change] for change in changes if change not in FLIPS]
    return [f"mirrored {flips}", *others] if flips else others


def describe_match(pair: "Pair | Verdict", evidence: Evidence) -> str:
    """What the voxels show."""
    if evidence.digest is Digest.VALUES:
        return "Every voxel has the same value."
    if pair.basis in (Basis.DIGEST, Basis.NOISE):
        return (
            ": ".join(
                filter(None, ("The same acquisition", ", ".join(_changes(pair.basis, evidence))))
            )
            + "."
        )
    assert evidence.transform
    turned = phrases(orientation_changes(np.array(evidence.transform)[:3, :3]))
    score = f"(correlation {pair.score:.2f})"
    if pair.basis is Basis.IDENTITY:
        assert evidence.identity
        contrasts = " and ".join(evidence.identity.contrasts)
        how = f"across contrasts, {contrasts}" if contrasts else "after registration"
        return _sentence([f"{ANATOMY[evidence.identity.method]} match {how} {score}", *turned])
    assert evidence.overlay
    what = "anatomy matches" if evidence.anatomy else "shapes match"
    if method := evidence.overlay.backed_by:
        what = f"{ANATOMY[method]} match"
    noise = "an original is no longer at hand to tell a copy from a rescan"
    if evidence.noise:
        noise = "the noise differs, as in another acquisition or a heavily processed copy"
    return _sentence([f"{what} after registration {score}", *turned, noise])


def _uids_alone(kind: Kind, uids: SharedUids) -> str:
    if kind is Kind.COPY:
        return f"The same acquisition: {_shared(uids)} and pixels."
    if uids.other_pixels:
        return f"{_shared(uids)}, but on different pixels in {uids.other_pixels}."
    return f"{_shared(uids)}, but their voxels do not match."


def _shared(uids: SharedUids) -> str:
    return f"{uids.slices} of their slices have the same SOP Instance UID"


def _two_people(evidence: Evidence) -> str:
    identity, people = evidence.identity, evidence.people
    assert identity and people
    return (
        f"Both scans were measured well, and their {ANATOMY[identity.method]} differ"
        f" (correlation {identity.score:z.2f})."
        f" One person is in {_named(people.main)}, and another in {_named(people.stray)}."
    )


def _named(ids: Sequence[int]) -> str:
    more = f" and {len(ids) - LISTED_SCANS} more" if len(ids) > LISTED_SCANS else ""
    return f"scan{'s' * (len(ids) > 1)} {', '.join(map(str, ids[:LISTED_SCANS]))}{more}"


def _sentence(clauses: Iterable[str]) -> str:
    text = "; ".join(clauses)
    return f"{text[0].upper()}{text[1:]}."

"""Turns stored evidence into a verdict. Nothing is measured here."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum
from statistics import NormalDist

import numpy as np

from .evidence import Digest, Evidence, Identity, Noise, Overlay
from .thresholds import IdentityThresholds, Thresholds
from .types import Kind

# Strangers' scores are taken for normal up to this many deviations. Beyond, where no sample
# reaches, they fall off only exponentially, at the rate that the normal tail has there.
TAIL_START, TAIL_RATE = 3.0, 3.28


class Judgement(StrEnum):
    """What an identity method makes of two scans. The last three are reasons why it cannot tell."""

    SAME_PERSON = "same_person"
    DIFFERENT_PEOPLE = "different_people"
    TOO_LITTLE_IN_COMMON = "too_little_in_common"
    POOR_QUALITY = "poor_quality"
    INCONCLUSIVE = "inconclusive"


class Basis(StrEnum):
    """The part of the evidence that a verdict rests on."""

    DIGEST = "digest"
    NOISE = "noise"
    OVERLAY = "overlay"
    IDENTITY = "identity"
    UIDS = "uids"


@dataclass(frozen=True)
class Verdict:
    kind: Kind
    score: float
    basis: Basis


def decide(evidence: Evidence, thresholds: Thresholds, *, same_record: bool) -> Verdict | None:
    """The pair that the evidence makes, if any."""
    match, uids = match_of(evidence, thresholds), evidence.uids
    kind = match and match.kind
    identity = evidence.identity
    if (
        same_record
        and not match
        and evidence.people
        and identity
        and judge(identity, thresholds) is Judgement.DIFFERENT_PEOPLE
    ):
        return Verdict(Kind.MIXED_RECORD, round(1 - max(identity.score, 0), 3), Basis.IDENTITY)
    if uids and uids.other_pixels and kind is not Kind.EXACT:
        return replace(match, kind=Kind.UID_CLASH) if match else _by_uids(Kind.UID_CLASH)
    if uids and uids.same_pixels and kind not in (Kind.EXACT, Kind.COPY):
        return _by_uids(Kind.COPY)
    if same_record:
        return match if kind in (Kind.EXACT, Kind.COPY) else None
    if not match:
        return _by_uids(Kind.UID_CLASH) if uids else None
    return None if kind is Kind.SAME_PERSON and match.score < thresholds.min_score else match


def match_of(evidence: Evidence, thresholds: Thresholds) -> Verdict | None:
    """Whether the voxels show one acquisition, person or object."""
    overlay, identity = evidence.overlay, evidence.identity
    if evidence.digest:
        return Verdict(
            Kind.EXACT if evidence.digest is Digest.VALUES else Kind.COPY, 1, Basis.DIGEST
        )
    if overlay and evidence.noise and is_shared(evidence.noise, thresholds):
        return Verdict(Kind.COPY, round(overlay.correlation, 3), Basis.NOISE)
    kind = Kind.SAME_PERSON if evidence.anatomy else Kind.SAME_OBJECT
    if overlay and _agrees(overlay, thresholds):
        return Verdict(kind, round(overlay.correlation, 3), Basis.OVERLAY)
    if identity and judge(identity, thresholds) is Judgement.SAME_PERSON:
        return Verdict(kind, round(identity.score, 3), Basis.IDENTITY)
    return None


def is_shared(noise: Noise, thresholds: Thresholds) -> bool:
    if noise.correlation is None:
        return bool(noise.changes)
    return noise.correlation >= thresholds.min_noise_correlation or (
        noise.correlation >= thresholds.min_diluted_correlation
        and abs(noise.strength - 1) <= thresholds.strength_tolerance
    )


def needed_correlation(overlay: Overlay, thresholds: Thresholds) -> float:
    """The correlation that strangers do not reach in an overlay like this one."""
    needed = float(
        np.interp(overlay.resolution, thresholds.resolutions, thresholds.min_correlations)
    )
    if overlay.backed_by:
        needed -= thresholds.credit_for_backing
    else:
        needed += thresholds.cost_of_stretch * (overlay.stretch > thresholds.max_stretch)
        rarer = max(_deviations(thresholds) - thresholds.overlay_deviations, 0)
        needed += rarer * thresholds.overlay_spread
    return min(needed, thresholds.sure_correlation)


def _agrees(overlay: Overlay, thresholds: Thresholds) -> bool:
    return (
        overlay.correlation >= needed_correlation(overlay, thresholds)
        and overlay.share >= thresholds.min_share
        and overlay.sharpness >= thresholds.min_sharpness
        and overlay.voxels >= thresholds.min_voxels
    )


def judge(identity: Identity, thresholds: Thresholds) -> Judgement:
    """Whether a method's measurements show the same person, two people, or neither and why.

    Failing to match is not enough for two people: the scans must show the same anatomy, and be good
    enough that one person's would have matched.
    """
    own = thresholds.methods[identity.method]
    score = _score(identity, own)
    needed = max(own.min_same, own.stranger_mean + _deviations(thresholds) * _spread(identity, own))
    needed = needed if identity.contrasts else max(needed, own.min_same_in_one_contrast)
    needed += own.cost_of_stretch * (identity.stretch > own.max_stretch)
    needed += own.cost_of_poor_quality * (not identity.well_measured)
    if score >= needed and identity.share >= own.min_share:
        return Judgement.SAME_PERSON
    if (
        identity.share < own.min_share_different
        or identity.fit < own.min_fit_different
        or identity.span * (1 + (identity.landmarks >= own.sure_landmarks)) < own.min_span_different
    ):
        return Judgement.TOO_LITTLE_IN_COMMON
    if not identity.well_measured:
        return Judgement.POOR_QUALITY
    if score > own.max_different or identity.stretch > own.max_stretch_different:
        return Judgement.INCONCLUSIVE
    return Judgement.DIFFERENT_PEOPLE


def stranger_chance(identity: Identity, thresholds: Thresholds) -> float:
    """The share of strangers' scans of this kind and cover that would score as high."""
    own = thresholds.methods[identity.method]
    deviations = (_score(identity, own) - own.stranger_mean) / _spread(identity, own)
    beyond = max(deviations - TAIL_START, 0)
    return NormalDist().cdf(beyond - deviations) * math.exp(-TAIL_RATE * beyond)


def _deviations(thresholds: Thresholds) -> float:
    """How far above the strangers' mean a score must lie for false cases to be as rare as asked."""
    chance = 2 * thresholds.false_cases_a_scan / thresholds.scans  # n scans make n² / 2 pairs
    return TAIL_START + math.log(NormalDist().cdf(-TAIL_START) / chance) / TAIL_RATE


def _score(identity: Identity, own: IdentityThresholds) -> float:
    return identity.score - own.translated_shift * identity.translated


def _spread(identity: Identity, own: IdentityThresholds) -> float:
    spread = own.stranger_spread * (own.translated_spread if identity.translated else 1)
    return spread / math.sqrt(max(identity.share, 0.05))


def _by_uids(kind: Kind) -> Verdict:
    return Verdict(kind, 1, Basis.UIDS)

"""Turns stored evidence into a verdict. Nothing is measured here."""

from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from .evidence import Digest, Evidence, Identity, Noise, Overlay
from .thresholds import Thresholds
from .types import Kind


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
    if same_record and not match and (mixed := _mixed_record(evidence, thresholds)):
        return mixed
    if uids and uids.other_pixels and kind is not Kind.EXACT:
        return replace(match, kind=Kind.UID_CLASH) if match else _by_uids(Kind.UID_CLASH)
    if same_record:
        return match if kind is Kind.EXACT else None
    if uids and uids.same_pixels and kind not in (Kind.EXACT, Kind.COPY):
        return _by_uids(Kind.COPY)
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
    if overlay and _agrees(overlay, thresholds):
        kind = Kind.SAME_PERSON if evidence.anatomy else Kind.SAME_OBJECT
        return Verdict(kind, round(overlay.correlation, 3), Basis.OVERLAY)
    if identity and _same_person(identity, thresholds):
        return Verdict(Kind.SAME_PERSON, round(identity.score, 3), Basis.IDENTITY)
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
    elif overlay.stretch > thresholds.max_stretch:
        needed += thresholds.cost_of_stretch
    return min(needed, thresholds.sure_correlation)


def _agrees(overlay: Overlay, thresholds: Thresholds) -> bool:
    return (
        overlay.correlation >= needed_correlation(overlay, thresholds)
        and overlay.share >= thresholds.min_share
        and overlay.sharpness >= thresholds.min_sharpness
        and overlay.voxels >= thresholds.min_voxels
    )


def _same_person(identity: Identity, thresholds: Thresholds) -> bool:
    own = thresholds.methods[identity.method]
    return (
        identity.score >= own.min_same
        and identity.share >= own.min_share
        and identity.stretch <= own.max_stretch
    )


def _mixed_record(evidence: Evidence, thresholds: Thresholds) -> Verdict | None:
    """The verdict that two people are shown, which needs both scans to be well measured."""
    identity = evidence.identity
    if not (evidence.people and identity and identity.well_measured):
        return None
    own = thresholds.methods[identity.method]
    if identity.score > own.max_different or identity.share < own.min_share_different:
        return None
    return Verdict(Kind.MIXED_RECORD, round(1 - max(identity.score, 0), 3), Basis.IDENTITY)


def _by_uids(kind: Kind) -> Verdict:
    return Verdict(kind, 1, Basis.UIDS)

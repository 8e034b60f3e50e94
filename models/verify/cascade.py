"""Measures the evidence on two scans, whichever matcher proposed them.

The cascade runs from cheap to dear: an identity method's quick look, agreement of keypoints on a
transform, registration of the previews, and last the noise of the scans themselves. It stops once
the evidence is a match, and asks an identity method too where a larger archive would need more.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import torch

from ..decision import match_of, needed_correlation
from ..evidence import Evidence, Noise, Overlay, as_transform, stretch_of
from ..fingerprint import lacks_header
from ..identity import IdentityMethod, Screening
from ..imaging.loaded_scan import LoadedScan
from ..methods import METHODS
from ..thresholds import GATES, SHIPPED, STRICTEST
from ..types import Matcher
from ..volume import Volume, unpadded
from .describe_copy import describe_copy
from .image_similarity import overlay
from .keypoint_transform import find_consensus
from .shared_noise import compare_noise, cosine, is_on_lattice


@torch.inference_mode()
def verify(
    a: LoadedScan,
    b: LoadedScan,
    matchers: Collection[Matcher],
    earlier: Evidence | None = None,
    *,
    linked: bool = False,
) -> Evidence:
    """Looks for a match. The evidence is empty if the two were dismissed before any registering.

    What `earlier` evidence says of their noise is kept if an original is no longer at hand.
    If their visits are `linked` by another pair, an estimate will do where it is a match already.
    """
    methods = shared_methods(a, b)
    if linked and not earlier and a.fingerprint.anatomy and b.fingerprint.anatomy:
        for identity, transform in filter(None, (method.estimate(a, b) for method in methods)):
            estimate = Evidence(identity=identity, transform=as_transform(transform), anatomy=True)
            if match_of(estimate, SHIPPED):
                return estimate
    screenings = [m.screen(a, b, proposed=Matcher.EMBEDDING in matchers) for m in methods]
    screening = screenings[0] if methods else Screening()
    if screening.strangers:
        matchers = set(matchers) - {Matcher.KEYPOINTS}
    evidence = compare_images(a, b, matchers, screening)
    if screening.strangers and not match_of(evidence, STRICTEST):
        evidence = Evidence(anatomy=evidence.anatomy)  # typical heads overlay by what all share
    for method, own in zip(methods, screenings, strict=True):
        if (own.worth_comparing or match_of(evidence, SHIPPED)) and not match_of(
            evidence, STRICTEST
        ):
            evidence = with_identity(evidence, method, a, b)
    if earlier and earlier.noise and not evidence.noise and not _originals(a, b):
        return replace(evidence, noise=earlier.noise) if evidence.overlay else earlier
    return evidence


def shared_methods(a: LoadedScan, b: LoadedScan) -> list[IdentityMethod]:
    """The methods that have a signature of both scans."""
    names = a.fingerprint.signatures.keys() & b.fingerprint.signatures.keys()
    return [method for method in METHODS if method.name in names]


def with_identity(
    evidence: Evidence, method: IdentityMethod, a: LoadedScan, b: LoadedScan
) -> Evidence:
    identity, transform = method.compare(a, b)
    return replace(evidence, identity=identity, transform=as_transform(transform))


def compare_images(
    a: LoadedScan, b: LoadedScan, matchers: Collection[Matcher], screening: Screening
) -> Evidence:
    """Overlays the previews from each start in turn. Gives the first match, else the best try."""
    # Registration takes its millimetres from the first scan, so that must be the one with a header.
    if lacks_header(a.features.spacing) and not lacks_header(b.features.spacing):
        inverse = None if screening.start is None else np.linalg.inv(screening.start)
        return compare_images(b, a, matchers, replace(screening, start=inverse)).reversed()
    best = Evidence(anatomy=a.fingerprint.anatomy or b.fingerprint.anatomy)  # noise can hide it
    for start, backed_by in _starts(a, b, matchers, screening):
        if not (found := overlay(a.image, b.image, start, backed_by)):
            continue
        measured, transform = found
        in_voxels = _unscaled(transform, a.features.spacing, b.features.spacing)
        noise = _noise(a, b, transform) if _may_be_a_copy(measured, in_voxels) else None
        evidence = replace(best, overlay=measured, noise=noise, transform=as_transform(transform))
        if match_of(evidence, SHIPPED):
            return evidence
        if not best.overlay or measured.correlation > best.overlay.correlation:
            best = evidence
    return best


def _starts(
    a: LoadedScan, b: LoadedScan, matchers: Collection[Matcher], screening: Screening
) -> Iterator[tuple[np.ndarray, str]]:
    """Rough transforms from `a` to `b`, each with the identity method that backs it, if any."""
    if screening.start is not None:
        yield screening.start, screening.method
    first, second, min_votes = a.features, b.features, screening.min_votes
    if Matcher.KEYPOINTS in matchers or Matcher.UIDS in matchers:
        found = find_consensus(first.keypoints, second.keypoints, min_votes)
        if lacks_header(second.spacing):
            as_cubes = find_consensus(first.headerless_keypoints, second.keypoints, min_votes)
            if as_cubes.votes >= max(min_votes, found.votes):
                yield as_cubes.transform @ np.diag([*1 / first.spacing, 1]), ""
        if found.votes >= min_votes:
            yield found.transform, ""
        needed = max(min_votes, 2 * found.votes)
        if max(_anisotropy(first.spacing), _anisotropy(second.spacing)) > GATES.min_anisotropy:
            # A wrong header, such as one with its axes out of order, leaves the voxels as they are.
            views = first.headerless_keypoints, second.headerless_keypoints
            if (by_voxels := find_consensus(*views, needed)).votes >= needed:
                yield _unscaled(by_voxels.transform, 1 / first.spacing, 1 / second.spacing), ""
        # Slices left out or resampled, with no header to say so, leave only the body's proportions.
        needed = max(needed, GATES.min_rounded_votes)
        by_shape = find_consensus(first.rounded_keypoints, second.rounded_keypoints, needed)
        start = _unscaled(by_shape.transform, first.rounding, second.rounding)
        if by_shape.votes >= needed and stretch_of(start) > np.log(GATES.min_anisotropy):
            yield start, ""
    alike = GATES.min_boxes_of_strangers if screening.strangers else GATES.min_box_to_box
    if {Matcher.COPY_CODE, Matcher.UIDS} & set(matchers) and _box_to_box(a, b) > alike:
        yield np.diag([*b.preview.extent / a.preview.extent, 1]), ""


def _anisotropy(spacing: np.ndarray) -> float:
    return spacing.max() / spacing.min()


def _unscaled(transform: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The transform between two previews, from one between views of them with scaled axes."""
    return np.diag([*1 / second, 1]) @ transform @ np.diag([*first, 1])


def _may_be_a_copy(measured: Overlay, in_voxels: np.ndarray) -> bool:
    """Less is asked where voxels fall on voxels, as added noise drowns a smooth scan's detail."""
    gate = GATES.min_on_lattice if is_on_lattice(in_voxels, 0.01) else GATES.min_for_noise
    needed = min(needed_correlation(measured, SHIPPED), gate)
    return measured.correlation >= needed and measured.share >= SHIPPED.min_share


def _noise(a: LoadedScan, b: LoadedScan, transform: np.ndarray) -> Noise | None:
    """Compares the noise of the originals. Returns None if one is no longer at hand."""
    if not (originals := _originals(a, b)):
        return None
    first, second = originals
    mapping = np.linalg.inv(_to_mm(second, b)) @ transform @ _to_mm(first, a)
    noise, samples = compare_noise(first.first, second.first, mapping, a.device)
    return replace(noise, changes=describe_copy(first, second, samples)) if samples else noise


def _originals(a: LoadedScan, b: LoadedScan) -> tuple[Volume, Volume] | None:
    first = a.load_original()
    return (first, second) if first and (second := b.load_original()) else None


def _box_to_box(a: LoadedScan, b: LoadedScan) -> float:
    """The correlation of coarse detail with the boxes overlaid. Stripped strangers fail here."""
    first, second = (scan.features.thumbnail.astype(np.float32) for scan in (a, b))
    return cosine(first, second)


def _to_mm(volume: Volume, scan: LoadedScan) -> np.ndarray:
    """The transform from the scan's voxel indices to its preview's coordinates."""
    spacing = scan.features.spacing
    centre = [(part.start + part.stop - 1) / 2 for part in unpadded(volume.first)]
    matrix = np.diag([*spacing, 1])
    matrix[:3, 3] = -spacing * centre
    return matrix

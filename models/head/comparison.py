"""Compares two aligned heads by their fold patterns, whatever their contrasts."""

from dataclasses import dataclass

import numpy as np
import torch

from ..evidence import Identity, stretch_of
from ..fingerprint import Signature
from ..identity import Screening
from ..imaging.grid import Grid, apply_affine
from ..imaging.loaded_scan import LoadedScan
from ..imaging.registration import Target, block_correlations, refine
from ..thresholds import GATES, HEAD
from ..types import Contrast
from .cortical_pattern import fold_pattern
from .method import Head, HeadMri, likeness, mirrored
from .template import shipped_template
from .translation import as_t1

_MIRROR = np.diag([-1.0, 1, 1, 1])
REGISTERED_POINTS = 12_000


@dataclass(frozen=True)
class Folds:
    correlation: float  # in the median of 27 blocks
    share: float  # of the brain that both scans show
    transform: np.ndarray  # (4, 4) from the first preview to the second


def screen_heads(a: LoadedScan, b: LoadedScan, *, proposed: bool) -> Screening:
    """Judges by the embeddings and, where those leave it open, by the unregistered folds."""
    first, second = a.derived(_head), b.derived(_head)
    cosine = float(likeness(first.fine_embedding, second.fine_embedding))
    people = a.fingerprint.anatomy and b.fingerprint.anatomy
    across = people and first.contrast != second.contrast
    gate = GATES.min_folds_to_register if across else GATES.same_contrast_cosine
    folds = 0.0
    if proposed and cosine >= gate:
        folds = 1 if cosine >= GATES.sure_cosine else compare_folds(a, b).correlation
    alike = cosine >= GATES.same_contrast_cosine
    # Two blurred heads agree by what their blur has in common: such strangers score up to 0.7.
    one_is_sharp = _signature(a).well_measured or _signature(b).well_measured
    to_a, to_b = _placings(a, b)
    return Screening(
        HeadMri.name,
        start=to_b @ np.linalg.inv(to_a) if alike and folds >= GATES.min_folds_to_overlay else None,
        min_votes=GATES.min_votes_between_heads,
        # Two very typical heads can agree in keypoints and overlay by what all heads share. Their
        # folds are measured without that, so where both are well measured, those decide.
        strangers=not alike and _well_measured(a, b),
        worth_comparing=people and one_is_sharp and folds >= GATES.min_folds_to_register,
    )


def compare_heads(a: LoadedScan, b: LoadedScan) -> tuple[Identity, np.ndarray]:
    """Registers the folds to each other, and correlates them."""
    first, second = a.derived(_head), b.derived(_head)
    folds = compare_folds(a, b, register=True)
    identity = _identity(a, b, folds)
    # Only the search for a match may mirror a head. A reviewer is to see two people as they are.
    if folds.correlation < HEAD.min_same and np.linalg.det(folds.transform) < 0:
        return identity, second.transform @ np.linalg.inv(first.transform)
    return identity, folds.transform


def estimate_heads(a: LoadedScan, b: LoadedScan) -> tuple[Identity, np.ndarray] | None:
    """The correlation of two contrasts' folds as the template places them, from the embeddings."""
    first, second = a.derived(_head), b.derived(_head)
    cosine = float(likeness(first.fine_embedding, second.fine_embedding))
    if first.contrast == second.contrast or cosine >= GATES.copy_cosine:
        return None
    points = shipped_template(a.device, first.contrast).fold_points.flatten(0, 1)[::13]
    to_a, to_b = _placings(a, b)
    here, there = (
        s.image.contains(apply_affine(points, s.image.tensor(to)))
        for s, to in ((a, to_a), (b, to_b))
    )
    folds = Folds(cosine, float((here & there).float().mean()), to_b @ np.linalg.inv(to_a))
    return _identity(a, b, folds), folds.transform


def _identity(a: LoadedScan, b: LoadedScan, folds: Folds) -> Identity:
    contrasts = {scan.derived(_head).contrast for scan in (a, b)}
    return Identity(
        HeadMri.name,
        folds.correlation,
        folds.share,
        stretch_of(folds.transform),
        well_measured=_well_measured(a, b),
        contrasts=tuple(sorted(map(str, contrasts), reverse=True)) if len(contrasts) > 1 else (),
        translated=Contrast.T1 not in contrasts,
    )


def compare_folds(a: LoadedScan, b: LoadedScan, *, register: bool = False) -> Folds:
    """Correlates the folds as the template places them or, with `register`, as they fit best."""
    templates = [shipped_template(s.image.device, s.derived(_head).contrast) for s in (a, b)]
    details = a.derived(_t1_detail), b.derived(_t1_detail)
    to_a, to_b = map(a.image.tensor, _placings(a, b))
    points = templates[0].fold_points.flatten(0, 1)
    if register:
        inside = a.image.contains(apply_affine(points, to_a), 2)
        some = apply_affine(points[inside][:: 1 + int(inside.sum()) // REGISTERED_POINTS], to_a)
        across = (to_b @ to_a.inverse())[None]
        for sigma in (2.0, 0.0):
            fixed, moving = (detail.filtered(sigma) for detail in details)
            across, _ = refine(Target.of(fixed, some), moving, across, 12)
        to_b = across[0] @ to_a
    mine, theirs = (
        fold_pattern(*each).flatten() for each in zip(details, (to_a, to_b), templates, strict=True)
    )
    shared = torch.nonzero((mine != 0) & (theirs != 0))[:, 0]
    some = shared[::3]
    correlation = (
        block_correlations(points[some], mine[some], theirs[some]).median()
        if len(some) > 270
        else 0
    )
    transform = (to_b @ to_a.inverse()).cpu().double().numpy()
    return Folds(float(correlation), len(shared) / len(points), transform)


def _placings(a: LoadedScan, b: LoadedScan) -> tuple[np.ndarray, np.ndarray]:
    """The transforms from the template to each, the second mirrored if the embeddings say so."""
    mine, theirs = _signature(a).embedding, _signature(b).embedding
    flip = _MIRROR if mine @ mirrored(theirs) > mine @ theirs else np.eye(4)
    return a.derived(_head).transform, b.derived(_head).transform @ flip


def _well_measured(a: LoadedScan, b: LoadedScan) -> bool:
    return _signature(a).well_measured and _signature(b).well_measured


def _signature(scan: LoadedScan) -> Signature:
    return scan.fingerprint.signatures[HeadMri.name]


def _head(scan: LoadedScan) -> Head:
    return Head.of(scan.fingerprint)


def _t1_detail(scan: LoadedScan) -> Grid:
    head = scan.derived(_head)
    return as_t1([scan.image], [scan.image.tensor(head.transform)], head.contrast)[0]

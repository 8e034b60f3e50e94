"""Compares two aligned heads by their fold patterns, whatever their contrasts."""

from dataclasses import dataclass

import numpy as np
import torch

from ..fingerprint import Head, mirrored
from ..head.cortical_pattern import fold_pattern
from ..head.template import shipped_template
from ..imaging.grid import apply_affine
from ..imaging.registration import Target, block_correlations, refine
from .loaded_scan import LoadedScan

_MIRROR = np.diag([-1.0, 1, 1, 1])
REGISTERED_POINTS = 12_000


@dataclass(frozen=True)
class Folds:
    correlation: float  # in the middling one of many blocks
    share: float  # of the brain that both scans show
    transform: np.ndarray  # (4, 4) from the first preview to the second


def placings(a: Head, b: Head) -> tuple[np.ndarray, np.ndarray]:
    """The transforms from the template to each, the second mirrored if the embeddings say so."""
    flip = a.embedding @ mirrored(b.embedding) > a.embedding @ b.embedding
    return a.transform, b.transform @ (_MIRROR if flip else np.eye(4))


def compare_folds(a: LoadedScan, b: LoadedScan, *, register: bool = False) -> Folds:
    """As the template places the two or, with `register`, as they best fit each other."""
    first, second = a.features.head, b.features.head
    assert first and second
    templates = [shipped_template("cpu", head.contrast) for head in (first, second)]
    to_a, to_b = map(a.image.tensor, placings(first, second))
    points = templates[0].fold_points.flatten(0, 1)
    if register:
        inside = a.image.contains(apply_affine(points, to_a), 2)
        some = apply_affine(points[inside][:: 1 + int(inside.sum()) // REGISTERED_POINTS], to_a)
        across = (to_b @ to_a.inverse())[None]
        for sigma in (2.0, 0.0):
            across, _ = refine(
                Target.of(a.t1_detail.filtered(sigma), some),
                b.t1_detail.filtered(sigma),
                across,
                12,
            )
        to_b = across[0] @ to_a
    mine, theirs = (
        fold_pattern(side.t1_detail, placed, template).flatten()
        for side, placed, template in zip((a, b), (to_a, to_b), templates, strict=True)
    )
    shared = torch.nonzero((mine != 0) & (theirs != 0))[:, 0]
    some = shared[::3]
    correlation = (
        block_correlations(points[some], mine[some], theirs[some]).median()
        if len(some) > 270
        else 0
    )
    return Folds(
        float(correlation), len(shared) / len(points), (to_b @ to_a.inverse()).double().numpy()
    )

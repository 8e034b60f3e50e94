"""Positive evidence that two scans of one record show two people."""

import numpy as np
import torch

from ..types import Kind, Matcher, Verdict
from .cascade import match
from .cortical_pattern import compare_folds
from .loaded_scan import LoadedScan

MIN_SHARE = 0.5
MAX_FOLD_AGREEMENT = 0.2  # strangers 0.04 ± 0.03, and at most 0.16; one person 0.56 or more


@torch.inference_mode()
def tell_apart(a: LoadedScan, b: LoadedScan) -> Verdict | None:
    """None unless both heads are well measured and every way of matching them fails."""
    first, second = a.features.head, b.features.head
    if not (first and second and first.well_measured and second.well_measured):
        return None
    folds = compare_folds(a, b, register=True)
    agreement = folds.correlation
    if (
        agreement > MAX_FOLD_AGREEMENT
        or folds.share < MIN_SHARE
        or match(a, b, [Matcher.KEYPOINTS])
    ):
        return None
    evidence = (
        f"Both brains were measured well, and their folds differ (correlation {agreement:z.2f})."
    )
    # Only the search for a match may mirror one. A reviewer is to see both as they are.
    mirrored = np.linalg.det(folds.transform) < 0
    transform = second.transform @ np.linalg.inv(first.transform) if mirrored else folds.transform
    return Verdict(Kind.MIXED_RECORD, round(1 - max(agreement, 0), 3), evidence, transform.tolist())

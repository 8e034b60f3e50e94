"""The one verifier: whichever route proposed two scans, their voxels decide.

The cascade runs from cheap to dear: fold patterns in template space, agreement of keypoints on a
transform, registration of the previews, and last the noise of the scans themselves.
"""

from collections.abc import Collection, Iterator

import numpy as np
import torch

from ..fingerprint import FoldMargin, Head, likeness
from ..imaging.registration import correlation
from ..types import ACROSS_CONTRASTS, Kind, Matcher, Verdict
from ..volume import Volume, unpadded
from .cortical_pattern import compare_folds, placings
from .describe_copy import describe_copy, describe_orientation
from .image_similarity import Overlay, overlay
from .keypoint_transform import find_consensus
from .loaded_scan import LoadedScan
from .shared_noise import shared_noise

# Figures are from the train split.
SAME_CONTRAST_COSINE = 0.3  # the index's gate is lower, for the sake of other contrasts
SURE_COSINE = 0.6  # such folds need no second look: their blocks all gave 0.59 or more
MIN_TO_REGISTER = 0.15
SAME_FOLDS_ACROSS = 0.33  # once registered, strangers 0.035 ± 0.04; one person 0.48 or more
MAX_STRETCH_ACROSS = 0.04  # strangers need 0.12 ± 0.04, and one person at most 0.02
MIN_SHARED_BRAIN = 0.4
SAME_FOLDS = 0.4  # strangers 0.01 ± 0.03; one person 0.66 or more
MIN_VOTES = 4  # strangers' bodies get none
MIN_VOTES_AGAINST_FOLDS = 40  # strangers' heads get up to 25
MIN_ROUGH = 0.68  # at half resolution, strangers 0.59 ± 0.05; matches 0.8 or more
MIN_BOX_TO_BOX = 0.75  # of thumbnails, for the boxes to give a start
# The least correlation by resolution in mm: coarse images of strangers look more alike.
# They reach 0.33 ± 0.05 at 2 mm, 0.50 ± 0.05 at 2.7, 0.62 ± 0.04 at 3.6 and 0.72 ± 0.04 at 5.5.
MIN_CORRELATION = {2.0: 0.64, 2.4: 0.66, 2.7: 0.76, 3.6: 0.86, 5.5: 0.94}
MIN_FOR_A_COPY = 0.7  # enough at any resolution to look at the noise, which then decides
CREDIT_FOR_FOLDS = 0.08  # off the least correlation, when fold patterns have already agreed
COST_OF_STRETCH = 0.1  # on top, when only a change of shape makes the two agree
MAX_STRETCH = 0.06
MIN_SHARPNESS = 0.18  # smooth images of strangers correlate well, but stay under 0.15 here
MIN_SHARE = 0.2
MIN_VOXELS = 8000  # for a person; a copy also has its noise to show


def verify(a: LoadedScan, b: LoadedScan, routes: Collection[Matcher]) -> Verdict | None:
    """None unless the two show one acquisition, person or object."""
    # Two very typical heads can agree in keypoints and overlay by what all heads share. Their
    # folds are measured without that, so where both are well measured, those have the last word.
    heads = [head for head in (a.features.head, b.features.head) if head and head.well_measured]
    if len(heads) == 2 and _likeness(*heads) < SAME_CONTRAST_COSINE:
        routes = set(routes) - {Matcher.KEYPOINTS}
    return match(a, b, routes)


@torch.inference_mode()
def match(a: LoadedScan, b: LoadedScan, routes: Collection[Matcher]) -> Verdict | None:
    """Tries each start that the routes give."""
    # Registration takes its millimetres from the first scan, so that must be the one with a header.
    if _is_bare(a) and not _is_bare(b):
        verdict = match(b, a, routes)
        return verdict and verdict.reversed()
    for start, same_folds in _starts(a, b, routes):
        found = overlay(a.image, b.image, start, 0 if same_folds else MIN_ROUGH)
        if found and (verdict := _judge(a, b, found, same_folds=same_folds)):
            return verdict
    return _across_contrasts(a, b) if Matcher.EMBEDDING in routes else None


@torch.inference_mode()
def fold_margin(a: LoadedScan, b: LoadedScan) -> FoldMargin:
    assert a.features.head and b.features.head
    if a.features.head.contrast is b.features.head.contrast:
        return FoldMargin(compare_folds(a, b).correlation, SAME_FOLDS, shape_passes=True)
    folds = compare_folds(a, b, register=True)
    return FoldMargin(
        folds.correlation, SAME_FOLDS_ACROSS, _stretch(folds.transform) <= MAX_STRETCH_ACROSS
    )


def _across_contrasts(a: LoadedScan, b: LoadedScan) -> Verdict | None:
    """The images cannot be compared, so the folds alone decide, once registered to each other."""
    first, second = a.features.head, b.features.head
    if not (first and second and a.features.anatomy and b.features.anatomy):
        return None
    if first.contrast is second.contrast or _likeness(first, second) < MIN_TO_REGISTER:
        return None
    if compare_folds(a, b).correlation < MIN_TO_REGISTER:
        return None
    folds = compare_folds(a, b, register=True)
    if (
        folds.correlation < SAME_FOLDS_ACROSS
        or folds.share < MIN_SHARED_BRAIN
        or _stretch(folds.transform) > MAX_STRETCH_ACROSS
    ):
        return None
    contrasts = " and ".join(sorted((first.contrast, second.contrast), reverse=True))
    words = [f"{ACROSS_CONTRASTS}, {contrasts} (correlation {folds.correlation:.2f})"]
    evidence = "; ".join(words + describe_orientation(folds.transform[:3, :3])) + "."
    return Verdict(
        Kind.SAME_PERSON, round(folds.correlation, 3), evidence, folds.transform.tolist()
    )


def _likeness(a: Head, b: Head) -> float:
    return float(likeness(a.fine_embedding, b.fine_embedding))


def _stretch(transform: np.ndarray) -> float:
    return float(np.abs(np.log(np.linalg.svd(transform[:3, :3])[1])).max())


def _starts(
    a: LoadedScan, b: LoadedScan, routes: Collection[Matcher]
) -> Iterator[tuple[np.ndarray, bool]]:
    """Rough transforms from `a` to `b` worth registering, with whether fold patterns back them."""
    first, second = a.features.head, b.features.head
    if first and second and Matcher.EMBEDDING in routes:
        alike = _likeness(first, second)
        if alike >= SURE_COSINE or (
            alike >= SAME_CONTRAST_COSINE and compare_folds(a, b).correlation >= SAME_FOLDS
        ):
            to_a, to_b = placings(first, second)
            yield to_b @ np.linalg.inv(to_a), True
    if Matcher.KEYPOINTS in routes or Matcher.UIDS in routes:
        least_votes = MIN_VOTES_AGAINST_FOLDS if first and second else MIN_VOTES
        found = find_consensus(a.features.keypoints, b.features.keypoints, least_votes)
        if _is_bare(b):
            bare = find_consensus(a.features.bare_keypoints, b.features.keypoints, least_votes)
            if bare.votes >= max(least_votes, found.votes):
                yield bare.transform @ np.diag([*1 / a.features.spacing, 1]), False
        if found.votes >= least_votes:
            yield found.transform, False
    if {Matcher.COPY_CODE, Matcher.UIDS} & set(routes) and _rough_agreement(a, b) > MIN_BOX_TO_BOX:
        yield np.diag([*b.preview.extent / a.preview.extent, 1]), False


def _judge(a: LoadedScan, b: LoadedScan, found: Overlay, *, same_folds: bool) -> Verdict | None:
    least = float(
        np.interp(found.resolution, list(MIN_CORRELATION), list(MIN_CORRELATION.values()))
    )
    least += (
        -CREDIT_FOR_FOLDS
        if same_folds
        else COST_OF_STRETCH * (_stretch(found.transform) > MAX_STRETCH)
    )
    if not (found.correlation >= min(least, MIN_FOR_A_COPY) and found.share >= MIN_SHARE):
        return None
    score, transform = round(found.correlation, 3), found.transform.tolist()

    first, second = a.load_original(), b.load_original()
    if first and second:
        mapping = np.linalg.inv(_to_mm(second, b)) @ found.transform @ _to_mm(first, a)
        if shared := shared_noise(first.first, second.first, mapping):
            changes = ", ".join(describe_copy(first, second, shared))
            return Verdict(Kind.COPY, score, f"The same acquisition: {changes}.", transform)

    if (
        found.correlation < min(least, 0.95)
        or found.sharpness < MIN_SHARPNESS
        or found.voxels < MIN_VOXELS
    ):
        return None
    anatomy = a.features.anatomy or b.features.anatomy  # heavy noise can hide it in one
    what = "Brain folds match" if same_folds else "Anatomy matches" if anatomy else "Shapes match"
    words = [f"{what} after registration (correlation {score:.2f})"]
    words += describe_orientation(found.transform[:3, :3])
    if first and second:
        words.append("the noise differs, as in another acquisition or a heavily processed copy")
    else:
        words.append("an original is no longer at hand to tell a copy from a rescan")
    kind = Kind.SAME_PERSON if anatomy else Kind.SAME_OBJECT
    return Verdict(kind, score, "; ".join(words) + ".", transform)


def _is_bare(side: LoadedScan) -> bool:
    return bool(np.allclose(side.features.spacing, 1, atol=0.01))


def _rough_agreement(a: LoadedScan, b: LoadedScan) -> float:
    """Of coarse detail with the two boxes laid over each other. Stripped strangers fail here."""
    return float(correlation(*(torch.tensor(side.features.thumbnail).float() for side in (a, b))))


def _to_mm(volume: Volume, side: LoadedScan) -> np.ndarray:
    """From the scan's voxel indices to its preview's coordinates."""
    spacing = side.features.spacing
    centre = [(part.start + part.stop - 1) / 2 for part in unpadded(volume.first)]
    matrix = np.diag([*spacing, 1])
    matrix[:3, 3] = -spacing * centre
    return matrix

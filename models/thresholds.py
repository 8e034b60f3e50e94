"""Every threshold of verification. The figures beside them are from the train split.

`Thresholds` decide on stored evidence, so a change to one needs no registering. Gates choose what
is worth measuring, so a change to one must raise `VERIFIER_VERSION`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

VERIFIER_VERSION = 7


@dataclass(frozen=True)
class IdentityThresholds:
    """When one method's score shows the same person, and when two people."""

    # How strangers score where both scans show all that the method can use. With a smaller share,
    # the spread grows as one over its root.
    stranger_mean: float
    stranger_spread: float
    min_same: float  # however few pairs are compared
    min_share: float
    max_stretch: float
    cost_of_stretch: float  # more is needed beyond that
    max_different: float
    min_share_different: float
    min_same_in_one_contrast: float = 0
    cost_of_poor_quality: float = 0
    # Two scans that were both translated share the translator's habits, strangers included.
    translated_shift: float = 0
    translated_spread: float = 1  # as a factor
    max_stretch_different: float = math.inf  # a child that has grown is not another person
    min_fit_different: float = 0
    min_span_different: float = 0
    sure_landmarks: float = math.inf  # with as many, half that span will do


HEAD = IdentityThresholds(
    stranger_mean=0.035,
    stranger_spread=0.035,
    min_same=0.3,
    min_share=0.25,
    max_stretch=0.04,  # strangers need 0.12 ± 0.04, and one person at most 0.02
    cost_of_stretch=0.05,
    max_different=0.2,  # strangers reach 0.15, and one person across contrasts 0.49 or more
    min_share_different=0.45,
    min_same_in_one_contrast=0.5,  # one person then scores 0.69 or more
    translated_shift=0.08,  # such strangers score 0.12 ± 0.05
    translated_spread=1.25,
)
CT = IdentityThresholds(
    stranger_mean=0.2,
    stranger_spread=0.027,
    min_same=0.35,
    min_share=0.25,
    max_stretch=0.08,
    cost_of_stretch=0.05,
    cost_of_poor_quality=0.05,  # a scan that only looks like a windowed CT may be none
    max_different=0.27,
    min_share_different=0.6,
    max_stretch_different=0.15,
    # Vertebrae and ribs repeat, so parts of one trunk that do not overlap can fit over 50 mm, with
    # up to 27 landmarks. Two heads have 44 or more.
    min_fit_different=0.55,
    min_span_different=80,
    sure_landmarks=50,
)


@dataclass(frozen=True)
class Thresholds:
    min_score: float = 0  # of a `same_person` pair; the setting `check.least_score`
    # The bar rises with the archive, so that false cases stay as rare for each scan.
    scans: int = 1000
    false_cases_a_scan: float = 1e-4

    # By resolution in mm, as coarse images of strangers look more alike. They reach 0.33 ± 0.05 at
    # 2 mm, 0.50 ± 0.05 at 2.7, 0.62 ± 0.04 at 3.6 and 0.72 ± 0.04 at 5.5.
    resolutions: tuple[float, ...] = (2.0, 2.4, 2.7, 3.6, 5.5)
    min_correlations: tuple[float, ...] = (0.64, 0.66, 0.76, 0.86, 0.94)
    overlay_spread: float = 0.05
    overlay_deviations: float = 6  # above the strangers' mean, which those amount to
    sure_correlation: float = 0.95  # always enough
    credit_for_backing: float = 0.08  # less is needed where an identity method agrees
    max_stretch: float = 0.06
    cost_of_stretch: float = 0.1  # more is needed where only a change of shape makes the two agree
    min_sharpness: float = 0.18  # smooth images of strangers correlate well, but stay under 0.15
    min_share: float = 0.2
    min_voxels: int = 8000  # for a person; a copy also has its noise to show

    # Resampled copies correlate at 0.99. Two real acquisitions reach 0.3, or 0.72 once both were
    # smoothed by resampling.
    min_noise_correlation: float = 0.88
    # Added noise lowers the correlation, but leaves the original's in the copy at full strength.
    min_diluted_correlation: float = 0.05
    strength_tolerance: float = 0.12  # such copies are within 0.02 of 1

    methods: Mapping[str, IdentityThresholds] = field(
        default_factory=lambda: {"head": HEAD, "ct": CT}
    )


@dataclass(frozen=True)
class Gates:
    min_votes: int = 4  # keypoints that agree on a transform; strangers' bodies get none
    min_anisotropy: float = 1.15  # of voxels, from which a wrong header hides keypoints
    min_rounded_votes: int = 6  # for the body's proportions to give a start; copies get 10 or more
    min_box_to_box: float = 0.75  # of thumbnails, for the two boxes to give a start
    min_boxes_of_strangers: float = 0.9  # likewise, where an identity method says they are two
    min_coarse_fit: float = 0.4  # of all detail at half resolution
    min_coarse_median: float = 0.68  # of its blocks: strangers 0.59 ± 0.05, matches 0.8 or more
    min_for_noise: float = 0.7  # a correlation that is enough at any resolution to compare noise
    min_on_lattice: float = 0.3  # likewise, where voxels fall on voxels
    min_block_fit: float = 0.85  # at full resolution; below it the noise cannot agree

    # Of what two scans differ by. Added noise gives up to 1.1, and a contrast agent 2.6.
    max_slope_to_grain: float = 1.6
    # Head MRI. The index's gate is lower than `same_contrast_cosine`, for other contrasts' sake.
    same_contrast_cosine: float = 0.3
    sure_cosine: float = 0.6  # such folds need no second look: their blocks all gave 0.59 or more
    copy_cosine: float = 0.9  # from which two contrasts may be one scan under two intensity curves
    min_folds_to_overlay: float = 0.4  # unregistered: strangers 0.01 ± 0.03, one person over 0.66
    min_folds_to_register: float = 0.15  # across contrasts
    min_votes_between_heads: int = 40  # strangers get up to 25

    # CT.
    min_landmarks: int = 8
    min_landmark_likeness: float = 0.68
    ct_near_the_bar: tuple[float, float] = (0.3, 0.45)  # scores that are measured both ways


SHIPPED = Thresholds()
STRICTEST = Thresholds(scans=100_000_000)  # beyond any archive
GATES = Gates()

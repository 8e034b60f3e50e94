"""From a preview to its features, on the CPU or a GPU alike."""

import numpy as np
import torch

from .alignment import Alignment, align
from .anatomy import looks_drawn, looks_like_anatomy
from .embedding import embed, fold_pattern
from .fingerprint import Features, Head, Preview, mirrored
from .grid import Grid, moved
from .keypoints import NO_KEYPOINTS, find_keypoints
from .preview import as_grid
from .registration import correlation
from .template import Template, shipped_template
from .translation import as_t1
from .words import Contrast

LEAST_FIT = 0.5  # heads of the train split fit at 0.62 or more, and bodies at under 0.35
SURE_FIT = 0.74  # no head fits the template of another contrast this well
LEAST_COVER = 0.3
# Only well-measured heads can show that a record is mixed. Nearly all T1s of the train split are.
WELL_MEASURED_FIT, WELL_MEASURED_COVER = 0.68, 0.7
LEAST_FINE_FIT = 0.62  # of the fit: real T1s reach about 0.72, and noise on a blurred one 0.57
MOST_BLUR = 0.62  # the correlation of detail 4 mm apart: real T1s stay under 0.5
HEAD_EXTENTS_MM = (30, 520)  # no side of a scan that is searched for a head is outside these
LARGEST_HEAD_BOX_MM3 = 40e6  # a head and neck; searching a trunk would cost seconds
MOST_SYMMETRY = 0.85  # real heads stay under 0.5; symmetric templates reach 1


@torch.inference_mode()
def measure(preview: Preview, device: str) -> Features:
    image = as_grid(preview, device)
    head = None if looks_drawn(image) else _head(image, device)
    # A tool that loses the header leaves 1 mm cubes, so such a copy shows this view of the scan.
    cubes = np.allclose(preview.native_spacing, 1, atol=0.12)
    bare = NO_KEYPOINTS if cubes else find_keypoints(Grid(image.values, preview.native_shape * 1.0))
    if head:
        anatomy = bool(head.embedding @ mirrored(head.embedding) < MOST_SYMMETRY)
    else:
        anatomy = looks_like_anatomy(image)
    return Features(preview.native_spacing, head, find_keypoints(image), bare, anatomy)


def _head(image: Grid, device: str) -> Head | None:
    if image.extent.min() < HEAD_EXTENTS_MM[0] or image.extent.max() > HEAD_EXTENTS_MM[1]:
        return None
    if image.extent.prod() > LARGEST_HEAD_BOX_MM3:
        return None
    placings = {}
    for contrast in Contrast:
        placings[contrast] = align(image, shipped_template(device, contrast))
        if placings[contrast].fit >= SURE_FIT:
            break
    contrast = max(placings, key=lambda contrast: placings[contrast].fit)
    placed, template = placings[contrast], shipped_template(device, contrast)
    cover = float(image.contains(moved(template.fold_points, placed.transform)).float().mean())
    if not (placed.fit >= LEAST_FIT and cover >= LEAST_COVER):
        return None
    detail = as_t1(image, contrast)
    embedding = embed(fold_pattern(detail, placed.transform, template)).cpu().numpy()
    well_measured = (
        contrast is Contrast.T1
        and placed.fit >= WELL_MEASURED_FIT
        and cover >= WELL_MEASURED_COVER
        and _shows_folds(detail, placed, template)
    )
    transform = placed.transform.cpu().double().numpy()
    return Head(contrast, transform, placed.fit, cover, embedding, well_measured)


def _shows_folds(detail: Grid, placed: Alignment, template: Template) -> bool:
    """A blurred or noisy head fits the template well, yet would differ even from itself."""
    points = moved(template.fold_points, placed.transform).flatten(0, 1)
    inside = detail.contains(points)
    fine, beside = (detail.sample(points[inside] + detail.tensor([mm, 0, 0])) for mm in (0, 4))
    fine_fit = correlation(fine, template.mean_folds[0].flatten()[inside])
    return bool(fine_fit >= LEAST_FINE_FIT * placed.fit and correlation(fine, beside) <= MOST_BLUR)

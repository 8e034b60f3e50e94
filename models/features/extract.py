"""From previews to their features, on the CPU or a GPU alike."""

from collections.abc import Sequence

import numpy as np
import torch

from ..fingerprint import EMBEDDING_SIZE, FINE_SIZE, Features, Head, Preview, mirrored
from ..head.alignment import Alignment, align
from ..head.cortical_pattern import embed, fold_pattern
from ..head.template import Template, shipped_template
from ..head.translation import as_t1
from ..imaging.batching import in_batches
from ..imaging.grid import Grid, apply_affine
from ..imaging.preview import as_grid
from ..imaging.registration import correlation
from ..types import Contrast
from .anatomy import looks_like_anatomy, looks_like_label_map
from .keypoints import NO_KEYPOINTS, find_keypoints

MIN_FIT = 0.5  # heads of the train split fit at 0.62 or more, and bodies at under 0.35
SURE_FIT = 0.74  # no head fits the template of another contrast this well
MIN_COVER = 0.3
# Only well-measured heads can show that a record is mixed. Nearly all T1s of the train split are.
WELL_MEASURED_FIT, WELL_MEASURED_COVER = 0.68, 0.7
MIN_FINE_FIT = 0.62  # of the fit: real T1s reach about 0.72, and noise on a blurred one 0.57
MAX_BLUR = 0.62  # the correlation of detail 4 mm apart: real T1s stay under 0.5
HEAD_EXTENTS_MM = (30, 520)  # no side of a scan that is searched for a head is outside these
MAX_HEAD_BOX_MM3 = 40e6  # a head and neck; searching a trunk would cost seconds
MAX_SYMMETRY = 0.85  # real heads stay under 0.5; symmetric templates reach 1


@torch.inference_mode()
def measure(previews: Sequence[Preview], device: str) -> list[Features]:
    """Each preview's features are the same whichever others it is measured with."""
    images = [as_grid(preview, device) for preview in previews]
    heads = _heads({n: image for n, image in enumerate(images) if _may_be_head(image)}, device)
    # A tool that loses the header leaves 1 mm cubes, so such a copy shows this view of the scan.
    as_cubes = {
        n: Grid(images[n].values, preview.native_shape * 1.0)
        for n, preview in enumerate(previews)
        if not np.allclose(preview.native_spacing, 1, atol=0.12)
    }
    bare = dict(zip(as_cubes, find_keypoints(list(as_cubes.values())), strict=True))
    thumbnails = in_batches(_thumbnails, [Grid(image.values, np.full(3, 32.0)) for image in images])
    return [
        Features(
            preview.native_spacing,
            heads.get(n),
            keypoints,
            bare.get(n, NO_KEYPOINTS),
            anatomy=_asymmetric(heads[n]) if n in heads else looks_like_anatomy(images[n]),
            thumbnail=thumbnails[n],
        )
        for n, (preview, keypoints) in enumerate(zip(previews, find_keypoints(images), strict=True))
    ]


def _thumbnails(batch: Grid) -> list[np.ndarray]:
    detail = batch.at_resolution(1, 0.5).detail(1, 0.02).values.flatten(1)
    return list((24 * detail).round().clamp(-127, 127).char().cpu().numpy())


def _may_be_head(image: Grid) -> bool:
    sides_fit = HEAD_EXTENTS_MM[0] <= image.extent.min() <= image.extent.max() <= HEAD_EXTENTS_MM[1]
    return bool(
        sides_fit and image.extent.prod() <= MAX_HEAD_BOX_MM3 and not looks_like_label_map(image)
    )


def _asymmetric(head: Head) -> bool:
    return bool(head.embedding @ mirrored(head.embedding) < MAX_SYMMETRY)


def _heads(images: dict[int, Grid], device: str) -> dict[int, Head]:
    """Each contrast's template is tried on the images that none before it surely fits."""
    best: dict[int, tuple[Alignment, Contrast]] = {}
    for contrast in Contrast:
        unsure = [n for n in images if n not in best or best[n][0].fit < SURE_FIT]
        if not unsure:
            break
        placings = align([images[n] for n in unsure], shipped_template(device, contrast))
        for n, placed in zip(unsure, placings, strict=True):
            if n not in best or placed.fit > best[n][0].fit:
                best[n] = placed, contrast
    heads = {}
    for contrast in Contrast:
        own = [n for n, (placed, c) in best.items() if c is contrast and placed.fit >= MIN_FIT]
        for n, detail in zip(own, as_t1([images[n] for n in own], contrast), strict=True):
            if head := _head(detail, best[n][0], contrast, device):
                heads[n] = head
    return heads


def _head(detail: Grid, placed: Alignment, contrast: Contrast, device: str) -> Head | None:
    template = shipped_template(device, contrast)
    cover = float(
        detail.contains(apply_affine(template.fold_points, placed.transform)).float().mean()
    )
    if cover < MIN_COVER:
        return None
    pattern = fold_pattern(detail, placed.transform, template)
    embedding, fine = (embed(pattern, size).cpu().numpy() for size in (EMBEDDING_SIZE, FINE_SIZE))
    well_measured = (
        contrast is Contrast.T1
        and placed.fit >= WELL_MEASURED_FIT
        and cover >= WELL_MEASURED_COVER
        and _shows_folds(detail, placed, template)
    )
    transform = placed.transform.cpu().double().numpy()
    return Head(contrast, transform, placed.fit, cover, embedding, fine, well_measured)


def _shows_folds(detail: Grid, placed: Alignment, template: Template) -> bool:
    """A blurred or noisy head fits the template well, yet would differ even from itself."""
    points = apply_affine(template.fold_points, placed.transform).flatten(0, 1)
    inside = detail.contains(points)
    fine, beside = (detail.sample(points[inside] + detail.tensor([mm, 0, 0])) for mm in (0, 4))
    fine_fit = correlation(fine, template.mean_folds[0].flatten()[inside])
    return bool(fine_fit >= MIN_FINE_FIT * placed.fit and correlation(fine, beside) <= MAX_BLUR)

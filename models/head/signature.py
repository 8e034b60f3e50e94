"""Finds the head in a preview, and measures its fold pattern."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..fingerprint import Preview, Signature
from ..imaging.grid import Grid, apply_affine
from ..imaging.registration import correlation
from ..types import Contrast, Units
from .alignment import Alignment, align
from .cortical_pattern import embed, fold_pattern
from .encoder import load_encoder
from .method import Head, HeadMri, mirrored
from .template import Template, shipped_template
from .translation import as_t1

MIN_FIT = 0.5  # heads of the train split fit at 0.62 or more, and bodies at under 0.35
SURE_FIT = 0.74  # no head fits the template of another contrast this well
MIN_COVER = 0.3
# Only well-measured heads can show that a record is mixed. Nearly all T1s of the train split are.
WELL_MEASURED_FIT, WELL_MEASURED_COVER = 0.58, 0.5
MAX_WHITE = 0.05  # of the voxels: a windowed CT has its whole skull at the top of the scale
MIN_FINE_FIT = 0.62  # of the fit: real T1s reach about 0.72, and noise on a blurred one 0.57
MAX_BLUR = 0.62  # the correlation of detail 4 mm apart: real T1s stay under 0.5
MAX_TRANSLATED_BLUR = 0.47  # the translator smooths noise, which then counts as blur
MAX_SYMMETRY = 0.85  # real heads stay under 0.5; symmetric templates reach 1
FINE_SIZE = 8192
ABOVE_THE_EYES = np.array([0.0, 0, 8, 1])  # in the template: the level of the lateral ventricles


def head_signatures(
    images: Sequence[Grid], previews: Sequence[Preview], encoder: Path | None
) -> list[Signature | None]:
    """Each image's signature, or None if no template fits enough of it."""
    best, signatures = _best_alignments(images), {}
    for contrast in Contrast:
        own = [n for n, (placed, c) in best.items() if c is contrast and placed.fit >= MIN_FIT]
        for n, detail in zip(
            own,
            as_t1([images[n] for n in own], [best[n][0].transform for n in own], contrast),
            strict=True,
        ):
            signatures[n] = signature = _signature(detail, best[n][0], contrast, previews[n])
            if signature and encoder:
                network = load_encoder(encoder, detail.device)
                encoded = network.encode(images[n], best[n][0].transform).cpu().numpy()
                padded = np.pad(encoded, (0, HeadMri.embedding_size - len(encoded)))
                signatures[n] = replace(signature, indexed=padded)
    return [signatures.get(n) for n in range(len(images))]


def _best_alignments(images: Sequence[Grid]) -> dict[int, tuple[Alignment, Contrast]]:
    """Tries each contrast's template on the images that none before it surely fits."""
    best: dict[int, tuple[Alignment, Contrast]] = {}
    for contrast in Contrast:
        unsure = [n for n in range(len(images)) if n not in best or best[n][0].fit < SURE_FIT]
        if not unsure:
            break
        template = shipped_template(images[0].device, contrast)
        for n, placed in zip(unsure, align([images[n] for n in unsure], template), strict=True):
            if n not in best or placed.fit > best[n][0].fit:
                best[n] = placed, contrast
    return best


def _signature(
    detail: Grid, placed: Alignment, contrast: Contrast, preview: Preview
) -> Signature | None:
    template = shipped_template(detail.device, contrast)
    inside = detail.contains(apply_affine(template.fold_points, placed.transform))
    if (cover := float(inside.float().mean())) < MIN_COVER:
        return None
    pattern = fold_pattern(detail, placed.transform, template)
    embedding, fine = (embed(pattern, n).cpu().numpy() for n in (HeadMri.embedding_size, FINE_SIZE))
    anatomy = bool(embedding @ mirrored(embedding) < MAX_SYMMETRY)
    transform = placed.transform.cpu().double().numpy()
    is_mri = (
        preview.modality != "CT"
        and preview.units is not Units.HOUNSFIELD
        and preview.share_at(255) < MAX_WHITE
        and placed.fit >= WELL_MEASURED_FIT
    )
    return Signature(
        embedding,
        quality=placed.fit,
        well_measured=(
            is_mri
            and cover >= WELL_MEASURED_COVER
            and _shows_folds(detail, placed, template, translated=contrast is not Contrast.T1)
        ),
        anatomy=anatomy,
        exclusive=is_mri,  # at 8 bits it could pass for a windowed CT
        focus=(transform @ ABOVE_THE_EYES)[:3],
        details=vars(Head(contrast, transform, fine.astype(np.float16))),
    )


def _shows_folds(detail: Grid, placed: Alignment, template: Template, *, translated: bool) -> bool:
    """Whether the folds are sharp and clean.

    A blurred or noisy head fits the template well, yet would differ even from itself.
    """
    points = apply_affine(template.fold_points, placed.transform)
    inside = detail.contains(points)
    fine, beside, mean = (
        (values * inside).flatten()
        for values in (
            detail.sample(points),
            detail.sample(points + detail.tensor([4, 0, 0])),
            template.mean_folds[0],
        )
    )
    if translated:  # its fit to a synthesised contrast's folds says little
        return bool(correlation(fine, beside) <= MAX_TRANSLATED_BLUR)
    fine_fit = correlation(fine, mean)
    return bool(fine_fit >= MIN_FINE_FIT * placed.fit and correlation(fine, beside) <= MAX_BLUR)

"""Tells anatomy from phantoms, masks and test patterns, which are uniform in large parts."""

import numpy as np
import torch

from ..fingerprint import Preview
from ..imaging.grid import VOXEL_BLUR, Grid
from ..imaging.preview import AIR
from ..types import Units
from .label_maps import MIN_EQUAL_NEIGHBOURS

# Each is taken at the flattest quarter of the foreground.
MIN_STRUCTURE = 0.007  # in intensity; real scans of the train split have 0.015 or more
MIN_STRUCTURE_TO_NOISE = 0.36  # white noise gives 0.22, and those scans 0.52 or more
# Of detail to signal, at the busiest quarter. MR of the train split has 0.1, and CT 0.012 or more.
MIN_CONTRAST = 0.012


def looks_like_label_map(image: Grid) -> bool:
    """Whether most foreground voxels equal their neighbour, as in masks and label maps."""
    foreground = image.values[:-1] > AIR
    equal = (image.values[:-1] == image.values[1:]) & foreground
    return bool(equal.count_nonzero() >= MIN_EQUAL_NEIGHBOURS * foreground.count_nonzero())


def looks_like_anatomy(image: Grid, preview: Preview) -> bool:
    step = np.maximum(image.spacing, 2.5)
    if looks_like_label_map(image) or _is_one_substance(image, preview, step):
        return False
    small = image.at_resolution(step, VOXEL_BLUR * step)
    smooth, smoother = small.filtered(0.8 * step).values, small.filtered(1.6 * step).values

    def pooled(values: torch.Tensor) -> torch.Tensor:
        return (
            small.with_values(values)
            .filtered(1.2 * step, np.ceil(np.divide(values.shape, 3)))
            .values
        )

    tissue = pooled((smooth > AIR).float()) > 0.9
    if not tissue.any():
        return False
    noise = pooled((small.values - smooth).square_())[tissue].sqrt()
    structure = pooled((smooth - smoother).square_())[tissue].sqrt()
    return bool(
        structure.quantile(0.25) > MIN_STRUCTURE
        and (structure / (noise + 0.002)).quantile(0.25) > MIN_STRUCTURE_TO_NOISE
    )


def _is_one_substance(image: Grid, preview: Preview, step: np.ndarray) -> bool:
    """Judges by the true values, as a preview stretches faint ripples over its whole scale."""
    if preview.units is Units.HOUNSFIELD:  # soft tissues differ little on that scale
        return False
    true = image.with_values(image.tensor((preview.levels - preview.levels[0])[preview.voxels]))
    small = true.at_resolution(step, VOXEL_BLUR * step)
    smooth, smoother = small.filtered(0.8 * step).values, small.filtered(1.6 * step).values
    inside = smoother >= 0.8 * smoother[smoother >= smoother.mean()].median()
    return bool(
        inside.any()
        and ((smooth - smoother).abs() / smoother)[inside].quantile(0.75) < MIN_CONTRAST
    )

"""A CT preview as the method sees it: the body alone, on one scale of densities."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..fingerprint import Preview
from ..imaging.grid import Grid
from ..types import Units

# Lung vessels, fat against muscle, and bone each get a good part of the scale. Little goes to the
# range that a contrast agent changes.
HOUNSFIELD = (-1000, -600, -150, 30, 170, 400, 1100)
DENSITY = (0, 0.17, 0.3, 0.52, 0.57, 0.75, 1)
# A windowed CT has lost its units. Its ends are taken for air and bone, and the rest for tissue.
WINDOW, WINDOW_HU = (0, 0.03, 0.12, 0.9, 1), (-1000, -1000, -120, 200, 600)
SOFT_TISSUE = (0.27, 0.6)  # densities
MASK_MM = 6.0
ONE_TISSUE, MAX_ONE_TISSUE = 0.015, 0.7  # densities either way, and their share of the body
MIN_PART = 0.15  # of the largest; a second leg stays, and a pad or a bottle goes


@dataclass(frozen=True)
class Body:
    image: Grid  # densities from 0 to 1, and 0 where there is only table, holder or air
    mask: Grid  # 1 inside the body, lungs and sinuses included


def find_body(image: Grid, preview: Preview) -> Body:
    """Finds the large masses of soft tissue and what they enclose, and blanks all else."""
    levels = preview.levels
    if preview.units is not Units.HOUNSFIELD:
        levels = np.interp((levels - levels[0]) / max(np.ptp(levels), 1e-9), WINDOW, WINDOW_HU)
    scale = image.tensor(np.interp(levels, HOUNSFIELD, DENSITY))
    density = image.with_values(scale[(image.values * 255).round_().int()])
    small = density.at_resolution(MASK_MM / 2, 0)
    solid = small.values > SOFT_TISSUE[0]
    soft, dense = (
        small.with_values(part.float()).at_resolution(MASK_MM, 5.0)
        for part in (solid & (small.values < SOFT_TISSUE[1]), solid)
    )
    inside = _enclosed((soft.values > 0.6).cpu().numpy(), (dense.values > 0.6).cpu().numpy())
    mask = soft.with_values(image.tensor(inside))
    margin = mask.filtered(4.0, density.shape).values.mul_(4).clamp_(max=1)
    return Body(density.with_values(density.values * margin), mask)


def _enclosed(soft: np.ndarray, solid: np.ndarray) -> np.ndarray:
    """The large parts of `soft`, with the bone beside them and the hollows between them."""
    labels, count = ndimage.label(soft)
    if not count:
        return soft
    sizes = np.bincount(labels.ravel())
    sizes[0] = 0
    body = ndimage.binary_dilation((sizes >= MIN_PART * sizes.max())[labels], None, 3, solid)
    # From three sides of a slice, as a scan's border may cut a lung open on the fourth.
    behind = [
        np.flip(np.logical_or.accumulate(np.flip(body, back), axis), back)
        for axis in (0, 1)
        for back in ((), axis)
    ]
    return np.sum(behind, 0) >= 3


def has_many_tissues(body: Body) -> bool:
    """Whether no one density fills most of the body, as in a phantom. Noise changes nothing."""
    smooth = body.image.filtered(3.0, body.mask.shape).values
    inside = smooth[body.mask.filtered(MASK_MM).values > 0.9]
    return bool(
        len(inside)
        and ((inside - inside.median()).abs() < ONE_TISSUE).float().mean() < MAX_ONE_TISSUE
    )

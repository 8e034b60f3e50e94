"""Synthesises other MR contrasts, with the faults of clinical scans, from T1 heads."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..fingerprint import Preview
from ..head.template import Template
from ..imaging.grid import Grid, apply_affine
from ..imaging.preview import as_grid
from ..types import Contrast
from .fields import smooth_noise

# The ranges of brightness, against grey matter's, of fluid and of white matter. Between them they
# also take in diffusion, susceptibility and inversion recovery.
TISSUES = {
    Contrast.T1: ((0.15, 0.6), (1.08, 1.7)),
    Contrast.T2: ((1.35, 3.0), (0.55, 0.88)),
    Contrast.FLAIR: ((0.05, 0.55), (0.65, 0.97)),
    Contrast.PD: ((0.6, 1.35), (0.68, 0.92)),
}
CORE_MM, CLOSING_MM = 5.0, 9.0


@dataclass(frozen=True)
class Anatomy:
    """A T1 head, taken apart."""

    preview: Preview
    placed: Tensor  # (4, 4) from the template
    even: Grid  # its values without shading, with the brain's mean at 1
    cranium: Tensor  # from 1 inside the skull to 0 outside

    @property
    def has_skull(self) -> bool:
        return bool((self.even.values[self.cranium == 0] > 0.5).float().mean() > 0.05)


def anatomy_of(preview: Preview, placed: Tensor, template: Template) -> Anatomy:
    image = as_grid(preview, "cpu")
    values = image.tensor(preview.levels - preview.levels[0])[torch.tensor(preview.voxels).int()]
    in_template = apply_affine(image.points(), placed.inverse())
    brain, near = (mask.sample(in_template) > 0.5 for mask in (template.brain, template.surround))
    total, share = (image.with_values(v * brain).filtered(20).values for v in (values, 1.0))
    even = image.with_values(
        values / (total / share.clamp(min=1e-3)).clamp(min=1e-3 * values.max())
    )

    def distance(mask: np.ndarray) -> np.ndarray:
        return ndimage.distance_transform_edt(~mask, image.spacing)

    # The cranium is the brain's core, grown back, with its sulci closed and a rim of fluid added.
    tissue = ((even.values > 0.55) & near).numpy()
    labels, _ = ndimage.label(distance(~tissue) > CORE_MM)
    core = labels == 1 + np.bincount(labels.ravel())[1:].argmax()
    cortex = tissue & (distance(core) < CORE_MM + 5)
    closed = ndimage.binary_fill_holes(distance(cortex) < CLOSING_MM)
    cranium = ((distance(~closed) - CLOSING_MM + 3.5) / 2).clip(0, 1)
    return Anatomy(preview, placed, even, image.tensor(cranium))


def with_contrast(head: Anatomy, contrast: Contrast, rng: np.random.Generator) -> Grid:
    """Gives fluid, grey and white matter, and the scalp, new brightnesses."""
    even, inside = head.even.values.numpy(), head.cranium
    fluid, white = (np.exp(rng.uniform(*np.log(span))) for span in TISSUES[contrast])
    shares = rng.uniform([0.02, 0.3, 0.72], [0.1, 0.48, 0.88])
    knots = np.quantile(even[(inside > 0.9).numpy()], shares)
    brain = head.even.tensor(np.interp(even, knots, [fluid, 1, white]))
    if rng.random() < 0.3:  # vessels in the sulci, bright with an agent or dark by susceptibility
        sulci = head.even.tensor(np.interp(even, knots[:2], [1, 0.1], right=0.02))
        vessels = (smooth_noise(head.even, 2.0, rng) - 1).clamp(0, 1) * sulci
        brain += vessels * (rng.uniform(0.5, 2.5) if contrast is Contrast.T1 else -0.8 * brain)
    muscle, fat = rng.uniform(0.15, 0.8), rng.uniform(0.1, 2.2)
    scalp = head.even.tensor(np.interp(even, [0.15, 0.7, 1.8], [0.02, muscle, fat]))
    return head.even.with_values(inside * brain + (1 - inside) * scalp)


def with_lesions(image: Grid, head: Anatomy, rng: np.random.Generator) -> tuple[Grid, Tensor]:
    """Adds spots, and a tumour or a cavity. Also returns where the brain is as it was."""
    values, inside = image.values, head.cranium > 0.9
    spots = (
        (smooth_noise(image, 3.0, rng) > rng.uniform(2, 3.5)) & (head.even.values > 1.1) & inside
    )
    values = torch.where(spots, rng.uniform(0.6, 1.7), values)
    places = image.points()
    centre = places[inside][rng.integers(int(inside.sum()))]
    size = (places - centre).norm(dim=-1) / rng.uniform(12, 38) + 0.2 * smooth_noise(image, 8, rng)
    core, rim, around = rng.uniform([0.2, 0.6, 0.7], [2.2, 2.4, 1.7])
    tumour = image.tensor(np.interp(size, [0.45, 0.55, 0.7, 1], [core, rim, around, around]))
    weight = ((1.1 - size) * 5).clamp(0, 1) * inside
    return image.with_values(values.lerp(tumour, weight)), weight < 0.5


def as_scanned(image: Grid, slice_mm: np.ndarray, noise: float, rng: np.random.Generator) -> Grid:
    """Adds shading and noise, and averages over slices of `slice_mm` (3,), if those are thicker."""
    shaded = image.with_values(image.values * torch.exp(0.12 * smooth_noise(image, 50, rng)))
    spacing = np.maximum(image.spacing, slice_mm)
    thick = shaded.at_resolution(spacing, 0.33 * spacing)
    grain = thick.tensor(rng.normal(0, noise, (2, *thick.values.shape)))
    return thick.with_values(torch.hypot(thick.values + grain[0], grain[1]))


def stripped(image: Grid, head: Anatomy, rng: np.random.Generator) -> Grid:
    """Blanks all but the brain, by a mask that may be tight or loose."""
    shown = head.cranium * (torch.tensor(head.preview.voxels) > 0)
    mask = head.even.with_values(shown).filtered(2.0, image.shape).values > rng.uniform(0.4, 0.85)
    return image.with_values(image.values * mask)

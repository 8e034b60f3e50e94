"""Trains the translator, on contrasts and faults that are synthesised from T1 heads."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ..head.template import Template
from ..head.translation import Translator, brain_box, fine_detail, inputs
from ..imaging.grid import Grid, apply_affine
from ..imaging.preview import as_grid, normalise_intensity
from ..types import Contrast
from .head_contrasts import Anatomy, as_scanned, stripped, with_contrast, with_lesions
from .precision import mixed_precision

STEPS, PATCHES, SIDE = 5000, 16, 18
APPEARANCE_NOISE = 0.06


@dataclass(frozen=True)
class Example:
    given: Tensor  # (3, x, y, z)
    appearance: Tensor
    wanted: Tensor  # (x, y, z)
    brain: Tensor  # (x, y, z) bool: where the loss counts


def synthetic_scan(
    head: Anatomy, contrast: Contrast, rng: np.random.Generator
) -> tuple[Grid, Tensor]:
    """The head as a clinical scan's preview would show it, and where no lesion has changed it."""
    image, intact = (
        with_contrast(head, contrast, rng),
        torch.ones_like(head.cranium, dtype=torch.bool),
    )
    if rng.random() < 0.4:
        image, intact = with_lesions(image, head, rng)
    slice_mm = np.array([0, 0, rng.uniform(1, 6.5)])[
        rng.permutation(3) if rng.random() < 0.5 else ...
    ]
    scanned = as_scanned(image, slice_mm, rng.uniform(0.005, 0.05), rng)
    if rng.random() < 0.2 or not head.has_skull:
        scanned = stripped(scanned, head, rng)
    return scanned.with_values(normalise_intensity(scanned.values)[0] / 255), intact


def synthetic_example(
    head: Anatomy, contrast: Contrast, template: Template, rng: np.random.Generator
) -> Example:
    image, intact = synthetic_scan(head, contrast, rng)
    wanted = fine_detail(as_grid(head.preview, "cpu"))
    given, appearance = inputs(image, head.placed, template)
    brain = template.brain.sample(apply_affine(wanted.points(), head.placed.inverse())) > 0.5
    brain &= head.even.with_values(intact.float()).filtered(0, wanted.shape).values > 0.5
    box = brain_box(wanted, head.placed, template)
    return Example(
        given[(slice(None), *box)].bfloat16(),
        appearance,
        wanted.values[box].bfloat16(),
        brain[box].clone(),
    )


def fit_translator(examples: Sequence[Example], seed: int = 0) -> nn.Module:
    """Trains on batches of patches from all over the brain."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    network = Translator()
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.006, total_steps=STEPS)
    centres = [example.brain.nonzero()[::17].numpy().copy() for example in examples]
    for _ in range(STEPS):
        chosen = rng.integers(len(examples), size=PATCHES).tolist()
        patches = (_patch(examples[n], centres[n], rng) for n in chosen)
        given, wanted, brain = map(torch.stack, zip(*patches, strict=True))
        appearance = torch.stack([examples[n].appearance for n in chosen])
        with mixed_precision("cpu"):
            noisy = appearance + APPEARANCE_NOISE * torch.randn_like(appearance)
            made = network(given.float(), noisy)
        loss = ((made.float() - wanted).square() * brain)[:, 2:-2, 2:-2, 2:-2].mean()
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 0.5)
        optimiser.step()
        schedule.step()
    return network.requires_grad_(False)


def _patch(example: Example, places: np.ndarray, rng: np.random.Generator) -> list[Tensor]:
    """Cuts a patch, flipped at random so that a mirrored scan gives the mirrored result."""
    low = (places[rng.integers(len(places))] - SIDE // 2).clip(
        0, np.array(example.brain.shape) - SIDE
    )
    box: tuple = (..., *(slice(start, start + SIDE) for start in low))
    flips = [axis for axis in (-3, -2, -1) if rng.random() < 0.5]
    return [part[box].flip(flips) for part in (example.given, example.wanted, example.brain)]

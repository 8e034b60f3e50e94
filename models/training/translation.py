"""Trains a translator, on the few real pairs and on contrasts synthesised from many T1s."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ..head.template import Template
from ..head.translation import channels, fine_detail, translator
from ..imaging.grid import Grid, apply_affine
from ..imaging.preview import normalise_intensity
from ..imaging.registration import Target, refine, scattered
from ..types import Contrast

STEPS, PATCHES, SIDE = 900, 8, 20
# The ranges of brightness, against grey matter's, that fluid and white matter are given.
TISSUES = {Contrast.T2: ((1.1, 2.6), (0.55, 0.85)), Contrast.FLAIR: ((0.05, 0.5), (0.68, 0.95))}


@dataclass(frozen=True)
class Example:
    given: Tensor  # (3, x, y, z)
    wanted: Tensor  # (x, y, z)
    brain: Tensor  # (x, y, z) bool


def real_example(
    image: Grid, placed: Tensor, t1: Grid, t1_placed: Tensor, template: Template
) -> Example:
    """Makes an example of one person's two scans, each with its transform from the template."""
    own, detail = fine_detail(image), fine_detail(t1)
    brain = _brain(own, placed, template)
    points = scattered(own, brain, 20_000)
    transform = (t1_placed @ placed.inverse())[None]
    for sigma in (2.0, 1.0):
        fixed, moving = (_sign_free(grid, sigma) for grid in (own, detail))
        transform, _ = refine(Target.of(fixed, points), moving, transform, 40)
    there = apply_affine(own.points(), transform[0])
    return Example(channels(image), detail.sample(there), brain & t1.contains(there, 2))


def synthetic_example(
    t1: Grid, placed: Tensor, template: Template, contrast: Contrast, rng: np.random.Generator
) -> Example:
    """Gives the T1's three tissues new brightnesses, then thick slices and noise."""
    inside = _brain(t1, placed, template)
    total, share = (t1.with_values(v * inside).filtered(20).values for v in (t1.values, 1.0))
    local = total / share.clamp(min=1e-3)
    even = (t1.values / local.clamp(min=1e-3)).numpy()
    fluid, white = (rng.uniform(*span) for span in TISSUES[contrast])
    knots = np.quantile(
        even[inside.numpy()], [0.03, rng.uniform(0.25, 0.4), rng.uniform(0.65, 0.8)]
    )
    voxels = np.where(
        inside.numpy(), np.interp(even, knots, [fluid, 1, white]), 0.4 * even.clip(max=2)
    )
    thickness = np.array([0, 0, rng.uniform(0.5, 2.2)])[
        rng.permutation(3) if rng.random() < 0.3 else ...
    ]
    voxels = t1.with_values(t1.tensor(voxels)).filtered(thickness).values.numpy()
    voxels += rng.normal(0, rng.uniform(0.005, 0.04), voxels.shape)
    normalised = t1.with_values(t1.tensor(normalise_intensity(voxels)[0] / 255))
    wanted = fine_detail(t1)
    return Example(channels(normalised), wanted.values, _brain(wanted, placed, template))


def fit_translator(
    real: Sequence[Example], synthetic: Sequence[Example], seed: int = 0
) -> nn.Module:
    """Trains a translator on batches of patches, half of which are real."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    network = translator()
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=STEPS)
    pools = [[(e, e.brain.nonzero().numpy()) for e in examples] for examples in (real, synthetic)]
    for _ in range(STEPS):
        chosen = [pool[rng.integers(len(pool))] for pool in pools * (PATCHES // 2)]
        given, wanted, brain = map(
            torch.stack, zip(*(_patch(*c, rng) for c in chosen), strict=True)
        )
        error = network(given.contiguous(memory_format=torch.channels_last_3d))[:, 0] - wanted
        loss = (error.square() * brain)[:, 2:-2, 2:-2, 2:-2].mean()
        optimiser.zero_grad()
        loss.backward()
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


def _brain(image: Grid, placed: Tensor, template: Template) -> Tensor:
    return template.brain.sample(apply_affine(image.points(), placed.inverse())) > 0.5


def _sign_free(detail: Grid, sigma: float) -> Grid:
    """Where edges are, whichever side of them is brighter."""
    steps = torch.gradient(detail.filtered(sigma).values)
    return detail.with_values(torch.stack(steps).norm(dim=0)).detail(6.0, 0.02)

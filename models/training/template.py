"""Makes the head template: align heads to the current mean, average them, and repeat."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import nn

from ..head.alignment import align, coarse_detail, medium_detail
from ..head.template import Template
from ..head.translation import fine_detail, translate
from ..imaging.grid import Grid, apply_affine

ROUNDS = 4
KEPT_SHARE = 0.9  # the worst fits of a round are left out of its mean

Placed = list[tuple[Grid, torch.Tensor]]  # images with their transforms from the template


def fit_template(start: Grid, heads: Sequence[Grid], whole: Sequence[bool]) -> Template:
    """Fits the T1 template by aligning and averaging in rounds.

    `start` is a stripped brain on the template's grid; `whole` marks heads with a skull.
    """
    brain = _symmetric(start.with_values((start.values > 0.2).float()))
    brain = brain.with_values((brain.filtered(2.0).values > 0.5).float())
    placed = with_skull = [(start, torch.eye(4, device=start.values.device))]
    template = _average(brain, placed, with_skull)
    for _ in range(ROUNDS):
        alignments = [align([head], template)[0] for head in heads]
        ranked = sorted(range(len(heads)), key=lambda n: -alignments[n].fit)
        kept = ranked[: round(KEPT_SHARE * len(heads))]
        placed = [(heads[n], alignments[n].transform) for n in kept]
        with_skull = [pair for n, pair in zip(kept, placed, strict=True) if whole[n]]
        template = _average(brain, placed, with_skull)
    return template


def fit_contrast(t1: Template, placed: Placed, network: nn.Module) -> Template:
    """Averages scans of one contrast, and their translations, where the T1 template placed them."""
    coarse, medium = (_mean(t1.brain, placed, detail) for detail in (coarse_detail, medium_detail))
    translated = [
        (translate(network, image, transform, t1), transform) for image, transform in placed
    ]
    return replace(
        t1,
        coarse=coarse,
        medium=medium,
        translated=_mean(t1.brain, translated, lambda image: image),
    )


def _average(brain: Grid, placed: Placed, with_skull: Placed) -> Template:
    head = _mean(brain, with_skull, lambda image: image)
    coarse, medium, fine = (
        _mean(brain, placed, d) for d in (coarse_detail, medium_detail, fine_detail)
    )
    return Template(brain, head, coarse, medium, fine, translated=fine)


def _mean(space: Grid, placed: Placed, measure: Callable[[Grid], Grid]) -> Grid:
    grid = space.points()
    total, count = torch.zeros_like(space.values), torch.zeros_like(space.values)
    for image, transform in placed:
        points = apply_affine(grid, transform)
        inside = image.contains(points)
        total += measure(image).sample(points) * inside
        count += inside
    return _symmetric(space.with_values(total / count.clamp(min=len(placed) / 4)))


def _symmetric(image: Grid) -> Grid:
    return image.with_values((image.values + image.values.flip(0)) / 2)

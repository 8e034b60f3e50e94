"""Turns the fine detail of any contrast into a T1's, so that all heads share one index.

The network is not told the contrast. It is shown how bright a few zones of the brain are.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ..imaging.batching import in_batches
from ..imaging.convolutions import Narrowing, Pointwise, Widening
from ..imaging.grid import Grid, apply_affine
from ..imaging.preview import FLAT
from ..imaging.weights import load_weights
from ..types import Contrast
from .template import ZONES, Template, shipped_template

SHIPPED = Path(__file__).parents[1] / "assets" / "translator.npz"
WIDTH = 16
APPEARANCE_SIZE = 2 * ZONES + 3


class Translator(nn.Module):
    """Sees 15 mm: enough to tell tissues apart, and too little to know a person."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            [
                Widening(3, WIDTH, 3, padding=1),
                Pointwise(WIDTH, WIDTH, 1),
                nn.Conv3d(WIDTH, WIDTH, 3, padding=1),
            ]
        )
        self.last = Narrowing(WIDTH, 1, 3, padding=1)
        self.tuning = nn.Sequential(
            nn.Linear(APPEARANCE_SIZE, 32), nn.Tanh(), nn.Linear(32, 2 * WIDTH * len(self.layers))
        )

    def forward(self, values: Tensor, appearance: Tensor) -> Tensor:
        """From (n, 3, x, y, z) to (n, x, y, z). The appearance scales and shifts each layer."""
        tunings = self.tuning(appearance).view(len(values), -1, 2, WIDTH, 1, 1, 1).unbind(1)
        for layer, tuning in zip(self.layers, tunings, strict=True):
            values = torch.addcmul(tuning[:, 0], layer(values), 1 + tuning[:, 1].tanh())
            values = nn.functional.leaky_relu_(values, 0.1)
        return self.last(values)[:, 0]


def fine_detail(image: Grid) -> Grid:
    return _fine(image).detail(3.0, FLAT)


def inputs(image: Grid, placed: Tensor, template: Template) -> tuple[Tensor, Tensor]:
    """What the translator is given: channels (3, x, y, z), and the scan's appearance."""
    fine = _fine(image)
    points, zones = template.zones
    there = apply_affine(points, placed)
    members = zones * fine.contains(there)
    level = fine.sample(there) @ members.sum(0) / members.sum().clamp(min=1)
    channels = [4 * (fine.values - level), *(fine.detail(mm, FLAT).values for mm in (3.0, 9.0))]
    means = [members @ fine.with_values(c).sample(there) for c in channels[::2]]
    means = [total / (members.sum(1) + 5) for total in means]
    return torch.stack(channels), torch.cat(
        [*means, fine.tensor(np.log(np.maximum(image.spacing, 2) / 2))]
    )


def as_t1(images: Sequence[Grid], placings: Sequence[Tensor], contrast: Contrast) -> list[Grid]:
    """The fine detail that a T1 of each head would show. A T1 needs no network for that."""
    if contrast is Contrast.T1:
        return in_batches(lambda batch: fine_detail(batch).unbatched(), images)
    return [
        translate(shipped_translator(image.device), image, placed, shipped_template(image.device))
        for image, placed in zip(images, placings, strict=True)
    ]


def translate(network: nn.Module, image: Grid, placed: Tensor, template: Template) -> Grid:
    """Runs the network on the box around the brain. The result is zero elsewhere."""
    given, appearance = inputs(image, placed, template)
    result = image.with_values(torch.zeros_like(given[0]))
    box = brain_box(result, placed, template)
    result.values[box] = network(given[(slice(None), *box)][None], appearance[None])[0]
    return result


def brain_box(image: Grid, placed: Tensor, template: Template) -> tuple[slice, ...]:
    """The voxels that hold the brain, with a margin."""
    there = apply_affine(template.coarse_target.points, placed).cpu().numpy()
    low, high = ((ends + image.extent / 2) / image.spacing for ends in (there.min(0), there.max(0)))
    low = (low - 1).clip(0, image.shape - 2).astype(int)
    return tuple(map(slice, low, np.maximum(high + 2, low + 2).astype(int)))


def _fine(image: Grid) -> Grid:
    return image.at_resolution(2.2, 1.2)


@cache
def shipped_translator(device: str) -> nn.Module:
    return load_weights(Translator(), SHIPPED, device)

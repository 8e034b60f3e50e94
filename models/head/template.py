"""The average head that scans are aligned to. `training/template.py` makes it."""

from dataclasses import dataclass, fields
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import torch

from ..imaging.grid import Grid
from ..imaging.registration import Target, scattered
from ..types import Contrast

SHIPPED = Path(__file__).parents[1] / "assets" / "template.npz"
STEP_MM = 2.0
SHAPE = (96, 112, 96)
ZONES = 8
CENTRE_MNI = (0.0, -18.0, 10.0)


@dataclass(frozen=True, eq=False)
class Template:
    """For one contrast: left-right symmetric means, all on one grid in MNI152 space."""

    brain: Grid  # 1 inside the brain
    head: Grid  # intensity, over whole T1 heads
    coarse: Grid  # local contrast at 8 mm
    medium: Grid  # at 4 mm
    fine: Grid  # at 2 mm, of T1 scans
    translated: Grid  # at 2 mm, of this contrast's scans once made to look like T1

    @cached_property
    def surround(self) -> Grid:
        """The brain with the dark rim that it has whether or not the skull was stripped."""
        return self.brain.with_values((self.brain.filtered(3.0).values > 0.2).float())

    @cached_property
    def coarse_target(self) -> Target:
        return Target.of(self.coarse, scattered(self.brain, self.surround.values > 0, 2500))

    @cached_property
    def sparse_target(self) -> Target:
        return Target.of(self.medium, scattered(self.brain, self.surround.values > 0, 4000))

    @cached_property
    def medium_target(self) -> Target:
        return Target.of(self.medium, scattered(self.brain, self.surround.values > 0, 16000))

    @cached_property
    def fold_points(self) -> torch.Tensor:
        """(2, n, 3): points well inside the left half of the brain, and their mirror images.

        They form a checkerboard, as neighbouring voxels would say nearly the same.
        """
        inner = self.brain.filtered(3.0).values > 0.9
        indices = inner[: SHAPE[0] // 2].nonzero()
        left = self.brain.position(indices[indices.sum(1) % 2 == 0])
        return torch.stack([left, left * self.brain.tensor([-1, 1, 1])])

    @cached_property
    def zones(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Points (n, 3) in the brain, and (ZONES, n) which zone each lies in.

        The zones are the shallow and the deep brain, each by how bright a T1 is there.
        """
        points = self.fold_points.flatten(0, 1)[::13]
        brightness, depth = self.head.sample(points), self.brain.filtered(10.0).sample(points)
        deep = depth > depth.quantile(0.6)
        zone = torch.zeros_like(deep, dtype=torch.long)
        for number, part in enumerate((deep, ~deep)):
            limits = brightness[part].quantile(self.head.tensor([0.06, 0.3, 0.7]))
            zone += part * (4 * number + torch.bucketize(brightness, limits))
        return points, (zone == torch.arange(ZONES, device=zone.device)[:, None]).float()

    @cached_property
    def mean_folds(self) -> torch.Tensor:
        return torch.stack([mean.sample(self.fold_points) for mean in (self.fine, self.translated)])


Templates = dict[Contrast, Template]
_BY_CONTRAST = ("coarse", "medium", "translated")


def template_grid(values: torch.Tensor) -> Grid:
    return Grid(values.float(), STEP_MM * np.array(SHAPE))


def save_templates(templates: Templates, path: Path) -> None:
    """Stores the left halves, which say it all, in 8 bits."""
    grids = {
        _stored_name(c, f.name): getattr(t, f.name) for c, t in templates.items() for f in fields(t)
    }
    halves: dict = {name: grid.values[: SHAPE[0] // 2] for name, grid in grids.items()}
    stored: dict = {
        n: (h * _scale(n)).round().clamp(-127, 127).char().numpy() for n, h in halves.items()
    }
    np.savez_compressed(path, **stored)


@cache
def shipped_template(device: str, contrast: Contrast = Contrast.T1) -> Template:
    names = [_stored_name(contrast, field.name) for field in fields(Template)]
    with np.load(SHIPPED) as stored:
        halves = [torch.tensor(stored[name], device=device) / _scale(name) for name in names]
    return Template(*(template_grid(torch.cat([half, half.flip(0)])) for half in halves))


def _stored_name(contrast: Contrast, part: str) -> str:
    return f"{contrast} {part}" if part in _BY_CONTRAST else part


def _scale(name: str) -> int:
    return 127 if name in ("brain", "head") else 64

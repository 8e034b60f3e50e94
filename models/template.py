"""The average head that scans are aligned to. `fit_template.py` makes it."""

from dataclasses import dataclass, fields
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import torch

from .grid import Grid
from .registration import Target, scattered

SHIPPED = Path(__file__).parent / "assets" / "template.npz"
STEP_MM = 2.0
SHAPE = (96, 112, 96)
CENTRE_MNI = (0.0, -18.0, 10.0)


@dataclass(frozen=True, eq=False)
class Template:
    """Left-right symmetric means, all on one grid in MNI152 space."""

    brain: Grid  # 1 inside the brain
    head: Grid  # tone, over whole heads
    coarse: Grid  # local contrast at 8 mm
    medium: Grid  # at 4 mm
    fine: Grid  # at 2 mm

    @cached_property
    def surround(self) -> Grid:
        """The brain with the dark rim that it has whether or not the skull was stripped."""
        return self.brain.holding((self.brain.filtered(3.0).values > 0.2).float())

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
    def mean_folds(self) -> torch.Tensor:
        return self.fine.sample(self.fold_points)

    def save(self, path: Path) -> None:
        """Stores the left halves, which say it all."""
        grids = {field.name: getattr(self, field.name) for field in fields(self)}
        halves = {name: g.values[: SHAPE[0] // 2].cpu().half().numpy() for name, g in grids.items()}
        np.savez_compressed(path, **halves)


def template_grid(values: torch.Tensor) -> Grid:
    return Grid(values.float(), STEP_MM * np.array(SHAPE))


@cache
def shipped_template(device: str) -> Template:
    with np.load(SHIPPED) as stored:
        halves = {name: torch.tensor(half, device=device) for name, half in stored.items()}
    return Template(**{n: template_grid(torch.cat([h, h.flip(0)])) for n, h in halves.items()})

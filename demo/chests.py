"""Made-up chest CTs for the demo. They show nobody."""

import numpy as np
import torch

from dejascan.models.imaging.grid import Grid
from dejascan.models.training.ct_rescans import AIR_HU, simulate_rescan
from dejascan.models.training.fields import smooth_noise
from dejascan.models.volume import Volume

SHAPE = (144, 104, 80)
VOXEL_MM = 2.5


def synthetic_chest(person: int, visit: int = 0) -> Volume:
    """A trunk with muscles, lung vessels and bones of `person`'s own, as scanned at one `visit`."""
    space, rng = Grid(torch.empty(SHAPE), VOXEL_MM * np.array(SHAPE)), np.random.default_rng(person)
    warp = torch.stack([3 * smooth_noise(space, 25, rng) for _ in range(3)], -1)
    x, y, z = (space.points() + warp).unbind(-1)
    trunk = torch.hypot(x / 160, y / 110)
    lungs = torch.hypot((x.abs() - 68) / 52, y / 70) < 1
    ribs = ((trunk - 0.84).abs() < 0.04) & ((z + 0.3 * y) % 26 < 11)
    bones = ribs | (torch.hypot(x, y + 62) < 20)
    values = torch.where(smooth_noise(space, 5, rng) > 3 * trunk - 2.6, 45.0, -100.0)
    values = torch.where(
        lungs, -850 + 500 * (smooth_noise(space, 2.5, rng) - 0.6).clamp(0, 1.6), values
    )
    values = torch.where(bones, 450 + 150 * smooth_noise(space, 3, rng), values)
    smooth = space.with_values(torch.where(trunk < 1, values, AIR_HU)).filtered(1.5).values
    anatomy = Volume(np.asfortranarray(smooth.numpy()), space.spacing, "CT")
    return simulate_rescan(anatomy, np.random.default_rng([person, visit]), bend_mm=4).volume

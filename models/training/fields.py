"""Random smooth fields, from which shading, lesions and bends are made."""

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from ..imaging.grid import Grid


def smooth_noise(box: Grid, sigma_mm: ArrayLike, rng: np.random.Generator) -> Tensor:
    """Noise on the box's grid, blurred by `sigma_mm`, with mean 0 and spread 1."""
    knots = np.minimum(np.ceil(2 * box.extent / np.asarray(sigma_mm)) + 1, box.shape).astype(int)
    noise = Grid(box.tensor(rng.standard_normal(knots, np.float32)), box.extent)
    smooth = noise.filtered(sigma_mm, box.shape).values
    return (smooth - smooth.mean()) / smooth.std()

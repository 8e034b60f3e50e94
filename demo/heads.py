"""Made-up heads and phantoms for the demo and the tests. They show nobody."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from dejascan.models.head.alignment import align
from dejascan.models.head.template import shipped_template
from dejascan.models.imaging.grid import Grid
from dejascan.models.imaging.preview import as_grid, make_preview
from dejascan.models.training.head_contrasts import anatomy_of, as_scanned, with_contrast
from dejascan.models.types import Contrast
from dejascan.models.volume import Volume

SHAPE = (92, 112, 88)
VOXEL_MM = 2.0


def synthetic_head(person: int, visit: int = 0, device: str = "cpu") -> Volume:
    """The template with a shape and folds of `person`'s own, as scanned at one `visit`."""
    template, rng = shipped_template(device), np.random.default_rng([0, person])
    mean = template.head
    warp = torch.stack([1.5 * _field(mean, 16, rng) for _ in range(3)], -1)
    folds = torch.tanh(1.5 * _field(mean, 1.6, rng)) * template.brain.filtered(2.0).values
    texture = 1 + 0.15 * folds + 0.05 * _field(mean, 2.4, rng)
    crisp = (mean.values + 2.5 * (mean.values - mean.filtered(3.0).values)).clamp(min=0)
    head = mean.with_values(crisp * texture).sample(mean.points() + warp)
    size = rng.uniform(0.84, 0.92, 3)
    return _scanned(Grid(head, mean.extent * size), np.random.default_rng([1, person, visit]))


def synthetic_t2(person: int, visit: int = 0) -> Volume:
    """That scan as a T2 would show it, with bright fluid and dark white matter."""
    template, preview = shipped_template("cpu"), make_preview(synthetic_head(person, visit))
    (placed,) = align([as_grid(preview, "cpu")], template)
    rng = np.random.default_rng([4, person, visit])
    t2 = with_contrast(anatomy_of(preview, placed.transform, template), Contrast.T2, rng)
    scan = as_scanned(t2, t2.spacing, 0.02, rng)
    return Volume(np.asfortranarray((300 * scan.values).round().numpy()), scan.spacing)


def synthetic_phantom(visit: int) -> Volume:
    """A filled cylinder with inserts, as used for quality assurance."""
    space = shipped_template("cpu").head
    points = space.points()
    inside = (points[..., :2].norm(dim=-1) < 80) & (points[..., 2].abs() < 70)
    values = 0.7 * inside
    rng = np.random.default_rng(2)
    for _ in range(24):
        distance = (points - space.tensor(rng.uniform(-50, 50, 3))).norm(dim=-1)
        values[distance < rng.uniform(4, 10)] = rng.uniform(0, 1)
    return _scanned(space.with_values(values), np.random.default_rng([3, visit]))


def _scanned(subject: Grid, rng: np.random.Generator) -> Volume:
    """In a pose, with shading and with noise of the visit's own."""
    scan = Grid(subject.values.new_empty(SHAPE), VOXEL_MM * np.array(SHAPE))
    turn = Rotation.from_euler("xyz", rng.uniform(-6, 6, 3), degrees=True).as_matrix()
    points = scan.points() @ scan.tensor(turn) + scan.tensor(rng.uniform(-4, 4, 3))
    signal = subject.sample(points) * subject.contains(points)
    signal *= torch.exp(points @ scan.tensor(rng.normal(0, 0.0008, 3)))
    noise = rng.normal(0, 0.015, (2, *SHAPE))
    voxels = np.round(800 * np.hypot(signal.cpu().numpy() + noise[0], noise[1]))
    return Volume(np.asfortranarray(voxels, np.float32), scan.spacing)


def _field(space: Grid, sigma: float, rng: np.random.Generator) -> torch.Tensor:
    noise = space.tensor(rng.standard_normal(space.values.shape, np.float32))
    smooth = space.with_values(noise).filtered(sigma).values
    return smooth / smooth.std()

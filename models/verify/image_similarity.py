"""Registers two previews to each other and measures how well their fine detail agrees."""

import numpy as np

from ..evidence import Overlay, stretch_of
from ..imaging.grid import Grid, apply_affine
from ..imaging.preview import AIR, FLAT
from ..imaging.registration import Target, block_correlations, refine, scattered
from ..thresholds import GATES

# A header's millimetres may be wrong, and a head may be an infant's. So resolution is also judged
# against the scans' own size, with an adult's head at 2 mm for the measure.
FINE_MM, HEAD_EXTENT_MM, HEAD_VOXELS = 2.0, 180, 250_000
MIN_POINTS = 300


def overlay(
    a: Grid, b: Grid, start: np.ndarray, backed_by: str = ""
) -> tuple[Overlay, np.ndarray] | None:
    """Registers from `start` on. Returns the measurements and the transform from `a` to `b`.

    Returns None if even coarse detail disagrees. Less is asked where a method backs the start.
    """
    min_median = 0 if backed_by else GATES.min_coarse_median
    # Take the second image's size from the first, in case its header lost it.
    stretch = np.linalg.norm(np.linalg.inv(start[:3, :3]), axis=0)
    b = Grid(b.values, b.extent * stretch)
    restretch = np.diag([*stretch, 1])
    transform = a.tensor(restretch @ start)[None]
    turn = np.square((restretch @ start)[:3, :3])
    relative_size = max(a.extent.prod(), b.extent.prod()) ** (1 / 3) / HEAD_EXTENT_MM
    step = max(FINE_MM * min(relative_size, 1), np.median(a.spacing), np.median(b.spacing))
    # Each is blurred to the other's resolution, direction by direction.
    coarsest = np.sqrt(turn.T @ b.spacing**2), np.sqrt(turn @ a.spacing**2)

    for size, limit, steps in ((2 * step, 4000, 12), (step, 16000, 8)):
        (detail_a, tissue_a), (detail_b, tissue_b) = (
            _level(image, size, blur) for image, blur in zip((a, b), coarsest, strict=True)
        )
        points = scattered(tissue_a, tissue_a.values > 0.5, 2 * limit)
        there = apply_affine(points, transform[0])
        shared = b.contains(there, b.spacing / 2) & (tissue_b.sample(there) > 0.5)
        share, points = float(shared.float().mean()), points[shared]
        if len(points) < (MIN_POINTS if size == step else 40):
            return None
        target = Target.of(detail_a, points[:: 1 + len(points) // (limit + 1)])
        transform, fit = refine(target, detail_b, transform, steps)
        there = apply_affine(target.points, transform[0])
        if size > step:
            rough = block_correlations(target.points, target.values, detail_b.sample(there))
            if not (fit[0] >= GATES.min_coarse_fit and rough.median() >= min_median):
                return None

    size_a, size_b = (int((tissue.values > 0.5).sum()) for tissue in (tissue_a, tissue_b))
    shifts = a.tensor(1.5 * step * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)]))
    by_block = block_correlations(
        target.points, target.values, detail_b.sample(there + shifts[:, None])
    )
    found = np.linalg.inv(restretch) @ transform[0].cpu().double().numpy()
    measured = Overlay(
        correlation=float(by_block[0].median()),
        sharpness=float((by_block[0] - by_block[1:].mean(0)).median()),
        share=min(1, share * size_a / min(size_a, size_b)),
        voxels=round(share * size_a),
        resolution=float(max(step, FINE_MM * (HEAD_VOXELS / max(size_a, size_b)) ** (1 / 3))),
        stretch=stretch_of(found),
        backed_by=backed_by,
    )
    return measured, found


def _level(image: Grid, size: float, other_spacing: np.ndarray) -> tuple[Grid, Grid]:
    """Local contrast at `size` mm, and a mask of tissue that keeps clear of its outline."""
    small = image.at_resolution(size, np.maximum(0.55 * size, 0.4 * other_spacing))
    tissue = small.with_values((small.values > AIR).float()).filtered(size)
    return small.detail(1.5 * size, FLAT), tissue.with_values((tissue.values > 0.8).float())

"""Copy codes by the hundred thousand, with the structure of a collection of public datasets."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from dejascan.adapters.formats.volume_files import read_volume
from dejascan.models.features.copy_code import CODE_BITS, MAX_DIFFERING_BITS, SIDE
from dejascan.models.imaging.grid import Grid

from .common import real_volumes

DATASETS = 400  # their sizes fall as 1 / rank, so the largest holds 15%
TIGHT_EVERY = 3  # of the stripped datasets: in one space, so that nearly all their codes match
COPY_EVERY = 20


def generate_codes(count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, 512), dataset after dataset.

    A dataset is the whole heads, the stripped brains or the bodies of the `train` split in a field
    of view of its own. Its scans are drawn from a normal distribution with the mean and covariance
    of their cell means. Every twentieth is then made a copy of another, 1 to 100 bits away.
    """
    families = _families()
    shares = 1 / np.arange(1, DATASETS + 1)
    sizes = np.diff((count * shares.cumsum() / shares.sum()).round(), prepend=0).astype(int)
    parts = []
    for number, size in enumerate(sizes):
        family = ("yes", "", "no", "yes")[number % 4]
        tight = family == "no" and number // 4 % TIGHT_EVERY == 1
        parts += _dataset(_cell_means(families[family], rng), size, family == "no", tight, rng)
    codes = np.concatenate(parts)
    for copy in range(0, count, COPY_EVERY):
        codes[copy] = with_flips(
            codes[rng.integers(count)], rng.integers(MAX_DIFFERING_BITS) + 1, rng
        )
    return codes


def with_flips(code: np.ndarray, bits: int, rng: np.random.Generator) -> np.ndarray:
    """An alteration changes the cells at the edge of what is set."""
    cells = np.unpackbits(code).reshape((SIDE,) * 3)
    inner = np.logical_and.reduce(
        [np.roll(cells, n, a) == cells for n in (1, -1) for a in range(3)]
    )
    flips = np.zeros(CODE_BITS, bool)
    flips[np.argsort(inner.ravel() + rng.random(CODE_BITS))[:bits]] = True
    return code ^ np.packbits(flips)


def _families() -> dict[str, list[Grid]]:
    """By the column `skull`, in a box of side 32."""
    families = defaultdict(list)
    for row in real_volumes("train"):
        if row["use"] in ("t1", "body"):
            voxels = read_volume(Path(row["path"])).first
            whole = Grid(torch.tensor((voxels - voxels.min()) / voxels.std()), np.full(3, 32.0))
            families[row["skull"]].append(whole.at_resolution(1, 0.6))
    families[""] *= 8  # few, so each comes in several poses
    return families


def _cell_means(family: list[Grid], rng: np.random.Generator) -> np.ndarray:
    centres = Grid(torch.empty((SIDE,) * 3), np.full(3, 32.0)).points().view(-1, 3).numpy()
    view = centres * rng.uniform(0.8, 1.2, 3) + rng.uniform(-2, 2, 3)
    turns = Rotation.from_rotvec(rng.normal(0, 0.03, (len(family), 3)))
    return np.array(
        [
            image.sample(image.tensor(turn.apply(view))).numpy()
            for image, turn in zip(family, turns, strict=True)
        ]
    )


def _dataset(
    means: np.ndarray, size: int, stripped: bool, tight: bool, rng: np.random.Generator
) -> list[np.ndarray]:
    spread = (means - means.mean(0)) * np.float32((0.3 if tight else 1) / len(means) ** 0.5)
    # A stripped scan's median cell is 0, so its code is the outline of its brain.
    level = 0.15 * means.max() if stripped else np.median(means)
    blocks = []
    for start in range(0, size, 2000):
        weights = rng.standard_normal((min(2000, size - start), len(means)), np.float32)
        cells = means.mean(0) + weights @ spread
        middle = level if stripped else np.median(cells[:, ::7], 1, keepdims=True)
        blocks.append(np.packbits(cells > middle, axis=1))
    return blocks

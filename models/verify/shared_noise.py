"""Tells one acquisition from two: only copies share their noise."""

import itertools
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage

from ..imaging.grid import Grid
from ..imaging.registration import Target, refine, scattered

CUBES = 14_000
BLOCK = 44  # voxels along the side of the block in which a resampled copy is registered
MIN_BLOCK_FIT = 0.85  # of slightly coarser detail; below it the noise cannot agree
# In the train split, resampled copies correlate at 0.99. Two real acquisitions reach 0.3, or 0.72
# once both were smoothed by resampling.
SAME_NOISE = 0.88
# Added noise lowers the correlation, but leaves the original's noise in the copy at full strength.
MIN_DILUTED = 0.08
STRENGTH_TOLERANCE = 0.12  # such copies are within 0.02 of 1, and real rescans under 0.82

_CORNERS = np.array(list(itertools.product((0, 1), repeat=3)))
_CHECKERBOARD = (-1.0) ** _CORNERS.sum(1)
_SHIFTS = np.array(list(itertools.product((0, -1, 1), repeat=3)))


@dataclass(frozen=True)
class SharedNoise:
    mapping: np.ndarray  # (4, 4) from voxel indices of the first scan to those of the second
    on_lattice: bool  # voxels fall on voxels
    correlation: float
    values: np.ndarray  # (2, n): the two scans at the same places


def shared_noise(a: np.ndarray, b: np.ndarray, mapping: np.ndarray) -> SharedNoise | None:
    """None if the scans' noise is independent. `mapping` need only be right to about a voxel."""
    for attempt in (_on_lattice, _resampled):
        if found := attempt(a, b, mapping):
            return found
        if found := attempt(b, a, np.linalg.inv(mapping)):
            inverse = np.linalg.inv(found.mapping)
            return SharedNoise(inverse, found.on_lattice, found.correlation, found.values[::-1])
    return None


def _on_lattice(a: np.ndarray, b: np.ndarray, mapping: np.ndarray) -> SharedNoise | None:
    steps = np.round(mapping[:3, :3])
    if np.abs(steps - mapping[:3, :3]).max() > 0.06 or round(np.linalg.det(steps)) == 0:
        return None
    cubes = _shared_cubes(a, b, mapping, CUBES)
    if len(cubes) < 100:
        return None
    centre = cubes.mean((0, 1))
    snapped = np.eye(4)
    snapped[:3, :3] = steps
    snapped[:3, 3] = np.round(_mapped(centre, mapping) - steps @ centre)
    few = cubes[:1000]
    slopes = np.sign(np.diff(_at(a, few)))
    there = _mapped(few, snapped)
    fits = [(slopes * np.sign(np.diff(_at(b, there + shift)))).sum() for shift in _SHIFTS]
    snapped[:3, 3] += _SHIFTS[np.argmax(fits)]
    values = np.stack([_at(a, cubes), _at(b, _mapped(cubes, snapped))])
    correlation, strength = _grain_agreement(values)
    diluted = correlation >= MIN_DILUTED and abs(strength - 1) <= STRENGTH_TOLERANCE
    if correlation >= SAME_NOISE or diluted:
        return SharedNoise(snapped, True, correlation, values.reshape(2, -1))
    return None


def _resampled(a: np.ndarray, b: np.ndarray, mapping: np.ndarray) -> SharedNoise | None:
    """Whether interpolating `b` gives `a`, noise and all, once registered at full resolution."""
    cubes = _shared_cubes(a, b, mapping, CUBES // 7)
    if len(cubes) < 20:
        return None
    low = (cubes.mean((0, 1)).astype(int) - BLOCK // 2).clip(0)
    high = np.minimum(low + BLOCK, a.shape)
    places = np.moveaxis(np.indices(high - low), 0, -1) + low
    fixed = _block(_at(a, places))
    target = Target.of(fixed, scattered(fixed, torch.ones_like(fixed.values), 12_000))
    to_block = np.eye(4)
    to_block[:3, 3] = -(low + high - 1) / 2
    for _ in range(2):
        moving = _block(_interpolated(b, _mapped(places, mapping)))
        correction, fit = refine(target, moving, torch.eye(4)[None], 8)
        if fit < MIN_BLOCK_FIT:
            return None
        mapping = mapping @ np.linalg.inv(to_block) @ correction[0].numpy() @ to_block
    cubes = _cubes(low, high, mapping, b.shape, CUBES)
    values = np.stack([_at(a, cubes), _interpolated(b, _mapped(cubes, mapping))])
    correlation, _ = _grain_agreement(values)
    if correlation >= SAME_NOISE:
        return SharedNoise(mapping, False, correlation, values.reshape(2, -1))
    return None


def _grain_agreement(values: np.ndarray) -> tuple[float, float]:
    """From (2, cubes, 8) values: how the finest detail correlates where the anatomy is flat.

    Also gives the strength at which the detail of either scan is present in the other.
    """
    # Clipped and blanked voxels have lost their noise.
    inner = (values > values.min((1, 2), keepdims=True, initial=np.inf)) & (
        values < values.max((1, 2), keepdims=True, initial=-np.inf)
    )
    values = values[:, inner.all((0, 2))].astype(np.float64)
    if values.shape[1] < 200:
        return 0, 0
    level = values[0].mean(1)
    low, high = np.quantile(level, [0.01, 0.99])
    values = values[:, level > low + 0.1 * (high - low)]  # air says little, and is often masked
    if values.shape[1] < 100:
        return 0, 0
    slope = sum(np.square(v @ (_CORNERS - 0.5)).sum(1) / max(v.var(), 1e-30) for v in values)
    flat = slope <= np.median(slope)
    correlation = _cosine(*(values[:, flat] @ _CHECKERBOARD))
    strength = 0.0
    for source, copy in (values, values[::-1]):
        # Few knots, as a finer curve would also stretch the source's noise to the copy's.
        knots, normalised = intensity_curve(source.mean(1), copy.mean(1))
        few = np.linspace(knots[1], knots[-2], 5)
        within = flat & (source.min(1) > few[0]) & (source.max(1) < few[-1])
        expected = np.interp(source[within], few, np.interp(few, knots, normalised)) @ _CHECKERBOARD
        seen = copy[within] @ _CHECKERBOARD
        strength = max(strength, expected @ seen / max(expected @ expected, 1e-30))
    return correlation, strength


def intensity_curve(source: np.ndarray, copy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Knots of the rising curve that gives `source` the histogram of `copy`."""
    places, ranks = np.linspace(0, len(source) - 1, 65), np.arange(len(source))
    # Sorting is many times faster than np.quantile's 65 partitions.
    return np.interp(places, ranks, np.sort(source)), np.interp(places, ranks, np.sort(copy))


def _shared_cubes(a: np.ndarray, b: np.ndarray, mapping: np.ndarray, count: int) -> np.ndarray:
    """Cubes all over the overlap, but for those that are empty in both scans."""
    cubes = _cubes(np.zeros(3), np.array(a.shape), mapping, b.shape, count)
    return cubes[
        (np.ptp(_at(a, cubes), axis=1) > 0) | (np.ptp(_at(b, _mapped(cubes, mapping)), axis=1) > 0)
    ]


def _cubes(
    low: np.ndarray, high: np.ndarray, mapping: np.ndarray, other_shape: tuple[int, ...], count: int
) -> np.ndarray:
    """(n, 8, 3) indices of scattered 2×2×2 cubes between `low` and `high` that both scans hold."""
    origins = low + np.random.default_rng(0).random((count, 3)) * (high - low - 1)
    cubes = origins.astype(int)[:, None] + _CORNERS
    there = _mapped(cubes, mapping)
    return cubes[((there > -0.5) & (there < np.array(other_shape) - 0.5)).all((1, 2))]


def _mapped(indices: np.ndarray, mapping: np.ndarray) -> np.ndarray:
    return indices @ mapping[:3, :3].T + mapping[:3, 3]


def _at(voxels: np.ndarray, indices: np.ndarray) -> np.ndarray:
    whole = indices.astype(int).clip(0, np.array(voxels.shape) - 1)
    return voxels[whole[..., 0], whole[..., 1], whole[..., 2]]


def _interpolated(voxels: np.ndarray, indices: np.ndarray) -> np.ndarray:
    return ndimage.map_coordinates(voxels, np.moveaxis(indices, -1, 0), order=1, mode="nearest")


def _block(values: np.ndarray) -> Grid:
    image = Grid(torch.tensor(values / max(values.std(), 1e-30)), np.array(values.shape, float))
    return image.filtered(0.6).detail(2.0, 0.01)


def _cosine(a: np.ndarray, b: np.ndarray) -> float:
    return float(a @ b / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-30))

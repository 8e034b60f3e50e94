"""Tells one acquisition from two: only copies share their noise."""

import itertools
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..decision import is_shared
from ..evidence import Noise
from ..imaging.grid import Grid, uploaded
from ..imaging.registration import Target, refine, scattered
from ..thresholds import GATES, SHIPPED

CUBES = 14_000
MANY_CUBES = 120_000
FAINT, CLEAR = 0.02, 0.4  # the correlations between which noise needs that many
BLOCK = 44  # voxels along the side of the block in which a resampled copy is registered

_CORNERS = np.array(list(itertools.product((0, 1), repeat=3)))
_CHECKERBOARD = (-1.0) ** _CORNERS.sum(1)
_SHIFTS = np.array(list(itertools.product((0, -1, 1), repeat=3)))


@dataclass(frozen=True)
class Samples:
    """The values of two scans at the same places."""

    mapping: np.ndarray  # (4, 4) from voxel indices of the first scan to those of the second
    on_lattice: bool  # voxels fall on voxels
    values: np.ndarray  # (2, cubes, 8)


def compare_noise(
    a: np.ndarray, b: np.ndarray, mapping: np.ndarray, device: str
) -> tuple[Noise, Samples | None]:
    """Measures how far the scans share their noise and, if they do, also gives the samples.

    `mapping` need only be right to about a voxel. Either scan may be the one that was resampled.
    """
    tried, a, b = [], np.asfortranarray(a), np.asfortranarray(b)
    for sample in (_on_lattice, partial(_resampled, device=device)):
        for swapped in (False, True):
            scans = (b, a) if swapped else (a, b)
            found = sample(*scans, np.linalg.inv(mapping) if swapped else mapping)
            if not found:
                continue
            correlation, strength = _grain_agreement(found.values)
            if found.on_lattice and _is_uncertain(correlation, strength):
                found = _lattice_samples(
                    *scans, found.mapping, _shared_cubes(*scans, found.mapping, MANY_CUBES)
                )
                correlation, strength = _grain_agreement(found.values)
            tried.append(noise := Noise(correlation, float(strength) if found.on_lattice else 0))
            if is_shared(noise, SHIPPED):
                turned = Samples(np.linalg.inv(found.mapping), found.on_lattice, found.values[::-1])
                return noise, turned if swapped else found
    return max(tried, key=lambda noise: noise.correlation or 0, default=Noise(0)), None


def _is_uncertain(correlation: float, strength: float) -> bool:
    """Whether faint noise may be there at full strength, which only many more cubes can tell."""
    if not FAINT < correlation < CLEAR:
        return False
    error = np.sqrt((1 / correlation**2 - 1) / (CUBES / 4))
    return bool(abs(strength - 1) < SHIPPED.strength_tolerance + 3 * error)


def is_on_lattice(mapping: np.ndarray, tolerance: float) -> bool:
    """Whether the mapping nearly takes voxels to voxels."""
    steps = np.round(mapping[:3, :3])
    return np.abs(steps - mapping[:3, :3]).max() <= tolerance and round(np.linalg.det(steps)) != 0


def _on_lattice(a: np.ndarray, b: np.ndarray, mapping: np.ndarray) -> Samples | None:
    """Samples voxel for voxel, if the mapping nearly takes voxels to voxels."""
    if not is_on_lattice(mapping, 0.06):
        return None
    steps = np.round(mapping[:3, :3])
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
    return _lattice_samples(a, b, snapped, cubes)


def _lattice_samples(
    a: np.ndarray, b: np.ndarray, mapping: np.ndarray, cubes: np.ndarray
) -> Samples:
    return Samples(mapping, True, np.stack([_at(a, cubes), _at(b, _mapped(cubes, mapping))]))


def _resampled(a: np.ndarray, b: np.ndarray, mapping: np.ndarray, device: str) -> Samples | None:
    """Samples `a`, and interpolates `b` there, in a block that is registered at full resolution."""
    cubes = _shared_cubes(a, b, mapping, CUBES // 7)
    if len(cubes) < 20:
        return None
    low = (cubes.mean((0, 1)).astype(int) - BLOCK // 2).clip(0)
    high = np.minimum(low + BLOCK, a.shape)
    places = np.moveaxis(np.indices(high - low), 0, -1) + low
    fixed = _block(_cut_out(a, low, high, device).values)
    target = Target.of(fixed, scattered(fixed, torch.ones_like(fixed.values), 12_000))
    to_block = np.eye(4)
    to_block[:3, 3] = -(low + high - 1) / 2
    for _ in range(2):
        moving = _block(_sampled(b, _mapped(places, mapping), device))
        correction, fit = refine(target, moving, fixed.tensor([np.eye(4)]), 8)
        if fit < GATES.min_block_fit:
            return None
        mapping = mapping @ np.linalg.inv(to_block) @ correction[0].cpu().numpy() @ to_block
    cubes = _cubes(low, high, mapping, b.shape, CUBES)
    values = np.stack([_at(a, cubes), _interpolated(b, _mapped(cubes, mapping))])
    return Samples(mapping, False, values)


def _grain_agreement(values: np.ndarray) -> tuple[float, float]:
    """From (2, cubes, 8) values: how the finest detail correlates where the anatomy is flat.

    Also gives the strength at which the detail of either scan is present in the other, if all else
    in that one is noise.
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
    correlation = cosine(*(values[:, flat] @ _CHECKERBOARD))
    strength = 0.0
    for source, copy in (values, values[::-1]):
        # Few knots, as a finer curve would also stretch the source's noise to the copy's.
        low, high = np.quantile(source.mean(1), [0.015, 0.985])
        few = np.linspace(low, high, 5)
        within = (source.min(1) > few[0]) & (source.max(1) < few[-1])
        hats = np.stack([np.interp(source[within].mean(1), few, knot) for knot in np.eye(5)], 1)
        curve = np.linalg.lstsq(hats, copy[within].mean(1))[0]
        within &= flat
        predicted = np.interp(source[within], few, curve)
        if _is_white(copy[within] - predicted):
            expected, seen = predicted @ _CHECKERBOARD, copy[within] @ _CHECKERBOARD
            strength = max(strength, expected @ seen / max(expected @ expected, 1e-30))
    return correlation, strength


def _is_white(differences: np.ndarray) -> bool:
    """Whether the (cubes, 8) differences are added noise, and not what a contrast agent adds."""
    slopes, grain = differences @ (2 * _CORNERS - 1), differences @ _CHECKERBOARD
    return np.square(slopes).sum() / 3 <= GATES.max_slope_to_grain**2 * np.square(grain).sum()


def intensity_curve(source: np.ndarray, copy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Knots of the rising curve that gives `source` the histogram of `copy`."""
    places, ranks = np.linspace(0, len(source) - 1, 65), np.arange(len(source))
    # Sorting is many times faster than np.quantile's 65 partitions.
    return np.interp(places, ranks, np.sort(source)), np.interp(places, ranks, np.sort(copy))


def _shared_cubes(a: np.ndarray, b: np.ndarray, mapping: np.ndarray, count: int) -> np.ndarray:
    """Cubes all over the overlap, but for those that are empty in both scans."""
    cubes = _cubes(np.zeros(3), np.array(a.shape), mapping, b.shape, count)
    varied = _varies(_at(a, cubes))
    varied[~varied] = _varies(_at(b, _mapped(cubes[~varied], mapping)))
    return cubes[varied]


def _varies(values: np.ndarray) -> np.ndarray:
    return (values != values[:, :1]).any(1)


def _cubes(
    low: np.ndarray, high: np.ndarray, mapping: np.ndarray, other_shape: tuple[int, ...], count: int
) -> np.ndarray:
    """(n, 8, 3) indices of scattered 2×2×2 cubes between `low` and `high` that both scans hold."""
    origins = (low + np.random.default_rng(0).random((count, 3)) * (high - low - 1)).astype(int)
    there, reach = _mapped(origins, mapping), _CORNERS @ mapping[:3, :3].T
    inside = (there + reach.min(0) > -0.5) & (there + reach.max(0) < np.array(other_shape) - 0.5)
    return origins[inside.all(1), None] + _CORNERS


def _mapped(indices: np.ndarray, mapping: np.ndarray) -> np.ndarray:
    moved = mapping[:3, :3] @ indices.reshape(-1, 3).T + mapping[:3, 3:]
    return moved.T.reshape(indices.shape)


def _at(voxels: np.ndarray, indices: np.ndarray) -> np.ndarray:
    axes = tuple(indices[..., axis].astype(int, copy=False) for axis in range(3))
    return voxels.ravel("F")[np.ravel_multi_index(axes, voxels.shape, "clip", "F")]


def _interpolated(voxels: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Trilinear values. Among clipped voxels they are exactly the limit, which gives those away."""
    return ndimage.map_coordinates(voxels, np.moveaxis(indices, -1, 0), order=1, mode="nearest")


def _sampled(voxels: np.ndarray, indices: np.ndarray, device: str) -> Tensor:
    """Nearly the same values, several times as fast, for indices that lie close together."""
    along, shape = np.moveaxis(indices, -1, 0).reshape(3, -1), np.array(voxels.shape)
    low = along.min(1).astype(int).clip(0, shape - 2)
    high = (along.max(1).astype(int) + 2).clip(low + 2, shape)
    box = _cut_out(voxels, low, high, device)
    return box.sample(box.tensor(indices - (low + high - 1) / 2))


def _cut_out(voxels: np.ndarray, low: np.ndarray, high: np.ndarray, device: str) -> Grid:
    """The voxels between two corners, each counted as a millimetre."""
    part = np.array(voxels[tuple(map(slice, low, high))], np.float32, order="C")
    return Grid(uploaded(part, device), np.array(part.shape, float))


def _block(values: Tensor) -> Grid:
    image = Grid(values / values.std().clamp(min=1e-30), np.array(values.shape, float))
    return image.filtered(0.6).detail(2.0, 0.01)


def cosine(a: np.ndarray, b: np.ndarray) -> float:
    return float(a @ b / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-30))

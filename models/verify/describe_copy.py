"""Says in words how two copies of one acquisition differ. Which came first is not known."""

import itertools

import numpy as np

from ..volume import Volume, unpadded
from .shared_noise import SharedNoise, intensity_curve

_DIRECTIONS = ("left-right", "front-back", "head-foot")


def describe_copy(a: Volume, b: Volume, shared: SharedNoise) -> list[str]:
    physical = b.spacing[:, None] * shared.mapping[:3, :3] / a.spacing
    words = describe_orientation(physical)
    steps = np.abs(shared.mapping[:3, :3]).max(0)
    if not shared.on_lattice:
        words.append("resampled")
    elif not np.allclose(steps, 1):
        words.append("slices or voxels left out")
    if not np.allclose(np.linalg.svd(physical)[1], 1, atol=0.03):
        words.append("voxel size changed")
    words += _extent(a.first, b.first, shared.mapping)
    words += _intensities(shared.values, judge_scatter=shared.on_lattice)
    return words or ["a few voxels changed"]


def describe_orientation(linear: np.ndarray) -> list[str]:
    """Flips and swaps in a transform between two RAS+ volumes; small turns go unmentioned."""
    directions = linear / np.linalg.norm(linear, axis=0)
    if (np.abs(directions).argmax(0) != np.arange(3)).any():
        return ["axes swapped" + (" (a mirror image)" if np.linalg.det(linear) < 0 else "")]
    flipped = [name for axis, name in enumerate(_DIRECTIONS) if linear[axis, axis] < 0]
    return [f"mirrored {' and '.join(flipped)}"] if flipped else []


def _extent(a: np.ndarray, b: np.ndarray, mapping: np.ndarray) -> list[str]:
    words = set()
    for one, other, forward in ((a, b, mapping), (b, a, np.linalg.inv(mapping))):
        content = [(part.start, part.stop - 1) for part in unpadded(one)]
        if _sticks_out(content, other.shape, forward):
            words.add("cropped")
        elif _sticks_out([(0, size - 1) for size in one.shape], other.shape, forward):
            words.add("padded")
    return sorted(words)


def _sticks_out(box: list[tuple[int, int]], shape: tuple[int, ...], mapping: np.ndarray) -> bool:
    """Judged at the centres of the box's faces, which a turn moves least."""
    faces = np.tile(np.mean(box, 1), (6, 1))
    for face, (axis, side) in enumerate(itertools.product(range(3), range(2))):
        faces[face, axis] = box[axis][side]
    there = faces @ mapping[:3, :3].T + mapping[:3, 3]
    slack = 0.5 if np.allclose(np.abs(mapping[:3, :3]).max(0), 1) else 2
    return bool(((there < -slack) | (there > np.array(shape) - 1 + slack)).any())


def _intensities(values: np.ndarray, *, judge_scatter: bool) -> list[str]:
    at_limits = [values == values.min(1, keepdims=True), values == values.max(1, keepdims=True)]
    intact = values[:, ~np.any(at_limits, (0, 1))].astype(np.float64)
    if intact.shape[1] < 100:
        return []
    words = []
    for side, (sign, at_limit) in itertools.product((0, 1), zip((-1, 1), at_limits, strict=True)):
        # What the other shows where this one is stuck at a limit, signed so that more is beyond.
        hidden, rest = sign * values[1 - side, at_limit[side]], sign * intact[1 - side]
        beyond_noise = 12 * _scatter(intact[side], intact[1 - side]) + 0.05 * rest.std()
        edge, enough = np.quantile(rest, 0.99), 0.001 * values.shape[1]
        if (hidden < min(edge - 2 * beyond_noise, np.quantile(rest, 0.7))).sum() > enough:
            words.append("parts blanked (as by defacing or skull stripping)")
        elif hidden.size and (hidden > max(rest.max(), hidden.min()) + beyond_noise).sum() > enough:
            words.append("intensities clipped")
    if np.mean(intact[0] == intact[1]) < 0.98:
        words += _intensity_changes(*intact, judge_scatter=judge_scatter)
    return list(dict.fromkeys(words))


def _intensity_changes(first: np.ndarray, second: np.ndarray, *, judge_scatter: bool) -> list[str]:
    words = []
    knots, normalised = (side[2:-2] for side in intensity_curve(first, second))
    spread = second.std()
    if np.ptp(knots) and np.abs(normalised - knots).mean() > 0.05 * spread:
        line = np.polynomial.Polynomial.fit(knots, normalised, 1)
        bent = np.abs(normalised - line(knots)).mean() > 0.015 * spread
        words.append("contrast curve changed" if bent else "intensities rescaled")
    if judge_scatter and _scatter(first, second) > 0.015 * spread:
        words.append("noise or shading changed")
    return words or (["intensities rounded"] if judge_scatter else [])


def _scatter(source: np.ndarray, copy: np.ndarray) -> float:
    """The typical difference that no contrast curve explains, in the units of `copy`."""
    return float(np.median(np.abs(copy - np.interp(source, *intensity_curve(source, copy)))))

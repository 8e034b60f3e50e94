"""Finds how two copies of one acquisition differ. Which came first is not known."""

import itertools

import numpy as np

from ..evidence import Change, orientation_changes
from ..volume import Volume, unpadded
from .shared_noise import Samples, intensity_curve


def describe_copy(a: Volume, b: Volume, samples: Samples) -> tuple[Change, ...]:
    physical = b.spacing[:, None] * samples.mapping[:3, :3] / a.spacing
    changes = orientation_changes(physical)
    steps = np.abs(samples.mapping[:3, :3]).max(0)
    if not samples.on_lattice:
        changes.append(Change.RESAMPLED)
    elif not np.allclose(steps, 1):
        changes.append(Change.SUBSAMPLED)
    if not np.allclose(np.linalg.svd(physical)[1], 1, atol=0.03):
        changes.append(Change.VOXEL_SIZE)
    changes += _extent(a.first, b.first, samples.mapping)
    changes += _intensities(samples.values.reshape(2, -1), judge_scatter=samples.on_lattice)
    return tuple(changes or [Change.FEW_VOXELS])


def _extent(a: np.ndarray, b: np.ndarray, mapping: np.ndarray) -> list[Change]:
    changes = set()
    for one, other, forward in ((a, b, mapping), (b, a, np.linalg.inv(mapping))):
        content = [(part.start, part.stop - 1) for part in unpadded(one)]
        if _sticks_out(content, other.shape, forward):
            changes.add(Change.CROPPED)
        elif _sticks_out([(0, size - 1) for size in one.shape], other.shape, forward):
            changes.add(Change.PADDED)
    return sorted(changes)


def _sticks_out(box: list[tuple[int, int]], shape: tuple[int, ...], mapping: np.ndarray) -> bool:
    """Whether the box, once mapped, reaches beyond the shape.

    It is judged at the centres of the box's faces, which a turn moves least.
    """
    faces = np.tile(np.mean(box, 1), (6, 1))
    for face, (axis, side) in enumerate(itertools.product(range(3), range(2))):
        faces[face, axis] = box[axis][side]
    there = faces @ mapping[:3, :3].T + mapping[:3, 3]
    slack = 0.5 if np.allclose(np.abs(mapping[:3, :3]).max(0), 1) else 2
    return bool(((there < -slack) | (there > np.array(shape) - 1 + slack)).any())


def _intensities(values: np.ndarray, *, judge_scatter: bool) -> list[Change]:
    at_limits = [values == values.min(1, keepdims=True), values == values.max(1, keepdims=True)]
    intact = values[:, ~np.any(at_limits, (0, 1))].astype(np.float64)
    if intact.shape[1] < 100:
        return []
    changes, scatters = [], (_scatter(*intact), _scatter(*intact[::-1]))
    for side, (sign, at_limit) in itertools.product((0, 1), zip((-1, 1), at_limits, strict=True)):
        # What the other shows where this one is stuck at a limit, signed so that more is beyond.
        hidden, rest = sign * values[1 - side, at_limit[side]], sign * intact[1 - side]
        beyond_noise = 12 * scatters[side] + 0.05 * rest.std()
        edge, enough = np.quantile(rest, 0.99), 0.001 * values.shape[1]
        if (hidden < min(edge - 2 * beyond_noise, np.quantile(rest, 0.7))).sum() > enough:
            changes.append(Change.BLANKED)
        elif hidden.size and (hidden > max(rest.max(), hidden.min()) + beyond_noise).sum() > enough:
            changes.append(Change.CLIPPED)
    if np.mean(intact[0] == intact[1]) < 0.98:
        changes += _intensity_changes(intact[0], intact[1], scatters[0] if judge_scatter else None)
    return list(dict.fromkeys(changes))


def _intensity_changes(
    first: np.ndarray, second: np.ndarray, scatter: float | None
) -> list[Change]:
    changes = []
    knots, normalised = (side[2:-2] for side in intensity_curve(first, second))
    spread = second.std()
    if np.ptp(knots) and np.abs(normalised - knots).mean() > 0.05 * spread:
        line = np.polynomial.Polynomial.fit(knots, normalised, 1)
        bent = np.abs(normalised - line(knots)).mean() > 0.015 * spread
        changes.append(Change.CONTRAST_CURVE if bent else Change.RESCALED)
    if scatter is None:
        return changes
    if scatter > 0.015 * spread:
        changes.append(Change.NOISE_OR_SHADING)
    return changes or [Change.ROUNDED]


def _scatter(source: np.ndarray, copy: np.ndarray) -> float:
    """The typical difference that no contrast curve explains, in the units of `copy`."""
    return float(np.median(np.abs(copy - np.interp(source, *intensity_curve(source, copy)))))

"""Finds the volumes of a 4D scan that are worth comparing by themselves."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..volume import Volume

CHANNELS, EQUAL = 4, 1 - 1e-9  # of as few volumes as this, all that differ at all are taken
FEW = 12  # more volumes than this that all differ are a diffusion or perfusion series, or a cohort
MAX_TAKEN = 64
# Correlations inside the body, after averaging the noise away. Time points reach the first, even
# with motion, and contrasts do not. Most diffusion directions reach the second.
SAME_VOLUME, SAME_SERIES = 0.97, 0.7
PLANES, BLOCK = 8, 4


def channels(volume: Volume) -> Iterator[tuple[str, Volume]]:
    """Names and yields each volume that is unlike the first, and unlike those yielded before."""
    if volume.voxels.ndim == 3:
        return
    sketches = _sketches(volume.voxels)
    taken = _distinct(sketches, SAME_VOLUME if len(sketches) > CHANNELS else EQUAL, FEW + 1)
    if len(taken) > FEW:
        taken = _distinct(sketches, SAME_SERIES, MAX_TAKEN)
    for number in (number for number in taken if number):
        yield (
            f"volume {number + 1}",
            replace(volume, voxels=volume.voxels[..., number], evened=None),
        )


def _sketches(voxels: np.ndarray) -> np.ndarray:
    """(volumes, blocks): the means of blocks of voxels, in a few planes of the foreground."""
    planes = np.unique(np.linspace(0, voxels.shape[2] - 1, PLANES + 2)[1:-1].round()).astype(int)
    sums = np.nan_to_num(voxels[:, :, planes].astype(np.float32), copy=False, posinf=0, neginf=0)
    for axis in (0, 1):
        step = min(BLOCK, max(sums.shape[axis] // 8, 1))
        sums = np.add.reduceat(sums, range(0, sums.shape[axis] + 1 - step, step), axis)
        sums = np.delete(sums, -1, axis) if sums.shape[axis] > 2 else sums  # may hold more voxels
    sketches = sums.reshape(-1, voxels.shape[3]).T
    body = sketches[0] > sketches[0].mean()
    return sketches[:, body] if body.sum() > 50 else sketches


def _distinct(sketches: np.ndarray, same: float, limit: int) -> list[int]:
    centred = sketches - sketches.mean(1, keepdims=True, dtype=np.float64)
    units = centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-30)
    taken, left = [0], np.ones(len(units), bool)
    while len(taken) < limit:
        left &= units @ units[taken[-1]] < same
        left[taken[-1]] = False
        if not left.any():
            break
        taken.append(int(left.argmax()))
    return taken

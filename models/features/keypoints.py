"""3D SIFT-Rank keypoints (Toews and Wells), at the same physical scales in every scan."""

import itertools
import math
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from ..fingerprint import DESCRIPTOR_SIZE, Keypoints
from ..imaging.batching import in_batches
from ..imaging.grid import Grid, uploaded

FINEST_STEP_MM = 1.5  # octaves sample at 1.5, 3, 6 ... mm
MAX_VOXELS = 900_000  # a scan starts at the finest octave that fits: 3 mm for a head
SCALES = 3  # an octave
FIRST_SIGMA = 1.6 / FINEST_STEP_MM  # in steps
MAX_KEYPOINTS = (400, 150, 50)  # by octave
MIN_CONTRAST = 0.004  # in intensities from 0 to 1
# 27 det / trace³ of the gradients' moments: 1 for a blob, 0 for an edge. Those between the two
# only fill up an octave, as in a limb, which has few blobs.
ROUND, MIN_ROUNDNESS = 0.12, 0.012
MAX_SOLVED = 25_600  # matrices at once; cuSOLVER fails on four times as many
PATCH = 8  # gradients along each side of a patch
PATCH_STEP = 0.9  # in sigmas

_CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)))
_NEIGHBOURS = np.array(list(itertools.product((-1, 0, 1), repeat=3)))

NO_KEYPOINTS = Keypoints(
    np.empty((0, 3), np.float32),
    np.empty(0, np.float32),
    np.empty((0, 3, 3), np.float32),
    np.empty((0, DESCRIPTOR_SIZE), np.uint8),
)


def find_keypoints(images: Sequence[Grid]) -> list[Keypoints]:
    """Finds each image's keypoints, ordered so that any first part has the best of each octave."""
    return in_batches(_in_batch, images, _octave_steps)


def _octave_steps(image: Grid) -> tuple[float, ...]:
    step = FINEST_STEP_MM
    while np.prod(image.extent / step) > MAX_VOXELS or step < 0.6 * image.spacing.min():
        step *= 2
    steps = (step * 2**octave for octave in range(len(MAX_KEYPOINTS)))
    return tuple(step for step in steps if image.extent.min() >= 6 * step)


def _in_batch(batch: Grid) -> list[Keypoints]:
    octaves, order = [], []
    for step, limit in zip(_octave_steps(batch.unbatched()[0]), MAX_KEYPOINTS, strict=False):
        octaves.append(_in_octave(batch, step, limit))
        order.append(np.arange(octaves[-1][0].shape[1]) / limit)
    if not octaves:
        return [NO_KEYPOINTS] * len(batch.values)
    ranking = np.argsort(np.concatenate(order), kind="stable")
    kept, *parts = (torch.cat(p, 1).cpu().numpy()[:, ranking] for p in zip(*octaves, strict=True))
    return [Keypoints(*(part[n, own] for part in parts)) for n, own in enumerate(kept)]


def _in_octave(batch: Grid, step: float, limit: int) -> tuple[Tensor, ...]:
    """(n, m, ...): which places hold a keypoint, and then the fields of `Keypoints`."""
    sigmas = FIRST_SIGMA * step * 2 ** (np.arange(-1, SCALES + 2) / SCALES)
    blurs = [batch.at_resolution(step, sigmas[0])]
    blurs += [blurs[0].filtered(math.sqrt(s**2 - sigmas[0] ** 2)) for s in sigmas[1:]]
    differences = blurs[0].values.new_empty((SCALES + 2, *blurs[0].values.shape))
    for level, (finer, coarser) in enumerate(itertools.pairwise(blurs)):
        torch.sub(finer.values, coarser.values, out=differences[level]).abs_()
    found, places = _peaks(differences, batch.tensor(blurs[0].shape), 2 * limit)
    positions = blurs[0].position(places[..., 1:])
    scales = float(sigmas[0]) * 2 ** (places[..., 0] / SCALES)

    source = blurs[1]
    frames, roundness = _frames(source, positions, scales)
    reach = positions.abs() + 1.5 * scales[..., None]
    found &= (roundness > MIN_ROUNDNESS) & (reach < batch.tensor(batch.extent / 2)[:, None]).all(-1)
    ranking = torch.where(found, (roundness < ROUND).int(), 2).argsort(stable=True)
    count = min(max(int(found.sum(1).max()), 1), limit)
    kept = torch.arange(len(found), device=found.device)[:, None], ranking[:, :count]
    positions, scales, frames = positions[kept], scales[kept], frames[kept]
    return found[kept], positions, scales, frames, _descriptors(source, positions, scales, frames)


def _peaks(response: Tensor, shapes: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """From (level, n, x, y, z), each volume's strongest maxima over space and scale.

    Gives (n, m) whether there is one, and (n, m, 4) its fractional level, x, y and z.
    """
    core = response[1:-1, :, 1:-1, 1:-1, 1:-1]
    # Comparing along two axes leaves so few voxels that the rest is cheaper by look-up.
    rival = torch.maximum(response[:-2, :, 1:-1, 1:-1, 1:-1], response[2:, :, 1:-1, 1:-1, 1:-1])
    for shifted in (slice(None, -2), slice(2, None)):
        torch.maximum(rival, response[1:-1, :, 1:-1, 1:-1, shifted], out=rival)
        torch.maximum(rival, response[1:-1, :, 1:-1, shifted, 1:-1], out=rival)
    maxima = (core > rival.clamp_(min=MIN_CONTRAST)).nonzero()
    owners, places = maxima[:, 1], torch.cat([maxima[:, :1], maxima[:, 2:]], 1) + 1
    strides = uploaded(np.delete(response.stride(), 1), response.device)
    flat, index = response.view(-1), (places * strides).sum(1) + owners * response.stride(1)
    around = (uploaded(_NEIGHBOURS, response.device) * strides[1:]).sum(1)
    unpadded = (places[:, 1:] < shapes[owners] - 1).all(1)
    peaks = (unpadded & (flat[index] >= flat[index[:, None] + around].amax(1))).nonzero()[:, 0]
    peaks = peaks[flat[index[peaks]].argsort(descending=True, stable=True)]
    peaks = peaks[owners[peaks].argsort(stable=True)]

    index = index[peaks, None]
    before, peak, after = flat[index - strides], flat[index], flat[index + strides]
    refined = places[peaks] + (after - before) / (2 * (2 * peak - before - after)).clamp(min=1e-9)
    counts = owners[peaks].bincount(minlength=len(shapes))[:, None]
    ranks = torch.arange(max(min(int(counts.max()), limit), 1), device=response.device)
    rows = torch.where(ranks < counts, counts.cumsum(0) - counts + ranks, len(peaks))
    return ranks < counts, torch.cat([refined, refined.new_ones(1, 4)])[rows]


def _gradients(batch: Grid, positions: Tensor, axes: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Windowed gradients (n, m, 3, k) on patches whose steps are the columns of `axes`.

    Also gives the places of the gradients (k, 3), from -1 to 1 across the patch.
    """
    lattice, places, window = _patch(size, positions.device)
    patches = batch.sample((axes @ lattice).add_(positions[..., None]).mT)
    # Across each cube of eight samples: the difference along one axis, summed along the others.
    # A patch stays one long row, which is quick. The window drops the cubes that wrap around.
    x, y, z = (size + 1) ** 2, size + 1, 1  # the steps to the next sample
    along_x, along_y = torch.add(*_shifted(patches, x)), torch.add(*_shifted(patches, y))
    gradients = patches.new_empty((3, *patches.shape[:2], len(window)))
    parts = (along_y, z, x), (along_x, z, y), (along_x, y, z)
    for out, (summed, along, across) in zip(gradients, parts, strict=True):
        torch.sub(*_shifted(torch.add(*_shifted(summed, along)), across), out=out)
    return gradients.mul_(window).permute(1, 2, 0, 3), places


@cache
def _patch(size: int, device: torch.device) -> tuple[Tensor, ...]:
    """The steps to a patch's samples (3, n), the places of its gradients, and their weights."""
    corners = np.indices((size + 1,) * 3).reshape(3, -1)
    cubes = corners.T[: -((size + 1) ** 2 + size + 2)]
    places = (cubes * 2 + 1 - size) / size
    radius = np.square(places).sum(1)
    parts = corners - size / 2, places, np.exp(-radius) * (radius < 1.3) * (cubes < size).all(1)
    return tuple(torch.tensor(part, dtype=torch.float32, device=device) for part in parts)


def _shifted(rows: Tensor, step: int) -> tuple[Tensor, Tensor]:
    """Each value's follower at that distance, and the value itself."""
    return rows[..., step:], rows[..., :-step]


def _frames(batch: Grid, positions: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
    """The principal axes of the gradients, each pointing uphill, and how blob-like they are.

    Choosing all three signs from the image makes descriptors equal in a mirrored copy.
    """
    axes = scales[..., None, None] * batch.tensor(np.eye(3))
    gradients, _ = _gradients(batch, positions, axes, 6)
    tensors = gradients @ gradients.mT
    solved = map(torch.linalg.eigh, tensors.split(max(MAX_SOLVED // tensors.shape[1], 1)))
    moments, frames = map(torch.cat, zip(*solved, strict=True))
    uphill = gradients.sum(-1)[..., None, :] @ frames
    roundness = 27 * moments.prod(-1) / moments.sum(-1).clamp(min=1e-9) ** 3
    return frames * torch.where(uphill < 0, -1, 1), roundness


def _descriptors(batch: Grid, positions: Tensor, scales: Tensor, frames: Tensor) -> Tensor:
    """Eight gradient directions in each of 2×2×2 cells, every sum replaced by its rank."""
    axes = frames * (PATCH_STEP * scales[..., None, None])
    gradients, places = _gradients(batch, positions, axes, PATCH)
    corners = batch.tensor(_CORNERS)
    cells = (0.5 + 2 * places[:, None] * corners).clamp(0, 1).prod(2)
    strength = gradients.square().sum(-2, keepdim=True).sqrt_()
    directions = (corners @ gradients).sub_(strength, alpha=0.8).clamp_(min=0)
    return (directions @ cells).mT.flatten(2).argsort(stable=True).argsort().byte()

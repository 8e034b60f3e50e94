"""A head's fold pattern: how its aligned brain differs from the average one."""

import hashlib
from functools import cache

import torch
from torch import Tensor

from .alignment import FLAT
from .fingerprint import EMBEDDING_SIZE
from .grid import Grid, moved
from .template import Template


def fine_detail(image: Grid) -> Grid:
    return image.at_resolution(2.2, 1.2).detail(3.0, FLAT)


def fold_pattern(image: Grid, transform: Tensor, template: Template) -> Tensor:
    """(2, n): one value for each of the template's fold points, zero where the scan ends."""
    points = moved(template.fold_points, transform)
    inside = image.contains(points, margin=image.spacing / 2)
    folds, mean = fine_detail(image).sample(points) * inside, template.mean_folds * inside
    return folds - mean * (folds * mean).sum() / mean.square().sum().clamp(min=1e-6)


def embed(pattern: Tensor) -> Tensor:
    """Sums the pattern with random signs into a unit vector, which keeps cosines.

    The first half holds the pattern's symmetric part and the second its antisymmetric part, so
    the mirror image's embedding needs no second pass.
    """
    half = EMBEDDING_SIZE // 2
    parts = torch.stack([pattern[0] + pattern[1], pattern[0] - pattern[1]])
    parts = torch.nn.functional.pad(parts, (0, -parts.shape[1] % half))
    sums = (parts * _signs(parts.shape[1], parts.device)).view(2, -1, half).sum(1)
    return torch.nn.functional.normalize(sums.flatten(), dim=0)


@cache
def _signs(count: int, device: torch.device) -> Tensor:
    """From SHAKE-128, since no library promises the same random numbers in its next release."""
    stream = bytearray(hashlib.shake_128(b"dejascan").digest(2 * count))
    return (torch.frombuffer(stream, dtype=torch.uint8) % 2 * 2.0 - 1).view(2, count).to(device)

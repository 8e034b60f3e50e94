"""A head's fold pattern: how its aligned brain differs from the average one."""

import hashlib
from functools import cache

import torch
from torch import Tensor

from ..imaging.grid import Grid, apply_affine
from .template import Template


def fold_pattern(detail: Grid, transform: Tensor, template: Template) -> Tensor:
    """(2, n): one value for each of the template's fold points, zero where the scan ends.

    What the scan shares with the average T1, and with the average of its own contrast, is removed.
    """
    points = apply_affine(template.fold_points, transform)
    inside = detail.contains(points, margin=detail.spacing / 2)
    folds, means = (
        (detail.sample(points) * inside).flatten(),
        (template.mean_folds * inside).flatten(1),
    )
    overlaps = means @ means.T
    overlaps.diagonal().add_(1.0)  # for T1 the two are one
    return (folds - torch.linalg.solve_ex(overlaps, means @ folds).result @ means).view(
        inside.shape
    )


def embed(pattern: Tensor, size: int) -> Tensor:
    """Sums the pattern with random signs into a unit vector, which keeps cosines.

    The first half holds the pattern's symmetric part and the second its antisymmetric part, so
    the mirror image's embedding needs no second pass.
    """
    half = size // 2
    parts = torch.stack([pattern[0] + pattern[1], pattern[0] - pattern[1]])
    parts = torch.nn.functional.pad(parts, (0, -parts.shape[1] % half))
    sums = (parts * _signs(parts.shape[1], parts.device)).view(2, -1, half).sum(1)
    return torch.nn.functional.normalize(sums.flatten(), dim=0)


@cache
def _signs(count: int, device: torch.device) -> Tensor:
    """Draws signs from SHAKE-128, as no library promises the same random numbers for ever."""
    stream = bytearray(hashlib.shake_128(b"dejascan").digest(2 * count))
    return (torch.frombuffer(stream, dtype=torch.uint8) % 2 * 2.0 - 1).view(2, count).to(device)

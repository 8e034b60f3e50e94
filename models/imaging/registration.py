"""Affine registration by inverse-compositional Gauss-Newton (Baker and Matthews, 2004).

The fixed image's Jacobian is computed once, so a step is one `grid_sample` and one small solve.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..volume import even_places
from .grid import Grid, apply_affine, uploaded

LEVER_MM = 60.0  # scales the linear parameters to move points about as far as the shifts do
DAMPING = 0.01
# Three small rotations and three shifts, in terms of the 12 affine parameters.
_RIGID = np.vstack([np.eye(12)[[1, 2, 6]] - np.eye(12)[[4, 8, 9]], np.eye(12)[[3, 7, 11]]])


@dataclass(frozen=True)
class Target:
    """Points of a fixed image, ready to have others registered to them."""

    points: Tensor  # (n, 3)
    values: Tensor  # (n,)
    jacobian: Tensor  # (n, 12): the change of each value with each affine parameter

    @classmethod
    def of(cls, image: Grid, points: Tensor) -> "Target":
        reach = image.tensor(image.spacing / 2)
        steps = torch.diag(reach)[:, None]
        gradient = (image.sample(points + steps) - image.sample(points - steps)).T / (2 * reach)
        levers = torch.cat([points / LEVER_MM, torch.ones_like(points[:, :1])], 1)
        return cls(
            points, image.sample(points), (gradient[:, :, None] * levers[:, None]).flatten(1)
        )


def scattered(image: Grid, mask: Tensor, limit: int) -> Tensor:
    """The coordinates of at most `limit` voxels of the mask, the same on every run and device."""
    indices = mask.nonzero()
    if len(indices) > limit:
        indices = indices[uploaded(np.sort(even_places(len(indices), limit)), mask.device)]
    return image.position(indices)


def correlation(a: Tensor, b: Tensor) -> Tensor:
    """The cosine along the last axis, which for local contrast is the correlation."""
    return (a * b).sum(-1) / (a.square().sum(-1) * b.square().sum(-1)).sqrt().clamp(min=1e-9)


def block_correlations(points: Tensor, wanted: Tensor, seen: Tensor) -> Tensor:
    """Correlates the values in 27 equally full blocks of the points, giving (..., 27).

    What two strangers share, such as a scanner table, a skull or wide ventricles, fills few blocks.
    """
    order = torch.arange(len(points) // 27 * 27, device=points.device)
    for axis in range(3):
        order = order.view(3**axis, -1)
        order = order.gather(1, points[order, axis].argsort(dim=1, stable=True))
    wanted, seen = wanted[order.view(27, -1)], seen[..., order.view(27, -1)]
    return correlation(wanted - wanted.mean(-1, keepdim=True), seen - seen.mean(-1, keepdim=True))


def refine(
    target: Target, image: Grid, transforms: Tensor, steps: int, *, rigid: bool = False
) -> tuple[Tensor, Tensor]:
    """Improves `transforms` (k, 4, 4), from target to image coordinates, side by side.

    Returns them with their correlations before the last step. Points that fall outside the image
    count for nothing, so partial cover does not pull the fit. A batch takes (n, k, 4, 4).
    """
    identity = torch.eye(4, device=transforms.device)
    units = image.tensor([1 / LEVER_MM] * 3 + [1])
    freedom = image.tensor(_RIGID if rigid else np.eye(12))
    jacobian = target.jacobian @ freedom.T
    least_change = image.tensor(0.005 * image.spacing.min(-1, keepdims=True))
    unsettled = torch.ones_like(least_change, dtype=torch.bool)
    fits = transforms.new_zeros(transforms.shape[:-2])
    for _ in range(steps):
        points = apply_affine(target.points, transforms)
        inside = image.contains(points).float()
        seen, wanted = image.sample(points) * inside, target.values * inside
        fits = torch.where(unsettled, correlation(seen, wanted), fits)
        # The image holds the target times a gain, plus detail of its own.
        gain = fits.clamp(min=0.15) * seen.norm(dim=-1) / wanted.norm(dim=-1).clamp(min=1e-6)
        residual = seen / gain.clamp(min=1e-6)[..., None] - wanted
        hessian = (jacobian * inside[..., None]).mT @ jacobian
        diagonal = hessian.diagonal(dim1=-2, dim2=-1)
        diagonal += DAMPING * diagonal.mean(-1, keepdim=True) + 1e-6
        solved = torch.linalg.solve_ex(hessian, (residual @ jacobian)[..., None]).result[..., 0]
        change = (solved @ freedom * unsettled[..., None]).unflatten(-1, (3, 4))
        update = identity + torch.nn.functional.pad(change * units, (0, 0, 0, 1))
        transforms = transforms @ torch.linalg.inv_ex(update).inverse.nan_to_num()
        unsettled = change.abs().flatten(-3).amax(-1, keepdim=True) >= least_change
        if not unsettled.any():
            break
    return transforms, fits

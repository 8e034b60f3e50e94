"""Registers small blocks of one CT to another, each rigidly, so that the body may bend."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..imaging.grid import Grid
from ..imaging.registration import correlation
from .landmarks import ball

RADIUS = 4.5  # in steps
DAMPING = (0.3, 0.3, 0.3, 0.02, 0.02, 0.02)  # of turns, and of shifts
NEIGHBOURS = 6


@dataclass(frozen=True)
class Poses:
    """Where each block lies in the second scan."""

    centres: Tensor  # (..., n, 3)
    turns: Tensor  # (..., n, 3, 3)


class Blocks:
    """Balls of the first scan's detail around `centres`, to be placed in the second's."""

    def __init__(self, fixed: Grid, moving: Grid, centres: Tensor, step: float) -> None:
        self.centres, self._moving = centres, moving
        self._offsets, self._lever = fixed.tensor(step * ball(RADIUS)), step * RADIUS / 2
        self._points = points = (centres[..., None] + self._offsets.T.contiguous()).mT
        self._inside = fixed.contains(points, fixed.spacing / 2)
        self._values = fixed.sample(points)
        nudges = torch.diag(fixed.tensor(fixed.spacing / 2))[:, None, None]
        slopes = (fixed.sample(points + nudges) - fixed.sample(points - nudges)).permute(1, 2, 0)
        slopes = slopes / fixed.tensor(fixed.spacing) * self._inside[..., None]
        turning = torch.linalg.cross(self._offsets[None] / self._lever, slopes)
        self._jacobian = torch.cat([turning, slopes], -1)
        hessian = self._jacobian.mT @ self._jacobian
        scale = hessian.diagonal(dim1=1, dim2=2)[:, 3:].mean(1)[:, None, None] + 1e-6
        self._inverse = torch.linalg.inv(hessian + scale * torch.diag(fixed.tensor(DAMPING)))

    def fits(self, poses: Poses) -> Tensor:
        """Each block's correlation, or NaN if less than half of it is in both scans."""
        wanted, seen, shared = self._overlaid(poses)
        return torch.where(shared.float().mean(-1) > 0.5, correlation(wanted, seen), torch.nan)

    def refined(self, poses: Poses, steps: int) -> Poses:
        """Improves each pose by inverse-compositional Gauss-Newton steps."""
        for _ in range(steps):
            wanted, seen, _ = self._overlaid(poses)
            gain = (
                correlation(wanted, seen).clamp(min=0.4)
                * seen.norm(dim=1)
                / wanted.norm(dim=1).clamp(min=1e-6)
            )
            residual = seen / gain.clamp(min=1e-6)[:, None] - wanted
            change = (self._inverse @ (residual[:, None] @ self._jacobian).mT)[..., 0]
            undo = _rotations(-change[:, :3] / self._lever)
            turns = poses.turns @ undo
            poses = Poses(poses.centres - (turns @ change[:, 3:, None])[..., 0], turns)
        return poses

    def helped(self, poses: Poses) -> Poses:
        """Gives each block the pose of a well-placed neighbour, where that fits it better."""
        fits = self.fits(poses).nan_to_num(0)
        cost = torch.cdist(self.centres, self.centres) / 150 - fits
        helpers = cost.fill_diagonal_(-9).topk(min(NEIGHBOURS, len(cost)), largest=False).indices.T
        offered = self._carried(poses, helpers)
        best = (
            self.fits(offered).nan_to_num(0).argmax(0),
            torch.arange(len(cost), device=cost.device),
        )
        return Poses(offered.centres[best], offered.turns[best])

    def _carried(self, poses: Poses, others: Tensor) -> Poses:
        """The pose that each block would have if it moved as one with each of `others` (k, n)."""
        turns, steps = poses.turns[others], self.centres - self.centres[others]
        return Poses(poses.centres[others] + (turns @ steps[..., None])[..., 0], turns)

    def placed(self, poses: Poses) -> tuple[Tensor, Tensor, Tensor]:
        """The blocks' points (n, m, 3) in either scan, and which of them both scans show."""
        there = (poses.turns @ self._offsets.T).add_(poses.centres[..., None]).mT
        shared = self._inside & self._moving.contains(there, self._moving.spacing / 2)
        return self._points, there, shared

    def _overlaid(self, poses: Poses) -> tuple[Tensor, Tensor, Tensor]:
        """Both scans' values less their means, and zero outside the part that both show."""
        _, points, shared = self.placed(poses)
        count = shared.sum(-1, keepdim=True).clamp(min=1)
        wanted, seen = (values * shared for values in (self._values, self._moving.sample(points)))
        wanted, seen = ((v - v.sum(-1, keepdim=True) / count) * shared for v in (wanted, seen))
        return wanted, seen, shared


def _rotations(vectors: Tensor) -> Tensor:
    """The rotation matrices (n, 3, 3) of small rotation vectors, by the Cayley transform."""
    identity = torch.eye(3, device=vectors.device)
    half = torch.linalg.cross(identity[None], vectors[:, None] / 2)
    return torch.linalg.solve(identity - half, identity + half)

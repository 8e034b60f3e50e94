"""Compares two CTs block by block, by the detail that their common shape does not explain."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..evidence import Identity
from ..identity import Screening
from ..imaging.grid import Grid
from ..imaging.loaded_scan import LoadedScan
from ..imaging.registration import correlation
from ..thresholds import GATES
from .blocks import Blocks, Poses
from .body import Body, find_body
from .correspondence import Correspondence, correspond
from .method import Ct, Landmarks

BLOCKS, MIN_BLOCKS = 96, 12
COARSE_STEP_MM, FINE_STEP_MM = 6.5, 3.6
FLAT = 0.01  # the spread of densities below which there is only noise: about 8 HU
# Bowel, heart and arms change from day to day, so the better blocks speak for the scan.
QUANTILE = 0.65


def screen_cts(a: LoadedScan, b: LoadedScan, *, proposed: bool) -> Screening:
    """Judges by how many landmarks correspond, and how alike their descriptors are."""
    found = _correspondence(a, b)
    alike = len(found) >= GATES.min_landmarks and found.likeness >= GATES.min_landmark_likeness
    return Screening(
        Ct.name,
        worth_comparing=proposed and alike and a.fingerprint.anatomy and b.fingerprint.anatomy,
    )


def compare_cts(a: LoadedScan, b: LoadedScan) -> tuple[Identity, np.ndarray]:
    """A score near the bar is also taken from the second scan's landmarks, and the two averaged.

    In a small field of view, one scan's blocks may crowd on a bone that fits by chance.
    """
    identity, transform = _one_way(a, b)
    if GATES.ct_near_the_bar[0] < identity.score < GATES.ct_near_the_bar[1]:
        back, _ = _one_way(b, a)
        if back.share:
            identity = replace(identity, score=(identity.score + back.score) / 2)
    return identity, transform


def _one_way(a: LoadedScan, b: LoadedScan) -> tuple[Identity, np.ndarray]:
    """Places blocks around the first scan's landmarks in the second, coarsely and then finely."""
    found = _correspondence(a, b)
    well_measured = all(scan.fingerprint.signatures[Ct.name].well_measured for scan in (a, b))
    nothing = Identity(Ct.name, 0, well_measured=well_measured), np.eye(4)
    if len(found) < GATES.min_landmarks:
        return nothing
    first, second = a.derived(_body), b.derived(_body)
    centres, poses = _starts(first.image, second, a.derived(_landmarks).places, found)
    if len(centres) < MIN_BLOCKS:
        return nothing

    coarse = Blocks(a.derived(_coarse), b.derived(_coarse), centres, COARSE_STEP_MM)
    poses = coarse.refined(poses, 5)
    for steps in (4, 3):
        poses = coarse.refined(coarse.helped(poses), steps)
    # Each scan is blurred to the other's resolution, direction by direction.
    sigma = np.maximum(1.5, 0.45 * np.maximum(first.image.spacing, second.image.spacing))
    sharp = [
        body.image.at_resolution(np.maximum(1.5 * sigma, 2.5), sigma) for body in (first, second)
    ]
    fine = Blocks(sharp[0].detail(5, FLAT), sharp[1].detail(5, FLAT), centres, FINE_STEP_MM)
    poses = fine.refined(fine.helped(fine.refined(poses, 4)), 4)

    points, there, shared = fine.placed(poses)
    level = torch.eye(3, device=centres.device).expand_as(poses.turns)
    own = _texture(sharp[0], points, level), _texture(sharp[1], there, poses.turns)
    scores = correlation(*((texture * shared[..., None]).flatten(1) for texture in own))
    usable = shared.float().mean(1) > 0.5
    if usable.sum() < MIN_BLOCKS:
        return nothing
    best = scores.masked_fill(~usable, -1).topk(max(int(usable.sum()) // 3, 4)).indices
    ends = [places[best].cpu().double().numpy() for places in (centres, poses.centres)]
    identity = Identity(
        Ct.name,
        score=float(scores[usable].quantile(QUANTILE)),
        share=float(usable.sum() / BLOCKS),
        landmarks=len(found),
        stretch=found.stretch(),
        fit=float(coarse.fits(poses)[usable].nanmedian().nan_to_num()),
        span=min(found.span(), float(centres[usable, 2].max() - centres[usable, 2].min())),
        well_measured=well_measured,
    )
    return identity, Correspondence(ends[0], ends[1]).transform()


def _starts(
    first: Grid, second: Body, landmarks: np.ndarray, found: Correspondence
) -> tuple[Tensor, Poses]:
    """The best landmarks that both scans show, and where the matches near each put it."""
    places, here, there = map(first.tensor, (landmarks, found.here, found.there))
    turn = first.tensor(found.transform()[:3, :3])
    weights = torch.softmax(-4 * (torch.cdist(places, here) + 15).log(), 1)
    moved = places @ turn.T + weights @ (there - here @ turn.T)
    inside = first.contains(places, 6) & second.image.contains(moved, 6)
    kept = (inside & (second.mask.sample(moved) > 0.5)).nonzero()[:BLOCKS, 0]
    return places[kept], Poses(moved[kept], turn.expand(len(kept), 3, 3))


def _texture(image: Grid, points: Tensor, turns: Tensor) -> Tensor:
    """The gradients (n, m, 3) of the finest detail, along the surfaces that the points lie on.

    Across a skin, skull or rib, everyone's gradients agree. Along it, only one person's do.
    """
    steps = 1.5 * turns.mT.transpose(0, 1)[:, :, None]
    detail, shape = (
        (grid.sample(points + steps) - grid.sample(points - steps)).permute(1, 2, 0)
        for grid in (image.detail(2.5, FLAT), image.filtered(2.3))
    )
    across = (detail * shape).sum(-1, keepdim=True) / (shape.square().sum(-1, keepdim=True) + 1e-6)
    return detail - across * shape


def _correspondence(a: LoadedScan, b: LoadedScan) -> Correspondence:
    return correspond(a.derived(_landmarks), b.derived(_landmarks))


def _landmarks(scan: LoadedScan) -> Landmarks:
    return Landmarks.of(scan.fingerprint)


def _body(scan: LoadedScan) -> Body:
    return find_body(scan.image, scan.preview)


def _coarse(scan: LoadedScan) -> Grid:
    return scan.derived(_body).image.at_resolution(5, 3.5).detail(10, FLAT)

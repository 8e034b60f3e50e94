"""The one transform on which two scans' matched keypoints agree."""

from dataclasses import dataclass

import numpy as np

from ..fingerprint import Keypoints

MAX_MATCHES = 160
MAX_HYPOTHESES = 48
FRAME_TOLERANCE = 2.3  # the trace of the rotation between two frames: about 50 degrees
SIZE_TOLERANCE = 1.35
PLACE_TOLERANCE = 0.7  # in sigmas


@dataclass(frozen=True)
class Consensus:
    transform: np.ndarray  # (4, 4) from the first scan to the second; rigid, or with a mirror
    votes: int


def find_consensus(a: Keypoints, b: Keypoints, min_votes: int = 4) -> Consensus:
    """Finds the transform that most matched keypoints agree on.

    Each match's frames propose a rough one, and the best supported is then fitted. It gives up,
    with no votes, where `min_votes` are out of reach.
    """
    if min(len(a), len(b)) < 4:
        return Consensus(np.eye(4), 0)
    first, second = _matches(a, b)
    here, there, scale = a.positions[first], b.positions[second], a.scales[first]
    turns = b.frames[second] @ a.frames[first].transpose(0, 2, 1)
    best = Consensus(np.eye(4), 0)
    if len(first) < min_votes:
        return best

    lead = slice(MAX_HYPOTHESES)
    alike = turns[lead].reshape(-1, 9) @ turns.reshape(-1, 9).T > FRAME_TOLERANCE
    offsets = here - here[lead, None]
    errors = offsets @ turns[lead].transpose(0, 2, 1) - (there - there[lead, None])
    near = np.linalg.norm(errors, axis=2) < scale + 0.3 * np.linalg.norm(offsets, axis=2)
    support = alike & near
    for agreed in support[np.argsort(-support.sum(1), kind="stable")[:3]]:
        for slack in (4, 2, 1):
            if agreed.sum() < max(3, min_votes // 2):
                break
            transform = _fit(here[agreed], there[agreed], turns[agreed])
            error = np.linalg.norm(here @ transform[:3, :3].T + transform[:3, 3] - there, axis=1)
            turned = turns.reshape(-1, 9) @ transform[:3, :3].ravel() > FRAME_TOLERANCE
            agreed = turned & (error < slack * PLACE_TOLERANCE * scale)
        else:
            if agreed.sum() > best.votes:
                best = Consensus(transform, int(agreed.sum()))
    return best


def _matches(a: Keypoints, b: Keypoints) -> tuple[np.ndarray, np.ndarray]:
    """Each keypoint's nearest of about the same size, closest first.

    All rank vectors have one length, so the largest product is the smallest distance.
    """
    products = a.descriptors.astype(np.float32) @ b.descriptors.astype(np.float32).T
    products *= (a.scales[:, None] < SIZE_TOLERANCE * b.scales) & (
        b.scales < SIZE_TOLERANCE * a.scales[:, None]
    )
    nearest = products.argmax(1)
    best = products[np.arange(len(a)), nearest]
    mutual = np.flatnonzero((best > 0) & (best == products.max(0)[nearest]))
    first = mutual[np.argsort(-best[mutual], kind="stable")[:MAX_MATCHES]]
    return first, nearest[first]


def _fit(here: np.ndarray, there: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """Fits a rigid transform by orthogonal Procrustes.

    The frames settle what points in one line or plane leave open.
    """
    spread = (there - there.mean(0)).T @ (here - here.mean(0))
    left, _, right = np.linalg.svd(spread + 25 * turns.sum(0))
    transform = np.eye(4)
    transform[:3, :3] = left @ right
    transform[:3, 3] = there.mean(0) - transform[:3, :3] @ here.mean(0)
    return transform

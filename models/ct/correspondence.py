"""Which landmarks of two CTs are the same places, given that a body bends only gently."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from .method import Landmarks

MAX_MATCHES = 160
SEEDS, BEST = 4, 40
MIN_APART_MM = 10  # closer landmarks share their surroundings, and so prove little
# How far the step between two landmarks may change, in mm and as a share of its length.
TURN_TOLERANCE, LENGTH_TOLERANCE = (5, 0.45), (4, 0.07)


@dataclass(frozen=True)
class Correspondence:
    here: np.ndarray  # (n, 3) mm in the first scan
    there: np.ndarray  # (n, 3) mm in the second
    likeness: float = 0  # the mean cosine of the descriptors of the best of them

    def __len__(self) -> int:
        return len(self.here)

    def span(self) -> float:
        """How far they reach from head to foot, in mm, not counting the outermost."""
        return float(np.ptp(np.percentile(self.here[:, 2], [5, 95])))

    def stretch(self) -> float:
        """How much larger they spread in one scan than in the other, as a logarithm."""
        return float(abs(np.log(self.here.var(0).sum() / self.there.var(0).sum())) / 2)

    def transform(self) -> np.ndarray:
        """The rigid (4, 4) that fits best. It turns little where the places leave that open."""
        here, there = self.here - self.here.mean(0), self.there - self.there.mean(0)
        left, _, right = np.linalg.svd(there.T @ here + 500 * np.eye(3))
        transform = np.eye(4)
        transform[:3, :3] = left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right
        transform[:3, 3] = self.there.mean(0) - transform[:3, :3] @ self.here.mean(0)
        return transform


def correspond(a: Landmarks, b: Landmarks) -> Correspondence:
    """The largest set of mutual best matches that keep their distances and directions."""
    cosines = a.descriptors @ b.descriptors.T
    nearest = cosines.argmax(1)
    best = cosines[np.arange(len(cosines)), nearest]
    mutual = np.flatnonzero(best == cosines.max(0)[nearest])
    first = mutual[np.argsort(-best[mutual], kind="stable")[:MAX_MATCHES]]
    here, there = a.places[first], b.places[nearest[first]]
    length, other_length, change = (cdist(p, p) for p in (here, there, there - here))
    agree = (change < TURN_TOLERANCE[0] + TURN_TOLERANCE[1] * length) & (
        np.abs(length - other_length) < LENGTH_TOLERANCE[0] + LENGTH_TOLERANCE[1] * length
    )
    links = (agree & (length > MIN_APART_MM)).astype(np.float32)
    triangles = (links @ links * links).sum(1)
    kept = np.zeros(1, int)
    for seed in np.argsort(-triangles, kind="stable")[:SEEDS]:
        members = np.flatnonzero(agree[seed])
        for share in (0.4, 0.6, 0.7):
            members = members[agree[np.ix_(members, members)].sum(1) >= share * len(members)]
        kept = max(kept, members, key=len)
    return Correspondence(here[kept], there[kept], float(best[first][kept][:BEST].mean()))

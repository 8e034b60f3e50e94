"""How well scores find a scan's own person, and how often strangers pass in a large archive."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

PCA_COMPONENTS = 176  # as in HAPPEN's screen
TAIL_SHARE = 0.1
RESAMPLINGS = 1000


@dataclass(frozen=True)
class Retrieval:
    mean_average_precision: float  # over the scans that have a positive
    average_precision: float  # over all pairs at once
    roc_auc: float
    first_right: int  # queries whose best match is a positive
    queries: int


def retrieval(scores: np.ndarray, positive: np.ndarray, counted: np.ndarray) -> Retrieval:
    """Scores how well each scan finds its positives.

    The three arrays are symmetric (n, n). Pairs that are not `counted` are left out.
    """
    rows = [(s[c], p[c]) for s, p, c in zip(scores, positive, counted, strict=True) if p[c].any()]
    once = np.triu(counted, 1)
    same, other = scores[once & positive], scores[once & ~positive]
    return Retrieval(
        float(np.mean([average_precision(*row) for row in rows])),
        average_precision(scores[once], positive[once]),
        float(
            stats.mannwhitneyu(same, other, method="asymptotic").statistic
            / (same.size * other.size)
        ),
        sum(s[p].max() > s[~p].max(initial=-np.inf) for s, p in rows),
        len(rows),
    )


def average_precision(scores: np.ndarray, positive: np.ndarray) -> float:
    """Ties count against the positives."""
    found, everything = np.sort(scores[positive]), np.sort(scores)
    at_least = [len(ranked) - np.searchsorted(ranked, found) for ranked in (found, everything)]
    return float(np.mean(at_least[0] / at_least[1]))


def pca_embeddings(slabs: np.ndarray) -> np.ndarray:
    """The baseline: each scan's (n, voxels) place among the principal components of them all."""
    centred = slabs - slabs.mean(0)
    variances, axes = np.linalg.eigh(centred @ centred.T)
    places = (axes * np.sqrt(variances.clip(0)))[:, -PCA_COMPONENTS:]
    return places / np.linalg.norm(places, axis=1, keepdims=True).clip(1e-9)


def wilson_interval(found: int, count: int) -> tuple[float, float]:
    interval = stats.binomtest(found, count).proportion_ci(method="wilson")
    return float(interval.low), float(interval.high)


def tail_chance(scores: np.ndarray, threshold: float, tail: str) -> np.ndarray:
    """The chance that a stranger reaches `threshold`, then its 95% bootstrap interval.

    A `normal` tail is the hopeful guess; an `exponential` one beyond the top tenth, the wary one.
    """
    resampled = np.vstack(
        [scores, np.random.default_rng(0).choice(scores, (RESAMPLINGS, len(scores)))]
    )
    values, limit = np.arctanh(resampled.clip(-0.999, 0.999)), np.arctanh(min(threshold, 0.999))
    if tail == "normal":
        chances = stats.norm.sf(limit, values.mean(1), values.std(1).clip(1e-9))
    else:
        start = np.quantile(values, 1 - TAIL_SHARE, axis=1)
        scale = (values - start[:, None]).clip(0).mean(1) / TAIL_SHARE
        chances = TAIL_SHARE * np.exp(-(limit - start).clip(0) / scale.clip(1e-9))
    return np.array([chances[0], *np.quantile(chances[1:], [0.025, 0.975])])

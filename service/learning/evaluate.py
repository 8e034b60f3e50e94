"""`dejascan evaluate`: how matching does on a site's own heads, taking a record for a person."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dejascan.adapters.errors import UserError
from dejascan.adapters.formats.csv_files import read_table
from dejascan.adapters.search.keypoints import add_keypoints, empty_keypoint_index, overlaps
from dejascan.models.decision import Verdict, match_of
from dejascan.models.thresholds import SHIPPED
from dejascan.models.training import metrics
from dejascan.models.types import Kind, Matcher, Record

from ..cases.components import DisjointSets
from ..cases.groups import Linkage
from ..store.fingerprints import indexed_descriptors
from ..store.pairs import Pair
from ..workers.evaluate import FoldMargin, encodings, fold_margin
from ..workers.jobs import run_each
from ..workers.progress import Progress
from ..workers.verify import compare
from ..workspace import Workspace
from .labelled_scans import KnownHead, known_heads

MAX_SCANS = 4000  # every pair of them is scored
MAX_VERIFIED, MAX_STRANGERS = 400, 1200  # pairs
MIN_STRANGERS = 50  # to fit a tail to
ARCHIVE_SIZES = (100_000, 5_000_000)
SCORE_THRESHOLDS = (0, 0.4, 0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95)
DEFAULT = "folds (default)"


@dataclass(frozen=True)
class Evaluation:
    scans: int
    records: int
    methods: dict[str, metrics.Retrieval]
    scores: dict[str, tuple[np.ndarray, np.ndarray]]  # of one person's pairs, and of strangers'
    thresholds: list[tuple[float, int, int]]  # least_score, pairs kept, cases
    verified: int
    false_cases: dict[tuple[str, int], np.ndarray]  # by tail and size: estimate and interval
    sampled_strangers: int
    known_pairs: tuple[int, int, float, float] | None  # found, of how many, and the Wilson interval


def read_known_pairs(path: Path) -> list[tuple[Record, Record]]:
    rows = (
        row for _, row in read_table(path, ("dataset_a", "subject_a", "dataset_b", "subject_b"))
    )
    pairs = (sorted(Record(row[f"dataset_{s}"], row[f"subject_{s}"]) for s in "ab") for row in rows)
    return sorted({(a, b) for a, b in pairs})


def evaluate(
    workspace: Workspace,
    workers: Executor,
    encoders: Sequence[Path],
    known_pairs: Sequence[tuple[Record, Record]],
    progress: Progress,
) -> Evaluation:
    def each(step: str, jobs: Iterable[Callable[[], Any]]) -> list:
        numbered, results = list(enumerate(jobs)), {}
        for number, result in run_each(workers, numbered):
            if isinstance(result, Exception):
                raise UserError(f"{step} failed: {result}.")
            results[number] = result
            progress(step, len(results), len(numbered))
        return [results[number] for number, _ in numbered]

    heads = _sample(known_heads(workspace))
    same, related = (
        _equal([getattr(head, name) for head in heads]) for name in ("record", "family")
    )
    # Records that the audit links are neither known to be one person nor strangers.
    counted = (same | ~related) & ~np.eye(len(heads), dtype=bool)
    own, strangers = (np.argwhere(np.triu(counted & mask)) for mask in (same, ~same))
    if not (len(own) and len(strangers)):
        raise UserError(
            "Evaluating needs head MRI in at least two records, one of which has two scans."
        )

    vectors = each("Encoding", (partial(encodings, head.scan, encoders) for head in heads))
    folds, slabs, *trained = (np.array(kind) for kind in zip(*vectors, strict=True))
    embeddings = {DEFAULT: folds, "PCA": metrics.pca_embeddings(slabs)}
    embeddings |= {str(path): found for path, found in zip(encoders, trained, strict=True)}
    matrices = {name: found @ found.T for name, found in embeddings.items()} | {
        "keypoints": _jaccards(heads)
    }

    rng = np.random.default_rng(0)
    own, strangers = (
        rng.permutation(own)[:MAX_VERIFIED],
        strangers[np.sort(rng.permutation(len(strangers))[:MAX_STRANGERS])],
    )
    evidence = each(
        "Verifying",
        (partial(compare, heads[a].scan, heads[b].scan, list(Matcher)) for a, b in own),
    )
    verdicts = [match_of(measured, SHIPPED) for measured in evidence]
    margins = each(
        "Sampling strangers",
        (partial(fold_margin, heads[a].scan, heads[b].scan) for a, b in strangers),
    )
    with workspace.db() as db:
        linkage = Linkage(db)
        return Evaluation(
            scans=len(heads),
            records=len({head.record for head in heads}),
            methods={
                name: metrics.retrieval(scores, same, counted) for name, scores in matrices.items()
            },
            scores={
                n: (s[np.triu(counted & same)], s[np.triu(counted & ~same)])
                for n, s in matrices.items()
            },
            thresholds=[_at_threshold(least, verdicts, linkage) for least in SCORE_THRESHOLDS],
            verified=len(verdicts),
            false_cases=_false_cases(margins) if len(margins) >= MIN_STRANGERS else {},
            sampled_strangers=len(margins),
            known_pairs=_sensitivity(linkage, known_pairs) if known_pairs else None,
        )


def _sample(heads: list[KnownHead]) -> list[KnownHead]:
    """Whole records, drawn at random."""
    records = sorted({head.record for head in heads})
    place = dict(zip(records, np.random.default_rng(0).permutation(len(records)), strict=True))
    return sorted(heads, key=lambda head: place[head.record])[:MAX_SCANS]


def _equal(records: list[Record]) -> np.ndarray:
    numbers = {record: number for number, record in enumerate(records)}
    labels = np.array([numbers[record] for record in records])
    return labels[:, None] == labels


def _jaccards(heads: list[KnownHead]) -> np.ndarray:
    features = (head.scan.store.fingerprint(head.scan.key).features for head in heads)
    descriptors, numbers = list(map(indexed_descriptors, features)), range(len(heads))
    add_keypoints(index := empty_keypoint_index(descriptors, len(heads)), descriptors, numbers)
    scores = np.zeros((len(heads), len(heads)))
    for n, (others, jaccards) in enumerate(overlaps([index], descriptors, [{n} for n in numbers])):
        scores[n, others] = jaccards
    return (scores + scores.T) / 2


def _at_threshold(
    least: float, verdicts: list[Verdict | None], linkage: Linkage
) -> tuple[float, int, int]:
    def passes(found: Verdict | Pair | None) -> bool:
        return found is not None and (found.kind is not Kind.SAME_PERSON or found.score >= least)

    cases = sum(any(map(passes, pairs)) for pairs in linkage.pairs_of.values())
    return least, sum(map(passes, verdicts)), cases


def _false_cases(margins: list[FoldMargin]) -> dict[tuple[str, int], np.ndarray]:
    """Extrapolates the number of false cases, for each tail and archive size.

    Within a contrast this leaves out the test of the images, and so errs on the high side.
    """
    chances = dict.fromkeys(("normal", "exponential"), np.zeros(3))
    for threshold in {margin.threshold for margin in margins}:
        own = [margin for margin in margins if margin.threshold == threshold]
        scores = np.array([m.correlation for m in (own if len(own) >= MIN_STRANGERS else margins)])
        share = len(own) / len(margins) * (sum(m.shape_passes for m in own) + 1) / (len(own) + 1)
        chances = {
            t: c + share * metrics.tail_chance(scores, threshold, t) for t, c in chances.items()
        }
    return {
        (t, n): chance * n * (n - 1) / 2 for n in ARCHIVE_SIZES for t, chance in chances.items()
    }


def _sensitivity(
    linkage: Linkage, known: Sequence[tuple[Record, Record]]
) -> tuple[int, int, float, float]:
    """Counts the known pairs that matching found, whatever reviewers or imported links say."""
    linked: DisjointSets[Record] = DisjointSets()
    for pair in linkage.pairs:
        linked.join(pair.a.record, pair.b.record)
    found = sum(linked[a] is linked[b] for a, b in known)
    return found, len(known), *metrics.wilson_interval(found, len(known))

"""The jobs of `dejascan evaluate`. They import torch as they run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dejascan.models.evidence import stretch_of
from dejascan.models.head.method import Head, HeadMri
from dejascan.models.thresholds import GATES, HEAD

from .scan_files import ScanFiles, load_scan


@dataclass(frozen=True)
class FoldMargin:
    """How two heads stand in the verifier's test of their folds."""

    correlation: float
    threshold: float
    shape_passes: bool


def encodings(scan: ScanFiles, encoders: Sequence[Path]) -> list[np.ndarray]:
    """A head's default embedding, its central slices, and its embedding by each encoder."""
    from dejascan.models.head.encoder import load_encoder, slab, slab_box

    head = load_scan(scan, "cpu")
    placed = head.image, head.image.tensor(Head.of(head.fingerprint).transform)
    trained = [load_encoder(path, "cpu").encode(*placed).numpy() for path in encoders]
    embedding = head.fingerprint.signatures[HeadMri.name].embedding
    return [embedding, slab(*placed, slab_box(2)).flatten().numpy(), *trained]


def fold_margin(a: ScanFiles, b: ScanFiles) -> FoldMargin:
    from dejascan.models.head.comparison import compare_folds

    heads = load_scan(a, "cpu"), load_scan(b, "cpu")
    across = len({Head.of(head.fingerprint).contrast for head in heads}) > 1
    folds = compare_folds(*heads, register=across)
    if not across:
        return FoldMargin(folds.correlation, GATES.min_folds_to_overlay, shape_passes=True)
    rigid = stretch_of(folds.transform) <= HEAD.max_stretch
    return FoldMargin(folds.correlation, HEAD.min_same, rigid)

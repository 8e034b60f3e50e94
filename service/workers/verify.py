"""A worker's jobs on fingerprints. They import torch as they run, so the coordinator need not."""

import logging
from collections.abc import Collection, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dejascan.adapters.errors import UnreadableError
from dejascan.models.fingerprint import FoldMargin, Preview
from dejascan.models.types import Matcher, Verdict

from .scan_files import ScanFiles, load_original

if TYPE_CHECKING:
    from dejascan.models.verify.loaded_scan import LoadedScan

log = logging.getLogger(__name__)


def encodings(scan: ScanFiles, encoders: Sequence[Path]) -> list[np.ndarray]:
    """A head's default embedding, its central slices, and its embedding by each encoder."""
    from dejascan.models.head.encoder import load_encoder, slab, slab_box

    side = _side(scan)
    assert side.features.head
    placed = side.image, side.image.tensor(side.features.head.transform)
    trained = [load_encoder(path, "cpu").encode(*placed).numpy() for path in encoders]
    return [side.features.head.embedding, slab(*placed, slab_box(2)).flatten().numpy(), *trained]


def fold_margin(a: ScanFiles, b: ScanFiles) -> FoldMargin:
    from dejascan.models.verify import cascade

    return cascade.fold_margin(_side(a), _side(b))


def compare(a: ScanFiles, b: ScanFiles, routes: Collection[Matcher]) -> Verdict | None:
    from dejascan.models.verify.cascade import verify

    return verify(_side(a), _side(b), routes)


def tell_apart(a: ScanFiles, b: ScanFiles) -> Verdict | None:
    from dejascan.models.verify import different_people

    return different_people.tell_apart(_side(a), _side(b))


@lru_cache(maxsize=24)
def _side(scan: ScanFiles) -> "LoadedScan":
    """A damaged file is made again from what it was made from."""
    from dejascan.models.features.extract import measure
    from dejascan.models.imaging.preview import make_preview
    from dejascan.models.verify.loaded_scan import LoadedScan

    def preview() -> Preview:
        try:
            return scan.store.preview(scan.key)
        except UnreadableError:
            if not (original := load_original(scan)):
                raise
            scan.store.save_preview(scan.key, made := make_preview(original))
            return made

    try:
        features = scan.store.features(scan.key)
    except UnreadableError:
        log.warning("The features file %s was damaged, and is made again", scan.key)
        scan.store.save_features(scan.key, features := measure([preview()], "cpu")[0])
    return LoadedScan(features, preview, partial(load_original, scan))

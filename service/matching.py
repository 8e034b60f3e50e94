"""A worker's jobs on fingerprints. They import torch as they run, so the coordinator need not."""

import logging
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dejascan.adapters.errors import SkippedError, UnreadableError, UserError
from dejascan.adapters.fingerprint_store import FingerprintStore
from dejascan.adapters.nifti import read_nifti
from dejascan.models.digests import digest
from dejascan.models.fingerprint import Features, FoldMargin, Head, Preview
from dejascan.models.volume import Volume
from dejascan.models.words import Route, Verdict

if TYPE_CHECKING:
    from dejascan.models.side import Side

log = logging.getLogger(__name__)

FILE_THREADS = 8


@dataclass(frozen=True)
class Stored:
    """Where a worker finds one scan."""

    store: FingerprintStore
    key: str
    original: Path | None
    sha256: str


class Measured(NamedTuple):
    features: Features
    encoded: np.ndarray | None  # a head's embedding by a site's own encoder


def find_device(wanted: str) -> str:
    """`auto` is the GPU where there is one."""
    import torch

    if wanted != "cpu" and torch.cuda.is_available():
        return "cuda"
    if wanted == "cuda":
        raise UserError('compute.device is "cuda", but torch finds no GPU. Use "auto" or "cpu".')
    return "cpu"


def measure_previews(
    store: FingerprintStore, device: str, encoder: Path | None, keys: Sequence[str]
) -> list[Measured]:
    """Files are read and written in threads, or a GPU would spend most of its time waiting."""
    from dejascan.models.encoder import load_encoder
    from dejascan.models.measure import measure
    from dejascan.models.preview import as_grid

    def encoded(preview: Preview, head: Head | None) -> np.ndarray | None:
        if not (head and encoder):
            return None
        image, network = as_grid(preview, device), load_encoder(encoder, device)
        return network.encode(image, image.tensor(head.transform)).cpu().numpy()

    with ThreadPoolExecutor(FILE_THREADS) as threads:
        previews = list(threads.map(store.preview, keys))
        features = measure(previews, device)
        list(threads.map(store.save_features, keys, features))
    return [Measured(f, encoded(p, f.head)) for p, f in zip(previews, features, strict=True)]


def encodings(scan: Stored, encoders: Sequence[Path]) -> list[np.ndarray]:
    """A head's default embedding, its central slices, and its embedding by each encoder."""
    from dejascan.models.encoder import load_encoder, slab, slab_box

    side = _side(scan)
    assert side.features.head
    placed = side.image, side.image.tensor(side.features.head.transform)
    trained = [load_encoder(path, "cpu").encode(*placed).numpy() for path in encoders]
    return [side.features.head.embedding, slab(*placed, slab_box(2)).flatten().numpy(), *trained]


def fold_margin(a: Stored, b: Stored) -> FoldMargin:
    from dejascan.models import verification

    return verification.fold_margin(_side(a), _side(b))


def compare(a: Stored, b: Stored, routes: Collection[Route]) -> Verdict | None:
    from dejascan.models.verification import verify

    return verify(_side(a), _side(b), routes)


def tell_apart(a: Stored, b: Stored) -> Verdict | None:
    from dejascan.models import difference

    return difference.tell_apart(_side(a), _side(b))


@lru_cache(maxsize=24)
def _side(scan: Stored) -> "Side":
    """A damaged file is made again from what it was made from."""
    from dejascan.models.measure import measure
    from dejascan.models.preview import make_preview
    from dejascan.models.side import Side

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
    return Side(features, preview, partial(load_original, scan))


def load_original(scan: Stored) -> Volume | None:
    try:
        volume = scan.original and read_nifti(scan.original)
    except (UnreadableError, SkippedError):
        return None
    return volume if volume and digest(volume).values == scan.sha256 else None

"""A worker's jobs on fingerprints. They import torch as they run, so the coordinator need not."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from dejascan.adapters.errors import SkippedError, UnreadableError
from dejascan.adapters.fingerprint_store import FingerprintStore
from dejascan.adapters.nifti import read_nifti
from dejascan.models.digests import digest
from dejascan.models.fingerprint import Features, Preview
from dejascan.models.volume import Volume
from dejascan.models.words import Route, Verdict

if TYPE_CHECKING:
    from dejascan.models.side import Side


@dataclass(frozen=True)
class Stored:
    """Where a worker finds one scan."""

    store: FingerprintStore
    key: str
    original: Path | None
    sha256: str


def find_device(wanted: str) -> str | None:
    """`auto` is the GPU where there is one. None if a GPU is wanted and there is none."""
    import torch

    if wanted != "cpu" and torch.cuda.is_available():
        return "cuda"
    return None if wanted == "cuda" else "cpu"


def measure_preview(store: FingerprintStore, key: str, device: str) -> Features:
    from dejascan.models.measure import measure

    features = measure(store.preview(key), device)
    store.save_features(key, features)
    return features


def compare(a: Stored, b: Stored, routes: Collection[Route]) -> Verdict | None:
    from dejascan.models.verification import verify

    return verify(_side(a), _side(b), routes)


def contrast(a: Stored, b: Stored) -> Verdict | None:
    from dejascan.models.difference import tell_apart

    return tell_apart(_side(a), _side(b))


@lru_cache(maxsize=16)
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
        scan.store.save_features(scan.key, features := measure(preview(), "cpu"))
    return Side(features, preview, partial(load_original, scan))


def load_original(scan: Stored) -> Volume | None:
    try:
        volume = scan.original and read_nifti(scan.original)
    except (UnreadableError, SkippedError):
        return None
    return volume if volume and digest(volume).values == scan.sha256 else None

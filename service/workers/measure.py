"""The job that measures previews. It imports torch as it runs, so the coordinator need not."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dejascan.adapters.errors import UserError
from dejascan.adapters.storage.fingerprints import FingerprintStore
from dejascan.models.fingerprint import Features, Head, Preview

if TYPE_CHECKING:
    pass


FILE_THREADS = 8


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
    from dejascan.models.features.extract import measure
    from dejascan.models.head.encoder import load_encoder
    from dejascan.models.imaging.preview import as_grid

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

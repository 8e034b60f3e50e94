"""The job that measures previews. It imports torch as it runs, so the coordinator need not."""

import importlib
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from dejascan.adapters.errors import UnreadableError, UserError
from dejascan.adapters.storage.fingerprints import FingerprintStore
from dejascan.models.fingerprint import Fingerprint
from dejascan.models.methods import Methods

log = logging.getLogger(__name__)

FILE_THREADS = 8


def find_device(wanted: str) -> str:
    """Resolves `auto`, `cpu` or `cuda` to the device that torch will use."""
    import torch

    problem = "torch finds no GPU"
    if wanted != "cpu" and torch.cuda.is_available():
        try:
            (torch.ones(2, 2, device="cuda") @ torch.ones(2, 2, device="cuda")).sum().item()
            return "cuda"
        except RuntimeError as error:
            problem = f"this build of torch cannot run on the GPU ({str(error).splitlines()[0]})"
            if wanted == "auto":
                log.warning("Measuring on the CPU, as %s", problem)
    if wanted == "cuda":
        raise UserError(f'compute.device is "cuda", but {problem}. Use "auto" or "cpu".')
    return "cpu"


def load_methods() -> None:
    """Imports what measuring and verifying need, which takes seconds."""
    for module in (
        "features.extract",
        "verify.different_people",
        "head.signature",
        "head.comparison",
        "ct.signature",
        "ct.comparison",
    ):
        importlib.import_module(f"dejascan.models.{module}")


def measure_previews(
    store: FingerprintStore, device: str, methods: Methods, keys: Sequence[str]
) -> list[Fingerprint]:
    """Measures and saves. Files go through threads, or a GPU would mostly wait for them."""
    from dejascan.models.features.extract import measure

    with ThreadPoolExecutor(FILE_THREADS) as threads:
        previews = list(threads.map(store.preview, keys))
        earlier = list(threads.map(partial(_earlier, store), keys))
        fingerprints = measure(previews, device, methods, earlier)
        list(threads.map(store.save_fingerprint, keys, fingerprints))
    return fingerprints


def _earlier(store: FingerprintStore, key: str) -> Fingerprint | None:
    with suppress(UnreadableError):
        return store.fingerprint(key)
    return None

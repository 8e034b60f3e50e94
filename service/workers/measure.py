"""The job that measures previews. It imports torch as it runs, so the coordinator need not."""

import importlib
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from dejascan.adapters.errors import UnreadableError, UserError
from dejascan.adapters.storage.fingerprints import FingerprintStore
from dejascan.models.fingerprint import Fingerprint, Preview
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
    with ThreadPoolExecutor(FILE_THREADS) as threads:
        previews = list(threads.map(store.preview, keys))
        earlier = list(threads.map(partial(_earlier, store), keys))
        fingerprints = _measured(previews, device, methods, earlier)
        list(threads.map(store.save_fingerprint, keys, fingerprints))
    return fingerprints


def _measured(
    previews: list[Preview], device: str, methods: Methods, earlier: list[Fingerprint | None]
) -> list[Fingerprint]:
    """Halves a batch that is too large for the GPU, and leaves to the CPU what the GPU fails on."""
    import torch

    from dejascan.models.features.extract import measure

    try:
        return measure(previews, device, methods, earlier)
    except RuntimeError as error:
        if device == "cpu":
            raise
        halving = isinstance(error, torch.OutOfMemoryError) and len(previews) > 1
        if not halving:
            log.warning("The GPU failed (%s), so the CPU takes over", str(error).partition("\n")[0])
    size = (len(previews) + 1) // 2 if halving else 1
    parts = (slice(start, start + size) for start in range(0, len(previews), size))
    return [
        own
        for part in parts
        for own in _measured(previews[part], device if halving else "cpu", methods, earlier[part])
    ]


def _earlier(store: FingerprintStore, key: str) -> Fingerprint | None:
    with suppress(UnreadableError):
        return store.fingerprint(key)
    return None

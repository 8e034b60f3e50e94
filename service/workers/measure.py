"""The jobs that measure previews. They import torch as they run, so the coordinator need not."""

import importlib
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from dejascan.adapters.errors import SetupError, UnreadableError
from dejascan.adapters.storage.fingerprints import FingerprintStore
from dejascan.models.fingerprint import Fingerprint, Preview
from dejascan.models.methods import Methods

from .device import GPU_BATCH, on_device
from .read import ReadScan

log = logging.getLogger(__name__)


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


def measure_read(
    store: FingerprintStore, device: str, methods: Methods, sources: list[list[ReadScan]]
) -> list[list[ReadScan]]:
    """Gives the scans that this worker has just read their fingerprints in place of previews.

    If measuring fails they get none. They keep their digests, and are then measured one by one.
    """
    previews = {s.fingerprint_key or "": s.preview for own in sources for s in own if s.preview}
    found: dict[str, Fingerprint] = {}
    try:
        found = _measure(store, device, methods, previews)
    except (OSError, SetupError):
        raise
    except Exception as error:  # noqa: BLE001 - it comes again, and is then listed for its scan
        log.warning("A batch could not be measured (%s)", type(error).__name__)
    return [
        [replace(s, preview=None, fingerprint=found.get(s.fingerprint_key or "")) for s in own]
        for own in sources
    ]


def measure_stored(
    store: FingerprintStore, device: str, methods: Methods, keys: Sequence[str]
) -> list[Fingerprint]:
    """Measures previews that were saved earlier."""
    found = _measure(store, device, methods, {key: store.preview(key) for key in keys})
    return [found[key] for key in keys]


def _measure(
    store: FingerprintStore, device: str, methods: Methods, previews: Mapping[str, Preview]
) -> dict[str, Fingerprint]:
    if not previews:
        return {}
    earlier = [_earlier(store, key) for key in previews]
    work = partial(_in_batches, list(previews.values()), methods, earlier)
    found = dict(zip(previews, on_device(device, work), strict=True))
    for key, fingerprint in found.items():
        store.save_fingerprint(key, fingerprint)
    return found


def _in_batches(
    previews: list[Preview], methods: Methods, earlier: list[Fingerprint | None], device: str
) -> list[Fingerprint]:
    """Halves the batches until they fit a GPU's memory. A CPU is quickest with one at a time."""
    import torch

    from dejascan.models.features.extract import measure

    found: list[Fingerprint] = []
    size = 1 if device == "cpu" else min(GPU_BATCH, len(previews))
    while len(found) < len(previews):
        part = slice(len(found), len(found) + size)
        try:
            found += measure(previews[part], device, methods, earlier[part])
        except torch.OutOfMemoryError:
            if not (size := size // 2):
                raise
    return found


def _earlier(store: FingerprintStore, key: str) -> Fingerprint | None:
    with suppress(UnreadableError):
        return store.fingerprint(key)
    return None

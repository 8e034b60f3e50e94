"""From decoded 1 mm heads to fingerprints, on a GPU if there is one, fed by the other cores.

It needs only numpy, scipy and torch: from the repository's root, `python -m benchmarks.gpu`.
"""

import multiprocessing
import os
import time
from functools import cache
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from models.features.copy_code import copy_code
from models.features.digests import digest
from models.features.extract import measure
from models.fingerprint import Preview
from models.head.template import shipped_template
from models.imaging.preview import make_preview
from models.volume import Volume

GPU_BATCH = 8


def main(_: object = None) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    batches = 30 if device == "cuda" else 1
    feeders = max(len(os.sched_getaffinity(0)) - 1, 1)
    torch.set_num_threads(1)
    with multiprocessing.get_context("spawn").Pool(feeders, torch.set_num_threads, [1]) as pool:
        first = pool.map(_previewed, range(GPU_BATCH), 1)
        together = measure(first, device)
        start, previews = time.perf_counter(), pool.imap(_previewed, range(batches * GPU_BATCH))
        while batch := list(islice(previews, GPU_BATCH)):
            measure(batch, device)
        rate = batches * GPU_BATCH / (time.perf_counter() - start)
    name = torch.cuda.get_device_name() if device == "cuda" else "No GPU. One core"
    print(f"{name}, fed by {feeders}: {rate:.1f} scans a second")
    heads = [
        (measure([p], "cpu")[0].signatures["head"], f.signatures["head"])
        for p, f in zip(first, together, strict=True)
    ]
    cosine = min(alone.embedding @ batched.embedding for alone, batched in heads)
    print(f"Least cosine with the embedding that the CPU gives the scan alone: {cosine:.5f}")
    for batch in (first[:1], first):
        with _Counting() as counted:
            measure(batch, device)
        print(f"In batches of {len(batch)}: {counted.operations // len(batch):,} operations a scan")


def _previewed(number: int) -> Preview:
    """Cropped by other amounts each time, as no two real previews have one shape."""
    x, y, z = np.random.default_rng(number).integers(1, 16, 3)
    volume = Volume(np.asfortranarray(_head()[x:, y:, z:]), np.ones(3))
    digest(volume)
    copy_code(volume)
    return make_preview(volume)


@cache
def _head() -> np.ndarray:
    mean = shipped_template("cpu").head
    voxels = 800 * mean.filtered(0, (176, 206, 176)).values.numpy()
    voxels = np.pad(voxels, [(8, 8), (33, 33), (48, 48)])
    noise = np.random.default_rng(0).normal(0, 12, voxels.shape)
    return np.asfortranarray(np.abs(voxels + noise), np.float32)


class _Counting(TorchDispatchMode):
    """A GPU's time here goes mostly to starting operations, so their number bounds its rate."""

    operations = 0

    def __torch_dispatch__(self, operation: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.operations += not operation.is_view
        return operation(*args, **kwargs or {})


if __name__ == "__main__":
    main()

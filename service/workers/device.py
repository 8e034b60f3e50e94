"""Which device a worker computes on. Torch is imported on use, so the coordinator need not."""

import logging
import os
from collections.abc import Callable
from functools import cache

from dejascan.adapters.compute.resources import memory_bytes
from dejascan.adapters.errors import SetupError

log = logging.getLogger(__name__)


GPU_BATCH = 8  # scans that a worker measures at once
GPU_BYTES = 4 << 30  # of a card's memory for each worker, which holds such a batch
HOST_BYTES = 3 << 30  # of the machine's memory for each such worker, as CUDA takes its share


@cache
def find_device(wanted: str) -> str:
    """Resolves `auto`, `cpu` or `cuda` to the device that this process uses.

    Workers share the machine's cards in turn. Those for which no memory is left use the CPU.
    """
    import torch

    problem = "torch finds no GPU"
    if wanted != "cpu" and torch.cuda.is_available():
        try:
            worker = int(os.environ.get("LOCAL_RANK", 0))
            place, card = divmod(worker, torch.cuda.device_count())
            room = torch.cuda.get_device_properties(card).total_memory // GPU_BYTES
            if worker and (place >= room or worker >= memory_bytes() // HOST_BYTES):
                return "cpu"
            torch.cuda.set_device(card)
            (torch.ones(2, 2, device="cuda") @ torch.ones(2, 2, device="cuda")).sum().item()
            return "cuda"
        except RuntimeError as error:
            problem = f"torch cannot run on the GPU ({_first_line(error)})"
            if wanted == "auto":
                log.warning("The CPU does the work, as %s", problem)
    if wanted == "cuda":
        raise SetupError(f'compute.device is "cuda", but {problem}. Use "auto" or "cpu".')
    return "cpu"


def on_device[T](wanted: str, work: Callable[[str], T]) -> T:
    """Gives `work` this process's device. What fails on a GPU is done again on the CPU."""
    if (device := find_device(wanted)) != "cpu":
        try:
            return work(device)
        except Exception as error:  # noqa: BLE001 - the CPU raises what is not the GPU's fault
            log.warning("The GPU failed (%s), so the CPU takes over", _first_line(error))
    return work("cpu")


def _first_line(error: Exception) -> str:
    """Only torch's own errors are quoted, as others may hold a path."""
    return (
        str(error).partition("\n")[0] if isinstance(error, RuntimeError) else type(error).__name__
    )

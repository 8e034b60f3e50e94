"""The cores and memory that this process may use, which under SLURM or Docker are not all."""

import ctypes
import math
import os
from pathlib import Path

WORKER_BYTES = 1 << 30  # a worker holds 0.5 GB for a 1 mm head, and more for a long time series
_PROC, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def worker_count() -> int:
    """Counts one worker for each core, as far as memory allows beside the coordinator."""
    return max(1, min(cores(), memory_bytes() // WORKER_BYTES - 1))


def spare_bytes() -> int:
    """The memory that the voxels of all running jobs may take together."""
    return memory_bytes() - (worker_count() + 2) * WORKER_BYTES // 2


def cores() -> int:
    """Counts the usable cores by affinity, CPU quota and SLURM, which may not enforce its share."""
    limits = [
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    ]
    limits += [math.ceil(int(quota) / int(period)) for quota, period in _cgroup_limits("cpu.max")]
    return min(limits + _slurm("CPUS_PER_TASK") + _slurm("CPUS_ON_NODE"))


def memory_bytes() -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [int(limit) for (limit,) in _cgroup_limits("memory.max")]
    megabytes = _slurm("MEM_PER_NODE") + [each * cores() for each in _slurm("MEM_PER_CPU")]
    return min(limits + [limit << 20 for limit in megabytes])


def release_memory() -> None:
    """Gives freed memory back. glibc would keep what was taken in many small pieces."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _slurm(name: str) -> list[int]:
    value = os.environ.get(f"SLURM_{name}", "")
    return [int(value)] if value.isdecimal() and int(value) else []


def _cgroup_limits(name: str) -> list[list[str]]:
    """The words of a cgroup v2 file, in this process's group and in each above it that sets one."""
    lines = _PROC.read_text().splitlines() if _PROC.exists() else []
    own = [Path(line.removeprefix("0::/")) for line in lines if line.startswith("0::/")]
    files = (_CGROUPS / group / name for path in own for group in (path, *path.parents))
    found = (file.read_text().split() for file in files if file.exists())
    return [words for words in found if words[0] != "max"]

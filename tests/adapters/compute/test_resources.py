import os

import pytest

from dejascan.adapters.compute import resources


@pytest.mark.parametrize(
    ("slurm", "cgroup", "workers"),
    [
        ({}, {}, 64),
        ({"CPUS_PER_TASK": "8", "CPUS_ON_NODE": "16"}, {}, 8),
        ({"CPUS_PER_TASK": "8", "MEM_PER_NODE": "4096"}, {}, 3),
        ({"CPUS_PER_TASK": "8", "MEM_PER_CPU": "512"}, {}, 3),
        ({"MEM_PER_NODE": "0"}, {"job/step/cpu.max": "max 100000"}, 64),
        ({}, {"job/cpu.max": "250000 100000"}, 3),
        ({}, {"memory.max": str(6 << 30), "job/step/memory.max": "max"}, 5),
        ({}, {"job/step/memory.max": str(1 << 20)}, 1),
    ],
)
def test_workers_keep_to_what_is_allotted(tmp_path, monkeypatch, slurm, cgroup, workers):
    (tmp_path / "job" / "step").mkdir(parents=True)
    for name, content in (cgroup | {"own": "0::/job/step"}).items():
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(resources, "_PROC", tmp_path / "own")
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(os, "sysconf", lambda _: 1 << 20)
    monkeypatch.setattr(os, "environ", {f"SLURM_{name}": value for name, value in slurm.items()})
    assert resources.worker_count() == workers

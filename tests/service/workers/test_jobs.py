import errno
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dejascan.adapters.errors import UnreadableError, UserError
from dejascan.adapters.storage.fingerprints import FingerprintStore
from dejascan.models.features import extract
from dejascan.models.imaging.preview import make_preview
from dejascan.models.methods import METHODS
from dejascan.service.fingerprint import measure
from dejascan.service.workers import pool
from dejascan.service.workers.jobs import Room, run_each
from dejascan.service.workers.measure import find_device, measure_previews
from dejascan.service.workers.pool import Device
from support import blob, flagged, head, manifest, table


def doubled(number):
    if number < 0:
        raise UnreadableError(str(number))
    return 2 * number


@given(st.lists(st.integers(-3, 20)), st.integers(1, 7))
def test_a_bad_item_costs_its_batch_mates_nothing(numbers, together):
    with ThreadPoolExecutor(2) as workers:
        jobs = enumerate(partial(doubled, n) for n in numbers)
        results = sorted(run_each(workers, jobs, together), key=lambda result: result[0])
    assert [str(r) for _, r in results] == [str(n if n < 0 else 2 * n) for n in numbers]


def test_a_full_disk_is_not_blamed_on_the_input():
    def fill():
        raise OSError(errno.ENOSPC, "full")

    with ThreadPoolExecutor(1) as workers, pytest.raises(OSError, match="full"):
        list(run_each(workers, [(0, fill)]))


def test_a_device_is_fed_batches_while_sources_are_still_read(tmp_path, audited, monkeypatch):
    """As a GPU is, with the CPU in its place."""
    batches, steps = [], []

    def counted(*arguments):
        batches.append(len(arguments[-1]))
        return measure_previews(*arguments)

    monkeypatch.setattr(measure, "measure_previews", counted)
    monkeypatch.setattr(measure, "AHEAD", 0)  # so that the order of steps is certain
    volumes = [head(1), blob(1), head(2), head(1, 1), blob(2), blob(3)]
    listed = manifest(tmp_path, [("d", str(n), volume) for n, volume in enumerate(volumes)])
    with ThreadPoolExecutor(1) as owner:
        monkeypatch.setattr(pool.Compute, "device", Device("cpu", owner, 4))
        out = audited(listed, progress=lambda step, *_: steps.append(step[0]))
    assert batches == [4, 2]
    assert "".join(steps).startswith("RRRRFFFFRRFF")
    assert flagged(out) == [("same_person", "0", "3")]
    assert {scan["status"] for scan in table(out, "scans")} == {"checked"}


def test_large_jobs_wait_for_room_and_small_ones_do_not():
    running, seen, small = set(), {}, threading.Event()

    def job(name):
        running.add(name)
        small.set() if name == "small" else small.wait(10)
        seen[name] = running - {"small", name}
        running.discard(name)

    sizes = {"first": 3 << 30, "small": 1, "second": 3 << 30, "huge": 9 << 30}
    with ThreadPoolExecutor(4) as threads:
        jobs = ((name, partial(job, name)) for name in sizes)
        assert len(list(run_each(threads, jobs, room=Room(4 << 30, sizes.get)))) == 4
    assert seen == {"first": set(), "small": seen["small"], "second": set(), "huge": set()}


def test_auto_falls_back_from_a_gpu_that_torch_cannot_run(monkeypatch, caplog):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert (find_device("auto"), "no kernel image" in caplog.text) == ("cpu", True)
    with pytest.raises(UserError, match="cannot run on the GPU"):
        find_device("cuda")


@pytest.mark.parametrize(
    ("error", "calls"),
    [(torch.OutOfMemoryError, [3, 2, 1, 1, 1]), (RuntimeError, [3, -1, -1, -1])],
)
def test_a_gpu_s_failure_costs_no_scan(tmp_path, monkeypatch, error, calls):
    """A stand-in for a GPU that manages one scan at a time. Batches on the CPU count negative."""
    store, seen, measure = FingerprintStore(tmp_path), [], extract.measure

    def failing(previews, device, *rest):
        seen.append(len(previews) * (1 if device == "cuda" else -1))
        if seen[-1] > 1:
            raise error("CUDA error")
        return measure(previews, "cpu", *rest)

    monkeypatch.setattr(extract, "measure", failing)
    for key in "abc":
        store.save_preview(key, make_preview(blob(ord(key))))
    measured = measure_previews(store, "cuda", METHODS, list("abc"))
    assert seen == calls
    for key, own in zip("abc", measured, strict=True):
        (alone,) = measure([store.preview(key)], "cpu")
        assert (own.features.thumbnail == alone.features.thumbnail).all()

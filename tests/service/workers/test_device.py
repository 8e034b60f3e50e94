"""A stand-in for a GPU is the CPU under another name."""

from types import SimpleNamespace

import pytest
import torch

from dejascan.adapters.errors import UserError
from dejascan.adapters.storage.fingerprints import FingerprintStore
from dejascan.models.features import extract
from dejascan.models.imaging.preview import make_preview
from dejascan.models.methods import METHODS
from dejascan.service.workers import device, pool
from dejascan.service.workers.measure import measure_stored
from support import blob, flagged, head, manifest, table

find_device = device.find_device.__wrapped__


@pytest.fixture
def cards(monkeypatch):
    """Two of 9 GiB. Lists those that were chosen."""
    chosen, card = [], SimpleNamespace(total_memory=9 << 30)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(device, "memory_bytes", lambda: 64 << 30)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    monkeypatch.setattr(torch, "ones", lambda *shape, device: torch.zeros(shape))
    return chosen


def test_workers_share_the_cards_while_their_memory_lasts(cards, monkeypatch):
    found = [monkeypatch.setenv("LOCAL_RANK", str(n)) or find_device("cuda") for n in range(6)]
    assert (found, cards) == (["cuda"] * 4 + ["cpu"] * 2, [0, 1, 0, 1])
    monkeypatch.setattr(device, "memory_bytes", lambda: 7 << 30)
    found = [monkeypatch.setenv("LOCAL_RANK", str(n)) or find_device("cuda") for n in range(3)]
    assert found == ["cuda", "cuda", "cpu"]


def test_auto_falls_back_from_a_gpu_that_torch_cannot_run(cards, monkeypatch, caplog):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available")

    monkeypatch.setattr(torch, "ones", no_kernel)
    assert (find_device("auto"), "no kernel image" in caplog.text) == ("cpu", True)
    with pytest.raises(UserError, match="cannot run on the GPU"):
        find_device("cuda")


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_missing_gpu_ends_the_run_and_blames_no_scan(tmp_path, audited, monkeypatch):
    listed = manifest(tmp_path, [("d", "1", blob(1))])
    monkeypatch.setenv("DEJASCAN_COMPUTE__DEVICE", "cuda")
    with pytest.raises(UserError, match="finds no GPU"):
        audited(listed)
    monkeypatch.delenv("DEJASCAN_COMPUTE__DEVICE")
    assert [scan["status"] for scan in table(audited(listed), "scans")] == ["checked"]


@pytest.mark.parametrize(
    ("error", "calls"),
    [
        (torch.OutOfMemoryError, [3, 1, 1, 1]),
        (RuntimeError, [3, -1, -1, -1]),
        (TypeError, [3, -1, -1, -1]),
    ],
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
    monkeypatch.setattr(device, "find_device", str)
    for key in "abc":
        store.save_preview(key, make_preview(blob(ord(key))))
    measured = measure_stored(store, "cuda", METHODS, list("abc"))
    assert seen == calls
    for key, own in zip("abc", measured, strict=True):
        (alone,) = measure([store.preview(key)], "cpu")
        assert (own.features.thumbnail == alone.features.thumbnail).all()


def test_a_worker_measures_what_it_read_without_loading_it(tmp_path, audited, monkeypatch):
    loaded, load = [], FingerprintStore.preview
    monkeypatch.setattr(
        FingerprintStore, "preview", lambda *key: loaded.append(load(*key)) or loaded[-1]
    )
    monkeypatch.setattr(pool.Compute, "share", lambda *_: 4)
    out = audited(manifest(tmp_path, [("d", str(n), head(n)) for n in range(5)]))
    assert all("head" in scan["checks"] for scan in table(out, "scans"))
    assert loaded == []


def test_a_scan_that_cannot_be_measured_costs_its_batch_nothing(tmp_path, audited, monkeypatch):
    measure = extract.measure

    def failing(previews, *rest):
        if any(preview.voxels.size < 100_000 for preview in previews):
            raise RuntimeError
        return measure(previews, *rest)

    monkeypatch.setattr(extract, "measure", failing)
    monkeypatch.setattr(pool.Compute, "share", lambda *_: 4)
    volumes = [head(1), blob(1), blob(1), head(1, 1)]
    out = audited(manifest(tmp_path, [("d", str(n), volume) for n, volume in enumerate(volumes)]))
    assert flagged(out) == [("exact", "1", "2"), ("same_person", "0", "3")]
    assert [s["status"] for s in table(out, "scans")] == ["checked", "failed", "failed", "checked"]

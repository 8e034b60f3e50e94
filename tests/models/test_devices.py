"""A stand-in for a GPU shows that no measuring or verifying mixes its tensors with the CPU's."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from dejascan.models.ct import landmarks
from dejascan.models.decision import match_of
from dejascan.models.features.extract import measure
from dejascan.models.head import translation
from dejascan.models.head.method import HeadMri
from dejascan.models.imaging.cosines import cosines_above
from dejascan.models.imaging.preview import as_grid, make_preview
from dejascan.models.thresholds import SHIPPED
from dejascan.models.types import Contrast, Kind, Matcher
from dejascan.models.verify.cascade import verify
from dejascan.models.verify.different_people import tell_apart
from demo.chests import synthetic_chest
from support import blob, changed, head, loaded

DEVICE = "meta"  # only as a name


class OnDevice(torch.Tensor):
    """Computes on the CPU, but refuses what a CUDA tensor refuses."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        name = function.__name__
        if name == "__get__" and function.__self__ is torch.Tensor.device:
            return torch.device(DEVICE)
        if name == "cpu":
            with torch._C.DisableTorchFunctionSubclass():
                return args[0].as_subclass(torch.Tensor)
        operands = (
            args[:1] if name in ("__getitem__", "__setitem__") else tree_leaves((args, kwargs))
        )
        if name in ("numpy", "__array__") or any(
            type(t) is torch.Tensor and t.ndim for t in operands
        ):
            raise RuntimeError(f"{name} mixes devices")
        return super().__torch_function__(function, types, args, kwargs)


class Pretending(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if str((kwargs or {}).get("device")) == DEVICE:
            return function(*args, **kwargs | {"device": "cpu"}).as_subclass(OnDevice)
        if function is torch.Tensor.to and str(args[1]) == DEVICE:
            return args[0].as_subclass(OnDevice)
        return function(*args, **kwargs or {})


def on_device(network):
    network = copy.deepcopy(network)
    for layer in network.modules():
        layer._parameters = {n: p.data.as_subclass(OnDevice) for n, p in layer._parameters.items()}
    return network


def test_measuring_keeps_to_its_device(monkeypatch):
    previews = [make_preview(volume) for volume in (head(1), head(2), blob(1, (44, 44, 30)))]
    network = on_device(translation.shipped_translator("cpu"))
    monkeypatch.setattr(translation, "shipped_translator", lambda *_: network)
    with Pretending():
        found = measure(previews, DEVICE)
        (translated,) = translation.as_t1(
            [image := as_grid(previews[0], DEVICE)], [image.tensor(np.eye(4))], Contrast.T2
        )
        with pytest.raises(RuntimeError, match="mixes devices"):
            translated.values + torch.ones(1)
    assert [bool(each.signatures) for each in found] == [True, True, False]


def test_verifying_keeps_to_its_device():
    turned = changed(head(1), ndimage.rotate(head(1).voxels, 10, order=1, reshape=False))
    scans = [replace(loaded(v), device=DEVICE) for v in (head(1), turned, head(2))]
    with Pretending():
        copied, strangers = verify(*scans[:2], list(Matcher)), tell_apart(*scans[::2], HeadMri())
    assert type(scans[0].image.values) is OnDevice
    assert match_of(copied, SHIPPED).kind is Kind.COPY
    assert strangers.identity.score < 0.2


def test_previews_and_the_search_keep_to_their_device():
    stored = np.eye(8, dtype=np.int8) * 100
    with Pretending():
        preview = make_preview(head(1), DEVICE)
        query, row, _ = cosines_above(
            0.5,
            np.eye(8, dtype="f")[[6, 2]],
            stored,
            np.full(8, 0.01, "f"),
            HeadMri().cosines,
            DEVICE,
        )
    assert (preview.voxels == make_preview(head(1)).voxels).all()
    assert sorted(zip(query, row, strict=True)) == [(0, 6), (1, 2)]


def test_cts_keep_to_their_device(monkeypatch):
    volumes = synthetic_chest(3), synthetic_chest(3, 1)
    scans = [replace(loaded(volume), device=DEVICE) for volume in volumes]
    network = on_device(landmarks.shipped_describer("cpu"))
    monkeypatch.setattr(landmarks, "shipped_describer", lambda *_: network)
    with Pretending():
        (found,) = measure([scans[0].preview], DEVICE)
        evidence = verify(*scans, list(Matcher))
    assert list(found.signatures) == ["ct"]
    assert match_of(evidence, SHIPPED).kind is Kind.SAME_PERSON

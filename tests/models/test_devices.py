"""A stand-in for a GPU shows that measuring never mixes its tensors with the CPU's."""

import copy

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from dejascan.models.features.extract import measure
from dejascan.models.head import translation
from dejascan.models.imaging.preview import as_grid, make_preview
from dejascan.models.types import Contrast
from support import blob, head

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


def test_measuring_keeps_to_its_device(monkeypatch):
    previews = [make_preview(volume) for volume in (head(1), head(2), blob(1, (44, 44, 30)))]
    network = copy.deepcopy(translation._shipped(Contrast.T2, "cpu"))
    for layer in network:
        layer._parameters = {n: p.data.as_subclass(OnDevice) for n, p in layer._parameters.items()}
    monkeypatch.setattr(translation, "_shipped", lambda *_: network)
    with Pretending():
        found = measure(previews, DEVICE)
        (translated,) = translation.as_t1([as_grid(previews[0], DEVICE)], Contrast.T2)
        with pytest.raises(RuntimeError, match="mixes devices"):
            translated.values + torch.ones(1)
    assert [bool(features.head) for features in found] == [True, True, False]

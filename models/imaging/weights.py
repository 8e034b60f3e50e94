"""Networks' weights as plain arrays, so that loading them runs no pickle."""

from pathlib import Path

import numpy as np
import torch
from torch import nn


def save_weights(network: nn.Module, path: Path) -> None:
    arrays: dict = {name: value.half().numpy() for name, value in network.state_dict().items()}
    np.savez_compressed(path, **arrays)


def load_weights(network: nn.Module, path: Path, device: str) -> nn.Module:
    with np.load(path) as stored:
        network.load_state_dict({name: torch.tensor(stored[name]) for name in stored})
    return network.requires_grad_(False).to(device)

"""Turns a T2 or FLAIR scan's fine detail into a T1's, so that all contrasts share one index."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ..imaging.batching import in_batches
from ..imaging.grid import Grid
from ..imaging.preview import FLAT
from ..types import Contrast

SHIPPED = Path(__file__).parents[1] / "assets" / "translators.npz"
WIDTH = 12


def translator() -> nn.Sequential:
    """Sees 15 mm: enough to tell tissues apart, and too little to know a person."""
    return nn.Sequential(
        nn.Conv3d(3, WIDTH, 3, padding=1),
        nn.ReLU(),
        nn.Conv3d(WIDTH, WIDTH, 1),
        nn.ReLU(),
        nn.Conv3d(WIDTH, WIDTH, 3, padding=1),
        nn.ReLU(),
        nn.Conv3d(WIDTH, 1, 3, padding=1),
    )


def fine_detail(image: Grid) -> Grid:
    return _fine(image).detail(3.0, FLAT)


def channels(image: Grid) -> Tensor:
    """(3, x, y, z): what a translator is given."""
    fine = _fine(image)
    return torch.stack([4 * fine.values - 2, *(fine.detail(mm, FLAT).values for mm in (3.0, 9.0))])


def as_t1(images: Sequence[Grid], contrast: Contrast) -> list[Grid]:
    """The fine detail that a T1 of each head would show."""
    if contrast is Contrast.T1:
        return in_batches(lambda batch: fine_detail(batch).unbatched(), images)
    return [translate(shipped_translator(contrast, image.device), image) for image in images]


def translate(network: nn.Module, image: Grid) -> Grid:
    given = channels(image)[None].contiguous(memory_format=torch.channels_last_3d)
    return image.with_values(network(given)[0, 0].contiguous())


def _fine(image: Grid) -> Grid:
    return image.at_resolution(2.2, 1.2)


def save_translators(networks: dict[Contrast, nn.Module], path: Path) -> None:
    weights: dict = {
        f"{c} {n}": w.numpy() for c, net in networks.items() for n, w in net.state_dict().items()
    }
    np.savez_compressed(path, **weights)


@cache
def shipped_translator(contrast: Contrast, device: str) -> nn.Module:
    network = translator()
    with np.load(SHIPPED) as stored:
        network.load_state_dict(
            {n: torch.tensor(stored[f"{contrast} {n}"]) for n in network.state_dict()}
        )
    return network.requires_grad_(False).to(device)

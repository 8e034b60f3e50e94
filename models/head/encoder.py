"""HAPPEN's encoder: a 3D ResNet with squeeze-and-excitation, on the central slices in MNI space."""

import json
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor, nn

from ..imaging.grid import Grid, apply_affine

SLAB_MM = (160.0, 192.0, 32.0)
OUTPUT_SIZE = 512


@dataclass(frozen=True)
class Shape:
    step_mm: float  # 2 at most: oneDNN gives NaN gradients where a stride meets a single slice
    width: int
    blocks: int  # in each of four stages


def slab_box(step_mm: float, device: str = "cpu") -> Grid:
    return Grid(
        torch.empty([round(mm / step_mm) for mm in SLAB_MM], device=device), np.array(SLAB_MM)
    )


def slab(image: Grid, transform: Tensor, box: Grid) -> Tensor:
    """The image in `box`, which `transform` places in it, with mean 0 and spread 1."""
    points = apply_affine(box.points(), transform)
    values = image.sample(points) * image.contains(points)
    return (values - values.mean()) / values.std().clamp(min=1e-6)


class Encoder(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        widths = [shape.width * 2**stage for stage in range(4)]
        layers = [_convolution(1, widths[0], 2), nn.ReLU()]
        for before, width in zip([widths[0], *widths], widths, strict=False):
            layers += [
                _Block(before, width),
                *(_Block(width, width) for _ in range(shape.blocks - 1)),
            ]
        self.body = nn.Sequential(*layers, nn.AdaptiveAvgPool3d(1), nn.Flatten())
        self.projection = nn.Sequential(
            nn.Linear(widths[-1], OUTPUT_SIZE),
            nn.LayerNorm(OUTPUT_SIZE),
            nn.ReLU(),
            nn.Linear(OUTPUT_SIZE, OUTPUT_SIZE),
        )

    def forward(self, slabs: Tensor) -> Tensor:
        """From (n, x, y, z) to (n, 512) of unit length."""
        given = slabs[:, None].contiguous(memory_format=torch.channels_last_3d)
        return nn.functional.normalize(self.projection(self.body(given)).float(), dim=1)

    def encode(self, image: Grid, transform: Tensor) -> Tensor:
        return self(
            slab(image, transform, slab_box(self.shape.step_mm, str(transform.device)))[None]
        )[0]

    def save(self, file: BinaryIO, least_cosine: float) -> None:
        """Saves the weights as plain arrays, so that loading runs no pickle."""
        weights: dict = {name: value.cpu().numpy() for name, value in self.state_dict().items()}
        np.savez(file, shape=json.dumps(asdict(self.shape)), least_cosine=least_cosine, **weights)


@cache
def load_encoder(path: Path, device: str) -> Encoder:
    with np.load(path) as stored:
        encoder = Encoder(Shape(**json.loads(str(stored["shape"]))))
        encoder.load_state_dict({name: torch.tensor(stored[name]) for name in encoder.state_dict()})
    return encoder.eval().requires_grad_(False).to(device)


class _Block(nn.Module):
    """Halves the resolution where it widens."""

    def __init__(self, before: int, width: int) -> None:
        super().__init__()
        stride = 1 if before == width else 2
        self.main = nn.Sequential(
            _convolution(before, width, stride), nn.ReLU(), _convolution(width, width, 1)
        )
        self.skip = (
            nn.Identity() if before == width else _convolution(before, width, stride, size=1)
        )
        narrow = max(width // 8, 4)
        self.excite = nn.Sequential(
            nn.Linear(width, narrow), nn.ReLU(), nn.Linear(narrow, width), nn.Sigmoid()
        )

    def forward(self, given: Tensor) -> Tensor:
        main = self.main(given)
        return (
            main * self.excite(main.mean((2, 3, 4)))[..., None, None, None] + self.skip(given)
        ).relu()


def _convolution(before: int, width: int, stride: int, size: int = 3) -> nn.Module:
    return nn.Sequential(
        nn.Conv3d(before, width, size, stride, size // 2, bias=False), nn.BatchNorm3d(width)
    )

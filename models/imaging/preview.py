"""The small 8-bit volume that stands for a scan once its digests are taken."""

import numpy as np
import torch
from torch import Tensor

from ..fingerprint import PREVIEW_VERSION, Preview
from ..volume import Volume, even_places, slabs, unpadded
from .grid import Grid, shrink, uploaded

MAX_VOXELS = 1_500_000  # a 1 mm head at 2 mm, and under 1 MB compressed
AIR = 0.15  # the intensity up to which a voxel is background
FLAT = 0.02  # the spread of intensities below which there is only noise
CURVE_STEPS = 4096


def make_preview(volume: Volume, device: str = "cpu") -> Preview:
    """Trims padding, shrinks the finest axes until the volume fits, and normalises it."""
    voxels = volume.first[unpadded(volume.first)]
    extent = volume.spacing * voxels.shape
    step = volume.spacing
    while np.prod(extent / step) > MAX_VOXELS:
        step = np.maximum(volume.spacing, step.min() * 1.02)
    # Volumes are stored with x fastest, so the transpose is contiguous.
    small = shrink(slabs(voxels), np.array(voxels.shape[::-1]), extent[::-1], step[::-1], device)
    normalised, levels = normalise_intensity(small)
    return Preview(
        normalised.permute(2, 1, 0).contiguous().cpu().numpy(),
        extent,
        np.array(voxels.shape),
        levels,
        volume.units,
        volume.modality,
        PREVIEW_VERSION,
    )


def as_grid(preview: Preview, device: str) -> Grid:
    """The preview with intensities from 0 to 1."""
    return Grid(uploaded(preview.voxels.copy(), device).float().div_(255), preview.extent)


def normalise_intensity(values: Tensor) -> tuple[Tensor, np.ndarray]:
    """Spends the 8 bits on tissue, by equalising the foreground's histogram part of the way.

    Bright fat and bone then no longer drown soft tissue, and copies that were windowed or given
    another contrast curve come out nearly alike. Also returns the value that each byte stands for.
    """
    places = uploaded(even_places(values.numel(), 1 << 15), values.device)
    sample = values.flatten()[places].cpu().numpy()
    low, high = np.percentile(sample, [0.5, 99.8])
    if high <= low:
        low, high = float(values.min()), float(values.max())
    if high <= low:
        return torch.zeros_like(values, dtype=torch.uint8), np.full(256, float(low))
    unit = (sample - low) / (high - low)
    air = 0.2 * np.median(np.append(unit[unit > 0.05], 1))
    knots = np.quantile(np.append(unit[unit > air].clip(max=1), [air, 1]), np.linspace(0, 1, 9))
    levels = np.linspace(0, 1, CURVE_STEPS)
    equalised = np.interp(levels, [0, *knots], [0, *np.linspace(AIR, 1, 9)])
    linear = np.interp(levels, [0, air, 1], [0, AIR, 1])
    curve = 255 * (0.6 * equalised + 0.4 * linear)
    steps = (values - low).mul_((CURVE_STEPS - 1) / (high - low)).clamp_(0, CURVE_STEPS - 1)
    table = uploaded(curve.round().astype(np.uint8), values.device)
    normalised = table.index_select(0, steps.nan_to_num_().int().flatten()).view(values.shape)
    return normalised, low + (high - low) * np.interp(range(256), curve, levels)

"""HAPPEN's recipe: supervised contrastive loss over six views of each subject."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from ..head.encoder import Encoder, Shape, slab, slab_box
from ..imaging.grid import Grid
from .precision import mixed_precision

TEMPERATURE = 0.1
VIEWS, MAX_PLAIN_VIEWS = 6, 3

Aligned = tuple[Grid, Tensor]  # a scan, and its transform from the template
Subject = Sequence[Callable[[], Aligned]]  # loaders, as an archive does not fit in memory


@dataclass(frozen=True)
class Preset:
    shape: Shape
    epochs: int
    subjects_a_batch: int
    learning_rate: float


PRESETS = {
    # The published grid, epochs and schedule. Widths, batch and peak rate are choices made here.
    "paper": Preset(Shape(1.0, 32, 2), 100, 16, 1e-3),
    "small": Preset(Shape(2.0, 8, 1), 40, 12, 4e-3),
}


def contrastive_loss(embeddings: Tensor, labels: Tensor) -> Tensor:
    """The supervised contrastive loss of Khosla et al. (2020), averaged outside the logarithm."""
    others = ~torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    logits = (embeddings @ embeddings.T / TEMPERATURE).masked_fill(~others, -1e4)
    positive = (labels[:, None] == labels) & others
    return -((logits.log_softmax(1) * positive).sum(1) / positive.sum(1)).mean()


def fit_encoder(
    subjects: Sequence[Subject],
    preset: Preset,
    checkpoint: Path,
    *,
    seed: int = 0,
    device: str = "cpu",
    report: Callable[[int, float], None] = lambda epoch, loss: None,
) -> Encoder:
    """Goes on from `checkpoint` if it exists, with the same result as without the break."""
    torch.manual_seed(seed)
    encoder, box = Encoder(preset.shape).to(device), slab_box(preset.shape.step_mm)
    batches = math.ceil(len(subjects) / preset.subjects_a_batch)
    optimiser = torch.optim.AdamW(encoder.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser,
        preset.learning_rate,
        total_steps=max(preset.epochs * batches, 20),
        pct_start=0.1,
        final_div_factor=preset.learning_rate / 25 / 1e-8,
    )
    scaler = torch.GradScaler(device, enabled=device == "cuda")  # bfloat16 on a CPU needs none
    parts: list = [encoder, optimiser, schedule, scaler]
    done = 0
    if checkpoint.exists():
        done, states = torch.load(checkpoint, device, weights_only=True)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)
    for epoch in range(done, preset.epochs):
        rng, losses = np.random.default_rng([seed, epoch]), []
        for batch in np.array_split(rng.permutation(len(subjects)), batches):
            views = torch.stack(
                [view for n in batch.tolist() for view in _views(subjects[n], box, rng)]
            )
            with mixed_precision(device):
                embeddings = encoder(views.to(device))
            loss = contrastive_loss(
                embeddings, torch.tensor(batch, device=device).repeat_interleave(VIEWS)
            )
            optimiser.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimiser)
            scaler.update()
            schedule.step()
            losses.append(loss.item())
        torch.save(
            (epoch + 1, [part.state_dict() for part in parts]),
            partial := checkpoint.with_suffix(".part"),
        )
        partial.replace(checkpoint)
        report(epoch + 1, float(np.mean(losses)))
    return encoder.eval().requires_grad_(False)


def _views(subject: Subject, box: Grid, rng: np.random.Generator) -> list[Tensor]:
    scans = [subject[n]() for n in rng.permutation(len(subject))[:MAX_PLAIN_VIEWS].tolist()]
    views = [slab(image, placed, box) for image, placed in scans]
    return views + [_augmented(scans[n % len(scans)], box, rng) for n in range(VIEWS - len(scans))]


def _augmented(scan: Aligned, box: Grid, rng: np.random.Generator) -> Tensor:
    """Draws a view with another alignment, slice thickness, contrast curve, shading and noise."""
    image, transform = scan
    jitter = np.eye(4)
    jitter[:3, :3] = Rotation.from_rotvec(rng.normal(0, 0.01, 3)).as_matrix() * rng.normal(
        1, 0.01, 3
    )
    jitter[:3, 3] = rng.normal(0, 0.6, 3)
    values = slab(image, transform @ image.tensor(jitter), box)
    values = box.with_values(values - values.min()).filtered(rng.uniform(0, [1.2, 1.2, 2.2])).values
    values = values ** rng.uniform(0.7, 1.4) * torch.exp(
        box.points() @ box.tensor(rng.normal(0, 0.0015, 3))
    )
    values += (
        box.tensor(rng.standard_normal(values.shape, np.float32))
        * values.std()
        * rng.uniform(0, 0.12)
    )
    return (values - values.mean()) / values.std().clamp(min=1e-6)

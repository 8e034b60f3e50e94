"""`dejascan train`: HAPPEN's encoder, on the T1 heads of a workspace."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch

from dejascan.adapters.errors import UserError
from dejascan.adapters.files import durable, short_digest
from dejascan.models.head.encoder import Encoder
from dejascan.models.head.method import Head
from dejascan.models.imaging.preview import as_grid
from dejascan.models.training.encoder import PRESETS, Aligned, fit_encoder
from dejascan.models.training.metrics import Retrieval, retrieval
from dejascan.models.types import Contrast

from ..workers.device import find_device
from ..workers.progress import Progress
from ..workers.scan_files import ScanFiles
from ..workspace import Workspace
from .labelled_scans import known_heads

MIN_PEOPLE = 20  # so that validation and test each have two
STRANGERS_PASSING = 0.01  # of validation pairs, at the gate that is stored with the encoder

People = list[list[ScanFiles]]


@dataclass(frozen=True)
class Trained:
    people: dict[str, int]
    least_cosine: float
    results: dict[str, Retrieval | None]  # none where nobody has two scans


def train(
    workspace: Workspace,
    out: Path,
    preset_name: str,
    epochs: int | None,
    seed: int,
    progress: Progress,
) -> Trained:
    """Trains an encoder, scores it, and writes it to `out`.

    An interrupted run with the same data and options goes on from its last epoch.
    """
    preset = replace(PRESETS[preset_name], epochs=epochs or PRESETS[preset_name].epochs)
    device = find_device(workspace.settings.compute.device)
    splits = split_people(workspace, seed)
    keys = [[scan.key for scan in person] for person in splits["train"]]
    checkpoint = workspace.folder / "training" / f"{short_digest([repr(preset), seed, keys])}.pt"
    checkpoint.parent.mkdir(exist_ok=True)
    encoder = fit_encoder(
        [[partial(_aligned, scan) for scan in person] for person in splits["train"]],
        preset,
        checkpoint,
        seed=seed,
        device=device,
        report=lambda epoch, _: progress("Training", epoch, preset.epochs),
    ).cpu()
    scored = {name: _scores(encoder, splits[name]) for name in ("validation", "test")}
    scores, same = scored["validation"]
    if not np.isfinite(scores).all():
        checkpoint.unlink()
        raise UserError("Training diverged, and nothing was written. Try another --seed.")
    least_cosine = max(float(np.quantile(scores[~same], 1 - STRANGERS_PASSING)), 0.01)
    with durable(out.absolute()) as file:
        encoder.save(file, least_cosine)
    checkpoint.unlink()
    results = {
        name: retrieval(scores, same, ~np.eye(len(same), dtype=bool))
        if same.sum() > len(same)
        else None
        for name, (scores, same) in scored.items()
    }
    return Trained({name: len(people) for name, people in splits.items()}, least_cosine, results)


def split_people(workspace: Workspace, seed: int) -> dict[str, People]:
    """Splits people 8:1:1 for training, validation and test.

    Of records that the audit links, only the first is used, so nobody is on two sides.
    """
    by_record = defaultdict(list)
    for head in known_heads(workspace):
        found = Head.of(head.scan.store.fingerprint(head.scan.key))
        if head.record == head.family and found.contrast is Contrast.T1:
            by_record[head.record].append(head.scan)
    if len(by_record) < MIN_PEOPLE:
        raise UserError(
            f"Training needs T1 heads of {MIN_PEOPLE} people, but there are {len(by_record)}."
        )
    people = list(by_record.values())
    people = [people[n] for n in np.random.default_rng(seed).permutation(len(people))]
    tenth = round(len(people) / 10)
    return {
        "train": people[2 * tenth :],
        "validation": people[:tenth],
        "test": people[tenth : 2 * tenth],
    }


@lru_cache(maxsize=256)
def _aligned(scan: ScanFiles) -> Aligned:
    image = as_grid(scan.store.preview(scan.key), "cpu")
    return image, image.tensor(Head.of(scan.store.fingerprint(scan.key)).transform)


def _scores(encoder: Encoder, people: People) -> tuple[np.ndarray, np.ndarray]:
    vectors = torch.stack([encoder.encode(*_aligned(scan)) for person in people for scan in person])
    labels = np.repeat(range(len(people)), [len(person) for person in people])
    return (vectors @ vectors.T).numpy(), labels[:, None] == labels

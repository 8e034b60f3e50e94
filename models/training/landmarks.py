"""Trains the network that describes a CT's landmarks, on simulated rescans."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ..ct.body import Body, find_body
from ..ct.landmarks import PATCHES, ball, describer, find_landmarks, patches
from ..imaging.preview import as_grid, make_preview
from ..volume import Volume, unpadded
from .ct_rescans import simulate_rescan, windowed
from .precision import mixed_precision

STEPS = 5000
GROUPS, GROUP_SIZE = 24, 28  # of alike landmarks, in a batch
POOL, REGROUP_EVERY = 40_000, 50  # the landmarks that groups are drawn from, and for how many steps
ONE_PLACE_MM, FAR_MM = 6, 10_000
TEMPERATURE = 0.07
WINDOWED_SHARE = 0.2
JITTER_MM = 1.3  # how far a landmark is found from where it was the last time


@dataclass(frozen=True)
class Pairs:
    patches: Tensor  # (n, 2, m): of a landmark in a rescan, and of the same place in the scan
    places: Tensor  # (n, 3) mm in the scan


def landmark_pairs(scan: Volume, rng: np.random.Generator, rescans: int) -> Pairs:
    """Simulates rescans, some of them windowed, and cuts patches at their landmarks."""
    views = [_body(scan), _body(windowed(scan, rng))]
    pairs, sources = [], []
    for _ in range(rescans):
        rescan, narrow = simulate_rescan(scan, rng), rng.random(2) < WINDOWED_SHARE
        body, offset = _body(windowed(rescan.volume, rng) if narrow[0] else rescan.volume)
        source, source_offset = views[int(narrow[1])]
        places = find_landmarks(body)
        sources.append(rescan.to_source(places + offset))
        there = sources[-1] - source_offset + offset.new(rng.normal(0, JITTER_MM, places.shape))
        pairs.append(torch.stack([patches(body.image, places), patches(source.image, there)], 1))
    return Pairs(torch.cat(pairs).bfloat16(), torch.cat(sources))


def fit_describer(people: Sequence[Pairs], seed: int = 0) -> nn.Module:
    """Trains by a contrastive loss, on batches of landmarks that are easily confused.

    Those are mostly one place in different people, so the network learns what is individual.
    """
    torch.manual_seed(seed)
    examples = torch.cat([person.patches for person in people])
    places = torch.cat([person.places + FAR_MM * n for n, person in enumerate(people)])
    network, mirror = describer(), _mirror()
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, total_steps=STEPS)

    def described(given: Tensor) -> Tensor:
        with mixed_precision("cpu"):
            return nn.functional.normalize(network(given.float()).float(), dim=-1)

    for step in range(STEPS):
        if step % REGROUP_EVERY == 0:
            pool = torch.randperm(len(examples))[:POOL]
            with torch.no_grad():
                known = described(examples[pool, 1])
        seeds = known[torch.randint(len(pool), (GROUPS,))]
        chosen = pool[(seeds @ known.T).topk(min(GROUP_SIZE, len(pool))).indices.flatten()]
        batch = described(examples[chosen][..., mirror] if step % 2 else examples[chosen])
        one_place = (places[chosen, None] - places[chosen]).abs().amax(-1) < ONE_PLACE_MM
        logits = batch[:, 0] @ batch[:, 1].T / TEMPERATURE
        logits = logits.masked_fill(one_place.fill_diagonal_(False), -torch.inf)
        loss = nn.functional.cross_entropy(logits, torch.arange(len(chosen)))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return network.requires_grad_(False)


def _body(volume: Volume) -> tuple[Body, Tensor]:
    """The body in the volume's preview, and where that preview's centre lies in the volume."""
    preview = make_preview(volume)
    centre = [(part.start + part.stop) / 2 for part in unpadded(volume.first)]
    body = find_body(as_grid(preview, "cpu"), preview)
    return body, body.image.tensor((centre - np.array(volume.first.shape) / 2) * volume.spacing)


def _mirror() -> list[int]:
    """The order in which a patch's values make its left-right mirror image."""
    points = [
        (n, *point) for n, (*_, radius) in enumerate(PATCHES) for point in ball(radius).tolist()
    ]
    return [points.index((n, -x, y, z)) for n, x, y, z in points]

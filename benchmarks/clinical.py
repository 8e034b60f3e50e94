"""How often one person is found, and strangers told apart, in scans as a hospital holds them.

Heads are real pairs of one person's scans, with faults added to the second. CTs are real scans
against simulated rescans. All are from the `test` split. A stranger's scan is of the same kind.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from dejascan.adapters.formats.volume_files import read_volume
from dejascan.models.decision import decide, match_of
from dejascan.models.evidence import People
from dejascan.models.features.extract import measure
from dejascan.models.imaging.loaded_scan import LoadedScan
from dejascan.models.imaging.preview import make_preview
from dejascan.models.thresholds import SHIPPED
from dejascan.models.training.ct_rescans import simulate_rescan, windowed
from dejascan.models.types import Matcher
from dejascan.models.verify.cascade import shared_methods, verify
from dejascan.models.verify.different_people import tell_apart
from dejascan.models.volume import Volume

from . import alterations as faults
from .alterations import Alteration, Rng, in_turn
from .common import print_table, real_volumes

PEOPLE, STRANGERS = 24, 3  # each second scan is held against its own first scan, and so many others
HEADER = ("Second scan", "Found", "Called two people", "Strangers told apart", "Strangers matched")
HEAD_FAULTS: dict[str, Alteration] = {
    "as it is": in_turn(),
    "6 mm slices": faults.thicken_slices,
    "8 cm slab": faults.cover_in_part,
    "skull stripped": faults.strip_skull,
    "tumour": faults.grow_tumour,
    "resection": faults.resect,
    "8 bits": faults.window,
    "spacing off by a tenth": faults.misstate_spacing,
    "tumour, 6 mm, 8 bits, spacing off": in_turn(
        faults.grow_tumour, faults.thicken_slices, faults.window, faults.misstate_spacing
    ),
}


def bent(mm: float, volume: Volume, rng: Rng) -> Volume:
    return simulate_rescan(volume, rng, mm).volume


CT_FAULTS: dict[str, Alteration] = {
    "bent by 8 mm": partial(bent, 8),
    "bent by 12 mm": partial(bent, 12),
    "bent by 20 mm": partial(bent, 20),
    "bent by 8 mm, windowed": in_turn(partial(bent, 8), windowed),
}


def main(scratch: Path, split: str = "test") -> None:
    rows = real_volumes(split)
    cts = [row["path"] for row in rows if row["use"] == "ct" and row["skull"] == "yes"]
    print_table(HEADER, _rows(list(_head_pairs(rows))[:PEOPLE], HEAD_FAULTS))
    print_table(HEADER, _rows([(path, path) for path in cts[:PEOPLE]], CT_FAULTS))


def _head_pairs(rows: list[dict[str, str]]) -> Iterator[tuple[str, str]]:
    """Each person's first T1 and last other scan, taking turns through the collections."""
    people: dict[str, list[dict[str, str]]] = {}
    for row in sorted(rows, key=lambda row: row["contrast"] != "T1w"):
        if row["use"] in ("t1", "rescan"):
            people.setdefault(row["person"], []).append(row)
    collections: dict[Path, list[tuple[str, str]]] = {}
    for first, *others in people.values():
        if others:
            pair = first["path"], others[-1]["path"]
            collections.setdefault(Path(first["path"]).parent, []).append(pair)
    return filter(None, itertools.chain(*itertools.zip_longest(*collections.values())))


def _rows(pairs: list[tuple[str, str]], alterations: dict[str, Alteration]) -> Iterable[list]:
    firsts = [_loaded(read_volume(Path(first))) for first, _ in pairs]
    seconds = [read_volume(Path(second)) for _, second in pairs]
    for name, alter in alterations.items():
        rng, results = np.random.default_rng(0), [[], [], [], []]
        for n, volume in enumerate(seconds):
            second = _loaded(alter(volume, rng))
            results[0].append(_matches(firsts[n], second))
            results[1].append(_differs(firsts[n], second))
            for stranger in (firsts[n - step] for step in range(1, STRANGERS + 1)):
                results[2].append(_differs(stranger, second))
                results[3].append(_matches(stranger, second))
        yield [name, *(f"{sum(column)}/{len(column)}" for column in results)]


def _loaded(volume: Volume) -> LoadedScan:
    """Without its original, as a simulated rescan holds the first scan's noise."""
    preview = make_preview(volume)
    return LoadedScan(measure([preview], "cpu")[0], lambda: preview, lambda: None, "cpu")


def _matches(a: LoadedScan, b: LoadedScan) -> bool:
    return match_of(verify(a, b, [Matcher.EMBEDDING]), SHIPPED) is not None


def _differs(a: LoadedScan, b: LoadedScan) -> bool:
    judged = (replace(tell_apart(a, b, m), people=People((1,), (2,))) for m in shared_methods(a, b))
    return any(decide(evidence, SHIPPED, same_record=True) for evidence in judged)

"""Copy codes all against all at the DKFZ collection's size, beside exhaustive search."""

import os
from pathlib import Path

import faiss
import numpy as np

from dejascan.adapters.search.codes import add_codes, empty_code_index, near_codes
from dejascan.models.features.copy_code import MAX_DIFFERING_BITS
from dejascan.service.check.index import SAMPLED_EVERY
from dejascan.service.check.run import BATCH
from dejascan.service.workers.search import MAX_NEIGHBOURS

from .common import print_table, seconds
from .generated_codes import generate_codes

CHECKED = 4000  # codes that are also searched exhaustively


def main(scratch: Path) -> None:
    columns = [_measure(int(count)) for count in os.environ.get("CODES", "56500 565000").split()]
    print_table(
        ("", *("" for _ in columns)), ([name, *(c[name] for c in columns)] for name in columns[0])
    )


def _measure(count: int) -> dict[str, object]:
    rng = np.random.default_rng(0)
    rows = generate_codes(count, rng)
    codes, found = (
        [row.tobytes() for row in rows],
        dict.fromkeys(rng.choice(count, CHECKED, False).tolist()),
    )

    def all_against_all() -> None:
        add_codes(index := empty_code_index(codes[::SAMPLED_EVERY], count), codes, range(count))
        for start in range(0, count, BATCH):
            results = enumerate(
                near_codes([index], codes[start : start + BATCH], MAX_NEIGHBOURS), start
            )
            found.update((number, bits) for number, (_, bits) in results if number in found)

    ours, exact = seconds(all_against_all), []
    theirs = seconds(
        lambda: exact.extend(faiss.knn_hamming(rows[list(found)], rows, MAX_NEIGHBOURS)[0])
    )
    # By distances, as the two may break ties at the last place differently. Less the code itself.
    wanted = [bits[bits <= MAX_DIFFERING_BITS] for bits in exact]
    hits = sum(
        np.minimum(*(np.bincount(b, minlength=MAX_DIFFERING_BITS + 1) for b in both)).sum() - 1
        for both in zip(found.values(), wanted, strict=True)
    )
    matches = sum(map(len, wanted)) - CHECKED
    return {
        "Codes": f"{count:,}",
        "All against all, building included, s": ours,
        f"Exhaustively, from {CHECKED:,} codes, s": theirs * count / CHECKED,
        "Share of their matches found": f"{hits / matches:.3%} of {matches:,}",
    }

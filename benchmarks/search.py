"""The index at size, beside exhaustive search: `SCANS=10000 make bench ONLY=search`.

The fingerprints are generated. Keypoints are real ones from the `train` split with their ranks
disturbed; embeddings and codes are random. One scan in a hundred is a planted match.
"""

import os
import resource
from pathlib import Path

import faiss
import numpy as np

from dejascan.adapters.index import Entry, Index
from dejascan.adapters.nifti import read_nifti
from dejascan.models.fingerprint import EMBEDDING_SIZE
from dejascan.models.measure import measure
from dejascan.models.preview import make_preview
from dejascan.service.check import BATCH
from dejascan.service.encoders import FOLDS_LEAST_COSINE
from dejascan.service.ingest import INDEXED_KEYPOINTS
from dejascan.service.similar import MOST_STRANGERS

from .common import print_table, real_volumes, seconds

QUERIES = 1000


def main(scratch: Path) -> None:
    heads = [row["path"] for row in real_volumes("train") if row["use"] == "t1"][::3]
    found = (measure(make_preview(read_nifti(Path(path))), "cpu") for path in heads)
    real = np.concatenate([features.keypoints.descriptors for features in found])
    count, rng = int(os.environ.get("SCANS", 10_000)), np.random.default_rng(0)
    entries = [_stranger(number, real, rng) for number in range(count)]
    planted = [_match(count + n, entry, real, rng) for n, entry in enumerate(entries[::100])]
    index = Index()
    building = seconds(lambda: index.add(entries))

    def search(queries: list[Entry]) -> list[dict]:
        batches = (queries[start : start + BATCH] for start in range(0, len(queries), BATCH))
        return [
            n for b in batches for n in index.search(b, [{e.id} for e in b], FOLDS_LEAST_COSINE)
        ]

    searching = seconds(lambda: search(entries[:QUERIES])) / QUERIES
    everything = (
        np.frombuffer(b"".join(e.descriptors for e in entries), np.uint8)
        .reshape(-1, 64)
        .astype(np.float32)
    )
    some = everything[: 5 * INDEXED_KEYPOINTS]
    rows: list[tuple[str, object]] = [
        ("Building the index, s", building),
        ("One scan against all, s", seconds(lambda: search(planted[:1]), 5)),
        (f"All against all, from {QUERIES:,} queries, s", searching * count),
        (
            "The same for keypoints alone, exhaustively, s",
            seconds(lambda: faiss.knn(some, everything, 30)) / 5 * count,
        ),
        (
            "Peak memory, with the exhaustive search's, GB",
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
        ),
    ]
    neighbours = search(planted)
    for route, tries in MOST_STRANGERS.items():
        hits = sum(100 * n in dict(near[route][:tries]) for n, near in enumerate(neighbours))
        rows.append((f"Planted matches reached by {route}", f"{hits}/{len(planted)}"))
    print_table((f"{count:,} scans", ""), rows)


def _disturbed(ranks: np.ndarray, spread: float, rng: np.random.Generator) -> np.ndarray:
    return (ranks + rng.normal(0, spread, ranks.shape)).argsort().argsort().astype(np.uint8)


def _unit(vector: np.ndarray) -> bytes:
    return (vector / np.linalg.norm(vector)).astype("<f4").tobytes()


def _stranger(number: int, real: np.ndarray, rng: np.random.Generator) -> Entry:
    descriptors = _disturbed(rng.choice(real, INDEXED_KEYPOINTS), 6, rng)
    return Entry(
        number, rng.bytes(512), _unit(rng.standard_normal(EMBEDDING_SIZE)), descriptors.tobytes()
    )


def _match(number: int, of: Entry, real: np.ndarray, rng: np.random.Generator) -> Entry:
    """As weak as real ones: a third of the keypoints recur, cosine 0.4, and 60 bits differ."""
    other = _stranger(number, real, rng)
    kept = _disturbed(
        np.frombuffer(of.descriptors, np.uint8).reshape(-1, 64)[:50], 4, rng
    ).tobytes()
    own, new = (np.frombuffer(entry.embedding or b"", "<f4") for entry in (of, other))
    code = np.frombuffer(of.code, np.uint8) ^ np.packbits(rng.permutation(4096) < 60)
    return Entry(
        number, code.tobytes(), _unit(0.4 * own + 0.92 * new), kept + other.descriptors[len(kept) :]
    )

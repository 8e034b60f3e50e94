"""One part of the index: a folder of files that never change, and are mapped into memory.

It holds the sorted IDs of its fingerprints, an inverted file each of their keypoints and copy
codes, and each identity method's embeddings in 8 bits.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import faiss
import numpy as np
from faiss import swigfaiss

from dejascan.models.identity import IdentityMethod

from ..files import durable
from .codes import add_codes, empty_code_index
from .keypoints import add_keypoints, empty_keypoint_index


@dataclass(frozen=True)
class Entry:
    id: int
    code: bytes
    embeddings: Mapping[str, bytes]  # by identity method
    descriptors: bytes  # of its keypoints


class Embeddings(NamedTuple):
    ids: np.ndarray  # (n,) in rising order
    values: np.ndarray  # (n, size) int8
    scales: np.ndarray  # (n,) that turn them back into unit vectors


class Segment:
    def __init__(self, folder: Path) -> None:
        """Maps the files. Their pages are read on use, and shared between processes."""
        mapped = faiss.IO_FLAG_MMAP_IFC
        with (folder / "keypoints").open() as file:  # FAISS takes only names that are UTF-8
            self.keypoints = faiss.read_index(f"/dev/fd/{file.fileno()}", mapped)
        with (folder / "codes").open() as file:
            self.codes = faiss.read_index_binary(f"/dev/fd/{file.fileno()}", mapped)
        self.embeddings = {
            path.stem: Embeddings(
                *(np.load(path.with_suffix(f".{part}"), "c") for part in Embeddings._fields)
            )
            for path in folder.glob("*.values")
        }


def ids_in(folder: Path) -> np.ndarray:
    return np.load(folder / "ids")


def size_of(folder: Path) -> int:
    """The bytes of its files, which tell whether one is missing or cut short."""
    return sum(path.stat().st_size for path in folder.glob("*"))


def use_threads(count: int) -> None:
    """Limits the calling thread's writing. OpenMP would take all cores, allotted or not."""
    faiss.omp_set_num_threads(count)


def write_segment(
    folder: Path,
    parts: Iterable[Sequence[Entry]],
    sample: Sequence[Entry],
    total: int,
    methods: Sequence[IdentityMethod],
) -> None:
    """Writes `total` entries, which come in order of their IDs. The sample shapes the lists."""
    keypoints = empty_keypoint_index([_descriptors(entry, methods) for entry in sample], total)
    codes = empty_code_index([entry.code for entry in sample], total)
    embeddings: dict[str, list[Embeddings]] = {m.name: [] for m in methods if m.embedding_size}
    written: list[int] = []
    for part in parts:
        written += (ids := [entry.id for entry in part])
        add_keypoints(keypoints, [_descriptors(entry, methods) for entry in part], ids)
        add_codes(codes, [entry.code for entry in part], ids)
        for name, held in embeddings.items():
            if own := {e.id: e.embeddings[name] for e in part if name in e.embeddings}:
                held.append(_in_8_bits(own))
    arrays = {"ids": np.array(written, np.int64)}
    for name, held in embeddings.items():
        for field, pieces in zip(Embeddings._fields, zip(*held, strict=True), strict=False):
            arrays[f"{name}.{field}"] = np.concatenate(pieces)
    for name, array in arrays.items():
        with durable(folder / name) as file:
            np.save(file, array)
    # Through Python's files, which take any path and report a full disk as such.
    with durable(folder / "keypoints") as file:
        faiss.write_index(keypoints, swigfaiss.PyCallbackIOWriter(file.write))  # type: ignore[call-overload]
    with durable(folder / "codes") as file:
        faiss.write_index_binary(codes, swigfaiss.PyCallbackIOWriter(file.write))  # type: ignore[call-overload]


def as_vectors(embeddings: Iterable[bytes]) -> np.ndarray:
    return np.stack([np.frombuffer(embedding, "<f4") for embedding in embeddings])


def _in_8_bits(embeddings: Mapping[int, bytes]) -> Embeddings:
    """The rounding changes a cosine by about 0.0003."""
    vectors = as_vectors(embeddings.values())
    scales = np.abs(vectors).max(1).clip(1e-12) / 127
    values = (vectors / scales[:, None]).round().astype(np.int8)
    return Embeddings(np.array(list(embeddings), np.int64), values, scales)


def _descriptors(entry: Entry, methods: Sequence[IdentityMethod]) -> bytes:
    """Keypoints and landmarks share one inverted file, in which they lie far apart."""
    landmarks = (entry.embeddings.get(m.name, b"") for m in methods if not m.embedding_size)
    return b"".join([entry.descriptors, *landmarks])

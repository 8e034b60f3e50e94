"""Copy codes in an inverted file, of which a search reads about 12,000 however many there are."""

from collections.abc import Sequence

import faiss
import numpy as np

from dejascan.models.features.copy_code import CODE_BITS, MAX_DIFFERING_BITS

CODES_A_LIST = 250
LISTS_SEARCHED = 48  # 32 find 99.9% of what exhaustive search does, among 565,000 generated codes
SAMPLED_A_LIST = 24
ROUNDS = 4


def empty_code_index(sample: Sequence[bytes], total: int) -> faiss.IndexBinary:
    """An inverted file that suits `total` codes like those of the sample."""
    quantizer = faiss.IndexBinaryFlat(CODE_BITS)
    quantizer.add(_centroids(sample, total))
    index = faiss.IndexBinaryIVF(quantizer, CODE_BITS, quantizer.ntotal)
    index.nprobe = min(LISTS_SEARCHED, quantizer.ntotal)
    return index


def add_codes(index: faiss.IndexBinary, codes: Sequence[bytes], ids: Sequence[int]) -> None:
    index.add_with_ids(_rows(codes), np.array(ids, np.int64))


def near_codes(
    indexes: Sequence[faiss.IndexBinary], codes: Sequence[bytes], limit: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each code, the IDs of those that are near enough, and the bits that differ.

    Each index gives its nearest `limit`.
    """
    found = (index.search(_rows(codes), limit) for index in indexes)
    bits, ids = map(np.hstack, zip(*found, strict=True))
    near = (ids >= 0) & (bits <= MAX_DIFFERING_BITS)
    return [(ids[n, kept], bits[n, kept]) for n, kept in enumerate(near)]


def _centroids(sample: Sequence[bytes], total: int) -> np.ndarray:
    """Fits centroids by k-majority, which is k-means on bits. FAISS would use floats."""
    lists, rng = min(total // CODES_A_LIST, len(sample)), np.random.default_rng(0)
    if lists <= LISTS_SEARCHED:
        return _rows([bytes(CODE_BITS // 8)])
    codes = _rows(
        [sample[n] for n in rng.permutation(len(sample))[: SAMPLED_A_LIST * lists].tolist()]
    )
    centroids = codes[:lists].copy()
    for _ in range(ROUNDS):
        nearest = faiss.knn_hamming(codes, centroids, 1)[1][:, 0]
        for number in np.unique(nearest):
            centroids[number] = np.packbits(
                np.unpackbits(codes[nearest == number], axis=1).mean(0) > 0.5
            )
    return np.unique(centroids, axis=0)


def _rows(codes: Sequence[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(codes), np.uint8).reshape(-1, CODE_BITS // 8)

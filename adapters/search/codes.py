"""Copy codes in an inverted file, of which a search reads about 12,000 however many there are."""

from collections.abc import Sequence

import faiss
import numpy as np

from dejascan.models.features.copy_code import CODE_BITS, MAX_DIFFERING_BITS

CODES_A_LIST = 250
LISTS_SEARCHED = 48  # 32 find 99.9% of what exhaustive search does, among 565,000 generated codes
SAMPLED_A_LIST = 24
ROUNDS = 4


class CodeIndex:
    def __init__(self, centroids: bytes) -> None:
        quantizer = faiss.IndexBinaryFlat(CODE_BITS)
        quantizer.add(_rows([centroids]))
        self._index = faiss.IndexBinaryIVF(quantizer, CODE_BITS, quantizer.ntotal)
        self._index.nprobe = min(LISTS_SEARCHED, quantizer.ntotal)

    def add(self, codes: Sequence[bytes], ids: np.ndarray) -> None:
        self._index.add_with_ids(_rows(codes), ids)

    def search(self, codes: Sequence[bytes], limit: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each, the IDs of the nearest that are near enough, and the bits that differ."""
        bits, ids = self._index.search(_rows(codes), limit)
        near = (ids >= 0) & (bits <= MAX_DIFFERING_BITS)
        return [(ids[n, kept], bits[n, kept]) for n, kept in enumerate(near)]


def code_centroids(sample: Sequence[bytes], total: int) -> bytes:
    """Fits centroids by k-majority, which is k-means on bits. FAISS would use floats."""
    lists, rng = min(total // CODES_A_LIST, len(sample)), np.random.default_rng(0)
    if lists <= LISTS_SEARCHED:
        return bytes(CODE_BITS // 8)
    codes = _rows([sample[n] for n in rng.permutation(len(sample))[: SAMPLED_A_LIST * lists]])
    centroids = codes[:lists].copy()
    for _ in range(ROUNDS):
        nearest = faiss.knn_hamming(codes, centroids, 1)[1][:, 0]
        for number in np.unique(nearest):
            centroids[number] = np.packbits(
                np.unpackbits(codes[nearest == number], axis=1).mean(0) > 0.5
            )
    return np.unique(centroids, axis=0).tobytes()


def _rows(codes: Sequence[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(codes), np.uint8).reshape(-1, CODE_BITS // 8)

"""One identity method's embeddings, searched by cosine."""

from collections.abc import Sequence

import faiss
import numpy as np

from dejascan.models.identity import IdentityMethod


class EmbeddingIndex:
    """Searched exhaustively: a match at cosine 0.3 is too far for inverted lists or a graph."""

    def __init__(self, method: IdentityMethod, size: int) -> None:
        self._method, self._size = method, size
        self._index = faiss.IndexIDMap(faiss.IndexFlatIP(size))

    def add(self, embeddings: Sequence[bytes], ids: np.ndarray) -> None:
        self._index.add_with_ids(self._rows(embeddings), ids)

    def search(self, embeddings: Sequence[bytes]) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each, the IDs and cosines of those that reach the method's gate in any variant."""
        variants = np.stack(self._method.variants(self._rows(embeddings)), 1)
        queries = variants.reshape(-1, self._size)
        limits, cosines, ids = self._index.range_search(queries, self._method.min_cosine)
        ends = limits[:: variants.shape[1]].astype(int)[1:]
        return list(zip(*(np.split(found, ends)[:-1] for found in (ids, cosines)), strict=True))

    def _rows(self, embeddings: Sequence[bytes]) -> np.ndarray:
        return np.frombuffer(b"".join(embeddings), "<f4").reshape(-1, self._size)

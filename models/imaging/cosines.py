"""Exhaustive search of embeddings: a match at cosine 0.3 is too far for lists or a graph."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

# Rows that are turned into floats at a time: as many as a CPU's cache holds, or as keep a GPU busy.
CPU_ROWS, GPU_ROWS = 256, 1 << 15
JUDGED_ROWS = 1 << 12


@torch.inference_mode()
def cosines_above(
    least: float,
    queries: np.ndarray,
    stored: np.ndarray,
    scales: np.ndarray,
    cosines: Callable[[Tensor, Tensor], Tensor],
    device: str,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The numbers of each query and stored row that reach `least`, and their cosine.

    The `stored` rows are int8, and times their `scales` have unit length.
    """
    given, found = torch.tensor(queries, device=device), []
    step = CPU_ROWS if device == "cpu" else GPU_ROWS
    for start in range(0, len(stored), max(step, JUDGED_ROWS)):
        part = slice(start, start + max(step, JUDGED_ROWS))
        rows = torch.from_numpy(stored[part]).to(device)
        scores = torch.cat([cosines(some.float(), given) for some in rows.split(step)])
        scores *= torch.from_numpy(scales[part, None]).to(device)
        row, query = (scores >= least).nonzero().T
        found.append([each.cpu().numpy() for each in (query, row + start, scores[row, query])])
    query, row, score = map(np.concatenate, zip(*found, strict=True))
    return query, row, score

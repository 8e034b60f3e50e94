"""Groups volumes into batches, so that a GPU gets few large operations instead of many small."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from .grid import Grid

MAX_PADDING = 4  # a batch's box may be this many times its smallest volume's, in voxels and in mm


def in_batches[T](
    work: Callable[[Grid], Sequence[T]],
    images: Sequence[Grid],
    kind: Callable[[Grid], Hashable] = lambda image: None,
) -> list[T]:
    """What `work` makes of each image. Only images of one `kind` share a batch."""
    boxes, kinds = np.array([(i.shape, i.extent) for i in images]), list(map(kind, images))

    def fits(members: list[int]) -> bool:
        padded, smallest = boxes[members].max(0).prod(1), boxes[members].prod(2).min(0)
        return kinds[members[0]] == kinds[members[-1]] and all(padded <= MAX_PADDING * smallest)

    batches: list[list[int]] = []
    for number in range(len(images)):
        if batch := next((batch for batch in batches if fits([*batch, number])), None):
            batch.append(number)
        else:
            batches.append([number])
    results: dict[int, T] = {}
    for batch in batches:
        results.update(zip(batch, work(Grid.batch([images[n] for n in batch])), strict=True))
    return [results[number] for number in range(len(images))]

"""Batching a stream by item count and total weight. For a count alone, use itertools.batched."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

BATCH_IMAGES = 8
BATCH_PIXELS = 8_000_000


def iterate_batches[Item](
    items: Iterable[Item],
    max_count: int,
    get_weight: Callable[[Item], float],
    max_weight: float,
) -> Iterator[list[Item]]:
    """End each batch at `max_count` items, or once the sum of `get_weight` reaches `max_weight`."""
    batch: list[Item] = []
    weight = 0.0
    for item in items:
        batch.append(item)
        weight += get_weight(item)
        if len(batch) == max_count or weight >= max_weight:
            yield batch
            batch = []
            weight = 0.0
    if batch:
        yield batch


def iterate_image_batches(images: Iterable[np.ndarray]) -> Iterator[list[np.ndarray]]:
    """Batches that bound the memory of images which are decoded on demand."""
    return iterate_batches(images, BATCH_IMAGES, lambda image: image.size // 3, BATCH_PIXELS)

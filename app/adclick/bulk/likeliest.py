"""The likeliest rows of a table, holding no more than those and one block."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from adclick.ingest.cells import Cells


def likeliest(blocks: Iterable[Sequence[Cells]], count: int, by: int) -> Iterator[Sequence[Cells]]:
    """By the probabilities in column `by`. Ties keep their order; a row with none is dropped."""
    kept: Sequence[Cells] = []
    for block in blocks:
        kept = list(map(Cells.followed_by, kept, block)) if kept else block
        probabilities = np.asarray(kept[by].values, float)
        order = np.argsort(-probabilities, kind="stable")[:count]
        kept = [cells.take(order[~np.isnan(probabilities[order])]) for cells in kept]
    if kept:
        yield kept

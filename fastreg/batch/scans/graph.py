"""A scan of a Dask array: one task for each block of whole columns, on Dask's own scheduler."""

from typing import Any

import dask
import numpy as np

from ...data.columns import Array
from ...rows.chunked.graph import reporting_options
from ...support.pool import threads
from ...support.progress import Progress
from .matrix import Matrix
from .running import Scanner


def _scan_block(scanner: Scanner, block: Any, code: float | None) -> Array:
    with threads(1):  # The scheduler has a task for each core already.
        return scanner.scan(Matrix(block, code), None)


def scan_lazily(scanner: Scanner, G: Any, code: float | None, bar: Progress) -> Array:
    """Return what `Scanner.scan` would for the whole of a Dask array."""
    if G.numblocks[0] > 1:
        G = G.rechunk((-1, "auto"))
    shared, task = dask.delayed(scanner, traverse=False), dask.delayed(_scan_block)
    blocks = [pair for pair in zip(G.to_delayed()[0], G.chunks[1], strict=True) if pair[1]]
    parts = [task(shared, block, code) for block, _ in blocks]
    widths = {part.key: width for part, (_, width) in zip(parts, blocks, strict=True)}
    options = reporting_options(lambda key: bar.update(widths.get(key, 0)))
    return np.concatenate(dask.compute(*parts, **options), axis=1)

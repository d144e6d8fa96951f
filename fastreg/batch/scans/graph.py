"""A scan of a Dask array: one task for each block of whole columns, on Dask's own scheduler."""

from functools import partial
from typing import Any

import numpy as np

from ...data.columns import Array
from ...support.progress import Progress
from ..lazy import BlockCall, compute_blocks
from .matrix import Matrix
from .running import Scanner


def _scan_block(scanner: Scanner, code: float | None, block: Any) -> Array:
    return scanner.scan(Matrix(block, code), None)


def scan_lazily(scanner: Scanner, G: Any, code: float | None, bar: Progress) -> Array:
    """Return what `Scanner.scan` would for the whole of a Dask array."""
    if G.numblocks[0] > 1:
        G = G.rechunk((-1, "auto"))
    function = partial(_scan_block, scanner, code)
    calls = [BlockCall(function, (0, k), width) for k, width in enumerate(G.chunks[1]) if width]
    return np.concatenate(compute_blocks(calls, [G], bar), axis=1)

"""Stacks in Dask arrays: one task for each block of whole problems, on Dask's own scheduler."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise, product
from typing import Any, Self, TypeVar

import numpy as np

from ..data.columns import Array, Columns, real_array
from ..data.lazy import lazy_library, unwrapped
from ..support.pool import threads
from ..support.progress import Progress

T = TypeVar("T")


def to_lazy(argument: str, value: Any) -> Any:
    """Return the Dask array that `value` is or wraps, with a dtype that kernels read, or None."""
    if not (lazy_library(value) and hasattr(array := unwrapped(value), "rechunk")):
        return None
    if any(map(math.isnan, getattr(array, "shape", ()))):
        raise ValueError(f"{argument} has chunks of unknown size; call compute_chunk_sizes() first")
    if not hasattr(array, "numblocks"):
        return None
    return array.astype(real_array(argument, np.empty(0, array.dtype)).dtype)


class LazyBlock:
    """A Dask array of shape (..., rows, columns), indexed as if one axis ran over the problems.

    The leading axes are not merged, since that would cut across the array's chunks. One problem is
    computed at once, and several stay lazy.
    """

    def __init__(self, array: Any) -> None:
        self.array, self.dtype = array, array.dtype
        self.shape = math.prod(array.shape[:-2]), *array.shape[-2:]

    def __len__(self) -> int:
        return self.shape[0]

    def view(self) -> Self:
        return self

    def __getitem__(self, index: Any) -> Any:
        picks, *rest = index if isinstance(index, tuple) else (index,)
        picks = np.arange(len(self))[picks]
        if not picks.size:
            return np.empty((0, *self.shape[1:]), self.dtype)
        at = np.unravel_index(picks, self.array.shape[:-2])
        if picks.size > 1:
            return LazyBlock(self.array.vindex[at])
        one = real_array("a block", self.array[tuple(i.item() for i in at)].compute())
        return one[None] if picks.ndim else one[tuple(rest)]

    def __array__(self, *_: object, **__: object) -> Array:
        return real_array("a block", self.array.compute()).reshape(self.shape)


def map_blocks(
    task: Callable[[Any, Any], T], problems: Any, fitter: Any, bar: Progress | None = None
) -> list[tuple[Array, T]]:
    """Call `task` with each block of a lazy stack and its fitter. Return the results by block.

    Each comes with the numbers of its problems. A block that is all masked is never read.
    """
    import dask

    from ..rows.chunked.graph import reporting_options

    blocks = {name: part.blocks[0][0] for name, part in problems.parts.items()}
    lazy = {name: block.array for name, block in blocks.items() if type(block) is LazyBlock}
    first = lazy.get("y", next(iter(lazy.values())))
    if math.prod(first.numblocks[-2:]) > 1:
        first = first.rechunk(("auto",) * (first.ndim - 2) + (-1, -1))
    chunks, numbers = first.chunks[:-2], np.arange(problems.count).reshape(first.shape[:-2])
    pieces = {name: array.rechunk((*chunks, -1, -1)).to_delayed() for name, array in lazy.items()}
    spans = ([slice(*ends) for ends in pairwise(np.cumsum([0, *own]))] for own in chunks)
    tasks = []
    for at, span in zip(np.ndindex(*map(len, chunks)), product(*spans), strict=True):
        places = numbers[span].ravel()
        masked = None if problems.masked is None else problems.masked[places]
        if not len(places) or (masked is not None and masked.all()):
            continue
        known = {k: x[places] if len(x) > 1 else x for k, x in blocks.items() if k not in lazy}
        own = task, type(problems), fitter.select(places), dict.fromkeys(blocks) | known, masked
        loaded = {name: piece[(*at, 0, 0)] for name, piece in pieces.items()}
        tasks.append((places, dask.delayed(partial(_run_block, *own))(**loaded)))
    sizes = {part.key: len(places) for places, part in tasks}
    options = reporting_options(lambda key: bar and bar.update(sizes.get(key, 0)))
    if bar:
        bar.update(problems.count - sum(sizes.values()))
    results = dask.compute(*(part for _, part in tasks), **options)
    return [(places, result) for (places, _), result in zip(tasks, results, strict=True)]


def _run_block(
    task: Callable[[Any, Any], T],
    kind: Any,
    fitter: Any,
    known: dict[str, Any],
    masked: Array | None,
    /,
    **loaded: Any,
) -> T:
    """Call `task` on the stack, of this `kind`, whose parts were `known` or have been `loaded`."""
    parts = {}
    for name, array in (known | loaded).items():
        *stack, rows, count = array.shape
        block = real_array(name, array).reshape(math.prod(stack), rows, count)
        flat = name in ("y", "weights", "offset")
        parts[name] = Columns.from_blocks(name, rows, [(block, count)], flat=flat)
    problems = kind(parts, (max(len(part.blocks[0][0]) for part in parts.values()),))
    problems.masked = masked
    with threads(1):  # The scheduler has a task for each core already.
        return task(problems, fitter)

"""Stacks in Dask arrays: one task for each block of whole problems, on Dask's own scheduler."""

import math
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise, product
from typing import Any, NamedTuple, Self, TypeVar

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
    blocks = {name: part.blocks[0][0] for name, part in problems.parts.items()}
    lazy = {name: block.array for name, block in blocks.items() if type(block) is LazyBlock}
    first = lazy.get("y", next(iter(lazy.values())))
    if math.prod(first.numblocks[-2:]) > 1:
        first = first.rechunk(("auto",) * (first.ndim - 2) + (-1, -1))
    chunks, numbers = first.chunks[:-2], np.arange(problems.count).reshape(first.shape[:-2])
    spans = ([slice(*ends) for ends in pairwise(np.cumsum([0, *own]))] for own in chunks)
    calls, chosen = [], []
    for at, span in zip(np.ndindex(*map(len, chunks)), product(*spans), strict=True):
        places = numbers[span].ravel()
        masked = None if problems.masked is None else problems.masked[places]
        if not len(places) or (masked is not None and masked.all()):
            continue
        known = {
            name: None if name in lazy else x[places] if len(x) > 1 else x
            for name, x in blocks.items()
        }
        function = partial(_run_block, task, type(problems), fitter.select(places), known, masked)
        calls.append(BlockCall(function, (*at, 0, 0), len(places)))
        chosen.append(places)
    bar = bar or Progress(False, None, "")
    bar.update(problems.count - sum(map(len, chosen)))
    arrays = [array.rechunk((*chunks, -1, -1)) for array in lazy.values()]
    return list(zip(chosen, compute_blocks(calls, arrays, bar), strict=True))


class BlockCall(NamedTuple):
    """A function of the blocks at one place in some Dask arrays, and the work that it counts as."""

    function: Callable[..., Any]
    at: tuple[int, ...]
    work: int


def compute_blocks(calls: Sequence[BlockCall], arrays: Sequence[Any], bar: Progress) -> list[Any]:
    """Return the result of each call, from one graph. Each runs on one thread.

    `dask.delayed` would go through the whole graph again for every block.
    """
    from dask.delayed import Delayed
    from dask.task_spec import List, Task, TaskRef

    from ..rows.chunked.graph import reporting_options

    grids, name = [array.to_delayed() for array in arrays], f"fit-{uuid.uuid4().hex}"
    graph = {key: node for grid in grids for key, node in grid.flat[0].dask.items()}
    work = {(name, i): call.work for i, call in enumerate(calls)}
    for key, (function, at, _) in zip(work, calls, strict=True):
        blocks = (TaskRef(grid[at].key) for grid in grids)
        graph[key] = Task(key, partial(_on_one_thread, function), *blocks)
    graph[name] = Task(name, list, List(*map(TaskRef, work)))
    options = reporting_options(lambda key: bar.update(work.get(key, 0)))
    return Delayed(name, graph).compute(**options) if calls else []


def _on_one_thread(function: Callable[..., T], *blocks: Any) -> T:
    with threads(1):  # The scheduler has a task for each core already.
        return function(*blocks)


def _run_block(
    task: Callable[[Any, Any], T],
    kind: Any,
    fitter: Any,
    known: dict[str, Any],
    masked: Array | None,
    *loaded: Any,
) -> T:
    """Call `task` on a stack of this `kind`. Parts that are None in `known` have been `loaded`."""
    parts, others = {}, iter(loaded)
    for name, given in known.items():
        array = next(others) if given is None else given
        *stack, rows, count = array.shape
        block = real_array(name, array).reshape(math.prod(stack), rows, count)
        flat = name in ("y", "weights", "offset")
        parts[name] = Columns.from_blocks(name, rows, [(block, count)], flat=flat)
    problems = kind(parts, (max(len(part.blocks[0][0]) for part in parts.values()),))
    problems.masked = masked
    return task(problems, fitter)

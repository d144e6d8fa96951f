"""Stacks that kernels cannot read where they lie, and that are fitted in blocks of problems.

A Dask array has a task for each block, on Dask's own scheduler. A large NumPy array whose leading
axes cannot be merged, such as a crop of a cube, has a block at a time copied by each thread.
"""

import math
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise, product
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from ..data.columns import Array, Columns, real_array
from ..data.lazy import lazy_library, unwrapped
from ..support.jobs import even_cuts, run_jobs
from ..support.pool import on_one_thread
from ..support.progress import Progress

T = TypeVar("T")
#: The bytes in a block of a NumPy array, and the most in an array that is copied whole instead.
BLOCK_BYTES, MOST_COPIED = 4 << 20, 16 << 20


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
    """An array of shape (..., rows, columns), indexed as if one axis ran over the problems.

    The leading axes are not merged, since that would copy it or cut across its Dask chunks. One
    problem is computed at once, and several of a Dask array's stay lazy.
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
        picks = np.arange(len(self))[picks] if isinstance(picks, slice) else np.asarray(picks)
        if not picks.size:
            return np.empty((0, *self.shape[1:]), self.dtype)
        at = np.unravel_index(picks, self.array.shape[:-2])
        if picks.size > 1:
            return LazyBlock(self.array.vindex[at]) if lazy_library(self.array) else self.array[at]
        one = _loaded(self.array[tuple(i.item() for i in at)])
        return one[None] if picks.ndim else one[tuple(rest)]

    def __array__(self, *_: object, **__: object) -> Array:
        return _loaded(self.array).reshape(self.shape)


def _loaded(array: Any) -> Array:
    return real_array("a block", array.compute()) if lazy_library(array) else array


def to_block(array: Any) -> Any:
    """Return an array of shape (..., rows, columns) with one axis for the problems."""
    if type(array) is not np.ndarray and lazy_library(array):
        return LazyBlock(array)
    if array.nbytes > MOST_COPIED and not _merges(array):
        return LazyBlock(array)
    return (
        array if array.ndim == 3 else array.reshape(math.prod(array.shape[:-2]), *array.shape[-2:])
    )


def to_part(name: str, block: Any) -> Columns:
    """Return a stack's argument, from its block of shape (problems, rows, columns)."""
    _, rows, count = block.shape
    flat = name in ("y", "weights", "offset")
    return Columns.from_blocks(name, rows, ((block, count),), flat=flat)


def _merges(array: Array) -> bool:
    """Return whether an array's problems are evenly spaced in memory."""
    axes = [(n, step) for n, step in zip(array.shape[:-2], array.strides, strict=False) if n > 1]
    return all(outer == n * inner for (_, outer), (n, inner) in pairwise(axes))


def _merged(array: Array) -> Array:
    """Return a block with one axis for its problems. Any copy keeps neighbours in memory so."""
    *stack, rows, count = array.shape
    if not _merges(array) and abs(array.strides[-3]) < abs(array.strides[-2]):
        by_rows = np.moveaxis(array, (-2, -1), (0, 1)).reshape(rows, count, math.prod(stack))
        return by_rows.transpose(2, 0, 1)
    return array.reshape(math.prod(stack), rows, count)


def _chunks(arrays: dict[str, Any]) -> tuple[tuple[int, ...], ...]:
    """Return the sizes of the blocks along each of the batch's axes. Dask's own come first."""
    first = max(arrays.items(), key=lambda own: (bool(lazy_library(own[1])), own[0] == "y"))[1]
    if lazy_library(first):
        if math.prod(first.numblocks[-2:]) > 1:
            first = first.rechunk(("auto",) * (first.ndim - 2) + (-1, -1))
        return first.chunks[:-2]
    shape, chunks = first.shape[:-2], []
    wanted = BLOCK_BYTES * math.prod(shape) // sum(array.nbytes for array in arrays.values())
    for size in reversed(shape):
        chunks.append(tuple(np.diff(even_cuts(size, max(wanted, 1))).tolist()))
        wanted //= size
    return tuple(chunks[::-1])


def map_blocks(
    task: Callable[[Any, Any], T], problems: Any, fitter: Any, bar: Progress | None = None
) -> list[tuple[Array, T]]:
    """Call `task` with each block of a lazy stack and its fitter. Return the results by block.

    Each comes with the numbers of its problems. A block that is all masked is never read.
    """
    blocks = {name: part.array for name, part in problems.parts.items()}
    lazy = {name: block.array for name, block in blocks.items() if type(block) is LazyBlock}
    chunks, in_dask = _chunks(lazy), [name for name in lazy if lazy_library(lazy[name])]
    numbers = np.arange(problems.count).reshape([*map(sum, chunks)])
    spans = ([slice(*ends) for ends in pairwise(np.cumsum([0, *own]))] for own in chunks)
    calls, chosen = [], []
    for at, span in zip(np.ndindex(*map(len, chunks)), product(*spans), strict=True):
        places = numbers[span].ravel()
        masked = None if problems.masked is None else problems.masked[places]
        if not len(places) or (masked is not None and masked.all()):
            continue
        known = {name: _part_of(x, numbers.shape, span) for name, x in blocks.items()}
        function = partial(_run_block, task, type(problems), fitter.select(places), known, masked)
        calls.append(BlockCall(function, (*at, 0, 0), len(places)))
        chosen.append(places)
    bar = bar or Progress(False, None, "")
    bar.update(problems.count - sum(map(len, chosen)))
    arrays = [lazy[name].rechunk((*chunks, -1, -1)) for name in in_dask]
    found = compute_blocks(calls, arrays, bar) if arrays else _call_on_threads(calls, bar)
    return list(zip(chosen, found, strict=True))


def _part_of(block: Any, shape: tuple[int, ...], span: tuple[slice, ...]) -> Array | None:
    """Return a view of a `span` of the problems, or None if Dask must supply them."""
    if type(block) is LazyBlock:
        return None if lazy_library(block.array) else block.array[span]
    return block.reshape(shape + block.shape[1:])[span] if len(block) > 1 else block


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
        graph[key] = Task(key, partial(on_one_thread, function), *blocks)
    graph[name] = Task(name, list, List(*map(TaskRef, work)))
    options = reporting_options(lambda key: bar.update(work.get(key, 0)))
    return Delayed(name, graph).compute(**options) if calls else []


def _call_on_threads(calls: Sequence[BlockCall], bar: Progress) -> list[Any]:
    """Return the result of each call that needs nothing from Dask."""
    results = {}

    def work(i: int, _: int) -> int:
        results[i] = on_one_thread(calls[i].function)
        return calls[i].work

    if calls:  # The first compiles the kernels, where Ctrl-C can stop it.
        bar.update(work(0, 1))
        run_jobs(range(1, len(calls) + 1), lambda: work, bar)
    return [results[i] for i in range(len(calls))]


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
        parts[name] = to_part(name, _merged(real_array(name, array)))
    problems = kind(parts, (max(len(part.array) for part in parts.values()),))
    problems.masked = masked
    return task(problems, fitter)

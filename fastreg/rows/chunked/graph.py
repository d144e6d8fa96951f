"""Chunks as the partitions of Dask collections: a task for each, and a tree that merges results."""

import math
import operator
import uuid
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import dask
import dask.array as da
import dask.multiprocessing
import dask.threaded
import numpy as np
from dask.base import get_scheduler, persist, tokenize
from dask.callbacks import Callback
from dask.delayed import Delayed
from dask.task_spec import Alias, DataNode, TaskRef
from dask.task_spec import Task as Node

from ...data.lazy import lazy_library
from ...support.pool import chosen_threads, on_one_thread, thread_count
from ...support.progress import Progress
from .parts import cut, index_among, join, length
from .reader import (
    HEAD,
    Chunk,
    ChunkJob,
    ChunkReader,
    JobGroup,
    Parts,
    Place,
    RowOrderError,
    Task,
    visit,
)
from .shuffles import find_shuffles, share_reordering, with_shuffles_reversed

#: Results that one task merges.
_BRANCHES = 8
#: Arrays with no more values than this in all are computed once and kept, unless on a cluster.
SMALL = 1 << 17


class _UnevenError(Exception):
    """Partitions of unknown length that were taken to match do not."""


@dataclass(frozen=True)
class _Visit:
    """The Dask task that runs one of our tasks on one partition of each argument."""

    task: Task
    place: Place
    names: tuple[str, ...]
    #: For results with a value for each row, the shape of one.
    shape: tuple[int, ...] | None = None

    def __call__(self, *parts: Any) -> Any:
        if len(set(map(length, parts))) > 1:
            raise _UnevenError
        named = dict(zip(self.names, parts, strict=True))
        result = on_one_thread(visit, self.task, self.place, named)
        return np.empty((0, *self.shape)) if result is None and self.shape is not None else result


def _length_of(chunk: Chunk) -> dict[int, int]:
    return {chunk.place.number: chunk.rows}


def _counted(group: JobGroup, chunk: Chunk) -> list[Any]:
    return [*group.task(chunk), _length_of(chunk)]


def _first_rows(*parts: Any) -> tuple[list[int], list[Any]]:
    return list(map(length, parts)), [cut(part, 0, min(HEAD, length(part))) for part in parts]


def _splice(spans: list[tuple[int, int]], *parts: Any) -> Any:
    return join([cut(part, *span) for part, span in zip(parts, spans, strict=True)])


def _digest(part: Any) -> str:
    """Return a hash of the values in order, which does not depend on their layout in memory."""
    import pandas as pd

    return tokenize(pd.util.hash_pandas_object(pd.DataFrame(part), index=False).to_numpy())


def _listed(*values: Any) -> list[Any]:
    return list(values)


def _new_name(word: str) -> str:
    return f"fastreg-{word}-{uuid.uuid4().hex}"


class DaskReader(ChunkReader):
    """A reader of Dask collections. The first of them decides where the others are cut."""

    lazy = True

    def __init__(self, arguments: Parts, columns: list[Any] | None, progress: Any) -> None:
        """Gather the arguments' task graphs, with only those `columns` of the first."""
        self.progress, self.graph = progress, dict[Any, Any]()
        self._columns = columns or []
        #: For each argument, the keys of its partitions, and their lengths if known.
        self.keys: dict[str, list[Any]] = {}
        self._lengths: dict[str, list[int] | None] = {}
        #: The values in the lazy arguments, or NaN if that is unknown.
        self._size = 0.0
        #: The partitions by their keys, if they are small. Passes then need no scheduler.
        self._held: dict[Any, Any] = {}
        self._lead = next(name for name, value in arguments.items() if lazy_library(value))
        if columns:
            arguments = arguments | {self._lead: arguments[self._lead][columns]}
        optimise = len(arguments) == 1 or not share_reordering(
            filter(lazy_library, arguments.values())
        )
        self._check_order(
            {name: self._add(name, value, optimise) for name, value in arguments.items()}
        )
        #: Arguments in memory, which are cut here so that no task gets more than its own rows.
        self._resident = {k: value for k, value in arguments.items() if not lazy_library(value)}
        counts = {len(keys) for keys in self.keys.values()}
        if self._resident or len(counts) > 1 or None not in self._lengths.values():
            self._align()

    def _add(self, name: str, value: Any, optimise: bool) -> set[Any]:
        """Add an argument's tasks to the graph, and return the keys of the shuffles among them."""
        if not lazy_library(value):
            self.keys[name], self._lengths[name] = [], [length(value)]
            return set()
        lengths = None
        self._size += value.size if isinstance(value, da.Array) else math.nan
        if isinstance(value, da.Array):
            if not 0 < value.ndim < 3:
                raise ValueError(
                    f"{name} must have one or two dimensions, but has shape {value.shape}"
                )
            if value.ndim == 2 and value.numblocks[1] > 1:
                value = value.rechunk({1: -1})
            if not any(map(math.isnan, value.chunks[0])):
                lengths = list(map(int, value.chunks[0]))
            # Unoptimised, so that a y that is computed from X shares its tasks.
            partitions = list(value.to_delayed(optimize_graph=False).ravel())
        elif hasattr(value, "npartitions") and hasattr(value, "divisions"):
            partitions = value.to_delayed(optimize_graph=optimise)
        else:
            raise TypeError(f"{name} must be a Dask array or frame, not {type(value).__name__}")
        for key, node in partitions[0].dask.items():
            # A frame's aliases may not know their own keys, which breaks the fusing of arrays.
            self.graph[key] = Alias(key, node.target) if isinstance(node, Alias) else node
        self.keys[name], self._lengths[name] = [part.key for part in partitions], lengths
        return find_shuffles(partitions[0].dask)

    def _check_order(self, shuffles: dict[str, set[Any]]) -> None:
        """Refuse an argument whose row order depends on a shuffle that the others do not share.

        It does not if reversing the shuffled rows changes nothing, as after a sort by a unique key.
        """
        shared = set.intersection(*shuffles.values())
        for argument, keys in shuffles.items():
            if own := keys - shared:
                usual, name = self.keys[argument], _new_name("rows")
                copies, turned = with_shuffles_reversed(self.graph, usual, own, _new_name("copy"))
                parts = enumerate(usual + turned)
                nodes = {(name, i): Node((name, i), _digest, TaskRef(part)) for i, part in parts}
                digests = self._compute(copies | nodes, list(nodes))
                if digests[: len(usual)] != digests[len(usual) :]:
                    raise RowOrderError.of(argument)

    def _align(self) -> None:
        """Cut every argument as the first is. Unknown lengths cost a pass."""
        found, name = dict[Any, Any](), _new_name("length")
        unknown = [argument for argument, lengths in self._lengths.items() if lengths is None]
        for argument in unknown:
            for key in self.keys[argument]:
                own = name, len(found)
                found[own] = Node(own, length, TaskRef(key))
        counted = iter(self._compute(found, list(found)) if found else ())
        every = {
            argument: lengths or [next(counted) for _ in self.keys[argument]]
            for argument, lengths in self._lengths.items()
        }
        wanted = every[self._lead]
        for argument, lengths in every.items():
            if sum(lengths) != sum(wanted):
                raise ValueError(
                    f"{argument} has {sum(lengths)} rows, but {self._lead} has {sum(wanted)}"
                )
            if lengths != wanted or argument in self._resident:
                self.keys[argument] = list(self._recut(argument, lengths, wanted))
        self.lengths, self._resident = wanted, {}
        self._lengths = dict.fromkeys(every, wanted)

    def _recut(self, argument: str, lengths: list[int], wanted: list[int]) -> Iterator[Any]:
        """Yield the keys of new tasks that cut an argument into the wanted lengths."""
        name, starts = _new_name("recut"), list(accumulate(lengths, initial=0))
        for i, stop in enumerate(accumulate(wanted)):
            key, start = (name, i), stop - wanted[i]
            if argument in self._resident:
                self.graph[key] = DataNode(key, cut(self._resident[argument], start, stop))
            else:
                first = min(bisect_right(starts, start), len(lengths)) - 1
                used = range(first, max(first + 1, bisect_right(starts, stop - 1)))
                spans = [
                    (max(start - starts[j], 0), min(stop - starts[j], lengths[j])) for j in used
                ]
                parts = (TaskRef(self.keys[argument][j]) for j in used)
                self.graph[key] = Node(key, partial(_splice, spans), *parts)
            yield key

    @property
    def _count(self) -> int:
        return len(self.keys[self._lead])

    def _parts(self, number: int) -> list[TaskRef]:
        return [TaskRef(keys[number]) for keys in self.keys.values()]

    def _visits(self, task: Task, shape: tuple[int, ...] | None = None) -> dict[Any, Any]:
        """Return a graph node for each chunk, which runs the task on it."""
        name, nodes = _new_name("chunk"), {}
        for place in self.places(self._count):
            key = name, place.number, *(0 for _ in shape or ())
            work = _Visit(task, place, tuple(self.keys), shape)
            nodes[key] = Node(key, work, *self._parts(place.number))
        return nodes

    def _delay(self, nodes: dict[Any, Any], keys: list[Any]) -> Delayed:
        key = _new_name("results")
        return Delayed(key, self.graph | nodes | {key: Node(key, _listed, *map(TaskRef, keys))})

    def _compute(self, nodes: dict[Any, Any], keys: list[Any]) -> list[Any]:
        """Return the results of some new nodes, each of which comes after any that it needs."""
        if self._held:
            values = dict(self._held)
            for key, node in nodes.items():
                values[key] = node(values)
            return [values[key] for key in keys]
        with self._placing_absent_columns():
            return self._delay(nodes, keys).compute(**_workers())

    @contextmanager
    def _placing_absent_columns(self) -> Iterator[None]:
        """Say which partition lacks a column. Dask's own KeyError does not."""
        try:
            yield
        except KeyError as error:
            absent = [name for name in self._columns if repr(name) in str(error)]
            for number, part in enumerate(self.keys[self._lead] if absent else ()):
                key = _new_name("length")
                try:
                    self._delay({key: Node(key, length, TaskRef(part))}, [key]).compute(
                        **_workers()
                    )
                except KeyError:
                    raise ValueError(
                        f"the schema changes: column {absent[0]!r} is absent from chunk {number}"
                    ) from error
            raise

    def head(self, whole: bool = False) -> Parts:
        if self._size <= SMALL and not _is_distributed():
            keys = [key for own in self.keys.values() for key in own]
            self._held = dict(zip(keys, self._compute({}, keys), strict=True))
        name, runs, rows, number = _new_name("head"), [], 0, 0
        while rows < HEAD and number < self._count:
            needed = bisect_right([*accumulate(self.lengths or ())], HEAD - 1) + 1
            numbers = range(number, min(max(2 * number + 1, needed), self._count))
            nodes = {(name, i): Node((name, i), _first_rows, *self._parts(i)) for i in numbers}
            for lengths, parts in self._compute(nodes, list(nodes)):
                if len(set(lengths)) > 1:
                    self._align()
                    return self.head()
                if rows < HEAD:
                    runs.append(parts)
                    rows += lengths[0]
            number = numbers.stop
        joined = [cut(join(parts), 0, min(HEAD, rows)) for parts in zip(*runs, strict=True)]
        self.head_index = index_among(joined)
        return dict(zip(self.keys, joined, strict=True)) if rows else {}

    def run(self, jobs: Sequence[ChunkJob], prepare: Task | None = None) -> list[Any]:
        group = JobGroup(jobs, prepare)
        if self.lengths is not None:
            return self._reduce(group.task, group)
        counting = JobGroup([*jobs, ChunkJob(_length_of, operator.or_)], None)
        try:
            *results, lengths = self._reduce(partial(_counted, group), counting)
        except _UnevenError:
            self._align()
            return self.run(jobs, prepare)
        self.lengths = [(lengths or {}).get(i, 0) for i in range(self._count)]
        return results

    def _reduce(self, task: Task, group: JobGroup) -> list[Any]:
        """Run a task on every chunk, merge the results in a tree, and finish each job."""
        nodes = self._visits(task)
        level, visits = list(nodes), set(nodes)
        while len(level) > 1 or level[0] in visits:
            name, below, level = _new_name("merge"), level, []
            for start in range(0, len(below), _BRANCHES):
                branches = map(TaskRef, below[start : start + _BRANCHES])
                level.append(key := (name, len(level)))
                nodes[key] = Node(key, partial(on_one_thread, group.combine), *branches)
        name, jobs = _new_name("finish"), group.jobs
        ends = [(name, which) for which in range(len(jobs))]
        for key in ends:
            nodes[key] = Node(key, partial(on_one_thread, group.finish, key[1]), TaskRef(level[0]))
        if self._held:
            return self._compute(nodes, ends)
        sent = self._delay(nodes, [key for key in ends if not jobs[key[1]].stays])
        kept = [Delayed(key, sent.dask) for key in ends if jobs[key[1]].stays]
        with self._placing_absent_columns(), Progress(self.progress, len(visits), "chunk") as bar:
            options = reporting_options(lambda key: bar.update(key in visits))
            if kept:
                sent, *kept = persist(sent, *kept, **options)
            values = iter(sent.compute(**options))
        return [kept.pop(0) if job.stays else next(values) for job in jobs]

    def each(self, task: Task) -> Iterator[Any]:
        if self.lengths is None:
            self.run([])
        nodes = self._visits(task)
        keys = list(nodes)
        for start in range(0, len(keys), 2):
            pair = keys[start : start + 2]
            results = self._compute({key: nodes[key] for key in pair}, pair)
            yield from (result for result in results if result is not None)

    def gather(self, task: Task, shape: tuple[int, ...]) -> Any:
        if self.lengths is None and len(self.keys) > 1:
            self._align()
        nodes = self._visits(task, shape)
        chunks = tuple(self.lengths or [math.nan] * self._count), *((size,) for size in shape)
        name = next(iter(nodes))[0]
        return da.Array(self.graph | nodes, name, chunks, meta=np.empty((0,) * len(chunks)))

    def call(self, task: Task, kept: Any) -> Any:
        if self._held:
            return on_one_thread(task, kept)
        key = _new_name("sample")
        node = Node(key, partial(on_one_thread, task), TaskRef(kept.key))
        return Delayed(key, {**kept.dask, key: node}).compute(**_workers())


def _workers() -> dict[str, Any]:
    """Return the option that sizes Dask's local pool, unless the user has supplied an executor.

    Dask's own `num_workers` replaces our default, and `threads` can only lower it.
    """
    if get_scheduler(cls=Delayed) not in (dask.threaded.get, dask.multiprocessing.get):
        return {}
    limits = filter(None, (dask.config.get("num_workers", None), chosen_threads()))
    return {"num_workers": min(limits, default=thread_count())}


def reporting_options(report: Callable[[Any], None]) -> dict[str, Any]:
    """Return the options of a `compute` that reports the key of each task as it ends.

    Only local schedulers call back. A cluster shows its progress on its dashboard.
    """
    options, counter = _workers(), Callback(posttask=lambda key, *_: report(key))
    if not _is_distributed():
        options["callbacks"] = [*Callback.active, counter._callback]
    return options


def _is_distributed() -> bool:
    scheduler = get_scheduler(cls=Delayed)
    return str(getattr(scheduler, "__module__", "")).startswith("distributed")

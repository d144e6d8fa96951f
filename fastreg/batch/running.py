"""Sharing a batch's problems among threads, in pieces short enough for Ctrl-C to be heard."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastreg_kernels.batch import job as j
from fastreg_kernels.batch.job import Job, Machine, Shape
from fastreg_kernels.batch.lanes import UNROLL, Lanes, Plan, small_size
from fastreg_kernels.batch.rows import hand_over
from fastreg_kernels.engine.layout import round_up
from fastreg_kernels.engine.readers import BLOCK, DIGITS
from fastreg_kernels.engine.sweep import Pass
from fastreg_kernels.irls.scale import room
from fastreg_kernels.jit.target import WIDTH

from ..data.columns import Array, Columns
from ..engine.jobs import even_cuts, run_jobs
from ..engine.pool import thread_count
from ..engine.source import WORTH_A_THREAD, Source, Step, reader_of
from ..progress import Progress
from .problems import Problems

#: Floats in a thread's buffer. A larger problem is better served by all the threads.
_BUFFER = 1 << 18
#: Floats of data in a thread's lanes.
_LANE_ROOM = 1 << 19
#: Rough nanoseconds in a piece, and the rows that a problem's fixed costs are worth.
_PIECE, _OVERHEAD = 3e6, 60
_UNUSED = np.zeros(1, np.int64)

T = TypeVar("T")
#: Fits the problems from a first to a stop.
Worker = Callable[[int, int], None]


class Fitter:
    """A model with its options. Subclasses hold nothing that cannot be pickled."""

    names: tuple[str, ...]
    #: Whether the kernels can fit this model. If not, each problem goes to `single`.
    compiled = True
    #: Rough nanoseconds for each row and coefficient.
    cost = 1.0
    #: How many problems without missing values `single` can fit at once, as several responses.
    together = 1
    #: A part that is the fitter's own copy and is known to be sound, so that it needs no checks.
    trusted = ""

    def worker(self, problems: Problems, job: Job) -> Worker:
        """The kernel with a thread's own state."""
        raise NotImplementedError

    def single(self, problems: Problems, b: Any) -> Any:
        """Problem b, by the single fit's function."""
        raise NotImplementedError


class Request(NamedTuple):
    """What a run should write besides the estimates. See `fastreg_kernels.batch.job.Job.out`."""

    wanted: int = j.NOTHING_MORE
    step: Step | None = None
    planes: int = 1
    width: int = 1


class Outputs(NamedTuple):
    measures: Array
    coef: Array
    se: Array
    out: Array


def bundle(kind: Callable[..., T], *members: Any) -> T:
    """One of the kernels' named tuples. From Python, an array stands for each of its spans."""
    return kind(*members)


def run(problems: Problems, fitter: Fitter, request: Request, progress: Progress) -> Outputs:
    """Fit all that the kernels can. `progress` is not told of those that they hand over."""
    problems = problems.without(fitter.trusted)
    count, p, groups = problems.count, len(fitter.names), problems.groups
    capacity = min(problems.most_rows, max(_BUFFER // problems.columns, 256))
    shape = Shape(
        count=count,
        rows=-1 if groups else problems.rows,
        total=problems.total,
        blocks=len(problems.blocks),
        columns=problems.columns,
        weights=problems.first_column("weights"),
        capacity=capacity,
        stride=round_up(capacity, WIDTH) + WIDTH,
        wanted=request.wanted,
        planes=request.planes,
        width=request.width,
    )
    sizes = {j.ROOTS: (count, p, p), j.ROWS: (request.planes, problems.total, request.width)}
    outputs = Outputs(
        np.zeros((j.MEASURES, count)),
        np.empty((count, p)),
        np.empty((count, p)),
        np.full(sizes.get(request.wanted, 1), np.nan),
    )
    order, starts = (groups.order, groups.starts) if groups else (_UNUSED, _UNUSED)
    shared = shape, problems.table(), order, starts, *outputs
    step = request.step.job if request.step else Pass()
    scratch = room(capacity) + capacity * request.planes * request.width + p

    def new_worker() -> Callable[[int, int], int]:
        own = np.zeros(shape.stride * shape.columns), np.empty(shape.stride, np.int64)
        job = bundle(Job, *shared, step, *own, np.empty(scratch))
        fit = fitter.worker(problems, job) if fitter.compiled else partial(hand_over, job)
        fit(0, 0)  # to compile it

        def work(first: int, stop: int) -> int:
            fit(first, stop)
            return int(np.count_nonzero(outputs.measures[j.STATUS, first:stop] != j.HANDED_OVER))

        return work

    run_jobs(_cuts(problems, fitter.cost * (p + 1)), new_worker, progress)
    return outputs


def _cuts(problems: Problems, cost: float) -> list[int]:
    """Between pieces. For lanes, they lie at multiples of the vectors' width."""
    count = problems.count
    effort = (problems.total + _OVERHEAD * count) * cost
    pieces = 1 + int(max(effort / _PIECE, min(effort / WORTH_A_THREAD / 2, 4 * thread_count())))
    if problems.groups:
        ends = problems.starts + _OVERHEAD * np.arange(count + 1)
        return np.unique(np.searchsorted(ends, np.linspace(0, ends[-1], pieces + 1))).tolist()
    size = max(1, count // pieces)
    return even_cuts(count, round_up(size, WIDTH if suits_lanes(problems) else 1))


def buffer_parts(problems: Problems, job: Job) -> dict[str, Columns]:
    """The job's buffer, as the arguments of a single fit."""
    shape, parts, at = job.shape, {}, 0
    matrix: Any = job.buffer
    matrix = matrix.reshape(shape.columns, shape.stride).T[: shape.capacity]
    for name, part in problems.parts.items():
        parts[name], blocks = Columns(name, matrix[:, at : at + part.count]), []
        for _, count in part.blocks:
            blocks.append((matrix[:, at : at + count], count))
            at += count
        parts[name].blocks = tuple(blocks)
    return parts


def digits(problems: Problems) -> list[int]:
    """The precision of each block's own dtype, which the buffer hides."""
    return [reader_of(block.dtype)[1] for block, _ in problems.blocks]


def new_machine(source: Source, state: Array, precisions: list[int]) -> Machine:
    """`precisions` are the `digits` of the source's first blocks."""
    table = source.table()
    table[1 + DIGITS :: BLOCK][: len(precisions)] = precisions
    return bundle(Machine, source.layout, table, state, np.empty(source.layout.work_size))


def suits_lanes(problems: Problems) -> bool:
    return not problems.groups and problems.rows * WIDTH * problems.columns <= _LANE_ROOM


def lanes_for(
    problems: Problems, job: Job, p: int, first: int, columns: int, more: int = 0
) -> Lanes | None:
    """A thread's lanes, if they serve: `columns`, filled from the `first` on, and `more` floats."""
    size = round_up(problems.rows, UNROLL) * WIDTH
    stride = size + WIDTH
    floats = stride * columns + more
    if not suits_lanes(problems) or floats > 2 * _LANE_ROOM or job.shape.wanted != j.NOTHING_MORE:
        return None
    plan, checksums = Plan(p, first, size, stride), np.zeros(problems.columns * WIDTH, np.int64)
    ahead = np.zeros(2, np.int64)
    return bundle(Lanes, plan, _aligned(floats), _aligned(small_size(p)), checksums, ahead)


def _aligned(size: int) -> Array:
    """Zeros that start at a cache line."""
    floats = np.zeros(size + 8)
    return floats[-floats.ctypes.data % 64 // 8 :][:size]

"""Sharing a batch's problems among threads, in pieces short enough for Ctrl-C to be heard."""

import copy
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.batch import job as j
from fastreg_kernels.batch.job import Job, Machine, Shape
from fastreg_kernels.batch.outputs import record_room
from fastreg_kernels.batch.rows import hand_over, pick_sparse, picker
from fastreg_kernels.engine.layout import round_up
from fastreg_kernels.engine.readers import BLOCK, DIGITS
from fastreg_kernels.engine.sweep import Pass
from fastreg_kernels.irls.scale import room
from fastreg_kernels.jit.target import WIDTH

from ..data.columns import Array, Columns
from ..data.sparse import Sparse
from ..rows.base import Rows
from ..rows.memory import WORTH_A_THREAD, DataChangedError, reader_of
from ..rows.step import Step
from ..support.jobs import run_jobs
from ..support.pool import thread_count
from ..support.progress import Progress
from .lanes import LaneWorker, bundle
from .measures import Measures
from .problems import Problems

#: Floats in a thread's buffer. A larger problem is better served by all the threads.
_BUFFER = 1 << 18
#: Rough nanoseconds in a piece, and the rows that a problem's fixed costs are worth.
_PIECE, _OVERHEAD = 3e6, 60
_SLICES = 8
#: The share of a fit's cost that is left when its design has been factorised.
_SHARED_COST = 0.1
_UNUSED = np.zeros(1, np.int64)

#: Fits the problems from a first to a stop.
Worker = Callable[[int, int], None]


class Fitter:
    """A model with its options. Subclasses hold nothing that cannot be pickled."""

    names: tuple[str, ...]
    #: Whether the kernels can fit this model. If not, each problem goes to `single`.
    compiled = True
    #: The kind of covariance.
    cov = "classic"
    #: Rough nanoseconds for each row and coefficient.
    cost = 1.0
    #: Floats in a thread's buffer for groups, which a single fit would have to copy too.
    group_values = _BUFFER
    #: How many problems without missing values `single` can fit at once, as several responses.
    together = 1
    #: A part that is the fitter's own copy and is known to be sound, so that it needs no checks.
    trusted = ""
    #: Whether all problems have one design and one set of weights, for `shared_workers`.
    has_one_design = False

    def shared_workers(
        self, problems: Problems, request: "OutputSpec"
    ) -> Callable[[Job], Worker] | None:
        """What makes the kernel that each problem tries first, if work can be done once for all."""
        return None

    def lane_rows(self, problems: Problems, request: "OutputSpec") -> int:
        """The most rows of a problem that is first tried in a lane. Its neighbours have no say."""
        return 0

    def lane_worker(self, problems: Problems, job: Job, rows: int) -> LaneWorker:
        """The kernel for lanes of up to so many rows, with a thread's own state."""
        raise NotImplementedError

    def worker(self, problems: Problems, job: Job) -> Worker:
        """The same for the general loop, which takes what the lanes have left."""
        raise NotImplementedError

    def single(self, problems: Problems, b: Any) -> Any:
        """Problem b, by the single fit's function."""
        raise NotImplementedError


class OutputSpec(NamedTuple):
    """What a run should write besides the estimates. See `fastreg_kernels.batch.job.Job.out`."""

    wanted: int = j.NOTHING_MORE
    step: Step | None = None
    planes: int = 1
    width: int = 1

    @classmethod
    def of_rows(cls, step: Step | None, planes: int = 1, width: int = 1) -> "OutputSpec":
        """Ask for a row step's output, of shape (planes, the problems' rows end to end, width)."""
        return cls(j.ROWS, step, planes, width)


#: Asks for each problem's T, of shape (p, p), such that its covariance is `variance` × T Tᵀ.
COV_FACTORS = OutputSpec(j.COV_FACTOR)


class Outputs(NamedTuple):
    measures: Measures
    coef: Array
    se: Array
    out: Array


def run(problems: Problems, fitter: Fitter, request: OutputSpec, progress: Progress) -> Outputs:
    """Fit all that the kernels can. `progress` is not told of those that they hand over."""
    new_shared = fitter.shared_workers(problems, request) if fitter.has_one_design else None
    problems = problems.without(fitter.trusted) if fitter.trusted else problems
    count, p, groups = problems.count, len(fitter.names), problems.groups
    most_rows = problems.most_rows
    capacity = min(
        most_rows, max((fitter.group_values if groups else _BUFFER) // (problems.columns or 1), 256)
    )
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
        width=p if request.wanted == j.COV_FACTOR else request.width,
    )
    sizes = {j.COV_FACTOR: (count, p, p), j.ROWS: (request.planes, problems.total, request.width)}
    outputs = Outputs(
        Measures(count),
        np.empty((count, p)),
        np.empty((count, p)),
        np.empty(sizes.get(request.wanted, 1)),
    )
    order, starts = (groups.order, groups.starts) if groups else (_UNUSED, _UNUSED)
    shared = shape, _descriptors(problems), order, starts, outputs.measures.planes, *outputs[1:]
    step = request.step.job if request.step else Pass()
    scratch = room(capacity) + capacity * request.planes * request.width + record_room(p)
    lane_rows = min(fitter.lane_rows(problems, request), most_rows) if fitter.compiled else 0
    if not groups and lane_rows < most_rows:
        lane_rows = 0

    def new_general() -> Worker:
        own = np.zeros(shape.stride * shape.columns), np.zeros(shape.stride + 2, np.int64)
        job = bundle(Job, *shared, step, *own, np.empty(scratch))
        return fitter.worker(problems, job) if fitter.compiled else partial(hand_over, job)

    def new_worker() -> Callable[[int, int], int]:
        job, general = bundle(Job, *shared, step, *[_UNUSED] * 3), None
        together, lanes = new_shared and new_shared(job), None
        if lane_rows and not together:
            lanes = fitter.lane_worker(problems, job, lane_rows)

        def work(first: int, stop: int) -> int:
            nonlocal general, lanes
            codes = outputs.measures.status[first:stop]
            if together:
                together(first, stop)
                if codes.min() != j.PENDING:
                    return stop - first
            if lane_rows:
                lanes = lanes or fitter.lane_worker(problems, job, lane_rows)
                chosen = problems.up_to_size(first, stop, lane_rows)
                lanes(chosen[codes == j.PENDING] if together else chosen)
                if np.count_nonzero(codes) == stop - first:
                    return stop - first
            general = general or new_general()  # It is seldom needed, and slow to compile.
            # A hard problem may take a hundred times the usual steps, so listen for Ctrl-C.
            left = first + np.flatnonzero(codes == j.PENDING)
            for at, end in pairwise([*left[:: 1 + (stop - first) // slices].tolist(), stop]):
                general(at, end)
            return int(np.count_nonzero(codes != j.HANDED_OVER))

        if together:  # Compile what is sure to run.
            together(0, 0)
        elif lanes:
            lanes(_UNUSED[:0])
        else:
            general = new_general()
            general(0, 0)
        return work

    slices = _SLICES if fitter.cost > 1 else 1
    cost = fitter.cost * (p + 1) * (_SHARED_COST if new_shared else 1)
    cuts = _cuts(problems, cost, WIDTH if lane_rows == most_rows or new_shared else 1)
    run_jobs(cuts, new_worker, progress)
    return outputs


def _cuts(problems: Problems, cost: float, multiple: int) -> list[int]:
    """Between pieces, which have a `multiple` of some number of problems."""
    count = problems.count
    effort = (problems.total + _OVERHEAD * count) * cost
    if effort < 2 * WORTH_A_THREAD:
        return [0, count]
    pieces = 1 + int(max(effort / _PIECE, min(effort / WORTH_A_THREAD / 2, 4 * thread_count())))
    return problems.cuts(pieces, _OVERHEAD, multiple)


def run_quietly(problems: Problems, fitter: Fitter, request: OutputSpec) -> Outputs:
    """Call `run` with no progress bar."""
    with Progress(False, None, "") as bar:
        return run(problems, fitter, request, bar)


def rerun(
    problems: Problems, fitter: Fitter, request: OutputSpec, first: Measures
) -> tuple[Array, Array]:
    """Run a batch again for another output, and raise if its rows differ from the `first` time.

    Also return the problems that had estimates then, but that the kernels did not take now.
    """
    found = run_quietly(problems, fitter, request)
    if np.count_nonzero(found.measures.checksum != first.checksum):
        raise DataChangedError
    lost = (found.measures.status > j.UNCONVERGED) & (first.status <= j.UNCONVERGED)
    return found.out, lost.nonzero()[0]


def check_unchanged(
    problems: Problems, fitter: Fitter, first: Measures, b: int | None = None
) -> None:
    """Raise if the rows differ from those of the `first` run: all of them, or problem b's."""
    reader = copy.copy(fitter)
    problems = problems.without(reader.trusted) if reader.trusted else problems
    reader.compiled, reader.has_one_design, reader.trusted = False, False, ""
    found = run_quietly(problems if b is None else problems.only(b), reader, OutputSpec())
    if np.count_nonzero(found.measures.checksum != first.checksum[slice(None) if b is None else b]):
        raise DataChangedError


def _descriptors(problems: Problems) -> Array:
    """Return the integers that tell the kernels how to read each block: `Job.blocks`."""
    fields = []
    for block, count in problems.blocks:
        sparse = isinstance(block, Sparse)
        shape = (block.rows, block.width) if sparse else block.shape
        if shape not in problems.block_shapes(count):
            raise DataChangedError
        if sparse:
            fields += [pick_sparse.address, block.description.ctypes.data, 0, 0, 0, count, 0]
        else:
            *strides, packed = problems.strides(block)
            fields += [picker(block.dtype).address, block.ctypes.data, *strides, count, packed]
    return np.array(fields, np.int64)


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


def new_machine(source: Rows, state: Array, precisions: list[int]) -> Machine:
    """`precisions` are the `digits` of the source's first blocks."""
    table = source.table()
    table[1 + DIGITS :: BLOCK][: len(precisions)] = precisions
    return bundle(Machine, source.layout, table, state, np.empty(source.layout.work_size))

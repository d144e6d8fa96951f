"""Running a batch's problems through the kernels, on threads.

A problem tries the tiers in turn, until one of them gives it a status:

1. the lanes, where each lane of a SIMD vector holds one small problem (or, if all problems have
   one design, one response, and the design is factorised once);
2. the general loop, which copies a problem to a buffer and runs the single fit's solver on it;
3. the single fit's function, called from Python: see `fastreg.batch.status`.

Threads take the problems in pieces that are short enough for Ctrl-C to be heard.
"""

import copy
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, Self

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
from ..data.terms import Term
from ..rows.base import DataChangedError, Rows
from ..rows.memory import reader_of
from ..rows.schedule import WORTH_A_THREAD
from ..rows.step import Step
from ..support.jobs import run_jobs
from ..support.pool import thread_count
from ..support.progress import Progress
from .lanes import LaneWorker, bundle
from .lazy import map_blocks
from .measures import Measures, Status
from .problems import Problems

#: Floats in a thread's buffer. A larger problem is better served by all the threads.
_BUFFER = 1 << 18
#: Rough nanoseconds in a piece, and the rows that a problem's fixed costs are worth.
_PIECE, _OVERHEAD = 3e6, 60
#: The parts in which the general loop takes a piece of an iterative model's problems.
_SLICES = 8
#: The share of a fit's cost that is left when its design has been factorised.
_SHARED_COST = 0.1
_UNUSED = np.zeros(1, np.int64)
_NO_STEP = Pass()

#: Fits the problems from a first to a stop.
Worker = Callable[[int, int], None]


class Fitter:
    """A model with its options. Subclasses hold nothing that cannot be pickled."""

    names: tuple[str, ...]
    #: The terms of its formula, if it has one with a design.
    terms: tuple[Term, ...] = ()
    #: Whether the kernels can fit this model. If not, each problem goes to `single`.
    compiled = True
    #: The measures that a batch keeps of each single fit, besides its estimates and counts.
    members: tuple[str, ...] = ()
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
    #: The options that have a value for each problem. A curve's are its fixed parameters, by place.
    varying: Mapping[Any, Array] = {}

    def run(self, problems: Problems, progress: Progress) -> "Outputs":
        """Return the estimates of all the problems that the kernels can fit."""
        return run(problems, self, OutputSpec(), progress)

    def select(self, places: Array) -> Self:
        """Return the fitter of the problems with these numbers, which keep their own options."""
        other = copy.copy(self)
        other.varying = {name: values[places] for name, values in self.varying.items()}
        return other

    def shared_workers(
        self, problems: Problems, request: "OutputSpec"
    ) -> Callable[[Job], LaneWorker] | None:
        """Do any work that all problems share, and return what makes a thread's worker for it."""
        return None

    def lane_rows(self, problems: Problems, request: "OutputSpec") -> int:
        """Return the most rows that a problem may have in a lane, whatever the others have."""
        return 0

    def lane_worker(self, problems: Problems, job: Job, rows: int) -> LaneWorker:
        """Return the kernel for lanes of up to so many rows, with a thread's own state."""
        raise NotImplementedError

    def worker(self, problems: Problems, job: Job) -> Worker:
        """Return a thread's general loop, which takes what the lanes have left."""
        raise NotImplementedError

    def single(self, problems: Problems, b: Any) -> Any:
        """Fit problem b by the single fit's function."""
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
#: Asks for a sandwich's three planes of such squares: see `unreplicated_lanes.RESTING`.
SANDWICH_FACTORS = OutputSpec(j.COV_FACTOR, planes=3)


class Outputs(NamedTuple):
    """What a run writes. `out` is whatever its `OutputSpec` asked for."""

    measures: Measures
    coef: Array
    se: Array
    out: Array


def new_outputs(problems: Problems, p: int, request: OutputSpec) -> Outputs:
    """Return room for a run's outputs, with those of masked problems filled in."""
    count, measures = problems.count, Measures(problems.count)
    out = np.empty(
        (request.planes, problems.total, request.width) if request.wanted == j.ROWS else 1
    )
    if request.wanted == j.COV_FACTOR:  # A sandwich adds to its planes, and to few of the last.
        out = np.zeros((request.planes, count, p, p) if request.planes > 1 else (count, p, p))
    if problems.masked is not None:
        measures.status[problems.masked] = Status.MASKED
        if request.wanted == j.COV_FACTOR:
            out[..., problems.masked, :, :] = np.nan
        else:
            out[:] = np.nan
    return Outputs(measures, np.empty((count, p)), np.empty((count, p)), out)


def merged(
    problems: Problems, p: int, request: OutputSpec, blocks: Iterable[tuple[Array, Outputs]]
) -> Outputs:
    """Return a stack's outputs from those of its blocks, each with the numbers of its problems."""
    whole = new_outputs(problems, p, request)
    for places, (measures, coef, se, out) in blocks:
        whole.measures.planes[:, places] = measures.planes
        whole.coef[places], whole.se[places] = coef, se
        if request.wanted != j.NOTHING_MORE:
            by_problem = whole.out.reshape(request.planes, problems.count, -1)
            by_problem[:, places] = out.reshape(request.planes, len(places), -1)
    return whole


def run(problems: Problems, fitter: Fitter, request: OutputSpec, progress: Progress) -> Outputs:
    """Fit all that the kernels can. `progress` is not told of those that they hand over."""
    if not problems.count:
        return new_outputs(problems, len(fitter.names), request)
    if problems.is_lazy:
        blocks = map_blocks(partial(run_quietly, request=request), problems, fitter, progress)
        return merged(problems, len(fitter.names), request, blocks)
    batch = _Run(problems, fitter, request)
    cost = fitter.cost * (len(fitter.names) + 1) * (_SHARED_COST if batch.new_shared else 1)
    multiple = WIDTH if batch.lane_rows == problems.most_rows or batch.new_shared else 1
    cuts = _cuts(problems, cost, multiple)
    run_jobs(cuts, partial(batch.new_worker, len(cuts) > 2), progress)
    return batch.outputs


class _Run:
    """One run of a batch through the kernels: what its threads share."""

    def __init__(self, problems: Problems, fitter: Fitter, request: OutputSpec) -> None:
        self.new_shared = (
            fitter.shared_workers(problems, request) if fitter.has_one_design else None
        )
        problems = problems.without(fitter.trusted) if fitter.trusted else problems
        self.problems, self.fitter = problems, fitter
        count, p, most_rows = problems.count, len(fitter.names), problems.most_rows
        self.lane_rows = (
            min(fitter.lane_rows(problems, request), most_rows) if fitter.compiled else 0
        )
        if groups := problems.groups:
            rows, order, starts, buffer = -1, groups.order, groups.starts, fitter.group_values
        else:
            rows, order, starts, buffer = problems.rows, _UNUSED, _UNUSED, _BUFFER
            self.lane_rows *= self.lane_rows == rows
        capacity = min(most_rows, max(buffer // (problems.columns or 1), 256))
        self.shape = shape = Shape(
            count=count,
            rows=rows,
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
        measures, *arrays = self.outputs = new_outputs(problems, p, request)
        step = request.step.job if request.step else _NO_STEP
        #: The members of a `Job` that are the same for every thread.
        self.common = shape, _descriptors(problems), order, starts, measures.planes, *arrays, step
        self.row_floats = capacity * request.planes * request.width

    def new_general(self) -> Worker:
        """Return a thread's general loop, with a buffer for the rows of one problem."""
        shape, fitter = self.shape, self.fitter
        buffer, kept = np.zeros(shape.stride * shape.columns), np.zeros(shape.stride + 2, np.int64)
        scratch = np.empty(room(shape.capacity) + self.row_floats + record_room(len(fitter.names)))
        job = bundle(Job, *self.common, buffer, kept, scratch)
        return fitter.worker(self.problems, job) if fitter.compiled else partial(hand_over, job)

    def new_worker(self, load_first: bool) -> Callable[[int, int], int]:
        """Return what takes a piece through the tiers, and says how many problems it finished.

        `load_first` compiles the first tier now, before other threads start and where Ctrl-C can
        stop it. Later tiers are seldom needed, so they wait until they are.
        """
        problems, fitter, lane_rows = self.problems, self.fitter, self.lane_rows
        job = bundle(Job, *self.common, _UNUSED, _UNUSED, _UNUSED)
        shared, lanes, general = self.new_shared and self.new_shared(job), None, None
        if load_first and shared:
            shared(_UNUSED[:0])
        elif load_first and lane_rows:
            lanes = fitter.lane_worker(problems, job, lane_rows)
            lanes(_UNUSED[:0])
        elif load_first:
            general = self.new_general()
            general(0, 0)

        def work(first: int, stop: int) -> int:
            nonlocal general, lanes
            statuses = self.outputs.measures.status
            codes = statuses[first:stop]  # PENDING is 0.
            if shared:
                chosen = np.arange(first, stop)
                shared(chosen if problems.masked is None else chosen[codes == j.PENDING])
                if np.count_nonzero(codes) == stop - first:
                    return stop - first
            if lane_rows:
                lanes = lanes or fitter.lane_worker(problems, job, lane_rows)
                chosen = problems.up_to_size(first, stop, lane_rows)
                lanes(chosen[statuses[chosen] == j.PENDING] if np.count_nonzero(codes) else chosen)
                if np.count_nonzero(codes) == stop - first:
                    return stop - first
            general = general or self.new_general()
            # A hard problem may take a hundred times the usual steps, so listen for Ctrl-C.
            left = first + (codes == j.PENDING).nonzero()[0]
            every = 1 + (stop - first) // (_SLICES if fitter.cost > 1 else 1)
            for at, end in pairwise([*left[::every].tolist(), stop]):
                general(at, end)
            return int(np.count_nonzero(codes != j.HANDED_OVER))

        return work


def _cuts(problems: Problems, cost: float, multiple: int) -> list[int]:
    """Return the boundaries of the pieces, which have a `multiple` of some number of problems."""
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
    """Return the job's buffer as the arguments of a single fit."""
    shape, parts, at = job.shape, {}, 0
    matrix: Any = job.buffer
    matrix = matrix.reshape(shape.columns, shape.stride).T[: shape.capacity]
    for name, part in problems.parts.items():
        blocks = []
        for _, count in part.blocks:
            blocks.append((matrix[:, at : at + count], count))
            at += count
        parts[name] = Columns.from_blocks(name, shape.capacity, blocks)
    return parts


def digits(problems: Problems) -> list[int]:
    """Return the precision in bits of each block's own dtype, which the buffer hides."""
    return [reader_of(block.dtype)[1] for block, _ in problems.blocks]


def new_machine(rows: Rows, state: Array, precisions: list[int]) -> Machine:
    """Return a solver's arguments. `precisions` are the `digits` of the rows' first blocks."""
    descriptors = rows.block_descriptors()
    precisions = precisions[: descriptors[0]]  # A part that only marks missing labels has no block.
    descriptors[1 + DIGITS :: BLOCK][: len(precisions)] = precisions
    return bundle(Machine, rows.layout, descriptors, state, np.empty(rows.layout.work_size))

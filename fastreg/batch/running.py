"""Running a batch's problems through the kernels, on threads.

A problem tries the tiers in turn, until one of them gives it a status:

1. the lanes, where each lane of a SIMD vector holds one small problem (or, if all problems have
   one design, one response, and the design is factorised once);
2. the general loop, which copies a problem to a buffer and runs the single fit's solver on it;
3. the single fit's function, called from Python: see `fastreg.batch.status`.

Threads take the problems in pieces that are short enough for Ctrl-C to be heard.
"""

from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, Self

import numpy as np

from fastreg_kernels.batch import job as j
from fastreg_kernels.batch.job import Job, Machine, Shape
from fastreg_kernels.batch.outputs import record_room
from fastreg_kernels.batch.rows import address_of, hand_over, pick_sparse, picker
from fastreg_kernels.engine.layout import round_up
from fastreg_kernels.engine.readers import BLOCK, DIGITS
from fastreg_kernels.engine.sweep import Pass
from fastreg_kernels.irls.scale import room
from fastreg_kernels.jit import Compiled
from fastreg_kernels.jit.target import WIDTH

from ..data.columns import Array, Columns
from ..data.sparse import Sparse
from ..data.terms import Term
from ..rows.base import DataChangedError, Rows
from ..rows.buffers import bundle
from ..rows.descriptors import reader_of
from ..rows.schedule import count_jobs
from ..rows.step import Step
from ..support import jobs
from ..support.progress import Progress
from .lanes import UNUSED
from .lazy import map_blocks
from .measures import Measures, Status
from .problems import Problems

#: Floats in a thread's buffer. A larger problem is better served by all the threads.
_BUFFER = 1 << 18
#: The rows that a problem's fixed costs are worth.
_OVERHEAD = 60
#: The calls in which the general loop takes a piece of an iterative model's problems. A hard one
#: may take a hundred times the usual steps, and Ctrl-C is heard only between calls.
_SLICES = 8
#: The measures of more problems take over 32 MB, which the system zeroes only as they are used.
_MOST_UNZEROED = (1 << 22) // j.MEASURES
NO_PROBLEMS = np.empty(0, np.intp)
_NO_STEP = Pass()
NO_BAR = Progress(False, None, "")
_to_shape = lru_cache(64)(Shape)

#: Fits as many as it can of the problems whose numbers it is given, and leaves the rest PENDING.
Worker = Callable[[Array], None]


def calling(kernel: Compiled, job: Job, *own: Any) -> Worker:
    """Return the worker that runs a kernel, whose last arguments are its `own`."""
    kernel.load()  # now, before other threads start and where Ctrl-C can stop a compilation
    return lambda chosen: kernel(job, chosen, len(chosen), *own)


class Tier(NamedTuple):
    """One way of fitting problems in the kernels."""

    #: Makes a thread's worker.
    new_worker: Callable[[Job], Worker]
    #: Rough nanoseconds for each row and coefficient.
    cost: float = 1.0
    #: The most rows of a problem in a lane, or 0 if problems take turns in the job's buffer.
    lane_rows: int = 0
    #: Whether it calls `write_lanes` for every problem, so that no measures need be zeroed first.
    writes_all: bool = False


def in_lanes(
    problems: Problems, rows: int, new_worker: Callable[[Problems, int, Job], Worker], cost: float
) -> list[Tier]:
    """Return the tier for lanes that hold up to so many rows, if they can take any problem."""
    rows = min(rows, problems.most_rows)
    if rows < (1 if problems.groups else problems.rows):
        return []
    return [Tier(partial(new_worker, problems, rows), cost, rows)]


#: Checks the rows of each problem, and leaves it to the single fit.
HAND_OVER = Tier(partial(calling, hand_over))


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
    #: The options that have a value for each problem. A curve's are its fixed parameters, by place.
    varying: Mapping[Any, Array] = {}
    #: For each problem, what an earlier run had to search for: θ, a robust scale or an MM-estimate.
    known: Array | None = None

    def run(self, problems: Problems, progress: Progress) -> "Outputs":
        """Return the estimates of all the problems that the kernels can fit."""
        return run(problems, self, ESTIMATES, progress)

    def but(self, **changes: Any) -> Self:
        """Return a copy with other values of some attributes."""
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__, **changes)
        return other

    def select(self, places: Array) -> Self:
        """Return the fitter of the problems with these numbers, which keep their own options."""
        varying = {name: values[places] for name, values in self.varying.items()}
        return self.but(varying=varying, known=None if self.known is None else self.known[places])

    def tiers(self, problems: Problems, request: "OutputSpec") -> list[Tier]:
        """Return the ways in which the kernels try each problem, in order."""
        if not self.compiled:
            return [HAND_OVER]
        lanes = in_lanes(problems, self.lane_rows(problems, request), self.lane_worker, self.cost)
        return [*lanes, Tier(partial(self.worker, problems), self.cost)]

    def lane_rows(self, problems: Problems, request: "OutputSpec") -> int:
        """Return the most rows that a problem may have in a lane, whatever the others have."""
        raise NotImplementedError

    def lane_worker(self, problems: Problems, rows: int, job: Job) -> Worker:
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


#: Asks for nothing more.
ESTIMATES = OutputSpec()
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


def new_outputs(problems: Problems, p: int, request: OutputSpec, zeroed: bool = True) -> Outputs:
    """Return room for a run's outputs, with those of masked problems filled in."""
    count, measures = problems.count, Measures(problems.count, zeroed)
    rows = problems.total if request.wanted == j.ROWS else 0
    out = np.empty((request.planes, rows, request.width))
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


def run(
    problems: Problems, fitter: Fitter, request: OutputSpec, progress: Progress = NO_BAR
) -> Outputs:
    """Fit all that the kernels can. `progress` is not told of those that they hand over."""
    p = len(fitter.names)
    if not problems.count:
        return new_outputs(problems, p, request)
    if problems.is_lazy:
        blocks = map_blocks(partial(run, request=request), problems, fitter, progress)
        return merged(problems, p, request, blocks)
    tiers, problems = fitter.tiers(problems, request), problems.without(fitter.trusted)
    return run_tiers(problems, tiers, p, request, fitter.group_values, progress)


def run_tiers(
    problems: Problems,
    tiers: Sequence[Tier],
    p: int,
    request: OutputSpec,
    group_values: int = _BUFFER,
    progress: Progress = NO_BAR,
) -> Outputs:
    """Take problems in memory, each with p coefficients, through some tiers."""
    zeroed = (
        not tiers[0].writes_all or problems.masked is not None or problems.count > _MOST_UNZEROED
    )
    shape, groups = _shape(problems, p, request, group_values, zeroed), problems.groups
    measures, *arrays = outputs = new_outputs(problems, p, request, zeroed)
    order = (groups.order, groups.starts) if groups else (UNUSED, UNUSED)
    step, statuses = request.step.job if request.step else _NO_STEP, measures.status
    common = shape, _descriptors(problems), *order, measures.planes, *arrays, step

    def start(tier: Tier) -> Worker:
        own = (UNUSED,) * 3 if tier.lane_rows else _new_buffers(shape, p)
        return tier.new_worker(bundle(Job, *common, *own))

    def new_worker() -> jobs.Worker:
        workers = [start(tiers[0])]  # Later tiers are seldom needed, so they wait until they are.

        def work(first: int, stop: int) -> int:
            left, codes = np.arange(first, stop), statuses[first:stop]
            if problems.masked is not None:
                left = left[codes == j.PENDING]
            for i, (_, cost, lane_rows, _) in enumerate(tiers):
                if i == len(workers):
                    workers.append(start(tiers[i]))
                if lane_rows:
                    workers[i](problems.up_to_size(left, lane_rows))
                    if np.count_nonzero(codes.view(np.int64)) == len(codes):  # PENDING is 0.
                        return len(codes)
                else:
                    size = 1 + len(codes) // (_SLICES if cost > 1 else 1)
                    for at in range(0, len(left), size):
                        workers[i](left[at : at + size])
                if not len(left := left[statuses[left] == j.PENDING]):
                    break
            return int(np.count_nonzero(codes != j.HANDED_OVER))

        return work

    effort = (problems.total + _OVERHEAD * problems.count) * tiers[0].cost * (p + 1)
    cuts = [0, problems.count]
    if (pieces := count_jobs(effort)) > 1:
        multiple = WIDTH if tiers[0].lane_rows == problems.most_rows else 1
        cuts = problems.cuts(pieces, _OVERHEAD, multiple)
    jobs.run_jobs(cuts, new_worker, progress)
    return outputs


def _shape(
    problems: Problems, p: int, request: OutputSpec, group_values: int, zeroed: bool
) -> Shape:
    """Return the sizes that the kernels index by."""
    rows, buffer = (-1, group_values) if problems.groups else (problems.rows, _BUFFER)
    capacity = min(problems.most_rows, max(buffer // (problems.columns or 1), 256))
    stride = round_up(capacity, WIDTH) + WIDTH
    width = p if request.wanted == j.COV_FACTOR else request.width
    places = p - problems.first_columns.get("y", -1), problems.first_columns.get("weights", -1)
    sizes = problems.count, rows, problems.total, len(problems.blocks), problems.columns, *places
    return _to_shape(*sizes, capacity, stride, request.wanted, request.planes, width, zeroed)


def _new_buffers(shape: Shape, p: int) -> tuple[Array, ...]:
    """Return the members of a `Job` that are a thread's own.

    They are one block, since malloc would give several large ones back to the system at each call.
    """
    values, places = shape.stride * shape.columns, shape.stride + 3
    scratch = room(shape.capacity) + shape.capacity * shape.planes * shape.width + record_room(p)
    memory = np.empty(values + scratch + places)
    memory[-3:] = 0.0
    return memory[:values], memory[-places:].view(np.int64), memory[values:-places]


def rerun(
    problems: Problems, fitter: Fitter, request: OutputSpec, first: Measures
) -> tuple[Array, Array]:
    """Run a batch again for another output, and raise if its rows differ from the `first` time.

    Also return the problems that had estimates then, but that the kernels did not take now.
    """
    found = run(problems, fitter, request)
    if found.measures.checksum.tobytes() != first.checksum.tobytes():
        raise DataChangedError
    if found.measures.worst <= j.UNCONVERGED:
        return found.out, NO_PROBLEMS
    return found.out, np.flatnonzero(first.has_estimates & (found.measures.status > j.UNCONVERGED))


def check_unchanged(
    problems: Problems, fitter: Fitter, first: Measures, b: int | None = None
) -> None:
    """Raise if the rows differ from those of the `first` run: all of them, or problem b's."""
    problems, reader = problems.without(fitter.trusted), Fitter()
    reader.names, reader.compiled = fitter.names, False
    found = run(problems if b is None else problems.select(np.array([b])), reader, ESTIMATES)
    if np.count_nonzero(found.measures.checksum != first.checksum[slice(None) if b is None else b]):
        raise DataChangedError


def _descriptors(problems: Problems) -> "array[int]":
    """Return the integers that tell the kernels how to read each block: `Job.blocks`."""
    fields: list[int] = []
    for block, count in problems.blocks:
        if type(block) is not Sparse:
            fields += picker(block.dtype).address, address_of(block)
            fields += problems.geometry(block, count)
        elif (block.rows, block.width) == (problems.rows, count):
            fields += pick_sparse.address, address_of(block.description), 0, 0, 0, count, 0
        else:
            raise DataChangedError
    return array("q", fields)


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
    return [reader_of(block.dtype).digits for block, _ in problems.blocks]


def new_machine(rows: Rows, state: Array, precisions: list[int]) -> Machine:
    """Return a solver's arguments. `precisions` are the `digits` of the rows' first blocks."""
    descriptors = rows.block_descriptors()
    precisions = precisions[: descriptors[0]]  # A part that only marks missing labels has no block.
    descriptors[1 + DIGITS :: BLOCK][: len(precisions)] = precisions
    return bundle(Machine, rows.layout, descriptors, state, np.empty(rows.layout.work_size))

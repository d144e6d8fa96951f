"""What the kernels of a batch share: its shape, its outputs and a thread's workspace."""

from typing import NamedTuple

from ..engine.layout import Layout
from ..engine.readers import BLOCK
from ..engine.sweep import Pass, sweep
from ..engine.team import NEXT
from ..jit import Floats, Ints, Record, routine

# How a problem stands. Those up to UNCONVERGED have estimates, unless PENDING.
(
    PENDING,
    OK,
    ALIASED,
    UNCONVERGED,
    SEPARATED,
    NO_ROWS,
    INFINITE,
    NEGATIVE_WEIGHT,
    OUT_OF_RANGE,
    BAD_START,
    HANDED_OVER,  # to the single fit's function
) = range(11)

# The rows ("planes") of `Job.measures`, each with a value for every problem.
(
    STATUS,
    CHECKSUM,
    USED,
    DROPPED,
    RANK,
    STEPS,
    OBJECTIVE,  # the residual sum of squares, the deviance or a robust scale
    BASELINE,  # the explained sum of squares, or the null deviance
    VARIANCE,  # what makes R give the covariance
    CONSTANT,  # what the log-likelihood needs besides the objective
    MASS,  # the sum of the weights
    THETA,  # where it is estimated
    DF_TEST,  # the degrees of freedom of tests, or 0 if those are the residuals'
) = range(13)
MEASURES = 13

# What is wanted besides the measures, coefficients and standard errors.
NOTHING_MORE, COV_FACTOR, ROWS = range(3)


class Shape(Record):
    """The shape of a batch. Kernels index by it without checking."""

    count: int  # problems
    rows: int  # in each problem of a stack, or -1 for groups
    total: int  # rows in all the problems
    blocks: int
    columns: int  # that are read, in all the blocks
    first: int  # the number of the first in checksums, so that y's is the same as in a single fit
    weights: int  # which of them holds the weights, or -1
    capacity: int  # the most rows of a problem that is fitted here
    stride: int  # between the buffer's columns
    wanted: int
    planes: int  # that the row step writes
    width: int  # floats for a row in each or, for COV_FACTOR, the coefficients
    zeroed: int  # whether the measures begin as zeros. If not, the first tier writes them all.


class Job(NamedTuple):
    """A batch, as one thread sees it."""

    shape: Shape
    blocks: Ints  # see `rows`
    order: Ints  # the rows of all groups, group by group
    starts: Ints  # of each group in `order`
    measures: Floats
    coef: Floats
    se: Floats
    #: For COV_FACTOR, each R⁻¹ for the columns as given. For ROWS, one plane for each output of
    #: `row_step`, whose rows run through the problems in turn.
    out: Floats
    row_step: Pass
    # The thread's own.
    buffer: Floats  # the rows of one problem in float64, by columns
    #: The place of each of those in its problem. After `stride`, two zeros and a running checksum.
    kept: Ints
    scratch: Floats


class Points(NamedTuple):
    """Some values for each problem, `step` apart. That is 0 if all problems share them."""

    values: Floats
    step: int


class Machine(NamedTuple):
    """The arguments of a state machine's `run`. Its descriptors are those of the job's buffer."""

    layout: Layout
    descriptors: Ints
    state: Floats
    work: Floats


@routine
def run_pass(machine: Machine, step: Pass, rows: int, total: Floats) -> None:
    """Run one pass over the rows in the buffer, on this thread, and leave its result in `total`."""
    layout, descriptors, state, work = machine
    team = descriptors + (1 + BLOCK * descriptors[0])
    team[NEXT] = 0
    sweep(layout, descriptors, state, step, 0, rows, rows, total, team, work)


@routine
def noted(job: Job, b: int, measure: int) -> float:
    """Return one of problem b's measures."""
    return job.measures[measure * job.shape.count + b]


@routine
def note(job: Job, b: int, measure: int, value: float) -> None:
    """Record one of problem b's measures."""
    job.measures[measure * job.shape.count + b] = value

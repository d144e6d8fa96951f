"""A design that all problems share: see `fastreg_kernels.batch.shared_lanes`."""

from collections.abc import Callable

import numpy as np

from fastreg_kernels.batch import job as j
from fastreg_kernels.batch import shared_lanes as kernels
from fastreg_kernels.batch.job import Job
from fastreg_kernels.batch.lanes import CHECKSUMS, Lanes, Plan, small_size
from fastreg_kernels.batch.rows import FIELDS
from fastreg_kernels.engine.layout import round_up
from fastreg_kernels.jit.target import WIDTH
from fastreg_kernels.linear import rows as outputs

from ..data.columns import Array
from .lanes import aligned, bundle
from .problems import Problems
from .running import OutputSpec, Worker

#: Each thread holds a vector for each row.
_MOST_ROWS = 1 << 17
#: Past this n p², a single fit of many responses is the faster to factorise.
_MOST_WORK = 1 << 22


def suits(problems: Problems, request: OutputSpec, p: int) -> bool:
    """Whether these lanes can give what is asked for, if the design is shared."""
    if "offset" in problems.parts or problems.rows > min(_MOST_ROWS, _MOST_WORK // p**2):
        return False
    if request.step and "weights" not in problems.parts:
        return request.step.option in (outputs.FITTED, outputs.RESIDUALS)
    return request.wanted != j.ROWS


def factorise(
    problems: Problems, intercept: bool, tolerances: Array, reads_design: bool
) -> Callable[[Job], Worker] | None:
    """What makes each thread's worker. Unless it `reads_design`, the job has no X to check."""
    rows, x, weights = problems.rows, problems.parts["X"], problems.parts.get("weights")
    p, stride = intercept + x.count, round_up(rows, WIDTH) + WIDTH
    q = aligned((p + bool(weights)) * stride).reshape(-1, stride)
    q[:intercept, :rows], q[intercept:p, :rows] = 1, x.blocks[0][0][0].T
    if weights:
        q[p, :rows] = weights.blocks[0][0][0, :, 0]
    places = FIELDS * reads_design, x.count * reads_design
    design = bundle(kernels.Design, q, np.zeros(kernels.FACTS, np.int64), bool(weights), *places)
    plan, small = Plan(p, intercept, stride, intercept), np.zeros(small_size(p))
    factors = bundle(Lanes, plan, q, q, small, design.facts, design.facts)
    if not kernels.factorise_design(factors, design, rows, np.zeros(2 * p)):
        return None

    def new_worker(job: Job) -> Worker:
        size = stride * WIDTH
        memory, notes = aligned(len(small) + 2 * size, np.empty), np.zeros(CHECKSUMS, np.int64)
        memory[2 * size :] = small
        own = bundle(Lanes, plan, memory[:size], memory[size:], memory[2 * size :], notes, notes)
        return lambda first, stop: kernels.fit_shared_lanes(
            job, first, stop, own, tolerances, design
        )

    return new_worker

"""The general loop for least squares, which fits one problem after another."""

import math
from typing import NamedTuple

from ..engine import layout as parts
from ..engine.sweep import Pass
from ..engine.vectors import copy
from ..jit import Floats, Ints, kernel, routine
from ..linear import solver
from ..linear.factor import DONE, EQUILIBRATE, GRADIENT, NEGLIGIBLE
from . import job as j
from .job import Job, Machine, note, run_pass
from .outputs import mean_square, record, rows_used, write_rows
from .rows import load
from .sandwiches import LoopSandwich, load_for, run_sandwich


class LinearPasses(NamedTuple):
    """The passes that the least-squares solver may ask for."""

    centre: Pass
    qr: Pass
    gradient: Pass


@routine
def least_squares(job: Job, b: int, machine: Machine, passes: LinearPasses, rows: int) -> bool:
    """Fit rows that `load_for` has found finite and moderate. Return whether that succeeded."""
    (layout, descriptors, state, work), (centre, qr, gradient) = machine, passes
    options = solver.ALIAS
    stage = solver.run(layout, descriptors, state, rows, options, centre, qr, gradient, work)
    if not rows_used(layout, state):
        note(job, b, j.STATUS, j.NO_ROWS)
        return False
    if stage == EQUILIBRATE:  # So a column is all zeros.
        state[parts.EQUILIBRATED] = 1
        stage = solver.advance(layout, state, work, stage, options)
    while stage <= GRADIENT:
        if stage == GRADIENT:
            run_pass(machine, gradient, rows, state + layout.gradient)
        else:
            run_pass(machine, qr, rows, state + layout.factor)
        stage = solver.advance(layout, state, work, stage, options)
    return stage == DONE


@kernel
def fit_linear(
    job: Job,
    chosen: Ints,
    count: int,
    machine: Machine,
    passes: LinearPasses,
    sandwich: LoopSandwich,
) -> None:
    """Fit least squares to each `chosen` problem."""
    layout, state = machine.layout, machine.state
    p, r = layout.p, state + layout.factor
    for number in range(count):
        b = chosen[number]
        rows = load_for(job, b, sandwich)
        if not (rows and least_squares(job, b, machine, passes, rows)):
            continue
        rss, explained, zero = state[layout.rss], 0.0, (NEGLIGIBLE * state[layout.length + p]) ** 2
        for i in range(layout.intercept, p):
            explained += r[i * layout.columns + p] ** 2
        if (rss <= zero) | math.isnan(mean_square(layout, state, rss)):
            rss = 0.0
        note(job, b, j.OBJECTIVE, rss)
        note(job, b, j.BASELINE, explained if explained > zero else 0.0)
        note(job, b, j.CONSTANT, r[layout.counts + parts.LOG_WEIGHTS])
        record(job, b, layout, state, state + layout.coef, 1, mean_square(layout, state, rss), True)
        write_rows(job, b, machine, rows)
        if sandwich.address:
            run_sandwich(sandwich.address, job, b, machine, rows, sandwich)


@kernel
def solve_states(
    job: Job, chosen: Ints, count: int, machine: Machine, passes: LinearPasses, states: Floats
) -> None:
    """Write the state of each `chosen` problem, for its null space. Those that have one are OK."""
    size = machine.layout.state_size
    for i in range(count):
        b = chosen[i]
        rows = load(job, b)
        if rows and least_squares(job, b, machine, passes, rows):
            copy(size, states + i * size, machine.state)
            note(job, b, j.STATUS, j.OK)

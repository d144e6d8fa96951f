"""The general loop for least squares, which fits one problem after another."""

import math
from typing import NamedTuple

from ..engine import layout as parts
from ..engine import readers
from ..engine.layout import Layout
from ..engine.readers import BLOCK
from ..engine.sweep import Pass
from ..engine.team import CHECKSUM
from ..engine.vectors import copy
from ..jit import Floats, Ints, kernel, routine
from ..linear import solver
from ..linear.factor import DONE, EQUILIBRATE, GRADIENT, NEGLIGIBLE
from . import job as j
from .job import Job, Machine, note, run_pass
from .outputs import mean_square, record, rows_used, write_rows
from .rows import ADDRESS, FIELDS, MODERATE, PROBLEM_STRIDE, load, note_checksum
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


@routine
def _report(job: Job, b: int, layout: Layout, state: Floats) -> None:
    """Write problem b's measures and estimates from a finished state."""
    p, r = layout.p, state + layout.factor
    rss, explained, zero = state[layout.rss], 0.0, (NEGLIGIBLE * state[layout.length + p]) ** 2
    for i in range(layout.intercept, p):
        explained += r[i * layout.columns + p] ** 2
    if (rss <= zero) | math.isnan(mean_square(layout, state, rss)):
        rss = 0.0
    note(job, b, j.OBJECTIVE, rss)
    note(job, b, j.BASELINE, explained if explained > zero else 0.0)
    note(job, b, j.CONSTANT, r[layout.counts + parts.LOG_WEIGHTS])
    record(job, b, layout, state, state + layout.coef, 1, mean_square(layout, state, rss), True)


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
    for number in range(count):
        b = chosen[number]
        rows = load_for(job, b, sandwich)
        if rows and least_squares(job, b, machine, passes, rows):
            _report(job, b, machine.layout, machine.state)
            write_rows(job, b, machine, rows)
            if sandwich.address:
                run_sandwich(sandwich.address, job, b, machine, rows, sandwich)


@kernel
def fit_in_place(
    job: Job, chosen: Ints, count: int, machine: Machine, passes: LinearPasses
) -> None:
    """Fit problems of a stack where they lie, until one has a value that `load` must look into.

    The machine's descriptors are those of any one problem, which has only X and y.
    """
    (layout, descriptors, state, work), (centre, qr, gradient) = machine, passes
    rows, team = job.shape.rows, descriptors + (1 + BLOCK * job.shape.blocks)
    for number in range(count):
        b = chosen[number]
        for i in range(job.shape.blocks):
            block = job.blocks + i * FIELDS
            descriptors[1 + BLOCK * i + readers.ADDRESS] = (
                block[ADDRESS] + b * block[PROBLEM_STRIDE]
            )
        stage = solver.run(
            layout, descriptors, state, rows, solver.ALIAS, centre, qr, gradient, work
        )
        is_plain = stage == DONE
        for c in range(layout.p + 1):
            is_plain &= rows / MODERATE < state[layout.length + c] < MODERATE
        if not is_plain:
            return
        note_checksum(job, b, team[CHECKSUM])
        _report(job, b, layout, state)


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

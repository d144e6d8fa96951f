"""The null spaces of a batch's rank-deficient problems, found by factorising those once more."""

import copy
from functools import partial
from typing import NamedTuple

import numpy as np

from fastreg_kernels.batch import job as j
from fastreg_kernels.batch.job import Job
from fastreg_kernels.batch.linear import solve_states

from ...data.columns import Array
from ...inference.estimability import factor_columns, lost_columns
from ...rows.memory import MemoryRows
from ...solvers.null_space import NullSpace, from_states
from ...solvers.solution import least_squares
from ..lazy import map_blocks
from ..problems import Problems
from ..running import ESTIMATES, Tier, Worker, run_tiers
from .design import DesignFitter, linear_machine


class NullSpaces(NamedTuple):
    """The null spaces of a batch. Problems with the same design share one."""

    spaces: NullSpace
    #: For each problem, its place along the leading axis of `spaces`, or −1 if it has full rank.
    places: Array


def find_null_spaces(
    problems: Problems, model: DesignFitter, aliased: Array, complete: Array
) -> NullSpaces:
    """Find the null space of each problem that has an aliased column.

    `aliased` has a row for each problem, and `complete` tells which have no missing value.
    """
    deficient = aliased.any(axis=1)
    # The problem that stands for each: itself, or the first of those with the same design.
    stand_ins = np.arange(problems.count)
    if problems.differ_only_in("y", "offset"):
        stand_ins[deficient & complete] = (deficient & complete).argmax()
    stands_in = deficient & (stand_ins == np.arange(problems.count))
    task = partial(_factorise, lost=_lost_columns(problems, model, aliased[stands_in]))
    problems = copy.copy(problems)
    problems.masked = ~stands_in
    if problems.is_lazy:
        blocks = map_blocks(task, problems, model)
        found = [(places[own], space) for places, pairs in blocks for own, space in pairs]
    else:
        found = task(problems, model)
    numbers, spaces = zip(*found, strict=True)
    places = np.full(problems.count, -1)
    places[np.concatenate(numbers)] = np.arange(np.count_nonzero(stands_in))
    members = (np.ascontiguousarray(np.concatenate(own)) for own in zip(*spaces, strict=True))
    return NullSpaces(NullSpace(*members), places[stand_ins])


def _factorise(
    problems: Problems, model: DesignFitter, lost: Array | bool
) -> list[tuple[Array, NullSpace]]:
    """Return the null spaces of the problems that are not masked, with their numbers."""
    left, found = np.flatnonzero(np.logical_not(problems.masked)), []  # type: ignore[arg-type]

    def new_worker(job: Job) -> Worker:
        machine, passes = linear_machine(problems, model.buffer_rows(problems, job))
        solve_states.load()

        def work(chosen: Array) -> None:
            states = np.empty((len(chosen), machine.layout.state_size))
            solve_states(job, chosen, len(chosen), machine, passes, states)
            if (solved := np.asarray(job.measures)[j.STATUS, chosen] == j.OK).any():
                own = states if solved.all() else states[solved]
                found.append((chosen[solved], from_states(machine.layout, own, lost)))

        return work

    if model.fits_kernels:
        tiers, p = [Tier(new_worker)], len(model.names)
        measures = run_tiers(problems, tiers, p, ESTIMATES, model.group_values).measures
        left = left[measures.status[left] != j.OK]
    for b in left.tolist():  # These are too large or too extreme for the kernels.
        parts = problems.one(b)
        y, weights, offset = (parts.get(name) for name in ("y", "weights", "offset"))
        solution = least_squares(MemoryRows(parts["X"], y, weights, offset, model.intercept, True))
        found.append((np.array([b]), from_states(solution.layout, solution.state[None], lost)))
    return found


def _lost_columns(problems: Problems, model: DesignFitter, aliased: Array) -> Array | bool:
    """Mark the factors' columns that the whole table does not alias: see `lost_columns`."""
    x = problems.design
    if x.spec is None:
        return False
    dummies = factor_columns(x.spec)
    # What the whole table aliases, every group does. So it seldom needs factorising.
    return lost_columns(x, model.intercept) if (dummies & aliased.all(axis=0)).any() else dummies

"""The least-squares states of chosen problems, from which their null spaces are found."""

from ..engine.vectors import copy
from ..jit import Floats, Ints, kernel
from . import job as j
from .job import Job, Machine, note
from .linear import LinearPasses, least_squares
from .rows import load


@kernel
def solve_states(
    job: Job, chosen: Ints, count: int, machine: Machine, passes: LinearPasses, states: Floats
) -> None:
    """Write a state for each chosen problem in turn, and mark those that have one as OK."""
    size = machine.layout.state_size
    for i in range(count):
        b = chosen[i]
        rows = load(job, b)
        if rows and least_squares(job, b, machine, passes, rows):
            copy(size, states + i * size, machine.state)
            note(job, b, j.STATUS, j.OK)

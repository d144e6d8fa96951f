"""Robust covariances for the general loops, which move a finished fit into a lane to find them."""

import math
from typing import NamedTuple

from ..engine.layout import CONDITION
from ..engine.sweep import Pass, clear
from ..jit import indirect, routine
from ..jit.target import WIDTH
from . import job as j
from . import lanes as v
from .job import Job, Machine, note, noted, run_pass
from .lane_groups import LaneSandwich
from .lane_results import part_floats
from .lane_rows import read_lanes
from .lanes import Lanes
from .outputs import invert_factor
from .rows import first_row, load
from .sandwich_lanes import use_sandwich
from .unreplicated_lanes import inverse_floats

#: Past this condition, the rows must be whitened in twice the precision, as a single fit can.
_ILL_CONDITIONED = 1e6


class LoopSandwich(NamedTuple):
    """What a general loop needs for a robust covariance."""

    address: int  # of `replace_errors`, or 0 for the classic covariance
    capacity: int  # the most rows that the lanes hold
    scores: Pass  # writes the weighted residuals, and then the whitened rows
    lanes: Lanes
    sandwich: LaneSandwich


@routine
def load_for(job: Job, b: int, own: LoopSandwich) -> int:
    """Do `load`, but hand over a problem that is too large for its covariance to be found here."""
    rows = load(job, b)
    return 0 if own.address and first_row(job, b + 1) - first_row(job, b) > own.capacity else rows


@routine
def _fill_lane(job: Job, b: int, machine: Machine, rows: int, own: LoopSandwich) -> None:
    """Put a recorded fit in the first lane, with its whitened rows as Q and R⁻¹ as U⁻¹."""
    lanes, values = own.lanes, own.sandwich.sums
    p, stride, small = lanes.plan.p, lanes.plan.stride, lanes.small
    own.sandwich.groups[0] = b
    read_lanes(job, lanes, own.sandwich.groups, 1, 0)
    run_pass(machine, own.scores, rows, values)
    for c in range(p + 1):
        x = lanes.data + c * stride
        clear(x, lanes.notes[v.SIZE])
        for i in range(rows):
            x[job.kept[i] * WIDTH] = values[rows + i * p + c if c < p else i]
    across = invert_factor(job, machine.layout, machine.state)
    for c in range(p):
        spread = 0.0
        for k in range(p):
            inverse_floats(lanes, c)[k * WIDTH] = entry = job.scratch[k * across + c]
            spread += entry * entry
            if job.shape.wanted == j.COV_FACTOR:
                job.out[(b * p + c) * p + k] = entry
        part_floats(lanes, v.SPREAD)[c * WIDTH] = spread
        part_floats(lanes, v.SQUARE)[c * WIDTH] = part_floats(lanes, v.INVERSE)[c * WIDTH] = 1.0
        has_df = noted(job, b, j.USED) > noted(job, b, j.RANK)
        part_floats(lanes, v.ERRORS)[c * WIDTH] = job.se[b * p + c] if has_df else math.nan
    for measure in (j.RANK, j.VARIANCE):
        small[measure * WIDTH] = noted(job, b, measure)
    small[v.GOOD * WIDTH] = 1.0


@routine
def replace_errors(job: Job, b: int, machine: Machine, rows: int, own: LoopSandwich) -> None:
    """Give a recorded fit the sandwich's standard errors or COV_FACTOR, or else hand it over."""
    lanes, p, status = own.lanes, own.lanes.plan.p, noted(job, b, j.STATUS)
    note(job, b, j.STATUS, j.HANDED_OVER)
    if machine.state[CONDITION] > _ILL_CONDITIONED:
        return
    _fill_lane(job, b, machine, rows, own)
    use_sandwich(job, lanes, own.sandwich)
    if lanes.small[v.GOOD * WIDTH]:
        note(job, b, j.STATUS, max(status, lanes.small[j.STATUS * WIDTH]))
        note(job, b, j.DF_TEST, lanes.small[j.DF_TEST * WIDTH])
        for c in range(p):
            job.se[b * p + c] = part_floats(lanes, v.ERRORS)[c * WIDTH]


@indirect
def run_sandwich(
    address: int, job: Job, b: int, machine: Machine, rows: int, own: LoopSandwich
) -> None:
    """Call `replace_errors`."""

"""How a pass over rows in memory is split into tasks, and how threads share them.

The split depends on the shape of the problem alone, and never on the number of threads. Totals are
merged in a fixed order, so results have the same bits on every machine of one vector width.
"""

import math
import threading
from typing import Any

import numpy as np

from fastreg_kernels.engine import team as counters
from fastreg_kernels.engine.gram import gram_gates
from fastreg_kernels.engine.householder import gates
from fastreg_kernels.engine.layout import ROW_BLOCK, Layout, round_up
from fastreg_kernels.engine.sweep import Pass, sweep

from ..data.columns import Array
from ..support.pool import share, thread_count
from .step import Step

#: Rough nanoseconds of work that repay waking a thread.
WORTH_A_THREAD = 8e4
#: A pass over fewer rows is not worth planning, unless it is long enough for threads.
FEW_ROWS = 512
#: With more columns, threads share one R in a pipeline. Below, merging costs less than waiting.
PIPELINE_COLUMNS = 192
#: Rough nanoseconds of work that are too long to be deaf to Ctrl-C.
_LENGTHY = 5e6
#: The most floats in the totals of all tasks, and in one block of a streamed output.
_TOTAL_FLOATS, _BLOCK_FLOATS = 1 << 20, 1 << 19
#: The fewest rows in a task whose total must be merged, and the most tasks that have no total.
_LEAST_TASK_ROWS, _MOST_MAP_TASKS = 1024, 256


def split_reduce(layout: Layout, step: Step, rows: int) -> tuple[int, int]:
    """Return the number of totals that a reduction needs room for, and the rows in each task."""
    period = layout.height + step.job.skip
    if step.pipelined:
        return 1, period
    if rows < 2 * _LEAST_TASK_ROWS or not step.merge or 2 * step.size > _TOTAL_FLOATS:
        return 1, rows
    # The cost of merging grows with the number of tasks, and that of waiting for the last falls.
    balanced = math.sqrt(rows * layout.columns / step.size / step.every) / 2
    most = min(rows // _LEAST_TASK_ROWS, _TOTAL_FLOATS // step.size)
    tasks = int(max(1, min(2 ** round(math.log2(balanced)), most)))
    return tasks, round_up(_rows_each(rows, tasks), period if step.every > 1 else 1)


def split_map(step: Step, rows: int) -> int:
    """Return the rows in each task of a pass that writes outputs for each row."""
    if step.task_rows:
        return step.task_rows
    spare = int(rows * step.cost / WORTH_A_THREAD)
    return _rows_each(rows, min(_MOST_MAP_TASKS, 1 + spare)) if spare else rows or 1


def block_rows(layout: Layout, width: int) -> int:
    """Return the rows in one block of an output that has `width` floats for each row."""
    return round_up(max(_BLOCK_FLOATS // width, 4 * layout.p), ROW_BLOCK)


def _rows_each(rows: int, tasks: int) -> int:
    return round_up(max(1, -(-rows // tasks)), ROW_BLOCK)


def run_tasks(
    layout: Layout, descriptors: Array, state: Array, step: Step, job: Pass,
    start: int, stop: int, task_rows: int, totals: Array,
) -> int:  # fmt: skip
    """Sweep the rows from `start` to `stop`, on threads if that pays, and return their checksum."""
    tasks, effort = -((start - stop) // task_rows), (stop - start) * step.cost / step.every
    count = max(gates(layout), gram_gates(layout)) if step.pipelined else tasks
    team = np.zeros(counters.COUNTERS + count, np.int64)
    shared = layout, descriptors, state, job, start, stop, task_rows, totals, team
    if effort < 2 * WORTH_A_THREAD:
        sweep(*shared, np.empty(layout.work_size))
    else:
        _sweep_together(shared, min(tasks, int(effort / WORTH_A_THREAD)), effort)
    return team.item(counters.CHECKSUM)


def _sweep_together(shared: tuple[Any, ...], count: int, effort: float) -> None:
    """Sweep on up to `count` threads. `shared` has all of `sweep`'s arguments but the workspace."""
    layout, team = shared[0], shared[-1]

    def task() -> None:
        sweep(*shared, np.empty(layout.work_size))

    def cancel() -> None:
        team[counters.CANCELLED] = 1

    # Only the main thread hears Ctrl-C. Others, such as Dask's, would just queue for the pool.
    lengthy = effort > _LENGTHY and threading.current_thread() is threading.main_thread()
    if count > 1 or lengthy:
        sweep.load()  # here, where Ctrl-C can stop a compilation
        share(task, cancel, min(count, thread_count()), lengthy)
    else:
        task()

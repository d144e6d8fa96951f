"""How a pass over rows in memory is split into tasks, and how threads share them.

The split depends on the shape of the problem alone, and never on the number of threads. Totals are
merged in a fixed order, so results have the same bits on every machine of one vector width.
"""

import math
import threading
from typing import Any

import numpy as np

from fastreg_kernels.engine import team as counters
from fastreg_kernels.engine.gram import MOST_COPIES, gram_gates
from fastreg_kernels.engine.householder import gates
from fastreg_kernels.engine.layout import EXTRA, ROW_BLOCK, Layout, round_up
from fastreg_kernels.engine.sweep import Pass, sweep
from fastreg_kernels.jit import Compiled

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
_LENGTHY = 2e7
#: The most floats in all totals of a short pass, and in one block of a streamed output.
_TOTAL_FLOATS, _BLOCK_FLOATS = 1 << 20, 1 << 19
#: A pass has a task for each of this many cores, if each reads this many times its total's size.
_CORES, _LEAST_RATIO = 64, 24
#: Rows for each column that repay another copy of a Gram matrix, and the floats in all its copies.
_ROWS_FOR_COPY, _COPIED_FLOATS = 5, 1 << 21
#: The fewest rows in a task whose total must be merged, and the most tasks that have no total.
_LEAST_TASK_ROWS, _MOST_MAP_TASKS = 1024, 256
#: The fewest values that a task with its own table should read. Past `_FEW_TASKS`, four times that.
LEAST_VALUES, _FEW_TASKS = 1 << 16, 16
#: The multiplications in a task of whole groups, and the most floats in all those tasks' tables.
_TASK_PRODUCTS, _ALL_TABLES = 1 << 20, 1 << 23
#: So many short responses repay the Python of a fit of their own.
_BLOCK_RESPONSES = 2048
#: The fewest responses of one fit that repay a shared design, and its greatest n p².
_LEAST_RESPONSES, _LONGEST_SHARED_WORK = 1024, 1 << 28
#: For a batch: the most rows of a shared design, as each thread holds a vector for each, and the
#: n p² past which a single fit of many responses is the faster to factorise.
_MOST_SHARED_ROWS, _MOST_SHARED_WORK = 1 << 17, 1 << 22
#: Rough nanoseconds for each row and coefficient of a response whose design has been factorised.
SHARED_COST = 0.1
#: Rough nanoseconds in a job of independent fits, between which Ctrl-C is heard.
_JOB = 3e6
#: The same for a scan's job, whose columns share much of their work.
_LONGEST_JOB = 2e8
#: The most multiplications and windows in a rolling fit's job.
_WINDOW_PRODUCTS, _MOST_WINDOWS = 1 << 27, 1 << 16
#: Between these numbers of values, threads take a resample each. Below, Python's lock would hold
#: them up. Above, they share each refit, which saves memory and leaves the caller to hear Ctrl-C.
RESAMPLE_EACH = range(100_000, 2_000_000)


def split_reduce(layout: Layout, step: Step, rows: int) -> tuple[int, int]:
    """Return the number of totals that a reduction needs room for, and the rows in each task."""
    period = layout.height + step.job.skip
    if step.pipelined:
        return 1, min(step.task_rows or period, period)  # A task is one tile.
    if step.task_rows:
        return -(-rows // step.task_rows), step.task_rows
    if rows < 2 * _LEAST_TASK_ROWS or not step.merge or 2 * step.size > _TOTAL_FLOATS:
        return 1, rows
    # The cost of merging grows with the number of tasks, and that of waiting for the last falls.
    read = rows / step.every
    width = layout.notes // layout.stride - EXTRA  # with the spare columns, as for sparse entries
    ratio = read * width / step.size  # of the data to a total
    affordable = min(ratio / _LEAST_RATIO, read * step.cost / WORTH_A_THREAD)
    balanced = min(2 ** round(math.log2(math.sqrt(ratio) / 2)), _TOTAL_FLOATS // step.size)
    shared = 2 ** math.floor(math.log2(max(1, min(affordable, _CORES))))
    tasks = int(min(max(balanced, shared), rows // _LEAST_TASK_ROWS))
    return tasks, round_up(_rows_each(rows, tasks), period if step.every > 1 else 1)


def count_tasks(values: int, table: int = 0, ratio: int = 8) -> int:
    """Return the tasks for a pass over some values, if each sums them into its own large `table`.

    Each reads `ratio` times the size of its table, unless there are only two. It is a power of two.
    """
    affordable = max(values // (ratio * table + 1), 1 + (values >= 2 * table))
    worthwhile = min(values // LEAST_VALUES, max(_FEW_TASKS, values // (4 * LEAST_VALUES)))
    return 1 << max(min(affordable, worthwhile, _CORES), 1).bit_length() - 1


def table_rows(rows: int, width: int, table: int, ratio: int = 8) -> int:
    """Return the rows in each of `count_tasks`' tasks, for rows of `width` values."""
    return _rows_each(rows, count_tasks(rows * width, table, ratio))


def split_groups(starts: Array, products: float, table: int) -> list[int]:
    """Return the cuts between tasks of whole groups, whose rows each add products to a `table`."""
    rows, groups = starts.item(-1), len(starts) - 1
    tasks = min(int(rows * products / _TASK_PRODUCTS), _ALL_TABLES // table, groups)
    inner = starts.searchsorted(rows * np.arange(1, tasks) // tasks).tolist() if tasks > 1 else []
    return [0, *inner, groups]


def level_runs(rows: int, levels: int = 0) -> list[slice]:
    """Return the runs of rows for tasks that each have their own sums for so many levels."""
    if rows < LEAST_VALUES:
        return [slice(0, rows)]
    size = _rows_each(rows, count_tasks(2 * rows, levels, 64))
    return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]


def repays_threads(values: int) -> bool:
    """Return whether a few pieces of work, on so many values each, should be done side by side."""
    return 2 * values >= LEAST_VALUES


def repays_sharing(rows: int, p: int) -> bool:
    """Return whether a design is small enough to be factorised once, on one thread, for lanes."""
    return rows <= min(_MOST_SHARED_ROWS, _MOST_SHARED_WORK // p**2)


def shares_responses(layout: Layout, rows: int) -> bool:
    """Return whether threads should share out a fit's responses, and not its rows."""
    return layout.k >= max(_LEAST_RESPONSES, rows, 16 * layout.p) and (
        rows * layout.p**2 <= _LONGEST_SHARED_WORK
    )


def responses_in_job(layout: Layout, rows: int, multiple: int) -> int:
    """Return how many responses on a shared design a thread takes at a time: a `multiple`."""
    jobs = count_jobs(layout.k * (rows + 100) * (layout.p + 1) * SHARED_COST)
    return round_up(-(-layout.k // jobs), multiple)


def responses_in_fit(layout: Layout, rows: int, count: int) -> int:
    """Return how many of `count` responses go in each ordinary fit, which factorises X again."""
    most = max(min(_BLOCK_RESPONSES, _BLOCK_FLOATS // 4 // rows), 8 * layout.p)
    return -(-count // (1 if 2 * count < most else round_up(-(-count // most), 2)))


def count_jobs(effort: float) -> int:
    """Return the jobs for independent fits, such as a batch's, of so many rough nanoseconds.

    No result depends on this split, so it may give each thread as many jobs as the others.
    """
    if effort < 2 * WORTH_A_THREAD:
        return 1
    threads = thread_count()
    # A thread's further jobs only even out the load, so they must be longer to repay their Python.
    first, further = effort / WORTH_A_THREAD / 2, effort / WORTH_A_THREAD / 8
    jobs = 1 + int(max(effort / _JOB, min(first, threads - 1), min(further, 4 * threads - 1)))
    return round_up(jobs, threads) if jobs > threads else jobs


def job_size(cost: float, multiple: int) -> int:
    """Return how many fits of this cost in rough nanoseconds make a job: a `multiple`."""
    return multiple * (1 + int(_JOB / cost / multiple))


def windows_in_job(windows: int, columns: int, unit: int, reread: int = 0) -> int:
    """Return a rolling fit's windows in a job: a multiple of the `unit` that keeps lanes busy.

    It may be less if each window takes `reread` multiplications for a sandwich.
    """
    most = min(_WINDOW_PRODUCTS // columns**3, _MOST_WINDOWS)
    size = min(most, max(most // 8, windows // _MOST_MAP_TASKS))
    if reread:
        size = min(size, 4 * _WINDOW_PRODUCTS // reread)
        unit = max(1, min(unit, size))
    return unit * max(1, size // unit)


def columns_in_job(count: int, wanted: int, cost: float) -> int:
    """Return a scan's columns in a job: near those `wanted`, if each takes `cost` nanoseconds."""
    threads, most = thread_count(), max(min(wanted, _LONGEST_JOB / cost), 1)
    jobs = threads * math.ceil(count / most / threads)
    return min(math.ceil(max(count / jobs, WORTH_A_THREAD / cost)), count)


def pipeline_copies(layout: Layout, rows: int) -> int:
    """Return the copies of a Gram matrix for a pass to keep, so that its threads seldom wait."""
    affordable = rows // (_ROWS_FOR_COPY * layout.columns)
    copies = min(affordable, MOST_COPIES, _COPIED_FLOATS // layout.columns**2)
    return max(copies, 2) if layout.pivots > PIPELINE_COLUMNS else 1


def paired_tile_rows(layout: Layout, rows: int) -> int:
    """Return the rows in each of an even number of like tiles, which two threads share equally."""
    return _rows_each(rows, round_up(-(-rows // layout.height), 2))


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
    layout: Layout,
    descriptors: Array,
    state: Array,
    step: Step,
    job: Pass,
    start: int,
    stop: int,
    task_rows: int,
    totals: Array,
) -> int:
    """Sweep the rows from `start` to `stop`, on threads if that pays, and return their checksum."""
    tasks, effort = -((start - stop) // task_rows), (stop - start) * step.cost / step.every
    count = max(gates(layout), gram_gates(layout)) if step.pipelined else tasks
    shared = layout, descriptors, state, job, start, stop, task_rows, totals
    return run_team(sweep, shared, count, tasks, effort, layout.work_size).item(counters.CHECKSUM)


def run_team(
    kernel: Compiled, shared: tuple[Any, ...], gates: int, tasks: int, effort: float, work: int = 0
) -> Array:
    """Run a kernel whose threads take tasks from a team's counters, and return the counters.

    Its arguments are those `shared`, the counters, and `work` floats of its own, if it has any.
    The `effort` is in rough nanoseconds.
    """
    team = np.zeros(counters.COUNTERS + gates, np.int64)

    def task() -> None:
        kernel(*shared, team, np.empty(work)) if work else kernel(*shared, team)

    def cancel() -> None:
        team[counters.CANCELLED] = 1

    count = min(tasks, int(effort / WORTH_A_THREAD))
    # Only the main thread hears Ctrl-C. Others, such as Dask's, would just queue for the pool.
    lengthy = effort > _LENGTHY and threading.current_thread() is threading.main_thread()
    if count > 1 or lengthy:
        kernel.load()  # here, where Ctrl-C can stop a compilation
        share(task, cancel, min(count, thread_count()), lengthy)
    else:
        task()
    return team

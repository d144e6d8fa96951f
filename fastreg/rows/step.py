"""A row step: the compiled work that a pass does on each tile of rows."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.catalogue import declare_kernels
from fastreg_kernels.engine import team as counters
from fastreg_kernels.engine.layout import MAX_HEIGHT, Layout
from fastreg_kernels.engine.sweep import Pass, merge_totals
from fastreg_kernels.jit import Compiled
from fastreg_kernels.jit.compiler import REGISTRY

from ..data.columns import Array
from ..support.frozen import once

_NOTHING = np.empty(0)


class RowValues(NamedTuple):
    """The outputs of a fit for each row. Those that were not asked for are empty."""

    #: Fitted values or residuals, of shape (responses, rows).
    responses: Array
    sqrt_weights: Array
    leverage: Array
    #: Whitened rows or the rows of DFBETA, of shape (rows, columns).
    vectors: Array

    @staticmethod
    def split(out: Array, widths: tuple[int, ...], rows: int) -> "RowValues":
        """Return views of what a step wrote, given each field's floats for one row."""
        k, roots, leverage, p = widths
        views: tuple[Array, ...]
        if roots or leverage or p:
            a, b, c = k * rows, (k + roots) * rows, (k + roots + leverage) * rows
            views = out[:a].reshape(k, rows), out[a:b], out[b:c], out[c:].reshape(rows, p)
        else:
            views = out.reshape(k, rows), _NOTHING, _NOTHING, _NOTHING
        return tuple.__new__(RowValues, views)  # which takes half the constructor's time


@dataclass(frozen=True)
class Step:
    """A compiled function of one tile of rows, with what a pass needs to schedule it."""

    run: Compiled
    #: Rough nanoseconds for one row.
    cost: float
    #: Combines the totals of two runs of rows. A step that writes outputs for each row has none.
    merge: Compiled | None = None
    #: The number of floats in its total.
    size: int = 0
    #: Whether the columns have their shifts subtracted as they are read.
    shifted: bool = False
    #: Any whole number that `run` wants.
    option: int = 0
    #: Whether threads update one total in turn, and have none of their own to merge.
    pipelined: bool = False
    #: The objective, such as a family or a loss, that `run` calls.
    rule: Compiled | None = None
    #: It takes one tile in this many.
    every: int = 1
    #: A quicker step with the same output, for plain rows that `streaming.READERS` can read.
    streamed: "Step | None" = None
    #: The rows in each task, if the step must know them or its total is too large for the plan.
    task_rows: int = 0

    @once
    def job(self) -> Pass:
        """The step as kernels take it."""
        called = None if self.pipelined else self.merge, self.rule
        merge, rule = (part.address if part else 0 for part in called)
        settings = self.size, self.shifted, self.option, self.pipelined
        return Pass(self.run.address, merge, *settings, rule, (self.every - 1) * MAX_HEIGHT)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle compiled functions by name, for other processes to look up."""
        values = (getattr(self, field.name) for field in fields(self))
        return _find_step, tuple(v.name if isinstance(v, Compiled) else v for v in values)


def _find_step(*values: Any) -> Step:
    if any(isinstance(value, str) and value not in REGISTRY for value in values):
        declare_kernels()
    found: list[Any] = [REGISTRY[value] if isinstance(value, str) else value for value in values]
    return Step(*found)


def merged(layout: Layout, step: Step, first: Array, second: Array) -> Array:
    """Return the total of a step over two sets of rows, from its total over each."""
    assert step.merge and len(first) == len(second) == step.size
    total, team = np.array(first), np.zeros(counters.COUNTERS, np.int64)
    merge_totals(layout, step.merge.address, total, second, team, np.empty(layout.work_size))
    return total

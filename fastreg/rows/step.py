"""A row step: the compiled work that a pass does on each tile of rows."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastreg_kernels.catalogue import declare_kernels
from fastreg_kernels.engine import team as crew
from fastreg_kernels.engine.layout import (
    MAX_HEIGHT,
    Layout,
)
from fastreg_kernels.engine.merging import merge_totals
from fastreg_kernels.engine.sweep import Pass
from fastreg_kernels.jit import Compiled
from fastreg_kernels.jit.compiler import REGISTRY

from ..data.columns import Array


@dataclass(frozen=True)
class Step:
    """A row step, with what a source needs to schedule it."""

    run: Compiled
    cost: float  # rough nanoseconds for a row
    merge: Compiled | None = None
    size: int = 0  # floats in its total
    shifted: bool = False
    option: int = 0
    pipelined: bool = False
    rule: Compiled | None = None
    every: int = 1  # take one tile in this many
    #: Whether it needs to know where its rows lie. Its state then ends with the first one's number.
    placed: bool = False
    #: A quicker step with the same output, for plain rows that `streaming.READERS` can read.
    streamed: "Step | None" = None

    @cached_property
    def job(self) -> Pass:
        called = None if self.pipelined else self.merge, self.rule
        merge, rule = (part.address if part else 0 for part in called)
        settings = self.size, self.shifted, self.option, self.pipelined
        return Pass(self.run.address, merge, *settings, rule, (self.every - 1) * MAX_HEIGHT)

    def on_all_tiles(self) -> "Step":
        return replace(self, every=1)

    def __reduce__(self) -> tuple[Any, ...]:
        """Routines go to other processes by name."""
        values = (getattr(self, field.name) for field in fields(self))
        return _find_step, tuple(v.name if isinstance(v, Compiled) else v for v in values)


def _find_step(*values: Any) -> Step:
    if any(isinstance(value, str) and value not in REGISTRY for value in values):
        declare_kernels()
    found: list[Any] = [REGISTRY[value] if isinstance(value, str) else value for value in values]
    return Step(*found)


def merged(layout: Layout, step: Step, first: Array, second: Array) -> Array:
    """The total of a step over two sets of rows, from its total over each."""
    assert step.merge and len(first) == len(second) == step.size
    total, team = np.array(first), np.zeros(crew.COUNTERS, np.int64)
    merge_totals(layout, step.merge.address, total, second, team, np.empty(layout.work_size))
    return total

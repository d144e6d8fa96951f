"""A fitted tape, set up once for predictions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastreg_kernels.engine.layout import MAX_HEIGHT, Layout
from fastreg_kernels.engine.readers import READABLE
from fastreg_kernels.engine.sweep import pass_once
from fastreg_kernels.linear.rows import FITTED

from ...data.columns import Array, Columns
from ...inference.prediction import checked
from ...intake.curves.predictors import like
from ...rows.base import Rows
from ...rows.memory import WORTH_A_THREAD
from ...tape.model import pack_one
from .curve import Curve
from .driver import CurveData, NewRows
from .tangent import Tangent


class ReadyTape:
    """Its state is only read, so threads may share it."""

    def __init__(self, curve: Curve, solution: Tangent) -> None:
        blank = np.zeros(MAX_HEIGHT)
        fit = curve._replace(
            rows=CurveData(blank, [blank] * len(curve.x.columns), None, True)
        ).new_fit()
        fit.take_factor(solution.layout, solution.state)
        fit.controls.new_rows = 1
        self._x, self._step = curve.x, fit.value_step(FITTED)
        fit.layout = Layout.from_buffer_copy(fit.layout)
        fit.layout.filled = fit.layout.columns  # No fold will need the padding to be cleared.
        #: The fit's R and parameters, for the sources that `rows` gives.
        self.tangent = fit.tangent(solution.variance[0], None, solution.known_variance)

    def rows(self, new: Any, names: Sequence[str] | None) -> Rows:
        plain = type(new) is np.ndarray and new.ndim == 1 and new.dtype in READABLE
        if plain and self._x.pack is pack_one:
            return NewRows(Columns("new", new), self.tangent.layout)
        known = like(self._x, new, names)[1]
        if known is None or known.count != len(self._x.columns):
            raise ValueError("new must have a column for each predictor, as x had")
        return NewRows(known, self.tangent.layout)

    def values(self, source: Rows) -> Array:
        layout, state, step, rows = source.layout, self.tangent.state, self._step, source.x.rows
        out = np.empty(rows)
        if 0 < rows * step.cost < WORTH_A_THREAD:
            work = np.empty(layout.work_size)
            pass_once(layout, source.table(), state, rows, step.job, out, work)
        else:
            source.map(step, state, 1, out)
        return checked(out, source)

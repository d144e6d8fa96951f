"""A fitted curve and its linear model, evaluated at new rows."""

import numpy as np

from fastreg_kernels.engine.layout import MAX_HEIGHT, Layout
from fastreg_kernels.engine.sweep import pass_once
from fastreg_kernels.linear.factor import QR_PASS
from fastreg_kernels.linear.rows import FITTED
from fastreg_kernels.nonlinear.loop import TRY

from ...data.columns import Array, Columns
from ...rows.base import Rows
from ...rows.schedule import WORTH_A_THREAD
from .curve import Curve
from .tangent import Tangent
from .tape_rows import NewTapeRows, without_response


class ReadyTape:
    """A fitted tape, set up once for any new rows. Threads may share it, as it is only read."""

    def __init__(self, curve: Curve, solution: Tangent) -> None:
        blank = Columns("x", np.zeros((MAX_HEIGHT, len(curve.x.columns))))
        fit = curve._replace(rows=without_response(blank)).new_fit()
        fit.take_factor(solution)
        fit.controls.new_rows = 1
        self._step = fit.value_step(FITTED)
        fit.layout = Layout.from_buffer_copy(fit.layout)
        fit.layout.filled = fit.layout.columns  # No QR update will need the padding to be cleared.
        #: The fit's R and parameters, in the layout of what `rows` returns.
        self.tangent = fit.tangent(solution.variance[0], None, solution.known_variance)

    def rows(self, x: Columns) -> Rows:
        """Return new predictors as the tape reads them."""
        return NewTapeRows(x, self.tangent.layout)

    def values(self, rows: Rows) -> Array:
        """Return the curve at what `rows` has returned."""
        layout, state, step, count = rows.layout, self.tangent.state, self._step, rows.x.rows
        if not 0 < count * step.cost < WORTH_A_THREAD:
            return rows.map(step, state, 1)
        # New rows need no checksum, and the calls that are spared here take a third of the time.
        out, work = np.empty(count), np.empty(layout.work_size)
        pass_once(layout, rows.block_descriptors(), state, count, step.job, out, work)
        return out


def call_at(curve: Curve, solution: Tangent, x: Columns, jacobian: bool) -> tuple[Tangent, Rows]:
    """Call the model on `curve.x`, and return the fit's tangent with rows that hold the values.

    `x` has the same predictors as columns, or no columns if they are not numbers.
    """
    fit = curve._replace(rows=without_response(x)).new_fit()
    fit.take_factor(solution)
    fit.refresh(QR_PASS if jacobian else TRY)
    fit.rows.y = None  # New rows need no checksum.
    return fit.tangent(solution.variance[0], None, solution.known_variance), fit.rows

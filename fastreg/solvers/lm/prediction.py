"""A fitted curve and its linear model, evaluated at new rows."""

import numpy as np

from fastreg_kernels.engine.layout import MAX_HEIGHT, Layout
from fastreg_kernels.engine.pair import DESCRIPTORS, sweep_pair
from fastreg_kernels.engine.vectors import all_finite
from fastreg_kernels.linear.factor import QR_PASS
from fastreg_kernels.linear.rows import FITTED, LEVERAGE
from fastreg_kernels.nonlinear.loop import TRY

from ...data.columns import Array, Columns
from ...rows.base import Rows
from ...rows.descriptors import NO_ARRAY, reader_of
from ...rows.schedule import WORTH_A_THREAD
from ...tape.model import pack_one
from .curve import Curve
from .tangent import Tangent
from .tape_rows import NewTapeRows, without_response

_FLOAT = np.dtype(np.float64)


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
        self._most_rows = WORTH_A_THREAD / self._step.cost if curve.x.pack is pack_one else 0
        self._band = self.tangent.row_step(fit.rows, FITTED | LEVERAGE, 0.0)

    def rows(self, x: Columns) -> Rows:
        """Return new predictors as the tape reads them."""
        return NewTapeRows(x, self.tangent.layout)

    def values(self, rows: Rows) -> Array:
        """Return the curve at what `rows` has returned."""
        return rows.map(self._step, self.tangent.state, 1)

    def at_vector(self, x: Array, with_leverage: bool) -> Array | None:
        """Return the curve at a short vector, for which making `rows` takes longer than the pass.

        `with_leverage`, the result is for `limits_in_place`. It is None for any other x, or if
        a value is not finite.
        """
        if not (x.ndim == 1 and x.dtype is _FLOAT and 0 < (count := len(x)) < self._most_rows):
            return None
        layout, step = self.tangent.layout, self._band if with_leverage else self._step
        out = np.empty((4, count) if with_leverage else count)
        pair = count, (x, reader_of(_FLOAT), layout.p + 1, 1), NO_ARRAY
        work = np.empty(DESCRIPTORS + layout.work_size)
        sweep_pair(layout, pair, self.tangent.state, step.job, out, work)
        return out if all_finite(count, out) else None


def call_at(curve: Curve, solution: Tangent, x: Columns, jacobian: bool) -> tuple[Tangent, Rows]:
    """Call the model on `curve.x`, and return the fit's tangent with rows that hold the values.

    `x` has the same predictors as columns, or no columns if they are not numbers.
    """
    fit = curve._replace(rows=without_response(x)).new_fit()
    fit.take_factor(solution)
    fit.refresh(QR_PASS if jacobian else TRY)
    fit.rows.y = None  # New rows need no checksum.
    return fit.tangent(solution.variance[0], None, solution.known_variance), fit.rows

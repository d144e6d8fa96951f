"""The coefficients of a linear model, and the fitted values and residuals that they give."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import lru_cache

from fastreg_kernels.engine.layout import Layout
from fastreg_kernels.linear import rows as outputs
from fastreg_kernels.linear.streaming import streamed_step

from ..data.columns import Array
from ..rows.base import Rows
from ..rows.factor import weight_scale_at
from ..rows.step import RowValues, Step


class LinearPredictor(ABC):
    """Coefficients in a solver's state, which need have no triangular factor.

    The state is in *scaled* units: each column and the weights are multiplied by a power of two,
    which is 1 unless squares would overflow.
    """

    __slots__ = ("layout", "n_absorbed", "state")

    def __init__(self, layout: Layout, state: Array) -> None:
        self.layout, self.state = layout, state
        #: The rank of any absorbed effects, which have no columns in the state.
        self.n_absorbed = 0

    def _part(self, start: int, size: int) -> Array:
        return self.state[start : start + size]

    @property
    @abstractmethod
    def n_obs(self) -> int:
        """The number of rows that have a positive weight and no missing value."""

    @property
    @abstractmethod
    def dropped(self) -> int:
        """The number of rows that were left out for a missing value."""

    @property
    def n_columns(self) -> int:
        """The number of design columns, with any intercept."""
        return self.layout.p

    @property
    def n_responses(self) -> int:
        """The number of responses."""
        return self.layout.k

    @property
    def has_intercept(self) -> bool:
        """Whether the first design column is an intercept."""
        return bool(self.layout.intercept)

    @property
    def has_constant(self) -> bool:
        """Whether an intercept or absorbed effects put a constant in the model."""
        return bool(self.layout.intercept or self.n_absorbed)

    @property
    def column_scales(self) -> Array:
        """The power of two that multiplies each design column."""
        return self._part(self.layout.scale, self.layout.p)

    @property
    def response_scales(self) -> Array:
        """The power of two that multiplies each response."""
        return self._part(self.layout.scale + self.layout.p, self.layout.k)

    @property
    def weight_scale(self) -> float:
        """The power of four that multiplies the weights."""
        return self.state.item(weight_scale_at(self.layout))

    @property
    def residual_scales(self) -> Array:
        """The factor that multiplies each response's weighted residuals."""
        return self.response_scales * math.sqrt(self.weight_scale)

    @property
    def shifts(self) -> Array:
        """What is subtracted from each scaled design column before it is factorised."""
        return self._part(self.layout.shift, self.layout.p)

    @property
    def response_shifts(self) -> Array:
        """What is subtracted from each scaled response before it is factorised."""
        return self._part(self.layout.shift + self.layout.p, self.layout.k)

    @property
    def coef_dd(self) -> Array:
        """A view of the scaled coefficients, each followed by its low part in double-double."""
        return self.state[self.layout.coef_dd : self.layout.rss]

    def coefficients(self, flat: bool = False) -> Array:
        """Return a copy in the caller's units, of shape (k, p) or, if `flat`, (p,)."""
        layout = self.layout
        coef = self.state[layout.coef : layout.coef_dd].copy()
        return coef if flat else coef.reshape(layout.k, layout.p)

    def fitted(self, rows: Rows) -> Array:
        """Return X·coef plus any offset, of shape (responses, rows)."""
        return self.rows(rows, outputs.FITTED).responses

    def residuals(self, rows: Rows) -> Array:
        """Return y less `fitted`, of shape (responses, rows)."""
        return self.rows(rows, outputs.RESIDUALS).responses

    def residual_blocks(self, rows: Rows) -> Iterator[tuple[slice, Array]]:
        """Yield `residuals` a run of rows at a time. A run may overwrite the last."""
        step, widths = self._plan_rows(rows, outputs.RESIDUALS)
        for run, values in rows.row_value_blocks(step, self.state, widths):
            yield run, values.responses

    def verify(self, rows: Rows) -> None:
        """Raise `DataChangedError` if the rows no longer hold what was fitted. It takes a pass."""
        rows.map(self._plan_rows(rows, 0)[0], self.state, 0)

    def rows(self, rows: Rows, wanted: int, out: Array | None = None) -> RowValues:
        """Return the outputs for each row that the kernels' flags in `wanted` ask for."""
        step, widths = self._plan_rows(rows, wanted)
        return rows.row_values(step, self.state, widths, out)

    def row_step(self, rows: Rows, wanted: int, cost: float) -> Step:
        """Return the step that writes the wanted outputs. Other kinds of fit have their own."""
        return _linear_row_step(wanted, cost)

    def _plan_rows(self, rows: Rows, wanted: int) -> tuple[Step, tuple[int, ...]]:
        widths, cost = _row_outputs(self.layout.p, self.layout.k, wanted)
        return self.row_step(rows, wanted, cost), widths


@lru_cache(maxsize=256)
def _row_outputs(p: int, k: int, wanted: int) -> tuple[tuple[int, ...], float]:
    """Return the width of each field of `RowValues`, and the cost of a row."""
    flags = outputs.PER_RESPONSE, outputs.SQRT_WEIGHTS, outputs.LEVERAGE, outputs.PER_COLUMN
    widths = tuple(
        size if wanted & flag else 0 for flag, size in zip(flags, (k, 1, 1, p), strict=True)
    )
    return widths, (p + k) * 0.5 + p * (0.3 * widths[0] + 0.02 * p * any(widths[2:]))


@lru_cache(maxsize=256)
def _linear_row_step(wanted: int, cost: float) -> Step:
    simple = wanted in (outputs.FITTED, outputs.RESIDUALS)
    streamed = Step(streamed_step, cost, option=wanted) if simple else None
    return Step(outputs.row_step, cost, option=wanted, streamed=streamed)

"""R for a changing set of columns, and what any one more change would do to the fit."""

from collections.abc import Sequence

import numpy as np

from fastreg_kernels.toolkit.subsets import add_column, drop_column

from ..data.columns import Array
from .symmetric import column_squares

#: A column that is independent by this many times its rounding needs no closer look.
_CLEAR = 30
#: Updates leave errors of ε times the largest that the inverse has been. Past this fall in its
#: squares, it is made afresh.
_FALL = 1e-6


class Triangle:
    """See `fastreg_kernels.toolkit.subsets`. Its methods are called under `quiet`."""

    def __init__(self, factor: Array, rounding: Array) -> None:
        """`rounding` is the length of that in each column of R."""
        self.p = p = len(factor)
        self.factor, self.inverse, self.rounding = factor.copy(), np.empty((p, p)), rounding**2
        self.order: list[int] = []
        #: Whether no subset of the columns can be short of rank.
        self.is_clean = False
        self._peak, self._variances = 0.0, np.empty(0)

    def arrange(self, columns: Sequence[int]) -> bool:
        """Make these the model. Returns whether they are clearly independent."""
        order, parts = self.order, (self.p, self.factor, self.inverse)
        for column in sorted(set(order).difference(columns)):
            place = order.index(column)
            drop_column(*parts, len(order), np.array(order, np.int64), place)
            del order[place]
        for column in sorted(set(columns).difference(order)):
            add_column(*parts, len(order), column)
            order.append(column)
        self._variances = column_squares(self.inverse[: len(order)])
        doubt = float(self._variances @ self.rounding)
        if self._peak and not doubt >= _FALL * self._peak:
            for count, column in enumerate(order):
                add_column(*parts, count, column)
            self._variances, self._peak = column_squares(self.inverse[: len(order)]), 0.0
            doubt = float(self._variances @ self.rounding)
        self._peak = max(doubt, self._peak) if doubt < np.inf else np.inf
        self.is_clean |= len(order) == self.p and doubt < _CLEAR**-2
        return doubt < _CLEAR**-2

    def excess(self) -> float:
        """The model's sum of squares, less that with all the columns."""
        left = self.factor[len(self.order) :, -1]
        return float(left @ left)

    def after_dropping(self, columns: Array) -> Array:
        """The `excess` without each of these columns."""
        count = len(self.order)
        coef = np.einsum("i,ij->j", self.factor[:count, -1], self.inverse[:count])
        return self.excess() + (coef[columns] / np.sqrt(self._variances[columns])) ** 2

    def after_adding(self, columns: Array) -> Array:
        """The `excess` with each of these, or NaN for one that may depend on the model."""
        count = len(self.order)
        left, residual = self.factor[count:, columns], self.factor[count:, -1]
        lengths = column_squares(left)
        found = column_squares(
            residual[:, None] - left * (np.einsum("i,ij", residual, left) / lengths)
        )
        return (
            found if self.is_clean else np.where(self._are_clear(columns, lengths), found, np.nan)
        )

    def after_changing(self, columns: range, adds: bool) -> float:
        """The same for several columns together."""
        count, span = len(self.order), slice(columns.start, columns.stop)
        if not adds:
            q = np.linalg.qr(self.inverse[:count, span])[0]
            return self.excess() + float(np.sum((self.factor[:count, -1] @ q) ** 2))
        if not self.is_clean:
            return np.nan
        q, residual = np.linalg.qr(self.factor[count:, span])[0], self.factor[count:, -1]
        return float(np.sum((residual - q @ (residual @ q)) ** 2))

    def _are_clear(self, columns: Array, lengths: Array) -> Array:
        count = len(self.order)
        slopes = self.inverse[:count].T @ self.factor[:count, columns]
        return lengths > _CLEAR**2 * (self.rounding @ slopes**2 + self.rounding[columns])

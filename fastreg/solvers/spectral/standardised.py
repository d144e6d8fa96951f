"""The columns of a shrinkage fit, centred and put in the units that it measures them in.

They come from a *part*: any matrix with the cross-products of some rows. See `factors.Factors`.
"""

from typing import NamedTuple

import numpy as np

from fastreg_kernels.engine.layout import Layout
from fastreg_kernels.shrinkage import columns as c

from ...data.columns import Array
from .factors import FoldFactors, by_columns

#: Ordinary SVD errs by ε times the longest column. Past this ratio of lengths, that matters.
_GRADED = 1e3


class FactoredMatrix(NamedTuple):
    """A matrix kept as `mix` @ `rows`, or just `rows`. For wide data, forming it is costly."""

    mix: Array | None
    rows: Array

    def head(self, count: int) -> "FactoredMatrix":
        """Return the first rows, still as a product."""
        if self.mix is None:
            return FactoredMatrix(None, self.rows[:count])
        return FactoredMatrix(self.mix[:count], self.rows)

    def first(self, count: int) -> Array:
        """Return the first rows, multiplied out."""
        return self.rows[:count] if self.mix is None else self.mix[:count] @ self.rows

    def after(self, left: Array) -> Array:
        """Return `left` times this matrix."""
        return (left if self.mix is None else left.dot(self.mix)).dot(self.rows)

    def times(self, right: Array) -> Array:
        """Return this matrix times `right`."""
        return self.rows @ right if self.mix is None else self.mix @ (self.rows @ right)


class Components(NamedTuple):
    """Orthonormal combinations of the columns of a `Standardised.x`, with a row for each."""

    #: `x` times its transpose gives the components.
    weights: FactoredMatrix
    #: The responses' projections on them, in scaled units, and those of the columns of `x`.
    effects: Array
    projections: FactoredMatrix
    #: The length of each component's scores, for weights of unit length.
    sizes: Array


class Scaling(NamedTuple):
    """The means and scales by which a part was standardised."""

    layout: Layout
    found: Array  # by `standardise`
    varies: Array | None  # among the predictors, unless all do

    @property
    def units(self) -> Array:
        """What each scaled predictor is divided by, apart from `divisor`."""
        return self.of_predictors(c.UNITS)

    @property
    def divisor(self) -> float:
        """What all the predictors are divided by, to keep their squares in range."""
        return self.found[c.DIVISOR]

    @property
    def total_squares(self) -> float:
        """The sum of squares of all the standardised predictors."""
        return self.found[c.SQUARES]

    @property
    def response_norms(self) -> Array:
        """The length of each scaled response, about its mean if there is an intercept."""
        return self.of_columns(c.NORMS)[self.layout.p :]

    def of_columns(self, which: int) -> Array:
        """Return one of the lists that `standardise` found, for all columns of [1, X, y]."""
        width = self.layout.p + self.layout.k
        return self.found[c.HEADER + which * width : c.HEADER + (which + 1) * width]

    def of_predictors(self, which: int) -> Array:
        """Return one of the lists that `standardise` found, for the columns of X."""
        return self.of_columns(which)[self.layout.intercept : self.layout.p]

    def narrow(self, rows: Array) -> Array:
        """Return the columns, of one for each predictor, that are for predictors that vary."""
        return rows if self.varies is None else rows[..., self.varies]

    def widen(self, rows: Array) -> Array:
        """Return rows with a column for each predictor, which is 0 for a constant one."""
        if self.varies is None:
            return np.ascontiguousarray(rows)
        wide = np.zeros((len(rows), len(self.varies)))
        wide[:, self.varies] = rows
        return wide

    def to_basis(self, slopes: Array) -> Array:
        """Return (p, count) coefficients, from each component's row of slopes on scaled X."""
        if self.layout.intercept:
            return np.vstack([-slopes @ self.of_predictors(c.MEANS), slopes.T])
        return slopes.T

    def apply(self, part: Array) -> tuple[Array, Array]:
        """Return the standardised `x` and `y` of another part."""
        first, p = self.layout.intercept, self.layout.p
        centred = part - part[:, :1] * self.of_columns(c.MEANS)
        return self.narrow(centred[:, first:p] * self.of_predictors(c.FACTORS)), centred[:, p:]


class Standardised:
    """A part's predictors `x` and responses `y`, centred and stored by columns.

    `x` has the predictors that vary, scaled if that was asked for, and divided by `divisor`.

    The part is overwritten.
    """

    def __init__(self, factors: FoldFactors, part: Array, scale: bool) -> None:
        layout, part = factors.layout, np.asfortranarray(part)
        found = np.zeros(c.HEADER + c.LISTS * (layout.p + layout.k))
        shared = layout, factors.state, len(part), part.T, scale, found
        by_columns(c.standardise, shared, part, 0.5)
        header: list[float] = found[: c.HEADER].tolist()
        self.layout, self.factors, self.scaling = layout, factors, Scaling(layout, found, None)
        self.x, self.y = part[:, layout.intercept : layout.p], part[:, layout.p :]
        #: The intercept's column and the scaled sum of the weights, if there is an intercept.
        self.ones, self.mass = part[:, 0], header[c.MASS]
        self.divisor = header[c.DIVISOR]
        #: Among the columns of `x`: the greatest length, and that of the largest rounding.
        self.longest, self.coarsest = header[c.LONGEST], header[c.COARSEST]
        self.is_graded = header[c.SHORTEST] * _GRADED < self.longest
        if header[c.CONSTANTS]:
            varies = self.scaling.of_predictors(c.LENGTHS) >= 0
            self.scaling, self.x = Scaling(layout, found, varies), self.x.T[varies].T

    @property
    def most(self) -> int:
        """The highest rank that the rows allow."""
        return len(self.x) - self.layout.intercept

    @property
    def lengths(self) -> Array:
        """The length of each column of `x`."""
        return self.scaling.narrow(self.scaling.of_predictors(c.LENGTHS))

    @property
    def rounding(self) -> Array:
        """The length of the rounding in each column of `x`."""
        return self.scaling.narrow(self.scaling.of_predictors(c.ROUNDING))

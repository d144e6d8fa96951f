"""A part's columns, centred and put in the units that a shrinkage fit measures them in."""

from typing import NamedTuple

import numpy as np

from fastreg_kernels.engine.layout import Layout
from fastreg_kernels.shrinkage import columns as c

from ...data.columns import Array
from .factors import Factors

#: Ordinary SVD errs by ε times the longest column. Past this ratio of lengths, that matters.
_GRADED = 1e3


class Product(NamedTuple):
    """A matrix as `mix` @ `rows`, or just `rows`. For wide data, forming it would cost a fit."""

    mix: Array | None
    rows: Array

    def head(self, count: int) -> "Product":
        if self.mix is None:
            return Product(None, self.rows[:count])
        return Product(self.mix[:count], self.rows)

    def first(self, count: int) -> Array:
        return self.rows[:count] if self.mix is None else self.mix[:count] @ self.rows

    def after(self, left: Array) -> Array:
        """`left` times this matrix."""
        return (left if self.mix is None else left @ self.mix) @ self.rows

    def times(self, right: Array) -> Array:
        return self.rows @ right if self.mix is None else self.mix @ (self.rows @ right)


class Components(NamedTuple):
    """Orthonormal combinations of the columns of a `Standardised.x`, with a row for each."""

    #: `x` times its transpose gives the components.
    weights: Product
    #: The responses' projections on them, in scaled units, and those of the columns of `x`.
    effects: Array
    projections: Product
    #: The length of each component's scores, for weights of unit length.
    sizes: Array


class Scaling(NamedTuple):
    """How a part was standardised. It is all that a fit keeps of that."""

    layout: Layout
    found: Array  # by `standardise`
    varies: Array | None  # among the predictors, unless all do

    def of_columns(self, which: int) -> Array:
        width = self.layout.p + self.layout.k
        return self.found[c.HEADER + which * width : c.HEADER + (which + 1) * width]

    def of_predictors(self, which: int) -> Array:
        return self.of_columns(which)[self.layout.intercept : self.layout.p]

    def narrow(self, rows: Array) -> Array:
        """From a value for each predictor to one for each that varies."""
        return rows if self.varies is None else rows[..., self.varies]

    def widen(self, rows: Array) -> Array:
        """The reverse, with 0 for each constant predictor."""
        if self.varies is None:
            return np.ascontiguousarray(rows)
        wide = np.zeros((len(rows), len(self.varies)))
        wide[:, self.varies] = rows
        return wide

    def to_basis(self, slopes: Array) -> Array:
        """(p, count), from a row of slopes on the scaled predictors for each component."""
        if self.layout.intercept:
            return np.vstack([-slopes @ self.of_predictors(c.MEANS), slopes.T])
        return slopes.T

    def apply(self, part: Array) -> tuple[Array, Array]:
        """The `x` and `y` of another part."""
        first, p = self.layout.intercept, self.layout.p
        centred = part - part[:, :1] * self.of_columns(c.MEANS)
        return self.narrow(centred[:, first:p] * self.of_predictors(c.FACTORS)), centred[:, p:]


class Standardised:
    """`x` has the predictors that vary: centred, scaled if asked, and divided by `divisor`.

    The part is used up. `x` and `y` are stored by columns.
    """

    def __init__(self, factors: Factors, part: Array, scale: bool) -> None:
        layout, part = factors.layout, np.asfortranarray(part)
        found = np.zeros(c.HEADER + c.LISTS * (layout.p + layout.k))
        c.standardise(layout, factors.state, len(part), part.T, scale, found)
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
        return self.scaling.narrow(self.scaling.of_predictors(c.LENGTHS))

    @property
    def rounding(self) -> Array:
        return self.scaling.narrow(self.scaling.of_predictors(c.ROUNDING))

    @property
    def y_norms(self) -> Array:
        return self.scaling.of_columns(c.NORMS)[self.layout.p :]

"""A part's columns, centred and put in the units that a shrinkage fit measures them in."""

from typing import NamedTuple

import numpy as np

from ..data.columns import Array
from .factors import Factors


class Components(NamedTuple):
    """Orthonormal combinations of a part's design columns, with the responses' effects on them."""

    #: (p, components): the scaled and shifted design times this gives the components.
    basis: Array
    #: (components, k), in scaled units.
    effects: Array
    #: The length of each component's scores, for weights of unit length.
    sizes: Array
    #: (components, predictors): the standardised predictors' projections on the components.
    projections: Array


class Standardised:
    """`x` has the predictors that vary, centred and divided by `units` and then by `longest`."""

    def __init__(self, factors: Factors, part: Array, scale: bool) -> None:
        layout, first, p = factors.layout, factors.layout.intercept, factors.layout.p
        self.layout, self.y_units = layout, factors.y_units
        #: The intercept's column, if there is one.
        self.ones = part[:, 0]
        #: The scaled sum of the weights, if there is an intercept.
        self.mass = float(np.einsum("i,i", part[:, 0], part[:, 0])) * first
        #: Of the scaled and shifted columns, or zeros with no intercept.
        self.means = np.zeros(part.shape[1])
        if first:
            self.means[1:] = np.einsum("i,ij->j", part[:, 0], part[:, 1:]) / self.mass
        centred = np.multiply(-part[:, :1], self.means, out=np.empty_like(part))
        centred += part
        norms = np.sqrt(np.einsum("ij,ij->j", centred, centred))
        x, spreads = centred[:, first:p], norms[first:p]
        self.y, self.y_norms = centred[:, p:], norms[p:]
        lengths = np.hypot(spreads, (self.means + factors.shifts)[first:p] * np.sqrt(self.mass))
        rounding = factors.state[layout.tolerance :][first:p] * lengths
        self.constant = spreads <= 3 * rounding

        #: What each scaled predictor is divided by: its length, or else to the caller's units.
        self.units = factors.scales[first:p] * factors.root_scale
        if scale:
            self.units = np.where(self.constant, 1.0, spreads)

        self.varies: slice | Array = ~self.constant if self.constant.any() else slice(None)
        self.longest = (spreads / self.units)[self.varies].max(initial=0)
        relative = 1 / self.units[self.varies] / self.longest
        self.x = x[:, self.varies]
        self.x *= relative
        #: Of the columns of `x`, and of their rounding.
        self.lengths = spreads[self.varies] * relative
        self.rounding = rounding[self.varies] * relative

    def widen(self, rows: Array) -> Array:
        """From a value for each column of `x` to one for each predictor: 0 if it is constant."""
        if isinstance(self.varies, slice):
            return rows
        wide = np.zeros((len(rows), len(self.units)))
        wide[:, self.varies] = rows
        return wide

    def to_basis(self, directions: Array) -> Array:
        """From a row of weights on the standardised predictors for each component."""
        first, p = self.layout.intercept, self.layout.p
        basis = np.empty((len(directions), p))
        np.divide(directions, self.units, out=basis[:, first:])
        if first:
            basis[:, 0] = -np.einsum("ij,j->i", basis[:, 1:], self.means[1:p])
        return basis.T

    def baseline(self) -> Array:
        """(p, k): the coefficients of the fit with no slopes."""
        coef = np.zeros((self.layout.p, self.layout.k))
        coef[0] = self.means[self.layout.p :]
        return coef

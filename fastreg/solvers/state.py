"""The parts of a least-squares state by name, for solvers that build or change one themselves.

`fastreg_kernels.engine.layout` says where each part lies. Every array here is a view.
"""

import numpy as np

from fastreg_kernels.engine.layout import (
    COUNTS,
    EQUILIBRATED,
    EXTRA,
    HEADER,
    RECENTRED,
    WEIGHT,
    Layout,
)
from fastreg_kernels.linear import solver as machine
from fastreg_kernels.linear.factor import QR_PASS

from ..data.columns import Array


class StateParts:
    """A state with its layout. Parts by column have the design's columns, then the responses."""

    __slots__ = ("layout", "state")

    def __init__(self, layout: Layout, state: Array) -> None:
        self.layout, self.state = layout, state

    @staticmethod
    def blank(layout: Layout) -> "StateParts":
        """Return the state of no rows, in which every scale is 1."""
        new = StateParts(layout, np.zeros(layout.state_size))
        new.scales[:] = 1
        return new

    @property
    def header(self) -> Array:
        """The rank, the condition number and the marks of the solver's progress."""
        return self.state[:HEADER]

    @property
    def scales(self) -> Array:
        """The power of two that multiplies each of a tile's columns, with the extra ones."""
        return self.state[self.layout.scale : self.layout.shift]

    @property
    def data_scales(self) -> Array:
        """The `scales` of the columns of `r`, and then that of the weights."""
        layout = self.layout
        return self.state[layout.scale : layout.scale + layout.columns + WEIGHT + 1]

    @property
    def shifts(self) -> Array:
        """What is subtracted from each scaled column of `r` before it is factorised."""
        layout = self.layout
        return self.state[layout.shift : layout.shift + layout.columns]

    @property
    def norms(self) -> Array:
        """The length of each scaled column, about its mean if there is an intercept."""
        return self.state[self.layout.norm : self.layout.length]

    @property
    def lengths(self) -> Array:
        """The length of each scaled column, about zero."""
        return self.state[self.layout.length : self.layout.tolerance]

    @property
    def tolerances(self) -> Array:
        """The relative rounding in each of a tile's columns, with the extra ones."""
        return self.state[self.layout.tolerance : self.layout.inverse]

    @property
    def inverse_pivots(self) -> Array:
        """The reciprocal of R's diagonal, with 0 for an aliased column and for padding."""
        return self.state[self.layout.inverse : self.layout.coef]

    @property
    def coef(self) -> Array:
        """The coefficients in the caller's units, of shape (k, p)."""
        layout = self.layout
        return self.state[layout.coef : layout.coef_dd].reshape(layout.k, layout.p)

    @property
    def coef_dd(self) -> Array:
        """The scaled coefficients in double-double, of shape (k, p, 2)."""
        layout = self.layout
        return self.state[layout.coef_dd : layout.rss].reshape(layout.k, layout.p, 2)

    @property
    def rss(self) -> Array:
        """The scaled residual sum of squares of each response."""
        return self.state[self.layout.rss : self.layout.moved]

    @property
    def corrections(self) -> Array:
        """The size of each response's last step of refinement, or `UNREFINED` if it needed none."""
        return self.state[self.layout.moved : self.layout.gradient]

    @property
    def total(self) -> Array:
        """The total of a QR pass, which is `r`, `tails` and `counts`."""
        return self.state[self.layout.factor : self.layout.state_size]

    @property
    def r(self) -> Array:
        """The matrix [R, Qᵀy], with its padding."""
        layout = self.layout
        return self.state[layout.factor : layout.factor + layout.tails].reshape(-1, layout.columns)

    @property
    def tails(self) -> Array:
        """Each column's sum of squares that lies below the last row of `r`."""
        layout = self.layout
        return self.state[layout.factor + layout.tails : layout.factor + layout.counts]

    @property
    def counts(self) -> Array:
        """The numbers of rows that were used and dropped, and the sum of the log weights."""
        end = self.layout.state_size
        return self.state[end - COUNTS : end]

    def by_column(self) -> tuple[Array, ...]:
        """Return what a fit has found of each column, apart from R."""
        return self.scales, self.shifts, self.norms, self.lengths

    def by_response(self) -> tuple[Array, ...]:
        """Return the parts whose first axis has the responses."""
        return self.coef, self.coef_dd, self.rss, self.corrections

    def select(self, layout: Layout, columns: Array) -> "StateParts":
        """Return a state for these columns of the same rows, in which R is still to be filled."""
        old, whole, state = self.layout, self.state, np.zeros(layout.state_size)
        count = len(columns)
        state[layout.scale : layout.shift] = 1
        # A search calls this for each model that it tries, so it makes no views of whole parts.
        for to, start in (layout.scale, old.scale), (layout.tolerance, old.tolerance):
            state[to : to + count] = whole[start:].take(columns)
            to, start = to + layout.columns, start + old.columns
            state[to : to + EXTRA] = whole[start : start + EXTRA]
        state[layout.shift : layout.shift + count] = whole[old.shift :].take(columns)
        state[-COUNTS:] = self.counts
        return StateParts(layout, state)

    def solve(self, options: int = 0) -> int:
        """Find the rank and the coefficients from `total`, and return the solver's next stage.

        The scales and centres are taken as final, so the solver asks for no further QR pass.
        """
        layout, state = self.layout, self.state
        state[RECENTRED] = state[EQUILIBRATED] = 1
        work = np.empty(layout.work_size)
        return int(machine.advance(layout, state, work, QR_PASS, machine.ALIAS | options))

"""Many curves with some parameters in common, by variable projection (Golub and Pereyra, 1973).

At any value of the shared parameters, each curve is fitted for its own. Its triangular factor is

    [ R_own  R_cross   z_own    ]
    [        R_shared  z_shared ]

and the lower rows of all curves are a small least-squares problem for the next step, which is
Kaufman's (1975). The same triangles give each curve's block of the joint covariance. So time is
linear in the number of curves, and each of them has its own trust region.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.engine.layout import USED
from fastreg_kernels.irls import state as irls
from fastreg_kernels.linear.factor import DONE, QR_PASS
from fastreg_kernels.nonlinear import loop
from fastreg_kernels.nonlinear.review import EPS_SQUARED

from ...data.columns import Array, Columns
from ...rows.memory import MemoryRows
from ...tape.program import given_columns
from .driver import Marquardt
from .losses import COVARIANCE_TOLERANCE
from .search import Starts, best_of
from .tangent import Tangent
from .tape_rows import Peaks, Totals


class Reduced(NamedTuple):
    """The least-squares problem in the shared parameters, at one value of them."""

    #: (B, shared, shared + 1): each curve's [R_shared, z_shared].
    rows: Array
    #: Whether the curves' own parameters can take over the whole effect of each shared one.
    absorbed: Array
    #: The objective of all the curves, which is NaN if any has no value, their Σ w y² and rows.
    objective: float
    size: float
    n_obs: float
    #: Whether some curve has not converged, so that the objective falls a little at every try.
    is_creeping: bool


#: Fits the curves at a value of the shared parameters, until a step would gain less than a share
#: of each one's objective, or as well as it can if that is 0.
Reducer = Callable[[Array, float], Reduced]
#: That share at the start. It then falls with the square of what the shared parameters can gain.
ROUGH = 3e-3
#: If some curve has no minimum, changes of the objective below this many σ² do not count. The
#: shared parameters are then found to about a hundredth of their standard errors.
_CREEP = 1e-4


def eliminate(factors: Array, damping: Array, dependent: float) -> Array:
    """Return each curve's (p, p + 1) factor, with a row of `damping` for each of its own columns.

    A column whose damping is infinite is as if absent, and gets a row and a column of the identity.
    A shared column's part that is below `dependent` times its length is rounding, and becomes zero.
    """
    own, p, r = damping.shape[1], factors.shape[1], factors.copy()
    if len(changed := np.flatnonzero(damping.any(axis=1))):
        moves = np.isfinite(damping[changed])
        rows = np.eye(own, p + 1) * np.where(moves, damping[changed], 1.0)[..., None]
        r[changed, :, :own] *= moves[:, None]
        triangles: Any = np.linalg.qr(np.concatenate([r[changed], rows], axis=1), "r")
        r[changed] = triangles[:, :p]
    lengths = np.hypot.reduce(r[..., own:p], axis=1)  # Squares could overflow.
    r[:, own:, own:p] *= np.abs(r[:, own:, own:p]) > dependent * lengths[:, None]
    return r


def solve_own(r: Array, right: Array) -> Array:
    """Return R_own⁻¹ times a (B, own, k) array, for each curve."""
    found = np.array(right)
    for i in reversed(range(found.shape[1])):
        found[:, i] /= r[:, i, i, None]
        found[:, :i] -= r[:, :i, i, None] * found[:, None, i]
    return found


class SharedFit:
    """The Levenberg–Marquardt iteration in the shared parameters, whose passes are given to it."""

    def __init__(self, first: Reduced, lower: Array, upper: Array, dependent: float) -> None:
        curves, shared = len(first.rows), len(lower)
        self._columns = np.zeros((shared + 2, curves * shared))  # f, J and y, with f = 0
        y, inputs = Columns("y", self._columns[-1]), self._columns[:-1].T
        rows = MemoryRows(Columns.from_blocks("x", y.rows), y)
        # Extreme units are told by the curves' y, since these rows change at every try.
        totals = Totals(y.rows, 0.0, Peaks(math.sqrt(first.size), 1.0))
        self.fit = Marquardt(rows, given_columns(shared, 0), shared, (), [inputs], totals)
        self.fit.bounds[0][:], self.fit.bounds[1][:] = lower, upper
        self.fit.controls.rank_tolerance = dependent

    def minimise(self, reduce: Reducer, starts: Starts, tol: float, max_steps: int) -> bool:
        """Leave the fit at the best end of any start, and return whether it has converged.

        A shared parameter that the curves' own can stand in for is at a minimum anywhere.
        """
        fit = self.fit
        outcome = best_of(fit, starts, partial(self._run, reduce), tol, max_steps)
        absorbed = not (fit.norms.any() or fit.tangent().inert.any())
        return outcome == DONE or (outcome == loop.STALLED and absorbed)

    def tangent(self, reduced: Reduced) -> Tangent:
        """Return the linear model in the shared parameters, given the problem at their values."""
        self._iterate(lambda *_: reduced, 1.0, 0, 0.0)
        return self.fit.tangent()

    def _run(self, reduce: Reducer, fit: Marquardt, tol: float, max_steps: int) -> int:
        """Iterate with the curves fitted as well as each step needs, and exactly at the end."""
        outcome, is_exact = self._iterate(reduce, tol, max_steps, ROUGH)
        if not is_exact and outcome in (DONE, loop.STALLED):
            steps = fit.controls.steps - 1
            outcome, _ = self._iterate(reduce, tol, max_steps, 0.0)
            fit.controls.steps += steps
        if fit.controls.decrement <= COVARIANCE_TOLERANCE * fit.controls.objective:
            fit.point[:] = fit.accepted  # The last step is not worth fitting every curve again.
        return outcome

    def _iterate(
        self, reduce: Reducer, tol: float, max_steps: int, rough: float
    ) -> tuple[int, bool]:
        """Return the outcome, and whether the curves were fitted exactly at the accepted point."""
        fit, is_exact = self.fit, True
        layout, state, total, controls = fit.layout, fit.state, fit.total, fit.controls
        rows: Any = fit.rows
        base: Any = None
        work, unit = np.empty(layout.work_size), fit.scales.item(-1) ** 2
        stage = loop.launch(layout, state, tol, max(tol, 1e-8), min(max_steps, 1 << 53))
        while stage < DONE:
            steps = controls.steps
            share = (
                rough * min(controls.predicted_gain / controls.objective if steps else 1, 1) ** 2
            )
            share = share if share > 1e-10 and not controls.reviewed_parameter else 0.0
            reviewed = abs(int(controls.reviewed_parameter)) - 1
            if reviewed >= 0 and base.absorbed[reviewed]:
                reduced = (
                    base  # The review would try it at zero, where nothing could make up for it.
                )
            else:
                reduced = reduce(fit.point.copy(), share)
            self._columns[1:], rows.checksum = reduced.rows.reshape(-1, layout.p + 1).T, None
            rows.reduce(fit.passes(None)[QR_PASS], state, total)
            total[irls.LOSS], total[irls.SIZE] = reduced.objective * unit, reduced.size * unit
            total[irls.USED] = reduced.n_obs
            if reduced.is_creeping and reduced.objective > 0:  # The loop takes it for rounding.
                slack = max(_CREEP / reduced.n_obs, tol)
                controls.tolerance = controls.covariance_tolerance = slack
                total[irls.SIZE] += total[irls.LOSS] * (slack / 4) ** 2 / EPS_SQUARED
            stage = loop.advance(layout, state, work, QR_PASS)
            if controls.steps > steps:
                base, is_exact = reduced, not share
        return stage, is_exact


def covariance_roots(r: Array, skipped: Array, shared: Tangent) -> Array:
    """Return each curve's rows T of the joint R⁻¹, less their zeros. Its covariance is σ²TTᵀ."""
    count, own, p = *skipped.shape, r.shape[1]
    inverse = shared.inverse() * shared.column_scales[:, None]
    roots = np.zeros((count, p, p))
    roots[:, :own, :own], roots[:, own:, own:] = np.eye(own) * ~skipped[:, None], inverse
    roots[:, :own, own:] = -np.einsum("bij,jk->bik", r[:, :own, own:p], inverse)
    roots[:, :own] = solve_own(r, roots[:, :own])
    return roots


def with_other_curves(tangent: Tangent, rows: Array, variance: float, df: int) -> Tangent:
    """Return a curve's tangent with the `rows` in which other curves inform its parameters.

    It has its block of the joint covariance, for that `variance` in the caller's units, and the
    count of rows that gives it the joint fit's degrees of freedom.
    """
    layout, state, unit = tangent.layout, tangent.state.copy(), float(tangent.residual_scales[0])
    joint = Tangent(layout, state, variance * unit * unit, tangent.rule, tangent.known_variance)
    factor = joint.last_factor[:, :-1]
    scales = tangent.column_scales * math.sqrt(tangent.weight_scale)
    factor[:] = np.linalg.qr(np.vstack([factor, rows * scales]), "r")
    loop.launch(layout, state, 1.0, 1.0, 0)
    loop.advance(layout, state, np.empty(layout.work_size), QR_PASS)
    state[layout.factor + layout.counts + USED] = df + joint.rank
    return joint

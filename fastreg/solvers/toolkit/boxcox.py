"""The profile likelihood of the power λ in the transformation of Box and Cox (1964).

One QR pass gives the residual sum of squares for a whole *window* of λ, by Chebyshev interpolation.
See `fastreg_kernels.toolkit.powers`.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from fastreg_kernels.engine.householder import merge_factors
from fastreg_kernels.linear.factor import begin
from fastreg_kernels.toolkit.powers import NODES, PLACES, REACH, powers_step, squares_at

from ...data.columns import Array, Columns
from ...rows.base import Rows
from ...rows.factor import factor_of, qr_step
from ...rows.memory import MemoryRows
from ...rows.step import Step
from ...support.errors import BadValueError
from ...support.frozen import quiet
from ..constant import constant_coefficients
from ..irls.solution import on_design
from ..solution import Solution, least_squares
from ..state import StateParts

#: The logarithm of the largest power of y that is formed.
RANGE = 600.0
#: Beside the transformed response, smaller residuals than this are rounding.
_ROUNDING = 1e-14
_ENDLESS = "lambda has no finite estimate: the likelihood rises without end"
_PLACES, _MAX_STEPS = np.array(PLACES), 100
#: Takes values at the nodes to the Chebyshev coefficients of their interpolant's derivative.
_DIFFERENTIATE = chebyshev.chebder(np.cos(np.outer(range(NODES), np.arccos(_PLACES))) * (2 / NODES))


class _Window(NamedTuple):
    """The QR of the transformed responses at the Chebyshev nodes of a range of λ."""

    #: Their projections on the design's Q, for the signs that R has in `PowerProfile.plain`.
    effects: Array
    #: R of their residuals.
    triangle: Array
    #: The logarithm of what they were multiplied by, and the squared length of their rounding.
    log_gain: float
    floor: float


def transform(logs: Any, lam: float) -> Any:
    """Return (y^λ − 1) / λ, from log y."""
    return np.expm1(lam * logs) / lam if lam else logs


def transform_slope(logs: Array, lam: float) -> Array:
    """Return the derivative of (y^λ − 1) / λ in λ, from log y."""
    if abs(lam) < 1e-7:  # The exact form would cancel.
        return logs * logs / 2
    scaled = lam * logs
    slopes = np.expm1(scaled)
    slopes *= scaled - 1
    slopes += scaled
    slopes /= lam * lam
    return slopes


class PowerProfile:
    """Least squares for any power of some rows' response.

    The response is divided by its geometric mean, so that its units drop out.
    """

    def __init__(self, rows: Rows, plain: Solution) -> None:
        assert rows.y is not None
        y, used = rows.y.vector(), np.ones(rows.x.rows, bool)
        every: Any = slice(None)
        if plain.n_obs < len(y):
            every = used = rows.used()
        if (least := float(y[every].min())) <= 0:
            row = (used & (y <= 0)).argmax()
            raise BadValueError(f"y must be positive for boxcox, but is {y[row]} at row {row}")
        self.rows, self.plain, self.n = rows, plain, plain.n_obs
        # Ratios keep the digits of a response that varies little.
        middle = math.sqrt(least) * math.sqrt(y[every].max())
        if every is used:
            y[y <= 0] = middle
        with quiet():
            self.logs = logs = np.log(np.divide(y, middle, out=y), out=y)
        mean = float(logs[every].sum()) / self.n
        logs -= mean
        self.log_mean = mean + math.log(middle)
        self._ends = float(logs[every].min()), float(logs[every].max())
        self.spread = widest = max(-self._ends[0], self._ends[1])
        if every is used:
            widest = np.nanmax(np.abs(logs))
        #: The coefficients that give 1 in every row, if the design holds the constant.
        self.constant = constant_coefficients(rows)
        #: A constant in the model absorbs the geometric mean. Otherwise it stays in the logarithms.
        self._origin = self.log_mean if self.constant is None else 0.0
        #: No power within this overflows.
        self.most = RANGE / max(widest + abs(self._origin), 1e-300)
        self._reach = REACH / max(self.spread + abs(self._origin), 1e-100)
        self._windows: dict[int, _Window] = {}
        #: A window would have to expand sparse columns, so each λ then gets a fit of its own.
        self._refits = bool(rows.costs.gram_rounding)
        self._shares = np.empty(NODES)

    def fit(self, z: Array) -> tuple[Rows, Solution]:
        """Return the rows with z as their response, and least squares on them."""
        old, y = self.rows, Columns("y", z)
        assert old.y is not None
        y.names, y.index = old.y.names, old.y.index
        rows = MemoryRows(old.x, y, old.weights, None, old.intercept, old.drop)
        return rows, least_squares(rows)

    def derivative_fit(self, lam: float) -> Solution:
        """Return the least-squares coefficients of the transformed response's derivative in λ.

        If the design holds the constant, that is the response over its geometric mean. The
        coefficients are linear in the response, so a window gives them with no pass over the rows.
        """
        if self._refits:
            return self.fit(transform_slope(self.logs + self._origin, lam))[1]
        (effects, _, log_gain, _), place = self._window(lam)
        polynomials = np.cos(np.arange(NODES - 1) * math.acos(min(max(place, -1), 1)))
        scaled = self.plain.inverse() @ (effects @ (polynomials @ _DIFFERENTIATE))
        coef_dd = np.zeros(2 * len(scaled))
        coef_dd[::2] = scaled * (math.exp(-log_gain) / self._reach)
        return on_design(self.plain, coef_dd * self.plain.response_scales, math.nan)

    def loglik(self, lam: float) -> float:
        """Return the log-likelihood of y itself, maximised over coefficients and variance."""
        spread = self._log_rss(lam) + math.log(math.tau / self.n)
        return (self.plain.log_weights - self.n * (spread + 1)) / 2 - self.n * self.log_mean

    def _log_rss(self, lam: float, floored: bool = False) -> float:
        """Return the logarithm of the residual sum of squares, with scaled weights.

        An exact fit gives −∞ or, if `floored`, the size of its rounding.
        """
        if not abs(lam) <= self.most:
            return math.inf if lam == lam else lam
        if self._refits:
            solution = self.fit(transform(self.logs + self._origin, lam))[1]
            squares, log_gain = solution.rss.item(), math.log(solution.response_scales.item())
            floor = _ROUNDING**2 * (squares + solution.explained.item())
        else:
            (_, triangle, log_gain, floor), place = self._window(lam)
            squares = squares_at(place, triangle, self._shares)
        if squares <= floor and not (floored and floor):
            return -math.inf
        return math.log(max(squares, floor)) - 2 * (log_gain + lam * self._origin)

    def _window(self, lam: float) -> tuple[_Window, float]:
        """Return the window that holds λ, and the place of λ in it, between −1 and 1."""
        number = round(lam / self._reach / 2)
        if number not in self._windows:
            self._windows[number] = self._factorise(2 * number * self._reach)
        return self._windows[number], lam / self._reach - 2 * number

    def _factorise(self, centre: float) -> _Window:
        """Return the window of λ about this centre, from one pass over the rows."""
        old, plain, before = self.rows, self.plain, self.plain.layout
        logs = self.logs + self._origin if self._origin else self.logs
        x = Columns.from_blocks(old.x.argument, old.x.rows, (*old.x.blocks, (logs, 1)))
        x.count += NODES - 1  # The step fills those columns.
        rows = MemoryRows(x, None, old.weights, None, old.intercept, old.drop)
        layout, p, usual = rows.layout, before.p, qr_step(rows.layout)
        state = np.empty(layout.state_size)
        begin(layout, rows.block_descriptors(), state, False)
        own = StateParts(layout, state)
        own.scales[:p], own.inverse_pivots[:p] = plain.column_scales, plain.kept
        own.scales[layout.columns :] = StateParts(before, plain.state).scales[before.columns :]
        own.shifts[:p] = plain.shifts * plain.kept

        top = max(0.0, *(centre * (end + self._origin) for end in self._ends))
        log_gain, lams = math.log(self._reach) - top, centre + self._reach * _PLACES
        own.total[: 2 * NODES] = np.concatenate([lams, math.exp(log_gain) / lams])
        step = Step(
            powers_step, usual.cost + NODES, merge_factors, usual.size, pipelined=usual.pipelined
        )
        rows.reduce(step, state[: layout.factor + 2 * NODES].copy(), own.total)
        r = factor_of(layout, state)
        middle = r[:, p + NODES // 2]
        signs = np.sign(r.diagonal()[:p] * np.sign(plain.inverse_pivots))
        floor = _ROUNDING**2 * float(middle @ middle)
        return _Window(r[:p, p:] * signs[:, None], r[p:, p:].copy(), log_gain, floor)

    def maximise(self) -> tuple[float, float]:
        """Return λ and its standard error, by Newton's method within a bracket."""
        unit = 1 / self.spread  # A change of this in λ bends the response appreciably.
        grid = {step * unit: self._log_rss(step * unit) for step in (-1.99, -1, 0, 1, 1.99)}
        if sum(value == -math.inf for value in grid.values()) > 1:
            raise ValueError(
                "lambda cannot be estimated, because every power of y is fitted exactly"
            )
        while (lam := min(grid, key=grid.__getitem__)) in (min(grid), max(grid)):
            if abs(2 * lam) > self.most:
                raise ValueError(_ENDLESS)
            grid[2 * lam] = self._log_rss(2 * lam)
        low, high = max(at for at in grid if at < lam), min(at for at in grid if at > lam)
        moves, unit = [math.inf, math.inf], self._reach / REACH
        for _ in range(_MAX_STEPS):
            slope, curvature, _ = self._differences(lam, 2e-5 * unit)
            low, high = (low, lam) if slope > 0 else (lam, high)
            move = -slope / curvature if curvature > 0 else math.inf
            # Where the sum is nearly exponential, Newton's steps are all of one small size.
            if not (low <= lam + move <= high and abs(move) < abs(moves[-2]) / 2):
                move = (low + high) / 2 - lam
            lam += move
            moves.append(move)
            if abs(move) <= 1e-9 * unit:
                break
        if abs(lam) + 1e-3 * unit > self.most:
            raise ValueError(_ENDLESS)
        _, curvature, height = self._differences(lam, 1e-3 * unit)
        return lam, math.sqrt(2 * height / self.n / curvature) if curvature > 0 else math.nan

    def _differences(self, lam: float, h: float) -> tuple[float, float, float]:
        """Return the slope, curvature and value of some multiple of the sum of squares."""
        logs = [self._log_rss(at, True) for at in (lam - h, lam, lam + h)]
        top = max(logs)
        below, here, above = (math.exp(value - top) for value in logs)
        return (above - below) / (2 * h), (above + below - 2 * here) / (h * h), here

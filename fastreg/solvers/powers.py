"""The profile likelihood of the Box–Cox power, and its peak."""

import math
from typing import Any

import numpy as np

from fastreg_kernels.engine.householder import merge_factors
from fastreg_kernels.engine.layout import EXTRA
from fastreg_kernels.linear.factor import begin
from fastreg_kernels.toolkit.powers import NODES, PLACES, REACH, powers_step, squares_at

from ..data.columns import Array, Columns
from ..models.linear.linear_fit import LinearFit
from ..rows.base import Rows
from ..rows.memory import MemoryRows
from ..rows.step import Step
from ..support.errors import BadValueError
from ..support.frozen import quiet
from .constant import constant_coefficients
from .qr import factor_of, qr_step
from .solution import Solution, least_squares

#: The logarithm of the largest power of y that is formed.
RANGE = 600.0
#: Beside the transformed response, smaller residuals than this are rounding.
_ROUNDING = 1e-14
_ENDLESS = "lambda has no finite estimate: the likelihood rises without end"
_PLACES, _MAX_STEPS = np.array(PLACES), 100


def transform(logs: Any, lam: float) -> Any:
    """(y^λ − 1) / λ, from log y."""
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


class Powers:
    """A source's response at any λ. It is divided by its geometric mean, so units drop out."""

    def __init__(self, source: Rows, plain: Solution) -> None:
        assert source.y is not None
        y, used = source.y.take(slice(None))[:, 0], np.ones(source.x.rows, bool)
        every: Any = slice(None)
        if plain.n_obs < len(y):
            used = ~np.isnan(LinearFit(source, plain, None).resid) & (source.row_weights() > 0)
            every = used
        if (least := float(y[every].min())) <= 0:
            row = (used & (y <= 0)).argmax()
            raise BadValueError(f"y must be positive for boxcox, but is {y[row]} at row {row}")
        self.source, self.plain, self.n, self.used = source, plain, plain.n_obs, used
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
        self.constant = constant_coefficients(source)
        #: A constant in the model absorbs the geometric mean. Otherwise it stays in the logarithms.
        self._origin = self.log_mean if self.constant is None else 0.0
        #: No power within this overflows.
        self.most = RANGE / max(widest + abs(self._origin), 1e-300)
        self._reach = REACH / max(self.spread + abs(self._origin), 1e-100)
        self._windows: dict[int, tuple[Array, float, float]] = {}
        self._shares = np.empty(NODES)

    def fit(self, z: Array) -> LinearFit:
        old, y = self.source, Columns("y", z)
        assert old.y is not None
        y.names, y.index = old.y.names, old.y.index
        source = MemoryRows(old.x, y, old.weights, None, old.intercept, old.drop)
        return LinearFit(source, least_squares(source), None)

    def drift(self, lam: float) -> LinearFit:
        """Return the fit of the transformed response's derivative in λ.

        If the design holds the constant, that is the response over its geometric mean.
        """
        logs = self.logs + self._origin if self._origin else self.logs
        return self.fit(transform_slope(logs, lam))

    def loglik(self, lam: float) -> float:
        """Of y itself, maximised over the coefficients and the variance."""
        spread = self._log_rss(lam) + math.log(math.tau / self.n)
        return (self.plain.log_weights - self.n * (spread + 1)) / 2 - self.n * self.log_mean

    def _log_rss(self, lam: float, floored: bool = False) -> float:
        """With scaled weights. An exact fit gives −∞ or, if `floored`, its rounding."""
        if not abs(lam) <= self.most:
            return math.inf if lam == lam else lam
        if self.source.shortcut:  # A fold would have to expand the factors.
            solution = self.fit(transform(self.logs + self._origin, lam))._solution
            squares, log_gain = solution.rss.item(), math.log(solution.response_scales.item())
            floor = _ROUNDING**2 * (squares + solution.explained.item())
        else:
            window = round(lam / self._reach / 2)
            if window not in self._windows:
                self._windows[window] = self._fold(2 * window * self._reach)
            triangle, log_gain, floor = self._windows[window]
            squares = squares_at(lam / self._reach - 2 * window, triangle, self._shares)
        if squares <= floor and not (floored and floor):
            return -math.inf
        return math.log(max(squares, floor)) - 2 * (log_gain + lam * self._origin)

    def _fold(self, centre: float) -> tuple[Array, float, float]:
        """R of the residuals at the nodes, the log of their multiplier, and their rounding."""
        old, plain, before = self.source, self.plain, self.plain.layout
        x = Columns(old.x.argument, np.empty((old.x.rows, 0)))
        logs = self.logs + self._origin if self._origin else self.logs
        x.blocks, x.count = (*old.x.blocks, (logs, 1)), old.x.count + NODES
        source = MemoryRows(x, None, old.weights, None, old.intercept, old.drop)
        layout, p, usual = source.layout, before.p, qr_step(source.layout)
        state = np.empty(layout.state_size)
        begin(layout, source.table(), state, False)
        state[layout.scale :][:p], state[layout.inverse :][:p] = plain.column_scales, plain.kept
        state[layout.shift :][:p] = plain.state[before.shift :][:p] * plain.kept
        state[layout.shift - EXTRA : layout.shift] = plain.state[
            before.shift - EXTRA : before.shift
        ]

        top = max(0.0, *(centre * (end + self._origin) for end in self._ends))
        log_gain, lams = math.log(self._reach) - top, centre + self._reach * _PLACES
        state[layout.factor :][: 2 * NODES] = np.concatenate([lams, math.exp(log_gain) / lams])
        step = Step(
            powers_step, usual.cost + NODES, merge_factors, usual.size, pipelined=usual.pipelined
        )
        source.reduce(step, state[: layout.factor + 2 * NODES].copy(), state[layout.factor :])
        r = factor_of(layout, state)
        middle = r[:, p + NODES // 2]
        return r[p:, p:].copy(), log_gain, _ROUNDING**2 * float(middle @ middle)

    def maximise(self) -> tuple[float, float]:
        """λ and its standard error, by Newton's method on the sum of squares within a bracket."""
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
            slope, bend, _ = self._differences(lam, 2e-5 * unit)
            low, high = (low, lam) if slope > 0 else (lam, high)
            move = -slope / bend if bend > 0 else math.inf
            # Where the sum is nearly exponential, Newton's steps are all of one small size.
            if not (low <= lam + move <= high and abs(move) < abs(moves[-2]) / 2):
                move = (low + high) / 2 - lam
            lam += move
            moves.append(move)
            if abs(move) <= 1e-9 * unit:
                break
        if abs(lam) + 1e-3 * unit > self.most:
            raise ValueError(_ENDLESS)
        _, bend, height = self._differences(lam, 1e-3 * unit)
        return lam, math.sqrt(2 * height / self.n / bend) if bend > 0 else math.nan

    def _differences(self, lam: float, h: float) -> tuple[float, float, float]:
        """The slope, the second derivative and the value of some multiple of the sum of squares."""
        logs = [self._log_rss(at, True) for at in (lam - h, lam, lam + h)]
        top = max(logs)
        below, here, above = (math.exp(value - top) for value in logs)
        return (above - below) / (2 * h), (above + below - 2 * here) / (h * h), here

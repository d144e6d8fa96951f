"""A working correlation within groups: its estimate, and the equations that it weights."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, Literal, TypeAlias

import numpy as np

from fastreg_kernels.engine.layout import PANEL, round_up
from fastreg_kernels.irls import estimating as kernels

from ...data.codes import sort_by_code, value_range
from ...data.columns import Array
from ...data.groups import to_groups
from ...data.labels import to_classes
from ...data.order import check_order, check_spelling, date_levels
from ...rows.base import Rows
from ...rows.schedule import split_groups
from ...support.frozen import once
from ...support.jobs import run_jobs

Correlation: TypeAlias = Literal["independence", "exchangeable", "ar1", "unstructured"]
_STRUCTURES = {"ar1": kernels.AUTOREGRESSIVE, "unstructured": kernels.UNSTRUCTURED}
#: The most times that an unstructured correlation may have.
MOST_PERIODS = 500
#: With more rows than this in a group, its lagged products come from a Fourier transform.
_LONG = 512
#: Dearer rows make no more jobs, since each job has its own sums to clear and to merge.
_MOST_COST = 500


class WorkingCorrelation:
    """The rows of a fit in order of group and time, with the structure of their correlation."""

    def __init__(self, rows: Rows, used: Array, name: Correlation) -> None:
        """Take rows with the role "groups" and perhaps "time", and a mask of those in the fit."""
        self.name, self.structure = name, _STRUCTURES.get(name, kernels.EXCHANGEABLE)
        order, times = used.nonzero()[0], None
        if name in _STRUCTURES and "time" in rows.roles:
            distinct, places = to_classes("time", rows.roles["time"][0].labels, are_times=True)
            by_time = to_groups(places.vector()[order].astype(np.int64))
            if name == "ar1":
                check_spelling(distinct)
            order = order[by_time.order]
            times = np.arange(len(by_time.keys)).repeat(np.diff(by_time.starts))
        elif name == "ar1" and date_levels(rows.index):
            groups = to_groups(rows.roles["groups"][0].labels)
            check_order(rows.index, 'correlation="ar1" without time=', groups, either_way=True)
        codes = rows.roles["groups"][0].codes[order]
        starts, by_group = sort_by_code(codes, 0, value_range(codes)[1] + 1)
        sizes = starts[1:] - starts[:-1]
        self.order, self.starts, self.sizes = order[by_group], starts, sizes
        if np.count_nonzero(sizes) < len(sizes):
            self.starts, self.sizes = np.append(0, starts[1:][sizes > 0]), sizes[sizes > 0]
        self.largest = value_range(self.sizes)[1]
        #: Each row's step in time, counting from 0.
        self.times = np.zeros(1, np.int64)
        if times is not None:
            self.times = times[by_group]
            self._check_times()
        elif name in _STRUCTURES:
            self.times = np.arange(len(order)) - self.starts[:-1].repeat(self.sizes)
        self.periods = value_range(self.times)[1] + 1
        if name == "unstructured" and self.periods > MOST_PERIODS:
            raise ValueError(
                f'correlation="unstructured" allows {MOST_PERIODS} times, but there are '
                f'{self.periods:,}; use "ar1" or "exchangeable"'
            )

    def _check_times(self) -> None:
        is_tied = self.times[1:] == self.times[:-1]
        is_tied[self.starts[1:-1] - 1] = False
        if is_tied.any():
            first, second = self.order[is_tied.argmax() :][:2]
            raise ValueError(
                f'time must differ within a group for correlation="{self.name}", but rows {first} '
                f"and {second} have the same"
            )

    def _summing(
        self, shape: tuple[int, ...], cost: float, new_job: Callable[[], Callable[..., None]]
    ) -> Callable[..., Array]:
        """Return a function that adds up jobs on some groups each, given the cost of a row.

        A job takes its groups, the function's own arguments, and sums of that shape.
        """
        cuts = split_groups(self.starts, min(cost, _MOST_COST), math.prod(shape))
        arrays = self.starts, self.order, self.times
        parts = [(self.structure, self.periods, *ends, *arrays) for ends in pairwise(cuts)]
        own_job = new_job()

        def add_up(*arguments: Any) -> Array:
            if len(parts) == 1:
                own_job(parts[0], arguments, sums := np.zeros(shape))
                return sums
            sums = np.zeros((len(parts), *shape))

            def new_worker() -> Callable[[int, int], None]:
                job = new_job()
                return lambda j, _: job(parts[j], arguments, sums[j])

            run_jobs(range(len(parts) + 1), new_worker, None)
            return sums.sum(axis=0)

        return add_up

    @once
    def _sum_pairs(self) -> Callable[..., Array]:
        def job(groups: tuple[Any, ...], values: tuple[Array], sums: Array) -> None:
            kernels.add_pairs(*groups, _LONG, *values, sums)

        cost = 8 + self.structure * min(self.largest, _LONG)
        return self._summing((self.periods**self.structure + 1,), cost, lambda: job)

    def pair_sums(self, values: Array) -> tuple[Array, float]:
        """Return the sums of products within groups, and the sum of squares.

        The products are summed in all, by lag, or by pair of times.
        """
        sums = self._sum_pairs(values)
        for g in np.flatnonzero(self.sizes > _LONG) if self.name == "ar1" else ():
            own = slice(*self.starts[g : g + 2])
            series = np.bincount(self.times[own] - self.times[own.start], values[self.order[own]])
            span, padded = len(series), 2 << len(series).bit_length()
            spectrum = np.square(np.abs(np.fft.rfft(series, padded)))
            sums[1:span] += np.fft.irfft(spectrum)[1:span]
        return sums[:-1], sums.item(-1)

    def estimate(self, products: Array, pairs: Array, variance: float) -> Array:
        """Return the least-squares fit to the `pair_sums` of residuals and of ones.

        The residuals have this `variance`. The fit is one number, or a matrix with NaN for two
        times that no group has together. The caller silences floating-point warnings.
        """
        if self.name == "unstructured":
            upper = (products / variance / pairs).reshape(self.periods, -1)
            return np.triu(upper, 1) + np.triu(upper, 1).T + np.eye(self.periods)
        if self.name == "exchangeable" and (total := products.item()):
            return np.array([total / variance / pairs.item()])
        if self.name != "ar1" or not products.any():
            return np.zeros(1)
        lags = np.flatnonzero(pairs)
        return np.array([_fit_decay(lags, pairs[lags], products[lags] / variance)])

    def is_positive_definite(self, estimate: Array) -> bool:
        """Return whether an estimate is a correlation that the groups could have."""
        if self.name == "unstructured":
            return bool(np.isnan(estimate).any() or np.linalg.eigvalsh(estimate)[0] > 0)
        least = -1 if self.name == "ar1" else -1 / max(self.largest - 1, 1)
        return bool(least < estimate.item() < 1)

    def equations(
        self, x: Array, gains: Array, residuals: Array
    ) -> tuple[Callable[[Array], Array], Array]:
        """Return a function from an estimate of C to Σ ZᵀC⁻¹Z, and where it puts each XᵀC⁻¹r.

        A group's Z is [X, r], where X is `x` with each row times its gain. The function reads the
        arrays as they then are. It fills only the upper triangle, and may add padding.
        """
        p, largest = x.shape[1], self.largest
        width, side = round_up(p + 1, PANEL), largest if self.name == "unstructured" else 1
        scores, size = np.empty((len(self.sizes), width)), (kernels.BUFFERED_ROWS + largest) * width

        def new_job() -> Callable[..., None]:
            buffers = np.empty(size), np.empty(size), np.empty(side * side)
            fixed = p, width, x, gains, residuals, *buffers
            return lambda groups, own, sums: kernels.add_equations(
                *groups, *own, *fixed, sums, scores
            )

        add_up = self._summing((width, width), (width + side) ** 2 / 2, new_job)
        if self.name == "ar1":
            return lambda alpha: add_up(alpha ** np.arange(self.periods)), scores[:, :p]
        return add_up, scores[:, :p]


def _fit_decay(lags: Array, pairs: Array, products: Array) -> float:
    """Return the α that minimises Σ (product − α^lag)² over all pairs.

    It may have several minima, so a coarse search comes before Newton's steps.
    """

    def terms(alpha: float) -> tuple[Array, Array, Array, Array]:
        """Return the lags whose powers are not negligible, those powers, and the lags' sums."""
        end = 1 + lags.searchsorted(-50 / np.log(abs(alpha))) if abs(alpha) < 1 else None
        return lags[:end], alpha ** lags[:end], pairs[:end], products[:end]

    def loss(alpha: float) -> float:
        _, powers, counts, sums = terms(alpha)
        return float((powers * (counts * powers - 2 * sums)).sum())

    sizes = np.tanh(np.linspace(0.01, 1, 12) * (1 + np.log(lags[-1]) / 2)).tolist()
    alpha = min([*sizes, *(-size for size in sizes)], key=loss)
    for _ in range(200):
        own, powers, counts, sums = terms(alpha)
        slopes, errors = own * powers / alpha, sums - counts * powers
        expected = (counts * slopes**2).sum()
        curvature = expected - (errors * slopes * (own - 1)).sum() / alpha
        step = (slopes * errors).sum() / (curvature if curvature > 0 else expected)
        if not 1e-14 < abs(step) < np.inf:
            break
        before = loss(alpha)
        while abs(step) > 1e-9 and not loss(alpha + step) <= before:
            step /= 2
        alpha += step
    return float(alpha)

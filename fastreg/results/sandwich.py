"""Robust covariances. Each meat is the Gram matrix of some sums of the rows' scores.

A score is a whitened row times its weighted residual. HC takes them one by one, and clustering
adds them by group. Newey–West adds every run of lags + 1 in a row, which gives Bartlett's weights
at a cost that does not depend on the lags.
"""

import math
import operator
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np

from fastreg_kernels.engine.layout import WEIGHT
from fastreg_kernels.linear import rows as outputs
from fastreg_kernels.linear.factor import FOLD
from fastreg_kernels.linear.influence import CANCELLATION
from fastreg_kernels.linear.scores import add_by_group, scale_block, sum_windows

from ..alerts import RankWarning, warn
from ..data.columns import Array
from ..data.labels import Grouping, intersection, to_groupings
from ..engine.group_sums import sums_by_group
from ..engine.reweighting import Estimate
from ..engine.solution import RowValues, Solution
from ..engine.solver import factor_of, run_stage, triangular_factor
from ..engine.source import Source
from .covariance import Covariance, Meat
from .deletion import leverage_rounding, refit_without
from .frozen import quiet

KINDS = ("classic", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC")
_NEEDED = outputs.WEIGHTED_RESIDUALS | outputs.ROOTS
#: The power of 1 − leverage that divides a residual.
_POWERS = {"HC2": 0.5, "HC3": 1.0}


class Request(NamedTuple):
    """The checked `cov`, `clusters` and `lags` arguments."""

    kind: str
    groupings: list[Grouping]
    lags: int | None


class Sandwich(NamedTuple):
    meats: list[Meat]
    description: str


def check_request(
    cov: Any, clusters: Any, lags: Any, data: Any = None, resident: bool = True
) -> Request:
    """`data` is the table of a formula, whose columns `clusters` may name.

    Unless the rows are `resident`, each chunk has its own labels.
    """
    if not isinstance(cov, str) or cov not in KINDS:
        raise ValueError(f"cov must be one of {', '.join(map(repr, KINDS))}, not {cov!r}")
    if (cov == "cluster") != (clusters is not None):
        raise ValueError('clusters and cov="cluster" must be given together')
    if lags is not None:
        if cov != "HAC":
            raise ValueError(f'lags applies to cov="HAC", but cov is {cov!r}')
        try:
            lags = operator.index(lags)
        except TypeError:
            raise TypeError(f"lags must be a whole number, not {lags!r}") from None
        if lags < 0:
            raise ValueError(f"lags must not be negative, but is {lags}")
    return Request(
        cov, [] if clusters is None or not resident else to_groupings(clusters, data), lags
    )


def estimate(request: Request, source: Source, solution: Solution) -> Sandwich:
    if request.kind == "cluster":
        return _clustered(source, solution, [way.codes for way in request.groupings])
    if request.kind == "HAC":
        return _newey_west(source, solution, request.lags)
    factors = Factors(solution)
    factors.factors = score_factors(source, solution, _POWERS.get(request.kind, 0))
    weight = solution.n_obs / (solution.df_resid or math.nan) if request.kind == "HC1" else 1.0
    return Sandwich(factors.meats(weight), f"heteroskedasticity-consistent ({request.kind})")


def score_factors(source: Source, solution: Solution, power: float) -> list[Array]:
    """For each response, a factor of the scores' Gram matrix."""
    if not source.resident:
        from ..chunks import sandwich

        return sandwich.score_factors(cast(Any, source), solution, power)
    if source.shortcut:
        multiples = _multiples(source, solution, power)[0]
        return [_weighted_factor(source, solution, row) for row in multiples]
    factors = Factors(solution)
    for response, _, scores in _scores(source, solution, power):
        factors.add(response, scores)
    return factors.factors


def undefined_message(row: str) -> str:
    return f"{row} has leverage 1, so HC2 and HC3 are undefined; HC1 is not"


class Factors:
    """For each response, R of all the rows added so far."""

    def __init__(self, solution: Solution) -> None:
        layout = solution.layout
        self.factors = [np.zeros((0, layout.p))] * layout.k
        self.defined = solution.df_resid > 0

    def add(self, response: int, rows: Array) -> None:
        if len(rows):
            self.factors[response] = triangular_factor(np.vstack([self.factors[response], rows]))

    def meats(self, weight: float) -> list[Meat]:
        return [[(weight if self.defined else math.nan, factor)] for factor in self.factors]


def _scores(
    source: Source, solution: Solution, power: float = 0
) -> Iterator[tuple[int, Any, Array]]:
    """For each block and response: the positions of the rows in the fit, and their scores."""
    p = solution.layout.p
    wanted = _NEEDED | outputs.WHITENED | (outputs.LEVERAGE if power else 0)
    for block, values, residuals in _adjusted(
        source, solution, solution.row_blocks(source, wanted), power
    ):
        vectors, used = values.vectors, values.roots > 0
        rows: Any = block
        if not used.all():
            rows, vectors = block.start + np.flatnonzero(used), vectors[used]
            residuals = np.compress(used, residuals, axis=1)
        scores = vectors if len(residuals) == 1 else np.empty_like(vectors)
        for response, by_row in enumerate(residuals):
            scale_block(len(scores), p, vectors, by_row, np.ones(p), scores)
            yield response, rows, scores


def _adjusted(
    source: Source, solution: Solution, blocks: Iterable[tuple[slice, RowValues]], power: float
) -> Iterator[tuple[slice, RowValues, Array]]:
    """Each block with its weighted residuals over that power of 1 − leverage."""
    warned = not solution.df_resid or source.deletions is not None  # A chunk leaves that to others.
    for block, values in blocks:
        residuals = values.responses
        residuals[solution.rss == 0] *= 0  # What is left of such residuals is rounding.
        if power:
            slack = _slack(source, solution, block.start, values.leverage, residuals)
            if (exact := (values.roots > 0) & np.isnan(slack)).any() and not warned:
                row, warned = block.start + exact.argmax(), True
                warn(undefined_message(f"row {row}"), RankWarning)
            with quiet():
                residuals = residuals / slack**power
        yield block, values, residuals


def _multiples(source: Source, solution: Solution, power: float = 0) -> tuple[Array, Array]:
    """For a sparse design: each row's score over its x, and which rows are in the fit."""
    values = solution.rows(source, _NEEDED | (outputs.LEVERAGE if power else 0))
    ((_, _, residuals),) = _adjusted(source, solution, [(slice(0, None), values)], power)
    used = values.roots > 0
    return np.where(used, residuals * values.roots, 0.0), used


def _weighted_factor(source: Source, solution: Solution, multiples: Array) -> Array:
    """A factor of the scores' Gram matrix, from a fold of X with their squares for weights."""
    layout, state = solution.layout, solution.state[: solution.layout.state_size].copy()
    if np.isnan(multiples).any():
        return np.full((1, layout.p), np.nan)
    state[layout.scale + layout.columns + WEIGHT] = 1
    run_stage(source.reweighted(multiples * multiples), state, FOLD)
    return factor_of(layout, state)[:, : layout.p] @ solution.inverse(shifted=True)


def _slack(
    source: Source, solution: Solution, start: int, leverage: Array, residuals: Array
) -> Array:
    """1 − leverage, or NaN for 0. Where it cancels, it and the residuals come from refits."""
    slack = 1 - leverage
    if isinstance(solution, Estimate):
        slack[slack < leverage_rounding(source, solution)] = np.nan
    elif doubtful := (start + np.flatnonzero(slack < CANCELLATION)).tolist():
        for row, deletion in refit_without(source, solution, doubtful):
            slack[row - start], residuals[:, row - start] = deletion.slack, deletion.residuals
    return slack


def count_lags(lags: int | None, rows: int) -> int:
    return min(int(4 * (rows / 100) ** (2 / 9)), rows - 1) if lags is None else lags


def _newey_west(source: Source, solution: Solution, lags: int | None) -> Sandwich:
    n, p, k = solution.n_obs, solution.layout.p, solution.layout.k
    lags = count_lags(lags, n)
    if lags >= n:
        raise ValueError(f"lags must be less than the {n} rows in the fit, but is {lags}")
    factors, recent, seen = Factors(solution), np.zeros((k, lags + 2, p)), [0] * k

    def add(response: int, scores: Array) -> None:
        sum_windows(len(scores), p, scores, seen[response], lags + 1, recent[response])
        seen[response] += len(scores)
        factors.add(response, scores)

    for response, _, scores in _scores(source, solution):
        add(response, scores)
    for response in range(k):
        add(response, np.zeros((lags, p)))  # the runs that reach past the end
    return Sandwich(factors.meats(1 / (lags + 1)), f"Newey–West with {lags} lags")


def with_intersection(ways: list[Array]) -> list[Array]:
    return [*ways, intersection(*ways)] if len(ways) == 2 else ways


def group_sums(source: Source, solution: Solution, ways: list[Array]) -> list[tuple[Array, Array]]:
    """For each way: the sums of scores, (k, groups, p), and which groups have rows in the fit."""
    p, k = solution.layout.p, solution.layout.k
    sizes = [max(codes.max() + 1, 1) for codes in ways]
    sums: list[Any] = [] if source.shortcut else [np.zeros((k, size, p)) for size in sizes]
    present = [np.zeros(size, bool) for size in sizes]
    if source.shortcut:
        multiples, used = _multiples(source, solution)
        for codes, marks in zip(ways, present, strict=True):
            groups, marks[codes[used]] = np.maximum(codes, 0, dtype=np.int64), True
            parts = source.shortcut, solution.state, groups, len(marks)
            sums.append([sums_by_group(*parts, row) for row in multiples])
    for response, rows, scores in () if source.shortcut else _scores(source, solution):
        for codes, totals, marks in zip(ways, sums, present, strict=True):
            groups = np.maximum(codes[rows], 0, dtype=np.int64)
            add_by_group(len(scores), p, scores, groups, totals[response])
            marks[groups] = True
    return list(zip(sums, present, strict=True))


def condensed(sums: Iterable[Array]) -> list[Array]:
    """For each response, at most p rows that have the Gram matrix of its groups' sums."""
    return [triangular_factor(rows) if len(rows) > rows.shape[1] else rows for rows in sums]


def _clustered(source: Source, solution: Solution, ways: list[Array]) -> Sandwich:
    """As sandwich::vcovCL: V₁, or V₁ + V₂ − V₁₂, each with its own G / (G − 1).

    Least squares alone also has the factor (n − 1) / df_resid.
    """
    if source.resident:
        every = group_sums(source, solution, with_intersection(ways))
        found = [(int(present.sum()), condensed(sums)) for sums, present in every]
    else:
        from ..chunks.sandwich import group_factors

        found = group_factors(cast(Any, source), solution)
    counts, named = [count for count, _ in found], min(len(found), 2)
    if min(counts) < 2:
        raise ValueError("clusters must divide the rows in the fit into at least two groups")
    small_sample = (solution.n_obs - 1) / solution.df_resid if solution.df_resid else math.nan
    if isinstance(solution, Estimate) and solution.df_resid:
        small_sample = 1.0
    weights = [
        sign * small_sample * g / (g - 1) for sign, g in zip((1, 1, -1), counts, strict=False)
    ]
    meats: list[Meat] = [
        [(weight, factors[response]) for weight, (_, factors) in zip(weights, found, strict=True)]
        for response in range(solution.layout.k)
    ]
    if named == 2 and (Covariance(solution, meats).variances(solution.inverse()) < 0).any():
        warn(
            "two-way clustering gave a negative variance, as it can with few groups, so some "
            "standard errors are NaN",
            RankWarning,
        )
    return Sandwich(meats, f"clustered in {' and '.join(map(str, counts[:named]))} groups")

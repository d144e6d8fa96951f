"""Predictions for new rows."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeAlias, TypedDict, get_args

import numpy as np

from ..data.columns import Array, Columns, to_columns, to_vector
from ..data.faults import raise_first_fault
from ..data.lazy import lazy_library
from ..data.units import in_units
from ..rows.base import Rows
from ..rows.memory import MemoryRows
from ..solvers.new_rows import all_finite, errors_and_limits, limits_in_place, with_meat_in_factor
from ..solvers.predictor import LinearPredictor
from ..solvers.sandwich.scores import squared_lengths
from ..solvers.solution import Solution
from ..support.frozen import quiet
from ..support.types import ColumnLike
from ..support.words import count as counted
from .covariance.factored import Sandwich, basis_of, df_for_tests
from .covariance.unreplicated import ORTHOGONAL
from .wald import t_quantile

if TYPE_CHECKING:
    from ..formula.spec import ModelSpec

#: Limits for the mean, or for a new response.
Interval: TypeAlias = Literal["confidence", "prediction"]
_INTERVALS = get_args(Interval)
#: So many new rows repay folding a sandwich's meat into R.
_MANY = 400
#: Each factor that is folded in takes a copy of the solution, and a pass.
_FEW_FACTORS = 16
#: Whether a generalised linear model predicts the mean or the linear predictor.
Scale: TypeAlias = Literal["response", "link"]
#: Whether a level that the fit did not see, or a value beyond the range of `bs`, raises or is NaN.
Unseen: TypeAlias = Literal["raise", "nan"]


class CommonOptions(TypedDict, total=False):
    """The keywords that every `predict` takes, besides `interval`."""

    level: float
    scale: Scale
    unseen: Unseen


class WeightedOptions(CommonOptions, total=False):
    """The keywords of `predict` for a model that has prediction intervals, but no offset."""

    weights: ColumnLike | None


class PredictOptions(WeightedOptions, total=False):
    """The keywords of `predict` for a model with a linear predictor."""

    offset: ColumnLike | None


class DesignShape(Protocol):
    """What new rows must agree with: a fit's `p` design columns and `k` responses."""

    @property
    def p(self) -> int: ...
    @property
    def k(self) -> int: ...
    @property
    def intercept(self) -> int: ...
    @property
    def offset(self) -> int: ...


class Prediction(NamedTuple):
    """Predictions with an interval. `se` is the standard error of the mean, for either interval.

    >>> import fastreg as fr
    >>> band = fr.ols([1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8]).predict([5], interval="prediction")
    >>> band.lower.round(2), band.fit.round(2), band.upper.round(2)
    (array([9.47]), array([10.85]), array([12.23]))
    """

    #: The predictions.
    fit: Array
    #: The standard errors of the predicted means.
    se: Array
    #: The interval's lower limits.
    lower: Array
    #: The interval's upper limits.
    upper: Array


@quiet()
def with_interval(
    mean: Array, se: Array, multiple: Any, sigma: Any = None, precisions: Array | None = None
) -> Prediction:
    """Return predictions with the limits `mean` ± `multiple` standard errors.

    With `sigma` the limits are for a new response, whose own variance is sigma² / `precisions`.
    `multiple` comes from `t_quantile`. All broadcast, and `se` is blanked where `mean` is NaN.
    """
    se[np.isnan(mean)], spread = np.nan, se
    if sigma is not None:
        if precisions is not None:
            raise_first_fault([Columns("weights", precisions)], nan_allowed=True)
            sigma = sigma / np.sqrt(precisions)
        spread = np.hypot(se, sigma)
    half = multiple * spread
    return Prediction(mean, se, mean - half, mean + half)


def check_interval(
    interval: Any,
    scale: Any,
    normal: bool,
    weights: Any = None,
    unseen: Any = "raise",
    no_intervals: str = "",
) -> None:
    """Raise unless these arguments of `predict` are valid.

    `normal` is true of normal errors, and `no_intervals` says why a fit has none.
    """
    if interval is not None and no_intervals:
        raise ValueError(f"interval must be None: {no_intervals}")
    if not isinstance(scale, str) or scale not in ("response", "link"):
        raise ValueError(f'scale must be "response" or "link", not {scale!r}')
    if interval is not None and not (isinstance(interval, str) and interval in _INTERVALS):
        raise ValueError(f'interval must be None, "confidence" or "prediction", not {interval!r}')
    if interval == "prediction" and not normal:
        raise ValueError('interval="prediction" needs a model with normal errors; use "confidence"')
    if weights is not None and interval != "prediction":
        raise ValueError('weights applies only to interval="prediction"')
    if not isinstance(unseen, str) or unseen not in ("raise", "nan"):
        raise ValueError(f'unseen must be "raise" or "nan", not {unseen!r}')


def new_rows(
    layout: DesignShape,
    columns: "tuple[str, ...] | ModelSpec | None",
    new: Any,
    offset: Any,
    by: Any = None,
    unseen: Unseen = "raise",
) -> Rows:
    """Take in new rows. The caller must check that the offset lines up with them.

    `by` gives the groups that a formula's `lag` stays within.
    """
    if isinstance(new, Columns):  # a design that is already made
        columns = None
    if columns is not None and not isinstance(columns, tuple):
        from ..formula.model_frame import new_columns

        x, offsets = new_columns(columns, new, offset, by, unseen == "nan")
        if x.count != layout.p - layout.intercept:  # Only a forged file has such a formula.
            raise ValueError("the fit's formula and its coefficients do not agree")
        return MemoryRows(x, offset=offsets, intercept=bool(layout.intercept), k=layout.k)
    if layout.offset and offset is None:
        raise ValueError("offset is needed for the new rows, because the fit had one")
    x, count = to_columns("new", new, columns), layout.p - layout.intercept
    if x.count != count:
        advice = "; pass one row as a matrix or a frame, [[...]]" if x.flat else ""
        raise ValueError(f"new has {counted(x.count, 'column')}, but the fit has {count}{advice}")
    offsets = None if offset is None else to_vector("offset", offset)
    return MemoryRows(x, offset=offsets, intercept=bool(layout.intercept), k=layout.k)


def default_weights(
    name: str | None, new: Any, variables: Sequence[str] | None = None
) -> str | None:
    """Return the name of the fit's column of weights, if the new table has such a column too.

    With the formula's `variables`, `new` may be a series.
    """
    if name is None or isinstance(new, Columns):
        return None
    from ..data.table import Table
    from ..rows.chunked.batches import column_names

    names = map(str, column_names(new)) if lazy_library(new) else Table("new", new, variables)
    return name if name in names else None


def new_weights(rows: Rows, weights: Any, units: str | None = None) -> Columns | None:
    """Return the new rows' weights in the fit's `units`. After a formula they may name a column."""
    if isinstance(weights, str) and rows.x.table is not None:
        from ..data.table import Table

        column = Table("new", rows.x.table).variable(weights, "weights")
        weights = column.quantity if column.units else column.numbers
    return None if weights is None else to_vector("weights", in_units("weights", weights, units))


class ClassicErrors(NamedTuple):
    """One response's errors, in the form √(`variance`·leverage) that classic ones have."""

    #: The fit's own solution, or one that has a sandwich's meat in its R.
    solution: Solution
    variance: float
    df_test: float


def as_classic(solution: Solution, sandwich: Sandwich | None) -> ClassicErrors | None:
    """Return a fit's errors in that form, if it has one response and a sandwich that is simple."""
    if solution.n_responses > 1 or (sandwich and len(sandwich.meats) > 1):
        return None
    if not sandwich:
        return ClassicErrors(solution, solution.first_variance, solution.df_test)
    (weight, factor), *others = sandwich.meats[0]
    if others or sandwich.unreplicated or sandwich.basis or sandwich.satterthwaite:
        return None
    folded = with_meat_in_factor(solution, factor)
    return ClassicErrors(folded, weight, df_for_tests(solution, sandwich)) if folded else None


def predict_at(
    solution: LinearPredictor,
    rows: Rows,
    interval: str | None,
    level: float,
    precisions: Columns | None = None,
    sandwich: Sandwich | None = None,
    classic: ClassicErrors | None = None,
) -> list[Array]:
    """Return the members of a `Prediction`, or just the first, each with a row for each response.

    The errors are classic unless there is a `sandwich`, whose `classic` form may be known.
    """
    if not interval:
        return [checked(solution.fitted(rows), rows)]
    assert isinstance(solution, Solution)  # Only a solution that has R offers intervals.
    multiple = t_quantile(level, df_for_tests(solution, sandwich))
    # New rows are read with a weight of 1, whatever the scale of the fit's weights.
    variances = units = solution.variance
    own: Solution | None = None if sandwich else solution
    if sandwich and not classic and _repays_folding(rows):
        classic = as_classic(solution, sandwich)
    if classic and not rows.x.sparse:
        own, units = classic.solution, np.array([classic.variance])
    if own:
        values = own.per_row(rows, "fitted", "leverage")
        mean, squares = values.responses, values.leverage[None]
    else:
        assert sandwich
        mean, squares = solution.fitted(rows), _robust_variances(solution, sandwich, rows)
        units = np.ones(len(mean))
    sigma = np.zeros(len(mean))
    if interval == "prediction":
        with quiet():
            sigma = np.sqrt(variances) / solution.residual_scales
    scales = solution.response_scales
    parts = errors_and_limits(checked(mean, rows), squares, units, scales, multiple, sigma)
    if sandwich and sandwich.satterthwaite:
        whitened = solution.per_row(rows, "whitened").vectors
        multiple = t_quantile(level, sandwich.satterthwaite.of_each(whitened))
    elif not precisions:
        return [mean, *parts]
    weights = precisions.vector() if precisions else None  # The limits differ from row to row.
    return list(with_interval(mean, parts[0], multiple, sigma[:, None], weights))


def interval_in_place(
    solution: Solution,
    out: Array,
    interval: str,
    level: float,
    classic: ClassicErrors | None = None,
) -> list[Array]:
    """Return `predict_at`, in vectors, from `fitted_and_leverages` of the `classic` solution."""
    _, variance, df = classic or (solution, solution.first_variance, solution.df_test)
    sigma = 0.0
    if interval == "prediction":
        sigma = math.sqrt(solution.first_variance) / solution.response_scales.item(0)
        sigma /= math.sqrt(solution.weight_scale)
    return limits_in_place(solution, out, variance, t_quantile(level, df), sigma)


def _repays_folding(rows: Rows) -> bool:
    return rows.x.rows >= _MANY + rows.x.count and not rows.x.sparse


@quiet()
def _robust_variances(solution: Solution, sandwich: Sandwich, rows: Rows) -> Array:
    """Return the scaled variance of each response's mean at each row, under a sandwich.

    It is NaN for a mean that rests on one cluster or row.
    """
    solution = basis_of(solution, sandwich)
    variances = np.zeros((len(sandwich.meats), rows.x.rows))
    parts = [(i, *part) for i, meat in enumerate(sandwich.meats) for part in meat]
    factors = [factor for _, _, factor in parts]
    if unreplicated := sandwich.unreplicated:
        factors.append(unreplicated.direction[None])
    few = _repays_folding(rows) and len(factors) <= _FEW_FACTORS and not unreplicated
    folded = [own for f in factors if few and (own := with_meat_in_factor(solution, f))]
    if len(folded) == len(factors):
        squares: Any = [own.leverage(rows) for own in folded]
    else:
        squares = squared_lengths(rows, solution, factors)
    for j, (response, weight, _) in enumerate(parts):
        variances[response] += weight * squares[j]
    if unreplicated:
        variances[:, squares[-1] > ORTHOGONAL**2 * solution.leverage(rows)] = np.nan
    return variances


def checked(fit: Array, rows: Rows) -> Array:
    """Return the predictions, or raise if a row has an infinity. A missing value gives NaN."""
    if not all_finite(fit[:1] if fit.ndim > 1 else fit):  # It would spoil every response.
        rows.raise_fault(nan_allowed=True)
    return fit

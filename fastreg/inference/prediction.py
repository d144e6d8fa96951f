"""Predictions for new rows."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastreg_kernels.engine.layout import Layout
from fastreg_kernels.engine.vectors import all_finite
from fastreg_kernels.linear import rows as outputs

from ..data.columns import Array, Columns, check_aligned, to_columns, to_vector
from ..data.faults import raise_first_fault
from ..data.lazy import lazy_library
from ..reports import summary as text
from ..rows.base import Rows
from ..rows.memory import MemoryRows
from ..solvers.null_space import NullSpace
from ..support.frozen import quiet
from .covariance.factored import Covariance
from .covariance.unreplicated import ORTHOGONAL
from .wald import t_quantile

if TYPE_CHECKING:
    from ..formula.recipe import ModelSpec


class Prediction(NamedTuple):
    """Predictions with an interval. `se` is the standard error of the mean, for either interval.

    >>> import fastreg as fr
    >>> band = fr.ols([1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8]).predict([5], interval="prediction")
    >>> band.lower.round(2), band.fit.round(2), band.upper.round(2)
    (array([9.47]), array([10.85]), array([12.23]))
    """

    fit: Array
    se: Array
    lower: Array
    upper: Array


def check_interval(interval: Any, scale: Any, normal: bool) -> None:
    if not isinstance(scale, str) or scale not in ("response", "link"):
        raise ValueError(f'scale must be "response" or "link", not {scale!r}')
    if not isinstance(interval, str | None) or interval not in (None, "confidence", "prediction"):
        raise ValueError(f'interval must be None, "confidence" or "prediction", not {interval!r}')
    if interval == "prediction" and not normal:
        raise ValueError('interval="prediction" needs a model with normal errors; use "confidence"')


def new_rows(
    layout: Layout,
    columns: "tuple[str, ...] | ModelSpec | None",
    new: Any,
    offset: Any,
    by: Any = None,
) -> Rows:
    """Take in new rows. The caller must check that the offset lines up with them.

    `by` gives the groups that a formula's `lag` stays within.
    """
    if isinstance(new, Columns):  # a design that is already made
        columns = None
    if columns is not None and not isinstance(columns, tuple):
        from ..formula.intake import new_columns

        x, offsets = new_columns(columns, new, offset, by)
        return MemoryRows(x, offset=offsets, intercept=bool(layout.intercept), k=layout.k)
    if layout.offset and offset is None:
        raise ValueError("offset is needed for the new rows, because the fit had one")
    x, count = to_columns("new", new, columns), layout.p - layout.intercept
    if x.count != count:
        advice = "; pass one row as a matrix or a frame, [[...]]" if x.flat else ""
        raise ValueError(
            f"new has {text.count(x.count, 'column')}, but the fit has {count}{advice}"
        )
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
    from ..rows.chunked.readers import column_names

    names = map(str, column_names(new)) if lazy_library(new) else Table("new", new, variables)
    return name if name in names else None


def new_weights(source: Rows, weights: Any) -> Columns | None:
    """After a formula, they may name a column of the new table."""
    if isinstance(weights, str) and source.x.table is not None:
        from ..data.table import Table

        weights = Table("new", source.x.table).variable(weights, "weights").numbers
    return None if weights is None else to_vector("weights", weights)


def predict(
    covariance: Covariance,
    null_space: NullSpace | None,
    columns: "tuple[str, ...] | ModelSpec | None",
    new: Any,
    offset: Any,
    weights: Any,
    interval: str | None,
    level: float,
) -> list[Array]:
    """The members of a `Prediction`, or just the first, each with a row for each response."""
    solution = covariance.solution
    layout = solution.layout
    if weights is not None and interval != "prediction":
        raise ValueError('weights applies only to interval="prediction"')
    source = new_rows(layout, columns, new, offset)
    precisions = new_weights(source, weights)
    check_aligned(source.x, (source.offset, precisions))
    parts = predict_rows(covariance, source, precisions, interval, level)
    if null_space is not None:
        unknown = ~null_space.estimable(source.x)
        for part in parts:
            part[:, unknown] = np.nan
    return parts


def predict_rows(
    covariance: Covariance,
    source: Rows,
    precisions: Columns | None,
    interval: str | None,
    level: float,
) -> list[Array]:
    solution, layout, x = covariance.solution, source.layout, source.x
    if not interval:
        return [checked(solution.rows(source, outputs.FITTED).responses, source)]
    multiple = t_quantile(level, covariance.df_test)
    with quiet():
        # New rows are read with a weight of 1, whatever the scale of the fit's weights.
        if covariance.meats is None:
            values = solution.rows(source, outputs.FITTED | outputs.LEVERAGE)
            variances = np.outer(solution.variance, values.leverage)
        elif source.shortcut and source.shortcut.repays_inverse:
            from ..rows.sparse_products import robust_variances

            values = solution.rows(source, outputs.FITTED)
            squares = partial(robust_variances, source.shortcut, solution.state)
            variances = squares(covariance.meats)
            if covariance.unreplicated:
                along = squares([[(1.0, covariance.unreplicated.direction[None])]])[0]
                leverage = solution.rows(source, outputs.LEVERAGE).leverage
                variances[:, along > ORTHOGONAL**2 * leverage] = np.nan
        else:
            values = solution.rows(source, outputs.FITTED)
            variances = np.empty((layout.k, x.rows))
            for rows, block in solution.row_blocks(source, outputs.WHITENED):
                variances[:, rows] = covariance.variances(block.vectors)
        fit = checked(values.responses, source)
        se = spread = np.sqrt(variances) / solution.response_scales[:, None]
        if interval == "prediction":
            sigma = (np.sqrt(solution.variance) / solution.residual_scales)[:, None]
            if precisions is not None:
                raise_first_fault([precisions], nan_allowed=True)
                sigma = sigma / np.sqrt(precisions.take(slice(None)).T)
            spread = np.hypot(se, sigma)
        se[np.isnan(fit)] = np.nan
        return [fit, se, fit - multiple * spread, fit + multiple * spread]


def checked(fit: Array, source: Rows) -> Array:
    """A missing value gives NaN, but an infinity is an error."""
    if not all_finite(fit.size, fit.ravel("K")):
        source.raise_fault(nan_allowed=True)
    return fit

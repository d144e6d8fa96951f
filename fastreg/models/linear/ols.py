"""Least squares."""

from functools import partial
from typing import Unpack

import numpy as np

from ...data.columns import Columns
from ...data.labels import to_roles
from ...inference.covariance.registry import CovName, CovOptions, choose_covariance
from ...intake.arguments import to_rows
from ...intake.arrays import array_rows, with_roles
from ...intake.inputs import Inputs, Singletons
from ...intake.keywords import takes_formula
from ...rows.base import Rows
from ...solvers.bounded import Box, bounded_least_squares
from ...solvers.wide import final_least_squares
from ...support.types import ColumnLike, DataLike, DesignLike, KeysLike, Missing
from .. import refits
from ..absorbed import linear_fit
from ..per_coefficient import Bounds, Coefficients
from ..warnings import warn_of_omissions
from .linear_fit import LinearFit

#: Arguments of these types are neither formulas nor in chunks.
_PLAIN = {np.ndarray, list, Columns}


@takes_formula
def ols(
    X: DesignLike,
    y: DataLike,
    *,
    intercept: bool = True,
    weights: ColumnLike | None = None,
    frequencies: ColumnLike | None = None,
    offset: ColumnLike | None = None,
    absorb: KeysLike | None = None,
    singletons: Singletons = "drop",
    bounds: Bounds = None,
    cov: CovName = "classic",
    missing: Missing = None,
    progress: bool | None = None,
    **cov_options: Unpack[CovOptions],
) -> LinearFit:
    """Minimise Σ wᵢ (yᵢ − offsetᵢ − xᵢ·coef)².

    Parameters
    ----------
    X : array, list or data frame, of shape (n, p) or (n,)
        Any real dtype and layout. It is read in place and never changed.
        Or a formula such as "y ~ x + C(g)", which is run as Python code.
        A `numpy.memmap`, a Dask collection, a `LazyFrame` or an Arrow data set is read in chunks.
    y : shape (n,), or (n, k) for k responses on one factorisation
        With a formula, its table. `weights`, `offset` and `clusters` may then name columns.
    intercept : bool
        Whether to fit one. It is `coef[0]`; do not add a column of ones to X.
    weights : shape (n,)
        Precisions, as in R. A weight of zero takes its row out of the fit.
    frequencies : shape (n,)
        How many times each row is repeated. Results by row are those of one copy.
    offset : shape (n,)
        A known part of the response.
    absorb : n labels, or several sets of them
        Factors whose effects are fitted without their dummies. A formula lists them after "|", as
        in "y ~ x | firm + region:year + worker[t]", where the last has slopes on t as well.
    singletons : "drop" or "keep"
        What to do about a row that is alone in an absorbed level.
    bounds : (lower, upper)
        Limits on the coefficients. Each side is a dict by name, a list, a number for all the slopes
        or None. A coefficient that ends on one is `at_bound`, and other results take it as known.
    cov : "classic", "HC0", "HC1", "HC2", "HC3", "cluster", "CR2", "CR3", "HAC" or "driscoll_kraay"
        The covariance behind `se`, `p_values`, `conf_int`, `test` and the intervals of `predict`.
    clusters : n labels, or several sets of them
        For `cov="cluster"`, or one set for "CR2" and "CR3".
    time : n labels
        For "driscoll_kraay": each row's time.
    lags : int
        For `cov="HAC"` (Newey–West). The default is ⌊4 (n / 100)^(2/9)⌋. For
        "driscoll_kraay" it is ⌊T^¼⌋, for T times.
    missing : "raise" or "drop"
        What to do about a row with NaN, None or a masked entry. The default is "raise" for arrays
        and "drop" for a formula.
    progress : bool
        Whether passes over data that are larger than memory show a bar. By default one appears on
        a terminal or in a notebook after two seconds.

    A column that depends on earlier ones, to within rounding, gets a NaN coefficient and a
    `RankWarning`.

    >>> import fastreg as fr
    >>> fit = fr.ols([1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8])
    >>> fit.names, fit.coef
    (('Intercept', 'x1'), array([1.15, 1.94]))
    >>> fit = fr.ols("y ~ g", {"y": [1, 3, 6, 8], "g": ["a", "a", "b", "b"]})
    >>> fit.names, fit.coef
    (('Intercept', 'g[T.b]'), array([2., 5.]))
    """
    estimator, roles = choose_covariance("ols", cov, cov_options, frequencies)
    # Plain arrays need none of the intake's choices, which would add a sixth to a tiny fit.
    if (
        type(X) in _PLAIN
        and type(y) in _PLAIN
        and (weights is None or type(weights) in _PLAIN)
        and (offset is None or type(offset) in _PLAIN)
        and (absorb is None and bounds is None and progress is None)
        and type(intercept) is bool
        and (missing is None or (type(missing) is str and missing == "drop"))
        and (type(singletons) is str and singletons == "drop")
    ):
        rows = array_rows(X, y, intercept, weights, offset, missing is not None)
        if roles:
            rows = with_roles(rows, to_roles(roles))
        fit = linear_fit(rows, final_least_squares(rows), estimator)
    else:
        inputs = Inputs(
            X=X,
            y=y,
            intercept=intercept,
            weights=weights,
            offset=offset,
            missing=missing,
            roles=roles,
            progress=progress,
            absorb=absorb,
            singletons=singletons,
        )
        rows = to_rows(inputs, response="several", assume_complete=True, absorbs=True)
        box = None if bounds is None else _to_box(bounds, rows)
        solver = partial(bounded_least_squares, bounds=box) if box else final_least_squares
        rows, solution = rows.assume_complete(solver)
        fit = linear_fit(rows, solution, estimator)
        if box:
            fit = fit._replace(_refit=refits.bounded, _bounds=box)
    warn_of_omissions(fit, rows)
    return fit


def _to_box(bounds: Bounds, rows: Rows) -> Box:
    """Check the bounds of a fit to these rows."""
    if rows.layout.k > 1:
        raise ValueError(f"bounds need one response, but y has {rows.layout.k:,}; use fr.batch.ols")
    return Coefficients.of(rows).read_bounds(bounds)

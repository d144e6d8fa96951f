"""The analysis of variance and of deviance."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np

from ...data.columns import Array
from ...data.new_tables import make_table
from ...support.checks import check_choice
from ...support.frozen import quiet
from ...support.types import Frame
from ..generalised.glm_fit import GeneralisedFit
from ..linear.linear_fit import LinearFit
from . import wald
from .linear import LinearSubmodels
from .nesting import check_nested
from .scope import check_fit, margins, submodels_of
from .submodels import Submodels, significance
from .wald import ChiSquared

Test = Literal["f", "chisq"] | None


def anova(
    fit: LinearFit | GeneralisedFit, *larger_fits: LinearFit | GeneralisedFit, test: Test = None
) -> Frame:
    """Test each term of an `ols` or `glm` fit after those before it, or compare nested fits.

    The table has `term`, `df`, `sum_sq` (for a GLM, the change in `deviance`), `statistic` and
    `p_value`, and then the `df_resid` and the `rss` or `resid_deviance` that remain. For one
    least-squares fit, its last row is "Residuals". For several fits, smallest first, it has a row
    for each, tested against the one before.

    Every test uses the dispersion of the largest fit or, if its `cov` is not classic, is a Wald
    test. `test` is "chisq" by default where the dispersion is known, and otherwise "f". Fits that
    are not nested, or that have different rows, raise ValueError.

    >>> import fastreg as fr
    >>> data = {"y": [1, 3, 2, 6, 8, 7], "g": list("aaabbb")}
    >>> fr.anova(fr.ols("y ~ g", data))[["term", "df", "sum_sq", "statistic"]]
            term  df  sum_sq  statistic
    0          g   1    37.5       37.5
    1  Residuals   4     4.0        NaN
    """
    if larger_fits:
        return _compare([fit, *larger_fits], test)
    models = submodels_of(fit)
    names = [term.name for term in fit.terms]
    if isinstance(models, LinearSubmodels):
        df, changes = models.in_turn()
    else:
        scores = [models.score(frozenset(range(i))) for i in range(len(names) + 1)]
        df = np.diff([score.rank for score in scores])
        changes = -np.diff([score.excess for score in scores])
    columns = _tests(models, names, df, changes, test, partial(wald.in_turn, fit))
    columns |= _remainder(models, fit.df_resid + _later(df), models.deviance + _later(changes))
    if isinstance(models, LinearSubmodels):
        rss = models.unscaled(models.deviance)
        last: list[Any] = ["Residuals", fit.df_resid, rss, math.nan, math.nan, fit.df_resid, rss]
        pairs = zip(columns.items(), last, strict=True)
        columns = {name: np.append(column, value) for (name, column), value in pairs}
    return make_table(columns, fit._library)


def drop1(fit: LinearFit | GeneralisedFit, *, test: Test = None) -> Frame:
    """Test each term of an `ols` or `glm` fit against the fit without it, on the same rows.

    A term that is part of an interaction is not listed. The table and `test` are as for `anova`,
    with the `aic` of each smaller fit.

    >>> import fastreg as fr
    >>> data = {"y": [2, 3, 6, 7, 8, 9, 10, 12], "x": range(8), "g": list("abababab")}
    >>> list(fr.drop1(fr.glm("y ~ x * g", data, "poisson"))["term"])
    ['x:g']
    """
    models = submodels_of(fit)
    chosen = sorted(models.everything.difference(*margins(fit)))
    scores = models.neighbours(
        models.everything, np.array(chosen, int), np.zeros(len(chosen), bool)
    )
    df, changes = fit.rank - scores.rank, scores.excess

    def robust() -> list[ChiSquared]:
        pairs = zip(chosen, df.tolist(), strict=True)
        return [models.test_term(models.everything, term, own) for term, own in pairs]

    columns = _tests(models, [fit.terms[i].name for i in chosen], df, changes, test, robust)
    columns |= _remainder(models, fit.df_resid + df, models.deviance + changes)
    columns["aic"] = models.criterion(scores, 2)
    return make_table(columns, fit._library)


def _compare(fits: list[Any], test: Test) -> Frame:
    """Return the table that tests each of some nested fits against the one before."""
    for i, fit in enumerate(fits):
        check_fit(f"fit {i + 1}", fit)
    pairs = []
    for i, (small, large) in enumerate(itertools.pairwise(fits)):
        pairs.append((large, small, check_nested(small, large, f"fits {i + 1} and {i + 2}")))
        if not large._sandwich and any(fit._sandwich for fit in fits):
            raise ValueError(
                f"fit {i + 2} has the classic cov, but another fit has a robust one; each test "
                "uses the covariance of its larger fit, so give them the same cov"
            )
    each = [submodels_of(fit) for fit in fits]
    models = each[-1]
    deviances = np.array([own.deviance * (own.unit / models.unit) ** 2 for own in each])
    changes = -np.diff(deviances, prepend=np.nan)
    if getattr(fits[0], "_free_theta", False):  # Deviances at different θ cannot be compared.
        changes = 2 * np.diff([fit.loglik for fit in fits], prepend=np.nan)
    df_resid = np.array([fit.df_resid for fit in fits])
    names = [fit.formula or " + ".join(fit.names) for fit in fits]

    def robust() -> list[ChiSquared]:
        return [ChiSquared(math.nan, math.nan), *itertools.starmap(wald.against_smaller, pairs)]

    df_test = np.array([fit.df_test for fit in fits]) if models.fit._sandwich else None
    df = 0 - np.diff(df_resid, prepend=np.nan)
    columns = _tests(models, names, df, changes, test, robust, df_test)
    return make_table(columns | _remainder(models, df_resid, deviances), fits[-1]._library)


def _tests(
    models: Submodels,
    names: list[str],
    df: Array,
    changes: Array,
    test: Test,
    robust: Callable[[], list[ChiSquared]],
    df_test: Array | None = None,
) -> dict[str, Array]:
    """Return a table's first columns. `robust` gives Wald's χ² for each row, if that is needed.

    `df_test` is for rows whose tests do not all have the degrees of freedom of `models.fit`.
    """
    if test is not None:
        check_choice("test", test, ("f", "chisq"))
    if test == "f" and models.known_dispersion:
        raise ValueError('test="f" needs an estimated dispersion; use a quasi family, or "chisq"')
    df_resid = models.fit.df_test if df_test is None else df_test
    if models.known_dispersion or test == "chisq":
        df_resid = math.inf
    with quiet():
        changes = np.where(df == 0, 0.0, np.maximum(changes, 0))
        squares = changes / models.dispersion
        if models.fit._sandwich:
            squares, tested = np.array(robust(), float).reshape(-1, 2).T
            df = np.where(np.isnan(squares), df, tested).astype(df.dtype)
        statistic, p_value = significance(squares, df, df_resid)
        return {
            "term": np.array(names, str),
            "df": df,
            models.change: models.unscaled(changes),
            "statistic": statistic,
            "p_value": p_value,
        }


def _remainder(models: Submodels, df_resid: Array, deviances: Array) -> dict[str, Array]:
    """Return a table's columns for what each model leaves unexplained."""
    with quiet():
        return {"df_resid": df_resid, models.remainder: models.unscaled(deviances)}


def _later(values: Array) -> Array:
    """Return, for each value, the sum of those after it."""
    sums = np.zeros_like(values)
    sums[:-1] = np.cumsum(values[:0:-1])[::-1]
    return sums

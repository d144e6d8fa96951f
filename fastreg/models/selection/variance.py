"""The analysis of variance and of deviance."""

import itertools
import math
from collections.abc import Callable
from typing import Any, Literal, Protocol

import numpy as np

from ...data.columns import Array
from ...data.new_tables import make_table
from ...support.checks import check_choice, to_whole
from ...support.frozen import quiet
from ...support.types import Frame
from ..generalised.glm_fit import GeneralisedFit
from ..linear.linear_fit import LinearFit
from ..nonlinear.nonlinear_fit import NonlinearFit
from . import wald
from .curves import nested_curves
from .linear import LinearSubmodels
from .nesting import check_nested
from .scope import check_fit, margins, submodels_of
from .submodels import Submodels, significance
from .term_tests import after_all, after_margins, in_turn
from .wald import ChiSquared

Test = Literal["f", "chisq"] | None


class Batch(Protocol):
    """The result of many fits, which makes its own table."""

    def _anova(self, batches: list[Any], kind: int, test: Test) -> Frame: ...


def anova(
    fit: LinearFit | GeneralisedFit | NonlinearFit | Batch,
    *larger_fits: LinearFit | GeneralisedFit | NonlinearFit | Batch,
    type: Literal[1, 2, 3] = 1,
    test: Test = None,
) -> Frame:
    """Test each term of an `ols` or `glm` fit, or compare nested fits, which may come from `nls`.

    `type` 1 tests each term after those before it, and 2 after all that do not contain it. Type 3
    tests it after all the others, with every factor in sum contrasts whatever its coding. That is
    NaN for a term that is not estimable, as when a cell is empty.

    The table has `term`, `df`, `sum_sq` (for a GLM, the change in `deviance`), `statistic` and
    `p_value`, and then the `df_resid` and the `rss` or `resid_deviance` that remain. For one
    least-squares fit, its last row is "Residuals", and type 3 starts with any "Intercept". For
    several fits, smallest first, it has a row for each, tested against the one before.

    Every test uses the dispersion of the largest fit or, if its `cov` is not classic, is a Wald
    test. `test` is "chisq" by default where the dispersion is known, and otherwise "f". Fits that
    are not nested, or that have different rows, raise ValueError. That one curve is a special case
    of another cannot be checked in full, and is for the caller to know.

    For batches, the table has each problem's rows in turn, led by its keys. If some batch of
    curves has `shared` parameters, there is instead one row for each batch, over all its curves.

    >>> import fastreg as fr
    >>> data = {"y": [1, 3, 2, 6, 8, 7], "g": list("aaabbb")}
    >>> fr.anova(fr.ols("y ~ g", data))[["term", "df", "sum_sq", "statistic"]]
            term  df  sum_sq  statistic
    0          g   1    37.5       37.5
    1  Residuals   4     4.0        NaN
    """
    if (kind := to_whole("type", type)) not in (1, 2, 3):
        raise ValueError(f"type must be 1, 2 or 3, not {kind}")
    if larger_fits and kind != 1:
        raise ValueError(f"type={kind} is for the terms of one fit, not for several fits")
    fits: list[Any] = [fit, *larger_fits]
    if hasattr(fit, "_anova"):
        return fit._anova(fits, kind, test)
    return make_table(anova_columns(fits, kind, test), fits[-1]._library)


def anova_columns(fits: list[Any], kind: int, test: Test) -> dict[str, Array]:
    """Return the columns of `anova`'s table, for the terms of one fit or for several fits."""
    fit = fits[0]
    if len(fits) > 1:
        return _compare(fits, test)
    if isinstance(fit, NonlinearFit):
        raise TypeError("fit is a curve, which has no terms to test; give a larger curve as well")
    models = submodels_of(fit)
    found = (in_turn, after_margins, after_all)[kind - 1](models)
    columns = _tests(models, found.names, found.df, found.changes, test, found.robust)
    columns |= _remainder(models, found.df_resid, found.deviances)
    if isinstance(models, LinearSubmodels):
        rss = models.unscaled(models.deviance)
        last: list[Any] = ["Residuals", fit.df_resid, rss, math.nan, math.nan, fit.df_resid, rss]
        pairs = zip(columns.items(), last, strict=True)
        columns = {name: np.append(column, value) for (name, column), value in pairs}
    return columns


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


def _nested_pairs(fits: list[Any]) -> list[tuple[Any, Any, list[int] | None]]:
    """Check some linear fits or GLMs, and return the arguments of each `wald.against_smaller`."""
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
    return pairs


def _compare(fits: list[Any], test: Test) -> dict[str, Array]:
    """Return the columns that test each of some nested fits against the one before."""
    if any(isinstance(fit, NonlinearFit) for fit in fits):
        pairs, each, joint = [], nested_curves(fits), ", "
    else:
        pairs, each, joint = _nested_pairs(fits), [submodels_of(fit) for fit in fits], " + "
    models = each[-1]
    deviances = np.array([own.deviance * (own.unit / models.unit) ** 2 for own in each])
    changes = -np.diff(deviances, prepend=np.nan)
    if getattr(fits[0], "_free_theta", False):  # Deviances at different θ cannot be compared.
        changes = 2 * np.diff([fit.loglik for fit in fits], prepend=np.nan)
    df_resid = np.array([fit.df_resid for fit in fits])
    names = [fit.formula or joint.join(fit.names) for fit in fits]

    def robust() -> list[ChiSquared]:
        return [ChiSquared(math.nan, math.nan), *itertools.starmap(wald.against_smaller, pairs)]

    df = 0 - np.diff(df_resid, prepend=np.nan)
    columns = _tests(models, names, df, changes, test, robust)
    return columns | _remainder(models, df_resid, deviances)


def _tests(
    models: Submodels,
    names: list[str],
    df: Array,
    changes: Array,
    test: Test,
    robust: Callable[[], list[ChiSquared]],
) -> dict[str, Array]:
    """Return a table's first columns. `robust` gives Wald's χ² for each row, if that is needed."""
    if test is not None:
        check_choice("test", test, ("f", "chisq"))
    if test == "f" and models.known_dispersion:
        other = "" if isinstance(models.fit, NonlinearFit) else "a quasi family, or "
        raise ValueError(f'test="f" needs an estimated dispersion; use {other}"chisq"')
    is_f = not (models.known_dispersion or test == "chisq")
    df_resid: Any = models.fit.df_test if is_f else math.inf
    with quiet():
        changes = np.where(df == 0, 0.0, np.maximum(changes, 0))
        squares = changes / models.dispersion
        if models.fit._sandwich:
            squares, tested, *for_f = np.array(robust(), float).reshape(-1, 4).T
            df = np.where(np.isnan(squares), df, tested).astype(df.dtype)
            squares, df_resid = for_f if is_f else (squares, df_resid)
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

"""Instrumental variables."""

from typing import Literal, Unpack

from ...formula import Instrumented
from ...inference.covariance.factored import projected
from ...inference.covariance.registry import CovName, CovOptions, choose_covariance
from ...inference.observed import library_of
from ...intake.arguments import to_rows
from ...intake.inputs import Inputs, Singletons
from ...solvers.solution import least_squares
from ...support.checks import check_choice
from ...support.types import ColumnLike, DataLike, Missing
from ..warnings import warn_of_omissions
from .iv_fit import AbsorbedInstrumentalFit, InstrumentalFit, InstrumentDesign, refit


def iv(
    formula: str,
    data: DataLike,
    *,
    method: Literal["2sls", "liml"] = "2sls",
    weights: ColumnLike | None = None,
    offset: ColumnLike | None = None,
    cov: CovName = "classic",
    singletons: Singletons = "drop",
    missing: Missing = None,
    progress: bool | None = None,
    **cov_options: Unpack[CovOptions],
) -> InstrumentalFit:
    """Fit a linear model in which some regressors are correlated with the errors.

    Parameters
    ----------
    formula : str
        Such as "y ~ w + [x ~ z1 + z2]". The bracket has the endogenous terms and their excluded
        instruments. The other terms are exogenous, and are their own instruments. Effects to absorb
        follow a bar, as in `ols`.
    data : a table, or a dict of columns
        A Dask frame, a `LazyFrame` or an Arrow data set is read in chunks.
    method : "2sls" or "liml"
        Two-stage least squares, or limited-information maximum likelihood, which is less biased if
        the instruments are many or weak.
    cov : "classic", "HC0", "HC1", "cluster", "HAC" or "driscoll_kraay"
        As in `ols`, with the first stages' fitted values in the scores.

    The other arguments are those of `ols`. It raises ValueError if the instruments are too few.

    >>> import fastreg as fr
    >>> data = {"y": [1, 3, 2, 7, 9, 8], "x": [1, 2, 3, 4, 6, 5], "z": [0, 0, 0, 1, 1, 1]}
    >>> fit = fr.iv("y ~ [x ~ z]", data)
    >>> fit.names, fit.coef.round(9)
    (('Intercept', 'x'), array([-2.,  2.]))
    """
    if not isinstance(formula, str):
        raise TypeError(
            f'formula must be text such as "y ~ w + [x ~ z]", not {type(formula).__name__}'
        )
    check_choice("method", method, ("2sls", "liml"))
    estimator, roles = choose_covariance("iv", cov, cov_options)
    if estimator and estimator.uses_leverage:
        raise ValueError(f'cov="{cov}" needs leverage, which iv does not define; use "HC1"')
    inputs = Inputs(
        X=Instrumented(formula),
        y=data,
        weights=weights,
        offset=offset,
        missing=missing,
        roles=roles,
        progress=progress,
        singletons=singletons,
    )
    rows = to_rows(inputs, assume_complete=True, absorbs=True)
    design = InstrumentDesign.of(
        *rows.assume_complete(lambda rows: least_squares(rows, final=True))
    )
    narrow = design.second_stage()
    estimate = design.stages.estimate(design.rows, narrow.layout, method == "liml")
    solution, sandwich = estimate.solution, None
    if estimator:
        wide = estimator.sandwich(design.rows, estimate.wide, solution.df_resid)
        sandwich = projected(wide, solution, estimate.scores)
    fit = (AbsorbedInstrumentalFit if narrow.absorbed else InstrumentalFit)(
        narrow,
        solution,
        sandwich,
        method=method,
        kappa=estimate.kappa,
        _design=design,
        _estimator=estimator,
        _refit=refit,
        _library=library_of(narrow),
    )
    warn_of_omissions(fit, narrow)
    design.warn_of_aliased_instruments()
    return fit

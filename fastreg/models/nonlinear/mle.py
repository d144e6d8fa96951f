"""Maximum likelihood for the caller's own function."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...inference.covariance.factored import FactoredCovariance
from ...inference.estimates import Estimates
from ...intake.curves.parameters import (
    BoundsLike,
    FixedLike,
    StartLike,
    check_inside,
    to_bounds,
    to_model,
)
from ...reports import summary as text
from ...solvers.likelihood.minimiser import minimise
from ...solvers.likelihood.objective import LikelihoodObjective
from ...support.alerts import RankWarning, warn
from ...support.checks import to_count
from ...support.frozen import quiet
from ..warnings import warn_unconverged
from .mle_fit import MaximumLikelihood


def mle(
    neg_loglik: Callable[..., Any],
    start: StartLike,
    *,
    fixed: FixedLike | None = None,
    bounds: BoundsLike | None = None,
    n_obs: int | None = None,
) -> MaximumLikelihood:
    """Minimise `neg_loglik(a, b, ...)`, which returns minus the log-likelihood of all the data.

    Parameters
    ----------
    start : a value for each parameter, in order or in a dict by name
    fixed : dict
        Parameters to hold at these values. They are in `params`, but not in `names` or `coef`.
    bounds : (lower, upper)
        Each side is a number, a value for each parameter, or a dict for some. The function is
        never called outside them. It may also give NaN or infinity where it is not defined.
    n_obs : int
        The number of observations, which only `bic` needs.

    The result is a local maximum, with the inverse of a numerical Hessian as its `cov`.

    >>> import fastreg as fr
    >>> import numpy as np
    >>> y = np.array([2, 3, 5, 6])
    >>> fit = fr.mle(lambda rate: np.sum(rate - y * np.log(rate)), [1])
    >>> fit.coef.round(6), fit.se.round(6)
    (array([4.]), array([1.]))
    """
    if not callable(neg_loglik):
        raise TypeError(f"neg_loglik must be a function, not {type(neg_loglik).__name__}")
    n_obs = None if n_obs is None else to_count("n_obs", n_obs)
    model, first, names = to_model(neg_loglik, start, fixed, None, before=0)
    sides = to_bounds((None, None) if bounds is None else bounds, model.names, names)
    check_inside("start", first, sides, model.names)
    function = LikelihoodObjective(model, np.array(sides))
    with quiet():
        if not math.isfinite(value := function.evaluate(np.array(first))):
            raise ValueError(f"neg_loglik is {value} at start; give a start where it is finite")
        found = minimise(function, np.array(first), value, *function.bounds)

    at_bound = (found.point == function.bounds).any(axis=0)
    rank = found.axes.shape[1] + int(at_bound.sum())
    estimates = Estimates(
        names=model.names,
        coef=found.point,
        covariance=FactoredCovariance.from_root(found.axes, found.regular),
        n_obs=n_obs,
        rank=rank,
        df_resid=n_obs and n_obs - rank,
        df_test=math.inf,
    )
    fit = MaximumLikelihood(
        loglik=-found.value,
        converged=found.converged,
        n_iter=found.n_iter,
        at_bound=at_bound,
        _estimates=estimates,
        _params=dict(zip(names, model.arguments(found.point.tolist()), strict=True)),
        _function=function,
        _sizes=found.sizes,
    )
    if not found.converged:
        warn_unconverged(found.n_iter, found.n_iter + 1)
    if (irregular := ~found.regular & ~at_bound).any() and (found.converged or found.on_plateau):
        warn(
            f"no standard error for {text.name_list(fit.names, irregular)}: at its maximum, the "
            "likelihood is flat, has a corner or stops being defined",
            RankWarning,
        )
    return fit

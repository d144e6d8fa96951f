"""Maximum likelihood for the caller's own function."""

import math
from collections.abc import Callable
from operator import le
from typing import Any

import numpy as np

from ...data.columns import Array
from ...intake.curves.parameters import check_inside, to_bounds, to_model
from ...reports import summary as text
from ...solvers.likelihood.minimiser import minimise
from ...support.alerts import RankWarning, warn
from ...support.checks import to_count
from ...support.frozen import quiet
from ...tape.model import Model
from ..gaps import warn_unconverged
from .mle_fit import MaximumLikelihood, Peak


class Likelihood:
    """A function of the free parameters, infinite where it is undefined or out of bounds."""

    def __init__(self, model: Model, bounds: Array) -> None:
        self.model, self.bounds = model, bounds
        self._lower, self._upper = np.nan_to_num(bounds).tolist()  # which excludes infinity

    def __call__(self, point: Array) -> float:
        values = point.tolist()
        if not (all(map(le, self._lower, values)) and all(map(le, values, self._upper))):
            return math.inf
        try:
            value = self.evaluate(point)
        except (ArithmeticError, np.linalg.LinAlgError):
            return math.inf
        except ValueError as error:  # as `math.log` raises, where NumPy's gives NaN
            if not str(error).startswith(("math domain", "expected a ")):
                raise
            return math.inf
        return value if math.isfinite(value) else math.inf

    def evaluate(self, point: Array) -> float:
        value = self.model.function(*self.model.arguments(point))
        if isinstance(value, float):
            return float(value)
        value = np.asarray(value)
        if value.dtype.kind not in "iuf" or value.size != 1:
            raise TypeError(
                "neg_loglik must return one real number, summed over the data, but gave shape "
                f"{value.shape} and dtype {value.dtype}"
            )
        if value.dtype.kind == "f" and value.itemsize < 8:
            raise TypeError(f"neg_loglik must work in float64, but gave {value.dtype}")
        return float(value.item())


def mle(
    neg_loglik: Callable[..., Any],
    start: Any,
    *,
    fixed: Any = None,
    bounds: Any = None,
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
    function = Likelihood(model, np.array(sides))
    with quiet():
        if not math.isfinite(value := function.evaluate(np.array(first))):
            raise ValueError(f"neg_loglik is {value} at start; give a start where it is finite")
        found = minimise(function, np.array(first), value, *function.bounds)

    at_bound = (found.point == function.bounds).any(axis=0)
    rank = found.axes.shape[1] + int(at_bound.sum())
    fit = MaximumLikelihood(
        names=model.names,
        loglik=-found.value,
        converged=found.converged,
        n_iter=found.n_iter,
        at_bound=at_bound,
        _solution=Peak(found, rank),
        _params=dict(zip(names, model.arguments(found.point.tolist()), strict=True)),
        _bounds=function.bounds,
        _function=function,
        _sizes=found.sizes,
        _n_obs=n_obs,
    )
    if not found.converged:
        warn_unconverged(found.n_iter, found.n_iter + 1)
    if (rough := ~found.regular & ~at_bound).any() and (found.converged or found.on_plateau):
        warn(
            f"no standard error for {text.name_list(fit.names, rough)}: at its maximum, the "
            "likelihood is flat, has a corner or stops being defined",
            RankWarning,
        )
    return fit

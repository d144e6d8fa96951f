"""The result of `mle`."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ...data.columns import Array, to_finite
from ...inference.likelihood import InformationCriteria
from ...inference.wald import t_quantile
from ...reports import summary as text
from ...reports.reporting import InferenceReports, Pick
from ...solvers.likelihood.limits import profile_limits
from ...solvers.likelihood.minimiser import Minimiser
from ...solvers.likelihood.objective import LikelihoodObjective
from ...support.checks import check_choice, to_whole
from ...support.frozen import quiet
from ...support.saved import saved
from ...support.types import ArrayLike
from .parameters import LimitMethod, parameter_notes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@saved("mle", "loglik converged n_iter at_bound", params="_params", omit="_function _sizes")
class MaximumLikelihood(InferenceReports, InformationCriteria):
    """A maximum-likelihood fit. `cov` is the inverse Hessian, and tests are normal or χ².

    A parameter on a bound has no `se`, and the others' are those with it held there. Fixed
    parameters do not count in `aic`. Unless `n_obs` was given, it and `df_resid` are None and `bic`
    is NaN.

    >>> import fastreg as fr, numpy as np
    >>> fit = fr.mle(lambda rate: 4 * rate - 16 * np.log(rate), [1])
    >>> fit.coef.round(3), fit.se.round(3), round(fit.aic, 2)
    (array([4.]), array([1.]), -10.36)
    """

    #: The log-likelihood at the maximum.
    loglik: float
    #: Whether the fit reached a maximum. If not, it gave a warning.
    converged: bool
    #: The number of steps that all the optimisers took.
    n_iter: int
    #: Whether each of `coef` is on one of its bounds.
    at_bound: Array
    _params: dict[str, float]
    #: See `Minimum.sizes`.
    _sizes: Array
    _function: LikelihoodObjective

    def __repr__(self) -> str:
        return f"<MaximumLikelihood: {text.count(len(self.coef), 'parameter')}>"

    def _with_fixed(self, values: list[Any]) -> tuple[tuple[str, ...], list[Any]]:
        return tuple(self._params), list(self._params.values())

    @property
    def _bounds(self) -> Array:
        return self._function.bounds

    @property
    def _parameters(self) -> int:
        return self.rank

    def conf_int(self, level: float = 0.95, method: LimitMethod = "wald") -> Array:
        """Return lower and upper confidence limits, in a row for each parameter.

        With `method="profile"` they are where twice the log-likelihood, maximised over the other
        parameters, has fallen by a χ² quantile. A limit that is never reached is the bound.

        >>> import fastreg as fr, numpy as np
        >>> fit = fr.mle(lambda rate: 4 * rate - 16 * np.log(rate), [1])
        >>> fit.conf_int(method="profile").round(2)
        array([[2.35, 6.29]])
        """
        check_choice("method", method, ("wald", "profile"))
        if method == "wald":
            return super().conf_int(level)
        rise, cov = t_quantile(level, math.inf), np.nan_to_num(self.cov)
        self._check_function()
        # With no standard error, any first step will do: the search lengthens or shortens it.
        bound = np.flatnonzero(self.at_bound)
        cov[bound, bound] = self._sizes[bound] ** 2
        return profile_limits(self._constrained, self.coef, cov, rise, self._bounds)

    def profile(self, parameter: str | int, values: ArrayLike | float) -> Array:
        """Return the log-likelihood at each value of one parameter, maximised over the others.

        >>> import fastreg as fr, numpy as np
        >>> fit = fr.mle(lambda rate: 4 * rate - 16 * np.log(rate), [1])
        >>> fit.profile("rate", [3, 4, 5]).round(2)
        array([5.58, 6.18, 5.75])
        """
        if not isinstance(parameter, str):
            parameter = to_whole("parameter", parameter)
        if parameter not in (*self.names, *range(len(self.names))):
            raise ValueError(f"parameter must be one of {', '.join(self.names)}, not {parameter!r}")
        j = self.names.index(parameter) if isinstance(parameter, str) else parameter
        self._check_function()

        def at(value: float) -> float:
            start = self.coef.copy()
            start[j] = value
            return self.loglik - self._constrained(j, start)[0] / 2

        return np.vectorize(at, [float])(to_finite("values", values))

    def plot(self, *, level: float = 0.95, ax: "Axes | list[Axes] | None" = None) -> "Figure":
        """Draw each parameter's profile likelihood, with the parabola that `se` assumes.

        >>> import fastreg as fr, numpy as np
        >>> fit = fr.mle(lambda rate: 4 * rate - 16 * np.log(rate), [1])
        >>> len(fit.plot().axes)
        1
        """
        from ...reports.plots.toolkit import draw_likelihood

        return draw_likelihood(self, level, ax)

    def _check_function(self) -> None:
        """Raise if the function no longer has the value that was found at the maximum."""
        if "_function" not in self.__dict__:
            raise ValueError(
                "a loaded fit has no neg_loglik to profile; use the fit that was saved"
            )
        with quiet():
            if not math.isclose(self._function(self.coef), -self.loglik, abs_tol=1e-9):
                raise ValueError("neg_loglik or its data have changed since this fit was made")

    def _constrained(self, j: int, start: Array) -> tuple[float, Array]:
        """Return twice the fall in log-likelihood with parameter j held, and the parameters."""
        lower, upper = self._bounds.copy()
        lower[j] = upper[j] = start[j]
        with quiet():
            if (value := self._function(first := np.clip(start, lower, upper))) == math.inf:
                return math.inf, start
            found = Minimiser(self._function, first, value, lower, upper).run(self._sizes)
        return 2 * (found.value + self.loglik), found.point

    def _measures(self, pick: Pick) -> list[str]:
        loglik, aic = text.number(self.loglik, 7), text.number(float(self.aic), 7)
        return [
            f"Log-likelihood: {loglik}, AIC: {aic}",
            *parameter_notes(self._params, self.names, self.at_bound),
            text.convergence(self.converged, self.n_iter),
        ]

    def _title(self) -> str:
        return "Maximum likelihood"

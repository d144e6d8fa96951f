"""The result of `mle`."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from fastreg_kernels.engine.layout import RANK, plan

from ...data.columns import Array, to_finite
from ...inference.covariance.factored import Covariance
from ...inference.wald import Inference, t_quantile
from ...reports import summary as text
from ...reports.reporting import Reporting
from ...solvers.irls.driver import ReweightedSolution
from ...solvers.likelihood.descent import Objective
from ...solvers.likelihood.limits import profile_limits
from ...solvers.likelihood.minimiser import Minimiser, Minimum
from ...support.checks import check_choice, to_whole
from ...support.frozen import lazy, quiet
from ..fit import IterativeFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Peak(ReweightedSolution):
    """A minimum as Wald inference reads it. Its axes stand where R⁻¹ would."""

    __slots__ = ("_minimum",)

    def __init__(self, minimum: Minimum, rank: int) -> None:
        p = len(minimum.point)
        layout = plan(1, p, 1, False, False, False, False, 1, 0)
        super().__init__(layout, np.ones(layout.factor), 1.0, known_variance=True)
        self._minimum, self.state[RANK] = minimum, rank
        self.state[layout.inverse :][:p] = minimum.regular
        sizes = np.abs(minimum.axes).max(axis=1, initial=0)
        self.column_scales[:] = np.ldexp(1.0, np.frexp(sizes)[1])

    def coefficients(self, flat: bool = False) -> Array:
        return np.array(self._minimum.point, ndmin=1 if flat else 2)

    def inverse(self, shifted: bool = False) -> Array:
        return self._minimum.axes / self.column_scales[:, None]


class MaximumLikelihood(Inference):
    """A maximum-likelihood fit. `cov` is the inverse Hessian, and tests are normal or χ².

    A parameter on a bound has no `se`, and the others' are those with it held there.

    >>> import fastreg as fr, numpy as np
    >>> fit = fr.mle(lambda rate: 4 * rate - 16 * np.log(rate), [1])
    >>> fit.coef.round(3), fit.se.round(3), round(fit.aic, 2)
    (array([4.]), array([1.]), -10.36)
    """

    #: At the maximum.
    loglik: float
    #: Whether the fit reached a maximum. If not, it gave a warning.
    converged: bool
    #: Steps of all the optimisers.
    n_iter: int
    #: Whether each of `coef` is on one of its bounds.
    at_bound: Array
    _params: dict[str, float]
    _bounds: Array
    _sizes: Array  # see `Minimum.sizes`
    _function: Objective
    _n_obs: int | None
    _flat, _library, _response_names = True, "pandas", ("",)

    # These reports need no rows.
    summary, _repr_html_ = Reporting.summary, Reporting._repr_html_
    tidy, glance, plot_coef = Reporting.tidy, Reporting.glance, Reporting.plot_coef

    def __init__(self, **members: Any) -> None:
        self.__setstate__(members)

    def __repr__(self) -> str:
        return f"<MaximumLikelihood: {text.count(len(self.coef), 'parameter')}>"

    @lazy
    def _covariance(self) -> Covariance:
        return Covariance(self._solution, None)

    @property
    def params(self) -> dict[str, float]:
        """Every parameter by name, the fixed ones too, in the function's order."""
        return dict(self._params)

    @property
    def n_obs(self) -> Any:
        """As it was given, or None."""
        return self._n_obs

    @property
    def df_resid(self) -> Any:
        """`n_obs` − `rank`, or None."""
        return self._n_obs and self._n_obs - self.rank

    @property
    def aic(self) -> float:
        """Akaike's criterion. Fixed parameters do not count."""
        return 2 * self.rank - 2 * self.loglik

    @property
    def bic(self) -> float:
        """Schwarz's criterion. NaN unless `n_obs` was given."""
        return math.log(self._n_obs or math.nan) * self.rank - 2 * self.loglik

    def conf_int(self, level: float = 0.95, method: str = "wald") -> Array:
        """Lower and upper confidence limits, in a row for each parameter.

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

    def profile(self, parameter: str | int, values: Any) -> Array:
        """The log-likelihood at each value of one parameter, maximised over the others.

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
        with quiet():
            if not math.isclose(self._function(self.coef), -self.loglik, abs_tol=1e-9):
                raise ValueError("neg_loglik or its data have changed since this fit was made")

    def _constrained(self, j: int, start: Array) -> tuple[float, Array]:
        lower, upper = self._bounds.copy()
        lower[j] = upper[j] = start[j]
        with quiet():
            if (value := self._function(first := np.clip(start, lower, upper))) == math.inf:
                return math.inf, start
            found = Minimiser(self._function, first, value, lower, upper).run(self._sizes)
        return 2 * (found.value + self.loglik), found.point

    def _reports(self) -> list[text.Report]:
        members = self.coef, self.se, self.statistic, self.p_values
        lines = [f"Log-likelihood: {text.number(self.loglik, 7)}, AIC: {text.number(self.aic, 7)}"]
        fixed = [f"{text.label(k)} = {v:g}" for k, v in self._params.items() if k not in self.names]
        if fixed:
            lines.append(f"Fixed: {', '.join(fixed)}")
        if self.at_bound.any():
            lines.append(f"On a bound: {text.name_list(self.names, self.at_bound)}")
        lines.append(IterativeFit._progress(self))  # type: ignore[arg-type]
        table = text.coefficient_cells(self.names, "z", *members)
        return [text.Report(self._title(), table, [text.LEGEND], lines)]

    def _title(self) -> str:
        return "Maximum likelihood"

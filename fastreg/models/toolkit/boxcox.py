"""Least squares after the power of the response that makes it most likely."""

import math
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ...checks import to_number
from ...data.columns import Array, to_finite
from ...data.keywords import takes_formula
from ...engine.solution import Solution, least_squares
from ...intake import to_single_source
from ...results import summary as text
from ...results.fit import Pick
from ...results.frozen import lazy, quiet
from ...results.inference import t_quantile
from ...results.influence import Influence
from ...results.limits import profile_limits
from ...results.observed import Marked
from .. import refits
from ..gaps import warn_of_gaps
from ..linear.linear_fit import LinearFit
from .derived import DerivedFit, Moved
from .powers import RANGE, Powers, transform

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class BoxCoxFit(DerivedFit):
    """`coef`, `sigma`, `r2`, `influence()` and `plot()` are of (y^λ − 1) / λ, as if λ were known.

    `fitted` and `predict` are in the units of y, where they estimate its median, and are NaN where
    the transformation has no inverse. `scale="link"` gives predictions before that is undone.
    `loglik` is of y itself, so it compares with that of `ols`.

    >>> import fastreg as fr
    >>> fit = fr.boxcox([1, 2, 3, 4, 5, 6], [1.1, 3.9, 9.2, 15.8, 25.3, 35.8])
    >>> fit.fitted.round()
    array([ 1.,  4.,  9., 16., 25., 36.])
    """

    lam: float
    #: From the curvature of the profile likelihood. NaN if `lam` was given.
    lam_se: float
    sigma: float
    r2: float
    _log_origin: float  # the logarithm of the y that the working response is zero at
    _working_solution: Solution
    _PER_ROW = (*DerivedFit._PER_ROW, "_linear")
    _normal = True

    @lazy
    def _linear(self) -> LinearFit:
        return LinearFit(self._working_rows(), self._working_solution, None)

    @lazy
    def fitted(self) -> Array:
        """NaN at dropped rows."""
        return self._to_response([self._linear.fitted])[0]

    @lazy
    def resid(self) -> Array:
        """y − `fitted`."""
        y = self._unchanged_rows().y
        assert y is not None
        return y.take(slice(None))[:, 0] - self.fitted

    def influence(self) -> Influence:
        """Deletion diagnostics at this λ.

        >>> import fastreg as fr
        >>> fit = fr.boxcox([1, 2, 3, 4, 5, 6], [1.1, 3.9, 9.2, 15.8, 25.3, 35.8])
        >>> fit.influence().leverage.round(2)
        array([0.52, 0.3 , 0.18, 0.18, 0.3 , 0.52])
        """
        return self._linear.influence()

    def predict(self, new: Any, *, scale: str = "response", **options: Any) -> Any:
        """As for least squares. An interval's `se` is by the delta method.

        >>> import fastreg as fr
        >>> fit = fr.boxcox([1, 2, 3, 4, 5, 6], [1.1, 3.9, 9.2, 15.8, 25.3, 35.8])
        >>> fit.predict([7]).round(), fit.predict([7], scale="link").round()
        (array([49.]), array([12.]))
        """
        found = super().predict(new, scale=scale, **options)
        origin = transform(self._log_origin, self.lam) if scale == "link" else 0.0
        if isinstance(found, np.ndarray):
            return found + origin
        ends = {name: getattr(found, name) + origin for name in ("fit", "lower", "upper")}
        return found._replace(**ends)

    def _to_response(self, parts: list[Array]) -> list[Array]:
        lam, unit = self.lam, math.exp(self.lam * self._log_origin)

        def undo(z: Array, least: float) -> Array:
            logs = np.log1p(np.maximum(lam * z / unit, least)) / lam if lam else z
            return np.exp(logs + self._log_origin)

        with quiet():
            median = undo(parts[0], -math.inf)
            if len(parts) == 1:
                return [median]
            # A limit that is past the transformation's range is 0 or infinity.
            return [median, parts[1] * median ** (1 - lam), *(undo(z, -1) for z in parts[2:])]

    def profile(self, lams: Any) -> Array:
        """The log-likelihood at each λ, maximised over everything else. It reads the rows.

        >>> import fastreg as fr
        >>> fit = fr.boxcox([1, 2, 3, 4, 5, 6], [1.1, 3.9, 9.2, 15.8, 25.3, 35.8])
        >>> fit.profile([0, 0.5, 1]).round()
        array([-14.,   2., -14.])
        """
        powers = Powers(self._unchanged_rows(), self._plain)
        return np.vectorize(powers.loglik, [float])(to_finite("lams", lams))

    def lam_conf_int(self, level: float = 0.95) -> Array:
        """The profile-likelihood limits of λ. It reads the rows.

        >>> import fastreg as fr
        >>> fit = fr.boxcox([1, 2, 3, 4, 5, 6], [1.1, 3.9, 9.2, 15.8, 25.3, 35.8])
        >>> fit.lam_conf_int().round(2)
        array([0.46, 0.52])
        """
        rise, powers = t_quantile(level, math.inf), Powers(self._unchanged_rows(), self._plain)

        def constrained(_: int, lam: Array) -> tuple[float, Array]:
            return 2 * (self.loglik - powers.loglik(lam.item())), lam

        return profile_limits(
            constrained, np.array([self.lam]), np.array([[self.lam_se**2]]), rise
        )[0]

    def plot(self, which: Any = None, **options: Any) -> "Figure":
        """The diagnostic panels of least squares, for the transformed response.

        >>> import fastreg as fr
        >>> fit = fr.boxcox([1, 2, 3, 4, 5, 6], [1.1, 3.9, 9.2, 15.8, 25.3, 35.8])
        >>> figure = fit.plot("qq")
        """
        return self._linear.plot(which, **options)

    def plot_profile(self, *, level: float = 0.95, ax: "Axes | None" = None) -> "Figure":
        """Draw the profile log-likelihood of λ, with its interval.

        >>> import fastreg as fr
        >>> fit = fr.boxcox([1, 2, 3, 4, 5, 6], [1.1, 3.9, 9.2, 15.8, 25.3, 35.8])
        >>> figure = fit.plot_profile()
        """
        from ...results.plots.toolkit import draw_profile

        return draw_profile(self, level, ax)

    def _title(self) -> str:
        return "Box–Cox regression"

    def _measures(self, pick: Pick) -> list[str]:
        known = "" if math.isnan(self.lam_se) else f" (standard error {text.number(self.lam_se)})"
        return [
            f"Lambda: {text.number(self.lam)}{known}; the table takes it as known",
            f"Residual standard error: {text.number(self.sigma)} on {text.freedom(self.df_resid)}",
            f"R-squared: {text.share(self.r2)}, log-likelihood: {text.number(self.loglik, 7)}",
        ]


@takes_formula
def boxcox(
    X: Any,
    y: Any,
    *,
    lam: float | None = None,
    intercept: bool = True,
    weights: Any = None,
    missing: Literal["raise", "drop"] | None = None,
) -> BoxCoxFit:
    """Fit (y^λ − 1) / λ, or log y at λ = 0, by least squares, with λ by maximum likelihood.

    y must be positive. `lam` holds λ at a value. The other arguments are those of `ols`.

    >>> import fastreg as fr
    >>> fit = fr.boxcox([1, 2, 3, 4, 5, 6], [1.1, 3.9, 9.2, 15.8, 25.3, 35.8])
    >>> round(fit.lam, 1), fit.predict([7]).round()
    (0.5, array([49.]))
    """
    if lam is not None:
        lam = to_number("lam", lam, "finite", math.isfinite)
    given = to_single_source(X, y, intercept, weights, None, missing)
    if given.offset:
        raise ValueError("the formula of boxcox must have no offset")
    source = Marked(given.x, given.y, given.weights, None, given.intercept, given.drop)
    plain = least_squares(source)
    powers, estimated, lam_se = Powers(source, plain), lam is None, math.nan
    source.used = powers.used
    if lam is None:
        if powers.spread < 1e-13 or plain.df_resid < 1:
            cause = "y is constant" if plain.df_resid else "there are too few rows"
            raise ValueError(f"lambda cannot be estimated, because {cause}")
        lam, lam_se = powers.maximise()
    if abs(lam) > powers.most or abs(lam) * (abs(powers.log_mean) + powers.spread) > RANGE:
        raise ValueError(f"y to the power {lam:g} is out of range; divide y by a typical value")

    # Where y^λ is tiny, subtracting 1 would leave no digits, so the intercept takes that on later.
    log_origin = powers.log_mean if source.intercept and lam * powers.log_mean < -5 else 0.0
    z = transform(powers.logs + (powers.log_mean - log_origin), lam) * math.exp(lam * log_origin)
    linear, origin = powers.fit(z), np.zeros(plain.layout.p)
    origin[0] = transform(log_origin, lam)
    fit = BoxCoxFit(
        source,
        Moved(linear._solution, float(linear._solution.variance[0]), origin),
        None,
        _working=linear._rows(),
        _working_solution=linear._solution,
        _plain=plain,
        _refit=_refit,
        _log_origin=log_origin,
        _parameters=plain.rank + 1 + estimated,
        lam=lam,
        lam_se=lam_se,
        sigma=linear.sigma,
        r2=linear.r2,
        loglik=linear.loglik + (lam - 1) * plain.n_obs * powers.log_mean,
    )
    warn_of_gaps(fit, source)
    return fit


def _refit(fit: BoxCoxFit, counts: Array) -> Array:
    """At the fit's λ, since coefficients at another would be in other units."""
    coef = refits.full_rank(fit, refits.with_counts(fit._working, counts)).coefficients(True)
    coef[0] += transform(fit._log_origin, fit.lam)
    return coef

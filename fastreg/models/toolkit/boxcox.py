"""Box–Cox regression: least squares on the power of the response that makes it most likely."""

import math
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, Unpack, overload

import numpy as np

from ...data.columns import Array, to_finite
from ...data.lazy import lazy_library
from ...inference.influence.measures import Influence
from ...inference.prediction import Interval, Prediction, PredictOptions, check_interval
from ...inference.wald import t_quantile
from ...intake.arguments import to_rows
from ...intake.inputs import Inputs
from ...intake.keywords import takes_formula
from ...reports import summary as text
from ...solvers.likelihood.limits import profile_limits
from ...solvers.solution import Solution, least_squares
from ...solvers.toolkit.boxcox import RANGE, PowerProfile, transform, transform_slope
from ...support.checks import check_choice, to_number
from ...support.frozen import lazy, quiet
from ...support.saved import require, saved
from ...support.types import ArrayLike, ColumnLike, DataLike, DesignLike, Missing
from .. import refits
from ..fit import Pick
from ..linear.linear_fit import LinearFit
from ..warnings import warn_of_omissions
from .derived import DerivedFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

#: A combination of a new row's columns that is this near 1 differs from it only by rounding.
_CONSTANT = 1e-6
#: Directions in which the joint confidence ellipse of λ and a coefficient is traced.
_CIRCLE = np.exp(1j * np.linspace(0, math.tau, 721))


def _check_loaded(fit: "BoxCoxFit") -> None:
    solutions = filter(None, (fit._solution, fit._derivative, fit._ones))
    require(len({(own.n_columns, own.n_responses) for own in solutions}) == 1, "the designs")


@saved(
    "boxcox",
    "lam lam_se sigma r2",
    log_origin="_log_origin",
    log_mean="_log_mean",
    constant="_constant",
    derivative="_derivative",
    ones="_ones",
    omit="_line _line_about_zero",
    restore=_check_loaded,
)
class BoxCoxFit(DerivedFit):
    """The result of `boxcox`.

    `coef`, `se`, `sigma`, `r2`, `influence()` and `plot()` are of (y^λ − 1) / λ at this λ.

    If λ was estimated, `conf_int` and the intervals of predictions allow for its error.

    `fitted` and `predict` are in the units of y, where they estimate its median, and are NaN where
    the transformation has no inverse. `scale="link"` gives predictions before that is undone.
    `loglik` is of y itself, so it compares with that of `ols`.

    >>> import fastreg as fr
    >>> fit = fr.boxcox([1, 2, 3, 4, 5, 6], [1.1, 3.9, 9.2, 15.8, 25.3, 35.8])
    >>> fit.fitted.round()
    array([ 1.,  4.,  9., 16., 25., 36.])
    """

    #: The power λ, given or estimated.
    lam: float
    #: λ's standard error, from the curvature of the profile likelihood. NaN if `lam` was given.
    lam_se: float
    _line: LinearFit  # of the transformed response, without its rows
    _line_about_zero: LinearFit  # the same from its own origin, for R² with no intercept
    _log_origin: float  # the logarithm of the y that the working response is zero at
    _log_mean: float  # of the geometric mean of y
    _constant: Array | None  # see `PowerProfile.constant`
    #: See `PowerProfile.derivative_fit`. None if λ has no standard error.
    _derivative: Solution | None
    _ones: Solution | None  # the fit of 1, if the origin is moved in a design with no intercept
    _PER_ROW = (*DerivedFit._PER_ROW, "_linear")
    _normal = True

    @lazy
    def _linear(self) -> LinearFit:
        return LinearFit(self._working_rows(), self._solution, None)

    @lazy
    def sigma(self) -> float:
        """The residual standard error of the transformed response."""
        return float(self._line.sigma)

    @lazy
    def r2(self) -> float:
        """The share of the transformed response's variation that is explained."""
        return float(self._line_about_zero.r2)

    @lazy
    def loglik(self) -> float:
        """The log-likelihood of y itself, which includes the transformation's Jacobian."""
        return float(self._line.loglik + (self.lam - 1) * self.n_obs * self._log_mean)

    @lazy
    def fitted(self) -> Array:
        """The estimated median of y at each row. NaN at dropped rows."""
        return self._to_response([self._linear.fitted])[0]

    @lazy
    def resid(self) -> Array:
        """The residuals, y − `fitted`."""
        y = self._unchanged_rows().y
        assert y is not None
        return y.vector() - self.fitted

    def _in_fit(self) -> Array:
        return self._rows().used()  # A row in the fit has no residual if it has no median.

    def influence(self) -> Influence:
        """Return the deletion diagnostics of least squares at this λ.

        >>> import fastreg as fr
        >>> fit = fr.boxcox([1, 2, 3, 4, 5, 6], [1.1, 3.9, 9.2, 15.8, 25.3, 35.8])
        >>> fit.influence().leverage.round(2)
        array([0.52, 0.3 , 0.18, 0.18, 0.3 , 0.52])
        """
        return self._linear.influence()

    def conf_int(self, level: float = 0.95, method: str = "profile") -> Array:
        """Return lower and upper limits for each coefficient of the model at the true λ.

        The coefficients' units change with λ, so these are far wider than `coef` ± t·`se` (Bickel
        and Doksum, 1981). That is `method="wald"`, and is for the coefficients at this `lam`. The
        likelihood is taken as quadratic in λ and in the coefficients of Box and Cox's normalised
        response, and the limits enclose the image of its confidence ellipsoid.

        >>> import fastreg as fr
        >>> fit = fr.boxcox([1, 2, 3, 4, 5, 6], [1.1, 3.9, 9.2, 15.8, 25.3, 35.8])
        >>> fit.conf_int()[1].round(1), fit.conf_int(method="wald")[1].round(2)
        (array([1.8, 2.1]), array([1.9 , 1.99]))
        """
        check_choice("method", method, ("wald", "profile"))
        if method == "wald" or self._derivative is None:
            return super().conf_int(level)
        lam, centre, multiple = self.lam, self._log_centre, t_quantile(level, self.df_resid)
        constant = np.zeros(len(self.coef)) if self._constant is None else self._constant
        moves, halves = multiple * self.lam_se * _CIRCLE.real, multiple * _CIRCLE.imag
        with quiet():
            origins = transform(self._log_origin, lam) - transform(centre, lam)
            coef = self._solution.coefficients(True) + constant * origins
            derivative = self._derivative.coefficients(True)
            slopes = math.exp(lam * centre) * derivative - (self._log_mean - centre) * coef
            ellipse = coef[:, None] + slopes[:, None] * moves + self.se[:, None] * halves
            ellipse *= np.exp(moves * self._log_mean)
            lams, in_constant = lam + moves, constant != 0
            origins = np.where(lams == 0, centre, np.expm1(lams * centre) / lams)
            ellipse[in_constant] += constant[in_constant, None] * origins
        return np.column_stack([ellipse.min(axis=1), ellipse.max(axis=1)])

    @property
    def _log_centre(self) -> float:
        """The logarithm of what y is divided by in `_derivative`."""
        return 0.0 if self._constant is None else self._log_mean

    @overload
    def predict(
        self, new: DataLike, *, interval: None = None, **options: Unpack[PredictOptions]
    ) -> Array: ...

    @overload
    def predict(
        self, new: DataLike, *, interval: Interval, **options: Unpack[PredictOptions]
    ) -> Prediction: ...

    def predict(
        self, new: DataLike, *, interval: Interval | None = None, **options: Unpack[PredictOptions]
    ) -> Array | Prediction:
        """Return predictions, with the options of least squares.

        An interval's `se` is by the delta method, and includes the error of an estimated λ (Carroll
        and Ruppert, 1981).

        >>> import fastreg as fr
        >>> fit = fr.boxcox([1, 2, 3, 4, 5, 6], [1.1, 3.9, 9.2, 15.8, 25.3, 35.8])
        >>> fit.predict([7]).round(), fit.predict([7], scale="link").round()
        (array([49.]), array([12.]))
        """
        if lazy_library(new):  # Each chunk comes back here.
            return super().predict(new, interval=interval, **options)
        level, scale = options.get("level", 0.95), options.get("scale", "response")
        check_interval(interval, scale, True)
        options["scale"] = "link"
        found: Any = super().predict(new, interval=interval, **options)
        z, origin = found.fit if interval else found, transform(self._log_origin, self.lam)
        if self._ones:  # Only a row that holds the constant takes the whole of the origin.
            excess = self._linear_predictor(self._ones, new) - 1
            z = z + np.where(np.abs(excess) < _CONSTANT, 0.0, excess * origin)
        parts = [z]
        if interval:
            with quiet():
                more = self._error_from_lam(new, z)
                half = np.hypot(found.upper - found.fit, t_quantile(level, self.df_resid) * more)
                parts += [np.hypot(found.se, more), z - half, z + half]
        if scale == "response":
            parts = self._to_response(parts)
        else:
            parts = [part if i == 1 else part + origin for i, part in enumerate(parts)]
        return Prediction(*parts) if interval else parts[0]

    def _linear_predictor(self, solution: Solution, new: DataLike) -> Array:
        """Return X·coef at new rows, for another response's solution on the same design."""
        return solution.fitted(self._new_rows(new, unseen="nan"))[0]  # `predict` has checked them.

    def _error_from_lam(self, new: DataLike, z: Array) -> Array | float:
        """Return how far one standard error of λ moves the medians, in the units of z."""
        if self._derivative is None:
            return 0.0
        logs = np.log(self._to_response([z])[0]) - self._log_centre
        own = transform_slope(logs, self.lam)
        slopes = (self._linear_predictor(self._derivative, new) - own) * math.exp(
            self.lam * self._log_centre
        )
        return np.where(np.isfinite(slopes), slopes * self.lam_se, 0.0)

    def _to_response(self, parts: list[Array]) -> list[Array]:
        """Undo the transformation of some predictions, and of any `se` and limits after them."""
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

    def profile(self, lams: ArrayLike | float) -> Array:
        """Return the log-likelihood at each λ, maximised over all else. It reads the rows.

        >>> import fastreg as fr
        >>> fit = fr.boxcox([1, 2, 3, 4, 5, 6], [1.1, 3.9, 9.2, 15.8, 25.3, 35.8])
        >>> fit.profile([0, 0.5, 1]).round()
        array([-14.,   2., -14.])
        """
        powers = PowerProfile(self._unchanged_rows(), self._plain)
        return np.vectorize(powers.loglik, [float])(to_finite("lams", lams))

    def lam_conf_int(self, level: float = 0.95) -> Array:
        """Return the profile-likelihood limits of λ. It reads the rows.

        >>> import fastreg as fr
        >>> fit = fr.boxcox([1, 2, 3, 4, 5, 6], [1.1, 3.9, 9.2, 15.8, 25.3, 35.8])
        >>> fit.lam_conf_int().round(2)
        array([0.46, 0.52])
        """
        rise = t_quantile(level, math.inf)
        powers = PowerProfile(self._unchanged_rows(), self._plain)

        def constrained(_: int, lam: Array) -> tuple[float, Array]:
            return 2 * (self.loglik - powers.loglik(lam.item())), lam

        return profile_limits(
            constrained, np.array([self.lam]), np.array([[self.lam_se**2]]), rise
        )[0]

    def plot(
        self,
        which: int | str | Sequence[int | str] | None = None,
        *,
        response: Hashable = None,
        labels: int = 3,
        ax: "Axes | Sequence[Axes] | None" = None,
    ) -> "Figure":
        """Draw the diagnostic panels of least squares, for the transformed response.

        >>> import fastreg as fr
        >>> fit = fr.boxcox([1, 2, 3, 4, 5, 6], [1.1, 3.9, 9.2, 15.8, 25.3, 35.8])
        >>> figure = fit.plot("qq")
        """
        return self._linear.plot(which, response=response, labels=labels, ax=ax)

    def plot_profile(self, *, level: float = 0.95, ax: "Axes | None" = None) -> "Figure":
        """Draw the profile log-likelihood of λ, with its interval.

        >>> import fastreg as fr
        >>> fit = fr.boxcox([1, 2, 3, 4, 5, 6], [1.1, 3.9, 9.2, 15.8, 25.3, 35.8])
        >>> figure = fit.plot_profile()
        """
        from ...reports.plots.toolkit import draw_profile

        return draw_profile(self, level, ax)

    def _title(self) -> str:
        return "Box–Cox regression"

    def _measures(self, pick: Pick) -> list[str]:
        known = "" if math.isnan(self.lam_se) else f" (standard error {text.number(self.lam_se)})"
        return [
            f"Lambda: {text.number(self.lam)}{known}; the table is in its units",
            f"Residual standard error: {text.number(self.sigma)} on {text.freedom(self.df_resid)}",
            f"R-squared: {text.share(self.r2)}, log-likelihood: {text.number(self.loglik, 7)}",
        ]


@takes_formula
def boxcox(
    X: DesignLike,
    y: DataLike,
    *,
    lam: float | None = None,
    intercept: bool = True,
    weights: ColumnLike | None = None,
    missing: Missing = None,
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
    inputs = Inputs(X=X, y=y, intercept=intercept, weights=weights, missing=missing)
    rows = to_rows(inputs, in_memory="this model")
    if rows.offset:
        raise ValueError("the formula of boxcox must have no offset")
    plain = least_squares(rows)
    powers, estimated, lam_se = PowerProfile(rows, plain), lam is None, math.nan
    if lam is None:
        if powers.spread < 1e-13 or plain.df_resid < 1:
            cause = "y is constant" if plain.df_resid else "there are too few rows"
            raise ValueError(f"lambda cannot be estimated, because {cause}")
        lam, lam_se = powers.maximise()
    if abs(lam) > powers.most or abs(lam) * (abs(powers.log_mean) + powers.spread) > RANGE:
        raise ValueError(f"y to the power {lam:g} is out of range; divide y by a typical value")

    # Where y^λ is tiny, subtracting 1 would leave no digits, so the constant takes that on later.
    is_moved = powers.constant is not None and lam * powers.log_mean < -5
    log_origin = powers.log_mean if is_moved else 0.0
    z = transform(powers.logs + (powers.log_mean - log_origin), lam)
    z *= math.exp(lam * log_origin)
    (working, solution), origin, ones = powers.fit(z), transform(log_origin, lam), None
    line = about_zero = LinearFit(working, solution, None)._without_rows()
    if is_moved and not rows.intercept:  # R² is then about zero, and so depends on the origin.
        ones = powers.fit(z * 0 + 1)[1]
        about_zero = LinearFit(*powers.fit(z + origin), None)._without_rows()
    moves = np.zeros(plain.n_columns) if powers.constant is None else powers.constant * origin
    fit = BoxCoxFit(
        rows,
        solution,
        None,
        _working=working,
        _origin=moves,
        _plain=plain,
        _refit=_refit,
        _log_origin=log_origin,
        _log_mean=powers.log_mean,
        _constant=powers.constant,
        _derivative=powers.derivative_fit(lam) if lam_se > 0 else None,
        _ones=ones,
        _parameters=plain.rank + 1 + estimated,
        lam=lam,
        lam_se=lam_se,
        _line=line,
        _line_about_zero=about_zero,
    )
    warn_of_omissions(fit, rows)
    return fit


def _refit(fit: BoxCoxFit, counts: Array) -> Array:
    """Return a resample's coefficients at the fit's λ, since another λ would change their units."""
    coef = least_squares(refits.with_counts(fit._working, counts)).coefficients(True)
    return coef + fit._origin

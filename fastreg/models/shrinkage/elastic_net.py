"""The lasso and the elastic net, for Gaussian, binomial and Poisson responses."""

from functools import partial
from numbers import Number
from typing import Any, Literal, Self, TypeAlias, TypedDict, Unpack, get_args

import numpy as np

from ...data.columns import Array
from ...intake.arguments import to_rows
from ...intake.inputs import Inputs
from ...intake.keywords import takes_formula
from ...reports import summary as text
from ...reports.reporting import Pick
from ...rows.base import Rows
from ...solvers.irls.family import FamilyLink, to_family
from ...solvers.penalised.elastic_net import Path, Settings, fit_path
from ...support.alerts import ConvergenceWarning, RankWarning, warn
from ...support.checks import check_choice, to_at_least, to_flag, to_number
from ...support.frozen import lazy, quiet, read_only
from ...support.saved import require, saved
from ...support.types import ArrayLike, ColumnLike, DataLike, DesignLike, KeysLike, Missing
from .. import refits
from ..generalised.glm_fit import fitted_means, response_residuals
from ..per_coefficient import Bounds, Coefficients, PerCoefficient
from ..warnings import warn_dropped
from .fit import PathChoice
from .ridge import to_alphas

PenalisedFamily: TypeAlias = Literal["gaussian", "binomial", "poisson"]


@saved(
    "elastic_net",
    "alpha deviance",
    options="_settings",
    path="_path",
    restore=lambda fit: require(fit._path.template.n_responses == 1, "the path's responses"),
)
class ElasticNetFit(PathChoice):
    """A lasso or an elastic net. `coef_path`, `cv_deviance` and `cv_se` follow `alphas`.

    >>> import fastreg as fr
    >>> fit = fr.lasso([[1, 1], [2, 0], [3, 0], [4, 1]], [3, 5, 7, 9], alpha=[3, 1], folds=None)
    >>> fit.coef_path.round(3)
    array([[6.   , 0.   , 0.   ],
           [3.236, 1.106, 0.   ]])
    """

    #: The penalty of this fit.
    alpha: float
    #: The deviance of this fit, without the penalty. For the Gaussian family it is Σ w r².
    deviance: float
    _family: FamilyLink
    _settings: Settings
    _path: Path

    @lazy
    def alphas(self) -> Array:
        """The penalties of the path, from the largest down."""
        return self._path.alphas

    @lazy
    def coef_path(self) -> Array:
        """The `coef` of each fit on the path, along a leading axis."""
        fits = map(self._path.solution, range(len(self.alphas)))
        return np.array([solution.coefficients(True) for solution in fits])

    @lazy
    def cv_deviance(self) -> Array | None:
        """The weighted mean deviance of the held-out rows at each alpha, or None without folds."""
        return self._path.cv_deviance

    @lazy
    def cv_se(self) -> Array | None:
        """The standard error of each `cv_deviance`, from its spread over the folds."""
        return self._path.cv_se

    @property
    def alpha_1se(self) -> float | None:
        """The largest alpha whose `cv_deviance` is within one standard error of the least."""
        if self.cv_deviance is None or self.cv_se is None:
            return None
        best = _best_place(self._path)
        limit = np.fmax(self.cv_deviance[best] + self.cv_se[best], self.cv_deviance[best])
        return self.alphas.item(np.argmax(self.cv_deviance <= limit))

    @property
    def null_deviance(self) -> float:
        """The deviance of the fit with the same offset and weights, but no slopes."""
        return self._path.null_deviance

    @property
    def family(self) -> str:
        """The family's name."""
        return self._family.name

    @property
    def l1_ratio(self) -> float:
        """The share of the penalty that is on the slopes' absolute values."""
        return self._settings.l1_ratio

    @property
    def n_nonzero(self) -> int:
        """The number of slopes that are not 0."""
        return int(np.count_nonzero(self.coef[self._solution.has_intercept :]))

    @lazy
    def fitted(self) -> Array:
        """The fitted means. They are NaN at dropped rows."""
        return self._rows().gather(partial(fitted_means, self._family, self._solution, None))

    @lazy
    def resid(self) -> Array:
        """The response residuals, y − `fitted`."""
        if self.family == "gaussian":
            return self._own_rows("residuals")[0]
        return self._rows().gather(partial(response_residuals, self._family, self._solution, None))

    def at(self, alpha: float) -> Self:
        """Return the fit at another alpha. One that is not among `alphas` reads the rows again.

        >>> import fastreg as fr
        >>> fit = fr.lasso([1, 2, 3, 4], [3, 5, 7, 9], scale=False, folds=None)
        >>> fit.at(1.25).coef.round(9)
        array([3.5, 1. ])
        """
        alpha = to_number("alpha", alpha, "finite and not negative", lambda x: x >= 0)
        path, places = self._path, np.flatnonzero(self.alphas == alpha)
        if not len(places):
            rows = self._rows()
            if not rows.costs.fetch:
                self._solution.verify(rows)
            path = fit_path(rows, self._settings, np.array([alpha]), 1)
            _warn_unconverged(path)
        return self._replace(
            "coef", "fitted", "resid", **_choice(path, places[0] if len(places) else 0)
        )

    def _to_response(self, parts: list[Array]) -> list[Array]:
        return self._family.to_response(parts, None)

    def _title(self) -> str:
        name = "lasso" if self.l1_ratio == 1 else "elastic net"
        return f"{self.family.capitalize()} {name}"

    def _tuning(self) -> dict[str, Any]:
        return {"alpha": self.alpha, "l1_ratio": self.l1_ratio, "n_nonzero": self.n_nonzero}

    def _validation(self) -> dict[str, Any]:
        if self.cv_deviance is None or self.cv_se is None:
            return {}
        own = self.alphas == self.alpha
        found = (np.append(values[own], np.nan)[0] for values in (self.cv_deviance, self.cv_se))
        return dict(zip(("cv_deviance", "cv_se"), found, strict=True))

    def _cells(self, pick: Pick) -> list[list[str]]:
        """Return the table of the coefficients that are not 0, or of the first if all are."""
        shown = self.coef != 0
        shown[0] |= self._solution.has_intercept or not shown.any()
        estimates = zip(np.flatnonzero(shown), text.aligned(self.coef[shown], 4), strict=True)
        return [["", "Estimate", ""], *([text.label(self.names[j]), b, ""] for j, b in estimates)]

    def _notes(self) -> list[str]:
        note, path = f"Alpha: {text.number(self.alpha)}", self._path
        if path.folds and self.alpha == self.alphas[_best_place(path)]:
            note += f", the best of {len(self.alphas):,} by {path.folds:,}-fold cross-validation"
        note += f"; l1_ratio: {self.l1_ratio:g}" * (self.l1_ratio < 1)
        return [note, f"Slopes that are not 0: {self.n_nonzero:,} of {len(path.constant):,}"]

    def _measures(self, pick: Pick) -> list[str]:
        with quiet():
            share = 1 - np.float64(self.deviance) / self.null_deviance
        lines = [
            f"Deviance: {text.number(self.deviance, 7)}; share explained: {text.number(share)}"
        ]
        if np.isfinite((found := self._validation()).get("cv_deviance", np.nan)):
            mean, se = map(text.number, found.values())
            lines.append(f"Cross-validated mean deviance: {mean} (standard error {se})")
        return lines


class NetOptions(TypedDict, total=False):
    """The keywords that `lasso` shares with `elastic_net`."""

    alpha: float | ArrayLike | None
    folds: int | KeysLike | None
    scale: bool
    penalty_weights: PerCoefficient
    bounds: Bounds
    intercept: bool
    weights: ColumnLike | None
    offset: ColumnLike | None
    missing: Missing
    progress: bool | None


@takes_formula
def elastic_net(
    X: DesignLike,
    y: DataLike,
    family: PenalisedFamily = "gaussian",
    *,
    l1_ratio: float = 0.5,
    alpha: float | ArrayLike | None = None,
    folds: int | KeysLike | None = 10,
    scale: bool = True,
    penalty_weights: PerCoefficient = None,
    bounds: Bounds = None,
    intercept: bool = True,
    weights: ColumnLike | None = None,
    offset: ColumnLike | None = None,
    missing: Missing = None,
    progress: bool | None = None,
) -> ElasticNetFit:
    """Minimise deviance / (2 Σw) + alpha Σ pwⱼ (l1_ratio |bⱼ| + (1 − l1_ratio) bⱼ² / 2).

    Here bⱼ is a slope times its column's scale, and pwⱼ its penalty weight. `coef` is in the
    original units, and its zeros are exact.

    Parameters
    ----------
    X, y, intercept, weights, offset, missing
        As for `glm`. X may have more columns than rows.
    family : "gaussian", "binomial" or "poisson"
        With its usual link.
    l1_ratio : float
        From 0, for a ridge penalty, to 1, for the lasso.
    alpha : a number, a list of numbers, or None
        From a list, the one with the least `cv_deviance` is chosen. None stands for 100 values,
        down from the least at which every penalised slope is 0.
    folds : a count, a label for each row, or None
        For the cross-validation. Each training set is scaled on its own. With None, the fit is
        that of the least alpha. A single alpha is validated only if labels are given.
    scale : bool
        Whether a column's scale is its standard deviation, or 1. A constant column gets a slope of
        0, and under scaling a `RankWarning`.
    penalty_weights : a dict by name, a list, or a number
        Used as given. 0 leaves a slope unpenalised, and `inf` leaves it out.
    bounds : (lower, upper), each given in the same way
        On the slopes, in the original units. They must contain 0.
    progress : bool
        Whether to show a bar. By default, a terminal or a notebook gets one after two seconds.

    >>> import fastreg as fr
    >>> fr.elastic_net([1, 2, 3, 4], [3, 5, 7, 9], alpha=1.5, scale=False).coef.round(9)
    array([3.8125, 0.875 ])
    """
    check_choice("family", family, get_args(PenalisedFamily))
    model = to_family(family, None, None, None)
    l1_ratio = to_number("l1_ratio", l1_ratio, "between 0 and 1", lambda x: 0 <= x <= 1)
    (alphas, tuned), scale = to_alphas(alpha), to_flag("scale", scale)
    count: int | None = None if folds is not None else 1
    if isinstance(folds, Number | np.bool_):
        count = to_at_least("folds", folds, 2)
        count = count if tuned else 1
    inputs = Inputs(
        X=X,
        y=y,
        intercept=intercept,
        weights=weights,
        offset=offset,
        missing=missing,
        roles=None if count else {"folds": folds},  # type: ignore[dict-item]
        progress=progress,
    )
    rows = to_rows(inputs, response="binomial" if model.is_proportion else "single")
    if not count and len(rows.roles["folds"]) > 1:
        raise ValueError("folds must give one label per row, not 2")
    settings = Settings(model, l1_ratio, scale, *_read_penalty(rows, penalty_weights, bounds))
    falling = None if alphas is None else np.sort(alphas)[::-1].copy()
    path = fit_path(rows, settings, falling, count, progress)
    chosen = _choice(path, _best_place(path))
    fit = ElasticNetFit(
        rows,
        chosen["_solution"],
        _family=model,
        _settings=settings,
        _path=path,
        _refit=_refit,
        **chosen,
    )
    read_only(path.alphas)
    warn_dropped(path.template.dropped, rows.x.rows)
    if scale and (constant := path.constant & (settings.penalty_weights < np.inf)).any():
        names = text.name_list(fit.names[rows.intercept :], constant)
        warn(f"a constant column cannot be scaled, and gets a slope of 0: {names}", RankWarning)
    _warn_unconverged(path)
    return fit


@takes_formula
def lasso(
    X: DesignLike, y: DataLike, family: PenalisedFamily = "gaussian", **options: Unpack[NetOptions]
) -> ElasticNetFit:
    """Minimise deviance / (2 Σw) + alpha Σ pwⱼ |bⱼ|. It is `elastic_net` with an `l1_ratio` of 1.

    >>> import fastreg as fr
    >>> fr.lasso([[1, 1], [2, 0], [3, 0], [4, 1]], [3, 5, 7, 9], alpha=1.25, scale=False).coef
    array([3.5, 1. , 0. ])
    """
    if unknown := options.keys() - NetOptions.__annotations__:
        raise TypeError(f"lasso() got an unexpected keyword argument {min(unknown)!r}")
    return elastic_net(X, y, family, l1_ratio=1.0, **options)


def _read_penalty(rows: Rows, penalty_weights: Any, bounds: Any) -> list[Array]:
    """Return the slopes' penalty weights, and their lower and upper bounds."""
    if penalty_weights is None and bounds is None:
        return [np.full(rows.x.count, value) for value in (1.0, -np.inf, np.inf)]
    coefficients, first = Coefficients.of(rows), int(rows.intercept)
    weights = coefficients.read("penalty_weights", penalty_weights, np.nan)
    lower, upper = coefficients.read_bounds(bounds)
    if first and weights[0] > 0:
        raise ValueError("penalty_weights must be 0 for the intercept, which is never penalised")
    if first and np.isfinite([lower[0], upper[0]]).any():
        raise ValueError("bounds apply to the slopes only, but the intercept has one")
    coefficients.refuse(weights < 0, "penalty_weights is negative")
    coefficients.refuse((lower > 0) | (upper < 0), "bounds must contain 0, but do not")
    return [np.where(np.isnan(weights), 1.0, weights)[first:], lower[first:], upper[first:]]


def _best_place(path: Path) -> int:
    """Return the first place with the least `cv_deviance`, or else the last."""
    return len(path.alphas) - 1 if path.cv_deviance is None else int(path.cv_deviance.argmin())


def _choice(path: Path, place: int) -> dict[str, Any]:
    """Return the fields of a fit that depend on its place on a path."""
    deviance = path.deviances.item(place)
    return {
        "alpha": path.alphas.item(place),
        "deviance": deviance,
        "_solution": path.solution(place),
    }


def _warn_unconverged(path: Path) -> None:
    if not path.converged:
        message = "some fits on the path did not converge; larger alphas would avoid that"
        warn(message, ConvergenceWarning)


def _refit(fit: ElasticNetFit, counts: Array) -> Array:
    """Return a resample's coefficients at the fit's alpha, as repeated rows mislead tuning."""
    path = fit_path(refits.counted(fit, counts), fit._settings, np.array([fit.alpha]), 1)
    return path.solution(0).coefficients()

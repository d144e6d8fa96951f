"""Segmented regression: a continuous line with breaks in its slope."""

from typing import Any

import numpy as np

from ...data.columns import Array, Columns
from ...data.units import in_units
from ...inference.influence.definitions import ONE_STEP
from ...inference.influence.measures import Influence
from ...inference.prediction import (
    Interval,
    Unseen,
    new_rows,
)
from ...inference.wald import t_quantile
from ...intake.keywords import takes_formula
from ...reports import summary as text
from ...rows.base import Rows
from ...solvers.refits import DEFICIENT, RefitError
from ...solvers.solution import least_squares
from ...solvers.toolkit.break_profile import UNBOUNDED, Region, RunSummary
from ...solvers.toolkit.segmented import derivatives_at, fit_broken_line
from ...support.alerts import RankWarning, warn
from ...support.checks import check_choice, to_count
from ...support.frozen import lazy, quiet, read_only
from ...support.saved import require, saved, shaped
from ...support.types import ColumnLike, DataLike, DesignLike, Missing
from .. import refits
from ..fit import Pick
from ..linear.linear_fit import LinearFit
from ..warnings import warn_dropped
from .derived import DerivedFit, to_line

#: A break whose change of slope has a t statistic this large is as regular as any coefficient.
_SHARP = 8.0


def _runs(runs: Array, breaks: Array) -> RunSummary:
    require(len(runs) > 1 and len(breaks), "the runs and the breaks")
    return RunSummary(
        shaped("runs", runs, (len(runs), 6)), shaped("breaks", breaks, (len(breaks),))
    )


def _check_loaded(fit: "SegmentedFit") -> None:
    own, plain = fit._solution, fit._plain
    sizes = own.n_columns, own.n_responses, plain.n_columns, plain.has_intercept, len(fit.coef)
    count = 2 + 2 * len(shaped("breaks", fit.breaks, fit._summary.breaks.shape))
    require(sizes == (count, 1, 2, True, count), "the breaks and the coefficients")


saved("runs", "runs breaks", build=_runs)(RunSummary)


@saved(
    "segmented",
    "breaks exact sigma",
    given_breaks="_line",
    runs="_summary",
    runs_origin="_summary_origin",
    restore=_check_loaded,
)
class SegmentedFit(DerivedFit):
    """The result of `segmented`.

    `coef` has the first segment's intercept and slope, each change of slope, and each break.

    `conf_int` and the confidence intervals of `predict` have profile limits. `se`, tests and
    influence are those of the linear model in the derivatives, as for `nls`.

    >>> import fastreg as fr
    >>> fit = fr.segmented(range(8), [0, 1.1, 1.9, 3, 3.1, 1.9, 1, 0.1])
    >>> fit.names
    ('Intercept', 'x1', 'change1', 'break1')
    """

    #: In rising order.
    breaks: Array
    #: Whether every choice of breaks was tried. If not, they are the best that a search found.
    exact: bool
    #: The residual standard error.
    sigma: float
    _line: LinearFit  # with the breaks taken as known
    _summary: RunSummary  # in the scaled units of `_plain`
    _summary_origin: tuple[float, float]  # the x and y that it is measured from
    _normal = _ERRORS_FROM_R = True

    @lazy
    def rss(self) -> float:
        """The weighted sum of squared residuals."""
        return float(self._line.rss)

    @lazy
    def r2(self) -> float:
        """The share of y's variation that is explained."""
        return float(self._line.r2)

    @lazy
    def loglik(self) -> float:
        """The Gaussian log-likelihood."""
        return float(self._line.loglik)

    @lazy
    def names(self) -> tuple[str, ...]:
        """The names of the coefficients."""
        places = range(1, len(self.breaks) + 1)
        more = (f"{kind}{i}" for kind in ("change", "break") for i in places)
        return "Intercept", *(self._columns or ("x1",)), *more

    @lazy
    def slopes(self) -> Array:
        """The slope of each segment."""
        return np.cumsum(self.coef[1 : len(self.breaks) + 2])

    @lazy
    def _parameters(self) -> int:
        return len(self.coef) + 1

    @lazy
    def fitted(self) -> Array:
        """The broken line at x. NaN at dropped rows."""
        return self._solution.fitted(self._working_rows())[0]

    @lazy
    def resid(self) -> Array:
        """The residuals, y − `fitted`."""
        return self._solution.residuals(self._working_rows())[0]

    def conf_int(self, level: float = 0.95, method: str = "profile") -> Array:
        """Return lower and upper confidence limits, in a row for each coefficient.

        They enclose the values that an F test does not reject when all else, the breaks included,
        is fitted again. Where the data allow a break at an end of x, that limit is infinite, and so
        are some of the slopes'. `method="wald"` gives `coef` ± t·`se`, which needs sharp breaks.

        >>> import fastreg as fr
        >>> fit = fr.segmented(range(8), [0, 1.1, 1.9, 3, 3.1, 1.9, 1, 0.1])
        >>> fit.conf_int()[-1].round(1)
        array([3.3, 3.7])
        """
        check_choice("method", method, ("wald", "profile"))
        if method == "wald" or not self.sigma > 0:
            return super().conf_int(level)
        (x_origin, y_origin), (x_scale, y_scale) = self._summary_origin, self._scales
        with quiet():
            region = self._region(level)
            line = region.line_limits(-x_origin)
            places = (region.break_limits() + x_origin) / x_scale
            return np.vstack([(line[0] + y_origin) / y_scale, line[1:] * x_scale / y_scale, places])

    @property
    def _scales(self) -> tuple[float, float]:
        """What x and y are multiplied by in `_summary`."""
        return self._plain.column_scales.item(1), self._plain.response_scales.item(0)

    def _region(self, level: float) -> Region:
        """Return the lines that an F test accepts.

        The test has one degree of freedom if the breaks are sharp. A break that is not there fits
        noise, and so adds about one more (Hinkley, 1971). In between, the straight line in its t
        statistic is our own choice, made by simulation.
        """
        from scipy.special import fdtri

        t_quantile(level, self.df_resid)  # It checks the argument.
        strengths = np.nan_to_num(np.abs(self._line.statistic[2:]))
        df = 1 + np.fmax(1 - strengths / _SHARP, 0).sum()
        ratio = 1 + df * fdtri(df, self.df_resid, float(level)) / self.df_resid
        return Region(self._summary, self.se[-len(self.breaks) :] * self._scales[0], ratio)

    @lazy
    def _bands(self) -> dict[float, tuple[Array, Array, Array]]:
        """The result of `Region.band` at each level that has been asked for."""
        return {}

    def influence(self) -> Influence:
        """Return one-step deletion diagnostics, from the linear model in the derivatives.

        >>> import fastreg as fr
        >>> fit = fr.segmented(range(8), [0, 1.1, 1.9, 3, 3.1, 1.9, 1, 0.1])
        >>> fit.influence().leverage.round(1)
        array([0.7, 0.3, 0.3, 0.7, 0.7, 0.3, 0.3, 0.7])
        """
        return self._influence

    @lazy
    def _influence(self) -> Influence:
        return Influence(self._working_rows(), self._solution, ONE_STEP)

    def _new_rows(self, new: Any, offset: Any = None, unseen: Unseen = "raise") -> Rows:
        """Return the broken line's derivatives at new values of x, which is their first column."""
        if not self._spec:
            new = in_units("new", new, self._units.x)
        x = new_rows(self._plain.layout, self._spec or self._columns, new, offset, None, unseen).x
        return derivatives_at(x, self.breaks, self.coef[2 : len(self.breaks) + 2])

    def _predict_at(
        self, rows: Rows, interval: Interval | None, level: float, precisions: Columns | None
    ) -> list[Array]:
        """Return the predictions, with the profile limits of the mean in place of Wald's."""
        parts = super()._predict_at(rows, interval, level, precisions)
        if interval != "confidence" or not self.sigma > 0:
            return parts
        (x_scale, y_scale), (mean, se, _, upper) = self._scales, parts
        with quiet():
            if level not in self._bands:
                self._bands[level] = self._region(level).band()
            places, *sides = self._bands[level]
            x = rows.x.take(slice(None))[:, 0] * x_scale - self._summary_origin[0]
            reach = np.array([np.interp(x, places, side) for side in sides]) / y_scale
            reach[reach > UNBOUNDED * (upper - mean)] = np.inf
            return [mean, se, mean - reach[0], mean + reach[1]]

    def _title(self) -> str:
        return "Segmented regression"

    def _measures(self, pick: Pick) -> list[str]:
        search = "the best of all" if self.exact else "the best found; NOT all were tried"
        return [
            f"Breaks: {', '.join(text.number(at, 7) for at in self.breaks)} ({search})",
            f"Slopes: {', '.join(map(text.number, self.slopes))}",
            f"Residual standard error: {text.number(self.sigma)} on {text.freedom(self.df_resid)}",
            f"R-squared: {text.share(self.r2)}",
        ]


@takes_formula
def segmented(
    x: DesignLike,
    y: DataLike,
    n_breaks: int = 1,
    *,
    weights: ColumnLike | None = None,
    missing: Missing = None,
) -> SegmentedFit:
    """Minimise Σ wᵢ (yᵢ − a − b·xᵢ − Σⱼ changeⱼ·max(xᵢ − breakⱼ, 0))².

    x is one column in any order, or a formula with one numeric term. The other arguments are those
    of `ols`. No start is needed. One break is always the best of all. So are two for up to about
    3,800 distinct x, three for 280 and four for 80; beyond that, `exact` is false. `plot_fit()`
    draws the line.

    >>> import fastreg as fr
    >>> fit = fr.segmented([0, 1, 2, 3, 4, 5], [0, 1, 2, 2, 1, 0])
    >>> fit.breaks.round(9), fit.slopes.round(9)
    (array([2.5]), array([ 1., -1.]))
    """
    count = to_count("n_breaks", n_breaks)
    rows, plain = to_line("segmented", x, y, weights, missing)
    line = fit_broken_line(rows, plain, count)
    fit = SegmentedFit(
        rows,
        line.tangent,
        None,
        _working=line.tangent_rows,
        _origin=_origin(line.breaks),
        _plain=plain,
        _refit=_refit,
        breaks=read_only(line.breaks),
        exact=line.exact,
        _line=LinearFit(line.hinge_rows, line.given_breaks, None)._without_rows(),
        _summary=line.summary,
        _summary_origin=line.summary_origin,
        sigma=line.sigma,
    )
    warn_dropped(plain.dropped, rows.x.rows)
    if not (kept := line.tangent.kept).all():
        names = text.name_list(fit.names, ~kept)
        warn(f"{names} cannot be placed: other places fit equally well", RankWarning)
    return fit


def _refit(fit: SegmentedFit, counts: Array) -> Array:
    """Return the coefficients for a bootstrap resample, whose breaks are searched for anew."""
    rows = refits.counted(fit, counts)
    try:
        line = fit_broken_line(rows, least_squares(rows), len(fit.breaks))
    except ValueError:  # Too few values of x were drawn.
        raise RefitError(DEFICIENT) from None
    return line.tangent.coefficients(flat=True) + _origin(line.breaks)


def _origin(breaks: Array) -> Array:
    """Return what the coefficients of the derivatives are measured from."""
    return np.concatenate([np.zeros(len(breaks) + 2), breaks])

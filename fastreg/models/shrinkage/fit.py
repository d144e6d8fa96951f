"""What the results of `ridge`, `pcr`, `pls` and `elastic_net` share."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from ...data.columns import Array
from ...data.new_tables import make_table
from ...inference.prediction import Interval, PredictOptions
from ...reports import summary as text
from ...reports import tidying
from ...reports.reporting import Pick
from ...solvers.refits import DEFICIENT, RefitError
from ...solvers.spectral.path import PathFit, ShrinkagePath
from ...support.frozen import lazy, quiet
from ...support.saved import saved
from ...support.types import DataLike, Frame, Measure
from ..base_fit import BaseFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


#: Members of other fits, for which a shrinkage fit explains why it has none.
_INFERENCE = "se", "cov", "statistic", "p_values", "rank", "df_resid", "conf_int", "test", "derive"


class PathChoice(BaseFit):
    """One fit that was chosen from a path. It has no standard errors, tests or intervals.

    >>> import fastreg as fr
    >>> fit = fr.ridge([1, 2, 3], [3, 5, 7], alpha=2)
    >>> hasattr(fit, "se")
    False
    """

    _has_margins = True
    _no_intervals = "a shrinkage fit has no standard errors"

    if not TYPE_CHECKING:  # A type checker would take any name for a member.

        def __getattr__(self, name: str) -> Any:
            if name in _INFERENCE:
                raise AttributeError(
                    f"a shrinkage fit has no {name}: its coefficients are biased on purpose, so "
                    "the usual inference does not hold"
                )
            return object.__getattribute__(self, name)

    else:

        def predict(  # type: ignore[override, empty-body]
            self, new: DataLike, *, interval: None = None, **options: Unpack[PredictOptions]
        ) -> Array:
            """Return predictions for new rows, as for `ols` but with no intervals."""

    def glance(self) -> Frame:
        """Return a table of the tuning and the measures of fit, with a row for each response.

        >>> import fastreg as fr
        >>> fit = fr.ridge([1, 2, 3, 4], [3, 7, 6, 9], alpha=[0.01, 1, 100])
        >>> fit.glance()["alpha"].item()
        0.01
        """
        tuning, rows = self._tuning() | self._validation(), len(self._response_names)
        columns = {name: np.full(rows, value) for name, value in tuning.items()}
        return make_table(tidying.measures(self) | columns, self._library)

    def plot(
        self,
        which: int | str | Sequence[int | str] | None = None,
        *,
        response: Hashable = None,
        labels: int = 3,
        ax: "Axes | Sequence[Axes] | None" = None,
    ) -> "Figure":
        """Draw the cross-validation curve, if there is one, and the coefficients along the path.

        `which` picks from the panels "cv", "path" and "coef" and, for components, "variance",
        "scores" and "loadings". It may instead pick from "residuals", "qq" and "scale", which
        are those of `ols`, as are the other arguments.

        >>> import fastreg as fr
        >>> fit = fr.ridge([1, 2, 3, 4], [3, 7, 6, 9], alpha=[0.01, 1, 100])
        >>> figure = fit.plot(["cv", "path"])
        """
        from ...reports.plots.paths import draw

        return draw(self, which, response, labels, ax)

    def plot_fit(
        self,
        x: int | str | None = None,
        by: str | None = None,
        *,
        at: Mapping[str, object] | None = None,
        offset: float | None = None,
        interval: Interval | None = None,
        level: float = 0.95,
        response: Hashable = None,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Draw the data against a predictor, with the fitted line. See `LinearFit.plot_fit`.

        >>> import fastreg as fr
        >>> fit = fr.ridge([1, 2, 3], [3, 5, 7], alpha=2)
        >>> figure = fit.plot_fit()
        """
        return super().plot_fit(
            x, by, at=at, offset=offset, interval=interval, level=level, response=response, ax=ax
        )

    def plot_coef(self, *, response: Hashable = None, ax: "Axes | None" = None) -> "Figure":
        """Draw the slopes.

        >>> import fastreg as fr
        >>> fit = fr.ridge([1, 2, 3], [3, 5, 7], alpha=2)
        >>> figure = fit.plot_coef()
        """
        return self.plot("coef", response=response, ax=ax)

    def _tuning(self) -> dict[str, Any]:
        """Return the columns of `glance` that say which fit on the path this is."""
        raise NotImplementedError

    def _validation(self) -> dict[str, Any]:
        """Return the columns of `glance` that say how well it cross-validated."""
        raise NotImplementedError


@saved(None, "rss r2 cv_rmse coef_path", chosen="_chosen", omit="_fit")
class ShrinkageFit(PathChoice):
    """A fit that keeps some share of each component of least squares.

    >>> import fastreg as fr
    >>> round(fr.ridge([1, 2, 3], [3, 5, 7], alpha=2).r2, 9)
    0.75
    """

    _fit: PathFit

    @lazy
    def cv_rmse(self) -> Array | None:
        """The root mean square of the cross-validated errors of each fit on the path, or None."""
        return self._fit.cv_rmse

    @property
    def _path(self) -> ShrinkagePath:
        return self._fit.path

    @lazy
    def _chosen(self) -> int:
        """This fit's position on the path."""
        return self._fit.chosen

    @lazy
    def rss(self) -> Measure:
        """The weighted sum of squared residuals."""
        scales = self._solution.residual_scales
        with quiet():
            return self._each(self._fit.rss / scales / scales)

    @lazy
    def r2(self) -> Measure:
        """The share of y − offset's variation that is explained. With no intercept, about zero."""
        total = self._path.scaling.response_norms**2
        with quiet():
            return self._each(np.where(total > 0, 1 - self._fit.rss / total, np.nan))

    @lazy
    def coef_path(self) -> Array:
        """The `coef` of each fit on the path, along a leading axis."""
        return self._fit.solution.along(self._path, self._flat)

    def _measures(self, pick: Pick) -> list[str]:
        lines = [f"R-squared: {text.share(pick(self.r2))}"]
        if self.cv_rmse is not None:
            lines.append(f"Cross-validated RMSE: {text.number(self.cv_rmse[self._chosen])}")
        return lines

    def _validation(self) -> dict[str, Any]:
        return {} if self.cv_rmse is None else {"cv_rmse": self.cv_rmse[self._chosen]}


def resampled_coefficients(refit: PathFit | None, rank: int) -> Array:
    """Return a resample's coefficients, or raise if it has fewer than `rank` components.

    One that is only short of distinct rows goes on with all that it has.
    """
    if refit is not None:
        solution = refit.solution
        if len(refit.path.effects) >= min(rank, max(solution.n_obs - solution.has_intercept, 1)):
            return solution.coefficients()
    raise RefitError(DEFICIENT)

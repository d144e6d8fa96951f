"""What the results of `ridge`, `pcr` and `pls` share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from fastreg_kernels.engine.layout import DROPPED, USED
from fastreg_kernels.shrinkage.columns import NORMS, set_coefficients

from ...data.columns import Array
from ...data.new_tables import make_table
from ...reports import summary as text
from ...reports import tidying
from ...rows.base import Rows
from ...solvers.solution import Solution
from ...solvers.spectral.factors import Factors
from ...solvers.spectral.standardised import Product, Scaling, Standardised
from ...support.frozen import lazy, quiet
from .. import refits
from ..fit import Fit, Pick

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Path(NamedTuple):
    """A sequence of fits, each of which keeps its own share of each component's effect."""

    scaling: Scaling
    #: As in `Components`.
    weights: Product
    effects: Array
    #: (fits, components)
    shares: Array

    def slopes(self, fit: int) -> Array:
        """(k, columns of the standardised x)."""
        return self.weights.after(self.effects.T * self.shares[fit])


def coefficients_of(factors: Factors, path: Path) -> Array:
    """Of the last fit on a path, in the caller's units."""
    return Shrunk(factors, path.scaling, path.slopes(-1)).coefficients()


def check_rank(factors: Factors, rank: int, needed: int) -> None:
    """Of a resample. One that is only short of distinct rows goes on with all that it has."""
    if rank < min(needed, max(factors.n_obs - factors.layout.intercept, 1)):
        raise refits.RefitError(refits.DEFICIENT)


class Shrunk(Solution):
    """Coefficients with no R: the state ends where that would start."""

    __slots__ = ("counts",)

    def __init__(self, factors: Factors, scaling: Scaling, slopes: Array) -> None:
        super().__init__(factors.layout, factors.state.copy())
        self.counts = {USED: factors.n_obs, DROPPED: factors.dropped}
        set_coefficients(self.layout, self.state, scaling.found, scaling.widen(slopes))

    def _count(self, which: int) -> float:
        return self.counts[which]


class _Absent:
    """A member of other fits that shrinkage leaves without a meaning."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, fit: Any, owner: type | None = None) -> NoReturn:
        raise AttributeError(
            f"a shrinkage fit has no {self.name}: its coefficients are biased on purpose, so the "
            "usual inference does not hold"
        )


class ShrinkageFit(Fit):
    """One fit, chosen from a path. It has no standard errors, tests or intervals.

    >>> import fastreg as fr
    >>> fit = fr.ridge([1, 2, 3], [3, 5, 7], alpha=2)
    >>> round(fit.r2, 9), hasattr(fit, "se")
    (0.75, False)
    """

    #: The root mean square of the cross-validated errors of each fit on the path, or None.
    cv_rmse: Array | None
    _path: Path
    _chosen: int
    _squares: Array  # of each response's residuals, scaled

    se: Any = _Absent()
    cov: Any = _Absent()
    statistic: Any = _Absent()
    p_values: Any = _Absent()
    rank: Any = _Absent()
    df_resid: Any = _Absent()
    conf_int: Any = _Absent()
    test: Any = _Absent()

    def __init__(
        self, source: Rows, data: Standardised, path: Path, chosen: int,
        residuals: Array | None, **more: Any,
    ) -> None:  # fmt: skip
        slopes = path.slopes(chosen)
        if residuals is None:
            residuals = data.y - data.x @ slopes.T
        squares = np.add.reduce(residuals * residuals)
        super().__init__(source, Shrunk(data.factors, path.scaling, slopes), None, **more)
        self.__dict__.update(_path=path, _chosen=chosen, _squares=squares)

    @lazy
    def rss(self) -> Any:
        """The weighted sum of squared residuals."""
        scales = self._solution.residual_scales
        with quiet():
            return self._each(self._squares / scales / scales)

    @lazy
    def r2(self) -> Any:
        """1 − `rss` over y − offset's sum of squares: about its mean, if there is an intercept."""
        total = self._path.scaling.of_columns(NORMS)[self._solution.layout.p :] ** 2
        with quiet():
            return self._each(np.where(total > 0, 1 - self._squares / total, np.nan))

    @lazy
    def coef_path(self) -> Array:
        """`coef` for each fit on the path, along a leading axis."""
        layout, state = self._solution.layout, self._solution.state.copy()
        solution, path, found = Solution(layout, state), self._path, []
        for fit in range(len(path.shares)):
            slopes = path.scaling.widen(path.slopes(fit))
            set_coefficients(layout, state, path.scaling.found, slopes)
            found.append(solution.coefficients(self._flat))
        return np.array(found)

    def predict(self, new: Any, *, interval: str | None = None, **options: Any) -> Any:
        """Predictions for new rows, as for `ols` but with no intervals.

        >>> import fastreg as fr
        >>> fit = fr.ridge([1, 2, 3], [3, 5, 7], alpha=2)
        >>> fit.predict([4]).round(9)
        array([7.])
        """
        if interval is not None:
            raise ValueError("interval must be None: a shrinkage fit has no standard errors")
        return super().predict(new, **options)

    def tidy(self) -> Any:  # type: ignore[override]
        """A table with the `term` and the `estimate` of each coefficient.

        >>> import fastreg as fr
        >>> fit = fr.ridge([1, 2, 3], [3, 5, 7], alpha=2)
        >>> fit.tidy()["estimate"].round(9).tolist()
        [3.0, 1.0]
        """
        columns = {"term": np.tile(self.names, len(self._response_names))}
        if not self._flat:
            columns = {"response": np.repeat(self._response_names, len(self.names))} | columns
        return make_table(columns | {"estimate": self.coef.flatten()}, self._library)

    def glance(self) -> Any:
        """A table of the tuning and the measures of fit, with one row for each response.

        >>> import fastreg as fr
        >>> fit = fr.ridge([1, 2, 3, 4], [3, 7, 6, 9], alpha=[0.01, 1, 100])
        >>> fit.glance()["alpha"].item()
        0.01
        """
        tuning, rows = self._tuning(), len(self._response_names)
        if self.cv_rmse is not None:
            tuning["cv_rmse"] = self.cv_rmse[self._chosen]
        columns = {name: np.full(rows, value) for name, value in tuning.items()}
        return make_table(tidying.measures(self) | columns, self._library)

    def plot(
        self,
        which: int | str | Sequence[int | str] | None = None,
        *,
        response: Any = None,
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

    def plot_fit(self, x: int | str | None = None, **options: Any) -> "Figure":
        """Draw the data against a predictor, with the fitted line. See `LinearFit.plot_fit`.

        >>> import fastreg as fr
        >>> fit = fr.ridge([1, 2, 3], [3, 5, 7], alpha=2)
        >>> figure = fit.plot_fit()
        """
        options.setdefault("interval", None)
        return super().plot_fit(x, **options)

    def plot_coef(self, *, response: Any = None, ax: "Axes | None" = None) -> "Figure":  # type: ignore[override]
        """Draw the slopes.

        >>> import fastreg as fr
        >>> fit = fr.ridge([1, 2, 3], [3, 5, 7], alpha=2)
        >>> figure = fit.plot_coef()
        """
        return self.plot("coef", response=response, ax=ax)

    def _report(self, response: int, name: str) -> text.Report:
        def pick(member: Any) -> Any:
            return member if self._flat else member[response]

        estimates = text.aligned(pick(self.coef), 4)
        rows = ([text.label(n), value, ""] for n, value in zip(self.names, estimates, strict=True))
        table = [["", "Estimate", ""], *rows]
        return text.Report(self._heading(name), table, [self._note()], self._measures(pick))

    def _measures(self, pick: Pick) -> list[str]:
        lines = [f"R-squared: {text.share(pick(self.r2))}"]
        if self.cv_rmse is not None:
            lines.append(f"Cross-validated RMSE: {text.number(self.cv_rmse[self._chosen])}")
        return lines

    def _tuning(self) -> dict[str, Any]:
        """The columns of `glance` that say which fit this is."""
        raise NotImplementedError

    def _note(self) -> str:
        """The same, for the summary."""
        raise NotImplementedError

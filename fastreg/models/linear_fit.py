"""The result of `ols`."""

import copy
import math
from typing import Any, Self

import numpy as np

from fastreg_kernels.linear import rows as outputs

from ..data.columns import Array
from ..engine.solution import Solution
from ..engine.source import Source
from ..results import summary as text
from ..results.covariance import Covariance
from ..results.frozen import lazy, quiet
from ..results.inference import Inference, f_tail
from ..results.influence import Influence
from ..results.prediction import Prediction, predict
from ..results.sandwich import Sandwich


class LinearFit(Inference):
    """A least-squares fit. It is immutable, and its members are computed when first asked for.

    `fitted`, `resid`, `press` and `influence()` read the caller's arrays again, and raise
    ValueError if those have changed. With several responses, `fitted`, `resid` and predictions have
    a column for each, and other members that depend on the response have a leading axis.
    """

    _source: Source | None
    _sandwich: Sandwich | None
    _columns: tuple[str, ...] | None
    _responses: tuple[str, ...] | None

    def __init__(self, source: Source, solution: Solution, sandwich: Sandwich | None) -> None:
        members, y = self.__dict__, source.y
        assert y is not None
        members["_source"], members["_solution"], members["_sandwich"] = source, solution, sandwich
        members["_flat"], members["_columns"], members["_responses"] = (
            y.flat,
            source.x.names,
            y.names,
        )

    def __repr__(self) -> str:
        layout = self._solution.layout
        responses = "" if self._flat else f" for each of {layout.k} responses"
        return f"<LinearFit: {layout.p} coefficients{responses}, {self.n_obs:,} rows>"

    @lazy
    def names(self) -> tuple[str, ...]:
        """Of the coefficients: "Intercept", then a data frame's columns or x1, x2, ..."""
        layout = self._solution.layout
        columns = self._columns or tuple(f"x{j + 1}" for j in range(layout.p - layout.intercept))
        return ("Intercept",) * layout.intercept + columns

    @lazy
    def _covariance(self) -> Covariance:
        return Covariance(self._solution, self._sandwich.meats if self._sandwich else None)

    @lazy
    def rss(self) -> Any:
        """The weighted sum of squared residuals."""
        return self._each(self._solution.unscaled_rss())

    @lazy
    def sigma(self) -> Any:
        """The residual standard error: √(`rss` / `df_resid`)."""
        return self._each(np.sqrt(self._solution.variance) / self._solution.residual_scales)

    @property
    def _df_model(self) -> int:
        return self.rank - self._solution.layout.intercept

    @lazy
    def r2(self) -> Any:
        """The share of y − offset's variation that is explained. With no intercept, about zero."""
        explained = self._solution.explained
        with quiet():
            return self._each(explained / (explained + self._solution.rss))

    @lazy
    def adj_r2(self) -> Any:
        """R² adjusted for the number of coefficients."""
        solution = self._solution
        with quiet():
            total = (solution.explained + solution.rss) / (self._df_model + self.df_resid)
            return self._each(1 - solution.variance / total)

    @lazy
    def f_statistic(self) -> Any:
        """The classic F test that all slopes are zero. For one that follows `cov=`, use `test`."""
        with quiet():
            explained = self._solution.explained / (self._df_model or math.nan)
            return self._each(explained / self._solution.variance)

    @lazy
    def f_p_value(self) -> Any:
        """The p-value of `f_statistic`."""
        return self._each(f_tail(np.atleast_1d(self.f_statistic), self._df_model, self.df_resid))

    @lazy
    def loglik(self) -> Any:
        """The Gaussian log-likelihood."""
        solution, n = self._solution, self.n_obs
        with quiet():
            spread = np.log(2 * math.pi * solution.rss / n) - 2 * np.log(solution.response_scales)
        return self._each((solution.log_weights - n * (spread + 1)) / 2)

    @lazy
    def aic(self) -> Any:
        """Akaike's criterion. As in R, the variance counts as a parameter."""
        return -2 * self.loglik + 2 * (self.rank + 1)

    @lazy
    def bic(self) -> Any:
        """Schwarz's criterion."""
        return -2 * self.loglik + math.log(self.n_obs) * (self.rank + 1)

    @lazy
    def vif(self) -> Array:
        """Variance inflation factors, in the order of `names`. NaN for the intercept.

        Without an intercept, columns are not centred.
        """
        scaled = self._covariance.inverse * self._solution.norms[:, None]
        factors = np.where(self._solution.kept, np.einsum("ij,ij->i", scaled, scaled), np.nan)
        factors[: self._solution.layout.intercept] = np.nan
        return factors

    @lazy
    def press(self) -> Any:
        """The weighted sum of squared leave-one-out prediction errors."""
        return self._each(self._influence._press())

    @lazy
    def fitted(self) -> Array:
        """offset + X·coef, in the shape of y. NaN at dropped rows."""
        return self._like_y(self._solution.rows(self._rows(), outputs.FITTED).responses)

    @lazy
    def resid(self) -> Array:
        """y − `fitted`, unweighted. NaN at dropped rows."""
        return self._like_y(self._solution.rows(self._rows(), outputs.RESIDUALS).responses)

    def influence(self) -> Influence:
        """Leverage, Cook's distance and the other deletion diagnostics."""
        return self._influence

    @lazy
    def _influence(self) -> Influence:
        return Influence(self._rows(), self._covariance, self._flat)

    def _rows(self) -> Source:
        if self._source is None:
            raise ValueError(
                "this fit is compact, so it has no rows; use the fit that it came from"
            )
        return self._source

    def _like_y(self, planes: Array) -> Array:
        return planes[0] if self._flat else planes.T

    def predict(
        self,
        new: Any,
        *,
        offset: Any = None,
        interval: str | None = None,
        level: float = 0.95,
        scale: str = "response",
        weights: Any = None,
    ) -> Any:
        """Predictions for new rows: an array or, with `interval`, a `Prediction`.

        Columns match by name if both `new` and X have names, and otherwise by position. A row with
        a missing value gives NaN. `interval` is "confidence" (for the mean) or "prediction" (for a
        new response, whose precision is `weights` or else 1). `scale` may be "response" or "link",
        which are the same here.

        >>> import fastreg as fr
        >>> fit = fr.ols([1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8])
        >>> fit.predict([5], interval="confidence").upper.round(2)
        array([11.92])
        """
        if not isinstance(scale, str) or scale not in ("response", "link"):
            raise ValueError(f'scale must be "response" or "link", not {scale!r}')
        parts = predict(self._covariance, self._columns, new, offset, weights, interval, level)
        return Prediction(*map(self._like_y, parts)) if interval else self._like_y(parts[0])

    def compact(self) -> Self:
        """This fit without its rows: small to keep or pickle. It still predicts and summarises."""
        small = copy.copy(self)
        for name in ("fitted", "resid", "_influence"):
            small.__dict__.pop(name, None)
        small.__dict__["_source"] = None
        return small

    def summary(self) -> text.Summary:
        """The coefficient table and the measures of fit, as text. It does not read the rows."""
        k = self._solution.layout.k
        responses = self._responses or (["y"] if self._flat else [f"y{i + 1}" for i in range(k)])
        return text.Summary("\n\n\n".join(self._report(*pair) for pair in enumerate(responses)))

    def _report(self, response: int, name: str) -> str:
        def pick(member: Any) -> Any:
            return member if self._flat else member[response]

        solution, number = self._solution, text.number
        title = f"Least squares for {text.label(name)}: {self.n_obs:,} rows"
        if solution.dropped:
            title += f" ({solution.dropped:,} more left out for missing values)"
        members = (self.coef, self.se, self.statistic, self.p_values)
        lines = [
            title,
            "",
            *text.coefficient_table(self.names, *map(pick, members)),
            "---",
            text.LEGEND,
        ]
        if self.rank < len(self.names):
            lines.append(f"Not estimated (aliased): {text.name_list(self.names, ~solution.kept)}")
        if self._sandwich:
            lines.append(f"Standard errors: {self._sandwich.description}")
        freedom = f"{self.df_resid:,} degrees of freedom"
        lines += [
            "",
            f"Residual standard error: {number(pick(self.sigma))} on {freedom}",
            f"R-squared: {number(pick(self.r2))}, adjusted: {number(pick(self.adj_r2))}"
            + ("" if solution.layout.intercept else " (about zero, as there is no intercept)"),
            f"{'Classic ' if self._sandwich else ''}F statistic: "
            f"{number(pick(self.f_statistic))} on "
            f"{self._df_model} and {freedom}, p-value: {text.p_value(pick(self.f_p_value))}",
        ]
        return "\n".join(lines)

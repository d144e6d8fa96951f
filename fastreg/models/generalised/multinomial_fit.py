"""The result of `multinomial`."""

from typing import Literal, Unpack, overload

import numpy as np

from ...data.columns import Array
from ...inference.prediction import (
    CommonOptions,
    Prediction,
    Scale,
    Unseen,
    check_interval,
    checked,
)
from ...inference.wald import t_quantile
from ...reports import summary as text
from ...solvers.irls.multinomial import MultinomialSolution, refit_multinomial, to_probabilities
from ...support.frozen import lazy, quiet
from ...support.saved import saved
from ...support.types import DataLike
from .. import refits
from ..fit import IterativeFit, LikelihoodFit, Pick


@saved("multinomial", "classes deviance null_deviance", omit="_limits")
class MultinomialFit(IterativeFit, LikelihoodFit):
    """A multinomial logit, whose `coef`, `se` and the like have a row for each later class.

    `cov` follows `coef.ravel()`. In `test` and the summary, a coefficient is called "class:name".

    >>> import fastreg as fr
    >>> fr.multinomial([0, 0, 0, 0, 1, 1, 1, 1], list("aabcabcc")).coef.round(2)
    array([[-0.69,  0.69],
           [-0.69,  1.39]])
    """

    _has_margins = True
    _solution: MultinomialSolution
    #: `tol` and `max_iter`.
    _limits: tuple[float, int]
    #: The labels, with the reference class first. Probabilities have a column for each.
    classes: Array
    #: The residual deviance, which is −2 `loglik`.
    deviance: float
    #: The deviance of the fit with no slopes.
    null_deviance: float

    @lazy
    def coef(self) -> Array:
        """The coefficients, with the shape (classes − 1, p). NaN for an aliased column."""
        return self._unless_confounded(self._solution.design.coefficients())

    @lazy
    def _labels(self) -> tuple[str, ...]:
        return tuple(f"{label}:{name}" for label in self.classes[1:] for name in self.names)

    @lazy
    def fitted(self) -> Array:
        """Each row's probability of each class. NaN at dropped rows."""
        rows = self._rows()
        shares = self._solution.probabilities(rows)
        if rows.weights and self._null_space is not None:
            shares[(rows.row_weights() == 0) & ~self._null_space.estimable(rows.x)] = np.nan
        return shares

    @lazy
    def resid(self) -> Array:
        """The residuals: 1 for the row's own class and 0 for the others, less `fitted`."""
        y = self._rows().y
        assert y is not None
        return (y.array[:, :1] == np.arange(len(self.classes))) - self.fitted

    @overload  # type: ignore[override]
    def predict(
        self, new: DataLike, *, interval: None = None, **options: Unpack[CommonOptions]
    ) -> Array: ...

    @overload
    def predict(
        self, new: DataLike, *, interval: Literal["confidence"], **options: Unpack[CommonOptions]
    ) -> Prediction: ...

    def predict(
        self,
        new: DataLike,
        *,
        interval: Literal["confidence"] | None = None,
        level: float = 0.95,
        scale: Scale = "response",
        unseen: Unseen = "raise",
    ) -> Array | Prediction:
        """Return each class's probability or, on the "link" scale, its log odds against the first.

        With `interval="confidence"`, limits for a probability are Wald's for its own log odds.

        >>> import fastreg as fr
        >>> fit = fr.multinomial([0, 0, 0, 0, 1, 1, 1, 1], list("aabcabcc"))
        >>> fit.predict([0], interval="confidence").se.round(3)
        array([[0.25 , 0.217, 0.217]])
        """
        check_interval(interval, scale, normal=False, unseen=unseen)
        solution = self._solution
        rows = self._new_rows(new, unseen=unseen)
        eta = checked(solution.design.fitted(rows), rows)
        if self._null_space is not None:
            eta[:, ~self._null_space.estimable(rows.x)] = np.nan
        if scale == "response":
            shares = to_probabilities(eta)
            if not interval:
                return shares
        eta = np.concatenate([0 * eta[:1], eta]).T
        if not interval:
            return eta
        se = solution.standard_errors(rows, shares if scale == "response" else None)
        se[np.isnan(eta)] = np.nan
        half = t_quantile(level, np.inf) * se
        if scale == "link":
            return Prediction(eta, se, eta - half, eta + half)
        with quiet():
            odds, factor = shares / (1 - shares), np.exp(half / (1 - shares))
            limits = (
                np.where(shares < 1, 1 / (1 + 1 / end), 1) for end in (odds / factor, odds * factor)
            )
            return Prediction(shares, se * shares, *(limit + 0 * shares for limit in limits))

    @staticmethod
    def _refit(fit: "MultinomialFit", counts: Array) -> Array:
        return refit_multinomial(refits.counted(fit, counts), fit._solution, *fit._limits)

    def _title(self) -> str:
        return f"Multinomial logit against class {text.label(str(self.classes[0]))}"

    def _measures(self, pick: Pick) -> list[str]:
        return [
            f"Null deviance: {text.number(self.null_deviance, 7)}",
            f"Residual deviance: {text.number(self.deviance, 7)}",
            f"AIC: {text.number(float(self.aic), 7)}",
            self._progress(),
        ]

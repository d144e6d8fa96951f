"""The result of `multinomial`."""

from typing import Any

import numpy as np

from fastreg_kernels.irls import state as s
from fastreg_kernels.irls.multinomial import multinomial_rule, softmax, solve_gram
from fastreg_kernels.irls.rules import DETAIL
from fastreg_kernels.jit import Compiled
from fastreg_kernels.linear import rows as outputs

from ...data.columns import Array
from ...inference.prediction import Prediction, check_interval, checked, new_rows
from ...inference.wald import t_quantile
from ...reports import summary as text
from ...rows.base import Rows
from ...solvers.irls.driver import IRLS, ReweightedSolution, output
from ...support.frozen import lazy, quiet
from ..fit import IterativeFit, LikelihoodFit, Pick


def _rule() -> Compiled:
    return multinomial_rule


def gram_factor(fit: IRLS) -> Array:
    """A view of U: see `irls.multinomial.factor_gram`."""
    layout, size = fit.layout, fit.layout.k * fit.layout.p
    at = s.gradient_end(layout) + s.curvature_size(layout, True)
    return fit.total[at : at + size * size].reshape(size, size)


class Stacked(ReweightedSolution):
    """All classes' coefficients as one vector. `design` has them by class, with X's own R."""

    __slots__ = ("_u", "design")

    def __init__(self, fit: IRLS, unit: float) -> None:
        layout = fit.layout
        super().__init__(layout, fit.finished_state(), unit, None, True)
        self.design = ReweightedSolution(layout, self.state, unit, _rule)
        self._u = gram_factor(fit).copy()

    @property
    def kept(self) -> Array:
        return np.diagonal(self._u) != 0

    @property
    def df_resid(self) -> int:
        return self.n_obs * self.layout.k - self.rank

    @property
    def column_scales(self) -> Array:
        return np.tile(self.design.column_scales, self.layout.k)

    @property
    def response_scales(self) -> Array:
        return np.ones(1)

    def coefficients(self, flat: bool = False) -> Array:
        return self.design.coefficients().reshape(-1 if flat else (1, -1))

    def probabilities(self, source: Rows) -> Array:
        wanted = outputs.WEIGHTED_RESIDUALS | outputs.SQRT_WEIGHTS | output(DETAIL)
        values = self.design.rows(source, wanted)
        return np.vstack([values.roots, values.responses]).T

    def whitened_inverse(self) -> Array:
        """U⁻¹, with an axis each for the class and the column of its rows."""
        rows = np.eye(len(self._u))
        for row in rows:
            solve_gram(len(row), self._u, row, True)
        return rows.reshape(self.layout.k, self.layout.p, -1)

    def errors(self, source: Rows, shares: Array | None) -> Array:
        """For new rows: of each class's log odds or, given its probability, of its logarithm."""
        inverse, p = self.whitened_inverse(), self.layout.p
        inverse = np.concatenate([0 * inverse[:1], inverse])
        se = np.empty((source.x.rows, len(inverse)))
        step = 1 + (1 << 17) // (len(inverse) * inverse.shape[2])
        wide = inverse.transpose(1, 0, 2).reshape(p, -1)
        for block, values in self.design.row_blocks(source, outputs.WHITENED):
            for at in range(0, len(values.vectors), step):
                vectors = values.vectors[at : at + step]
                rows = slice(block.start + at, block.start + at + len(vectors))
                pulls = (vectors @ wide).reshape(len(vectors), len(inverse), -1)
                if shares is not None:
                    pulls -= shares[rows, None] @ pulls
                se[rows] = np.einsum("iaj,iaj->ia", pulls, pulls)
        return np.sqrt(se * self.design.variance[0])

    def inverse(self, shifted: bool = False) -> Array:
        return (self.design.inverse(shifted) @ self.whitened_inverse()).reshape(len(self._u), -1)


class MultinomialFit(IterativeFit, LikelihoodFit):
    """`coef`, `se` and the like have a row for each class after the first.

    `cov` follows `coef.ravel()`. In `test` and the summary, a coefficient is called "class:name".

    >>> import fastreg as fr
    >>> fr.multinomial([0, 0, 0, 0, 1, 1, 1, 1], list("aabcabcc")).coef.round(2)
    array([[-0.69,  0.69],
           [-0.69,  1.39]])
    """

    _solution: Stacked
    #: The labels, with the reference class first. Probabilities have a column for each.
    classes: Array
    #: −2 `loglik`.
    deviance: float
    #: Of the fit with no slopes.
    null_deviance: float

    def _each(self, values: Array) -> Any:
        if values.ndim == 2:
            return values.reshape(len(self.classes) - 1, -1)
        return super()._each(values)

    @lazy
    def coef(self) -> Array:
        """(classes − 1, p). NaN for an aliased column."""
        return self._unless_confounded(self._each(self._solution.coefficients()))

    @lazy
    def _labels(self) -> tuple[str, ...]:
        return tuple(f"{label}:{name}" for label in self.classes[1:] for name in self.names)

    @lazy
    def fitted(self) -> Array:
        """Each row's probability of each class. NaN at dropped rows."""
        source = self._rows()
        shares = self._solution.probabilities(source)
        if source.weights and self._null_space is not None:
            shares[(source.row_weights() == 0) & ~self._null_space.estimable(source.x)] = np.nan
        return shares

    @lazy
    def resid(self) -> Array:
        """1 for the row's own class and 0 for the others, less `fitted`."""
        y = self._rows().y
        assert y is not None
        return (y.blocks[0][0][:, :1] == np.arange(len(self.classes))) - self.fitted

    def predict(  # type: ignore[override]
        self, new: Any, *, interval: str | None = None, level: float = 0.95, scale: str = "response"
    ) -> Any:
        """Each class's probability or, for `scale="link"`, its log odds against the first class.

        With `interval="confidence"`, limits for a probability are Wald's for its own log odds.

        >>> import fastreg as fr
        >>> fit = fr.multinomial([0, 0, 0, 0, 1, 1, 1, 1], list("aabcabcc"))
        >>> fit.predict([0], interval="confidence").se.round(3)
        array([[0.25 , 0.217, 0.217]])
        """
        check_interval(interval, scale, normal=False)
        design = self._solution.design
        source = new_rows(design.layout, self._recipe or self._columns, new, None)
        eta = checked(design.rows(source, outputs.FITTED).responses, source)
        if self._null_space is not None:
            eta[:, ~self._null_space.estimable(source.x)] = np.nan
        if scale == "response":
            shares = np.empty((len(eta) + 1, source.x.rows))
            softmax(source.x.rows, len(eta), eta, shares)
            shares = shares.T
            if not interval:
                return shares
        eta = np.concatenate([0 * eta[:1], eta]).T
        if not interval:
            return eta
        se = self._solution.errors(source, shares if scale == "response" else None)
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

    def _title(self) -> str:
        return f"Multinomial logit against class {text.label(str(self.classes[0]))}"

    def _measures(self, pick: Pick) -> list[str]:
        return [
            f"Null deviance: {text.number(self.null_deviance, 7)}",
            f"Residual deviance: {text.number(self.deviance, 7)}",
            f"AIC: {text.number(self.aic, 7)}",
            self._progress(),
        ]

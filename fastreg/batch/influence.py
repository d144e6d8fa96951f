"""How much each row matters to its own fit."""

from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastreg_kernels.batch import job as j
from fastreg_kernels.batch.outputs import measure_each
from fastreg_kernels.jit import Compiled
from fastreg_kernels.linear import rows as outputs
from fastreg_kernels.linear.influence import CANCELLATION, measure

from ..data.columns import Array
from ..rows.step import Step
from ..solvers.irls.driver import output
from ..support.frozen import Frozen, lazy, quiet
from . import reports
from .running import OutputSpec
from .status import refit

if TYPE_CHECKING:
    from .fit import BatchFit


class InfluenceSpec(NamedTuple):
    """How a model's measures are made: see `fastreg.inference.influence.reweighted`."""

    row_step: Compiled
    rule: Compiled | None
    #: Which of the rule's outputs are the residuals, in general and for some measures.
    residuals: int
    special: dict[str, int]
    #: For each problem, what Cook's distance and `std_resid` are measured against.
    variance: Array
    #: Whether `student_resid` is Williams's blend, and whether that is over `sigma_loo`.
    blended: bool = False
    studentised: bool = True


class BatchInfluence(Frozen):
    """The members of `fastreg.Influence`, each in the shape of y and computed when first asked for.

    >>> import fastreg as fr
    >>> fits = fr.batch.ols([1, 2, 3, 4, 10], [[1.1, 1.9, 3.2, 3.9, 2.0], [1, 2, 9, 4, 10]])
    >>> fits.influence().cooks_distance.argmax(axis=1)
    array([4, 4])
    """

    _fits: "BatchFit"
    _cache: dict[int, Array]

    def __init__(self, fits: "BatchFit") -> None:
        self.__dict__.update(_fits=fits, _cache={})

    def __repr__(self) -> str:
        return f"<Influence within {self._fits.ok.size:,} fits: see top()>"

    @property
    def _recipe(self) -> InfluenceSpec:
        return self._fits._recipe()

    def _planes(self, wanted: int, planes: int, width: int = 1) -> tuple[Array, Array]:
        step = Step(self._recipe.row_step, 0, option=wanted, rule=self._recipe.rule)
        return self._fits._row_planes(step, planes, width)

    @lazy
    def _pass(self) -> tuple[Array, Array]:
        wanted = outputs.WEIGHTED_RESIDUALS | outputs.SQRT_WEIGHTS | outputs.LEVERAGE
        planes, alone = self._planes(wanted | output(self._recipe.residuals), 3)
        if (exact := self._recipe.variance == 0).any():
            planes[0, self._spread(exact)] *= 0  # What is left is rounding.
        return planes[..., 0], alone

    @property
    def _rows(self) -> Array:
        """Weighted residuals, roots of weights and leverages, with the problems end to end."""
        return self._pass[0]

    def _residuals(self, name: str) -> Array:
        kind = self._recipe.special.get(name)
        if kind is None:
            return self._rows[0]
        if kind not in self._cache:
            self._cache[kind] = self._planes(outputs.WEIGHTED_RESIDUALS | output(kind), 1)[
                0
            ].ravel()
        return self._cache[kind]

    def _spread(self, values: Array) -> Array:
        """From a value for each problem to one for each of its rows."""
        return np.repeat(values, np.diff(self._fits._rows().starts), axis=0)

    def _problems_with(self, rows: Array) -> Array:
        return np.searchsorted(self._fits._rows().starts, np.flatnonzero(rows), "right") - 1

    @lazy
    def _alone(self) -> Array:
        """With the problems in which a leverage is too near 1 for the closed forms."""
        return np.union1d(self._pass[1], self._problems_with(self._rows[2] > 1 - CANCELLATION))

    @lazy
    def _own_rss(self) -> Array:
        return np.add.reduceat(np.nan_to_num(self._rows[0]) ** 2, self._fits._rows().starts[:-1])

    def _measure(self, name: str) -> tuple[Array, Array]:
        """The values, and the problems whose single fits must give them instead."""
        fits, (_, roots, leverage) = self._fits, self._rows
        rank = fits._measures[j.RANK]
        df = fits._measures[j.USED] - rank
        rss = (
            self._recipe.variance * df if name in ("cooks_distance", "std_resid") else self._own_rss
        )
        values, doubts, starts = np.empty(len(roots)), np.empty(len(df)), fits._rows().starts
        inputs = leverage, self._residuals(name), rss, df, rank
        measure_each(measure(name).address, len(df), starts, *inputs, values, doubts)
        if name in ("sigma_loo", "covratio") and (idle := np.flatnonzero(roots == 0)).size:
            with quiet():
                sigma = np.sqrt(rss / np.where(df > 0, df, np.nan))[self._problems_with(roots == 0)]
            values[idle] = 1 if name == "covratio" else sigma
        exact = self._recipe.rule is None  # Only least squares is mended by refitting.
        return values, np.union1d(self._alone, np.flatnonzero(doubts * (df > 1) * exact))

    def _result(self, name: str, values: Array, alone: Array) -> Array:
        if name in ("std_resid", "student_resid"):
            values[self._rows[1] == 0] = np.nan
        return self._fits._with_singles(
            values, lambda fit: attrgetter(name)(fit.influence()), alone
        )

    @lazy
    def leverage(self) -> Array:
        """The diagonal of the hat matrix."""
        return self._result("leverage", self._rows[2].copy(), self._alone)

    @lazy
    def cooks_distance(self) -> Array:
        """How far the coefficients move without the row, measured by their confidence region."""
        return self._result("cooks_distance", *self._measure("cooks_distance"))

    @lazy
    def std_resid(self) -> Array:
        """Residuals over their standard errors."""
        return self._result("std_resid", *self._measure("std_resid"))

    @lazy
    def student_resid(self) -> Array:
        """The same with `sigma_loo` for sigma."""
        recipe, (residuals, _, h) = self._recipe, self._rows
        if not recipe.special:
            return self._result("student_resid", *self._measure("student_resid"))
        sigma, alone = self._measure("sigma_loo")
        with quiet():
            if recipe.blended:
                size = np.sqrt(residuals**2 + h / (1 - h) * self._residuals("cooks_distance") ** 2)
                values = np.copysign(size / (sigma if recipe.studentised else 1), residuals)
            else:
                values = self._residuals("std_resid") / (sigma * np.sqrt(1 - h))
        return self._result("student_resid", values, alone)

    @lazy
    def sigma_loo(self) -> Array:
        """Sigma of the fit without the row."""
        return self._result("sigma_loo", *self._measure("sigma_loo"))

    @lazy
    def dffits(self) -> Array:
        """The change in the row's own fitted value, in standard errors."""
        return self._result("dffits", *self._measure("dffits"))

    @lazy
    def covratio(self) -> Array:
        """The determinant of the covariance without the row, over that with it."""
        return self._result("covratio", *self._measure("covratio"))

    @lazy
    def dfbetas(self) -> Array:
        """The change in each coefficient, in standard errors, along a last axis."""
        fits, (factors, alone) = self._fits, self._measure("dfbetas")
        p = len(fits.names)
        pulls = self._planes(outputs.DFBETA_ROWS | output(self._recipe.residuals), 1, p)[0][0]
        with quiet():
            if self._recipe.blended:  # A penalty is part of the curvature.
                roots = fits._again(OutputSpec(j.COV_FACTOR), fits._row_fitter())[0]
                lengths = np.sqrt(np.einsum("bij,bij->bi", roots, roots))
            else:
                squares = np.add.reduceat(np.nan_to_num(pulls) ** 2, fits._rows().starts[:-1])
                lengths = np.sqrt(squares)
            lengths[np.isnan(fits.se.reshape(-1, p))] = np.nan
            pulls *= factors[:, None]
            pulls /= self._spread(lengths)
        return self._result("dfbetas", pulls, alone)

    def _press(self) -> Array:
        residuals, alone = self._measure("deleted_resid")
        residuals[np.isnan(self._rows[2])] = 0
        fits = self._fits
        sums = np.add.reduceat(residuals**2, fits._rows().starts[:-1])
        sums[fits._measures[j.USED] == 0] = np.nan
        for b, fit in refit(fits._rows(), fits._fitter, alone):
            sums[b] = fit.press
        return sums

    def top(self, k: int = 10) -> Any:
        """A table of the `k` rows of all the fits that have the largest Cook's distance.

        >>> import fastreg as fr
        >>> fits = fr.batch.ols([1, 2, 3, 4], [[2, 4, 6, 9], [4, 3, 3, 1]])
        >>> fits.influence().top(1)[["fit", "row"]].to_numpy()
        array([[0, 3]])
        """
        return reports.top(self._fits, self, k)

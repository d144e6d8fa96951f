"""How much each row matters to its own fit, for problems whose rows lie end to end."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastreg_kernels.batch.outputs import measure_each
from fastreg_kernels.irls import steps
from fastreg_kernels.irls.rules import WHITE_SCORE
from fastreg_kernels.jit import Compiled
from fastreg_kernels.linear import rows as outputs
from fastreg_kernels.linear.influence import measure

from ..data.columns import Array
from ..inference.influence.definitions import (
    BY_MODEL_VARIANCE,
    TOP_MEASURES,
    Definitions,
    Diagnostics,
    RowMeasures,
    most_influential,
)
from ..rows.step import Step
from ..solvers.influence import NEARLY_ONE, residual_flags
from ..solvers.irls.solution import output
from ..support.checks import to_at_least
from ..support.frozen import lazy, quiet
from ..support.types import Frame
from .measures import Measures
from .problems import Problems
from .running import COV_FACTORS, Fitter, OutputSpec
from .status import refit


class BatchModel(NamedTuple):
    """What a batch's model contributes to its diagnostics."""

    definitions: Definitions
    #: For each problem, what Cook's distance and `std_resid` are measured against.
    variance: Array
    #: The compiled rule of a model other than least squares.
    rule: Compiled | None = None
    #: The step that writes each row's outputs, if the model has no design.
    row_step: Compiled | None = None

    def step(self, wanted: int) -> Step:
        """Return the step that writes the outputs with these flags."""
        run = self.row_step or (steps.row_step if self.rule else outputs.row_step)
        return Step(run, 0, option=wanted, rule=self.rule)


class _Fits(Protocol):
    """What diagnostics need of a batch's result."""

    names: tuple[str, ...]
    coef: Array
    se: Array
    _measures: Measures
    _fitter: Any

    def _rows(self) -> Problems: ...

    def _table(self, fits: Array, columns: dict[str, Array]) -> Frame: ...
    def _row_fitter(self) -> Fitter: ...
    def _again(self, request: OutputSpec, fitter: Fitter) -> tuple[Array, Array]: ...
    def _with_singles(
        self, values: Array, member: Callable[[Any], Array], chosen: Array
    ) -> Array: ...


class _BatchMeasures(RowMeasures):
    """The measures of all the problems' rows. Where they cancel, a single fit must give them."""

    def __init__(self, fits: _Fits) -> None:
        self._fits, self._model = fits, fits._fitter.influence_model(fits._measures)
        self.definitions, self._starts = self._model.definitions, fits._rows().starts
        self._kinds: dict[str | None, Array] = {}
        self._cancelled: dict[str, Array] = {}

    def _planes(self, wanted: int, planes: int = 1, width: int = 1) -> tuple[Array, Array]:
        """Run the batch again for some outputs. Also return the problems that it leaves out."""
        request = OutputSpec.of_rows(self._model.step(wanted), planes, width)
        return self._fits._again(request, self._fits._row_fitter())

    def _flags(self, kind: str | None) -> int:
        """Return the flags for residuals of a kind. A rule must be told even of the usual one."""
        return residual_flags(kind) | (output(WHITE_SCORE) if self._model.rule and not kind else 0)

    @lazy
    def _first_pass(self) -> tuple[Array, Array]:
        """The usual residuals, the weights' roots and the leverages, and the problems left out."""
        wanted = self._flags(self.definitions.for_others) | outputs.SQRT_WEIGHTS | outputs.LEVERAGE
        planes, left_out = self._planes(wanted, 3)
        if (perfect := self._model.variance == 0).any():
            planes[0, self._by_row(perfect)] *= 0  # What is left of such residuals is rounding.
        return planes[..., 0], left_out

    @property
    def leverage(self) -> Array:
        return self._first_pass[0][2]

    @property
    def weightless(self) -> Array:
        return np.flatnonzero(self._first_pass[0][1] == 0)

    def residuals(self, kind: str | None) -> Array:
        if kind == self.definitions.for_others:
            return self._first_pass[0][0]
        if kind not in self._kinds:
            self._kinds[kind] = self._planes(self._flags(kind))[0].ravel()
        return self._kinds[kind]

    def _by_row(self, values: Array) -> Array:
        """Return each problem's value once for each of its rows."""
        return np.repeat(values, np.diff(self._starts), axis=0)

    def _problems_of(self, rows: Array) -> Array:
        return np.searchsorted(self._starts, rows, "right") - 1

    def sum_by_problem(self, values: Array) -> Array:
        """Return the sum over each problem's rows."""
        return np.add.reduceat(values, self._starts[:-1])

    @lazy
    def _df(self) -> Array:
        return self._fits._measures.n_obs - self._fits._measures.rank

    @lazy
    def _own_rss(self) -> Array:
        return self.sum_by_problem(np.nan_to_num(self.residuals(self.definitions.for_others)) ** 2)

    def sigma(self, rows: Array) -> Array:
        variances = self._own_rss / np.where(self._df > 0, self._df, np.nan)
        return np.sqrt(variances)[self._problems_of(rows)]

    def closed_form(self, name: str) -> Array:
        df, residuals = self._df, self.residuals(self.definitions.residuals_for(name))
        rss = self._model.variance * df if name in BY_MODEL_VARIANCE else self._own_rss
        values, doubts = np.empty(len(residuals)), np.empty(len(df))
        inputs = self.leverage, residuals, rss, df, self._fits._measures.rank
        measure_each(measure(name).address, len(df), self._starts, *inputs, values, doubts)
        if self.definitions.exact:  # Other models' measures are approximations anyway.
            self._cancelled[name] = np.flatnonzero(doubts * (df > 1))
        return values

    def dfbetas(self) -> Array:
        """Return DFBETAS, with the shape (rows, p)."""
        fits, by_row, p = self._fits, self.measure("dfbetas"), len(self._fits.names)
        rule_flags = self._flags(self.definitions.for_others) & ~outputs.WEIGHTED_RESIDUALS
        out = self._planes(outputs.DFBETA_ROWS | rule_flags, 1, p)[0][0]
        with quiet():
            if self.definitions.student == "williams":  # A GLM's penalty is part of its curvature.
                roots = fits._again(COV_FACTORS, fits._row_fitter())[0]
                lengths = np.sqrt(np.einsum("bij,bij->bi", roots, roots))
            else:
                lengths = np.sqrt(self.sum_by_problem(np.nan_to_num(out) ** 2))
            # A sandwich may lack an error for a coefficient that is estimated.
            shown = fits.se if fits._fitter.cov == "classic" else fits.coef
            lengths[np.isnan(shown.reshape(-1, p))] = np.nan
            out *= by_row[:, None]
            out /= self._by_row(lengths)
        return out

    @lazy
    def _always_single(self) -> Array:
        """The problems that were left out, or that have a leverage too near 1."""
        nearly_one = self._problems_of(np.flatnonzero(self.leverage > NEARLY_ONE))
        return np.union1d(self._first_pass[1], nearly_one)

    def needing_single_fits(self, name: str) -> Array:
        """Return the problems whose values of a measure, which was just computed, are no use."""
        cancelled = self._cancelled.get(name, ())
        return np.union1d(self._always_single, cancelled) if len(cancelled) else self._always_single


class BatchInfluence(Diagnostics):
    """The members of `fastreg.Influence`, each in the shape of y and computed when first asked for.

    >>> import fastreg as fr
    >>> fits = fr.batch.ols([1, 2, 3, 4, 10], [[1.1, 1.9, 3.2, 3.9, 2.0], [1, 2, 9, 4, 10]])
    >>> fits.influence().cooks_distance.argmax(axis=1)
    array([4, 4])
    """

    _fits: _Fits

    def __init__(self, fits: _Fits) -> None:
        self.__dict__["_fits"] = fits

    def __repr__(self) -> str:
        return f"<Influence within {len(self._fits._measures.rank):,} fits: see top()>"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_measures"}

    @lazy
    def _measures(self) -> _BatchMeasures:
        return _BatchMeasures(self._fits)

    def _values(self, name: str) -> Array:
        measures = self._measures
        if name == "leverage":
            values = measures.leverage.copy()
        else:
            values = measures.dfbetas() if name == "dfbetas" else measures.measure(name)
        return self._fits._with_singles(
            values, lambda fit: getattr(fit.influence(), name), measures.needing_single_fits(name)
        )

    def _press(self) -> Array:
        """Return each problem's sum of squared leave-one-out residuals."""
        fits, measures = self._fits, self._measures
        sums = measures.sum_by_problem(measures.squared_deleted_residuals())
        sums[fits._measures.n_obs == 0] = np.nan
        singles = measures.needing_single_fits("deleted_resid")
        for b, fit in refit(fits._rows(), fits._fitter, singles):
            sums[b] = fit.press
        return sums

    def top(self, k: int = 10) -> Frame:
        """Return a table of the `k` rows of all the fits that have the largest Cook's distance.

        >>> import fastreg as fr
        >>> fits = fr.batch.ols([1, 2, 3, 4], [[2, 4, 6, 9], [4, 3, 3, 1]])
        >>> fits.influence().top(1)[["fit", "row"]].to_numpy()
        array([[0, 3]])
        """
        k = to_at_least("k", k, 0)
        rows = most_influential(self.cooks_distance.ravel(), self.leverage.ravel(), k)
        problems, places = self._fits._rows().locate(rows)
        columns = {name: getattr(self, name).ravel()[rows] for name in TOP_MEASURES}
        return self._fits._table(problems, {"row": places} | columns)

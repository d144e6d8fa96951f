"""The result of `iv`, with its first stages and its tests."""

import math
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from ...data.columns import Array, Columns
from ...formula.expressions import lookup
from ...inference.covariance.factored import FactoredCovariance
from ...inference.wald import WaldTest, f_tail
from ...reports import summary as text
from ...rows.base import Rows
from ...solvers.refits import DEFICIENT, RefitError
from ...solvers.sandwich.scores import Meat
from ...solvers.solution import Solution, least_squares
from ...solvers.two_stage import Stages, UnderidentifiedError
from ...support import alerts
from ...support.frozen import ReadOnlyDict, lazy, quiet
from ...support.saved import saved
from .. import refits
from ..absorbed import AbsorbedSquaresFit, linear_fit
from ..fit import Pick
from ..selection.narrowing import narrow_spec, select_columns
from .linear_fit import LinearFit, SquaresFit

if TYPE_CHECKING:
    from ...formula.spec import ModelSpec


class InstrumentDesign(NamedTuple):
    """The rows with every column of the formula, from which each stage takes some."""

    rows: Rows
    stages: Stages

    @classmethod
    def of(cls, rows: Rows, wide: Solution) -> "InstrumentDesign":
        """Return the design, given least squares on all its columns."""
        spec = rows.x.spec
        return cls(rows, Stages(wide, *(spec.terms[i].columns.start for i in spec.parsed.stages)))

    @property
    def names(self) -> tuple[str, ...]:
        """The name of every column."""
        return ("Intercept",) * self.rows.intercept + (self.rows.x.names or ())

    def second_stage(self) -> Rows:
        """Return the rows with the exogenous and the endogenous columns."""
        whole = self.rows.x.spec
        excluded, endogenous = whole.parsed.stages
        chosen = [*range(excluded), *range(endogenous, len(whole.terms))]
        spec = narrow_spec(whole, chosen, whole.formula)
        return self.rows.viewed(partial(_some_columns, self.stages, spec, None))

    def first_stage(self, column: int) -> Rows:
        """Return the rows with all the instruments, and an endogenous column as the response."""
        whole, name = self.rows.x.spec, self.names[column]
        response = next((own for own in whole.parsed.factors if own.label == name), lookup(name))
        spec = narrow_spec(whole, range(whole.parsed.stages[1]), responses=(response,), offsets=())
        spec.offset = False
        return self.rows.viewed(partial(_some_columns, self.stages, spec, column))

    def warn_of_aliased_instruments(self) -> None:
        """Name any excluded instruments that add nothing to the columns before them."""
        wide, first, end = self.stages
        if wide.rank < wide.n_columns and (aliased := ~wide.kept[first:end]).any():
            names = text.name_list(self.names[first:end], aliased)
            message = f"left out the instruments {names}: collinear with earlier columns"
            alerts.warn(message, alerts.RankWarning)


def _some_columns(
    stages: Stages, spec: "ModelSpec", response: int | None, chunk: Rows, _first_row: int
) -> Rows:
    """Return a chunk's second stage or, given the column of its `response`, a first stage."""
    whole, y, first = chunk.x, chunk.y, int(chunk.intercept)
    places = stages.regressors if response is None else range(stages.first_endogenous)
    x = select_columns(whole, columns := [j - first for j in places[first:]])
    x.names, x.spec, x.inputs = tuple((whole.names or ())[j] for j in columns), spec, whole.inputs
    if response is not None:
        own = next(term.columns for term in whole.spec.terms if response in term.columns)
        y = select_columns(whole, [j - first for j in own])
        if y.count > 1 or y.sparse:
            y = Columns("y", y.take(slice(None))[:, own.index(response)].copy())
        y.names, y.flat = (whole.names or ())[response - first :][:1], True
    if stages.wide.dropped and not chunk.absorbed:  # The other columns' missing values still count.
        missing = np.isnan(stages.wide.sqrt_weights(chunk))
        chunk = chunk.reweighted(np.where(missing, np.nan, chunk.row_weights()))
    return chunk.with_columns(x, y, keeps_offset=response is None)  # type: ignore[attr-defined]


@saved(
    "iv",
    "method kappa first_stage? weak_f? endogeneity? overidentification?",
    total_squares="_total_squares",
)
class InstrumentalFit(SquaresFit):
    """A fit by instrumental variables. Its residuals and predictions use the actual regressors.

    The first stages and the tests read the rows again when they are first asked for, as by
    `summary`.

    >>> import fastreg as fr
    >>> data = {"y": [1, 3, 2, 7, 9, 8], "x": [1, 2, 3, 4, 6, 5], "z": [0, 0, 0, 1, 1, 1]}
    >>> fit = fr.iv("y ~ [x ~ z]", data)
    >>> round(fit.weak_f["x"], 1), fit.first_stage["x"].coef.round(9)
    (13.5, array([2., 3.]))
    """

    #: "2sls" or "liml".
    method: str
    #: The κ of the k-class: 1 for two-stage least squares, and at least 1 for LIML.
    kappa: float
    _design: InstrumentDesign | None = None
    _PER_ROW = (*SquaresFit._PER_ROW, "_design", "_checked_design")

    @lazy
    def first_stage(self) -> dict[str, LinearFit]:
        """Each endogenous column's `ols` fit on all the instruments, with the same `cov`."""
        design, estimator, fits = self._checked_design, self._estimator, {}
        design.stages.wide.verify(design.rows)  # These new fits would not notice a change.
        for column in range(design.stages.first_endogenous, len(design.names)):
            rows = design.first_stage(column)
            fits[design.names[column]] = linear_fit(rows, least_squares(rows, True), estimator)
        return ReadOnlyDict(fits)

    @lazy
    def weak_f(self) -> dict[str, float]:
        """Each first stage's Wald F for the excluded instruments, under the fit's `cov`."""
        first, found = len(self.names) - len(self.first_stage), {}
        for (name, fit), is_kept in zip(
            self.first_stage.items(), self._solution.kept[first:], strict=True
        ):
            excluded = first + np.flatnonzero(fit._solution.kept[first:])
            squares, df = fit._estimates.wald_that_zero(excluded)
            statistic = squares.item() / (df or math.nan) if fit._solution.rss[0] else math.inf
            found[name] = statistic if is_kept and fit.df_resid else math.nan
        return ReadOnlyDict(found)

    @lazy
    def endogeneity(self) -> WaldTest:
        """The Wu–Hausman F test that least squares would be consistent too, under the fit's `cov`.

        It tests the first stages' residuals as further regressors in least squares.
        """
        rows, stages = self._checked_design
        solution, added, rss = stages.control_function(self._solution.kept)
        df, effects = added.shape[1], solution.factor[:, -1] @ added
        df_resid = df_test = self.df_resid - df
        with quiet():
            squares = effects @ effects * df_resid / rss
        if df_resid < 1 or not (df and self._solution.rss[0]):
            squares = math.nan
        elif self._estimator:
            sandwich = self._estimator.sandwich(rows, solution, df_resid)
            df_test = sandwich.df_test or df_resid
            squares = _wald(effects, sandwich.meats[0], added) if df <= df_test else math.nan
        statistic = float(squares) / (df or math.nan)
        return WaldTest(statistic, float(f_tail(statistic, df, df_test)), df, df_test)

    @lazy
    def overidentification(self) -> WaldTest:
        """The χ² test that the instruments agree, which is NaN if none is to spare.

        It is Sargan's (1958) for the classic `cov`, and otherwise Hansen's (1982) two-step J.
        Each comes from the residuals of two-stage least squares, whatever the `method`.
        """
        rows, stages = self._checked_design
        estimate = stages.estimate(rows, self._solution.layout)
        surplus, rss = stages.surplus(estimate), estimate.solution.rss.item(0)
        df, moments = surplus.shape[1], estimate.residuals @ surplus
        if not (df and rss):
            statistic = math.nan
        elif not self._estimator:
            statistic = float(moments @ moments) * (self.df_resid + self._solution.rank) / rss
        else:
            sandwich = self._estimator.sandwich(rows, estimate.wide, self.df_resid)
            meat = [(np.sign(weight), factor) for weight, factor in sandwich.meats[0]]
            # J, the least of a quadratic form in all the moments, is that of the surplus ones.
            every = np.eye(len(surplus))[
                :, stages.wide.kept[: stages.first_endogenous].nonzero()[0]
            ]
            is_singular = math.isnan(_wald(estimate.residuals @ every, meat, every))
            statistic = math.nan if is_singular else _wald(moments, meat, surplus)
        p_value = float(f_tail(statistic / (df or math.nan), df, math.inf))
        return WaldTest(statistic, p_value, df, math.inf)

    @lazy
    def _total_squares(self) -> Array:
        assert self._design
        ordinary = self._design.stages.ordinary(self._solution.layout)
        return ordinary.explained + ordinary.rss

    @property
    def _explained(self) -> Array:
        return self._total_squares - self._solution.rss

    @lazy
    def _checked_design(self) -> InstrumentDesign:
        """The design, once its rows are seen to hold what was fitted."""
        rows, design = super()._rows(), self._design
        assert design
        design.stages.wide.verify(design.rows)
        self._solution.verify(rows)  # Its first pass takes the checksum for later ones.
        return design

    def _rows(self) -> Rows:
        self._checked_design  # noqa: B018
        return super()._rows()

    def compact(self) -> Self:
        """Return this fit without its rows, but with its tests and compact first stages.

        >>> import fastreg as fr
        >>> data = {"y": [1, 3, 2, 7, 9, 8], "x": [1, 2, 3, 4, 6, 5], "z": [0, 0, 0, 1, 1, 1]}
        >>> round(fr.iv("y ~ [x ~ z]", data).compact().weak_f["x"], 1)
        13.5
        """
        self._total_squares, self._test_lines  # noqa: B018
        if "first_stage" not in vars(self):
            return super().compact()
        stages = {name: fit.compact() for name, fit in self.first_stage.items()}
        return super().compact()._replace(first_stage=ReadOnlyDict(stages))

    def _title(self) -> str:
        return "Two-stage least squares" if self.method == "2sls" else "LIML"

    def _measures(self, pick: Pick) -> list[str]:
        kappa = [f"Kappa: {self.kappa:.6g}"] * (self.method == "liml")
        return [*super()._measures(pick), *kappa, *self._test_lines]

    @property
    def _test_lines(self) -> list[str]:
        """The summary's lines for the three tests, or none if the rows have changed or gone."""
        with suppress(ValueError, OSError):
            weak = ", ".join(f"{text.label(x)} {text.number(f)}" for x, f in self.weak_f.items())
            name = "Hansen's J" if self._sandwich else "Sargan"
            tests = {"Endogeneity (Wu–Hausman F)": self.endogeneity}
            tests[f"Overidentification ({name})"] = self.overidentification
            return [f"First-stage F: {weak}"] + [
                f"{title}: {text.number(test.statistic)} on {text.freedom(test.df)}, "
                f"p-value: {text.p_value(test.p_value)}"
                for title, test in tests.items()
                if test.df
            ]
        return []


@saved("iv:absorbed")
class AbsorbedInstrumentalFit(AbsorbedSquaresFit, InstrumentalFit):
    """A fit by instrumental variables, with the same effects absorbed in both stages."""


def _wald(effects: Array, meat: Meat, columns: Array) -> float:
    """Return χ² for the effects along orthonormal whitened columns, or NaN if it is singular."""
    along = [(weight, factor @ columns) for weight, factor in meat]
    covariance = FactoredCovariance.from_root(np.eye(len(effects)))._replace(meat=along)
    return covariance.wald_of_effects(effects, np.arange(len(effects)))[0].item()


def refit(fit: InstrumentalFit, counts: Array) -> Array:
    """Refit both stages to a resample. See `models.refits`."""
    rows, stages = fit._checked_design
    rows = refits.with_counts(rows, counts)
    try:
        stages = stages._replace(wide=least_squares(rows))
        estimate = stages.estimate(rows, fit._solution.layout, fit.method == "liml")
    except UnderidentifiedError:
        raise RefitError(DEFICIENT) from None
    return estimate.solution.coefficients()

"""What the results of models add when they have absorbed effects."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from ..data.columns import Array, Columns, check_aligned
from ..data.lazy import lazy_library
from ..data.new_tables import make_table
from ..inference.covariance.estimator import CovEstimator
from ..inference.covariance.factored import Sandwich
from ..inference.prediction import Interval, Scale, Unseen, check_interval, predict_at
from ..reports import summary as text
from ..reports.tidying import leading_axis
from ..rows.base import Rows
from ..solvers.solution import Solution
from ..support.alerts import ConvergenceWarning, SeparationWarning
from ..support.checks import to_keys
from ..support.frozen import ReadOnlyDict, lazy, quiet
from ..support.saved import saved
from ..support.types import ColumnLike, DataLike, Frame, KeysLike, Measure
from .fit import Fit, Pick
from .linear.linear_fit import LinearFit, SquaresFit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ..inference.fixed_effects import FixedEffects

_NO_INTERVALS = "interval must be None, as absorbed effects have no standard errors"


@saved(
    None,
    "dropped",
    levels="_absorbed_levels",
    has_offset="_has_offset",
    effects="_effects",
    absorbed_columns="_absorbed_columns",
)
class AbsorbedFit(Fit):
    """A fit whose results are those of the model with a dummy for every absorbed level.

    It comes first among a result's bases.
    """

    #: The rows that were dropped as "singleton" and as "separated".
    dropped: Mapping[str, int]
    #: The number of levels in each absorbed term, by the names of its intercepts and its slopes.
    _absorbed_levels: dict[str, int]
    #: The names by which `predict` finds the columns of `absorb`, if they had any.
    _absorbed_columns: tuple[str, ...] = ()
    _has_offset: bool
    #: The columns are centred, so `vif` need not look for a constant among them.
    _constant: Any = None
    #: In a fit from `_with_known_effects`, the original, if errors are to allow for its effects.
    _with_effects: "AbsorbedFit | None" = None

    def _set_fields(self, rows: Rows, solution: Any, fields: dict[str, Any]) -> None:
        panel, counts = rows.absorbed.panel, rows.absorbed.projection.structure.levels
        solution.uncount_dropped(solution.dropped - panel.missing)
        own = {
            "dropped": ReadOnlyDict(singleton=panel.singleton, separated=panel.separated),
            "_absorbed_levels": {
                a: n for names, n in zip(panel.names, counts, strict=True) for a in names
            },
            "_absorbed_columns": panel.columns,
            "_has_offset": rows.head.offset is not None,
        }
        super()._set_fields(rows, solution, own | fields)

    @property
    def _own_warnings(self) -> Iterator[tuple[str, type[Warning]]]:
        absorbed = self._rows().absorbed
        if absorbed.panel.is_separated:
            yield (
                f"dropped {text.count(absorbed.panel.separated, 'row')} whose counts of zero are "
                "separated, some by a combination of the regressors and the absorbed effects. A "
                "coefficient that they alone determined is NaN",
                SeparationWarning,
            )
        if not absorbed.converged:
            yield (
                "the absorbed effects could not be found to full accuracy, as their levels are too "
                "weakly connected or the weights too unequal",
                ConvergenceWarning,
            )

    @lazy
    def _effects(self) -> "FixedEffects":
        from ..inference.fixed_effects import find_effects

        return find_effects(self._rows(), self._solution)

    @property
    def fixed_effects(self) -> dict[str, Frame]:
        """For each absorbed factor and slope, a table of each `level` and its `estimate`.

        A later factor's first level is 0 in each connected component that it forms with the first
        factor. Any further redundancy is settled arbitrarily.

        >>> import fastreg as fr
        >>> data = {"y": [1, 3, 7, 9], "x": [0, 1, 1, 2], "firm": ["a", "a", "b", "b"]}
        >>> fr.ols("y ~ x | firm", data).fixed_effects["firm"]["estimate"].round(9).tolist()
        [1.0, 5.0]
        """
        tables = {}
        for name, (levels, estimates) in self._effects.estimates().items():
            columns = {key: own.repeat(len(levels)) for key, own in leading_axis(self).items()}
            columns["level"] = np.tile(levels, len(estimates))
            if levels.dtype == object and self._library != "pandas":
                columns["level"] = columns["level"].tolist()  # type: ignore[assignment]
            tables[name] = make_table(columns | {"estimate": estimates.ravel()}, self._library)
        return tables

    def _own_rows(self, output: Literal["fitted", "residuals"]) -> Array:
        return self._rows().gather(self._own_chunk(output)).T

    def _own_chunk(self, output: Literal["fitted", "residuals"]) -> Callable[[Rows], Array]:
        """Return a function for a chunk's linear predictors or residuals."""
        rows = self._rows()
        has_idle = rows.weights and rows.map_reduce(_has_idle_rows, max)
        return partial(_own_values, self._solution, self._effects if has_idle else None, output)

    def predict(  # type: ignore[override]
        self,
        new: DataLike,
        *,
        absorb: KeysLike | None = None,
        offset: ColumnLike | None = None,
        interval: Interval | None = None,
        level: float = 0.95,
        scale: Scale = "response",
        weights: ColumnLike | None = None,
        unseen: Unseen = "raise",
    ) -> Array:
        """Return predictions for new rows, with their effects. There are no intervals.

        A fit to arrays needs the new rows' keys in `absorb`, whose columns are matched by name if
        they have the fit's names. A row is NaN if it has a level that the fit did not see or
        dropped, or if the fit does not determine the sum of its effects. The other arguments are
        as for a fit with no effects.

        >>> import fastreg as fr
        >>> fit = fr.ols([0, 1, 1, 2], [1, 3, 7, 9], absorb=["a", "a", "b", "b"])
        >>> fit.predict([3, 3], absorb=["b", "c"]).round(9)
        array([11., nan])
        """
        from ..intake.panels import new_codes

        check_interval(interval, scale, True, weights, unseen)
        if interval is not None:
            raise ValueError(_NO_INTERVALS)
        if lazy_library(new):
            from ..inference.chunked_members import predict_chunks

            by_row = {"offset": offset, "absorb": absorb}
            return predict_chunks(self, new, by_row, interval=None, scale=scale, unseen=unseen)
        if offset is None and self._solution.layout.offset and not (self._has_offset or self._spec):
            offset = np.zeros(len(new))  # type: ignore[arg-type]
        rows = self._new_rows(new, offset, unseen)
        check_aligned(rows.x, [rows.offset])
        coded = new_codes(self._effects.levels, self._spec, rows.x, absorb, self._absorbed_columns)
        eta = self._effects.at(rows.x, coded)
        eta += predict_at(self._solution, rows, None, level)[0]
        return self._like_y(self._to_response([eta])[0] if scale == "response" else eta)

    def score(
        self,
        new: DataLike,
        y: DataLike | None = None,
        *,
        absorb: KeysLike | None = None,
        weights: ColumnLike | None = None,
        offset: ColumnLike | None = None,
        unseen: Unseen = "raise",
    ) -> dict[str, Measure]:
        """Return the mean errors on other rows. A fit to arrays needs their keys in `absorb`."""
        from ..inference.scoring import score

        return score(self, new, y, weights, offset, unseen, absorb=absorb)

    def _predict_own(self, **options: Any) -> Any:
        if options.get("interval") is not None:
            raise ValueError(_NO_INTERVALS)
        return (
            self._like_y(self._own_rows("fitted"))
            if options.get("scale") == "link"
            else self.fitted
        )

    def _without_rows(self) -> Self:
        self._effects  # noqa: B018
        return super()._without_rows()

    def _with_known_effects(self, member: str, names: Sequence[Any], has_errors: bool) -> Fit:
        """Return the fit with its effects as an offset, if none of them depends on these names."""
        rows: Any = self._rows()
        rows.require_memory(f"{member} of a fit with absorbed effects")
        for name in set(filter(lambda name: isinstance(name, str), names)) & self._keys:
            raise ValueError(
                f"{member} cannot vary {name!r}, which is in an absorbed term; use other variables"
            )
        if not self._flat:
            raise ValueError(f"{member} needs one response if effects are absorbed")
        mixture = np.append(-np.nan_to_num(self._solution.coefficients(True)), 1.0)[:, None]
        offset = np.nan_to_num(rows.absorbed.at(mixture)[:, 0])
        offset += rows.offset.vector() if rows.offset else 0
        fields: dict[str, Any] = {"_kept_rows": rows.plain(Columns("offset", offset))}
        if not has_errors:
            fields["_sandwich"] = Sandwich([[(math.nan, np.eye(len(self.names)))]], "unknown")
        elif self._family and self._family.link != "identity":
            fields["_with_effects"] = self
        return self._replace("_estimates", "_cov_factors", "df_test", **fields)

    def _averaged_model(self) -> Any:
        model = super()._averaged_model()
        return model._replace(has_effects=True, has_shares=self._with_effects is not None)  # type: ignore[attr-defined]

    @property
    def _keys(self) -> set[str]:
        return (
            {name for term in self._spec.absorbed for name in term.names} if self._spec else set()
        )

    def margins(
        self,
        variables: str | Sequence[str] | None = None,
        *,
        at: Mapping[str, object] | None = None,
    ) -> Frame:
        """Return the average marginal effects of variables that are in no absorbed term.

        Under a link other than the identity they depend on the effects, and so do their errors. As
        with dummies, those are then NaN if some level lies within one cluster.
        """
        named = [] if variables is None else to_keys("variables", variables)
        names = [*named, *(at if isinstance(at, Mapping) else ())]
        fit = self._with_known_effects("margins", names, True)
        if variables is None and self._spec:
            used = {name for part in self._spec.parsed.factors for name in part.names} - self._keys
            variables = [name for name in self._spec.variables if name in used]
        return Fit.margins(fit, variables, at=at)

    def plot_effect(self, variable: str, by: str | None = None, **options: Any) -> "Figure":
        """Draw the average prediction against a variable. It has no band."""
        at = options.get("at")
        names = [variable, by, *(at if isinstance(at, Mapping) else ())]
        return Fit.plot_effect(
            self._with_known_effects("plot_effect", names, False), variable, by, **options
        )

    def plot_fit(self, *_: Any, **__: Any) -> "Figure":
        """Raise, since no one curve fits rows that have different effects. See `plot_effect`."""
        raise ValueError(
            "plot_fit has no one curve to draw if effects are absorbed; use plot_effect"
        )

    def _notes(self) -> list[str]:
        terms = (
            f"{text.label(name)} ({text.count(n, 'level')})"
            for name, n in self._absorbed_levels.items()
        )
        notes = [*super()._notes(), f"Absorbed: {', '.join(terms)}, of rank {self.n_absorbed:,}"]
        if lost := [f"{count:,} {kind}" for kind, count in self.dropped.items() if count]:
            notes.append(f"Rows dropped: {', '.join(lost)}")
        return notes


@saved(None, "r2_within", omit="_share_within")
class AbsorbedSquaresFit(AbsorbedFit, SquaresFit):
    """A linear fit with absorbed effects, which count in its R²."""

    #: For each response, the shares of its variation that the effects alone leave.
    _share_within: Array

    def _set_fields(self, rows: Rows, solution: Any, fields: dict[str, Any]) -> None:
        own, absorbed = slice(rows.layout.p, rows.layout.filled), rows.absorbed
        spreads = absorbed.lengths(absorbed.sizes.spread)[own] * solution.residual_scales
        with quiet():
            share = np.square(solution.response_lengths / spreads)
        if not solution.held.any():  # Terms that are held on a bound may add to the variation.
            share = np.minimum(share, 1)
        super()._set_fields(rows, solution, {"_share_within": share} | fields)

    @lazy
    def _df_model(self) -> int:
        return self._solution.rank

    def _unexplained(self) -> Array:
        """Return `rss` over that of the effects alone."""
        with quiet():
            return self._solution.rss / self._solution.response_lengths**2

    @lazy
    def r2_within(self) -> Measure:
        """The share of what the effects leave of y − offset that the other terms explain."""
        return self._each(1 - self._unexplained() ** bool(self._df_model))

    @lazy
    def r2(self) -> Measure:
        """The share of y − offset's variation that is explained, by the effects too."""
        return self._each(1 - np.nan_to_num(self._unexplained()) * self._share_within)

    @lazy
    def adj_r2(self) -> Measure:
        """R² adjusted for the number of coefficients and effects."""
        return 1 - (1 - self.r2) * (self.n_obs - 1) / (self.df_resid or math.nan)

    def _measures(self, pick: Pick) -> list[str]:
        first, _, *others = super()._measures(pick)
        r2, adjusted, within = (text.share(pick(a)) for a in (self.r2, self.adj_r2, self.r2_within))
        shares = f"R-squared: {r2}, adjusted: {adjusted}, within: {within}"
        return [first, shares, *(others if self.names else ())]


@saved("ols:absorbed")
class AbsorbedLinearFit(AbsorbedSquaresFit, LinearFit):
    """A least-squares fit with absorbed effects.

    >>> import fastreg as fr
    >>> data = {"y": [1, 3, 7, 8, 4], "x": [0, 1, 1, 2, 3], "firm": ["a", "a", "b", "b", "c"]}
    >>> fit = fr.ols("y ~ x | firm", data)
    >>> fit.coef.round(9), fit.n_absorbed, fit.dropped["singleton"], round(fit.r2_within, 9)
    (array([1.5]), 2, 1, 0.9)
    """


def _has_idle_rows(chunk: Rows) -> bool:
    return bool((chunk.row_weights() == 0).any())


def _own_values(
    solution: Solution, effects: "FixedEffects | None", output: str, chunk: Any
) -> Array:
    """Return a chunk's linear predictors or residuals. Rows of no weight are taken as new ones."""
    values = solution.fitted(chunk) if output == "fitted" else solution.residuals(chunk)
    if effects and len(idle := np.flatnonzero(chunk.row_weights() == 0)):
        x = chunk.x.take(idle) if chunk.x.count else np.empty((len(idle), 0))
        known = effects.at(Columns("X", x), chunk.absorbed.coded(idle))
        known += np.nan_to_num(solution.coefficients()) @ x.T
        known += chunk.offset.take(idle).T if chunk.offset else 0
        values[:, idle] = known if output == "fitted" else chunk.y.take(idle).T - known
    return values.T


def linear_fit(rows: Rows, solution: Solution, estimator: CovEstimator[Any] | None) -> LinearFit:
    """Return the result of least squares on these rows, with that estimator's covariance."""
    kind = AbsorbedLinearFit if rows.absorbed else LinearFit
    if estimator is None:
        return kind(rows, solution, None)
    return kind(rows, solution, estimator.estimate(rows, solution), _estimator=estimator)

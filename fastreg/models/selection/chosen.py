"""The result of `step`: an ordinary fit that also knows how it was chosen."""

from typing import TYPE_CHECKING, Any

from ...data.columns import Array, Columns, to_columns
from ...data.new_tables import make_table
from ...data.units import in_units
from ...inference.prediction import Unseen
from ...reports import summary as text
from ...rows.base import Rows
from ...support.saved import saved
from ...support.types import Frame
from ..absorbed import AbsorbedLinearFit
from ..fit import Fit, Pick
from ..generalised.absorbed_fit import AbsorbedGeneralisedFit
from ..generalised.glm_fit import GeneralisedFit
from ..linear.linear_fit import LinearFit
from .narrowing import select_columns

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@saved(None, path="_path", criterion="_criterion", offered="_offered")
class Chosen(Fit):
    """A fit that `step` chose.

    After a fit to arrays, `predict` takes all the first fit's columns or just those chosen. Columns
    that were not chosen may have gaps.

    >>> import fastreg as fr
    >>> data = {"y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8], "x": range(6), "z": [1, 1, 0, 0, 1, 0]}
    >>> fit = fr.step(fr.ols("y ~ x + z", data))
    >>> fit.path["term"].tolist()
    ['', 'z']
    >>> fit.predict({"x": [6]}).round(1)
    array([6.9])
    """

    _path: dict[str, Array]
    _criterion: str
    #: Of the first fit's columns: how many there were, whether they had names, and those chosen.
    _offered: tuple[int, bool, tuple[int, ...]]

    @property
    def path(self) -> Frame:
        """A table with a row for the start, and one for each term that was added or dropped."""
        return make_table({name: own.copy() for name, own in self._path.items()}, self._library)

    def plot_path(self, *, ax: "Axes | None" = None) -> "Figure":
        """Draw the criterion after each step or, for F tests, the deviance.

        >>> import fastreg as fr
        >>> data = {"y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8], "x": range(6), "z": [1, 1, 0, 0, 1, 0]}
        >>> fit = fr.step(fr.ols("y ~ x + z", data))
        >>> figure = fit.plot_path()
        """
        from ...reports.plots.toolkit import draw_path

        return draw_path(self._path, self._criterion, ax)

    def _new_rows(self, new: Any, offset: Any = None, unseen: Unseen = "raise") -> Rows:
        return super()._new_rows(new if self._spec else self._new_predictors(new), offset, unseen)

    def _new_predictors(self, new: Any) -> Columns:
        """Return the chosen columns of new rows, which may have all those that were offered."""
        count, named, columns = self._offered
        x = to_columns("new", in_units("new", new, self._units.x), self._columns if named else None)
        if x.count == count != len(columns):
            x = select_columns(x, columns)
            x.names = self._columns
        return x

    def _measures(self, pick: Pick) -> list[str]:
        steps = text.count(len(self._path["term"]) - 1, "step")
        line = f"Chosen by {self._criterion.upper()} in {steps}; p-values do not allow for that"
        return [*super()._measures(pick), line]


@saved("step:ols")
class ChosenLinearFit(Chosen, LinearFit):
    """The least-squares fit that `step` chose."""


@saved("step:glm")
class ChosenGeneralisedFit(Chosen, GeneralisedFit):
    """The generalised linear model that `step` chose."""


@saved("step:ols absorbed")
class ChosenAbsorbedLinearFit(ChosenLinearFit, AbsorbedLinearFit):
    """The least-squares fit with absorbed effects that `step` chose."""


@saved("step:glm absorbed")
class ChosenAbsorbedGeneralisedFit(ChosenGeneralisedFit, AbsorbedGeneralisedFit):
    """The generalised linear model with absorbed effects that `step` chose."""


_CHOSEN: dict[type, type[Chosen]] = {
    LinearFit: ChosenLinearFit,
    GeneralisedFit: ChosenGeneralisedFit,
    AbsorbedLinearFit: ChosenAbsorbedLinearFit,
    AbsorbedGeneralisedFit: ChosenAbsorbedGeneralisedFit,
}


def as_chosen(
    fit: Fit, whole: Fit, terms: list[int], path: dict[str, Array], criterion: str
) -> Any:
    """Return a fit of some of the `whole` one's terms, with the record of their choice."""
    intercept = whole._solution.has_intercept
    columns = tuple(j - intercept for i in terms for j in whole.terms[i].columns)
    offered = len(whole.names) - intercept, whole._columns is not None, columns
    if isinstance(whole, Chosen):
        count, named, earlier = whole._offered
        offered = count, named, tuple(earlier[j] for j in columns)
    return fit._recast(
        _CHOSEN[type(fit)], _path=path, _criterion=criterion, _offered=offered, _units=whole._units
    )

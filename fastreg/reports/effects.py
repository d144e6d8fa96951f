"""The members of a fit that average its predictions over its own rows."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.new_tables import make_table
from ..support.types import Frame
from .tidying import leading_axis

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from ..inference.effects.models import Averaged


class AverageEffects:
    """Marginal effects and their plot, for the models that have them."""

    #: Whether `_averaged_model` gives the mean from the variables of the fit's own rows.
    _has_margins = False

    def _averaged_model(self: Any) -> "Averaged":
        """Return the mean as a function of a block of rows: by default, of one linear predictor."""
        from ..inference.effects.models import LinearModel, MultinomialModel

        coef = self._coefficients().reshape(-1, len(self.names))
        coef = np.where(np.isnan(coef), 0.0, coef)
        return LinearModel(coef, self._family) if self._classes is None else MultinomialModel(coef)

    @property
    def _design_names(self: Any) -> tuple[str, ...]:
        """A name for each column of the fit's rows."""
        return self.names

    @property
    def _time_columns(self) -> tuple[str, ...]:
        """Those of them that hold dates or durations as numbers."""
        return ()

    def margins(
        self: Any,
        variables: str | Sequence[str] | None = None,
        *,
        at: Mapping[str, object] | None = None,
    ) -> Frame:
        """Return a table of average marginal effects on the scale of the response.

        For a number the effect is the derivative of the prediction, through every term and offset
        that uses it. For a factor, a Boolean or a number as in `C(k)`, it is the prediction at each
        level less that at the reference. Effects are averaged over the fit's rows with its weights,
        after `at` has given some variables one value in every row. The default `variables` are all
        those of the terms. Errors come from `cov` by the delta method, and the limits are at 95%.
        An effect that is not estimable is NaN. A number that enters only through steps, as in
        `I(x > 0)`, is compared across those. A multinomial fit has rows for each class's
        probability, and a shrinkage fit has estimates alone.

        >>> import fastreg as fr
        >>> fit = fr.ols("y ~ x + I(x**2)", {"x": [1, 2, 3, 4], "y": [1.1, 3.9, 9.1, 15.9]})
        >>> fit.margins(at={"x": 3})["estimate"].round(2).tolist()
        [5.96]
        """
        from ..inference.effects.averages import marginal_effects

        self._require_margins("margins")
        columns = marginal_effects(self, variables, at)
        count = len(columns["term"]) // len(self._outcomes)
        axis = leading_axis(self) if self._classes is None else {"y_level": self._classes}
        labels = {name: np.repeat(own, count) for name, own in axis.items()}
        return make_table(labels | columns, self._library)

    def plot_effect(
        self,
        variable: str,
        by: str | None = None,
        *,
        at: Mapping[str, object] | None = None,
        level: float = 0.95,
        response: Hashable = None,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Draw the average prediction and its confidence band against a variable, without the data.

        Every row is given each of the variable's levels in turn, or each value on a grid over its
        range, and the predictions are averaged as in `margins`. There is a curve for each level of
        `by` or, if that is a number with over three values, for the ends and the middle of its
        range. `at` fixes other variables, and `response` picks a response or a class by name or
        position.

        >>> import fastreg as fr
        >>> fit = fr.ols("y ~ x + I(x**2)", {"x": [1, 2, 3, 4], "y": [1.1, 3.9, 9.1, 15.9]})
        >>> figure = fit.plot_effect("x")
        """
        from .plots.effects import draw

        self._require_margins("plot_effect")
        return draw(self, variable, by, at, level, response, ax)

    def _require_margins(self: Any, member: str) -> None:
        if not self.names:
            raise ValueError(f"{member} needs a term besides the absorbed effects")
        if not self._has_margins:
            raise ValueError(
                f"{member} needs a linear predictor or a curve in the rows' own variables, as ols, "
                f"glm and nls give; {type(self).__name__} has none"
            )

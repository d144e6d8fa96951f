"""What `margins` and `plot_effect` need of a fitted curve."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ...data.columns import Array, Columns
from ...inference.estimates import coefficient_names
from ...intake.curves.predictors import like
from ...reports.effects import AverageEffects
from ...solvers.lm.curve import Curve
from ...tape.model import call_tape

if TYPE_CHECKING:
    from ...inference.effects.models import Averaged


class CurveEffects(AverageEffects):
    """The averages of a curve, whose variables are the columns of its x."""

    _has_margins = True

    def _averaged_model(self: Any) -> "Averaged":
        from ...inference.effects.models import CurveModel

        self._check_model()
        function = partial(_curve_at, self._evaluator, self._columns)
        return CurveModel(function, self._design_names, self.coef, self.se)

    @property
    def _design_names(self: Any) -> tuple[str, ...]:
        if not (count := self._rows().x.count):
            raise ValueError("averaging over x needs it to be an array or a table of numbers")
        return coefficient_names(self._columns, count, False)

    @property
    def _time_columns(self: Any) -> tuple[str, ...]:
        return tuple(self._evaluator.x.reader.args[1]) if self._formula else ()


def _curve_at(curve: Curve, names: tuple[str, ...] | None, x: Array, point: Array) -> Array:
    """Return a curve at any parameters, given a column for each predictor."""
    if curve.trace:
        every = curve.model.arguments(point)
        return np.broadcast_to(call_tape(curve.trace, curve.model, x.T, *every), len(x))
    columns = Columns("x", x)
    columns.names = names
    return curve.model.call(like(curve.x, columns)[0].real(), point, len(x))

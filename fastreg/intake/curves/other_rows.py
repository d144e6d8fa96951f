"""Predictions from a curve whose value at one row depends on the other rows.

Called on new rows alone, `exp(-k * (t - t.min()))` would be another curve than the one that was
fitted. What a model depends on is found from how it behaves on parts of the fit's own rows:

- On nothing but the row itself: it is called on the new rows.
- On numbers that a tape took from x, such as `x.mean()`: the tape holds the fit's values.
- On the first, last and extreme rows, as an ODE does on its first time: those go with the new rows.
- On more, as a cumulative sum or a convolution does: new rows are refused.
"""

from typing import Any, NamedTuple, NoReturn

import numpy as np

from ...data.columns import Array
from ...formula.dependence import same_values, treats_rows_alone
from ...tape.model import Model
from .nested import RowAxes

#: The share of a curve's range by which an ODE solver's error may differ from one grid to another.
_SOLVER_ERROR = 2e-3


def refuse(*_: Any) -> NoReturn:
    """Raise the error for new rows. It can stand in for a model."""
    raise ValueError(
        "the model depends on the other rows of x (as through a mean, a sum or their order) or on "
        "an array of its own, so at these new rows it would not be the curve that was fitted. "
        "Compute such values beforehand, and pass them as numbers or as part of x"
    )


def is_by_row(model: Model, x: Any, rows: int, point: Array) -> bool:
    """Return whether the model's value at each of the rows of x depends on that row alone."""
    axes = RowAxes(x, rows)

    def on_rows(picks: Array) -> Array:
        return model.call(axes.take(x, picks), point, len(picks))

    with np.errstate(all="ignore"):
        inputs = axes.vectors(x)
        return not inputs or treats_rows_alone(on_rows, model.call(x, point, rows), inputs)


def for_new_rows(model: Model, x: Any, rows: int, point: Array) -> Model:
    """Return a model that gives the fitted curve at new rows, or else refuses them.

    It is for a model that depends on other rows of x, and has no tape to hold what it took.
    """
    return model._replace(function=_anchored(model, x, rows, point) or refuse, jac=None)


def keeps_places(model: Model, x: Any, rows: int, point: Array, new: Any) -> bool:
    """Return whether `new` has as many rows as the fit, and can take their places one by one.

    So it is for the fit's own x, and for a model that only adds an array of its own.
    """
    odd, axes = np.arange(rows) % 2, RowAxes(x, rows)
    try:
        both, count = axes.join(x, new)
        if count != 2 * rows:
            return False
        mixed = axes.take(both, np.arange(rows) + rows * odd)
        apart = np.where(odd, model.call(new, point, rows), model.call(x, point, rows))
        return same_values(apart, model.call(mixed, point, rows))
    except Exception:  # The model is the caller's, and can raise anything.
        return False


class Anchored(NamedTuple):
    """A model that is called on new rows together with a few of the fit's, its anchors."""

    model: Model  # with no fixed parameters
    axes: RowAxes
    anchors: Any
    anchor_count: int
    #: Which of the vectors of x the fit's rows were sorted by, if any.
    sorted_by: int | None
    tolerance: float

    def __call__(self, new: Any, *arguments: Any) -> Array:
        both, count = self.axes.join(self.anchors, new)
        picks, places = self._arrange(both, count)
        values = self.model.call(self.axes.take(both, picks), arguments, len(picks))[places]
        anchors = self.axes.take(both, np.arange(self.anchor_count))
        expected = self.model.call(anchors, arguments, self.anchor_count)
        if not _close(values[: self.anchor_count], expected, self.tolerance):
            refuse()  # The new rows have moved an extreme.
        return values[self.anchor_count :]

    def _arrange(self, both: Any, count: int) -> tuple[Array, Array]:
        """Return the rows in an order like the fit's, and where each is to be found in it."""
        last = self.anchor_count - 1
        if self.sorted_by is None:
            picks = np.r_[:last, last + 1 : count, last]
        elif len(vectors := self.axes.vectors(both)) == 1:  # Solvers refuse a repeated time.
            return np.unique(vectors[0], return_index=True, return_inverse=True)[1:]
        else:
            picks = np.argsort(vectors[self.sorted_by], kind="stable")
        return picks, np.argsort(picks)


def _anchored(model: Model, x: Any, rows: int, point: Array) -> Anchored | None:
    """Return the model with its first, last and extreme rows, if it depends on no others."""
    ends, sorted_by, axes = {0, rows - 1}, None, RowAxes(x, rows)
    for j, vector in enumerate(axes.vectors(x)):
        if vector.dtype.kind in "iufmM" and not np.isnan(vector).all():
            ends |= {int(np.nanargmin(vector)), int(np.nanargmax(vector))}
            if sorted_by is None and vector[0] < vector[-1] and (vector[:-1] <= vector[1:]).all():
                sorted_by = j
    anchors = np.array(sorted(ends))
    with np.errstate(all="ignore"):
        values = model.call(x, point, rows)
        tolerance = _SOLVER_ERROR * float(np.nanmax(values) - np.nanmin(values))
        for others in np.arange(rows // 3), np.arange(rows - rows // 3, rows):
            picks = np.union1d(anchors, others)
            try:
                part = model.call(axes.take(x, picks), point, len(picks))
            except Exception:  # It needs all its rows.
                return None
            if not _close(part, values[picks], tolerance):
                return None
    plain = Model(model.function, model.names, {})
    return Anchored(plain, axes, axes.take(x, anchors), len(anchors), sorted_by, tolerance)


def _close(first: Array, second: Array, tolerance: float) -> bool:
    return np.allclose(first, second, 1e-13, tolerance, equal_nan=True)

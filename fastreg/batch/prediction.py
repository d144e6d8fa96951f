"""New rows for a batch: the same for every fit, each fit's own, or rows that have keys."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..data.columns import Array, Columns, to_vector
from ..data.faults import raise_first_fault
from ..data.keys import key_list
from ..data.units import in_units
from ..inference import prediction
from ..inference.prediction import Unseen, default_weights, new_rows
from ..inference.wald import t_quantile
from ..rows.base import Rows
from .axes import Axis, check_labels
from .fit import BatchFit
from .fitters.design import DesignFitter
from .problems import Problems
from .stacking import grouped, stacked, to_array, to_column


class NewRows(NamedTuple):
    """Rows to predict, as problems of which each belongs to one fit."""

    problems: Problems
    #: For each of these problems, which fit is its own, or -1 for none.
    owners: Array
    #: The design in its own dtypes, where the problems hold a float64 copy of it.
    given: Columns | None = None

    def spread(self, values: Array) -> Array:
        """Return each fit's value at each of its new rows, which lie end to end."""
        return np.repeat(np.append(values, np.nan)[self.owners], self.problems.sizes)


def keys_of(
    fits: BatchFit, new: Any, by: Any, has_formula: bool, variables: Sequence[str] | None = None
) -> Any:
    """Return `by` or, after a formula, the names of the keys if `new` has those columns."""
    if by is not None and not fits._key_names:
        raise ValueError("by applies to grouped fits, but these are stacked")
    if by is None and has_formula and fits._key_names:
        from ..data.table import Table

        table = Table("new", new, variables)
        if all(name in table for name in fits._key_names):
            return list(fits._key_names)
    return by


def with_keys(fits: BatchFit, parts: dict[str, Columns | None], by: Any, data: Any) -> NewRows:
    """Give each new row to the fit of its key."""
    problems = grouped(parts, by, data)
    if len(problems.groups.names) != len(fits._key_names):
        raise ValueError(
            f"by has {len(problems.groups.names)} keys for each row, but the fits had "
            f"{len(fits._key_names)}"
        )
    keys, known = problems.groups.keys, np.asarray(fits.keys)
    if keys.dtype == known.dtype and keys.dtype.kind in "iufmM" and len(known):
        order = known.argsort(kind="stable")  # A selection's keys may be in any order.
        places = order[np.minimum(known.searchsorted(keys, sorter=order), len(known) - 1)]
        return NewRows(problems, np.where(known[places] == keys, places, -1))
    return NewRows(problems, np.array([fits._places.get(key, -1) for key in key_list(keys)]))


def for_all(
    fits: BatchFit, arrays: dict[str, Array | None], given: Columns | None = None
) -> NewRows:
    """Give every fit new rows, from arrays as `stacked` takes them."""
    problems = stacked(arrays, fits.shape)
    if problems.shape != fits.shape:
        raise ValueError(
            f"new is a stack of shape {problems.shape}, but the fits have {fits.shape}"
        )
    return NewRows(problems, np.arange(problems.count), given)


def design_rows(
    fits: BatchFit,
    new: Any,
    by: Any,
    offset: Any,
    weights: Any,
    interval: str | None,
    unseen: Unseen,
) -> NewRows:
    """Take in the arguments of `predict`, for a model that has a design."""
    fitter: DesignFitter = fits._fitter
    if fitter.columns is not None and not isinstance(fitter.columns, tuple):
        from ..data.table import Table
        from ..formula.model_frame import to_named

        by = keys_of(fits, new, by, True, fitter.columns.variables)
        rows = _to_rows(fitter, new, offset, by, unseen=unseen)
        if interval == "prediction" and weights is None:
            weights = default_weights(fitter.columns.weights, rows.x.table)
        weights = to_named(
            "weights", weights, Table("new", rows.x.table), fitter.columns.weight_units
        )
    else:
        by, units = keys_of(fits, new, by, False), fitter.units
        new = in_units("new", new, units["X"])
        offset = in_units("offset", offset, units.get("offset"))
        weights = in_units("weights", weights, units.get("weights"))
        if by is None:
            return _arrays_for_all(fits, new, offset, weights)
        rows = _to_rows(fitter, new, offset, by)
        weights = None if weights is None else to_vector("weights", weights)
    vectors = {"offset": rows.offset, "weights": weights}
    if by is not None:
        return with_keys(fits, {"new": rows.x, **vectors}, by, rows.x.table)
    columns = {name: part and part.take(slice(None)) for name, part in vectors.items()}
    return _same_for_all(fits, rows.x, columns)


def _to_rows(
    fitter: DesignFitter,
    new: Any,
    offset: Any,
    by: Any,
    with_offset: bool = True,
    unseen: Unseen = "raise",
) -> Rows:
    """Take in new rows as a single fit does."""
    rows = new_rows(fitter.layout(with_offset), fitter.columns, new, offset, by, unseen)
    raise_first_fault((rows.x, rows.offset), nan_allowed=True)
    return rows


def _arrays_for_all(fits: BatchFit, new: Any, offset: Any, weights: Any) -> NewRows:
    """Give every fit new rows from arrays, each of which may be shared or stacked."""
    fitter: DesignFitter = fits._fitter
    if "offset" in fitter.units and offset is None:
        raise ValueError("offset is needed for the new rows, because the fits had one")
    new, offset, weights = (fits._lined_up(*own) for own in ((new, 2), (offset, 1), (weights, 1)))
    labelled = {"offset": (offset, "n"), "weights": (weights, "n")}
    columns = {"offset": to_column("offset", offset), "weights": to_column("weights", weights)}
    nested = isinstance(new, list | tuple) or getattr(new, "ndim", 0) > 2
    if nested and (stack := to_array("new", new)).ndim > 2:
        check_labels({"new": (new, "np"), **labelled}, fits._axes)
        if stack.shape[-1] != (count := len(fits.names) - fitter.intercept):
            raise ValueError(f"new has {stack.shape[-1]} columns, but the fits have {count}")
        return for_all(fits, {"new": stack, **columns})
    x = _to_rows(fitter, new, None, None, with_offset=False).x
    check_labels(labelled, fits._axes | {"n": Axis("new", None, x.index)})
    return _same_for_all(fits, x, columns)


def _same_for_all(fits: BatchFit, x: Columns, columns: dict[str, Array | None]) -> NewRows:
    """Give every fit the rows of one design, which has no columns if it is just an intercept."""
    design = x.take(np.arange(x.rows)) if x.count else np.empty((x.rows, 0))
    return for_all(fits, {"new": design, **columns}, x)


def with_interval(
    fits: Any, rows: NewRows, means: Array, errors: Array | None, interval: str | None, level: float
) -> list[Array]:
    """Return the members of a `Prediction`, or just the first, from rows that lie end to end."""
    problems = rows.problems
    if problems.groups and (rows.owners < 0).any():
        means[np.repeat(rows.owners < 0, problems.sizes)] = np.nan
    if errors is None:
        return [problems.in_rows(means)]
    sigma = rows.spread(fits._noise) if interval == "prediction" else None
    precisions = problems.end_to_end("weights") if "weights" in problems.parts else None
    multiples = rows.spread(t_quantile(level, fits.df_test))
    found = prediction.with_interval(means, errors, multiples, sigma, precisions)
    return [problems.in_rows(part) for part in found]

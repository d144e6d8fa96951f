"""How well a fit predicts other rows: the mean errors, and the mean deviance of a likelihood."""

from functools import partial
from inspect import signature
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import norm

from ..data.columns import Array, Columns, Extent, check_aligned, to_columns, to_vector
from ..data.faults import raise_first_fault
from ..data.keys import key_list, to_key
from ..data.labels import to_classes
from ..data.lazy import lazy_library
from ..data.outcomes import holds_labels
from ..data.table import Table
from ..data.units import in_units
from ..formula.evaluation import Evaluator
from ..formula.model_frame import to_named
from ..formula.responses import numeric_response, proportions
from ..intake.curves.formula import read_new_response
from ..rows.chunked.reader import Chunk, ChunkJob
from ..solvers.irls.glm import deviance_at
from ..solvers.irls.multinomial import to_probabilities
from ..support.frozen import quiet
from ..support.types import Measure
from ..support.words import count
from .chunked_members import chunk_arguments, open_chunks
from .observed import response_columns
from .prediction import Unseen, default_weights


class Errors(NamedTuple):
    """Weighted means over some rows. `rmse` and `mae` have a value for each column of `resid`."""

    n_obs: int
    weight: float
    rmse: Array
    mae: Array
    deviance: float


def score(
    fit: Any, new: Any, y: Any, weights: Any, offset: Any, unseen: Unseen, **others: Any
) -> dict[str, Measure]:
    """Return what `fit.score` does. The `others` have a value for each row, for `predict`."""
    spec, needed = fit._spec, _response_columns(fit)
    if y is None and not needed:
        raise TypeError("y is needed, since the fit has no formula that finds the response in new")
    if y is not None and needed and needed != list(fit._responses):
        raise TypeError("y must be left out, since the formula computes the response from new")
    if offset is not None and not {"offset", "options"} & signature(fit.predict).parameters.keys():
        raise TypeError(f"offset does not apply to a {type(fit).__name__}, whose model has none")
    if weights is None:
        named = (spec.weights, new, spec.variables) if spec else (fit._weights_column, new)
        weights = default_weights(*named)
    by_row = {"y": y, "weights": weights, **others} | ({} if offset is None else {"offset": offset})
    if any(map(lazy_library, (new, *by_row.values()))):
        reader, _, options = open_chunks(fit, new, by_row, needed)
        task = partial(_errors_of_chunk, fit._without_rows(), options | {"unseen": unseen})
        (found,) = reader.run([ChunkJob(task, _pool)])
    else:
        found = _errors(fit, new, unseen=unseen, **by_row)
    rmse, mae = found.rmse, found.mae
    if fit._classes is not None:
        rmse, mae = np.sqrt(np.mean(rmse**2, keepdims=True)), mae.mean(keepdims=True)
    measures = {"n_obs": found.n_obs, "rmse": fit._each(rmse), "mae": fit._each(mae)}
    has_deviance = fit._family or fit._classes is not None
    return measures | {"deviance": found.deviance} if has_deviance else measures


def _response_columns(fit: Any) -> list[str]:
    """Return the names of the columns from which a formula makes its response."""
    if fit._spec:
        return response_columns(fit._spec)
    return fit._response_spec.columns if fit.formula and fit._response_spec else []


def _errors_of_chunk(fit: Any, options: dict[str, Any], chunk: Chunk) -> Errors:
    return _errors(fit, **chunk_arguments(options, chunk))


@quiet()
def _errors(
    fit: Any, new: Any, unseen: Unseen, y: Any = None, weights: Any = None, **offset: Any
) -> Errors:
    """Return the errors at rows in memory. Those with a NaN or no weight count for nothing."""
    family, classes = fit._family, fit._classes
    scale = "link" if family or classes is not None else "response"
    eta = means = fit.predict(new, scale=scale, unseen=unseen, **offset)
    if classes is not None:
        means = to_probabilities(np.ascontiguousarray(eta.T[1:]))
    elif family:
        (means,) = fit._to_response([eta.copy()])
    means = means[:, None] if means.ndim == 1 else means
    actual, shares = _responses(fit, new, y, weights, unseen, len(means))
    if classes is not None:
        actual = np.where(np.isnan(actual.T), np.nan, np.c_[: len(classes)] == actual.T).T
    width = means.shape[1] if fit._quantiles is None else 1
    if actual.shape[1] != width:
        raise ValueError(f"y has {count(actual.shape[1], 'column')}, but had {width}")

    resid = np.subtract(actual, means, order="F")
    used = (shares > 0) & ~np.isnan(resid).any(axis=1)
    if not used.any():
        unknown = np.full(means.shape[1], np.nan)
        return Errors(0, 0.0, unknown, unknown.copy(), np.nan)
    shares[~used], resid[~used] = 0, 0
    weight = float(shares.sum())
    shares /= weight
    rmse = np.array([norm(own, check_finite=False) for own in resid.T * np.sqrt(shares)])
    deviance = 0.0
    if classes is not None:
        # A row's own probability may underflow, but not that of its likeliest class.
        own = np.einsum("ij,ij->i", actual, eta) - eta.max(axis=1) + np.log(means.max(axis=1))
        deviance = -2 * shares[used] @ own[used]
    elif family and (off := resid[:, 0] != 0).any():  # An exact mean may be at its range's end.
        parts = (np.where(off, part, 0.0) for part in (actual[:, 0], eta, shares))
        deviance = deviance_at(family, *parts)
    return Errors(int(used.sum()), weight, rmse, shares @ np.abs(resid), float(deviance))


def _pool(a: Errors, b: Errors) -> Errors:
    """Return the errors of two sets of rows together."""
    if not (a.n_obs and b.n_obs):
        return a if a.n_obs else b
    weight = a.weight + b.weight
    u, v = a.weight / weight, b.weight / weight
    rmse = np.hypot(a.rmse * np.sqrt(u), b.rmse * np.sqrt(v))
    deviance = u * a.deviance + v * b.deviance
    return Errors(a.n_obs + b.n_obs, weight, rmse, u * a.mae + v * b.mae, deviance)


def _responses(
    fit: Any, new: Any, y: Any, weights: Any, unseen: Unseen, rows: int
) -> tuple[Array, Array]:
    """Return a column for each response, with labels as their positions, and the rows' weights."""
    y, weights = _read_responses(fit, new, y, weights, unseen)
    index: Any = getattr(new, "index", None)
    is_of_rows = hasattr(index, "equals") and len(index) == rows
    check_aligned(Extent("new", rows, index if is_of_rows else None), (y, weights))
    raise_first_fault((y, weights), nan_allowed=True)
    return y.take(slice(None)), weights.vector() if weights else np.ones(rows)


def responses_in(fit: Any, table: Any) -> Array | None:
    """Return the responses, transformed as in the fit, if a narwhals frame holds them."""
    computed = _response_columns(fit)
    if not (names := computed or fit._responses) or not all(name in table.schema for name in names):
        return None
    given = None if computed else table.select(*names) if len(names) > 1 else table[names[0]]
    try:
        y, trials = _read_responses(
            fit, table.to_native(), None if given is None else given.to_native(), None, "nan"
        )
    except (TypeError, ValueError):  # such as a column of "?", or a rank
        return None
    values = y.take(slice(None))
    return np.where(trials.take(slice(None)) > 0, values, np.nan) if trials else values


def _read_responses(
    fit: Any, new: Any, y: Any, weights: Any, unseen: Unseen
) -> tuple[Columns, Columns | None]:
    """Return new responses as the fit read its own, and their weights times any trials."""
    spec, levels = fit._spec, None if fit.formula else fit._response_spec
    if fit._classes is not None:
        levels = key_list(fit._classes)
    elif spec:
        levels = spec.state.outcomes
    if fit.formula:
        table = Table("new", new, spec.variables if spec else fit._columns)
        weights = to_named("weights", weights, table)
    elif weights is not None:
        weights = to_vector("weights", weights)

    if y is None and spec:
        y, weights = _from_formula(spec, table, levels, weights, unseen)
    elif y is None:
        y = read_new_response(fit._response_spec, table)
    elif levels and (fit._classes is not None or holds_labels(y)):
        found, y = to_classes("y", y)
        codes = np.nan_to_num(y.vector(), nan=-1).astype(np.intp)
        y.blocks = ((_positions("y", key_list(found), codes, levels, unseen), 1),)
    else:
        names = fit._responses if len(fit._responses or ()) > 1 else None
        y = to_columns("y", in_units("y", y, fit._units.y), names)
    return y, weights


def _from_formula(
    spec: Any, table: Table, levels: list[Any] | None, weights: Columns | None, unseen: Unseen
) -> tuple[Columns, Columns | None]:
    """Return a formula's left side on new rows, and their weights times any numbers of trials."""
    evaluator, parts = Evaluator(table, spec.state), spec.parsed.responses
    values: list[Any] = [evaluator.value(part, bool(levels)) for part in parts]
    label = " + ".join(part.label for part in parts)
    if levels:
        name, labels = f"the response {label!r}", values[0].labels
        return Columns(name, _positions(name, labels.levels, labels.codes, levels, unseen)), weights
    y = numeric_response(label, values, table.rows)
    return proportions(y, weights) if spec.parsed.counts else (y, weights)


def _positions(
    name: str, labels: list[Any], codes: Array, levels: list[Any], unseen: Unseen
) -> Array:
    """Return the position among the fit's `levels` of each row's label, or NaN if it has none."""
    known = {to_key(level): i for i, level in enumerate(levels)}
    places = np.array([*(known.get(to_key(label), np.nan) for label in labels), np.nan])[codes]
    if unseen == "raise" and (stray := np.isnan(places) & (codes >= 0)).any():
        raise ValueError(
            f"{name} has the label {labels[codes[stray.argmax()]]!r}, which the fit did not see. "
            'Pass unseen="nan" to leave such rows out'
        )
    return places

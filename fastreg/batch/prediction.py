"""New rows for a batch: the same for every fit, each fit's own, or rows that have keys."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastreg_kernels.batch import job as j
from fastreg_kernels.batch.job import Job
from fastreg_kernels.batch.prediction import INFINITE_DESIGN, INFINITE_OFFSET, Fits, predict_rows
from fastreg_kernels.engine.layout import plan

from ..data.columns import Array, Columns, to_vector
from ..data.faults import raise_first_fault
from ..data.keys import key_list
from ..inference.prediction import default_weights, new_rows
from ..solvers.null_space import NullSpace, narrow_rounding
from ..support.frozen import quiet
from ..support.progress import Progress
from .axes import Axis, check_labels
from .lanes import bundle
from .problems import Problems, grouped, stacked, to_array, to_column
from .running import Fitter, Outputs, OutputSpec, Worker, run

if TYPE_CHECKING:
    from .design import DesignBatch
    from .fit import BatchFit


_NO_SPACE = NullSpace(*[np.zeros((1, 1, 1))] * 4)


class NewRows(NamedTuple):
    problems: Problems
    #: For each of these problems, which fit is its own, or -1 for none.
    owners: Array
    #: Of each column, where rows of a narrow dtype have been widened: see `narrow_rounding`.
    rounding: Array | None = None

    def spread(self, values: Array) -> Array:
        """From a value for each fit to one for each new row, end to end."""
        return np.repeat(np.append(values, np.nan)[self.owners], np.diff(self.problems.starts))


class _Predictor(Fitter):
    """Takes new rows through the batch's own means of reading and sharing problems."""

    names, group_values = (), 1 << 15

    def __init__(self, fits: Fits) -> None:
        self.fits = fits

    def worker(self, problems: Problems, job: Job) -> Worker:
        return lambda first, stop: predict_rows(job, first, stop, self.fits)


def linear_parts(fits: "DesignBatch", rows: NewRows, with_errors: bool) -> tuple[Array, Any]:
    """The linear predictor and perhaps its standard error, with the problems' rows end to end."""
    found = _run(fits, rows, _coefficients(fits), fits._covariance.roots if with_errors else None)
    for name, code in (("new", INFINITE_DESIGN), ("offset", INFINITE_OFFSET)):
        if (found.measures.status == code).any():
            raise ValueError(f"{name} has an infinite value")
    if not with_errors:
        return found.out[0, :, 0], None
    means, lengths = found.out[:, :, 0]
    return means, fits._covariance.errors(lengths, partial(_products, fits, rows))


def _products(fits: "DesignBatch", rows: NewRows, vectors: Array, matrices: Array) -> Array:
    """Return x·b and ‖x M‖ for each new row x, from each fit's vector b and matrix M."""
    rows = rows._replace(problems=rows.problems.without("offset"))
    return _run(fits, rows, vectors, matrices).out[:, :, 0]


def inestimable_rows(fits: "DesignBatch") -> Array:
    """Mark the batch's own rows of zero weight that their fits cannot predict, in y's shape."""
    problems = fits._rows()
    design = problems.with_parts({"new": problems.parts["X"]})
    rows = NewRows(design, np.arange(problems.count))
    means = _run(fits, rows, _coefficients(fits), None).out[0, :, 0]
    return problems.in_rows(np.isnan(means) & (problems.end_to_end("weights") == 0)) == 1


def _coefficients(fits: "DesignBatch") -> Array:
    """Return those that predictions are made from, with 0 for aliased columns."""
    coef = fits._fitted_coef
    return coef if fits.ok.all() else np.where(np.isnan(coef) & (fits.rank[..., None] > 0), 0, coef)


def _run(fits: "DesignBatch", rows: NewRows, coef: Array, roots: Array | None) -> Outputs:
    with_errors, owners = roots is not None, rows.owners.astype(np.int64)
    spaces, places = fits._null_spaces or (_NO_SPACE, None)
    rounding = rows.rounding
    if rounding is None:
        rounding = narrow_rounding(rows.problems.parts["new"])
    members = {
        "p": len(fits.names),
        "intercept": int(fits._fitter.intercept),
        "owners": owners,
        "coef": coef,
        "roots": roots if with_errors else coef,
        "spaces": np.full(len(owners), -1) if places is None else places[owners],
        "directions": spaces.directions,
        "allowance": spaces.allowance,
        "mixtures": spaces.directions.shape[-1],
        "probes": spaces.allowance.shape[-1],
        "rounding": rounding,
    }
    predictor = _Predictor(bundle(Fits, *(members[name] for name in Fits._fields)))
    with Progress(False, None, "") as bar:
        request = OutputSpec(j.ROWS, None, 1 + with_errors)
        return run(rows.problems.without("weights"), predictor, request, bar)


def _take(columns: Columns, rows: Array) -> Array:
    """A design with only an intercept has no columns."""
    return columns.take(rows) if columns.count else np.empty((len(rows), 0))


def keys_of(
    fits: "BatchFit", new: Any, by: Any, has_formula: bool, variables: Sequence[str] | None = None
) -> Any:
    """`by` or, by default after a formula, the names of the keys if `new` has those columns."""
    if by is not None and fits.keys is None:
        raise ValueError("by applies to grouped fits, but these are stacked")
    if by is None and has_formula and fits.keys is not None:
        from ..data.table import Table

        table = Table("new", new, variables)
        if all(name in table for name in fits._key_names):
            return list(fits._key_names)
    return by


def with_keys(fits: "BatchFit", parts: dict[str, Columns | None], by: Any, data: Any) -> NewRows:
    problems = grouped(parts, by, data)
    assert problems.groups
    if len(problems.groups.names) != len(fits._key_names):
        raise ValueError(
            f"by has {len(problems.groups.names)} keys for each row, but the fits had "
            f"{len(fits._key_names)}"
        )
    keys, known = problems.groups.keys, np.asarray(fits.keys)
    if keys.dtype == known.dtype and keys.dtype.kind in "iufmM":
        places = np.minimum(known.searchsorted(keys), len(known) - 1)
        return NewRows(problems, np.where(known[places] == keys, places, -1))
    return NewRows(problems, np.array([fits._places.get(key, -1) for key in key_list(keys)]))


def for_all(fits: "BatchFit", arrays: dict[str, Array | None]) -> NewRows:
    problems = stacked(arrays, fits.shape)
    if problems.shape != fits.shape:
        raise ValueError(
            f"new is a stack of shape {problems.shape}, but the fits have {fits.shape}"
        )
    return NewRows(problems, np.arange(problems.count))


def check_weights(weights: Any, interval: str | None) -> None:
    if weights is not None and interval != "prediction":
        raise ValueError('weights applies only to interval="prediction"')


def linear_rows(
    fits: "DesignBatch", new: Any, by: Any, offset: Any, weights: Any, interval: str | None
) -> NewRows:
    fitter, p = fits._fitter, len(fits.names)
    recipe = None if isinstance(fitter.columns, tuple) else fitter.columns
    has_formula = recipe is not None
    check_weights(weights, interval)
    by = keys_of(fits, new, by, has_formula, recipe.variables if recipe else None)
    if by is None and not has_formula:  # The offset may be stacked too.
        if fitter.has_offset and offset is None:
            raise ValueError("offset is needed for the new rows, because the fits had one")
        others = {"offset": (offset, "n"), "weights": (weights, "n")}
        stack, offset = to_column("offset", offset), None
        nested = isinstance(new, list | tuple) or getattr(new, "ndim", 0) > 2
        if nested and (x := to_array("new", new)).ndim > 2:
            check_labels({"new": (new, "np"), **others}, fits._axes)
            if x.shape[-1] != p - fitter.intercept:
                raise ValueError(
                    f"new has {x.shape[-1]} columns, but the fits have {p - fitter.intercept}"
                )
            return for_all(
                fits, {"new": x, "offset": stack, "weights": to_column("weights", weights)}
            )
    else:
        stack = None
    needs_offset = fitter.has_offset and stack is None
    layout = plan(1, p, 1, fitter.intercept, False, needs_offset, False, 0, 0)
    source = new_rows(layout, fitter.columns, new, offset, by)
    raise_first_fault((source.x, source.offset), nan_allowed=True)
    if by is None and not has_formula:
        check_labels(others, fits._axes | {"n": Axis("new", None, source.x.index)})
    if recipe:
        from ..data.table import Table
        from ..formula.intake import to_named

        if interval == "prediction" and weights is None:
            weights = default_weights(recipe.weights, source.x.table)
        weights = to_named("weights", weights, Table("new", source.x.table))
    if by is not None:
        precisions = None if weights is None else to_vector("weights", weights)
        parts = {"new": source.x, "offset": source.offset, "weights": precisions}
        return with_keys(fits, parts, by, source.x.table)
    every = slice(None)
    rows = for_all(
        fits,
        {
            "new": _take(source.x, np.arange(source.x.rows)),
            "offset": source.offset.take(every) if source.offset else stack,
            "weights": weights.take(every)
            if isinstance(weights, Columns)
            else to_column("weights", weights),
        },
    )
    return rows._replace(rounding=narrow_rounding(source.x))


def with_interval(
    fits: Any, rows: NewRows, means: Array, errors: Array | None, interval: str | None, level: float
) -> list[Array]:
    """The members of a `Prediction`, or just the first, from rows that lie end to end."""
    problems = rows.problems
    if (rows.owners < 0).any():
        means[np.repeat(rows.owners < 0, np.diff(problems.starts))] = np.nan
    if errors is None:
        return [problems.in_rows(means)]
    errors[np.isnan(means)], spread = np.nan, errors
    with quiet():
        if interval == "prediction":
            noise = rows.spread(fits._noise)
            if "weights" in problems.parts:
                precisions = problems.end_to_end("weights")
                raise_first_fault([Columns("weights", precisions)], nan_allowed=True)
                noise /= np.sqrt(precisions)
            spread = np.hypot(errors, noise)
        half = rows.spread(fits._multiples(level)) * spread
        return [problems.in_rows(part) for part in (means, errors, means - half, means + half)]

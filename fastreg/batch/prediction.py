"""New rows for a batch: the same for every fit, each fit's own, or rows that have keys."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastreg_kernels.batch import job as j
from fastreg_kernels.batch.job import Job
from fastreg_kernels.batch.prediction import INFINITE_DESIGN, INFINITE_OFFSET, Fits, predict_rows
from fastreg_kernels.engine.layout import plan

from ..data.columns import Array, Columns, as_table, to_vector
from ..data.faults import raise_first_fault
from ..progress import Progress
from ..results.frozen import quiet
from ..results.prediction import new_rows
from .lanes import bundle
from .problems import Problems, grouped, stacked, to_array, to_column
from .running import Fitter, Request, Worker, run

if TYPE_CHECKING:
    from .design import DesignBatch
    from .fit import BatchFit


class NewRows(NamedTuple):
    problems: Problems
    #: For each of these problems, which fit is its own, or -1 for none.
    owners: Array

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
    coef, p = fits.coef, len(fits.names)
    if not fits.ok.all():
        coef = np.where(np.isnan(coef) & (fits.rank[..., None] > 0), 0.0, coef)
    roots, owners = fits._roots if with_errors else coef, rows.owners.astype(np.int64)
    predictor = _Predictor(bundle(Fits, p, int(fits._fitter.intercept), owners, coef, roots))
    with Progress(False, None, "") as bar:
        request = Request(j.ROWS, None, 1 + with_errors)
        found = run(rows.problems.without("weights"), predictor, request, bar)
    for name, code in (("new", INFINITE_DESIGN), ("offset", INFINITE_OFFSET)):
        if (found.measures[j.STATUS] == code).any():
            raise ValueError(f"{name} has an infinite value")
    return found.out[0, :, 0], found.out[1, :, 0] if with_errors else None


def _take(columns: Columns, rows: Array) -> Array:
    """A design with only an intercept has no columns."""
    return columns.take(rows) if columns.count else np.empty((len(rows), 0))


def keys_of(fits: "BatchFit", new: Any, by: Any, has_formula: bool) -> Any:
    """`by` or, by default after a formula, the names of the keys if `new` has those columns."""
    if by is not None and fits.keys is None:
        raise ValueError("by applies to grouped fits, but these are stacked")
    if by is None and has_formula and fits.keys is not None:
        table = as_table("new", new)
        if set(fits._key_names) <= set(new if table is None else table.columns):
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
    if keys.dtype.kind in "mM" and known.dtype.kind == keys.dtype.kind:
        keys = keys.astype(known.dtype)
    if keys.dtype == known.dtype and keys.dtype.kind in "iufmM":
        places = np.minimum(known.searchsorted(keys), len(known) - 1)
        return NewRows(problems, np.where(known[places] == keys, places, -1))
    return NewRows(problems, np.array([fits._places.get(key, -1) for key in keys.tolist()]))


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
    has_formula = not isinstance(fitter.columns, tuple | None)
    check_weights(weights, interval)
    by = keys_of(fits, new, by, has_formula)
    if by is None and not has_formula:  # The offset may be stacked too.
        if fitter.has_offset and offset is None:
            raise ValueError("offset is needed for the new rows, because the fits had one")
        stack, offset = to_column("offset", offset), None
        if isinstance(new, np.ndarray | list | tuple) and (x := to_array("new", new)).ndim > 2:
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
    source = new_rows(layout, fitter.columns, new, offset)
    raise_first_fault((source.x, source.offset), nan_allowed=True)
    if has_formula:
        from ..data.table import Table
        from ..formula.intake import to_named

        weights = to_named("weights", weights, Table("new", new))
    if by is not None:
        precisions = None if weights is None else to_vector("weights", weights)
        parts = {"new": source.x, "offset": source.offset, "weights": precisions}
        return with_keys(fits, parts, by, source.x.table)
    every = slice(None)
    return for_all(
        fits,
        {
            "new": _take(source.x, np.arange(source.x.rows)),
            "offset": source.offset.take(every) if source.offset else stack,
            "weights": weights.take(every)
            if isinstance(weights, Columns)
            else to_column("weights", weights),
        },
    )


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

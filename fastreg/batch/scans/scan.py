"""The function `fr.batch.scan`."""

from types import SimpleNamespace
from typing import Any, Literal

import numpy as np

from ...data.columns import (
    Array,
    Columns,
    check_aligned,
    distinct_names,
    real_array,
    to_columns,
    to_vector,
)
from ...data.frames import axis_labels
from ...data.lazy import NeedsMemoryError, lazy_library, unwrapped
from ...data.outcomes import holds_labels, successes
from ...data.units import in_units_of, units_of
from ...models.warnings import warn_of_aliasing, warn_of_separation
from ...support.checks import check_choice, check_length
from ...support.progress import Progress
from ...support.types import ArrayLike
from ..measures import Measures, Status
from ..status import warn_of_all
from .matrix import Matrix
from .model import ScanModel, fit_null
from .result import ScanFit
from .running import Scanner


def scan(
    G: ArrayLike,
    y: ArrayLike,
    family: Literal["gaussian", "binomial", "poisson"] = "gaussian",
    *,
    covariates: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    missing_code: float | None = None,
    progress: bool | None = None,
) -> ScanFit:
    """Fit y on an intercept, the covariates and one column of G, for each column in turn.

    Each entry of the result is that column's in `fr.ols` or `fr.glm`: a full fit and a Wald test.

    Parameters
    ----------
    G : shape (n, m)
        Of any dtype and order. It may be a memory map, a Dask array, a sparse matrix or a table,
        and is read a few columns at a time.
    y, weights, offset : shape (n,)
        As for `fr.glm`. A row that lacks one of these or a covariate is left out of every fit.
    family : str
        "gaussian", "binomial" or "poisson", each with its canonical link.
    covariates : shape (n, k)
        The columns that every fit has besides the intercept.
    missing_code : number
        Like NaN, this value in G leaves its row out of that column's fit. Nothing is imputed.
    progress : bool
        Whether to show a bar. By default one appears after two seconds, if anyone can see it.

    A column that is constant or in the covariates' span is "rank deficient", and one that lets some
    rows be fitted perfectly is "separated". Both give NaN, and are counted in a warning.

    >>> import fastreg as fr
    >>> fr.batch.scan([[0, 1], [1, 0], [2, 0], [2, 1]], [1, 3, 5, 6]).coef.round(3)
    array([ 2.273, -0.5  ])
    """
    check_choice("family", family, ("gaussian", "binomial", "poisson"))
    lazy, matrix = _to_matrix(G, missing_code)
    given = matrix.columns
    if not (given.rows and given.count):
        raise ValueError(f"G is empty: it has {given.rows} rows and {given.count} columns")
    matrix.check_code()
    model = _to_model(given, family, y, covariates, weights, offset)
    with Progress(progress, given.count, "column") as bar:
        fit, null = fit_null(model)
        scanner = Scanner(null)
        if lazy is None:
            found = scanner.scan(matrix, bar)
        else:
            found = scanner.scan_lazily(lazy, missing_code, bar)
    codes, coef, se, n_obs, dropped, rank = found
    warn_of_aliasing(fit)
    if len(null.separated):
        warn_of_separation(fit, "The estimates for the columns of G are their finite limits")
    _warn(given, codes, dropped + fit._solution.dropped, null.basis is Status.SEPARATED)
    return ScanFit(
        family=family,
        coef=coef.copy(),
        se=se.copy(),
        n_obs=n_obs.astype(np.int64),
        df_resid=np.where(codes == Status.OK, n_obs - rank, 0).astype(np.int64),
        _codes=codes.astype(np.int8),
        _columns=given.names,
        _library=given.library or model.covariates.library or model.y.library,
    )


def _is_dask_array(value: Any) -> bool:
    return lazy_library(value) == "dask" and hasattr(unwrapped(value), "numblocks")


def _to_matrix(G: Any, code: float | None) -> tuple[Any, Matrix]:
    """Return None and G, or else G's Dask array and a stand-in with its shape, dtype and labels."""
    if not _is_dask_array(G):
        if lazy_library(G):
            raise NeedsMemoryError("G is a lazy table; collect it, or pass it as a Dask array")
        return None, Matrix(G, code)
    lazy = unwrapped(G)
    if np.isnan(lazy.shape).any():
        lazy = lazy.copy().compute_chunk_sizes()
    matrix = Matrix(np.broadcast_to(real_array("G", np.zeros((), lazy.dtype)), lazy.shape), code)
    matrix.columns.index, names, *_ = *(labels for _, labels in axis_labels(G)), None, None
    matrix.columns.names = None if names is None else distinct_names("G", names)
    return lazy if lazy.ndim == 2 else lazy[:, None], matrix


def _to_model(G: Columns, family: str, *arguments: Any) -> ScanModel:
    """Take in the shared arguments. Any that are Dask arrays are small enough to compute."""
    y, covariates, weights, offset = (x.compute() if _is_dask_array(x) else x for x in arguments)
    check_length("y", y)
    model = ScanModel(
        family,
        Columns.from_blocks("G", G.rows)
        if covariates is None
        else to_columns("covariates", covariates),
        successes(y) if family == "binomial" and holds_labels(y) else to_vector("y", y),
        None if weights is None else to_vector("weights", weights),
        None if offset is None else to_vector("offset", in_units_of(offset, units_of(y))),
    )
    check_aligned(G, model[1:])
    model.y.flat = True  # A table of one column is still one response, with no axis of its own.
    return model


def _warn(G: Columns, codes: Array, dropped: Array, null_is_separated: bool) -> None:
    """Give a batch's warnings."""
    measures, entries = Measures(G.count), G.rows * G.count
    measures.status[:], measures.n_dropped[:] = codes, dropped

    def describe(j: int) -> str:
        return f"column {G.names[j] if G.names else j!r}"

    fits: Any = SimpleNamespace(count=G.count, total=entries, given_rows=entries, describe=describe)
    cause = ", as the covariates alone separate y; fit them with fr.glm to see which"
    warn_of_all(fits, measures, {Status.SEPARATED: cause} if null_is_separated else {})

"""The nonparametric bootstrap (Efron, 1979): refitting any model to resamples of its rows."""

import math
from contextlib import nullcontext
from typing import Any

import numpy as np

from ..data.codes import renumber
from ..data.columns import Array, check_aligned
from ..data.labels import to_classes, to_groupings
from ..data.order import check_order
from ..inference.covariance.estimator import Draws
from ..inference.estimability import describe_columns
from ..models import refits
from ..models.base_fit import BaseFit
from ..models.fit import Fit
from ..models.toolkit.autoregression import AutoregressiveFit
from ..reports import tidying
from ..rows.base import Rows
from ..rows.repeated import are_repeated, copies
from ..rows.schedule import RESAMPLE_EACH
from ..solvers.refits import DEFICIENT, SEPARATED, RefitError
from ..solvers.solution import least_squares
from ..support.alerts import ConvergenceWarning, RankWarning, SeparationWarning, warn
from ..support.checks import to_at_least
from ..support.frozen import quiet
from ..support.jobs import even_cuts, run_jobs
from ..support.pool import threads
from ..support.progress import Progress
from ..support.types import KeysLike
from . import batched, whitened
from .result import OK, ONE_UNIT, Bootstrap, failures
from .scheme import Scheme

_MOST_SAMPLES = 1 << 31
_WARNINGS = {DEFICIENT: RankWarning, SEPARATED: SeparationWarning}


def bootstrap(
    fit: BaseFit,
    n_resamples: int = 1000,
    *,
    seed: int | np.random.Generator | np.random.SeedSequence | None = None,
    clusters: KeysLike | None = None,
    block: int | None = None,
    progress: bool | None = None,
) -> Bootstrap:
    """Fit the same model to resamples of its rows, drawn with replacement.

    Parameters
    ----------
    fit : the result of any model that is fitted to rows
        Rows that it left out are never drawn. A row keeps its weight and offset.
    seed : int or numpy.random.Generator
        A seed gives the same resamples for any number of threads, and more resamples begin with the
        same ones. By default a fresh one is taken, and recorded in the result.
    clusters : n labels, several sets of them, or names of columns after a formula
        Draw whole clusters. The default is the fit's own, if its `cov` is clustered.
    block : int
        Draw runs of this many consecutive rows, wrapping around the end. The default is the fit's
        lags + 1 if it has `cov="HAC"`. After "driscoll_kraay" it is runs of so many times, with all
        their rows. `block=1` draws single rows for any fit.
    progress : bool
        Whether to show a bar. By default one appears on a terminal after two seconds.

    Resamples that fail or lose rank give one warning, and have their reasons in `status`. The
    manual's page on the bootstrap says how the statistics treat them.

    >>> import fastreg as fr
    >>> fit = fr.ols(range(10), [1, 3, 4, 8, 9, 10, 14, 15, 16, 20])
    >>> boot = fr.bootstrap(fit, 500, seed=1)
    >>> boot.samples.shape, boot.conf_int()[1].round(1)
    ((500, 2), array([1.9, 2.2]))
    """
    if not isinstance(fit, BaseFit):
        raise TypeError(f"fit must be a single model's fit to rows, not a {type(fit).__name__}")
    total, seed = to_at_least("n_resamples", n_resamples, 1), _to_seed(seed)
    rows = fit._unchanged_rows()
    if fit._refit is None:
        raise TypeError(f"fit is a {type(fit).__name__}, which cannot be resampled")
    if fit.n_obs < 2:
        raise ValueError("fit has one row only, so every resample would be the same")
    if total * fit.coef.size > _MOST_SAMPLES:
        raise ValueError(f"n_resamples is too large: {total:,} need more than 16 GiB of memory")
    scheme = _to_scheme(fit, clusters, block, seed)
    with Progress(progress, total, "resample") as bar:
        samples, status = _resample(fit, rows, scheme, total, bar)
    samples[:, np.isnan(fit.coef)] = np.nan
    result = Bootstrap(
        coef=fit.coef,
        names=fit.names,
        samples=samples,
        status=status,
        seed=seed,
        _terms=tidying.terms(fit),
        _library=fit._library,
        _description=str(scheme),
        _method="basic" if isinstance(fit, AutoregressiveFit) else "percentile",
    )
    _warn(result, fit)
    return result


def _resample(
    fit: BaseFit, rows: Rows, scheme: Scheme, total: int, bar: Progress
) -> tuple[Array, Array]:
    """Return each resample's coefficients and status.

    Many are solved at a time where there is a quick way, and one by one where that is in doubt.
    """
    samples, status = np.full((total, *fit.coef.shape), np.nan), np.full(total, OK, object)
    values = rows.x.rows * fit.coef.size
    quick: whitened.Whitened | batched.Batched | None = None
    is_linear = fit._refit is refits.linear and not rows.absorbed  # whose effects must be refitted
    if isinstance(fit, Fit) and is_linear and whitened.is_worthwhile(rows, scheme.rows):
        quick, shared = whitened.Whitened(rows, fit._solution, scheme), scheme.rows > 500
    elif not rows.absorbed and batched.is_worthwhile(fit, rows, scheme.rows):
        quick, shared = batched.Batched(fit, rows, scheme), False  # A batch shares its own work.
    else:  # A model that is called in Python may not be safe to call from several threads.
        shared = values in RESAMPLE_EACH and getattr(fit, "compiled", True)

    # A small refit runs on the caller's thread and hears Ctrl-C itself, so a job may have several.
    size = quick.size if quick else 8 if values < RESAMPLE_EACH.start else 1

    def work(first: int, end: int) -> None:
        with quiet(), threads(1) if shared else nullcontext():
            left = np.arange(first, end)
            if quick:
                coef, trusted = quick.solve(first, end)
                samples[first:end], left = coef.reshape(-1, *fit.coef.shape), left[~trusted]
            for resample in left.tolist():
                samples[resample], status[resample] = _attempt(fit, scheme, resample)

    run_jobs(even_cuts(total, size), lambda: work, bar, shared)
    return samples, status


def _to_seed(seed: Any) -> int:
    """Return a whole number that reproduces the resamples."""
    if seed is None or isinstance(seed, np.random.Generator | np.random.SeedSequence):
        return int(np.random.default_rng(seed).integers(2**63))
    return to_at_least("seed", seed, 0)


def _to_scheme(fit: BaseFit, clusters: Any, block: Any, seed: int) -> Scheme:
    """Return what is to be drawn, from the arguments or else from the fit's covariance."""
    rows = fit._rows()
    rows.require_memory("bootstrap")
    used, groupings = fit._in_fit(), []
    if clusters is not None and block is not None:
        raise ValueError("give clusters or block, but not both")
    if clusters is not None:
        groupings = to_groupings(clusters, rows.x.table)
        check_aligned(rows.x, (rows.y, *groupings))
    elif block is None:
        units = (fit._sandwich and fit._sandwich.clusters) or fit.n_obs
        role, block = fit._draws or (fit._estimator.bootstrap(units) if fit._estimator else Draws())
        groupings = list(rows.roles[role]) if role else []
        if role and block > 1:
            places = to_classes(role, groupings[0].labels, are_times=True)[1]
            return Scheme(used, [places.vector()], block, seed)
    block = 1 if block is None else to_at_least("block", block, 1)
    if block > 1:
        check_order(rows.index, "a block bootstrap", either_way=True)
    # In the order of their first rows, clusters are drawn alike whatever the type of their labels.
    clusters = [renumber(way.codes, 0, int(way.codes.max()))[0] for way in groupings]
    return Scheme(used, clusters, block, seed, copies(rows, used) if are_repeated(rows) else None)


def _attempt(fit: BaseFit, scheme: Scheme, resample: int) -> tuple[Array | float, str]:
    """Return one resample's coefficients, with NaN for those that it lacks, and its status."""
    assert fit._refit is not None
    counts = scheme.counts(resample)
    try:
        if len(scheme.ways) > 1 and not counts.any():  # The ways may draw no row in common.
            raise RefitError(DEFICIENT)
        coef = fit._refit(fit, counts).reshape(fit.coef.shape)
    except RefitError as error:
        return np.nan, str(error)
    is_whole = all(map(math.isfinite, coef.ravel().tolist()))  # NumPy is slower on so few.
    if is_whole or not (lost := ~np.isfinite(coef) & np.isfinite(fit.coef)).any():
        return coef, OK
    if not isinstance(fit, Fit):  # A shrinkage fit has no aliased columns.
        return np.nan, DEFICIENT
    if fit._refit is not refits.linear:
        design = least_squares(refits.counted(fit, counts))
        if lost.shape[-1] != design.n_columns or (lost & design.kept).any():
            return np.nan, DEFICIENT  # The design does not explain the loss.
        coef = refits.identified(fit, coef, design)
    return coef, DEFICIENT


def _warn(result: Bootstrap, fit: BaseFit) -> None:
    """Count the resamples that failed, and name the coefficients that some of them lost."""
    if result.ok.all():
        return

    def describe(chosen: Array) -> str:
        columns = np.logical_or.reduce(chosen.reshape(-1, len(fit.names)))
        return describe_columns(fit.names, columns, fit._spec)

    failed, partial = result.status[~result._fitted], result._fitted & ~result.ok
    total, sentences, reason = f"{result.n_resamples:,} resamples", [], DEFICIENT
    if len(failed):
        reasons, counts = np.unique(failed, return_counts=True)
        reason = reasons[counts.argmax()]
        sentences.append(
            f"{len(failed):,} of {total} failed ({failures(failed)}) and are left out, so se and "
            "conf_int may be too narrow; see status"
        )
    lost = np.isnan(result.samples[partial]) & ~np.isnan(fit.coef) & ~result._unsupported
    if count := np.count_nonzero(lost.any(axis=tuple(range(1, lost.ndim)))):
        sentences.append(
            f"{count:,} of {total} are rank deficient, as when a level is not drawn. They are "
            f"left out only for {describe(lost)}, and count for the other coefficients"
        )
    if result._unsupported.any():
        sentences.append(f"se and conf_int are NaN for {describe(result._unsupported)}: {ONE_UNIT}")
    if sentences:
        warn(". ".join(sentences), _WARNINGS.get(reason, ConvergenceWarning))

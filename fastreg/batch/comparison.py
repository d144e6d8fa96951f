"""`fr.anova` for batches: the single fits' table for each problem, led by the keys."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ..data.columns import Array
from ..data.new_tables import make_table
from ..models.selection.submodels import significance
from ..models.selection.variance import anova_columns
from ..support import alerts
from ..support.checks import check_choice
from ..support.frozen import quiet
from ..support.progress import Progress
from ..support.types import Frame
from .fitters.curves import CurveFitter
from .fitters.joint import JointFitter
from .lazy import LazyBlock
from .problems import Problems

#: The problems whose single fits check that the models are nested.
_CHECKED = 3
#: Beyond this or its reciprocal, a sum of squares may have lost digits to the range of float64.
_EXTREME = 1e250
#: A curve's deviance may exceed a smaller model's by this share of the dispersion.
_SLACK = 1e-4


def anova(batches: Sequence[Any], kind: int, test: Any) -> Frame:
    """Return each problem's table of tests. One that any batch failed to fit has NaN.

    Nested batches are compared by their stored deviances, or by their covariances if those are
    not classic. Single fits serve for the terms of one batch, and for what that cannot settle.
    """
    last = batches[-1]
    _check_alike(batches)
    if any(isinstance(fits._fitter, JointFitter) for fits in batches):
        return make_table(_pooled(batches, test), last._library)
    fitted = np.logical_and.reduce([fits._measures.has_estimates for fits in batches])
    if not fitted.any():
        raise ValueError("anova needs a problem with estimates in every batch, but there is none")
    clean = np.logical_and.reduce([fits.ok.ravel() for fits in batches])
    # The single fits check everything else, such as the spans. The fullest problems show most.
    sample = np.lexsort([last.n_obs.ravel(), last.rank.ravel(), clean, fitted])[::-1][:_CHECKED]
    tables = _single_tables(batches, sample[fitted[sample]], kind, test)
    first = next(iter(tables.values()))
    terms = first["term"]
    columns = {name: np.full((len(fitted), len(terms)), np.nan) for name in list(first)[1:]}
    left = fitted if len(batches) == 1 else fitted & _compare(batches, test, columns, tables, clean)
    tables |= _single_tables(
        batches, np.setdiff1d(np.flatnonzero(left), list(tables)), kind, test, False
    )
    for name, values in columns.items():
        values[left | ~fitted] = np.nan
        for b, table in tables.items():
            if left[b] and np.array_equal(table["term"], terms):
                values[b] = table[name]
    flat = {name: values.ravel() for name, values in columns.items()}
    problems = np.arange(len(fitted)).repeat(len(terms))
    return last._table(problems, {"term": np.tile(terms.astype(object), len(fitted))} | flat)


@quiet()
def _pooled(batches: Sequence[Any], test: Any) -> dict[str, Array]:
    """Return the columns that compare batches of curves as wholes, as those with `shared` need.

    It is the extra-sum-of-squares test (Bates and Watts, 1988, section 3.10) over all the curves.
    """
    last, used = batches[-1], batches[0]._measures.has_estimates
    if len(batches) == 1:
        raise TypeError("fit is a curve, which has no terms to test; give a larger curve as well")
    for i, fits in enumerate(batches, 1):
        if not isinstance(fits._fitter, CurveFitter) or fits._fitter.options.is_robust:
            raise TypeError(f'fit {i} must be curves by least squares or "poisson", as another is')
        for option in "loss", "absolute_sigma":
            if getattr(fits._fitter.options, option) != getattr(batches[0]._fitter.options, option):
                raise ValueError(f"batches 1 and {i} are not nested: they differ in {option}")
        if (lacking := used != fits._measures.has_estimates).any():
            raise ValueError(
                f"anova needs the same curves in every batch, but only one of batches 1 and {i} "
                f"has estimates for {fits._rows().describe(lacking.argmax())}; leave that out"
            )
    if test is not None:
        check_choice("test", test, ("chisq",) if last._known_variance else ("f", "chisq"))
    change, left = ("deviance", "resid_deviance") if last._loss else ("sum_sq", "rss")
    member = "deviance" if last._loss else "rss"
    deviances = np.array([getattr(fits, member).ravel()[used].sum() for fits in batches])
    names, df_resid = map(np.array, zip(*map(_as_a_whole, batches), strict=True))
    df, changes = (-np.diff(own, prepend=np.nan) for own in (df_resid, deviances))
    dispersion = 1.0 if last._known_variance else deviances[-1] / df_resid[-1]
    if (df <= 0).any() or (changes < -_SLACK * dispersion - 1e-12 * deviances).any():
        raise ValueError(
            "the batches are not nested in that order, or a curve is at a local minimum: each "
            "must have more parameters than the one before, and fit no worse"
        )
    df_test = math.inf if last._known_variance or test == "chisq" else df_resid[-1]
    statistic, p_value = significance(changes.clip(0) / dispersion, df, df_test)
    return {
        "term": names,
        "df": df,
        change: changes.clip(0),
        "statistic": statistic,
        "p_value": p_value,
        "df_resid": df_resid,
        left: deviances,
    }


def _as_a_whole(fits: Any) -> tuple[str, int]:
    """Return what a table calls a batch of curves, and the degrees of freedom of all its rows."""
    if not isinstance(fits._fitter, JointFitter):
        return "separate", int(fits.df_resid.ravel()[fits._measures.has_estimates].sum())
    rows = np.max(fits._parameters + fits.df_resid) - fits._nuisance
    chosen = fits._fitter.numbers
    has_repeats = chosen is not None and np.unique(chosen).size < chosen.size
    if has_repeats or fits._total(fits.n_obs) != rows:
        raise ValueError("anova needs the whole of a joint fit, not a selection of its curves")
    shared = (fits.names[j] for j in fits._fitter.order[fits._fitter.own :])
    return f"shared {', '.join(shared)}", fits._fitter.df_resid


def _single_tables(
    batches: Sequence[Any], chosen: Array, kind: int, test: Any, strict: bool = True
) -> dict[int, dict[str, Array]]:
    """Return the columns of some problems' own tables, leaving out any that raise an error.

    If it is `strict` and they all do, the first error is raised.
    """
    tables, error = {}, None
    with Progress(None, len(chosen), "fit") as bar, alerts.withheld():
        for b in chosen.tolist():
            fits = [own._one(b) for own in batches]
            try:
                tables[b] = anova_columns(fits, kind, test)
            except ValueError as failure:
                error = error or failure
            bar.update(1)
    if error and strict and not tables:
        raise error
    return tables


def _check_alike(batches: Sequence[Any]) -> None:
    """Raise unless the batches have the same problems, with the same rows and given options."""
    for i, fits in enumerate(batches, 1):
        if not hasattr(fits, "_anova"):
            raise TypeError(
                f"fit {i} must be a batch, as another is, but is a {type(fits).__name__}"
            )
    for i, (small, large) in enumerate(pairwise(batches), 1):
        pair = f"batches {i} and {i + 1}"
        has_keys = small.keys is not None and large.keys is not None
        if small.shape != large.shape or (has_keys and small.keys.tolist() != large.keys.tolist()):
            raise ValueError(f"{pair} have different problems: their shapes or keys differ")
        both = small._measures.has_estimates & large._measures.has_estimates
        if (differ := both & (small.n_obs != large.n_obs).ravel()).any():
            raise ValueError(
                f"{pair} were fitted to different rows in {large._rows().describe(differ.argmax())}"
                "; if values are missing, drop the same rows from both"
            )
        if not all(_same(small._rows(), large._rows(), name) for name in ("y", "weights")):
            raise ValueError(f"{pair} were fitted to different rows, responses or weights")
        for name in "theta", "power":
            a, b = (own._fitter.varying.get(name) for own in (small, large))
            if (a is None) != (b is None) or (a is not None and (a != b)[both].any()):
                raise ValueError(f"{pair} are not nested: they differ in {name}")
    for i, fits in enumerate(batches, 1):
        if np.any(fits._fitter.varying.get("l2", 0.0)):
            raise ValueError(f"fit {i} has an l2 penalty, so its deviance gives no valid test")


def _same(first: Problems, second: Problems, name: str) -> bool:
    """Return whether two batches have the same values of a part. Dask arrays are not read."""
    if any(name not in own.parts or own.is_in_dask for own in (first, second)):
        return True  # The single fits will tell.
    blocks: list[Any] = [own.parts[name].array for own in (first, second)]
    a, b = (block.array if type(block) is LazyBlock else block for block in blocks)
    if first.groups is second.groups is None and a.__array_interface__ == b.__array_interface__:
        return True
    return np.array_equal(first.end_to_end(name), second.end_to_end(name), equal_nan=True)


@quiet()
def _compare(
    batches: Sequence[Any],
    test: Any,
    columns: dict[str, Array],
    tables: dict[int, dict[str, Array]],
    clean: Array,
) -> Array:
    """Fill the columns for nested batches, and mark the problems that need their single fits.

    `tables` are those of a few problems, and `clean` marks the problems that are ok throughout.
    """
    last, (df, change, statistic, p_value, df_resid, remainder) = batches[-1], columns.values()
    is_squares, is_classic = "rss" in columns, last._fitter.cov == "classic"

    def each(member: str) -> Array:
        return np.column_stack([getattr(fits, member).ravel() for fits in batches])

    remainder[:], df_resid[:] = each("rss" if is_squares else "deviance"), each("df_resid")
    df[:, 1:], rise = -np.diff(df_resid), np.diff(remainder)
    if getattr(getattr(last, "_family", None), "estimates_theta", False):
        rise = -2 * np.diff(each("loglik"))  # Deviances at different θ cannot be compared.
    change[:, 1:] = np.where(df[:, 1:] == 0, 0.0, np.maximum(-rise, 0))
    dispersion: Any = 1.0
    if not last._known_variance:
        dispersion = (last.sigma**2 if is_squares else last.dispersion).reshape(-1, 1)
    squares, df_test = change / dispersion, last.df_test.reshape(-1, 1)
    doubtful: Any = (df < 0).any(axis=1)
    if hasattr(last, "at_bound"):  # A curve may have stopped at a local minimum.
        doubtful |= ((rise > _SLACK * dispersion) | (df[:, 1:] == 0)).any(axis=1)
    for fits, values in zip(batches, remainder.T, strict=True):
        own = values[fits._alone]
        doubtful[fits._alone] |= ~((own > 1 / _EXTREME) & (own < _EXTREME))
    if not is_classic:
        squares[:, 1:] = np.column_stack(list(map(_wald, pairwise(batches))))
        df_test = each("df_test")
        doubtful |= ~clean | np.isnan(squares[:, 1:]).any(axis=1)
    is_chi_squared = last._known_variance or test == "chisq"
    statistic[:], p_value[:] = significance(squares, df, math.inf if is_chi_squared else df_test)
    if not is_classic:  # Columns of the same name may differ, as x1 does between two arrays.
        pairs = (
            (statistic[b], table["statistic"]) for b, table in tables.items() if not doubtful[b]
        )
        agree = [np.allclose(*pair, rtol=1e-6, atol=0, equal_nan=True) for pair in pairs]
        doubtful |= not (agree and all(agree))
    return doubtful


def _wald(pair: tuple[Any, Any]) -> Array:
    """Return Wald's χ² that the coefficients whose names the smaller batch lacks are zero."""
    small, large = pair
    rows = np.eye(len(large.names))[[name not in small.names for name in large.names]]
    return large._estimates.wald(rows)[0].ravel()

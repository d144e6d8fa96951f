"""A smaller batch, made of some of another's fits. Nothing is fitted again."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..data.columns import Array
from ..inference.covariance.factored import FactoredCovariance
from .problems import Problems

#: The members that are the same for any selection, and the arrays that are not by problem.
_COMMON = "names", "_key_names", "_group_keys", "_axes", "_coordinates", "_library", "_by_row"
_NOT_BY_PROBLEM = "keys", "_group_keys", "_numbers", "_alone", "_is_deficient"


def select(fits: Any, places: Array, labels: dict[str, Any]) -> Any:
    """Return the fits with these numbers, in the shape of `places` and with these `labels`.

    What has been computed for each problem is kept, so a compact batch serves too. The rows are
    picked only when something needs them.
    """
    for name in fits._OF_THE_WHOLE:
        getattr(fits, name)
    flat, own, count = places.ravel(), vars(fits), fits._numbers.size

    def take(values: Any) -> Any:
        if not np.ndim(values):
            return values
        rest = values.shape[len(fits.shape) :]
        return values.reshape(count, *rest)[flat].reshape(places.shape + rest)

    def renumbered(by_problem: dict[int, Any]) -> dict[int, Any]:
        kept = np.flatnonzero(np.isin(flat, list(by_problem))).tolist()
        return {b: by_problem[flat.item(b)] for b in kept}

    members = {name: own[name] for name in _COMMON if name in own} | labels
    for name in own.keys() - {*_NOT_BY_PROBLEM, *fits._PER_ROW}:
        if isinstance(own[name], np.ndarray):
            members[name] = take(own[name])
    members |= {
        "shape": places.shape,
        "_fitter": fits._fitter.select(flat),
        "_measures": fits._measures.select(flat),
        "_problems": fits._problems and partial(_select_rows, fits._problems, places),
    }
    if "_alone" in own:
        ranks = renumbered({b: i for i, b in enumerate(fits._alone.tolist())})
        members["_alone"], picks = np.array(list(ranks), np.intp), list(ranks.values())
        members["_alone_members"] = {k: v[picks] for k, v in fits._alone_members.items()}
    if fits._null_spaces:
        spaces, indexes = fits._null_spaces
        members["_null_spaces"] = spaces, indexes[flat]
    if "_covariances" in own:
        covariance, singles = fits._covariances
        members["_covariances"] = _select_covariance(covariance, take), renumbered(singles)
    if "_deficient_fits" in own:
        members["_deficient_fits"] = renumbered(fits._deficient_fits)
    smaller = object.__new__(type(fits))
    smaller.__setstate__(members)
    return smaller


def _select_rows(problems: Problems | Callable[[], Problems], places: Array) -> Problems:
    return (problems() if callable(problems) else problems).select(places)


def _select_covariance(whole: FactoredCovariance, take: Callable[[Any], Any]) -> FactoredCovariance:
    resting: Any = whole.unreplicated
    return whole._replace(
        **{
            name: take(getattr(whole, name))
            for name in ("root", "kept", "variance", "max_equations")
        },
        meat=whole.meat and [(weight, take(factor)) for weight, factor in whole.meat],
        unreplicated=resting and resting._make(map(take, resting)),
    )

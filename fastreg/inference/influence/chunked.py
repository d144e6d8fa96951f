"""Diagnostics of rows in chunks: each chunk's own `Influence`, with the whole fit's sums."""

import operator
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ...data.columns import Array
from ...rows.base import Rows
from ...rows.chunked.feed import Job
from ...rows.chunked.rows import ChunkedRows, either
from ...rows.chunked.scan import LoadedChunk
from ...support.frozen import lazy
from .measures import Influence, most_influential
from .refits import informed, reduce_with_refits

Make = Callable[[Rows], Influence]
#: The measures for which a reweighted fit needs no sum of its own residuals.
_WITHOUT_OWN_RSS = ("cooks_distance", "std_resid")


class _RefitNeededError(Exception):
    pass


def _check_known(source: Rows) -> None:
    if source.deletions and source.deletions.wanted:
        raise _RefitNeededError


def _with_sums(make: Make, sums: dict[str, Any], source: Rows) -> Influence:
    influence = make(source)
    influence.__dict__.update(sums)
    return influence


def _member(make: Make, name: str, source: Rows) -> Any:
    value = getattr(make(source), name)
    return value() if callable(value) else value


def _rows_first(make: Make, name: str, axis: int, source: Rows) -> Array:
    values = getattr(make(source), name)
    _check_known(source)
    return np.moveaxis(values, axis, 0)


def _try_all(make: Make, source: Rows) -> int:
    """`sigma_loo` is in doubt at every row where any measure is."""
    return make(source).sigma_loo.ndim


def _candidates(
    task: Callable[[LoadedChunk], Influence], k: int, piece: LoadedChunk
) -> dict[str, Array]:
    influence = task(piece)
    columns = influence._top(k)
    _check_known(influence._source)
    return columns | {"row": columns["row"] + piece.place.start}


def _keep_best(k: int, first: dict[str, Array], second: dict[str, Array]) -> dict[str, Array]:
    both = {name: np.concatenate([first[name], second[name]]) for name in first}
    picks = [np.empty(0, np.intp)]
    for response in np.unique(both["response"]):
        own = np.flatnonzero(both["response"] == response)
        own = own[np.argsort(both["row"][own])]
        picks.append(own[most_influential(both["cooks_distance"][own], both["leverage"][own], k)])
    return {name: column[np.concatenate(picks)] for name, column in both.items()}


def _gathered(name: str) -> Any:
    def measure(self: "ChunkedInfluence") -> Array:
        axis = int(not self._flat)
        make = self._plain if name in _WITHOUT_OWN_RSS else self._make
        task = partial(_rows_first, make, name, axis)
        return np.moveaxis(self._hopefully(lambda source: source.gather(task)), 0, axis)

    measure.__name__, measure.__doc__ = name, getattr(Influence, name).__doc__
    return lazy(measure)


class ChunkedInfluence(Influence):
    """Each measure takes a pass. Those of Dask data are lazy Dask arrays."""

    _source: ChunkedRows
    _plain: Make
    _one_step: bool

    def __init__(self, source: ChunkedRows, make: Make) -> None:
        """`make` gives the diagnostics of rows in memory."""
        like = make(source.head)
        super().__init__(source, like._covariance, like._flat)
        self.__dict__.update(_plain=make, _one_step=hasattr(type(like), "_own_rss"))

    @lazy
    def _make(self) -> Make:
        if not self._one_step:
            return self._plain
        rss = self._source.map_reduce(partial(_member, self._plain, "_own_rss"), operator.add)
        return partial(_with_sums, self._plain, {"_own_rss": rss})

    @lazy
    def _informed(self) -> ChunkedRows:
        if not self._one_step:
            self._with_refits(partial(_try_all, self._make), either)
        return informed(self._source, self._refits)

    def _hopefully(self, work: Callable[[ChunkedRows], Any]) -> Any:
        """Unless the result is lazy, look for rows to refit only when one turns up."""
        if not self._source.scan.feed.lazy:
            with suppress(_RefitNeededError):
                return work(informed(self._source, self._refits))
        return work(self._informed)

    def _with_refits(self, function: Callable[[Rows], Any], combine: Any) -> Any:
        return reduce_with_refits(self._source, self._solution, self._refits, function, combine)

    @lazy
    def leverage(self) -> Array:
        """The diagonal of the hat matrix."""
        return self._source.gather(partial(_member, self._plain, "leverage"))

    cooks_distance = _gathered("cooks_distance")
    std_resid = _gathered("std_resid")
    student_resid = _gathered("student_resid")
    sigma_loo = _gathered("sigma_loo")
    dffits = _gathered("dffits")
    covratio = _gathered("covratio")
    dfbetas = _gathered("dfbetas")

    def _top(self, k: int) -> dict[str, Array]:
        def best(source: ChunkedRows) -> dict[str, Array]:
            task = partial(_candidates, source.task(self._make), k)
            return source.scan.run([Job(task, partial(_keep_best, k))])[0]

        return self._hopefully(best)

    def _press(self) -> Array:
        return self._with_refits(partial(_member, self._make, "_press"), operator.add)

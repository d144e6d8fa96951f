"""Work on chunks that may need the fit without some row (see `results.deletion`).

A chunk cannot refit by itself. So it names the rows, they are refitted over all chunks, and the
work is done again. Few fits have any such row.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from ...rows.base import Rows
from ...rows.chunked.rows import ChunkedRows
from ...solvers.solution import Solution
from .deletion import Deletion, Deletions, refit_without


def _informed(known: dict[int, Deletion], source: Rows, start: int) -> Rows:
    own = copy.copy(source)  # The head serves many calls, which may be in several threads.
    own.deletions = Deletions(known, start)
    return own


def informed(source: ChunkedRows, known: dict[int, Deletion]) -> ChunkedRows:
    return source.viewed(partial(_informed, dict(known)))


def _attempt(function: Callable[[Rows], Any], source: Rows) -> tuple[Any, set[int]]:
    assert source.deletions is not None
    return function(source), source.deletions.wanted


def _combine(combine: Callable[[Any, Any], Any], first: Any, second: Any) -> tuple[Any, set[int]]:
    return combine(first[0], second[0]), first[1] | second[1]


def reduce_with_refits(
    source: ChunkedRows,
    solution: Solution,
    known: dict[int, Deletion],
    function: Callable[[Rows], Any],
    combine: Callable[[Any, Any], Any],
) -> Any:
    """As `source.reduce`. Any refits are added to `known`."""
    while True:
        steps = partial(_attempt, function), partial(_combine, combine)
        result, wanted = informed(source, known).map_reduce(*steps)
        if not wanted:
            return result
        known.update(refit_without(source, solution, sorted(wanted)))

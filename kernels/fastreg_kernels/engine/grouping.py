"""Sorting rows by group."""

from ..jit import Ints, kernel


@kernel
def sort_by_code(rows: int, codes: Ints, groups: int, starts: Ints, order: Ints) -> None:
    """A stable counting sort. `starts` has groups + 2 zeros; group g ends up at starts[g : g + 2].

    Rows whose code is negative are left out.
    """
    for i in range(rows):
        if codes[i] >= 0:
            starts[codes[i] + 2] += 1
    for g in range(groups):
        starts[g + 2] += starts[g + 1]
    for i in range(rows):
        if codes[i] >= 0:
            order[starts[codes[i] + 1]] = i
            starts[codes[i] + 1] += 1

"""Sorting rows by group."""

from ..jit import Ints, kernel


@kernel
def sort_by_code(rows: int, codes: Ints, low: int, groups: int, starts: Ints, order: Ints) -> None:
    """A stable counting sort. `starts` has groups + 2 zeros; group g ends up at starts[g : g + 2].

    A row's group is its code less `low`. Rows whose code is under `low` are left out.
    """
    for i in range(rows):
        if codes[i] >= low:
            starts[codes[i] - low + 2] += 1
    for g in range(groups):
        starts[g + 2] += starts[g + 1]
    for i in range(rows):
        if codes[i] >= low:
            end = starts + (codes[i] - low + 1)
            order[end[0]] = i
            end[0] += 1

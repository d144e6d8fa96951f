"""Sorting a few keys in place, for kernels, which cannot allocate."""

from typing import Any

from ..jit import Compiled, Floats, Ints, routine


def _shell_sort(name: str, kind: Any) -> Compiled:
    """Return Shell's (1959) sort for keys in a span of this kind."""

    def sort(count: int, keys: kind, order: Ints) -> None:
        """Put the keys in rising order, and move the entries of `order` with them."""
        gap = count
        while gap > 1:
            gap = (gap * 5 // 11) | 1 if gap > 4 else 1
            for i in range(gap, count):
                key, number, at = keys[i], order[i], i
                while at >= gap and keys[at - gap] > key:
                    keys[at], order[at], at = keys[at - gap], order[at - gap], at - gap
                keys[at], order[at] = key, number

    sort.__qualname__ = name
    return routine(sort)


sort_floats, sort_ints = _shell_sort("sort_floats", Floats), _shell_sort("sort_ints", Ints)

"""Keys with very many levels, as 32-bit codes from 1. A missing key has the code 0."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.absorbed.levels import code_words

from ..support.jobs import LONG_RUN, map_runs
from .codes import Labels, look_up, value_range
from .columns import Array

#: The rows that are hashed at a time.
_RUN = 1 << 14
#: Row numbers, like codes, have 32 bits.
MOST_ROWS = 2**31 - 1


class Key(NamedTuple):
    """One column of labels."""

    codes: Array
    #: What each code from 1 stands for. Some may have no rows.
    labels: Sequence[Any] | Array
    #: Whether that is the labels' order, as it is for a categorical. If not, they are to be sorted.
    is_ordered: bool

    @classmethod
    def of(cls, labels: Labels) -> "Key":
        """Return the key for the labels of a factor."""
        return cls(np.add(labels.codes, 1, dtype=np.int32), labels.levels, labels.declared)


def by_offset(values: Any) -> Key | None:
    """Return the key of whole numbers that lie close together, or None for any other column."""
    if type(values) is not np.ndarray or values.dtype.kind not in "iu" or values.ndim != 1:
        return None
    if not len(values):
        return None
    low, high = value_range(values)
    if high - low > min(2 * len(values), 2**30) + 1024:
        return None
    codes, zero = np.empty(len(values), np.int32), np.int32((low - 1 + 2**31) % 2**32 - 2**31)
    # Both wrap alike, and their difference fits.
    subtract = partial(np.subtract, dtype=np.int32, casting="unsafe")
    map_runs(len(values), lambda run: subtract(values[run], zero, codes[run]), LONG_RUN)
    kind = np.uint64 if high >= 2**63 else np.int64
    return Key(codes, np.arange(high - low + 1, dtype=kind) + kind(low), True)


def by_hashing(values: Any) -> Key | None:
    """Return the key of a vector of numbers, or None if it is something else or needs more care."""
    if type(values) is not np.ndarray or values.dtype.kind not in "iuf" or values.ndim != 1:
        return None
    kind, codes = np.dtype(f"{values.dtype.kind}8"), np.empty(len(values), np.int32)
    count = bits = 0
    slots = found = np.empty(0, np.int64)
    for start in range(0, len(values), _RUN):
        words = np.ascontiguousarray(values[start : start + _RUN], kind).view(np.int64)
        if 2 * (count + len(words)) > 1 << bits:
            bits = (4 * (count + len(words)) - 1).bit_length()
            slots, found = np.zeros(2 << bits, np.int64), np.resize(found, 1 << bits - 1)
            spare = np.empty(count, np.int32)
            code_words(count, found, slots, bits, found, 0, spare.ctypes.data)
        count = code_words(len(words), words, slots, bits, found, count, codes[start:].ctypes.data)
    labels = found[:count].view(kind).copy()
    if values.itemsize > 8 or np.isinf(labels).any() or np.count_nonzero(labels == 0) > 1:
        return None
    if not (is_known := labels == labels).all():
        codes = np.append(0, is_known.cumsum() * is_known).astype(np.int32)[codes]
    return Key(codes, labels[is_known], False)


class Levels(NamedTuple):
    """What the codes of a factor stand for, which may be combinations of several keys."""

    #: Each key's labels, and whether they are in order.
    labels: tuple[Any, ...]
    is_ordered: tuple[bool, ...]
    #: For each key, its own code in each of the factor's levels. The first is for the code 0.
    cells: Array

    def to_index(self) -> Any:
        """Return a pandas index of the levels, in the order of the codes from 1."""
        import pandas as pd

        keys, codes = list(map(_to_index, self.labels)), self.cells[:, 1:] - 1
        return keys[0][codes[0]] if len(keys) == 1 else pd.MultiIndex(keys, codes)

    def codes_of(self, keys: Sequence[Key]) -> Array:
        """Return the codes of other rows, with 0 for a level that is not one of these."""
        codes, levels = combine(keys)
        complete = np.flatnonzero(self.cells[:, 1:].all(axis=0))
        known, asked = (
            own._replace(labels=tuple(map(_without_booleans, own.labels))).to_index()
            for own in (self, levels)
        )
        places = np.append(complete + 1, 0)[known[complete].get_indexer(asked)]
        return np.append(0, places)[codes]

    def in_order(self, codes: Array) -> Array:
        """Return some codes in the order of their levels."""
        ranks = []
        for labels, is_ordered, cells in zip(*self, strict=True):
            try:
                order = np.arange(len(labels)) if is_ordered else _to_index(labels).argsort()
            except TypeError:  # Labels of several types have no order but that of their text.
                order = np.argsort([str(label) for label in labels])
            ranks.append(np.argsort(order)[cells[codes] - 1])
        return codes[np.lexsort(ranks[::-1])]

    def names(self, codes: Array) -> Array:
        """Return the labels of some codes. Those of combinations are text, as in "x:y"."""
        pairs = zip(self.labels, self.cells, strict=True)
        columns = [_to_index(labels)[cells[codes] - 1] for labels, cells in pairs]
        if len(columns) == 1:
            return columns[0].to_numpy()
        return np.array([":".join(map(str, row)) for row in zip(*columns, strict=True)], object)


def _to_index(labels: Any) -> Any:
    import pandas as pd

    index = pd.Index(labels, tupleize_cols=False)
    is_whole = index.dtype.kind == "f" and (abs(index) < 2**53).all() and (index % 1 == 0).all()
    return index.astype(np.int64) if is_whole else index  # as whole numbers with a gap are floats


def _without_booleans(labels: Any) -> Any:
    """Return Boolean labels as 0 and 1, which pandas would not match to them."""
    index = _to_index(labels)
    return index.astype(np.int64) if index.inferred_type == "boolean" else index


def combine(keys: Sequence[Key]) -> tuple[Array, Levels]:
    """Return the codes of the combinations of some keys, in order, and what they stand for."""
    codes, cells = keys[0].codes, np.arange(len(keys[0].labels) + 1)[None]
    for key in keys[1:]:
        width, size = len(key.labels) + 1, cells.shape[1] * (len(key.labels) + 1)
        is_small = size <= min(2 * len(codes), 2**30) + 1024
        pairs = np.multiply(codes, width, dtype=np.int32 if is_small else np.int64)
        pairs += key.codes
        if not (codes.min(initial=1) and key.codes.min(initial=1)):
            pairs[(codes == 0) | (key.codes == 0)] = 0
        if is_small:
            codes, distinct = pairs, np.arange(size)
        else:
            hashed = by_hashing(np.append(0, pairs))
            assert hashed
            distinct, ranks = np.unique(hashed.labels, return_inverse=True)
            look_up(np.append(ranks, 0), codes := hashed.codes[1:], codes, 1)
        cells = np.vstack([cells[:, distinct // width], distinct % width])
    return codes, Levels(tuple(k.labels for k in keys), tuple(k.is_ordered for k in keys), cells)

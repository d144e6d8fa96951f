"""Products with XᵀWX, for a design that is held by columns of which most are sparse."""

from typing import NamedTuple

from ..engine.sweep import clear
from ..engine.vectors import add_multiple, inner
from ..jit import Floats, Ints, kernel
from ..sparse.entries import entry_code
from .products import ChosenVectors


class SparseColumns(NamedTuple):
    """Compressed columns. If they are in order of length, the CPU foresees where each one ends."""

    number: int
    pointers: Ints
    #: The address of each entry's row, as int32.
    rows: int
    values: Floats


@kernel
def gram_times(
    rows: int,
    dense: ChosenVectors,
    sparse: SparseColumns,
    places: Ints,
    weights: Floats,
    b: Floats,
    wanted: Floats,
    eta: Floats,
    out: Floats,
) -> None:
    """Write XᵀWXb wherever `wanted` is not 0. `eta` is scratch, with a float for each row.

    `places` has the place in b of each dense column, and then of each sparse one.
    """
    clear(eta, rows)
    for j in range(dense.number):
        add_multiple(rows, eta, b[places[j]], dense.data + dense.picks[j] * dense.stride)
    for j in range(sparse.number):
        slope = b[places[dense.number + j]]
        if slope:
            for e in range(sparse.pointers[j], sparse.pointers[j + 1]):
                eta[entry_code(sparse.rows, e)] += slope * sparse.values[e]
    for i in range(rows):
        eta[i] *= weights[i]
    for j in range(dense.number):
        out[places[j]] = inner(rows, eta, dense.data + dense.picks[j] * dense.stride)
    for j in range(sparse.number):
        place, total = places[dense.number + j], 0.0
        if wanted[place]:
            for e in range(sparse.pointers[j], sparse.pointers[j + 1]):
                total += eta[entry_code(sparse.rows, e)] * sparse.values[e]
        out[place] = total

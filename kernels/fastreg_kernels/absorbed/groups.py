"""Products with the Schur complement that is left once the largest term has been eliminated.

With D₁ the columns of that term and D₂ those of the others, S = D₂ᵀW(I − P₁)D₂, where P₁ projects
on D₁. The rows are sorted by D₁'s level, so that P₁ acts on one *group* of them at a time. Vectors
come side by side, in a multiple of four *lanes*.
"""

from collections.abc import Iterable
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from ..engine.layout import PANEL
from ..jit import Compiled, Floats, Ints, kernel, traced
from ..jit.simd import Operand, Value, Variables, fma, loop, when, where, zeros
from ..sparse.entries import entry_code

# The fields of these kernels' records: spans to compiled code, and arrays to their callers.
if TYPE_CHECKING:
    FloatField: TypeAlias = Any
    IntField: TypeAlias = Any
else:
    FloatField, IntField = Floats, Ints

# What `project` does. START and FINISH take `means`, the solution for D₁ alone.
#: Add S x to `out`.
PRODUCT = 0
#: Add D₂ᵀW D₁·means to `out`. x must be zero.
START = 1
#: Take the projection of D₂ x from the means.
FINISH = 2


class SortedEffects(NamedTuple):
    """The effects' design, with its rows sorted by the largest term's level."""

    #: Group g has the rows from starts[g] to starts[g + 1].
    starts: IntField
    levels: int
    rows: int
    #: The address of each row's column in each of the other terms' `width` parts, as int32.
    entries: int
    width: int
    #: The parts of the largest term, which are orthogonal within each group.
    depth: int
    #: One over the weighted sum of squares of each of those parts in each group, or 0.
    inverse_mass: FloatField
    #: Each row's weight, unless that is 1 and there are no slopes.
    weights: FloatField
    #: If there are slopes, the rows' values in the other parts and then in the largest term's.
    values: FloatField
    is_weighted: bool
    has_slopes: bool


def _projector(width: int, depth: int, is_weighted: bool, has_slopes: bool, size: int) -> Compiled:
    """Return the kernel for that many other parts and parts of the largest term, where 0 is any.

    It takes `size` lanes at a time. The first part of each kind must be intercepts.
    """

    def project(
        groups: SortedEffects,
        first: int,
        end: int,
        task: int,
        lanes: int,
        x: Floats,
        means: Floats,
        out: Floats,
        work: Floats,
    ) -> None:
        def parts() -> Iterable[Operand]:
            return range(width) if width else loop(0, groups.width)

        def entry(i: Value, f: Operand) -> Value:
            return entry_code(groups.entries, i * (width or groups.width) + f) * lanes + j

        def own_parts() -> Iterable[Operand]:
            return range(depth) if depth else loop(0, groups.depth)

        def scaled(value: Value, i: Value, f: Operand, first: Operand = 0) -> Value:
            is_one = not has_slopes or (isinstance(f, int) and not f)
            return value if is_one else value * groups.values[(first + f) * groups.rows + i]

        def weighted(value: Value, i: Value) -> Value:
            return value * groups.weights[i] if is_weighted else value

        def row_sum(i: Value) -> Value:
            if width == 1:
                return x.load(entry(i, 0), size)
            found = zeros(1, size)
            for f in parts():
                found[0] += scaled(x.load(entry(i, f), size), i, f)
            return found[0]

        for g in loop(first, end):
            start, stop = groups.starts[g], groups.starts[g + 1]
            for j in loop(0, lanes, size):
                for a in own_parts():
                    sums, place = zeros(1, size), g + a * groups.levels
                    for i in loop(start, where(task == START, start, stop)):
                        sums[0] += weighted(scaled(row_sum(i), i, a, groups.width), i)
                    sums[0] *= groups.inverse_mass[place]
                    with when(task != PRODUCT):
                        sums[0] -= means.load(place * lanes + j, size)
                    with when(task == FINISH):
                        means.store(place * lanes + j, -sums[0])
                    if depth != 1:
                        work.store(size * a, sums[0])
                for i in loop(start, where(task == FINISH, start, stop)):
                    rest = Variables([row_sum(i) - sums[0] if depth == 1 else row_sum(i)])
                    for a in () if depth == 1 else own_parts():
                        rest[0] -= scaled(work.load(size * a, size), i, a, groups.width)
                    share = weighted(rest[0], i)
                    for f in parts():
                        at = entry(i, f)
                        out.store(at, out.load(at, size) + scaled(share, i, f))

    project.__qualname__ = f"project_{width}_{depth}_{is_weighted:d}_{has_slopes:d}_{size}"
    return kernel(traced(project))


#: By the arguments of `_projector`.
PROJECTORS = {
    key: _projector(*key)
    for key in [
        (0, 0, True, True, PANEL),
        *product((1, 2, 3), [2], (False, True), [True], [PANEL]),
        *product((2, 3), [1], (False, True), [True], [PANEL]),
        *product(range(4), [1], (False, True), [False], (PANEL, 2 * PANEL)),
    ]
}


@kernel
@traced
def combine(rows: int, lanes: int, a: Floats, x: Floats, b: Floats, y: Floats) -> None:
    """Replace y by a·x + b·y, where a and b have a number for each lane."""
    for i in loop(0, rows * lanes, lanes):
        for j in loop(0, lanes, PANEL):
            kept = b.load(j, PANEL) * y.load(i + j, PANEL)
            y.store(i + j, fma(a.load(j, PANEL), x.load(i + j, PANEL), kept))


@kernel
@traced
def inner_products(rows: int, lanes: int, x: Floats, y: Floats, out: Floats) -> None:
    """Write x·y for each lane."""
    for j in loop(0, lanes, PANEL):
        sums = zeros(1, PANEL)
        for i in loop(j, rows * lanes, lanes):
            sums[0] += x.load(i, PANEL) * y.load(i, PANEL)
        out.store(j, sums[0])


@kernel
@traced
def scale_rows(rows: int, lanes: int, factors: Floats, x: Floats, out: Floats) -> None:
    """Write each row of x times its factor, or zeros where that is 0."""
    for i in loop(0, rows):
        for j in loop(i * lanes, (i + 1) * lanes, PANEL):
            out.store(j, where(factors[i] == 0.0, 0.0, x.load(j, PANEL) * factors[i]))


@kernel
@traced
def add_entries(
    count: int, rows: Ints, columns: Ints, values: Floats, lanes: int, x: Floats, out: Floats
) -> None:
    """Add each entry of a sparse matrix times x to `out`, in turn.

    If `out` is x, and the entries are those of I − L in order, this solves a triangular system.
    """
    for t in loop(0, count):
        source, target = x + columns[t] * lanes, out + rows[t] * lanes
        for j in loop(0, lanes, PANEL):
            target.store(j, fma(source.load(j, PANEL), values[t], target.load(j, PANEL)))

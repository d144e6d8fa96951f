"""An exact solver for quadratics with bounds and absolute-value penalties.

It is the active-set method of Lawson and Hanson (1974), with zero as one more breakpoint of each
penalised coefficient, as in Osborne, Presnell and Turlach (2000). The *free* coefficients are those
at no breakpoint. They move to their minimum, or until one reaches a breakpoint and is held there.
Then the held ones that break the optimality conditions are freed. The triangular factor T of the
free columns is updated at each change, so correlation does not slow the method.

Every tolerance is relative to the columns' lengths, and so the units do not matter.
"""

import math
from typing import NamedTuple

from ..engine.sweep import clear
from ..engine.team import CANCELLED, peek
from ..engine.vectors import add_multiple, as_ints, copy, inner
from ..jit import Floats, Ints, kernel, routine, traced
from ..jit.simd import fma, loop
from ..jit.target import WIDTH
from .columns import multiply
from .products import ChosenVectors, combine

#: A workspace starts with the number of columns in T, which the caller sets to 0 for each new
#: matrix or `l2`, and the least share of a column's square that a pivot of T has kept.
FREE, LEAST_PIVOT = range(2)
#: The relative rounding in a gradient.
_ROUNDING = 4e-15
#: A gradient must pass its penalty by this share, so that a tie leaves an exact zero.
_TIE = 1e-11
#: The share of a column's square in a Gram matrix that may be only rounding.
_DEPENDENT = 1e-14


class Quadratic(NamedTuple):
    """The problem of minimising a function of b within lower ≤ b ≤ upper.

    If `rows` is 0, `matrix` is a symmetric H, and the function is

        ½ bᵀHb − linear·b + Σ (l1 |b| + ½ l2 b²)

    Otherwise it is ‖Ab − z‖², and `matrix` has that many rows of [A, z], which are overwritten.
    That form has no penalties, so `l1` must be zeros, and it does not square the condition number.
    It is quickest if A is triangular. Columns enter singly, by their gradients times `linear`.
    """

    size: int
    rows: int
    matrix: Floats
    linear: Floats
    l1: Floats
    l2: Floats
    lower: Floats
    upper: Floats
    #: A dependent column keeps under this share of its length in A, or of its square in H.
    tolerance: float


class _Work(NamedTuple):
    """The parts of a workspace. Those before `order` follow the coefficients, and the rest T."""

    header: Floats
    origin: Floats  # the point at which `linear` is minus the gradient
    descent: Floats  # minus the gradient, without the penalties
    lengths: Floats
    side: Floats  # the sign of a free coefficient, and 0 for a held one
    excess: Floats  # the rate at which freeing a coefficient would gain, signed as its move
    order: Ints  # the free coefficients
    counting: Ints  # 0, 1, 2, ...
    effects: Floats  # T times the step to the free coefficients' minimum
    step: Floats
    t: Floats  # in rows of `_pitch` floats


def work_size(size: int) -> int:
    """Return the floats in a workspace for so many coefficients."""
    return 2 + size * (9 + (size | 8))


@routine
def _pitch(q: Quadratic) -> int:
    return q.size | 8  # so that the rows fall into different cache sets


@routine
@traced
def rotate(count: int, x: Floats, y: Floats, cos: float, sin: float) -> None:
    """Apply a Givens rotation to two vectors."""
    for i in loop(0, count & -WIDTH, WIDTH):
        a, b = x.load(i), y.load(i)
        x.store(i, fma(a, cos, b * sin))
        y.store(i, fma(b, cos, -a * sin))
    for i in loop(count & -WIDTH, count):
        x[i], y[i] = fma(x[i], cos, y[i] * sin), fma(y[i], cos, -x[i] * sin)


@routine
def _remove(q: Quadratic, w: _Work, place: int) -> None:
    """Hold the coefficient at a place in T, and make T triangular again without its column."""
    last, pitch, width = int(w.header[FREE]) - 1, _pitch(q), q.size + 1
    w.header[FREE], w.side[w.order[place]] = last, 0.0
    for a in range(last + 1):
        row = w.t + (a * pitch + max(place, a - 1))
        copy(last - max(place, a - 1), row, row + 1)
    for a in range(place, last):
        w.order[a] = w.order[a + 1]
        row = w.t + (a * pitch + a)
        length = math.sqrt(row[0] * row[0] + row[pitch] * row[pitch])
        cos, sin = row[0] / length, row[pitch] / length
        rotate(last - a, row, row + pitch, cos, sin)
        rotate(1, w.effects + a, w.effects + (a + 1), cos, sin)
        if q.rows:
            rotate(width, q.matrix + a * width, q.matrix + (a + 1) * width, cos, sin)


@routine
def _solve_transposed(q: Quadratic, w: _Work, x: Floats) -> None:
    """Replace x by T⁻ᵀx."""
    count, pitch = int(w.header[FREE]), _pitch(q)
    for a in range(count):
        row = w.t + (a * pitch + a)
        x[a] /= row[0]
        add_multiple(count - a - 1, x + (a + 1), -x[a], row + 1)


@routine
def _pivot(w: _Work, j: int, square: float) -> float:
    """Return the root of what is left of a column's square, but not less than its rounding.

    The step that frees a dependent column is then so long that it ends at another's breakpoint.
    """
    share = max(square / w.lengths[j] / w.lengths[j], _DEPENDENT)
    w.header[LEAST_PIVOT] = min(w.header[LEAST_PIVOT], share)
    return math.sqrt(share) * w.lengths[j]


@routine
def _free(q: Quadratic, w: _Work, j: int, side: float, may_depend: bool) -> bool:
    """Add a column to T, and return whether it is independent. If not, it may be left out."""
    count, pitch, column, width = int(w.header[FREE]), _pitch(q), w.step, q.size + 1
    if q.rows:
        top = q.matrix + count * width
        for i in range(count + 1, q.rows):
            row = q.matrix + i * width
            if row[j]:
                length = math.hypot(top[j], row[j])
                rotate(width, top, row, top[j] / length, row[j] / length)
                row[j] = 0.0
        if count == q.rows or not abs(top[j]) > q.tolerance * w.lengths[j]:
            return False
        for a in range(count + 1):
            column[a] = q.matrix[a * width + j]
        w.effects[count], independent = top[q.size], True
    else:
        for a in range(count):
            column[a] = q.matrix[j * q.size + w.order[a]]
        _solve_transposed(q, w, column)
        whole = w.lengths[j] * w.lengths[j]
        square = whole - inner(count, column, column)
        independent = square > q.tolerance * whole
        if not (independent or may_depend):
            return False
        column[count] = _pivot(w, j, square)
        w.effects[count] = (w.excess[j] - inner(count, column, w.effects)) / column[count]
    for a in range(count + 1):
        w.t[a * pitch + count] = column[a]
    w.header[FREE], w.order[count], w.side[j] = count + 1, j, side
    return independent


@routine
def _factorise(q: Quadratic, w: _Work, count: int) -> None:
    """Make T for the first columns in `order` by Cholesky's method, four rows at a time."""
    pitch = _pitch(q)
    w.header[FREE], w.header[LEAST_PIVOT] = count, 1.0
    for top in range(0, count, 4):
        end = min(top + 4, count)
        for a in range(top, end):
            w.counting[a], given = a, q.matrix + w.order[a] * q.size
            for c in range(top, count):
                w.t[a * pitch + c] = given[w.order[c]]
            w.t[a * pitch + a] += q.l2[w.order[a]]
        above, corner = ChosenVectors(w.t + top, pitch, w.counting, top), w.t + (top * pitch + top)
        combine(count - top, above, w.t + top, pitch, 1, -1.0, end - top, corner, pitch)
        for a in range(top, end):
            row = w.t + (a * pitch + a)
            for earlier in range(top, a):
                other = w.t + (earlier * pitch + a)
                add_multiple(count - a, row, -other[0], other)
            row[0] = _pivot(w, w.order[a], row[0])
            multiply(count - a - 1, row + 1, 1 / row[0])


@routine
def _is_inside(q: Quadratic, b: Floats, j: int) -> bool:
    return (q.lower[j] < b[j]) & (b[j] < q.upper[j]) & (b[j] != 0.0)


@routine
def _start(q: Quadratic, w: _Work, b: Floats) -> None:
    """Bring b within its bounds, and make T that of the coefficients at no breakpoint."""
    count, changes, inside, width = 0 if q.rows else int(w.header[FREE]), 0, 0, q.size + 1
    for j in range(q.size):
        square = 0.0 if q.rows else q.matrix[j * q.size + j] + q.l2[j]
        for i in range(q.rows):
            square += q.matrix[i * width + j] * q.matrix[i * width + j]
        w.lengths[j], w.excess[j] = math.sqrt(square), 0.0
        b[j] = min(max(b[j] if square > 0 else 0.0, q.lower[j]), q.upper[j])
        w.side[j] = w.side[j] if count else 0.0
        changes += _is_inside(q, b, j) != (w.side[j] != 0.0)
    if not q.rows and (not count or changes > 2 + count // 16):
        for j in range(q.size):
            w.side[j] = 0.0
            if _is_inside(q, b, j):
                w.order[inside], w.side[j] = j, math.copysign(1.0, b[j])
                inside += 1
        _factorise(q, w, inside)
        return
    w.header[FREE] = count
    for i in range(q.rows):  # The last column holds the residuals from here on.
        q.matrix[i * width + q.size] -= inner(q.size, q.matrix + i * width, b)
    for place in range(count - 1, -1, -1):
        if not _is_inside(q, b, w.order[place]):
            _remove(q, w, place)
    for j in range(q.size):
        if w.side[j]:
            w.side[j] = math.copysign(1.0, b[j])
        elif _is_inside(q, b, j):
            _free(q, w, j, math.copysign(1.0, b[j]), True)


@routine
def _end(q: Quadratic, w: _Work, j: int, direction: float) -> float:
    """Return the first breakpoint that a free coefficient would meet."""
    meets_zero = (q.l1[j] > 0) & (w.side[j] * direction < 0)
    if direction > 0:
        return min(q.upper[j], 0.0) if meets_zero else q.upper[j]
    return max(q.lower[j], 0.0) if meets_zero else q.lower[j]


@routine
def _descend(q: Quadratic, w: _Work, b: Floats) -> bool:
    """Move to the free coefficients' minimum, holding each that meets a breakpoint on the way.

    Returns whether b has changed.
    """
    pitch, moved = _pitch(q), False
    while True:
        count, share, blocking = int(w.header[FREE]), 1.0, -1
        for a in range(count - 1, -1, -1):
            row, j = w.t + (a * pitch + a), w.order[a]
            w.step[a] = (w.effects[a] - inner(count - a - 1, row + 1, w.step + (a + 1))) / row[0]
            room = (_end(q, w, j, w.step[a]) - b[j]) / w.step[a]
            if (room < share) & (w.step[a] != 0.0):
                share, blocking = room, a
        for a in range(count):
            j = w.order[a]
            end, value = _end(q, w, j, w.step[a]), b[j] + share * w.step[a]
            if (a == blocking) | ((value - end) * w.step[a] > 0):
                value = end
            moved |= value != b[j]
            b[j] = value
            w.effects[a] *= 1 - share
            if q.rows:
                q.matrix[a * (q.size + 1) + q.size] = w.effects[a]
        if blocking < 0:
            return moved
        _remove(q, w, blocking)


@routine
def _find_descent(q: Quadratic, w: _Work, b: Floats) -> float:
    """Fill `descent`, and return a length that its rounding goes with."""
    size = 0.0
    if q.rows:  # At the free coefficients' minimum, the rows of T have no residual.
        clear(w.descent, q.size)
        for i in range(int(w.header[FREE]), q.rows):
            row = q.matrix + i * (q.size + 1)
            add_multiple(q.size, w.descent, row[q.size], row)
            size += row[q.size] * row[q.size]
        return math.sqrt(size)
    copy(q.size, w.descent, q.linear)
    for j in range(q.size):
        if b[j] != w.origin[j]:
            add_multiple(q.size, w.descent, w.origin[j] - b[j], q.matrix + j * q.size)
        size += max(abs(b[j]), abs(w.origin[j])) * w.lengths[j]
    return size


@routine
def _find_worst(q: Quadratic, w: _Work, b: Floats, size: float) -> int:
    """Fill `excess`, and return the held coefficient that has the most for its length, or −1."""
    worst, most = -1, -2.0
    for j in range(q.size):
        pull = w.descent[j] if q.rows else w.descent[j] - q.l2[j] * b[j]
        side = math.copysign(1.0, b[j] if b[j] else pull)
        excess = pull - side * q.l1[j]
        blocked = (b[j] >= q.upper[j]) if excess > 0 else (b[j] <= q.lower[j])
        blocked |= (b[j] == 0.0) & (excess * side < 0) | (w.side[j] != 0.0) | (w.lengths[j] == 0.0)
        if blocked or not abs(excess) > _ROUNDING * size * w.lengths[j] + _TIE * q.l1[j]:
            excess = 0.0
        w.excess[j] = excess
        rate = abs(excess) / w.lengths[j]
        if q.rows:  # What may be only rounding comes last.
            rate = abs(excess) * q.linear[j] if rate > 1e-7 * size else rate / size - 1
        if (excess != 0.0) & (rate > most):
            worst, most = j, rate
    return worst


@routine
def _free_worst(q: Quadratic, w: _Work, b: Floats, worst: int) -> None:
    """Free that coefficient, and some that are nearly as bad. At least one will move."""
    least, room = 0.3 * abs(w.excess[worst]) / w.lengths[worst], 4 + int(w.header[FREE]) // 8
    for turn in range(q.size):
        j = worst + turn - (q.size if worst + turn >= q.size else 0)
        if room and abs(w.excess[j]) > least * w.lengths[j]:
            side = math.copysign(1.0, b[j] if b[j] else w.excess[j])
            if _free(q, w, j, side, turn == 0):
                room = 0 if q.rows else room - 1
            elif w.side[j]:
                return


@routine
def _minimise(q: Quadratic, origin: Floats, b: Floats, work: Floats, team: Ints) -> bool:
    """Do as `minimise` does, with b − origin for b in the terms that are not penalties.

    A small step then keeps its digits. After its header, `work` is left with the `descent`.
    """
    n, lists = q.size, work + 2
    w = _Work(
        work, origin, lists, lists + n, lists + 2 * n, lists + 3 * n, as_ints(lists + 4 * n),
        as_ints(lists + 5 * n), lists + 6 * n, lists + 7 * n, lists + 9 * n,
    )  # fmt: skip
    _start(q, w, b)
    size = _find_descent(q, w, b)
    exact = _ROUNDING * size if q.rows else -1.0
    if not q.rows:
        for a in range(int(work[FREE])):
            j = w.order[a]
            w.effects[a] = w.descent[j] - q.l2[j] * b[j] - w.side[j] * q.l1[j]
        _solve_transposed(q, w, w.effects)
    _descend(q, w, b)
    for _ in range(100 + 10 * n):
        size = _find_descent(q, w, b)
        worst = _find_worst(q, w, b, size)
        if worst < 0 or size <= exact:
            return True
        if peek(team, CANCELLED):
            break
        _free_worst(q, w, b, worst)
        if not _descend(q, w, b):  # The excess was only rounding.
            return True
    return False


@kernel
def minimise(q: Quadratic, b: Floats, work: Floats, team: Ints) -> bool:
    """Move b from any start to the minimum, and return whether it got there.

    A coefficient on a bound or at zero is exactly there. One that the minimum does not determine
    stays as it was. `work` has `work_size` floats, and keeps T for the next call. Python can stop
    the search by cancelling the `team`.
    """
    origin = work + (2 + 8 * q.size)
    clear(origin, q.size)
    return _minimise(q, origin, b, work, team)


@kernel
def minimise_each(
    size: int, count: int, sets: Ints, alphas: Floats, hessians: Floats, penalties: Floats,
    about: Floats, scores: Floats, coef: Floats, chained: bool, work: Floats, work_size: int,
    scratch: Floats, team: Ints,
) -> float:  # fmt: skip
    """Minimise the penalised quadratic models of many fits, from and in `coef`.

    Each training set has a Hessian, a workspace, and five vectors of `penalties`: the first four
    are the weights of the two terms and the bounds. `scores` are those at `about`, and are moved to
    the minima. If `chained`, a fit starts from the one before it in its set. Returns the least
    pivot, or −1 if a minimum was not reached.
    """
    least, l1, l2 = 1.0, scratch, scratch + size
    for fit in range(count):
        hessian, own = hessians + sets[fit] * size * size, work + sets[fit] * work_size
        penalty, b, score = penalties + 5 * size * sets[fit], coef + fit * size, scores + fit * size
        if chained and fit and sets[fit - 1] == sets[fit]:
            copy(size, b, b + -size)
        for j in range(size):
            l1[j], l2[j] = alphas[fit] * penalty[j], alphas[fit] * penalty[size + j]
            if penalty[size + j]:
                own[FREE] = 0
        lower, upper = penalty + 2 * size, penalty + 3 * size
        q = Quadratic(size, 0, hessian, score, l1, l2, lower, upper, 100 * _DEPENDENT)
        is_solved = _minimise(q, about + fit * size, b, own, team)
        least = min(least, own[LEAST_PIVOT] if is_solved else -1.0)
        copy(size, score, own + 2)
    return least

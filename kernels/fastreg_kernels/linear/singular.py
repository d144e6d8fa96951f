"""The singular values of R, by Householder bidiagonalisation and then LAPACK's dqds.

Step j reflects row j onto its diagonal with I − v vᵀ, and then column j onto the entry below with
I − u uᵀ, so that A becomes A − y vᵀ − u zᵀ. LAPACK reads the matrix three times for that. Here one
sweep applies the last step's change and finds both y and z, since u is a multiple of column j in
all entries but its first (Howell and others, 2008). Threads share the rows of the longer sweeps.
"""

import math

from llvmlite import ir

from ..engine.layout import Layout
from ..engine.sweep import aligned, clear
from ..engine.team import COUNTERS, NEXT, await_turn, fetch_add, pass_on
from ..engine.vectors import add_multiple, copy, inner
from ..jit import Bool, Floats, Ints, kernel, routine, traced
from ..jit.simd import I8, Variables, current, dot, fma, lift, loop, totals, zeros
from ..jit.target import COLUMNS, WIDTH

#: Rows of workspace beyond R's: zeros for a sweep to run into, and six vectors.
SPARE = COLUMNS + 6
#: Beside a longest column of 1, a vector whose squares add up to less counts as zero.
_TINY = 1e-280


@routine
@traced
def _sweep(n: int, a: Floats, stride: int, j: int, first: int, end: int, w: Floats) -> None:
    """Apply the last change to some rows, then set y = A v and u = column j, and add uᵀA to w."""
    v, old_v, z, y, u = (a + (n + COLUMNS + i) * stride for i in range(5))
    for top in loop(first, end, COLUMNS):
        rows = [a + (top + b) * stride for b in range(COLUMNS)]
        changes = [(-y[top + b], -u[top + b]) for b in range(COLUMNS)]
        pivots = [
            dot(zip(change, (old_v[j], z[j]), strict=True), row[j])
            for row, change in zip(rows, changes, strict=True)
        ]
        sums = zeros(COLUMNS)
        for c in loop(j & -WIDTH, n, WIDTH):
            pending, along = (old_v.load(c), z.load(c)), v.load(c)
            for b, row in enumerate(rows):
                x = dot(zip(pending, changes[b], strict=True), row.load(c))
                row.store(c, x)
                sums[b] = fma(x, along, sums[b])
        products = totals(list(sums))
        entries = [fma(-products[b], v[j], pivots[b]) for b in range(COLUMNS)]
        for b in range(COLUMNS):
            y[top + b], u[top + b] = products[b], entries[b]
        for c in loop(j & -WIDTH, n, WIDTH):
            w.store(c, dot(zip((row.load(c) for row in rows), entries, strict=True), w.load(c)))


@routine
def _make_reflector(count: int, x: Floats, norm: float) -> float:
    """Turn x into v = factor·(x + norm·e₁), with v·v = 2. The norm has the sign of x[0]."""
    factor = 1 / math.sqrt(norm * (norm + x[0])) if norm * norm > _TINY else 0.0
    x[0] += norm
    for i in range(count):
        x[i] *= factor
    return factor


@routine
def _reflect_row(n: int, a: Floats, stride: int, j: int, diagonal: Floats) -> None:
    """Begin step j of the reduction to lower bidiagonal form (Golub and Kahan, 1965)."""
    v, left = a + (n + COLUMNS) * stride, n - j
    old_v, z, y, u = v + stride, v + 2 * stride, v + 3 * stride, v + 4 * stride
    copy(left, v + j, a + (j * stride + j))
    add_multiple(left, v + j, -y[j], old_v + j)
    add_multiple(left, v + j, -u[j], z + j)
    diagonal[j] = math.copysign(math.sqrt(inner(left, v + j, v + j)), v[j])
    _make_reflector(left, v + j, diagonal[j])


@routine
def _next_step(n: int, a: Floats, stride: int, j: int, blocks: int, diagonal: Floats) -> None:
    """End step j, after a sweep that has left a part of w for each block, and begin the next."""
    v, left, first = a + (n + COLUMNS) * stride, n - j - 1, j & -WIDTH
    old_v, z, y, below, w = (
        v + stride,
        v + 2 * stride,
        v + 3 * stride,
        v + 5 * stride,
        v + 6 * stride,
    )
    for block in range(1, blocks):
        add_multiple(n - first, w + first, 1.0, w + (block * stride + first))
        clear(w + (block * stride + first), n - first)
    column, next_row = v + (4 * stride + j + 1), a + (j + 1) * stride
    below[j] = norm = math.copysign(math.sqrt(inner(left, column, column)), column[0])
    factor, overlap = _make_reflector(left, column, norm), inner(left, column, y + (j + 1))
    for c in range(first, n):
        z[c] = factor * (w[c] + norm * next_row[c]) - overlap * v[c]
        old_v[c], v[c], w[c] = v[c], 0.0, 0.0
    _reflect_row(n, a, stride, j + 1, diagonal)


@kernel
def share_steps(
    n: int, stride: int, work: Floats, out: Floats, steps: int, blocks: int, team: Ints
) -> None:
    """Take the first steps after `load`. Whoever ends a sweep's last block opens the next sweep.

    Each step needs counters for its gate, its finished blocks, and the claims to each block. A
    thread always tries the same blocks first, so that their rows stay in its cache.
    """
    a, thread = aligned(work), fetch_add(team, NEXT, 1)
    for j in range(steps):
        gate, size = j * (blocks + 2), ((n - j - 2) // (blocks * COLUMNS) + 1) * COLUMNS
        if not await_turn(team, gate, min(j, 1)):
            return
        for tried in range(blocks):
            block = (tried + thread * (blocks // 2) + thread // 2) % blocks
            if fetch_add(team, COUNTERS + gate + 2 + block, 1):
                continue
            first, w = j + 1 + block * size, a + (n + SPARE + block) * stride
            _sweep(n, a, stride, j, first, min(first + size, n), w)
            if fetch_add(team, COUNTERS + gate + 1, 1) == blocks - 1:
                _next_step(n, a, stride, j, blocks, out)
                pass_on(team, gate + blocks + 2, 0)


@traced
def _dqds(dlasq1: int, n: int, diagonal: Floats, below: Floats, work: Floats) -> Bool:
    """Call LAPACK's dqds (Fernando and Parlett, 1994), and return whether it converged."""
    builder, pointer = current.builder, I8.as_pointer()
    integers = Variables([lift(n), lift(0)])
    size, info = (builder.bitcast(slot, pointer) for slot in integers.slots)
    spans = [builder.inttoptr(x.address.code, pointer) for x in (diagonal, below, work)]
    header = ir.FunctionType(ir.VoidType(), [pointer] * 5)
    builder.call(builder.inttoptr(lift(dlasq1).code, header.as_pointer()), [size, *spans, info])
    return integers[1] == 0


@kernel
def load(layout: Layout, state: Floats, stride: int, work: Floats, out: Floats) -> float:
    """Begin on R over its longest column's length, and return that length or, if extreme, 0.

    `work` is zeros: p + SPARE + 1 rows and one for each block. Their `stride` is a multiple of 8
    that is at least p + 4.
    """
    n, a, peak = layout.p, aligned(work), 0.0
    for c in range(n):
        out[c] = state[layout.length + c] / state[layout.scale + c]
        peak = max(peak, out[c])
    if not 1e-290 < peak < 1e290:
        return 0.0
    for c in range(n):
        # With the longest columns first, the small values of a graded matrix keep their digits.
        place, scale = 0, state[layout.scale + c]
        for other in range(n):
            place += (out[other] > out[c]) | ((out[other] == out[c]) & (other < c))
        for i in range(c + 1):
            a[i * stride + place] = state[layout.factor + i * layout.columns + c] / scale / peak
    _reflect_row(n, a, stride, 0, out)
    return peak


@kernel
def finish(
    n: int, stride: int, work: Floats, out: Floats, done: int, peak: float, dlasq1: int
) -> bool:
    """Take the steps that are not `done`, and write the singular values if they can be found."""
    a = aligned(work)
    for j in range(done, n - 1):
        _sweep(n, a, stride, j, j + 1, n, a + (n + SPARE) * stride)
        _next_step(n, a, stride, j, 1, out)
    converged = _dqds(dlasq1, n, out, a + (n + SPARE - 1) * stride, a)
    for i in range(n):
        out[i] *= peak
    return converged

"""The singular values of R, by Householder bidiagonalisation and then LAPACK's dqds.

Step j reflects row j onto its diagonal with I − v vᵀ, and then column j onto the entry below with
I − u uᵀ, so that A becomes A − y vᵀ − u zᵀ. LAPACK reads the matrix three times for that. Here one
sweep applies the last step's change and finds both y and z, since u is a multiple of column j in
all entries but its first (Howell and others, 2008).
"""

import math

from llvmlite import ir

from ..engine.layout import Layout
from ..engine.sweep import aligned
from ..engine.vectors import add_multiple, copy, inner
from ..jit import Bool, Floats, kernel, routine, traced
from ..jit.simd import I8, Variables, current, dot, fma, lift, loop, totals, zeros
from ..jit.target import COLUMNS, WIDTH

#: Rows of workspace beyond R's: zeros for a sweep to run into, and six vectors.
SPARE = COLUMNS + 6
#: Beside a longest column of 1, a vector whose squares add up to less counts as zero.
_TINY = 1e-280


@traced
def _sweep(a: Floats, stride: int, j: int, n: int, vectors: Floats) -> None:
    """Apply the last change to the rows after j, then set y = A v, u = column j and w = uᵀA."""
    v, old_v, z, w, y, u = (vectors + i * stride for i in range(6))
    for top in loop(j + 1, n, COLUMNS):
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
def _bidiagonalise(n: int, a: Floats, stride: int, diagonal: Floats, below: Floats) -> None:
    """Reduce a square matrix to lower bidiagonal form (Golub and Kahan, 1965)."""
    v = a + (n + COLUMNS) * stride
    old_v, z, w, y, u = v + stride, v + 2 * stride, v + 3 * stride, v + 4 * stride, v + 5 * stride
    for j in range(n):
        left = n - j
        copy(left, v + j, a + (j * stride + j))
        add_multiple(left, v + j, -y[j], old_v + j)
        add_multiple(left, v + j, -u[j], z + j)
        diagonal[j] = math.copysign(math.sqrt(inner(left, v + j, v + j)), v[j])
        if left == 1:
            return
        _make_reflector(left, v + j, diagonal[j])
        _sweep(a, stride, j, n, v)
        column = u + (j + 1)
        norm = math.copysign(math.sqrt(inner(left - 1, column, column)), column[0])
        factor, next_row = _make_reflector(left - 1, column, norm), a + (j + 1) * stride
        overlap = inner(left - 1, column, y + (j + 1))
        for c in range(j & -WIDTH, n):
            z[c] = factor * (w[c] + norm * next_row[c]) - overlap * v[c]
            old_v[c], v[c], w[c] = v[c], 0.0, 0.0
        below[j] = norm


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
def singular_values(
    layout: Layout, state: Floats, dlasq1: int, stride: int, work: Floats, out: Floats
) -> bool:
    """Write the design's singular values in the caller's units, largest first.

    Return False if they are out of range.

    `work` is zeros: p + SPARE + 2 rows of `stride`, a multiple of 8 that is at least p + 4.
    """
    n, a, peak = layout.p, aligned(work), 0.0
    for c in range(n):
        out[c] = state[layout.length + c] / state[layout.scale + c]
        peak = max(peak, out[c])
    if not 1e-290 < peak < 1e290:
        return False
    for c in range(n):
        # With the longest columns first, the small values of a graded matrix keep their digits.
        place, scale = 0, state[layout.scale + c]
        for other in range(n):
            place += (out[other] > out[c]) | ((out[other] == out[c]) & (other < c))
        for i in range(c + 1):
            a[i * stride + place] = state[layout.factor + i * layout.columns + c] / scale / peak
    below = a + (n + SPARE) * stride
    _bidiagonalise(n, a, stride, out, below)
    converged = _dqds(dlasq1, n, out, below, a)
    for i in range(n):
        out[i] *= peak
    return converged

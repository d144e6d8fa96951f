"""The small algebra of a sandwich's meat and of DFBETAS, each step of it in a single call."""

import math

from ..engine.layout import RANK, Layout
from ..engine.pair import DESCRIPTORS
from ..engine.readers import describe
from ..engine.sweep import Pass, clear, pass_once
from ..engine.vectors import as_ints, copy, inner
from ..jit import Floats, Strided, kernel, traced
from ..jit.simd import fma, loop, zeros
from ..jit.target import WIDTH
from .scores import eliminate


@kernel
def factor_once(
    layout: Layout, state: Floats, x: Strided, reader: int, job: Pass, r: Floats, work: Floats
) -> None:
    """Write the p rows of R for a matrix, by the QR pass `job` on this thread.

    `work` has `DESCRIPTORS` floats and the pass's total before the usual workspace.
    """
    clear(work, DESCRIPTORS)
    descriptors, total = as_ints(work), work + DESCRIPTORS
    describe(descriptors, x, reader, 0, 0, x.rows, layout.p)
    clear(total, job.size)
    pass_once(layout, descriptors, state, x.rows, job, total, total + job.size)
    for j in range(layout.p):
        copy(layout.p, r + j * layout.p, total + j * layout.columns)


@kernel
def reciprocal_lengths(p: int, matrix: Floats, out: Floats) -> None:
    """Write one over the length of each row of a square matrix."""
    for j in range(p):
        out[j] = 1 / math.sqrt(inner(p, matrix + j * p, matrix + j * p))


@traced
def _lower_gram(rows: int, p: int, factor: Floats, gram: Floats) -> None:
    """Write FᵀF, at least in its lower triangle."""
    for a in loop(0, p):
        for j in loop(0, a + 1, WIDTH):
            sums = zeros(1)
            for i in loop(0, rows * p, p):
                sums[0] = fma(factor.load(i + j, count=p - j), factor[i + a], sums[0])
            gram.store(a * p + j, sums[0], p - j)


@kernel
def lies_between(
    layout: Layout,
    state: Floats,
    rows: int,
    factor: Floats,
    least: float,
    most: float,
    gram: Floats,
) -> bool:
    """Return whether FᵀF exceeds least·I in a fit's kept columns, with a trace of at `most` that.

    It tries an LDLᵀ factorisation, in the p² floats of `gram`. It is meant for a narrow F.
    """
    p, trace = layout.p, 0.0
    _lower_gram(rows, p, factor, gram)
    for k in range(p):
        trace += gram[k * p + k]
        gram[k * p + k] += -least if state[layout.inverse + k] else 1.0
    for k in range(p):
        if not gram[k * p + k] > 0:
            return False
        eliminate(p, k, gram)
    return rows >= state[RANK] and not trace > most

"""Prefetching the places where lanes will soon write their results.

That memory is often in the cache of the caller's core, which has zeroed it or has read it as an
earlier call's results. If the cores share no cache, a store from another thread waits long for its
line, and holds up all the later stores. A prefetch reads and writes nothing, so any place is safe.
"""

from llvmlite import ir

from ..engine.layout import Layout
from ..jit import Floats, traced
from ..jit.simd import I8, I32, Operand, current, declare, loop
from ..jit.target import WIDTH
from . import job as j
from .job import Job

#: How many problems ahead the places are.
_AHEAD = 16


def _prefetch_to_write(span: Floats, index: Operand) -> None:
    """Start taking a line from the other cores' caches, which `simd.prefetch` would only share."""
    pointer = current.builder.inttoptr((span.address + 8 * index).code, I8.as_pointer())
    declare("llvm.prefetch.p0", ir.VoidType(), pointer, I32(1), I32(3), I32(1))


@traced
def prefetch_outputs(job: Job, p: int, problem: int) -> None:
    """Prefetch the measures and estimates of WIDTH problems that come a little after this one."""
    b = problem + _AHEAD
    for measure in range(j.MEASURES):
        _prefetch_to_write(job.measures, measure * job.shape.count + b)
    for at in loop(b * p, (b + WIDTH) * p, 8):
        _prefetch_to_write(job.coef, at)
        _prefetch_to_write(job.se, at)


@traced
def prefetch_state(layout: Layout, state: Floats, response: int) -> None:
    """Do the same for the responses of one fit, whose results are parts of its `state`."""
    p, b = layout.p, response + _AHEAD
    for part in layout.shift, layout.norm, layout.length, layout.factor + layout.tails:
        _prefetch_to_write(state, part + p + b)
    for part in layout.rss, layout.moved:
        _prefetch_to_write(state, part + b)
    for k in loop(0, p):
        _prefetch_to_write(state, layout.factor + k * layout.columns + p + b)
    for at in loop(b * p, (b + WIDTH) * p, 4):
        _prefetch_to_write(state, layout.coef + at)
        _prefetch_to_write(state, layout.coef_dd + 2 * at)

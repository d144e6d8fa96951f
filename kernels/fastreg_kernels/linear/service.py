"""A whole least-squares fit with no Python in it, for calls from the user's own compiled code.

Such code may be cached for longer than these kernels are, so it knows only `serve`'s signature and
the address of a *directory*, through which everything else is found.
"""

import math

from numba.core import cgutils

from ..engine.layout import EQUILIBRATED, OFFSET, Layout, arrange
from ..engine.readers import BLOCK, describe
from ..engine.sweep import Pass, clear, pass_once
from ..engine.vectors import copy, inner
from ..jit import Float, Floats, Ints, Strided, kernel, routine, traced
from ..jit.memory import RecordType
from ..jit.simd import F64, I64, Value, at_least, at_most, current, lift
from ..jit.target import BOUNDS_CHECK
from .factor import CENTRE, CENTRE_ROWS, DONE, EQUILIBRATE, GRADIENT, begin
from .solver import ALIAS, ALWAYS_REFINE, advance

# The directory: the addresses of `serve` and of two readers, the size up to which a fit is always
# refined, and then a `Pass` for each stage, whose total its caller clears.
SERVE, FLOAT64, FLOAT32, FREE_REFINEMENT, PASSES = range(5)
#: The pass after the solver's own.
LEVERAGE = EQUILIBRATE + 1
_PASS = len(Pass.__annotations__)
#: The workspace starts with the layout, and then the block descriptors and the counters.
_LAYOUT = len(Layout.__annotations__)
_FIXED = _LAYOUT + 4 * BLOCK


def _span(kind: type[Floats | Ints], address: int, count: int) -> Floats | Ints:
    """Return a span of `count` items at a raw address."""
    builder, pointer = current.builder, (F64 if kind is Floats else I64).as_pointer()
    limits = [address, address, address + 8 * count] if BOUNDS_CHECK else [address]
    parts = [builder.inttoptr(lift(limit).code, pointer) for limit in limits]
    return kind(cgutils.make_anonymous_struct(builder, parts))


def _record(kind: type, address: int) -> Value:
    """Return the record at a raw address."""
    pointer = current.context.get_value_type(RecordType(kind))
    return Value(current.builder.inttoptr(lift(address).code, pointer))


@traced
def _floats(address: int, count: int) -> Floats:
    return _span(Floats, address, count)  # type: ignore[return-value]


@traced
def _ints(address: int, count: int) -> Ints:
    return _span(Ints, address, count)  # type: ignore[return-value]


@traced
def _layout(address: int) -> Layout:
    return _record(Layout, address)  # type: ignore[return-value]


@traced
def _pass(directory: int, stage: int) -> Pass:
    """Return the directory's description of the pass for one of the solver's stages."""
    return _record(Pass, directory + 8 * (PASSES + stage * _PASS))  # type: ignore[return-value]


@traced
def _scale_for(peak: float) -> Float:
    """Return the power of two that brings a column's largest value near 1."""
    exponent = at_most(at_least(lift(peak).cast("bitcast", I64) >> 52, 1), 2045)
    return (2046 - exponent << 52).cast("bitcast", F64)


_arrange = routine(arrange)


@routine
def _fit(directory: int, layout: Layout, descriptors: Ints, rows: int, state: Floats) -> bool:
    """Fit least squares, and return whether the data were finite.

    The state is followed by room for the columns' peaks, and then the workspace.
    """
    peaks, used = state + layout.state_size, layout.p + layout.k
    work = peaks + (layout.columns + OFFSET + 1)
    small = 0 < rows * layout.p * layout.k <= _ints(directory, PASSES)[FREE_REFINEMENT]
    options = ALIAS | (ALWAYS_REFINE if small else 0)
    stage = begin(layout, descriptors, state, True)
    while stage < DONE:
        job = _pass(directory, stage)
        if stage == EQUILIBRATE:
            clear(peaks, layout.columns + OFFSET + 1)
            stage = begin(layout, descriptors, state, True)
            pass_once(layout, descriptors, state, rows, job, peaks, work)
            for j in range(layout.intercept, used):
                state[layout.scale + j] = _scale_for(peaks[j])
            state[EQUILIBRATED] = 1
            continue
        stop, first, end = rows, layout.factor, layout.state_size
        if stage == CENTRE:
            stop, first, end = min(rows, CENTRE_ROWS), layout.shift, layout.norm
        elif stage == GRADIENT:
            first, end = layout.gradient, layout.factor
        clear(state + first, end - first)
        pass_once(layout, descriptors, state, stop, job, state + first, work)
        stage = advance(layout, state, work, stage, options)
    return inner(used, state + layout.length, state + layout.length) < math.inf


@routine
def _describe(directory: int, descriptors: Ints, array: Strided, first: int) -> None:
    """Add an array of float64 or float32 to the block descriptors."""
    single = array.itemsize == 4
    reader = _ints(directory, PASSES)[FLOAT32 if single else FLOAT64]
    describe(descriptors, array, reader, 23 if single else 52, first, array.rows, array.columns)


@kernel
def serve(
    directory: int, x: Strided, y: Strided, intercept: int, out: Strided, memory: Strided
) -> int:
    """Write the coefficients (k × p) or, if y has no columns, the leverage. NaN for bad data.

    x and y hold float64 or float32, and have the same rows. If `memory` is too short, nothing is
    done, and the floats that it needs are returned. Else 0 is.
    """
    if memory.rows < _FIXED:
        return _FIXED
    layout, rows = _layout(memory.address), x.rows
    layout.p, layout.k, layout.intercept = x.columns + intercept, y.columns, intercept
    layout.weights = layout.offset = layout.drop = 0
    _arrange(layout, rows, y.columns, 0)
    before_work = layout.state_size + layout.columns + OFFSET + 1
    if memory.rows < _FIXED + before_work + layout.work_size:
        return _FIXED + before_work + layout.work_size
    descriptors = _ints(memory.address, _FIXED) + _LAYOUT
    state = _floats(memory.address, memory.rows) + _FIXED
    clear(_floats(memory.address, _FIXED) + _LAYOUT, _FIXED - _LAYOUT)
    _describe(directory, descriptors, x, intercept)
    if layout.k:
        _describe(directory, descriptors, y, layout.p)
    size, finite = out.rows * out.columns, _fit(directory, layout, descriptors, rows, state)
    result = _floats(out.address, size)
    if not finite:
        for i in range(size):
            result[i] = math.nan
    elif layout.k:
        copy(size, result, state + layout.coef)
    else:
        leverage = _pass(directory, LEVERAGE)
        pass_once(layout, descriptors, state, rows, leverage, result, state + before_work)
    return 0

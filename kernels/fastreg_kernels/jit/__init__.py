"""How kernels are written, compiled and cached. Nothing in here knows about regression."""

from .calls import indirect, traced
from .compiler import Compiled, kernel, routine
from .fields import Count, Fields, Flag, Real
from .memory import Record, Strided
from .simd import Bool, Float, Floats, Int, Ints

__all__ = [
    "Bool",
    "Compiled",
    "Count",
    "Fields",
    "Flag",
    "Float",
    "Floats",
    "Int",
    "Ints",
    "Real",
    "Record",
    "Strided",
    "indirect",
    "kernel",
    "routine",
    "traced",
]

"""How kernels are written, compiled and cached. Nothing in here knows about regression."""

from .compiler import Compiled, indirect, kernel, routine, traced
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

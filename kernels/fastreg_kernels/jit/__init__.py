"""How kernels are written, compiled and cached. Nothing in here knows about regression."""

from .compiler import Compiled, indirect, kernel, routine, traced
from .memory import Record, Strided
from .simd import Bool, Float, Floats, Int, Ints

__all__ = [
    "Bool",
    "Compiled",
    "Float",
    "Floats",
    "Int",
    "Ints",
    "Record",
    "Strided",
    "indirect",
    "kernel",
    "routine",
    "traced",
]

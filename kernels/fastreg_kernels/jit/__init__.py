"""How kernels are written, compiled and cached. Nothing in here knows about regression."""

from .compiler import Compiled, indirect, kernel, routine, traced
from .memory import Record, Strided
from .simd import Floats, Ints

__all__ = [
    "Compiled",
    "Floats",
    "Ints",
    "Record",
    "Strided",
    "indirect",
    "kernel",
    "routine",
    "traced",
]

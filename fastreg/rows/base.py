"""The interface through which solvers see rows."""

from .memory import MemoryRows

Rows = MemoryRows

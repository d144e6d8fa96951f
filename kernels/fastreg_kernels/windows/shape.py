"""The size of the factors that the window kernels hold, one in each lane of a vector."""

from ..jit import Record
from ..jit.target import WIDTH

#: Rotations wait on their divisions, so vectors are two registers wide to keep the CPU busy.
LANES = 2 * WIDTH


class FactorShape(Record):
    """The dimensions of a factor: see `factors`."""

    columns: int  # the slopes and y
    intercept: int  # without one, the means stay at zero
    size: int  # floats in a factor
    moments: int  # where its sampling moments start, or 0 if it has none; see `moments`

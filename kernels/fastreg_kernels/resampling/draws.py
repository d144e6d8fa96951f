"""How often each unit is in a resample.

Draw i of a stream is a hash of the key, the stream's number and i (the mixing function of
SplitMix64; Steele, Lea and Flood, 2014). So a resample does not depend on which thread makes it,
or on which others are made.
"""

from ..jit import Floats, kernel, traced
from ..jit.simd import F64, I64, Operand, Value, intrinsic, lift, loop, splat, vector, where
from ..jit.target import WIDTH

_GOLDEN = 0x9E3779B97F4A7C15


def _mix(bits: Value) -> Value:
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    return bits ^ bits >> 31


def _picks(origin: Value, first: Value, units: Operand) -> Value:
    """Return a vector of draws from 0 to units − 1."""
    bits = _mix(splat(first * _GOLDEN + origin) + vector(i * _GOLDEN for i in range(WIDTH)))
    uniform = (bits >> 12 | 1023 << 52).cast("bitcast", F64) - 1.0
    return (uniform * lift(units).cast("sitofp", F64)).cast("fptosi", I64)


@kernel
@traced
def draw_counts(
    key: int, stream: int, streams: int, units: int, block: int, counts: Floats
) -> None:
    """Fill a row of `units` counts for each of `streams`, from number `stream` on.

    Units are drawn in runs of `block`, which is at most `units`. A run wraps around the end, and
    the last is cut so that the counts add up to `units`.
    """
    for a in loop(0, streams):
        origin, own = _mix(_mix(lift(stream + a) * _GOLDEN) ^ key), counts + a * units
        for i in loop(0, units, WIDTH):
            own.store(i, splat(0.0), units - i)
        singles = where(block == 1, units & -WIDTH, 0)
        for i in loop(0, singles, WIDTH):
            picks = _picks(origin, i, units)
            for lane in range(WIDTH):
                own[picks[lane]] += 1.0
        for drawn in loop(singles, units, block):
            start = _picks(origin, drawn, units)[0]
            for i in loop(start, start + intrinsic("smin", block, units - drawn)):
                own[where(i < units, i, i - units)] += 1.0

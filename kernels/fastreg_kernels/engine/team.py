"""How the threads of one pass share its work, through an array of integers that starts at zero."""

import ctypes
import sys

import llvmlite.binding as llvm

from ..jit import Bool, Int, Ints, traced
from ..jit.simd import I32, Value, Variables, current, declare, lift, repeat, when

#: Set from Python to make every thread give up.
CANCELLED = 0
#: The next task that nobody has taken.
NEXT = 1
CHECKSUM = 2
#: From here on, one counter for each merge of two totals, or for each block of R in a pipeline.
COUNTERS = 8
#: Looks at a gate, some 20 µs in all, before a thread gives up its core, maybe for milliseconds.
_PATIENCE = 1 << 15
#: After offering its core this many times, for some 200 µs in all, it sleeps between looks.
_YIELDS = 512

if sys.platform == "win32":  # whose naps are in milliseconds, and not microseconds
    _YIELD, _SLEEP, _NAP = ctypes.windll.kernel32.SwitchToThread, ctypes.windll.kernel32.Sleep, 1
else:
    _YIELD, _SLEEP, _NAP = ctypes.CDLL(None).sched_yield, ctypes.CDLL(None).usleep, 50
llvm.add_symbol("fastreg_yield", ctypes.cast(_YIELD, ctypes.c_void_p).value)
llvm.add_symbol("fastreg_sleep", ctypes.cast(_SLEEP, ctypes.c_void_p).value)


@traced
def fetch_add(team: Ints, index: int, amount: int) -> Int:
    """Add atomically and return the old value. Earlier writes become visible with it."""
    return Value(
        current.builder.atomic_rmw("add", team.pointer(index), lift(amount).code, "acq_rel")
    )


@traced
def peek(team: Ints, index: int) -> Int:
    """Read a counter atomically."""
    return Value(current.builder.load_atomic(team.pointer(index), "acquire", 8))


@traced
def await_turn(team: Ints, gate: int, turn: int) -> Bool:
    """In a pipeline, wait until all earlier tiles have passed `gate`. Return False if cancelled.

    Tiles are taken in order by running threads, so the one that is waited for always moves.
    """
    go = Variables([lift(0) == 0])
    with when(turn >= 0):
        looks = Variables([lift(0)])
        for _ in repeat(
            lambda: (peek(team, COUNTERS + gate) != turn) & (peek(team, CANCELLED) == 0)
        ):
            looks[0] += 1
            with when(looks[0] > _PATIENCE):
                declare("fastreg_yield", I32)
                with when(looks[0] > _PATIENCE + _YIELDS):
                    declare("fastreg_sleep", I32, lift(_NAP).cast("trunc", I32).code)
        go[0] = peek(team, CANCELLED) == 0
    return go[0]


@traced
def pass_on(team: Ints, gate: int, turn: int) -> None:
    """In a pipeline, let the next tile through `gate`."""
    with when(turn >= 0):
        fetch_add(team, COUNTERS + gate, 1)

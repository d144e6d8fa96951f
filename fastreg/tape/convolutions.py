"""Convolution with a fixed response, such as an instrument's.

It joins rows, so a tape cannot do it a tile at a time. The tape stops at the signal, and reads the
convolved signal and its derivatives, which are the convolved derivatives, as further inputs.
"""

from typing import Any, NamedTuple

import numpy as np

from ..data.columns import Array
from .replay import replay
from .symbols import PARAMETERS, ROWS, Symbol, SymbolicColumn, Tape, Unfinished

#: Why a trace stops where convolutions are not allowed.
CONVOLVES = "calls convolve"


class Convolution(NamedTuple):
    """One convolution on a tape."""

    #: The signal's node.
    signal: int
    response: Array
    #: The entry of the full convolution that the first row has.
    first: int
    #: The tape's inputs that hold the result, and then its derivative in each parameter.
    outputs: Array


class Convolved(Unfinished):
    """A convolution that has more or fewer entries than there are rows, until it is sliced."""

    refusal = "uses a convolution that does not have one entry for each row"

    def __init__(self, signal: Symbol, response: Array, entries: range) -> None:
        self._signal, self._response, self._entries = signal, response, entries
        self.size, self.shape = len(entries), (len(entries),)

    def __getitem__(self, place: Any) -> Any:
        if not isinstance(place, slice) or place.step not in (None, 1):
            self._signal.tape.fail("indexes a convolution")
        return _select(self._signal, self._response, self._entries[place])

    def __len__(self) -> int:
        return self.size

    def __mul__(self, factor: Any) -> "Convolved":
        if np.ndim(factor):
            self._signal.tape.fail(self.refusal)
        return Convolved(self._signal * factor, self._response, self._entries)

    def __truediv__(self, divisor: Any) -> "Convolved":
        return self * (1.0 / divisor)

    __rmul__ = __mul__


def _select(signal: Symbol, response: Array, entries: range) -> Any:
    """Return the symbol for some entries of a full convolution, if there is one for each row."""
    tape = signal.tape
    if len(entries) != tape.rows:
        return Convolved(signal, response, entries)
    assert tape.convolutions is not None
    outputs = np.zeros((1 + sum(node[0] == "parameter" for node in tape.nodes), tape.rows))
    tape.convolutions.append(Convolution(signal.at, response, entries.start, outputs))
    result, *_ = map(tape.column, outputs)
    return tape.record(("convolved", signal.at, result.at), ROWS | PARAMETERS)


def convolve(tape: Tape, a: Any, v: Any, mode: str = "full") -> Any:
    """Record `np.convolve`, of which one side depends on the parameters."""
    varying = [isinstance(side, Symbol) and bool(side.kind & PARAMETERS) for side in (a, v)]
    if all(varying):
        tape.fail("convolves two curves that both depend on the parameters")
    signal, response = (a, v) if varying[0] else (v, a)
    if tape.convolutions is None or not (any(varying) and isinstance(signal, SymbolicColumn)):
        tape.fail(CONVOLVES, PARAMETERS * any(varying))
    if isinstance(response, Symbol):
        response = replay(tape.nodes, response.at, tape.constants, tape.inputs)
    response = np.asarray(response)
    if response.ndim != 1 or response.dtype.kind not in "biuf" or not np.isfinite(response).all():
        tape.fail("convolves with a response that is not a vector of finite real numbers")
    short, long = sorted((len(response), tape.rows))
    entries = {
        "full": range(short + long - 1),
        "same": range((short - 1) // 2, (short - 1) // 2 + long),
        "valid": range(short - 1, long),
    }
    return _select(signal, response.astype(np.float64), entries[mode])

"""A model that convolves, run as a tape for each signal and one for what follows."""

from typing import Any

import numpy as np

from fastreg_kernels.linear.rows import FITTED
from fastreg_kernels.nonlinear.convolution import BLOCK, convolve

from ...data.columns import Array, Columns
from ...rows.memory import MemoryRows
from ...tape.convolutions import Convolution
from ...tape.model import Model, Predictors, Trace
from ...tape.program import compile_tape
from .curve import Curve
from .driver import Marquardt

#: The products in one call of the kernel, which is deaf to Ctrl-C.
_PRODUCTS = 1 << 27


def in_stages(curve: Curve, convolutions: list[Convolution]) -> Curve:
    """Return a traced curve as one that is called, whose function and `jac` run its tapes."""
    assert curve.trace
    model = ConvolvedModel(curve, curve.trace, convolutions).model
    return curve._replace(model=model, x=Predictors([], None, None), trace=None)


class ConvolvedModel:
    """Gives a convolving model's values and exact Jacobian, as its own functions would."""

    def __init__(self, curve: Curve, trace: Trace, convolutions: list[Convolution]) -> None:
        x, (nodes, result, p) = curve.rows.x, trace.program.source
        rows = MemoryRows(x, Columns("y", np.broadcast_to(0.0, x.rows)))  # None is left out.
        ends, constants = [*(part.signal for part in convolutions), result], trace.constants
        programs = (compile_tape(nodes, end, p, len(constants)) for end in ends)
        self._tapes = [Marquardt(rows, part, p, constants, trace.captured) for part in programs]
        self._convolutions, self._padded = convolutions, np.zeros(x.rows + 2 * BLOCK)
        #: A model of the free parameters, which ignores the x that it is given.
        self.model = Model(self._values, curve.model.names, {}, self._jacobian)

    def _values(self, _: Any, *point: float) -> Array:
        values: Array = self._run(point, False)[0]
        return values

    def _jacobian(self, _: Any, *point: float) -> Array:
        return self._run(point, True)[1:].T

    def _run(self, point: tuple[float, ...], jacobian: bool) -> Array:
        """Return the values, and then the columns of the Jacobian if they are wanted."""
        for tape, convolution in zip(self._tapes, [*self._convolutions, None], strict=True):
            rows: Any = tape.rows
            tape.point[:], rows.checksum = point, None  # Its inputs have changed.
            planes = tape.linearisation() if jacobian else tape.values(FITTED)[None]
            if convolution:
                for signal, out in zip(planes, convolution.outputs, strict=False):
                    self._convolve(signal, convolution, out)
        return planes

    def _convolve(self, signal: Array, convolution: Convolution, out: Array) -> None:
        if not signal.any():  # This parameter is not in the signal.
            out[:] = 0
            return
        response, rows = convolution.response, len(signal)
        self._padded[BLOCK:-BLOCK], size = signal, _PRODUCTS // len(response) + BLOCK
        for start in range(0, rows, size):
            part, first = out[start : start + size], convolution.first + start
            convolve(self._padded, rows, response, len(response), first, len(part), part)

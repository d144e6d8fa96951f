"""The exact Jacobian of a function of parameters alone, at any number of points."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastreg_kernels.nonlinear.interpreter import FAMILY_OF

from ..data.columns import Array
from . import functions  # noqa: F401
from .derivatives import ExpressionGraph, GraphNode, differentiate
from .program import needed_terms
from .replay import operate
from .symbols import PARAMETERS, Symbol, SymbolicColumn, Tape, Untraceable


def traced_jacobian(
    function: Callable[[Sequence[Any]], Any], points: Array, size: int
) -> tuple[Array, Array]:
    """Return a function's `size` values at each of n points, and its (n, size, p) derivatives.

    The function is called once, on symbols, and NumPy then evaluates its tape at all the points.
    Raises `Untraceable` if the function cannot be recorded.
    """
    tape, outputs = _trace(function, points.shape[1], size)
    graph = ExpressionGraph()
    results = differentiate(tape.nodes, [output.at for output in outputs], graph)
    slopes = [{j: a * b for j, (a, b) in own.items()} for _, own in results]
    wanted = [value for value, _ in results] + [term for own in slopes for term in own.values()]
    leaves: dict[str, Any] = {
        "parameter": points.T[..., None],
        "constant": np.array(tape.constants, np.float64),
        "input": [np.asarray(array, np.float64) for array in tape.inputs],
    }
    known: dict[GraphNode, Any] = {}
    for term in needed_terms(graph, wanted):
        if term.name == "number":
            known[term] = term.operands[0]
        elif term.name in leaves:
            known[term] = leaves[term.name][term.operands[0]]
        elif term.name in FAMILY_OF:  # SciPy does not have their derivatives.
            raise Untraceable(f"calls {term.name}")
        else:
            operands = [known[operand] for operand in term.operands]
            known[term] = np.asarray(operate(term.name, operands), np.float64)

    values, jacobian = np.empty((len(points), size)), np.zeros((len(points), size, points.shape[1]))
    for i, ((value, _), own) in enumerate(zip(results, slopes, strict=True)):
        entries = slice(i, i + 1) if len(results) > 1 else slice(None)
        values[:, entries] = known[value]
        for j, slope in own.items():
            jacobian[:, entries, j] = known[slope]
    return values, jacobian


def _trace(
    function: Callable[[Sequence[Any]], Any], p: int, size: int
) -> tuple[Tape, list[Symbol]]:
    """Return the function's tape, with one symbol for its whole result or one for each entry."""
    tape = Tape(size)
    try:
        result = function([tape.record(("parameter", j), PARAMETERS) for j in range(p)])
        entries = (
            [result] if isinstance(result, SymbolicColumn) else np.ravel(np.array(result, object))
        )
        outputs = [tape.lift(entry) for entry in entries]
    except Exception as error:  # A fault of the function's own shows in a real call.
        raise Untraceable(f"raises {type(error).__name__} on traced values") from None
    finally:
        tape.open = False
    if tape.failure or len(outputs) not in (1, size):
        raise Untraceable(tape.failure or "gives another shape on traced values")
    return tape, outputs

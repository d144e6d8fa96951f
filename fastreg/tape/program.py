"""Compiling a tape into instructions, which depend on its operations and not on its constants."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from operator import mul
from typing import NamedTuple

import numpy as np

from fastreg_kernels.engine.layout import EXTRA, LOW, ROW_BLOCK, Layout
from fastreg_kernels.jit.target import WIDTH
from fastreg_kernels.nonlinear import shifts
from fastreg_kernels.nonlinear.interpreter import CODES

from ..data.columns import Array
from .derivatives import LEAVES, ExpressionGraph, GraphNode, differentiate
from .replay import Node, may_differ_on_few_rows

#: A region, and an index within it.
Place = tuple[int, int]
_JACOBIAN, _INPUTS, _VALUE, _SLOPES, _SPARE, _SCALARS = range(6)
_FUSED = ("chain_chain", "chain_add", "multiply_add")


class Instruction(NamedTuple):
    """One operation of the interpreter, with the places that it writes and reads."""

    name: str
    places: list[Place]  # of the result, then the operands


def needed_terms(graph: ExpressionGraph, outputs: Iterable[GraphNode]) -> list[GraphNode]:
    """Return the terms that the outputs depend on, in the graph's order."""
    needed = set(outputs)
    for term in reversed(graph.terms.values()):
        if term in needed and term.name not in LEAVES:
            needed.update(term.operands)
    return [term for term in graph.terms.values() if term in needed]


def _fuse(
    terms: list[GraphNode], outputs: Iterable[GraphNode]
) -> dict[GraphNode, tuple[str, tuple[GraphNode, ...]]]:
    """Return each term's operation and operands, with single-use products fused into their users.

    The arithmetic is the same, but the product is not stored and loaded again.
    """
    uses = Counter([*outputs, *(x for term in terms for x in term.operands)])
    work = {term: (term.name, term.operands) for term in terms}
    for term in terms:
        for inner, *others in (term.operands, term.operands[::-1]):
            if uses[inner] == 1 and inner in work and f"{work[inner][0]}_{term.name}" in _FUSED:
                name, operands = work.pop(inner)
                work[term] = f"{name}_{term.name}", (*operands, *others)
                break
    return work


class Program:
    """The instructions for a model's value and Jacobian. Those on scalars run once per pass."""

    #: Whether agreement with NumPy on some rows says too little about the others.
    needs_full_check = False
    #: The tape that it was compiled from, the node of its value, and the number of parameters.
    source: tuple[tuple[Node, ...], int, int]

    def __init__(
        self,
        graph: ExpressionGraph,
        outputs: list[GraphNode],
        constants: int,
        slopes: Sequence[GraphNode] = (),
    ) -> None:
        """Schedule the `outputs`, which are the columns of the Jacobian and then the value.

        For errors in x, a pass without the Jacobian also gives the `slopes` in the predictors.
        """
        p, terms = len(outputs) - 1, needed_terms(graph, [*outputs, *slopes])
        #: Tile columns in which x is moved to the curve, or 0 if x is exact.
        self.shifting = shifts.columns(len(slopes)) if slopes else 0
        self.numbers = [term.operands[0] for term in terms if term.name == "number"]
        self.scalars, self.columns = 2 * p + constants + len(self.numbers), 0
        self.scalar_steps: list[Instruction] = []
        starts = {"parameter": 0, "scale": p, "constant": 2 * p}
        places: dict[GraphNode, Place] = {}
        for term in terms:
            if term.name == "input":
                places[term] = _INPUTS, term.operands[0]
            elif term.name == "number":
                places[term] = _SCALARS, 2 * p + constants + self.numbers.index(term.operands[0])
            elif term.name in starts:
                places[term] = _SCALARS, starts[term.name] + term.operands[0]
            elif not term.per_row:
                places[term], self.scalars = (_SCALARS, self.scalars), self.scalars + 1
                step = Instruction(term.name, [places[x] for x in (term, *term.operands)])
                self.scalar_steps.append(step)

        value = {(_VALUE, 0): outputs[-1]}
        jacobian = {(_JACOBIAN, j): term for j, term in enumerate(outputs[:-1])}
        self.row_steps = self._schedule(graph, jacobian | value, places.copy())
        in_x = {(_SLOPES, j): term for j, term in enumerate(slopes)}
        #: For a pass that needs no Jacobian.
        self.value_steps = self._schedule(graph, in_x | value, places)
        self.columns += self.shifting
        #: Tile columns for the results in progress and for a copy of the scalars.
        self.spare = self.columns + self.scalars * WIDTH // ROW_BLOCK + 1

    def _schedule(
        self,
        graph: ExpressionGraph,
        outputs: dict[Place, GraphNode],
        places: dict[GraphNode, Place],
    ) -> list[Instruction]:
        """Return the instructions on rows, which use each spare column again once it is free."""
        terms = [term for term in needed_terms(graph, outputs.values()) if term not in places]
        work = _fuse(terms, outputs.values())
        last_use = {x: term for term, (_, operands) in work.items() for x in operands}
        targets = {term: place for place, term in outputs.items()}
        steps, free, columns = [], list[Place](), 0
        for term, (name, operands) in work.items():
            done = (places[x] for x in dict.fromkeys(operands) if last_use[x] is term)
            free += [place for place in done if place[0] == _SPARE]
            if term in targets:
                places[term] = targets[term]
            elif free:
                places[term] = free.pop()
            else:
                places[term], columns = (_SPARE, columns), columns + 1
            steps.append(Instruction(name, [places[x] for x in (term, *operands)]))
        self.columns = max(self.columns, columns)
        moves = ([place, places[term]] for place, term in outputs.items() if places[term] != place)
        return steps + [Instruction("move", pair) for pair in moves]

    def scalar_column(self, layout: Layout) -> int:
        """Return the column of a tile at which the copy of the scalars begins."""
        return layout.columns + EXTRA + self.columns

    def assemble(self, layout: Layout) -> Array:
        """Return the instructions as integers, with offsets into the scalars or into a tile."""
        later = layout.columns + EXTRA
        first = (0, layout.p + 1, layout.columns + LOW, later, later + self.shifting)
        rows = []
        per_row = self.row_steps + self.value_steps
        for steps, base in ((self.scalar_steps, 0), (per_row, self.scalar_column(layout))):
            for name, places in steps:
                offsets = [
                    base * layout.stride + i * WIDTH
                    if region == _SCALARS
                    else (first[region] + i) * layout.stride
                    for region, i in places
                ]
                rows.append([CODES[name], *offsets, 0, 0][:5])
        return np.array(rows, np.int64).ravel()


@lru_cache(maxsize=128)
def compile_tape(
    nodes: tuple[Node, ...], result: int, p: int, constants: int, shifted: int = 0
) -> Program:
    """Return the program for the node `result` and its derivatives in the p parameters.

    It also has those in the first inputs, if so many are `shifted`.
    """
    graph = ExpressionGraph()
    [(value, slopes)] = differentiate(nodes, [result], graph)
    zero = graph.term("number", 0.0), graph.one
    pairs = [(graph.term("scale", j), *slopes.get(j, zero)) for j in range(p)]
    columns = [scale * scalar * rows for scale, scalar, rows in pairs]
    in_x = differentiate(nodes, [result], graph, "input")[0][1] if shifted else {}
    program = Program(
        graph, [*columns, value], constants, [mul(*in_x.get(j, zero)) for j in range(shifted)]
    )
    program.needs_full_check, program.source = may_differ_on_few_rows(nodes), (nodes, result, p)
    return program


@lru_cache(maxsize=128)
def given_columns(p: int, first: int, shifted: bool = False) -> Program:
    """Return the program for a model that Python evaluates: inputs from `first` are f and J.

    If x is `shifted`, the x at which they were found follows, and then the slopes there. The
    program is that tangent.
    """
    graph = ExpressionGraph()
    columns = [graph.term("scale", j) * graph.term("input", first + 1 + j) for j in range(p)]
    value, later = graph.term("input", first), first + 1 + p
    slopes = [graph.term("input", later + first + j) for j in range(first * shifted)]
    for j, slope in enumerate(slopes):
        value += slope * (graph.term("input", j) - graph.term("input", later + j))
    return Program(graph, [*columns, value], 0, slopes)

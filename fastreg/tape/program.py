"""Instructions for the interpreter. They depend on a tape's shape, not on its constants."""

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fastreg_kernels.engine.layout import EXTRA, LOW, ROW_BLOCK, Layout
from fastreg_kernels.jit.target import WIDTH
from fastreg_kernels.nonlinear.interpreter import CODES

from ..data.columns import Array
from .derivatives import LEAVES, Graph, Term, differentiate
from .replay import Node, is_delicate

#: A region, and an index within it.
Place = tuple[int, int]
_JACOBIAN, _INPUTS, _VALUE, _SPARE, _SCALARS = range(5)


class Step(NamedTuple):
    name: str
    places: list[Place]  # of the result, then the operands


def _fuse(terms: list[Term], outputs: list[Term]) -> list[Term]:
    """Move each product that is used once into the product or sum that uses it.

    The arithmetic is the same, but its result is not stored and loaded again.
    """
    uses = Counter(x for term in terms if term.name not in LEAVES for x in term.operands)
    uses.update(outputs)
    absorbed = set()
    for term in terms:
        if term.name in ("chain", "add"):
            for inner, other in (term.operands, term.operands[::-1]):
                if inner.name == "chain" and inner.per_row and uses[inner] == 1:
                    term.name, term.operands = f"chain_{term.name}", (*inner.operands, other)
                    absorbed.add(inner)
                    break
    return [term for term in terms if term not in absorbed]


class Program:
    """Computes the model's value and Jacobian. Work on scalars comes first, once for each pass."""

    #: Whether agreement with NumPy on some rows says too little about the others.
    delicate = False

    def __init__(self, graph: Graph, outputs: list[Term], constants: int) -> None:
        """`outputs` are the columns of the Jacobian, then the value."""
        p = len(outputs) - 1
        needed = set(outputs)
        for term in reversed(graph.terms.values()):
            if term in needed and term.name not in LEAVES:
                needed.update(term.operands)
        terms = _fuse([term for term in graph.terms.values() if term in needed], outputs)
        self.numbers = [term.operands[0] for term in terms if term.name == "number"]
        self.scalars, self.columns = 2 * p + constants + len(self.numbers), 0
        self.scalar_steps: list[Step] = []
        self.row_steps: list[Step] = []

        starts = {"parameter": 0, "scale": p, "constant": 2 * p}
        last_use = {x: term for term in terms if term.name not in LEAVES for x in term.operands}
        targets = [(_JACOBIAN, j) for j in range(p)] + [(_VALUE, 0)]
        places: dict[Term, Place] = {}
        free: list[Place] = []
        for term in terms:
            if term.name == "input":
                places[term] = _INPUTS, term.operands[0]
            elif term.name == "number":
                places[term] = _SCALARS, 2 * p + constants + self.numbers.index(term.operands[0])
            elif term.name in starts:
                places[term] = _SCALARS, starts[term.name] + term.operands[0]
            elif not term.per_row:
                places[term], self.scalars = (_SCALARS, self.scalars), self.scalars + 1
            else:
                done = (places[x] for x in dict.fromkeys(term.operands) if last_use[x] is term)
                free += [place for place in done if place[0] == _SPARE]
                if term in outputs:
                    places[term] = targets[outputs.index(term)]
                elif free:
                    places[term] = free.pop()
                else:
                    places[term], self.columns = (_SPARE, self.columns), self.columns + 1
            if term.name not in LEAVES:
                step = Step(term.name, [places[x] for x in (term, *term.operands)])
                (self.row_steps if term.per_row else self.scalar_steps).append(step)
        for term, target in zip(outputs, targets, strict=True):
            if places[term] != target:  # The larger of a value and itself is a copy.
                self.row_steps.append(Step("maximum", [target, places[term], places[term]]))
        #: Tile columns for the results in progress and for a copy of the scalars.
        self.spare = self.columns + self.scalars * WIDTH // ROW_BLOCK + 1

    def scalar_column(self, layout: Layout) -> int:
        return layout.columns + EXTRA + self.columns

    def assemble(self, layout: Layout) -> Array:
        """The instructions, with offsets into the scalars and then into a tile."""
        first = (0, layout.p + 1, layout.columns + LOW, layout.columns + EXTRA)
        rows = []
        for steps, base in ((self.scalar_steps, 0), (self.row_steps, self.scalar_column(layout))):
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
def compile_tape(nodes: tuple[Node, ...], result: int, p: int, constants: int) -> Program:
    graph = Graph()
    value, slopes = differentiate(nodes, result, graph)
    zero = graph.term("number", 0.0), graph.one
    pairs = [(graph.term("scale", j), *slopes.get(j, zero)) for j in range(p)]
    columns = [scale * scalar * rows for scale, scalar, rows in pairs]
    program = Program(graph, [*columns, value], constants)
    program.delicate = is_delicate(nodes)
    return program


@lru_cache(maxsize=128)
def given_columns(p: int, first: int) -> Program:
    """For a model that Python evaluates: the inputs from `first` on are f, then J."""
    graph = Graph()
    columns = [graph.term("scale", j) * graph.term("input", first + 1 + j) for j in range(p)]
    return Program(graph, [*columns, graph.term("input", first)], 0)

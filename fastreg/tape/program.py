"""Compiling a tape into instructions, which depend on its operations and not on its constants."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fastreg_kernels.engine.layout import EXTRA, LOW, ROW_BLOCK, Layout
from fastreg_kernels.jit.target import WIDTH
from fastreg_kernels.nonlinear.interpreter import CODES

from ..data.columns import Array
from .derivatives import LEAVES, Graph, Term, differentiate
from .replay import Node, may_differ_on_few_rows

#: A region, and an index within it.
Place = tuple[int, int]
_JACOBIAN, _INPUTS, _VALUE, _SPARE, _SCALARS = range(5)
_FUSED = ("chain_chain", "chain_add", "multiply_add")


class Instruction(NamedTuple):
    """One operation of the interpreter, with the places that it writes and reads."""

    name: str
    places: list[Place]  # of the result, then the operands


def needed_terms(graph: Graph, outputs: Iterable[Term]) -> list[Term]:
    """Return the terms that the outputs depend on, in the graph's order."""
    needed = set(outputs)
    for term in reversed(graph.terms.values()):
        if term in needed and term.name not in LEAVES:
            needed.update(term.operands)
    return [term for term in graph.terms.values() if term in needed]


def _fuse(terms: list[Term], outputs: Iterable[Term]) -> dict[Term, tuple[str, tuple[Term, ...]]]:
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

    def __init__(self, graph: Graph, outputs: list[Term], constants: int) -> None:
        """Schedule the `outputs`, which are the columns of the Jacobian and then the value."""
        p, terms = len(outputs) - 1, needed_terms(graph, outputs)
        self.numbers = [term.operands[0] for term in terms if term.name == "number"]
        self.scalars, self.columns = 2 * p + constants + len(self.numbers), 0
        self.scalar_steps: list[Instruction] = []
        starts = {"parameter": 0, "scale": p, "constant": 2 * p}
        places: dict[Term, Place] = {}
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
        #: For a pass that needs no Jacobian.
        self.value_steps = self._schedule(graph, value, places)
        #: Tile columns for the results in progress and for a copy of the scalars.
        self.spare = self.columns + self.scalars * WIDTH // ROW_BLOCK + 1

    def _schedule(
        self, graph: Graph, outputs: dict[Place, Term], places: dict[Term, Place]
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
        first = (0, layout.p + 1, layout.columns + LOW, layout.columns + EXTRA)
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
def compile_tape(nodes: tuple[Node, ...], result: int, p: int, constants: int) -> Program:
    """Return the program for the node `result` and its derivatives in the p parameters."""
    graph = Graph()
    [(value, slopes)] = differentiate(nodes, [result], graph)
    zero = graph.term("number", 0.0), graph.one
    pairs = [(graph.term("scale", j), *slopes.get(j, zero)) for j in range(p)]
    columns = [scale * scalar * rows for scale, scalar, rows in pairs]
    program = Program(graph, [*columns, value], constants)
    program.needs_full_check, program.source = may_differ_on_few_rows(nodes), (nodes, result, p)
    return program


@lru_cache(maxsize=128)
def given_columns(p: int, first: int) -> Program:
    """Return the program for a model that Python evaluates: inputs from `first` are f and J."""
    graph = Graph()
    columns = [graph.term("scale", j) * graph.term("input", first + 1 + j) for j in range(p)]
    return Program(graph, [*columns, graph.term("input", first)], 0)

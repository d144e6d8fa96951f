"""Forward-mode differentiation of a tape (Wengert, 1964), with common subexpressions shared."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from fastreg_kernels.nonlinear.interpreter import FAMILY_OF

from .replay import Node

#: Leaves. A "parameter", "scale" or "constant" has a slot in the state, and an "input" a column.
#: A "number" is a constant that a derivative brings, and is part of the program.
LEAVES = ("parameter", "scale", "constant", "number", "input")


class GraphNode:
    """A node of an `ExpressionGraph`, whose arithmetic adds further nodes.

    Its products are those of the chain rule, in which zero times infinity is zero.
    """

    def __init__(self, graph: "ExpressionGraph", node: tuple[Any, ...]) -> None:
        self.graph, self.name, self.operands = graph, node[0], node[1:]
        leaf = self.name in LEAVES
        self.per_row: bool = self.name == "input" if leaf else any(x.per_row for x in self.operands)

    def __call__(self, name: str, *others: Any) -> "GraphNode":
        return self.graph.term(name, self, *others)

    def __add__(self, other: Any) -> "GraphNode":
        return self("add", other)

    def __sub__(self, other: Any) -> "GraphNode":
        return self("subtract", other)

    def __mul__(self, other: Any) -> "GraphNode":
        one = self.graph.one
        return self if other is one else other if self is one else self("chain", other)

    def __neg__(self) -> "GraphNode":
        return self("negative")

    def inverse(self) -> "GraphNode":
        return self.graph.one("divide", self)


class ExpressionGraph:
    """Distinct terms, in an order in which they can be computed."""

    def __init__(self) -> None:
        self.terms: dict[tuple[Any, ...], GraphNode] = {}
        self.one = self.term("number", 1.0)

    def term(self, name: str, *operands: Any) -> GraphNode:
        """Return the term for this operation on these operands, adding it if it is new."""
        if name not in LEAVES:
            operands = tuple(
                x if isinstance(x, GraphNode) else self.term("number", x) for x in operands
            )
        node = (name, *operands)
        if node not in self.terms:
            for member in FAMILY_OF.get(name, (name,)):  # A family is computed at once.
                self.terms[member, *operands] = GraphNode(self, (member, *operands))
        return self.terms[node]


def _base_derivative(
    out: GraphNode, base: GraphNode, exponent: GraphNode, _: GraphNode
) -> list[Any]:
    """Return the factors of ∂(base ** exponent)/∂base, in a form that holds at a base of zero."""
    at_zero = out.graph.term("power", 0.0, exponent - 1.0, -math.inf)
    return [exponent, base("where", out("divide", base), at_zero)]


def _gaussian(x: GraphNode) -> GraphNode:
    return (-x("multiply", x))("exp")


def _angle_rate(y: GraphNode, x: GraphNode) -> GraphNode:
    return (x * x + y * y).inverse()


def _sibling(name: str) -> Callable[..., list[Any]]:
    """Return the partial derivative that is another result of the same family."""
    return lambda out, *operands: [out.graph.term(name, *operands)]


#: For each operand, the factors of the partial derivative, from the result and the operands.
#: Operations that are not here have no slope.
PARTIALS: dict[str, Sequence[Callable[..., list[Any]]]] = {
    "add": [lambda *_: [], lambda *_: []],
    "subtract": [lambda *_: [], lambda *_: [-1.0]],
    "multiply": [lambda out, a, b: [b], lambda out, a, b: [a]],
    "divide": [lambda out, a, b: [b.inverse()], lambda out, a, b: [-1.0, b.inverse(), out]],
    "negative": [lambda *_: [-1.0]],
    # At 0 this takes the slope from above, so that a parameter can leave a start there.
    "absolute": [lambda out, a: [a("less", 0.0)("where", -1.0, 1.0)]],
    "sqrt": [lambda out, a: [0.5, out.inverse()]],
    "power": [_base_derivative, lambda out, base, exponent, log_size: [out * log_size]],
    "exp": [lambda out, a: [out]],
    "expm1": [lambda out, a: [a("exp")]],
    "log": [lambda out, a: [a.inverse()]],
    "log1p": [lambda out, a: [(a + 1.0).inverse()]],
    "tanh": [
        lambda out, a: [2.0, ((a + a)("exp") * 0.5 + (-(a + a))("exp") * 0.5 + 1.0).inverse()]
    ],
    "sin": [lambda out, a: [a("cos")]],
    "cos": [lambda out, a: [-1.0, a("sin")]],
    "arctan2": [
        lambda out, y, x: [x, _angle_rate(y, x)],
        lambda out, y, x: [-1.0, y, _angle_rate(y, x)],
    ],
    "arcsinh": [lambda out, a: [(a * a + 1.0)("sqrt").inverse()]],
    "erf": [lambda out, a: [2 / math.sqrt(math.pi), _gaussian(a)]],
    "erfc": [lambda out, a: [-2 / math.sqrt(math.pi), _gaussian(a)]],
    "gammaln": [lambda out, a: [a("digamma")]],
    "voigt": list(map(_sibling, FAMILY_OF["voigt"][1:])),
    **{name: [_sibling(f"{name}_slope")] for name in ("erfcx", "i0e", "i1e")},
}

#: A derivative as a scalar times a per-row term, so that scalar factors cost nothing for each row.
Derivative = tuple[GraphNode, GraphNode]


def _times(slope: Derivative, factors: list[Any]) -> Derivative:
    """Return a derivative multiplied by some factors."""
    scalar, rows = slope
    for factor in factors:
        term = factor if isinstance(factor, GraphNode) else scalar.graph.term("number", factor)
        scalar, rows = (scalar, rows * term) if term.per_row else (scalar * term, rows)
    return scalar, rows


def _plus(a: Derivative, b: Derivative) -> Derivative:
    """Return the sum of two derivatives."""
    if a[1] is b[1]:
        return a[0] + b[0], a[1]
    return _times((a[0].graph.one,) * 2, [a[0] * a[1] + b[0] * b[1]])


def _chosen(
    test: GraphNode, yes: dict[int, Derivative], no: dict[int, Derivative]
) -> dict[int, Derivative]:
    """Return the derivatives of `where(test, yes, no)` from those of its two branches.

    Choosing, and not multiplying by 0, keeps a NaN on the unused side out of the result.
    """
    graph, slopes = test.graph, {}
    for j in yes | no:
        sides = (side[j][0] * side[j][1] if j in side else 0.0 for side in (yes, no))
        slopes[j] = _times((graph.one, graph.one), [test("where", *sides)])
    return slopes


def differentiate(
    nodes: Sequence[Node],
    results: Sequence[int],
    graph: ExpressionGraph,
    variable: str = "parameter",
) -> list[tuple[GraphNode, dict[int, Derivative]]]:
    """Return the term of each result on a tape, and its derivatives in the variables it uses.

    Those are the parameters, or another kind of leaf.
    """
    terms: list[GraphNode] = []
    slopes: dict[GraphNode, dict[int, Derivative]] = {}
    for name, *places in nodes[: max(results) + 1]:
        operands = places if name in LEAVES else [terms[place] for place in places]
        if name == "convolved":  # Its value is an input, and its derivatives are the next ones.
            signal, out = operands
            columns = {j: graph.term("input", out.operands[0] + 1 + j) for j in slopes[signal]}
            slopes[out] = {j: (graph.one, column) for j, column in columns.items()}
        else:
            out = graph.term(name, *operands)
        terms.append(out)
        if out in slopes:
            continue
        own = slopes[out] = {}
        if name == variable:
            own[places[0]] = graph.one, graph.one
        elif name == "where":
            own.update(_chosen(operands[0], slopes[operands[1]], slopes[operands[2]]))
        elif name in ("maximum", "minimum"):
            own.update(_chosen(out("equal", operands[0]), *(slopes[x] for x in operands)))
        elif name == "multiply" and operands[0] is operands[1]:
            own.update({j: _times(x, [2.0, operands[0]]) for j, x in slopes[operands[0]].items()})
        else:
            for operand, partial in zip(operands, PARTIALS.get(name, ()), strict=False):
                factors = partial(out, *operands) if slopes[operand] else []
                for j, slope in slopes[operand].items():
                    part = _times(slope, factors)
                    own[j] = _plus(own[j], part) if j in own else part
    return [(terms[result], slopes[terms[result]]) for result in results]

"""The Schur complement as a sparse matrix, and its factorisation in order of least degree.

Nodes of low degree are eliminated exactly (Tinney and Walker, 1967), which disposes of the chains
and trees on which iterations crawl. A small core that remains is factored densely. A large one is
usually well connected, and goes to conjugate gradients. If they stall, the whole is factored
with random fill (Kyng and Sachdeva, 2016) as a preconditioner or, with slopes, more is eliminated.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from fastreg_kernels.absorbed import graph as kernels
from fastreg_kernels.absorbed.graph import EDGE, EDGES, MULTIPLIERS, PIVOTS, Graph, Lower, Scratch
from fastreg_kernels.absorbed.groups import SortedEffects, add_entries

from ...data.columns import Array
from ...support.frozen import once
from ...support.jobs import map_items
from ..factor import eliminate_all
from .gradients import NULL, Goal, Solved, conjugate_gradients, dots, reciprocal, scaled
from .iterations import tick

#: A graph with this many edges takes about 1 GB.
MOST_EDGES = 1 << 24
#: Updates, sorted rows, or columns of a dense inverse, between chances to hear Ctrl-C.
_EFFORT, _ROWS, _BLOCK = 1 << 23, 1 << 18, 512
#: The most nodes in a dense core at first, and the most that one may ever have.
_DENSE, MOST_DENSE = 400, 12_000
#: The steps on a core before more is eliminated, and the most once nothing more can be.
_PATIENCE, MOST_STEPS = 150, 20_000
#: Spare items that keep different threads' small arrays out of one cache line.
_APART = 16
#: With unit weights, a pivot under this share of its diagonal entry is the rounding of zero.
_DEPENDENT = 1e-10


def new_graph(nodes: int, edges: int, *parts: Graph) -> Graph:
    """Return the sum of some graphs, with room for at least so many edges."""
    room = 1 << max(edges - 1, 63).bit_length()
    heads, degrees, slots = (np.zeros(size, np.int64) for size in (nodes, nodes, 2 * room))
    stored = np.empty(EDGE * (room + 1), np.int64), np.empty(room + 1)
    graph = Graph(
        np.zeros(nodes), heads, degrees, np.zeros(3 + _APART, np.int64), room, slots, *stored
    )
    for part in parts:
        kernels.add_edges(graph, part.counters[EDGES], part.edges[EDGE:], EDGE, part.values[1:])
        np.add(graph.diagonal, part.diagonal, out=graph.diagonal)
    return graph


def new_scratch(groups: SortedEffects, nodes: int) -> Scratch:
    """Return the room that one thread needs to go through the groups."""
    places, listed = np.zeros((2, nodes + 1), np.int64)
    parts, row_nodes = np.empty((2, groups.width + _APART), np.int64)
    sums, row_values = np.empty(groups.depth * nodes), np.empty(groups.width + _APART)
    return Scratch(nodes, places, listed, sums, parts, row_nodes, row_values)


def runs_of_groups(groups: SortedEffects, first: int, end: int) -> list[tuple[int, int]]:
    """Return runs of these groups that have few enough rows for Ctrl-C to be heard."""
    starts = np.asarray(groups.starts)
    cuts = starts.searchsorted(np.arange(starts[first], starts[end], _ROWS)[1:]).tolist()
    return list(zip([first, *cuts], [*cuts, end], strict=True))


def form(
    groups: SortedEffects, cuts: list[int], nodes: int, side: int, most: int = MOST_EDGES
) -> Graph | None:
    """Return the Schur complement, or None if it has too many edges.

    `cuts` make the tasks, and the first `side` columns are taken to be dense, as years are.
    """
    tasks = len(cuts) - 1
    runs = [runs_of_groups(groups, *cuts[t : t + 2]) for t in range(tasks)]
    guess = min((2 + side) * (nodes - side), groups.rows // 4, most) // tasks
    graphs = [new_graph(nodes, guess) for _ in runs]
    borders = np.zeros((tasks, side + _APART, side))
    scratches = [new_scratch(groups, nodes) for _ in runs]

    def advance(t: int) -> bool:
        first, end = runs[t].pop() if runs[t] else (0, 0)
        dense = side, borders[t] if side else np.zeros(1)
        while (first := kernels.form(groups, first, end, graphs[t], scratches[t], *dense)) < end:
            if graphs[t].room >= most:
                return False
            graphs[t] = new_graph(nodes, min(4 * graphs[t].room, most), graphs[t])
        return True

    while any(runs):
        tick()
        if not all(map_items(advance, range(tasks))) or _count_edges(*graphs) > most:
            return None
    graph = new_graph(nodes, min(3 * _count_edges(*graphs) // 2, most) + side * side, *graphs)
    border, (a, b) = borders.sum(axis=0), np.triu_indices(side, 1)
    kernels.add_edges(graph, len(a), a << 32 | b, 1, border[a, b] + border[b, a])
    return graph


def _edges_of(graph: Graph) -> tuple[Array, Array]:
    """Return each edge's ends and value."""
    end = _count_edges(graph) + 1
    return graph.edges[EDGE : EDGE * end : EDGE], graph.values[1:end]


def _count_edges(*graphs: Graph) -> int:
    return sum(int(graph.counters[EDGES]) for graph in graphs)


class Elimination:
    """S = L D Lᵀ for the nodes that have been eliminated, with what is left of S on the others."""

    def __init__(self, graph: Graph, mass: Array, is_sampled: bool = False) -> None:
        """Take a graph, which is overwritten. `mass` is the diagonal of D₂ᵀWD₂."""
        nodes, self._is_sampled = len(mass), is_sampled
        self.graph, self._mass, self._least = graph, mass, NULL * mass
        pivots, starts = np.zeros((2, nodes + 1), np.int64)
        neighbours, multipliers = np.empty(graph.room, np.int64), np.empty(graph.room)
        self.lower = Lower(pivots, starts, neighbours, multipliers, np.zeros(nodes))
        #: The nodes that are left.
        self.core = np.arange(nodes)
        self._most_dense = self._most_degree = 0

    @classmethod
    def approximate(cls, graph: Graph, mass: Array, firsts: list[int]) -> "Elimination":
        """Return a preconditioner for S from its block for each factor, which is a Laplacian.

        The factors begin at these columns.
        """
        ends, values = _edges_of(graph)
        lesser, greater, factors = ends >> 32, ends & (1 << 32) - 1, np.sort(firsts)
        is_own = factors.searchsorted(lesser, "right") == factors.searchsorted(greater, "right")
        ends, values = ends[own := is_own & (values < 0)], values[own]
        blocks = new_graph(len(mass), 2 * len(ends))
        kernels.add_edges(blocks, len(ends), ends, 1, values)
        for nodes in lesser, greater:
            blocks.diagonal[:] -= np.bincount(nodes[own], values, len(mass))
        found, most = cls(blocks, mass, True), 0
        while len(found.core):
            most = max(most + 1 + most // 8, int(found.graph.degrees[found.core].min()))
            found._sweep(most)
        return found

    def rank(self) -> int:
        """Return the rank, by pivoted Cholesky. It is for a small S of which nothing is gone."""
        from scipy.linalg.lapack import dpstrf

        matrix = self._dense()
        roots = np.sqrt(reciprocal(matrix.diagonal(), 1e-11 * self._mass))
        live = np.flatnonzero(roots)
        matrix = matrix[np.ix_(live, live)] * roots[live] * roots[live, None]
        return int(dpstrf(matrix, _DEPENDENT)[2]) if len(live) else 0

    def _core_edges(self) -> tuple[Array, Array, Array]:
        """Return the edges within the core, and the places of their lesser and greater ends."""
        graph, places = self.graph, np.full(len(self._mass), -1)
        places[self.core] = np.arange(len(self.core))
        ends = _edges_of(graph)[0]
        lesser, greater = places[ends >> 32], places[ends & (1 << 32) - 1]
        inside = np.flatnonzero((lesser | greater) >= 0)
        return inside + 1, lesser[inside], greater[inside]

    def _dense(self) -> Array:
        """Return the upper triangle of the core."""
        edges, lesser, greater = self._core_edges()
        matrix = np.diag(self.graph.diagonal[self.core])
        matrix[lesser, greater] = self.graph.values[edges]
        return matrix

    @property
    def is_exact(self) -> bool:
        """Whether the core is factored too."""
        return len(self.core) <= self._most_dense

    def go_further(self) -> bool:
        """Allow more fill and a larger dense core, and return whether that was possible."""
        if self._most_dense >= MOST_DENSE:
            return False
        degrees = self.graph.degrees
        typical = int(np.median(degrees)) if not self._most_degree else 0
        self._most_degree = min(2 * self._most_degree or min(typical + 12, 48), 512)
        self._most_dense = min(2 * self._most_dense or _DENSE, MOST_DENSE)
        most = 0
        while len(self.core):
            most = max(most + 1 + most // 8, int(self.graph.degrees[self.core].min()))
            is_dense = self.is_exact and 16 * most > len(self.core)
            if is_dense or most > self._most_degree or not self._sweep(most):
                break
        for name in "_triangle", "_transposed", "_core_factor", "_core_matrix":
            vars(self).pop(name, None)
        return True

    def _sweep(self, most: int) -> bool:
        """Eliminate the nodes with at most so many neighbours. Return False if room ran out."""
        nodes, fill = self.core, most * (4 if self._is_sampled else most)
        while len(nodes):
            graph, lower = self.graph, self.lower
            done = kernels.eliminate(
                graph, lower, len(nodes), nodes, most, self._least, _EFFORT, self._is_sampled
            )
            if len(nodes := nodes[done:]) and _count_edges(graph) + fill > graph.room:
                if graph.room >= MOST_EDGES and not self._is_sampled:
                    break
                larger = new_graph(len(self._mass), 2 * graph.room, graph)
                self.graph = larger._replace(degrees=graph.degrees, counters=graph.counters)
                neighbours, multipliers = (np.resize(a, larger.room) for a in lower[2:4])
                self.lower = lower._replace(neighbours=neighbours, multipliers=multipliers)
        self.core = self.core[self.graph.degrees[self.core] >= 0]
        return not len(nodes)

    @once
    def _triangle(self) -> tuple[Array, Array, Array]:
        """The rows, columns and values of I − L, column by column."""
        lower, (pivots, count) = self.lower, self.graph.counters[[PIVOTS, MULTIPLIERS]]
        columns = np.repeat(lower.pivots[:pivots], np.diff(lower.starts[: pivots + 1]))
        return lower.neighbours[:count], columns, -lower.multipliers[:count]

    @once
    def _transposed(self) -> list[Array]:
        """The same of I − Lᵀ, from the last row up."""
        rows, columns, values = self._triangle
        return [np.ascontiguousarray(own[::-1]) for own in (columns, rows, values)]

    @once
    def _core_factor(self) -> tuple[Array, Array]:
        """Which of the core's nodes are independent, and their Cholesky factor, in lower form."""
        matrix = self._dense()
        eliminate_all(len(matrix), len(matrix), matrix, self._least[self.core])
        kept = matrix.diagonal() > 0
        matrix[:, ~kept] = 0
        matrix[~kept, ~kept] = 1
        return kept, matrix.T

    @once
    def _core_matrix(self) -> tuple[Array, Array, Array]:
        """The rows, columns and values of the core's entries off the diagonal."""
        edges, lesser, greater = self._core_edges()
        values = np.tile(self.graph.values[edges], 2)
        return np.append(lesser, greater), np.append(greater, lesser), values

    def solve(self, b: Array, goal: Goal) -> Solved:
        """Return a solution of S x = b. It has not converged if the core's iterations stall."""
        if len(self.core) and not self._most_dense:
            self.go_further()
        x, (rows, columns, values) = b.copy(), self._triangle
        add_entries(len(rows), rows, columns, values, x.shape[1], x, x)
        solution = scaled(self.lower.inverse, x)
        core = self._solve_core(x[self.core], goal._replace(left=goal.left - dots(x, solution)))
        solution[self.core] = core.x
        add_entries(len(rows), *self._transposed, x.shape[1], solution, solution)
        # The least eigenvalue is no less than that of a chain whose every link is the weakest.
        weakest = max(np.max(self._mass * self.lower.inverse), core.magnification)
        return core._replace(x=solution, magnification=weakest * len(x) ** 2)

    def _solve_core(self, b: Array, goal: Goal) -> Solved:
        from scipy.linalg.lapack import dpotrs

        if not len(b):
            return Solved(b, np.zeros(b.shape[1]), 1.0)
        if self.is_exact:
            kept, factor = self._core_factor
            weakest = np.max(kept * self._mass[self.core] / factor.diagonal() ** 2)
            x = dpotrs(factor, b * kept[:, None], lower=True)[0]
            return Solved(x, np.zeros(b.shape[1]), weakest)
        diagonal, entries = self.graph.diagonal[self.core], self._core_matrix
        most = MOST_STEPS if self._most_dense >= MOST_DENSE else _PATIENCE

        def product(x: Array) -> Array:
            out = scaled(diagonal, x)
            add_entries(len(entries[0]), *entries, x.shape[1], x, out)
            return out

        def goes_on(steps: int, to_come: Callable[[], float]) -> bool:
            return steps < most and (4 * steps < most or steps + to_come() < 2 * most)

        inverse = partial(scaled, reciprocal(diagonal, self._least[self.core]))
        return conjugate_gradients(product, inverse, b, goal, goes_on)

    def inverse(self) -> Graph | None:
        """Return a generalised inverse of S on the edges of its graph, or None if S is too big."""
        from scipy.linalg.lapack import dpotrs

        while not self.is_exact:
            if not self.go_further():
                return None
        graph, nodes = self.graph, len(self._mass)
        inverse = graph._replace(diagonal=np.zeros(nodes), values=np.zeros_like(graph.values))
        edges, lesser, greater = self._core_edges()
        for first in range(0, len(self.core), _BLOCK):  # a block at a time, to hear Ctrl-C
            kept, factor = self._core_factor
            size = min(_BLOCK, len(kept) - first)
            block = dpotrs(factor[first:, first:], np.eye(len(kept) - first, size), lower=True)[0]
            inverse.diagonal[self.core[first:][:size]] = block.diagonal() * kept[first:][:size]
            own = np.flatnonzero((lesser >= first) & (lesser < first + size))
            inverse.values[edges[own]] = block[greater[own] - first, lesser[own] - first]
        step, work = 1 + _EFFORT // self._most_degree**2, np.empty(nodes)
        for end in range(int(graph.counters[PIVOTS]), 0, -step):
            kernels.invert(inverse, self.lower, max(end - step, 0), end, work)
        return inverse

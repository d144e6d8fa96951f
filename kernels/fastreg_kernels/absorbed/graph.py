"""The Schur complement as a graph: forming it, eliminating its nodes, and inverting it in part.

A symmetric matrix has a node for each column and an edge for each entry off the diagonal. Edges are
found by hashing, and each node has a linked list of its own, so fill can be added as it arises.
"""

from typing import NamedTuple

from ..jit import Float, Floats, Int, Ints, kernel, routine, traced
from ..jit.simd import Operand, Value, Variables, intrinsic, lift, loop, repeat, when, where
from ..sparse.entries import entry_code
from .groups import FloatField, IntField, SortedEffects

# An edge's integers: its ends as lesser << 32 | greater, and the next edge of each. 0 is no edge.
ENDS, NEXT_OF_LESSER, NEXT_OF_GREATER = range(3)
EDGE = 3
# The counters of a graph.
EDGES, PIVOTS, MULTIPLIERS = range(3)
_LOW = (1 << 32) - 1


class Graph(NamedTuple):
    """A symmetric sparse matrix. Edges count from 1."""

    diagonal: FloatField
    #: Each node's first edge, and its number of live neighbours or, once it is eliminated, -1.
    heads: IntField
    degrees: IntField
    counters: IntField
    #: The most edges, which is a power of two. There are twice as many slots.
    room: int
    slots: IntField
    edges: IntField
    values: FloatField


class Lower(NamedTuple):
    """The columns of L, in L D Lᵀ, for the nodes that have been eliminated."""

    pivots: IntField
    #: Pivot k has the multipliers from starts[k] to starts[k + 1].
    starts: IntField
    neighbours: IntField
    multipliers: FloatField
    #: For each node, one over its entry in D, or 0 if it depends on earlier ones.
    inverse: FloatField


@traced
def _edge(graph: Graph, a: int, b: int) -> Int:
    """Return the edge between two nodes, after adding it with a value of 0 if there is none."""
    lesser, greater = intrinsic("smin", a, b), intrinsic("smax", a, b)
    key, mask = lesser << 32 | greater, 2 * graph.room - 1
    slot = Variables([(key * 0x9E3779B97F4A7C15 >> 32) & mask])

    def is_taken() -> Int:
        edge = graph.slots[slot[0]]
        return (graph.edges[EDGE * edge + ENDS] != key) & (edge != 0)

    for _ in repeat(is_taken):
        slot[0] = (slot[0] + 1) & mask
    with when(graph.slots[slot[0]] == 0):
        edge = graph.counters[EDGES] + 1
        graph.counters[EDGES] = graph.slots[slot[0]] = edge
        graph.edges[EDGE * edge + ENDS], graph.values[edge] = key, lift(0.0)
        for node, which in (lesser, NEXT_OF_LESSER), (greater, NEXT_OF_GREATER):
            graph.edges[EDGE * edge + which], graph.heads[node] = graph.heads[node], edge
            graph.degrees[node] += 1
    return graph.slots[slot[0]]


@traced
def _add_outer(
    graph: Graph, count: int, nodes: Ints, x: Floats, factor: float, side: int, border: Floats
) -> None:
    """Add factor·x xᵀ on these distinct nodes, with a border as in `form`. There must be room."""
    for a in loop(0, count):
        node, scaled = nodes[a], factor * x[a]
        graph.diagonal[node] += scaled * x[a]
        for b in loop(0, a):
            is_dense = (node < side) & (nodes[b] < side)
            with when(is_dense):
                border[node * side + nodes[b]] += scaled * x[b]
            with when(~is_dense):
                graph.values[_edge(graph, node, nodes[b])] += scaled * x[b]


@routine
def _multiply(graph: Graph, count: int, nodes: Ints, x: Floats, out: Floats) -> None:
    """Write the matrix's block on these nodes times x. The block must have all its edges."""
    for a in range(count):
        out[a] = graph.diagonal[nodes[a]] * x[a]
        for b in range(a):
            value = graph.values[_edge(graph, nodes[a], nodes[b])]
            out[a] += value * x[b]
            out[b] += value * x[a]


@kernel
def add_edges(graph: Graph, count: int, ends: Ints, stride: int, values: Floats) -> None:
    """Add some edges, whose ends are every so many integers. There must be room."""
    for e in range(count):
        graph.values[_edge(graph, ends[stride * e] >> 32, ends[stride * e] & _LOW)] += values[e]


class Scratch(NamedTuple):
    """Room for the columns that one group of rows has."""

    size: int
    #: For each column, one more than its place in `nodes`, or 0. It is left all 0.
    places: IntField
    nodes: IntField
    #: For each part of the largest term, `size` floats: the columns' weighted products with it.
    sums: FloatField
    #: The parts that vary within the group, and then one row's columns in them, with its values.
    parts: IntField
    row_nodes: IntField
    row_values: FloatField


@traced
def _varying_parts(groups: SortedEffects, g: int, parts: Ints) -> Int:
    """List the parts that the largest term does not absorb whole in a group, and count them."""
    count, start, stop = Variables([lift(0)]), groups.starts[g], groups.starts[g + 1]
    for f in loop(0, where(stop > start, groups.width, 0)):
        own, changes = groups.entries + 4 * f, Variables([where(groups.has_slopes, 1, 0)])
        first = entry_code(own, start * groups.width)
        for i in loop(start + 1, stop):
            changes[0] |= entry_code(own, i * groups.width) ^ first
        parts[count[0]] = f
        count[0] += where(changes[0] != 0, 1, 0)
    return count[0]


def _if_stored(is_stored: Operand, values: Floats, place: Operand) -> Value:
    return where(is_stored, values[where(is_stored, place, 0)], 1.0)


@traced
def _read_row(groups: SortedEffects, i: int, width: int, to: Scratch) -> Float:
    """Copy a row's columns and values in the parts that vary, and return its weight."""
    for k in loop(0, width):
        f = to.parts[k]
        to.row_nodes[k] = entry_code(groups.entries, i * groups.width + f)
        to.row_values[k] = _if_stored(groups.has_slopes, groups.values, f * groups.rows + i)
    return _if_stored(groups.is_weighted, groups.weights, i)


@traced
def _basis(groups: SortedEffects, i: int, a: int) -> Float:
    return _if_stored(groups.has_slopes, groups.values, (groups.width + a) * groups.rows + i)


@traced
def _collect(groups: SortedEffects, g: int, width: int, to: Scratch) -> Int:
    """List a group's distinct columns with their sums, and count them. `places` is left set."""
    count = Variables([lift(0)])
    for i in loop(groups.starts[g], where(width != 0, groups.starts[g + 1], 0)):
        weight = _read_row(groups, i, width, to)
        for k in loop(0, width):
            node = to.row_nodes[k]
            is_new = to.places[node] == 0
            to.nodes[count[0]] = node
            count[0] += where(is_new, 1, 0)
            to.places[node] = place = where(is_new, count[0], to.places[node])
            for a in loop(0, groups.depth):
                at, share = (
                    a * to.size + place - 1,
                    weight * to.row_values[k] * _basis(groups, i, a),
                )
                to.sums[at] = where(is_new, 0.0, to.sums[at]) + share
    return count[0]


@kernel
def form(
    groups: SortedEffects,
    first: int,
    end: int,
    graph: Graph,
    to: Scratch,
    side: int,
    border: Floats,
) -> int:
    """Add these groups' shares of the Schur complement, and return the first that has no room.

    Entries among the first `side` columns go to either triangle of a dense `border` instead.
    """
    for g in range(first, end):
        width = _varying_parts(groups, g, to.parts)
        count = _collect(groups, g, width, to)
        for k in range(count):
            to.places[to.nodes[k]] = 0
        if (side < to.size) & (graph.counters[EDGES] + count * (count - 1) // 2 > graph.room):
            return g
        for a in range(groups.depth):
            factor = -groups.inverse_mass[a * groups.levels + g]
            _add_outer(graph, count, to.nodes, to.sums + a * to.size, factor, side, border)
        for i in range(groups.starts[g], groups.starts[g + 1] if width else 0):
            weight = _read_row(groups, i, width, to)
            _add_outer(graph, width, to.row_nodes, to.row_values, weight, side, border)
    return end


@routine
def _add_tree(graph: Graph, count: int, nodes: Ints, x: Floats, pivot: float, seed: int) -> None:
    """Subtract pivot·x xᵀ from a Laplacian in expectation, with a random tree for its clique.

    The neighbours are sorted by weight, and each is joined to a heavier one, which is drawn in
    proportion to its weight (Gao, Kyng and Spielman, 2023). The entries of x are negative.
    """
    gap = count // 3 + 1
    while gap:  # Shell's sort
        for a in range(gap, count):
            node, value, b = nodes[a], x[a], a
            while b >= gap and x[b - gap] < value:
                nodes[b], x[b], b = nodes[b - gap], x[b - gap], b - gap
            nodes[b], x[b] = node, value
        gap = gap // 3 + (gap == 2)
    for a in range(count):
        graph.diagonal[nodes[a]] += pivot * x[a]
    for a in range(count - 2, -1, -1):  # For now, x holds the sums from each entry on.
        x[a] += x[a + 1]
    for a in range(count - 1):
        seed = seed * 6364136223846793005 + 1442695040888963407
        drawn, low, high = x[a + 1] * ((seed >> 24 & _LOW) + 1) / (_LOW + 1), a + 1, count - 1
        while low < high:
            middle = (low + high + 1) // 2
            low, high = (middle, high) if x[middle] <= drawn else (low, middle - 1)
        x[a] -= x[a + 1]
        weight = pivot * x[a] * x[a + 1]
        graph.values[_edge(graph, nodes[a], nodes[low])] -= weight
        graph.diagonal[nodes[a]] += weight
        graph.diagonal[nodes[low]] += weight


@kernel
def eliminate(
    graph: Graph,
    lower: Lower,
    count: int,
    nodes: Ints,
    most: int,
    least: Floats,
    effort: int,
    is_sampled: bool,
) -> int:
    """Eliminate those of the `nodes` that have at most `most` neighbours when their turn comes.

    A pivot that is not over its entry in `least` counts as 0. Return how many nodes were dealt with
    before the room or the `effort`, in updates, ran out. If fill `is_sampled`, the graph must be a
    Laplacian, and the factor is only a preconditioner.
    """
    for turn in range(count):
        node = nodes[turn]
        degree, first = graph.degrees[node], graph.counters[MULTIPLIERS]
        if not 0 <= degree <= most:
            continue
        fill = 4 * degree if is_sampled else degree * (degree - 1) // 2
        if (effort < 0) | (graph.counters[EDGES] + fill > graph.room):
            return turn
        neighbours, multipliers = lower.neighbours + first, lower.multipliers + first
        pivot, edge, found = graph.diagonal[node], graph.heads[node], 0
        lower.inverse[node] = inverse = 1 / pivot if pivot > least[node] else 0.0
        while edge:
            ends = graph.edges[EDGE * edge + ENDS]
            other = (ends >> 32) + (ends & _LOW) - node
            if graph.degrees[other] >= 0:
                graph.degrees[other] -= 1
                neighbours[found], multipliers[found] = other, graph.values[edge] * inverse
                found += 1
            edge = graph.edges[EDGE * edge + (NEXT_OF_LESSER if node < other else NEXT_OF_GREATER)]
        if is_sampled:
            _add_tree(graph, found, neighbours, multipliers, pivot, node)
        else:
            _add_outer(graph, found, neighbours, multipliers, -pivot, 0, least)
        graph.degrees[node], lower.pivots[graph.counters[PIVOTS]] = -1, node
        graph.counters[PIVOTS] += 1
        graph.counters[MULTIPLIERS] = lower.starts[graph.counters[PIVOTS]] = first + found
        effort -= fill
    return count


@kernel
def invert(inverse: Graph, lower: Lower, first: int, end: int, work: Floats) -> None:
    """Write the inverse's entries for these pivots, given those of all later nodes.

    It is the recursion of Takahashi, Fagan and Chen (1973), which needs no entry outside the graph.
    """
    for k in range(end - 1, first - 1, -1):
        node, at = lower.pivots[k], lower.starts[k]
        count, neighbours = lower.starts[k + 1] - at, lower.neighbours + at
        _multiply(inverse, count, neighbours, lower.multipliers + at, work)
        inverse.diagonal[node] = lower.inverse[node]
        for a in range(count):
            inverse.diagonal[node] += lower.multipliers[at + a] * work[a]
            inverse.values[_edge(inverse, node, neighbours[a])] = -work[a]


@kernel
def leverage(
    groups: SortedEffects,
    first: int,
    end: int,
    inverse: Graph,
    to: Scratch,
    work: Floats,
    out: Floats,
) -> None:
    """Write w dᵀS⁻¹d for each sorted row, where d is its row of (I − P₁)D₂."""
    for g in range(first, end):
        width = _varying_parts(groups, g, to.parts)
        count, spare = _collect(groups, g, width, to), work + groups.depth * to.size
        for a in range(groups.depth):
            _multiply(inverse, count, to.nodes, to.sums + a * to.size, work + a * to.size)
        for i in range(groups.starts[g], groups.starts[g + 1]):
            weight, square = _read_row(groups, i, width, to), 0.0
            _multiply(inverse, width, to.row_nodes, to.row_values, spare)
            for k in range(width):
                square += spare[k] * to.row_values[k]
            for a in range(groups.depth):
                share = _basis(groups, i, a) * groups.inverse_mass[a * groups.levels + g]
                solved = work + a * to.size
                for k in range(width):
                    square -= 2 * share * to.row_values[k] * solved[to.places[to.row_nodes[k]] - 1]
                for b in range(groups.depth):
                    both = share * _basis(groups, i, b) * groups.inverse_mass[b * groups.levels + g]
                    for k in range(count):
                        square += both * solved[k] * to.sums[b * to.size + k]
            out[i] = weight * square
        for k in range(count):
            to.places[to.nodes[k]] = 0

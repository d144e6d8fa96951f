"""The weighted projection on the effects' columns, from a column's sums by level.

The largest term is eliminated exactly. What is left is a Schur complement S on the other terms'
levels: for workers and firms, the Laplacian of the graph in which movers join firms. If that is
well connected, conjugate gradients need few products with it, and it is never formed. If not, it is
sparse, and is factored.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fastreg_kernels.absorbed import graph, levels
from fastreg_kernels.absorbed.groups import FINISH, PRODUCT, PROJECTORS, START, SortedEffects

from ...data.columns import Array
from ...support.frozen import once
from ...support.jobs import map_items, map_runs
from . import elimination
from .elimination import MOST_STEPS, Elimination
from .gradients import Goal, Solved, conjugate_gradients, dots, reciprocal, scaled
from .structure import Structure
from .terms import EffectTerm, components, describe

#: With at most so many columns outside the largest term, the rank is always exact.
EXACT_RANK = 1000
#: What is left of a slope within a level is rounding if it is under the first share of its length,
#: or the second of its centred length.
ROUNDING, ALIASED = 1e-13, 1e-9
#: The products with S that are always tried, and the entries that show what forming it would cost.
_TRIAL_STEPS, _SAMPLE = 8, 1 << 20
#: What forming and factoring S costs, in a product's work on one row: for each row and each edge.
_ROW_COST, _EDGE_COST = 8, 60
_NOTHING: Array = np.zeros(1)


def _copy_levels(codes: Array, values: Array, out: Array, run: slice) -> float:
    """Copy a run of values, with 0 for rows out of the fit, and return the greatest size."""
    out[run] = found = np.where(codes[run] > 0, values[run], 0.0)
    return float(max(found.max(), -found.min()))


class Projection:
    """Weighted least squares on the columns of some absorbed terms.

    A *table* has a row for each of those columns, and a *lane* for each vector that is projected.
    Slopes are made orthogonal within each level, and a table refers to them in that form.
    """

    def __init__(
        self,
        structure: Structure,
        weights: Array | None,
        scale: float = 1.0,
        mass: Array | None = None,
    ) -> None:
        """Take float64 weights or None for ones, and a power of four that makes them moderate.

        `mass` may be given if there are no slopes, as for a chunk whose levels have other rows too.
        """
        self.structure, self.scale = structure, scale
        self.weights = weights if weights is None or scale == 1 else weights * scale
        #: Each part's codes, any values, and first column, in the order of the terms.
        self.parts: list[tuple[Array, Array | None, int]] = []
        #: For each term with slopes, its orthogonal parts in terms of the given ones, by level.
        self._changes: dict[int, Array] = {}
        #: The weighted sum of squares of each column.
        self.mass = np.empty(structure.columns) if mass is None else mass
        for f, term in enumerate(structure.terms):
            values: list[Array | None] = [None]
            if mass is None:
                values, masses = self._orthogonalise(f, term)
                self.mass[structure.firsts[f] :][: term.depth * term.size] = np.concatenate(masses)
            self.parts += zip(
                [term.codes] * term.depth, values, structure.part_firsts(f), strict=True
            )
        self._inverse_mass = reciprocal(self.mass)

    @property
    def weight(self) -> float:
        """The sum of the weights."""
        return float(self.mass[self.structure.firsts[0] :][: self.structure.terms[0].size].sum())

    def __getstate__(self) -> dict[str, Any]:
        addresses = "_groups", "description"
        return {name: value for name, value in vars(self).items() if name not in addresses}

    def _orthogonalise(self, f: int, term: EffectTerm) -> tuple[list[Array | None], list[Array]]:
        """Return a term's parts and their masses, by Gram–Schmidt twice over in each level."""

        def products(*vectors: Array | None) -> Array:
            given = [vector for vector in (self.weights, *vectors) if vector is not None]
            return term.sums(*given) if given else term.counts * 1.0

        def subtract(shares: Array, earlier: Array | None, run: slice) -> None:
            found = shares.take(term.codes[run])
            own[run] -= found if earlier is None else np.multiply(found, earlier[run], out=found)

        values: list[Array | None] = [None] * term.intercept
        masses = [products()] * term.intercept
        if term.slopes:
            change = self._changes[f] = np.zeros((term.depth, term.depth, term.size))
            change[0, 0] = 1
        for a, slope in enumerate(term.slopes, term.intercept):
            own = np.empty_like(slope)
            peak = max(map_runs(len(own), partial(_copy_levels, term.codes, slope, own)))
            change[a, a] = unit = (
                np.ldexp(1.0, -np.frexp(peak)[1].clip(-1000)) if not 1e-30 < peak < 1e30 else 1.0
            )
            if unit != 1:
                own *= unit
            least = ROUNDING**2 * products(own, own)
            for turn, b in enumerate(2 * list(range(a))):
                share = products(own, values[b]) * reciprocal(masses[b])
                map_runs(len(own), partial(subtract, share, values[b]))
                change[a] -= share * change[b]
                if not turn and a > 1:
                    least = np.maximum(least, ALIASED**2 * products(own, own))
            mass = products(own, own)
            mass[mass <= least] = 0
            if term.counts[mass == 0].any():
                own *= (mass > 0).take(term.codes)
            values.append(own)
            masses.append(mass)
        return values, masses

    @once
    def description(self) -> Array:
        """The parts as kernels read them."""
        return describe(self.parts)

    def sum_effects(self, effects: Array, out: Array) -> None:
        """Write each row's sum of the effects in a table of one lane."""
        parts = self.description, len(self.parts)
        map_runs(
            len(out), lambda run: levels.sum_effects(*parts, run.start, run.stop, effects, out)
        )

    def orthogonalise_sums(self, table: Array) -> None:
        """Turn sums by the structure's `given_parts` into sums by these parts, in place."""
        for f, change in self._changes.items():
            own = table[self.structure.firsts[f] :][: change[0].size].reshape(*change.shape[1:], -1)
            own[:] = np.einsum("abl,blk->alk", change, own)

    def by_term(self, table: Array) -> list[Array]:
        """Return a table as each term's intercepts and slopes, of shape (parts, codes, lanes)."""
        found = []
        for f, term in enumerate(self.structure.terms):
            first = self.structure.firsts[f]
            own = table[first : first + term.depth * term.size].reshape(term.depth, term.size, -1)
            found.append(np.einsum("abl,alk->blk", self._changes[f], own) if term.slopes else own)
        return found

    # Solving.

    @once
    def _groups(self) -> SortedEffects:
        s, weights = self.structure, _NOTHING
        values: Array = _NOTHING
        if is_weighted := s.has_slopes or self.weights is not None:
            weights = s.in_order(self.weights)
        if s.has_slopes:
            values = np.empty((len(self.parts), s.n_obs))
            for f, (_, own, _) in enumerate(sorted(self.parts, key=lambda part: part[2])):
                s.in_order(own, values[f])
        return SortedEffects(
            s.starts,
            len(s.starts) - 1,
            s.n_obs,
            s.entries.ctypes.data,
            s.width,
            s.terms[s.largest].depth,
            self._inverse_mass[s.unknowns :],
            weights,
            values,
            is_weighted,
            s.has_slopes,
        )

    def _project(self, task: int, x: Array, means: Array = _NOTHING) -> Array:
        """Return the total of one of the tasks of `fastreg_kernels.absorbed.groups`."""
        groups, cuts = self._groups, self.structure.group_cuts
        size = 4 if groups.has_slopes or x.shape[1] % 8 else 8
        kind = groups.depth, self.weights is not None, groups.has_slopes, size
        general = (0, 0, True, True, size) if groups.has_slopes else (0, *kind)
        kernel = PROJECTORS.get((groups.width, *kind), PROJECTORS[general])
        kernel.load()  # here, where Ctrl-C can stop a compilation

        def work(t: int) -> Array:
            out = _NOTHING if task == FINISH else np.zeros(x.shape)
            spare = np.empty(4 * groups.depth)
            kernel(groups, cuts[t], cuts[t + 1], task, x.shape[1], x, means, out, spare)
            return out

        total, *others = map_items(work, range(len(cuts) - 1))
        for other in others:
            total += other
        return total

    def explained_by_largest(self, sums: Array) -> Array:
        """Return the sums of squares that the largest term alone explains, given the sums."""
        own = slice(self.structure.unknowns, None)
        return dots(scaled(self._inverse_mass[own], sums[own]), sums[own])

    def solve(self, sums: Array, goal: Goal) -> tuple[Solved, Array]:
        """Return the table of effects for some vectors' weighted sums, and what that explains."""
        m = self.structure.unknowns
        table = scaled(self._inverse_mass, sums)
        explained = dots(table[m:], sums[m:])
        if not m:
            return Solved(table, np.zeros_like(explained), 1.0), explained
        b = sums[:m] - self._project(START, np.zeros((m, table.shape[1])), table[m:])
        found = self._solve_others(b, goal._replace(left=np.maximum(goal.left - explained, 0)))
        table[:m] = found.x
        self._project(FINISH, table[:m], table[m:])
        return found._replace(x=table), explained + dots(table[:m], b)

    def _solve_others(self, b: Array, goal: Goal) -> Solved:
        """Solve S x = b by products, unless it would cost less to form S and factor it."""
        s, product = self.structure, partial(self._project, PRODUCT)

        def goes_on(steps: int, estimate: Callable[[], float]) -> bool:
            if steps >= _TRIAL_STEPS and (to_come := estimate()) > _TRIAL_STEPS:
                # Early estimates of the steps to come are poor, so those so far count too.
                expected = steps + min(to_come, 4 * steps)
                s.needs_matrix |= bool(expected > self._forming_cost and self._matrix)
            return steps < MOST_STEPS and not s.needs_matrix

        if not (s.needs_matrix or s.has_few_moves or "_matrix" in vars(self)) or not self._matrix:
            s.needs_matrix, inverse = False, partial(scaled, self._inverse_mass[: s.unknowns])
            found = conjugate_gradients(product, inverse, b, goal, goes_on)
            if found.converged or not self._matrix:
                return found
        while not s.needs_sampling:
            if (found := self._matrix.solve(b, goal)).converged:
                return found
            if not s.has_slopes:
                s.needs_sampling = True
            elif not self._matrix.go_further():
                return found
        return conjugate_gradients(
            product, lambda r: self._sampled.solve(r, goal).x, b, goal, lambda n, _: n < MOST_STEPS
        )

    @once
    def _sampled(self) -> Elimination:
        """A preconditioner for S."""
        s, matrix = self.structure, self._matrix
        assert matrix
        formed = matrix.graph if len(matrix.core) == s.unknowns else self._form()
        assert formed
        return Elimination.approximate(formed, self.mass[: s.unknowns], s.firsts)

    def _sample(self, rows: float, side: int) -> tuple[graph.Graph | None, int]:
        """Return the share in S of some groups near the middle, and their number of rows."""
        s = self.structure
        first = int(s.starts.searchsorted(s.n_obs // 2, "right")) - 1
        end = min(int(s.starts.searchsorted(s.starts[first] + rows)), len(s.starts) - 1)
        found = elimination.form(self._groups, [first, end], s.unknowns, side, _SAMPLE)
        return found, int(s.starts[end] - s.starts[first])

    @property
    def _edges(self) -> float:
        if self.structure.edges is None:
            self.structure.edges = self._estimate_edges()
        return self.structure.edges

    def _estimate_edges(self) -> float:
        """Return the number of edges in S, from the rate at which a sample still adds them."""
        s, most = self.structure, self.structure.unknowns**2 / 2
        rows = max(min(s.n_obs / 16, _SAMPLE / 16, _SAMPLE / s.group_size), 1)
        (half, fewer), (whole, more) = (self._sample(n, s.border) for n in (rows / 2, rows))
        if not (half and whole):
            return most
        low, high = (int(own.counters[graph.EDGES]) for own in (half, whole))
        rate = (high - low) / (more - fewer) if more > fewer else high / more
        return min(high + max(rate, 0) * (s.n_obs - more), most)

    @property
    def _side(self) -> int:
        """The first columns, among which S is formed as a dense matrix."""
        s = self.structure
        is_small = s.border < s.unknowns <= 2 * EXACT_RANK and not s.has_few_moves
        return s.unknowns if is_small and 8 * self._edges > s.unknowns**2 else s.border

    @property
    def _forming_cost(self) -> float:
        """The cost of the matrix, in products."""
        s = self.structure
        return (_ROW_COST + s.group_size + _EDGE_COST * self._edges / s.n_obs) / s.width

    def _form(self) -> graph.Graph | None:
        s, cuts = self.structure, self.structure.group_cuts
        edges = 0 if len(cuts) == 2 or s.has_few_moves else self._edges
        if edges > 2 * elimination.MOST_EDGES:
            return None
        if edges * (len(cuts) - 1) > elimination.MOST_EDGES:  # Each task might find every edge.
            cuts = cuts[:: len(cuts) - 1]
        return elimination.form(self._groups, cuts, s.unknowns, self._side)

    @once
    def _matrix(self) -> Elimination | None:
        """S, or None if it is too large."""
        formed = self._form()
        return formed and Elimination(formed, self.mass[: self.structure.unknowns])

    # Degrees of freedom and leverage.

    @property
    def rank(self) -> int:
        """The rank of the columns, or an upper bound if that is dear. See `EXACT_RANK`."""
        if not self.structure.rank:
            self.structure.rank = self._find_rank()
        return self.structure.rank

    def _find_rank(self) -> int:
        s = self.structure
        columns = int(np.count_nonzero(self.mass))
        others = int(np.count_nonzero(self.mass[: s.unknowns]))
        if not others:
            return columns
        bound = min(columns - s.redundant_levels(), s.n_obs)
        if others > EXACT_RANK or (len(s.terms) == 2 and not s.has_slopes):
            return bound
        if self.weights is not None or "_matrix" in vars(self):  # It may have been factored.
            return Projection(s, None).rank
        if s.n_obs > 8 * (rows := max(32 * others, 8 * s.group_size)):
            # No share of S has a greater rank than S, so one that reaches the bound settles it.
            some = self._sample(rows, self._side)[0]
            if (
                some
                and Elimination(some, self.mass[: s.unknowns]).rank() == bound - columns + others
            ):
                return bound
        assert self._matrix
        return columns - others + self._matrix.rank()

    def rank_beside(self, clusterings: Sequence[Array]) -> int:
        """Return the rank of a constant, the slopes, and the factors nested in no clustering."""
        terms = [
            term._replace(intercept=not any(map(term.is_nested_in, clusterings)))
            for term in self.structure.terms
        ]
        if all(term.intercept for term in terms):
            return self.rank
        if not (terms := [term for term in terms if term.depth]):
            return 1
        if not any(term.intercept for term in terms):
            terms.append(EffectTerm.of(np.minimum(terms[0].codes, 1), 2))
        if len(terms) <= 2 and not any(term.slopes for term in terms):  # This needs no sorting.
            count = sum(np.count_nonzero(term.counts) for term in terms)
            return int(count - (components(*terms)[0] if len(terms) == 2 else 0))
        return Projection(Structure(terms), None).rank

    @once
    def leverage(self) -> Array:
        """The diagonal of the projection, which is 0 for rows out of the fit.

        It is the row's leverage in the largest term, plus w dᵀS⁻¹d for its row d of (I − P₁)D₂.
        """
        s, found = self.structure, np.zeros(len(self.parts[0][0]))
        for codes, values, first in self.parts:
            if first >= s.unknowns:
                found += self._inverse_mass[first:][codes] * (1 if values is None else values**2)
        if self.weights is not None:
            found *= np.nan_to_num(self.weights)
        if s.unknowns:
            found[s.order] += self._leverage_of_others()
        found[found > 1 - 1e-10] = 1  # A row that is a bridge of the graph.
        return found

    def _leverage_of_others(self) -> Array:
        s, groups = self.structure, self._groups
        if not (inverse := self._matrix and self._matrix.inverse()):
            raise ValueError(
                f"leverage needs a factorisation of the {s.unknowns:,} absorbed levels outside the "
                "largest term, which are too densely connected for one: its dense part may have "
                f"{elimination.MOST_DENSE:,} columns, and its sparse part "
                f"{elimination.MOST_EDGES:,} entries"
            )
        out, runs = np.empty(s.n_obs), elimination.runs_of_groups(groups, 0, groups.levels)

        def work(t: int) -> None:
            scratch = elimination.new_scratch(groups, s.unknowns)
            spare = np.empty(groups.depth * s.unknowns + s.width)
            graph.leverage(groups, *runs[t], inverse, scratch, spare, out)

        map_items(work, range(len(runs)))
        return out

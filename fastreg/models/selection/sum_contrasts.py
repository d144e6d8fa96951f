"""What a formula's terms would be if every factor had contrasts that sum to zero.

A term's columns are Kronecker products, with one matrix for each of its factors. So is the change
from one coding to another, which therefore needs no rows. A Boolean counts as a factor wherever
the model has the margins that make it one.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...data.columns import Array, Columns
from ...data.sparse import from_scipy
from ...data.terms import Term
from ..fit import Fit
from .narrowing import select_columns

#: The intercept's stand-in for a position in a fit's `terms`.
INTERCEPT = -1
#: The cells of a design that are expanded at a time.
_CELLS = 1 << 20


class Product(NamedTuple):
    """Some columns of a term: all the products of one column from each of its variables."""

    term: int
    columns: range
    #: The variables' labels. The first changes fastest.
    variables: tuple[str, ...]
    #: The factors that are coded by contrasts, and those with an indicator for each level.
    reduced: frozenset[str]
    full: frozenset[str]

    @property
    def numeric(self) -> frozenset[str]:
        return frozenset(self.variables) - self.reduced - self.full

    def effects(self) -> Iterator[frozenset[str]]:
        """Yield the variables of each main effect or interaction that these columns span."""
        for count in range(len(self.full) + 1):
            yield from map(
                frozenset(self.variables).difference, itertools.combinations(self.full, count)
            )

    def overlaps(self, other: "Product") -> bool:
        """Return whether a change of contrasts can move a part of these columns to the other's."""
        return other.reduced <= self.reduced | self.full and self.numeric == other.numeric


class SumContrasts:
    """The relation between a fit's own columns and those that sum contrasts would give."""

    def __init__(self, fit: Fit) -> None:
        spec: Any = fit._spec
        self._fit, self._spec = fit, spec
        constant = Product(
            INTERCEPT, range(fit._solution.has_intercept), (), frozenset(), frozenset()
        )
        self._products = [constant] * fit._solution.has_constant
        self._codings = {coding.label: coding for coding in spec.codings.values()} if spec else {}
        if spec and (spec.spanning or spec.booleans):
            self._products = _booleans_as_factors([*self._products, *self._read(spec)], spec)
        sources = [product for product in self._products if product.reduced or product.full]
        pairs = [
            (source.term, target.term)
            for source in sources
            for target in self._products
            if target.term not in (INTERCEPT, source.term) and source.overlaps(target)
        ]
        #: The terms whose columns must be recoded, and those whose tests depend on that.
        self._recoded, self.affected = {i for i, _ in pairs}, {j for _, j in pairs}
        for label in sorted({f for i in self._recoded for f in fit.terms[i].factors}):
            self._check_complete(label)

    def hypothesis(self, term: int) -> Array:
        """Return L, such that L·coef = 0 if the term's coefficients under sum contrasts are 0."""
        targets = [product for product in self._products if product.term == term]
        return np.vstack([self._gather(target) for target in targets])

    def design(self) -> tuple[Columns, tuple[Term, ...]]:
        """Return the fit's columns, in sum contrasts where a test depends on that, and their terms.

        The new columns are sparse, as only the rows of a factor's first level have many entries.
        Passes take one such matrix and no factors beside it, so it holds those too, and comes last.
        """
        from scipy.sparse import csr_array, hstack, vstack

        terms, x, intercept = self._fit.terms, self._fit._rows().x, self._fit._rows().intercept
        parts = [select_columns(x, [j - intercept for j in term.columns]) for term in terms]
        sparse = [i for i, part in enumerate(parts) if part.sparse or i in self._recoded]
        dense = sorted(set(range(len(terms))).difference(sparse))
        change = hstack(
            [csr_array(self._spread(p)) for i in sparse for p in self._products if p.term == i],
            "csr",
        )[intercept:]  # The intercept's row can go, as every model has that column.
        height = max(1, _CELLS // x.count)
        runs = (x.take(slice(at, at + height)) for at in range(0, x.rows, height))
        matrix = vstack([csr_array(np.nan_to_num(run)) @ change for run in runs], "csr")
        blocks = [block for i in dense for block in parts[i].blocks]
        blocks.append((from_scipy(x.argument, matrix), matrix.shape[1]))
        moved, first = list(terms), int(intercept)
        for i in dense + sparse:
            moved[i] = terms[i]._replace(columns=range(first, first + len(terms[i].columns)))
            first = moved[i].columns.stop
        return Columns.from_blocks(x.argument, x.rows, blocks), tuple(moved)

    def _read(self, spec: Any) -> Iterator[Product]:
        """Yield the products of a formula's terms, with Booleans as numbers."""
        for i, (term, products) in enumerate(zip(spec.terms, spec.products, strict=True)):
            stop = term.columns.start
            for product in products:
                cuts = {spec.parsed.factors[factor].label: cut for factor, cut in product}
                reduced = frozenset(label for label, cut in cuts.items() if cut)
                start = stop
                stop += math.prod(self._width(label, cut) for label, cut in cuts.items())
                full = spec.spanning.intersection(cuts) - reduced
                yield Product(i, range(start, stop), tuple(cuts), reduced, full)

    def _width(self, label: str, reduced: bool) -> int:
        """Return the number of columns that a variable has in a product."""
        if coding := self._codings.get(label):
            return len(coding.names if reduced else coding.levels)
        return int(self._spec.widths[label] - reduced)

    def _levels(self, label: str) -> int:
        return 2 if label in self._spec.booleans else self._width(label, False)

    def _contrasts(self, label: str) -> Array:
        """Return a factor's own contrasts, with a row for each level."""
        own = self._codings[label].contrast if label in self._codings else 0
        return np.delete(np.eye(self._levels(label)), own, 1) if isinstance(own, int) else own

    def _average(self, label: str) -> Array:
        """Return the weights of a factor's levels in an average. A spline is read at its start."""
        count = self._levels(label)
        is_factor = label in self._codings or label in self._spec.booleans
        return np.full((1, count), 1 / count) if is_factor else np.eye(1, count)

    def _check_complete(self, label: str) -> None:
        """Raise ValueError if sum contrasts would make another model than a factor's own do."""
        if (coding := self._codings.get(label)) and not isinstance(coding.contrast, int):
            count, own = len(coding.levels), coding.contrast
            if not own.shape[1] == np.linalg.matrix_rank(own[1:] - own[0]) == count - 1:
                raise ValueError(
                    f"type=3 needs {count - 1} independent contrasts for the {count} levels of "
                    f"{label!r}, as sum contrasts would otherwise make another model; use type=2"
                )

    def _gather(self, target: Product) -> Array:
        """Return the rows of `hypothesis` for one product: differences of unweighted means."""
        blocks = {}
        for source in (p for p in self._products if p.overlaps(target)):
            matrices = {}
            for label in {*source.variables, *target.variables} - source.numeric:
                own = _coded(label, source, self._contrasts(label))
                if label in target.reduced:
                    own = own[1:] - own[0]
                matrices[label] = own if label in target.variables else self._average(label) @ own
            blocks[source] = self._kronecker(matrices, source, target)
        rows = np.zeros((len(blocks[target]), len(self._fit.names)))
        for source, block in blocks.items():
            rows[:, source.columns] = block
        return rows

    def _spread(self, source: Product) -> Array:
        """Return the mixtures of the fit's columns that make a product in `design`."""
        change = np.zeros((len(self._fit.names), len(source.columns)))
        if source.term not in self._recoded:
            change[source.columns, range(len(source.columns))] = 1
            return change
        for target in filter(source.overlaps, self._products):
            matrices = {}
            for label in {*source.variables, *target.variables} - source.numeric:
                average = self._average(label)
                contrasts = np.vstack([-average[:, 1:] / average[0, 0], np.eye(average.size - 1)])
                new = _coded(label, source, contrasts)
                if label not in target.full:
                    basis = np.insert(self._contrasts(label), 0, 1.0, axis=1)
                    new = np.linalg.solve(basis, new)
                    new = new[1:] if label in target.reduced else new[:1]
                matrices[label] = new
            change[target.columns] = self._kronecker(matrices, source, target)
        return change

    def _kronecker(self, matrices: dict[str, Array], source: Product, target: Product) -> Array:
        """Return the product of the factors' matrices, in the order of both products' columns."""
        matrices = matrices | {label: np.eye(self._width(label, False)) for label in source.numeric}
        axes = {label: [2 * i, 2 * i + 1] for i, label in enumerate(matrices)}
        operands: list[Any] = [part for label in axes for part in (matrices[label], axes[label])]
        order = [axes[label][0] for label in target.variables[::-1]]
        order += [axes[label][1] for label in source.variables[::-1]]
        operands += [1.0, [], order]  # The number serves the intercept, which has no factors.
        product: Array = np.einsum(*operands)
        return product.reshape(-1, len(source.columns))


def _coded(label: str, product: Product, contrasts: Array) -> Array:
    """Return a factor's columns in a product, with a row for each level."""
    if label in product.reduced:
        return contrasts
    return np.eye(len(contrasts)) if label in product.full else np.ones((len(contrasts), 1))


def _booleans_as_factors(products: list[Product], spec: Any) -> list[Product]:
    """Mark each Boolean as a reduced factor, where centring it would leave the model as it is."""
    effects = {effect for product in products for effect in product.effects()}
    factors = spec.spanning | spec.booleans
    lacking = {
        (label, effect - factors)
        for effect in effects
        for label in effect & spec.booleans
        if effect - {label} not in effects
    }

    def centred(product: Product) -> set[str]:
        numbers = product.numeric - factors
        return {label for label in product.numeric - numbers if (label, numbers) not in lacking}

    return [product._replace(reduced=product.reduced | centred(product)) for product in products]

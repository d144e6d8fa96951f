"""A fit's rows with only some of its terms."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...data.columns import Array, Block, Columns
from ...data.sparse import Sparse
from ...data.terms import Term
from ...formula.absorbed import split_effects
from ...rows.base import Rows
from ...rows.memory import MemoryRows
from ...solvers.solution import Solution
from ..fit import Fit

if TYPE_CHECKING:
    from ...formula.expressions import Expression
    from ...formula.spec import ModelSpec


class Narrowed(MemoryRows):
    """Some columns of a fit's rows. Their first pass also checks that the whole has not changed."""

    __slots__ = ("whole",)
    whole: tuple[Rows, Solution] | None

    def verify(self, checksum: int) -> None:
        self.check_whole()
        super().verify(checksum)

    def check_whole(self) -> None:
        """Raise `DataChangedError` if the whole fit's rows have changed. It looks only once."""
        if whole := self.whole:
            rows, solution = whole
            solution.verify(rows)
            self.whole = None


def common_weights(fit: Fit) -> Columns | None:
    """Return the fit's weights, with NaN at each row that it dropped for any column's sake."""
    rows: Any = fit._rows()
    if rows.absorbed:
        rows.require_memory("refitting a model")
        return rows.plain().weights
    if not rows.drop or not fit._solution.dropped:
        return rows.weights
    weights = rows.row_weights()
    return Columns("weights", np.where(np.isnan(fit.resid) & (weights != 0), np.nan, weights))


def with_design(fit: Fit, x: Columns, weights: Columns | None, is_checked: bool) -> MemoryRows:
    """Return a fit's rows with another X. `weights` are its `common_weights`.

    Unless the fit's own data have been checked, that is done too.
    """
    whole: Any = fit._rows()
    whole.require_memory("refitting a model")
    if whole.absorbed:
        return (whole if is_checked else fit._unchanged_rows()).with_design(x)  # type: ignore[union-attr]
    rows = Narrowed(
        x, whole.y, weights, whole.offset, whole.intercept, whole.drop, roles=whole.roles
    )
    rows.whole = None if is_checked else (whole, fit._solution)
    if rows.costs.gram_rounding:  # Passes over a sparse Gram matrix keep a checksum of their own.
        rows.check_whole()
    return rows


def narrow(fit: Fit, chosen: Sequence[int]) -> Columns:
    """Return a fit's X with only the `chosen` terms, which are rising positions in `terms`."""
    whole = fit._rows()
    columns = [j - whole.intercept for i in chosen for j in fit.terms[i].columns]
    x = select_columns(whole.x, columns)
    x.names = tuple(fit.names[j + whole.intercept] for j in columns)
    if whole.x.spec:
        x.spec = narrow_spec(whole.x.spec, chosen)
    return x


def select_columns(x: Columns, columns: Sequence[int]) -> Columns:
    """Return unnamed views of some columns, in the order that they have in x."""
    wanted = list(map(set(columns).__contains__, range(x.count)))
    blocks, first = list[tuple[Block, int]](), 0
    for block, count in x.blocks:
        own, first = wanted[first : first + count], first + count
        if all(own):
            blocks.append((block, count))
        elif not any(own):
            continue
        elif not isinstance(block, Sparse):
            padded = np.concatenate([[False], own, [False]])
            runs = (padded[1:] != padded[:-1]).nonzero()[0].reshape(-1, 2)
            blocks += [(block[:, start:stop], stop - start) for start, stop in runs.tolist()]
        else:
            blocks.append((_select_entries(block, np.array(own)), sum(own)))
    return Columns.from_blocks(
        x.argument, x.rows, blocks, library=x.library, index=x.index, table=x.table
    )


def _select_entries(block: Sparse, wanted: Array) -> Sparse:
    """Return the columns of a sparse matrix that `wanted` marks."""
    assert block.values is not None and block.pointers is not None  # A factor is never split.
    kept = wanted[block.codes]
    codes = (np.cumsum(wanted) - 1)[block.codes[kept]]
    pointers = np.append(0, np.cumsum(kept))[block.pointers]
    return Sparse(int(wanted.sum()), codes, block.values[kept], pointers, block.dtype)


def narrow_spec(
    whole: "ModelSpec", chosen: Sequence[int], formula: str | None = None, **parts: Any
) -> "ModelSpec":
    """Return the specification of a formula with only the chosen terms.

    It asks a new table only for the variables that those need. `parts` replace fields of the
    parsed formula, and its text is spelled anew unless a `formula` is given.
    """
    parsed, spec = whole.parsed._replace(stages=None, **parts), copy.copy(whole)
    used = sorted({factor for i in chosen for factor in parsed.terms[i]})
    place = {factor: i for i, factor in enumerate(used)}
    spec.parsed = parsed._replace(
        factors=tuple(parsed.factors[factor] for factor in used),
        terms=tuple(tuple(place[factor] for factor in parsed.terms[i]) for i in chosen),
    )
    spec.codings = {place[f]: coding for f, coding in whole.codings.items() if f in place}
    spec.products = tuple(
        tuple(tuple((place[f], reduced) for f, reduced in product) for product in whole.products[i])
        for i in chosen
    )
    terms, first = [], int(parsed.intercept)
    for i in chosen:
        name, factors, columns = whole.terms[i]
        terms.append(Term(name, factors, range(first, first + len(columns))))
        first += len(columns)
    spec.terms = tuple(terms)
    if formula:
        spec.formula = formula
        return spec
    right = [":".join(_spell(parsed.factors[f]) for f in parsed.terms[i]) for i in chosen]
    right += map(_spell, parsed.offsets)
    left, end = " + ".join(map(_spell, parsed.responses)), "" if parsed.intercept else " - 1"
    if whole.absorbed:
        end = f" | {split_effects(whole.formula)[1]}"
    spec.formula = f"{left} ~ {' + '.join(right) or 1}{end}"
    return spec


def _spell(expression: "Expression") -> str:
    """Return a factor as a formula would write it."""
    label = expression.label
    return label if expression.origin or label.isidentifier() else f"`{label}`"

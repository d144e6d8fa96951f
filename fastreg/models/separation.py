"""What makes a fit's data separated: levels that lack an outcome, or else some columns.

A level in which every response is a success, a failure or a zero count can be fitted perfectly, as
can one that lacks a class. That is quasi-complete separation (Albert and Anderson, 1984).
"""

import math
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ..data.columns import Array, Columns
from ..inference import observed
from ..inference.estimability import describe_columns
from ..rows.base import Rows
from ..solvers.solution import Solution, least_squares
from ..support.frozen import quiet
from ..support.words import and_more

if TYPE_CHECKING:
    from ..formula.spec import ModelSpec

#: For each term, as its factors' positions: whether each of its cells has each outcome.
Seen = dict[tuple[int, ...], Array]
#: Levels that are named for one term.
_MOST_LEVELS = 20
#: A coefficient diverges if the weights inflate its error this many times more than another's.
_INFLATED = 100
#: If all diverge, those that span less than this share of the widest one's range are left unnamed.
_MINOR = 0.1


def describe_separation(fit: Any, whole: Columns | None = None, chosen: Any = slice(None)) -> str:
    """Name the levels or the columns that separate the data of a `glm` or a `multinomial`.

    For a group of a batch, `whole` is the design of the whole table and `chosen` picks the group's.
    """
    if (rows := fit._rows()).n_absorbed:
        return "a combination of the regressors and the absorbed effects"
    spec, levels = (whole or rows.x).spec, []
    if spec and any(set(term) <= spec.codings.keys() for term in spec.parsed.terms):
        classes = 0 if fit._classes is None else len(fit._classes)
        binomial = not classes and fit._family.is_proportion
        plain = fit._solution.as_least_squares()
        find = partial(_find_outcomes, spec, plain, classes, binomial, whole, chosen)
        with suppress(ValueError):  # A factor that depends on other rows cannot be evaluated again.
            levels = _name_levels(spec, rows.map_reduce(find, _unite))
    if levels:
        return "; ".join(levels)
    return describe_columns(fit.names, _diverging(fit), spec)


def _find_outcomes(
    spec: "ModelSpec",
    plain: Solution,
    classes: int,
    binomial: bool,
    whole: Columns | None,
    chosen: Any,
    rows: Rows,
) -> Seen:
    """Find which outcomes occur in each cell of each term that has only factors."""
    from ..formula.evaluation import Evaluator

    assert rows.y is not None
    y = rows.y.array.reshape(rows.x.rows, -1)[:, 0]
    used = plain.sqrt_weights(rows) > 0
    evaluator, places = Evaluator(observed.formula_table(whole or rows.x), spec.state), {}
    for i, coding in spec.codings.items():
        labels = cast(Any, evaluator.value(spec.parsed.factors[i], True)).labels
        left_out = np.ones(len(labels.codes), bool)
        left_out[chosen] = ~used
        places[i] = coding.places(labels, left_out)[labels.codes[chosen][used]]
    y = y[used]
    # The last of a count's outcomes only shows that the cell has rows: it need not have zeros.
    outcomes = [y == k for k in range(classes)] or [y > 0, y < 1 if binomial else y >= 0]
    seen = {}
    for term in spec.parsed.terms:
        if set(term) <= places.keys():
            shape = [len(spec.codings[i].levels) for i in term]
            cells = np.ravel_multi_index([places[i] for i in term], shape)
            counts = [np.bincount(cells[has], minlength=math.prod(shape)) for has in outcomes]
            seen[tuple(term)] = np.stack(counts, axis=-1).reshape(*shape, -1) > 0
    return seen


def _unite(first: Seen, second: Seen) -> Seen:
    """Return the outcomes that occur in either of two chunks."""
    return {term: seen | second[term] for term, seen in first.items()}


def _name_levels(spec: "ModelSpec", outcomes: Seen) -> list[str]:
    """Name the cells that lack an outcome, unless they lie in a level that is already named."""
    named: set[frozenset[tuple[int, int]]] = set()
    phrases = []
    for term, seen in outcomes.items():
        earlier = [set(other) for other in outcomes if set(other) < set(term)]
        cells = []
        for cell in np.argwhere(seen.any(axis=-1) & ~seen.all(axis=-1)).tolist():
            pairs = list(zip(term, cell, strict=True))
            named.add(frozenset(pairs))
            if not any(frozenset(p for p in pairs if p[0] in other) in named for other in earlier):
                cells.append(pairs)
        codings = spec.codings
        shown = [
            ":".join(f"{codings[i].label}[{codings[i].levels[k]}]" for i, k in pairs)
            for pairs in cells[:_MOST_LEVELS]
        ]
        if shown:
            phrases.append(f"the level{'s' * (len(cells) > 1)} {and_more(shown, len(cells))}")
    return phrases


def _diverging(fit: Any) -> Array:
    """Mark the columns whose coefficients have no finite estimate.

    Rows that are fitted perfectly have lost their weight, so those coefficients have errors far
    larger than they would have under the prior weights alone.
    """
    solution, plain = fit._solution, least_squares(fit._rows())
    p, first = plain.n_columns, int(plain.has_intercept)

    def errors(own: Solution) -> Array:
        found = np.linalg.norm(own.inverse(), axis=1) * own.column_scales
        return np.where(own.kept, found, np.inf).reshape(-1, p)

    with quiet():
        inflation = (errors(solution) / errors(plain))[:, plain.kept]
        reach = np.abs(solution.coefficients().reshape(-1, p)) * plain.norms / plain.column_scales
    found = np.zeros(p, bool)
    found[plain.kept] = (inflation > _INFLATED * inflation.min(axis=1, keepdims=True)).any(axis=0)
    if not found[first:].any():  # The separation is complete.
        reach = np.nan_to_num(reach).max(axis=0)
        found = reach > _MINOR * reach[first:].max(initial=0)
        found[:first] = not found[first:].any()
    return found

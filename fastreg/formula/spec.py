"""The right side of a formula: learnt from one table, and then applied to it or to any other."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np

from ..data.columns import Array
from ..data.terms import Term
from .absorbed import AbsorbedTerm
from .coding import Coding
from .design import Axis, Numeric, Part, multiply
from .evaluation import FormulaState
from .grammar import ParsedFormula, products
from .values import Categories, Value


@lru_cache(maxsize=512)
def _terms(
    labels: tuple[str, ...], terms: tuple[tuple[int, ...], ...], ends: tuple[int, ...]
) -> tuple[Term, ...]:
    """Return the terms, given their factors' positions in `labels` and where their columns end."""
    named = [tuple(labels[i] for i in term) for term in terms]
    spans = zip(named, pairwise(ends), strict=True)
    return tuple(Term(":".join(factors), factors, range(*span)) for factors, span in spans)


class ModelSpec:
    """A fitted formula: its expressions, what they learnt, and the coding of each factor.

    It holds nothing with a value for each row, so a compact fit keeps it.
    """

    #: Set by the first design.
    terms: tuple[Term, ...]
    #: The labels of the factors that are Booleans, and so stand for two levels.
    booleans: frozenset[str] = frozenset()
    #: The labels of the factors whose columns sum to one.
    spanning: frozenset[str] = frozenset()
    #: The column that the fit's `weights` named, if any.
    weights: str | None = None
    #: The physical units of the fit's `weights` and `offset`, if they were pint arrays.
    weight_units: str | None = None
    offset_units: str | None = None
    #: The terms after the formula's "|".
    absorbed: tuple[AbsorbedTerm, ...] = ()

    def __init__(
        self,
        formula: str,
        parsed: ParsedFormula,
        state: FormulaState,
        values: Sequence[Value],
        missing: Array | None,
        offset: str | bool,
        rows: int = 0,
    ) -> None:
        """Find the codings from the `values` of the factors.

        `offset` is the column that the argument of that name gave, or whether there was one. `rows`
        is for values that only stand for that many.
        """
        self.formula, self.parsed, self.state, self.offset = str(formula), parsed, state, offset
        self.codings: dict[int, Coding] = {}
        #: The number of columns in each numeric factor, by its label.
        self.widths: dict[str, int] = {}
        spanning = [True] * len(values)
        for i, value in enumerate(values):
            label = parsed.factors[i].label
            if isinstance(value, Categories):
                self.codings[i] = Coding(label, value, missing, rows)
            else:
                self.widths[label], spanning[i] = len(value.columns), value.spanning
                if value.boolean:
                    self.booleans |= {label}
            if spanning[i]:
                self.spanning |= {label}
        excluded, endogenous = parsed.stages or (0, len(parsed.terms))
        self.products = products(parsed.terms[:endogenous], tuple(spanning), parsed.intercept)
        if parsed.stages:  # The second stage is coded as if the instruments were not there.
            second = parsed.terms[:excluded] + parsed.terms[endogenous:]
            self.products += products(second, tuple(spanning), parsed.intercept)[excluded:]

    def with_state(self, state: FormulaState) -> "ModelSpec":
        """Return a copy with another state, in a fraction of the time that `copy.copy` takes."""
        other = object.__new__(ModelSpec)
        vars(other).update(vars(self), state=state)
        return other

    @property
    def variables(self) -> list[str]:
        """The columns that new rows must have."""
        pairs = (p for part in (*self.parsed.factors, *self.parsed.offsets) for p in part.inputs)
        names = [name for name, role in pairs if self.state.origins.get((name, role)) == "rows"]
        return list(dict.fromkeys([*names, self.offset] if isinstance(self.offset, str) else names))

    @property
    def is_lagged(self) -> bool:
        """Whether a prediction needs the neighbouring new rows."""
        parts, terms = (*self.parsed.factors, *self.parsed.offsets), self.state.terms
        return any(terms[part.label].has_lag for part in parts if part.code)

    def design(self, values: Sequence[Value], rows: int, missing: Array | None) -> list[Part]:
        """Return the parts of the design, in order, from the `values` of the factors.

        If any has categories, the `missing` rows must be known.
        """
        axes: dict[tuple[int, bool], Axis] = {}
        parts: list[Part] = []
        labels = tuple([factor.label for factor in self.parsed.factors])
        ends = [count := int(self.parsed.intercept)]
        for term, term_products in zip(self.parsed.terms, self.products, strict=True):
            for product in term_products:
                own: Iterable[Part]
                if len(term) == 1 and not product[0][1] and term[0] not in self.codings:
                    columns = values[term[0]].columns  # type: ignore[union-attr]
                    own = [Numeric(tuple(columns), tuple(columns.values()))]
                else:
                    for key in product:
                        if key not in axes:
                            axes[key] = self.axis(values, missing, *key)
                    name = ":".join([labels[i] for i in term])
                    own = multiply(name, [axes[key] for key in product], rows, missing)
                for part in own:
                    parts.append(part)
                    count += len(part.names)
            ends.append(count)
        terms = _terms(labels, self.parsed.terms, tuple(ends))
        if not hasattr(self, "terms"):
            self.terms = terms
            return parts
        for old, new in zip(self.terms, terms, strict=True):
            if old != new:
                raise ValueError(
                    f"the term {old.name!r} has {len(new.columns)} columns for the new rows, but "
                    f"had {len(old.columns)} in the fit"
                )
        return parts

    def axis(self, values: Sequence[Value], missing: Array | None, i: int, reduced: bool) -> Axis:
        """Return one factor's columns, less the first or in its contrasts if it is `reduced`."""
        value = values[i]
        if not isinstance(value, Categories):
            return dict(list(value.columns.items())[1:]) if reduced else value.columns
        coding, codes = self.codings[i], value.labels.codes
        places = coding.places(value.labels, missing)
        return coding.encode(
            codes if missing is None else np.where(missing, -1, codes), places, reduced
        )

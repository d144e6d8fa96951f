"""The right side of a formula: learnt from one table, and then applied to it or to any other."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from ..data.columns import Array
from ..data.terms import Term
from .absorbed import AbsorbedTerm
from .coding import Coding
from .design import Axis, Part, multiply
from .evaluation import FormulaState
from .grammar import ParsedFormula, products
from .values import Categories, Numbers, Value


class ModelSpec:
    """A fitted formula: its expressions, what they learnt, and the coding of each factor.

    It holds nothing with a value for each row, so a compact fit keeps it.
    """

    #: Set by the first design.
    terms: tuple[Term, ...]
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
        self.codings = {
            i: Coding(parsed.factors[i].label, value, missing, rows)
            for i, value in enumerate(values)
            if isinstance(value, Categories)
        }
        labels = [part.label for part in parsed.factors]
        numbers = {k: v for k, v in zip(labels, values, strict=True) if isinstance(v, Numbers)}
        #: The labels of the factors that are Booleans, and so stand for two levels.
        self.booleans = frozenset(label for label, value in numbers.items() if value.boolean)
        #: The number of columns in each numeric factor, by its label.
        self.widths = {label: len(value.columns) for label, value in numbers.items()}
        spanning = tuple(isinstance(value, Categories) or value.spanning for value in values)
        #: The labels of the factors whose columns sum to one.
        self.spanning = frozenset(compress(labels, spanning))
        excluded, endogenous = parsed.stages or (0, len(parsed.terms))
        self.products = products(parsed.terms[:endogenous], spanning, parsed.intercept)
        if parsed.stages:  # The second stage is coded as if the instruments were not there.
            second = parsed.terms[:excluded] + parsed.terms[endogenous:]
            self.products += products(second, spanning, parsed.intercept)[excluded:]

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
        terms, count = [], int(self.parsed.intercept)
        for term, term_products in zip(self.parsed.terms, self.products, strict=True):
            factors = tuple(self.parsed.factors[i].label for i in term)
            name, first = ":".join(factors), count
            for product in term_products:
                for key in product:
                    if key not in axes:
                        axes[key] = self._axis(values, missing, *key)
                for part in multiply(name, [axes[key] for key in product], rows, missing):
                    parts.append(part)
                    count += len(part.names)
            terms.append(Term(name, factors, range(first, count)))
        if not hasattr(self, "terms"):
            self.terms = tuple(terms)
            return parts
        for old, new in zip(self.terms, terms, strict=True):
            if old != new:
                raise ValueError(
                    f"the term {old.name!r} has {len(new.columns)} columns for the new rows, but "
                    f"had {len(old.columns)} in the fit"
                )
        return parts

    def _axis(self, values: Sequence[Value], missing: Array | None, i: int, reduced: bool) -> Axis:
        """Return one factor's columns, less the first or in its contrasts if it is `reduced`."""
        value = values[i]
        if not isinstance(value, Categories):
            return dict(list(value.columns.items())[1:]) if reduced else value.columns
        coding, codes = self.codings[i], value.labels.codes
        places = coding.places(value.labels, missing)
        return coding.encode(
            codes if missing is None else np.where(missing, -1, codes), places, reduced
        )

"""Arguments that give a value for each coefficient, such as bounds and the weights of a penalty."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from ..data.columns import Array, real_array
from ..data.terms import Term
from ..inference.estimates import coefficient_names
from ..inference.hypotheses import find_term, positions_of
from ..rows.base import Rows
from ..solvers.bounded import Box
from ..support.types import ArrayLike
from ..support.words import name_list

#: Values by name, a list for the slopes or for all coefficients, or one number for every slope.
PerCoefficient: TypeAlias = float | ArrayLike | Mapping[str, float | None] | None
#: The lower and the upper bounds.
Bounds: TypeAlias = tuple[PerCoefficient, PerCoefficient] | None


class Coefficients:
    """The names of a model's coefficients, by which such arguments are read."""

    def __init__(
        self, names: Sequence[str] | int, intercept: bool, terms: Sequence[Term] = ()
    ) -> None:
        """In place of `names`, the number of slopes stands for the default ones."""
        self._names, self.intercept, self.terms = names, int(intercept), terms
        self.count = names + intercept if isinstance(names, int) else len(names)

    @classmethod
    def of(cls, rows: Rows) -> "Coefficients":
        """Return those of a linear predictor on these rows."""
        x = rows.x
        names = coefficient_names(x.names, x.count, rows.intercept) if x.names else x.count
        return cls(names, rows.intercept, x.spec.terms if x.spec else ())

    @cached_property
    def names(self) -> Sequence[str]:
        """The names, which a number or a list of values does not need."""
        given = self._names
        return (
            coefficient_names(None, given, bool(self.intercept))
            if isinstance(given, int)
            else given
        )

    def read(self, argument: str, value: Any, default: float) -> Array:
        """Return a value for each coefficient, which is `default` where none was given.

        A key may be the name of a formula's term, which stands for all its columns. Values may be
        infinite, but not NaN.
        """
        values = np.empty(self.count)
        values.fill(default)
        if value is None or (type(value) in (int, float) and -1e308 < value < 1e308):
            values[self.intercept :] = default if value is None else value
            return values
        labels = getattr(value, "index", None)  # of a pandas series
        if isinstance(value, Mapping) or getattr(labels, "inferred_type", None) == "string":
            places = dict[str, list[int]]()
            for j, name in enumerate(self.names):
                places.setdefault(name, []).append(j)
            # A coefficient's own value comes last, and so overrides that of its term.
            for name, number in sorted(value.items(), key=lambda item: item[0] in places):
                if not (columns := places.get(name) or self._columns_of(name)):
                    known = name_list(self.names, np.ones(len(values), bool))
                    raise ValueError(f"{argument} names {name!r}, which is not among {known}")
                given = _to_numbers(f"{argument}[{name!r}]", number, default)
                if given.ndim:
                    raise ValueError(f"{argument}[{name!r}] must be one number")
                values[columns] = given
            return values
        given, slopes = _to_numbers(argument, value, default), len(values) - self.intercept
        if given.shape not in ((), (slopes,), values.shape):
            either = f" or {len(values):,} with the intercept," * self.intercept
            raise ValueError(
                f"{argument} must have {slopes:,} values, one for each slope,{either} "
                f"but has shape {given.shape}"
            )
        values[0 if given.shape == values.shape else self.intercept :] = given
        return values

    def _columns_of(self, name: object) -> list[int]:
        """Return the positions of a term, or of a coefficient whose name is spaced otherwise."""
        term = find_term(name, self.terms)
        return list(term.columns) if term else positions_of(name, self.names)

    def read_bounds(self, bounds: Any) -> Box:
        """Return the lower and the upper bound of each coefficient."""
        if bounds is None:
            bounds = None, None
        check_pair("bounds", bounds, "lower, upper")
        lower = self.read("the lower side of bounds", bounds[0], -np.inf)
        upper = self.read("the upper side of bounds", bounds[1], np.inf)
        if np.count_nonzero(lower >= upper):
            is_empty = (lower > upper) | (lower == np.inf) | (upper == -np.inf)
            self.refuse(is_empty, "bounds leave no value")
        return Box(lower, upper)

    def refuse(self, wrong: Array, fault: str) -> None:
        """Raise ValueError, naming the coefficients for which something is wrong, if any are."""
        if np.count_nonzero(wrong):
            raise ValueError(f"{fault} for {name_list(self.names, wrong)}")


def check_pair(argument: str, value: Any, sides: str) -> None:
    """Raise TypeError unless an argument has two sides, which `sides` names."""
    is_list = isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim > 0)
    if not is_list or len(value) != 2:
        raise TypeError(f"{argument} must be a pair ({sides}), not {value!r:.40}")


def _to_numbers(argument: str, value: Any, default: float) -> Array:
    """Return numbers of any shape, with the default in place of None."""
    absent = [item is None for item in value] if isinstance(value, list | tuple) else value is None
    numbers = real_array(argument, np.nan if value is None else value).astype(np.float64)
    if np.isnan(numbers).sum() > np.sum(absent):
        raise ValueError(f"{argument} has a missing value")
    return np.where(np.isnan(numbers), default, numbers)

"""The variables of a fit's right side: which are factors, and the values that they take."""

import math
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ...data.times import like
from ...data.units import in_units, units_of
from ...formula.coding import Coding
from ...rows.base import Rows
from ...solvers.predictor import LinearPredictor
from ...support.words import first_few
from .blocks import FormulaBlock, Setting, blocks_of, expressions_of, table_of

#: A number is compared across at most this many steps.
_MOST_STEPS = 1000
Steps = dict[tuple[float, ...], float]


class Observed(NamedTuple):
    """The least and greatest values of a number, and the distinct values that were asked for."""

    ends: tuple[float, float] = (math.inf, -math.inf)
    levels: tuple[Any, ...] = ()


class ModelVariables:
    """The variables that a fit's predictions depend on."""

    def __init__(self, fit: Any) -> None:
        rows, solution, names = fit._rows(), fit._solution, fit._design_names
        self._rows, self._solution, self._coefficients = rows, solution, names
        self._spec = spec = rows.x.spec
        self._codings: dict[str, Coding] = {}
        #: The values of each number that a factor relabels one for one, as `C(k + 1)` does.
        self._relabelled: dict[str, list[Any]] = {}
        self._units: dict[str, str | None] = {}
        #: The position of the coefficient of each variable that is a term and enters no other.
        self.columns = {name: j for j, name in enumerate(names) if j >= rows.intercept}
        if spec is None:
            flags = [
                getattr(block, "dtype", None) == np.bool_
                for block, width in rows.head.x.blocks
                for _ in range(width)
            ]
            kinds = ["boolean" if flag else "number" for flag in flags]
            self._kinds: dict[str, str] = dict(zip(self.columns, kinds, strict=True))
            #: The variables of the terms, in order. Those of offsets alone are not among them.
            self.in_terms = list(self.columns)
            self._kinds |= dict.fromkeys(fit._time_columns, "time")
            return
        if spec.is_lagged:
            raise ValueError(
                f"the formula {spec.formula!r} has a term that reads other rows, as lag does, so a "
                "row's prediction is no function of its own variables; make that term a column"
            )
        table, parts, self._kinds = table_of(rows.head), expressions_of(spec), {}
        for name in spec.variables:
            variable = table.variable(name, "the formula")
            is_matrix = len(variable.held.shape) > 1
            self._kinds[name] = "matrix" if is_matrix else variable.kind
            self._units[name] = variable.units
        used = {name for part in spec.parsed.factors for name in part.names}
        self.in_terms = [name for name in spec.variables if name in used]
        for i, coding in spec.codings.items():
            for name, role in parts[i].inputs:
                if role == "labels" or not parts[i].code:
                    self._codings.setdefault(name, coding)
        for i, coding in spec.codings.items():
            name, *others = [name for name in spec.variables if name in parts[i].names] or [""]
            is_number = self._kinds.get(name) in ("number", "integer")
            if is_number and not others and not self.is_factor(name):
                values = self.observe([name], len(coding.levels) + 1)[name].levels
                if len(values) == len(coding.levels):
                    self._relabelled[name] = sorted(values)
        self.columns = {
            term.name: term.columns[0]
            for term in spec.terms
            if [part.code for part in parts if term.name in part.names] == [None]
            and [other for other in spec.terms if term.name in other.factors] == [term]
        }

    def check(self, argument: str, name: Any) -> str:
        """Return a variable's name, or raise if the fit has no such variable."""
        if not isinstance(name, str):
            raise TypeError(f"{argument} must give a variable's name as a string, not {name!r}")
        if name not in self._kinds:
            listed = first_few(list(self._kinds))
            raise ValueError(
                f"{argument} has {name!r}, which is not a variable of the fit ({listed or 'none'})"
            )
        if self._kinds[name] == "matrix":
            raise ValueError(f"{argument} has {name!r}, which is a matrix and not one variable")
        return name

    def is_factor(self, name: str) -> bool:
        """Return whether a variable has levels: it is text or Boolean, or each value is one."""
        is_coded = name in self._codings or name in self._relabelled
        return is_coded or self._kinds[name] in ("text", "boolean")

    def levels(self, name: str) -> tuple[list[Any], int]:
        """Return a factor's levels, and the position of the reference among them."""
        if coding := self._codings.get(name):
            return coding.levels, coding.contrast if isinstance(coding.contrast, int) else 0
        if name in self._relabelled:
            return self._relabelled[name], 0
        if self._kinds[name] == "boolean":
            return [False, True], 0
        found = self.observe([name])[name].levels
        declared = getattr(self._spec.state.dtypes.get(name), "categories", None)
        return sorted(found, key=str if declared is None else declared.get_loc), 0

    def steps(self, name: str) -> tuple[dict[str, float], int] | None:
        """Return a value of a number from each of its steps, by label, and the reference's place.

        It is None if the steps depend on other variables too, or are too many to compare.
        """
        if (spec := self._spec) is None:
            return None
        parts = {i: part for i, part in enumerate(expressions_of(spec)) if name in part.names}
        if any({*part.names} & {*spec.variables} != {name} for part in parts.values()):
            return None
        task = partial(_find_steps, self._solution, self._coefficients, name)
        if not 1 < len(found := self._rows.map_reduce(task, _unite_steps)) <= _MOST_STEPS:
            return None
        levels: list[Any] = []  # for each row of `FormulaBlock.steps`, or None for numbers
        for i, part in parts.items():
            own = [False, True] if part.label in spec.booleans else None
            coding = spec.codings.get(i)
            levels += [coding.levels] if coding else [own] * spec.widths.get(part.label, 1)
        labelled = {
            ", ".join(
                str(own[int(step)]) if own else f"{step:.15g}"
                for own, step in zip(levels, key, strict=True)
            ): found[key]
            for key in sorted(found)
        }
        reference = coding.contrast if coding and len(parts) == 1 else 0
        return labelled, reference if isinstance(reference, int) else 0

    def observe(self, names: Sequence[str], most: int = 0) -> dict[str, Observed]:
        """Return the values that some variables take in the rows of the fit, from one pass.

        Each block of rows gives up to `most` of a number's distinct values.
        """
        for name in names:
            if self._kinds[name] == "time":
                raise ValueError(
                    f"the variable {name!r} holds dates or durations, and is no factor; "
                    "name another variable, or fit it as a number"
                )
        if not names:
            return {}
        task = partial(_observe, self._solution, self._coefficients, names, most)
        return self._rows.map_reduce(task, _unite)

    def setting(self, at: Mapping[str, object] | None) -> Setting:
        """Return the checked argument `at`."""
        if at is not None and not isinstance(at, Mapping):
            raise TypeError(f"at must be a dict of variables' values, not {type(at).__name__}")
        return {self.check("at", name): self._value(name, at[name]) for name in at} if at else {}

    def _value(self, name: str, value: Any) -> Any:
        place = f"at[{name!r}]"
        if units_of(value):
            value = in_units(place, value, self._units.get(name)).magnitude
        if isinstance(value, list | tuple) or np.ndim(value):
            raise TypeError(f"{place} must be one value; call again for each of several")
        value = value[()] if isinstance(value, np.ndarray) else value
        if self.is_factor(name):
            levels = self.levels(name)[0]
            if (level := like(levels[0], value)) not in levels:
                listed = first_few(levels, repr, 12)
                raise ValueError(f"{place} is {value!r}, which is not among its levels: {listed}")
            return levels[levels.index(level)]
        if self._kinds[name] == "time":
            return value
        if not isinstance(value, Real | np.bool_):
            raise TypeError(f"{place} must be a number, not {value!r}")
        if not math.isfinite(value):
            raise ValueError(f"{place} must be finite, not {value}")
        return float(value)


def _observe(
    solution: LinearPredictor,
    coefficients: Sequence[str],
    names: Sequence[str],
    most: int,
    chunk: Rows,
) -> dict[str, Observed]:
    def summarise(variable: Any) -> Observed:
        if variable.kind == "text":
            codes, levels, _ = variable.labels
            return Observed(levels=tuple(levels[i] for i in np.unique(codes[codes >= 0])))
        numbers = variable.numbers
        ends = float(np.fmin.reduce(numbers)), float(np.fmax.reduce(numbers))
        distinct = np.unique(numbers[np.isfinite(numbers)])[:most] if most else ()
        return Observed(ends, tuple(map(int if variable.kind == "integer" else float, distinct)))

    blocks = blocks_of(chunk, solution, coefficients)
    each = ({name: summarise(block.variable(name)) for name in names} for block in blocks)
    return reduce(_unite, each, dict.fromkeys(names, Observed()))


def _unite(first: dict[str, Observed], second: dict[str, Observed]) -> dict[str, Observed]:
    return {
        name: Observed(
            (min(one.ends[0], other.ends[0]), max(one.ends[1], other.ends[1])),
            tuple(dict.fromkeys(one.levels + other.levels)),
        )
        for (name, one), other in zip(first.items(), second.values(), strict=True)
    }


def _find_steps(
    solution: LinearPredictor, coefficients: Sequence[str], name: str, chunk: Rows
) -> Steps:
    """Return a number's first value at each of the steps that its terms take in a chunk."""
    found: Steps = {}
    for block in blocks_of(chunk, solution, coefficients):
        assert isinstance(block, FormulaBlock)
        steps, rows = np.unique(block.steps(name).T + 0.0, axis=0, return_index=True)
        values = block.variable(name).numbers[rows].tolist()
        found = _unite_steps(found, dict(zip(map(tuple, steps.tolist()), values, strict=True)))
    return found


def _unite_steps(first: Steps, second: Steps) -> Steps:
    return first if len(first) > _MOST_STEPS else second | first

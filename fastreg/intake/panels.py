"""From keys and a model's other arguments, in memory, to rows whose effects are absorbed."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import zip_longest
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from ..data.columns import Array, Columns, Extent, as_table, check_aligned
from ..data.factors import MOST_ROWS, Key, Levels
from ..data.faults import incomplete_rows, missing_message, nan_rows, raise_first_fault, union
from ..data.frequencies import FREQUENCIES
from ..data.labels import Grouping, Roles, is_vector, to_groupings, to_ways
from ..data.table import Table
from ..data.terms import Term
from ..data.variables import Variable
from ..formula.absorbed import AbsorbedTerm, parse_parts
from ..formula.evaluation import Evaluator
from ..formula.expressions import Expression
from ..rows.absorbed.effects import Panel
from ..rows.absorbed.iterations import showing_iterations
from ..rows.absorbed.rows import AbsorbedRows, absorb, project
from ..rows.absorbed.separation import drop_uninformative
from ..rows.absorbed.terms import EffectTerm, to_term
from ..rows.base import Rows
from ..rows.memory import MemoryRows
from ..rows.repeated import count_present
from ..rows.schedule import repays_threads
from ..support.errors import BadValueError
from ..support.jobs import map_items
from .inputs import Inputs


class Factor(NamedTuple):
    """An absorbed term as the caller's data give it."""

    names: tuple[str, ...]
    keys: list[Key]
    slopes: tuple[Array, ...] = ()


class PanelData(NamedTuple):
    """A model's arguments, before any row is dropped."""

    rows: MemoryRows
    factors: list[Factor]
    roles: Roles
    drops_missing: bool
    #: Makes a formula's design again, without the levels that only some rows have.
    recode: Callable[[Array], Columns] | None = None
    #: As in `Panel`.
    columns: tuple[str, ...] = ()


def _column_names(absorb: Any) -> tuple[str, ...]:
    """Return the name of each vector in `absorb`, or "" if it has none. An array may give ()."""
    names: Sequence[Any] = getattr(getattr(absorb, "dtype", None), "names", None) or ()
    if isinstance(absorb, list | tuple):
        names = [getattr(way, "name", None) for way in absorb]
    elif not isinstance(absorb, np.ndarray):
        names = getattr(as_table("absorb", absorb), "columns", ())
    return tuple(str(name) if isinstance(name, str | Integral) else "" for name in names)


def array_keys(
    absorb: Any, extent: Columns, *others: Columns | None
) -> tuple[list[Any], list[Key]]:
    """Return the vectors in the argument `absorb`, and their keys."""
    ways = to_ways(absorb, "absorb")
    if not all(map(is_vector, ways)):
        raise ValueError("absorb must give a label for each row, or several such vectors")
    variables = [Variable("absorb", way) for way in ways]
    check_aligned(extent, [*others, *(Extent("absorb", len(v.held), v.index) for v in variables)])
    return ways, map_items(Variable.to_key, variables, repays_threads(extent.rows))


def formula_factors(terms: Sequence[AbsorbedTerm], evaluator: Evaluator) -> list[Factor]:
    """Return the keys and the slopes of some terms, on the fit's table or on new rows."""
    table, keys = evaluator.table, list(dict.fromkeys(key for term in terms for key in term.keys))
    plain = [key for key in keys if not key.code and key.label in table]
    variables = [table.variable(key.label, "the formula") for key in plain]
    coded = dict(
        zip(plain, map_items(Variable.to_key, variables, repays_threads(table.rows)), strict=True)
    )
    for key in keys:
        if key not in coded:
            coded[key] = Key.of(evaluator.value(key, True).labels)  # type: ignore[union-attr]
        elif evaluator.learning:
            evaluator.state.origins[key.inputs[0]] = "rows"

    def slope(part: Expression) -> Array:
        first, *others = evaluator.value(part, False).columns.values()  # type: ignore[union-attr]
        if others:
            raise ValueError(f"the absorbed slope {part.label!r} must be one column")
        raise_first_fault([Columns(f"the term {part.label!r}", first)], nan_allowed=True)
        return np.ascontiguousarray(first, np.float64)

    return [
        Factor(term.labels, [coded[key] for key in term.keys], tuple(map(slope, term.slopes)))
        for term in terms
    ]


def _model_rows(inputs: Inputs, read: Callable[..., Rows], **changes: Any) -> MemoryRows:
    roles = {FREQUENCIES: inputs.given_roles().get(FREQUENCIES), **changes.pop("roles", {})}
    rows = read(replace(inputs, roles=roles, **changes), in_memory="this model")
    assert isinstance(rows, MemoryRows)
    if rows.x.rows > MOST_ROWS:
        raise ValueError(f"effects can be absorbed from at most {MOST_ROWS:,} rows in memory")
    return rows


def _roles(inputs: Inputs, data: Any, keys: list[tuple[Any, Any, Key]]) -> Roles:
    """Return the roles. Clusters that are among the keys, given with their columns, share codes."""

    def shared(way: Any) -> list[Grouping]:
        for given, column, key in keys:
            if way is given or (isinstance(way, str) and isinstance(given, str) and way == given):
                return [Grouping("clusters", len(key.codes), None, key.codes, column)]
        return []

    roles = {}
    for role, value in inputs.given_roles().items():
        ways = value if isinstance(value, list | tuple) and 0 < len(value) < 4 else [value]
        found = [own for way in ways for own in shared(way)] if role == "clusters" else []
        roles[role] = found if len(found) == len(ways) else to_groupings(value, data, role)
    return roles


def from_arrays(inputs: Inputs, read: Callable[..., Rows]) -> PanelData:
    """Take in arrays, and the keys in `inputs.absorb`."""
    rows = _model_rows(inputs, read)
    ways, keys = array_keys(inputs.absorb, *rows.parts)
    factors = [Factor((f"f{f + 1}",), [key]) for f, key in enumerate(keys)]
    roles = _roles(inputs, None, list(zip(ways, ways, keys, strict=True)))
    names = _column_names(inputs.absorb)
    columns = names if len(set(names) - {""}) == len(ways) > 1 else ()
    return PanelData(rows, factors, roles, inputs.drops_missing, columns=columns)


def without_intercept(spec: Any, formula: str, terms: tuple[AbsorbedTerm, ...]) -> None:
    """Make the spec of the formula from `parse_parts` into that of the whole formula."""
    spec.formula, spec.absorbed = formula, terms
    spec.parsed = spec.parsed._replace(intercept=False)
    spec.terms = tuple(
        [Term(name, factors, range(at.start - 1, at.stop - 1)) for name, factors, at in spec.terms]
    )


def from_formula(inputs: Inputs, model: str, effects: str, read: Callable[..., Rows]) -> PanelData:
    """Take in a table, given the text of a formula before and after its "|"."""
    table = Table("data", inputs.y)
    text, terms = parse_parts(model, effects, tuple(table.keys))
    evaluator = Evaluator(table)
    changes = {"X": type(inputs.X)(text), "y": table, "intercept": True}  # type: ignore[call-arg]
    rows = _model_rows(inputs, read, **changes)
    evaluator.state = rows.x.spec.state
    factors = formula_factors(terms, evaluator)

    def completed(x: Columns) -> Columns:
        without_intercept(x.spec, str(inputs.X), terms)
        x.spec.state, x.inputs = evaluator.state, table.columns_read()
        return x

    def recode(is_kept: Array) -> Columns:
        left_out = {"kept": np.where(is_kept, 0.0, np.nan)}  # A missing label drops its row.
        return completed(_model_rows(inputs, read, **changes, roles=left_out, missing="drop").x)

    keys = [
        (part.label, table.variable(part.label, "clusters").held, key)
        for term, factor in zip(terms, factors, strict=True)
        for part, key in zip(term.keys, factor.keys, strict=True)
        if inputs.roles and not part.code and part.label in table
    ]
    roles, spec = _roles(inputs, table, keys), completed(rows.x).spec
    return PanelData(rows, factors, roles, inputs.drops_missing, recode if spec.codings else None)


def _find_missing(given: PanelData, terms: list[EffectTerm]) -> Array | None:
    """Return a mask of the incomplete rows or None, or raise if they may not be dropped."""
    rows, masks = given.rows, dict[str, Array | None]()
    missing = incomplete_rows(rows.parts)
    if missing is not None and not (given.drops_missing or rows.drop):
        rows.raise_fault(nan_allowed=False)
    for weights, _ in rows.weights.blocks if rows.weights else ():
        if not 0 <= np.fmin.reduce(weights, None) <= np.fmax.reduce(weights, None) < np.inf:
            raise_first_fault([rows.weights], nan_allowed=True)
    for factor, term in zip(given.factors, terms, strict=True):
        name = f"the term {factor.names[0]!r}" if rows.x.spec else "absorb"
        masks[name] = union(
            [masks.get(name), term.codes == 0 if term.n_obs < rows.x.rows else None]
        )
        for name, slope in zip(factor.names[1:], factor.slopes, strict=True):
            masks[f"the term {name!r}"] = nan_rows(slope)
    for role, ways in given.roles.items():
        check_aligned(rows.x, (rows.y, *ways))
        own = [way.codes for way in ways if not any(way.codes is term.codes for term in terms)]
        masks[role] = union(codes < 0 for codes in own if codes.min() < 0)
    for name, mask in masks.items():
        if mask is not None and not given.drops_missing:
            raise BadValueError(missing_message(name, f"row {mask.argmax()}"))
    return union([missing, *masks.values()])


def to_panel_rows(given: PanelData, panel: Panel, family: Any) -> AbsorbedRows:
    """Drop the rows that cannot be fitted or say nothing, and find the effects in the rest."""
    rows, factors = given.rows, given.factors
    coded = map_items(
        lambda own: to_term(own.keys, own.slopes), factors, repays_threads(rows.x.rows)
    )
    terms, levels = zip(*coded, strict=True)
    panel = panel._replace(
        names=tuple(own.names for own in factors), levels=levels, terms=terms, columns=given.columns
    )
    if (missing := _find_missing(given, list(terms))) is not None:
        rows.raise_fault(nan_allowed=True)
        if missing.all():
            raise ValueError(
                f"no rows are left to fit: each of the {len(missing):,} has a missing value"
            )
        panel = panel._replace(missing=count_present(rows, missing))
        for term in terms:
            term.codes[missing] = 0
        panel = panel._replace(terms=[EffectTerm.of(t.codes, t.size, t.slopes) for t in terms])
    panel = drop_uninformative(rows, panel, family)
    x = rows.x
    if given.recode and panel.terms[0].n_obs < rows.x.rows:
        x = given.recode(panel.terms[0].codes > 0)
    rows = MemoryRows(x, *rows.parts[1:], roles=given.roles)
    if family:
        return AbsorbedRows.unsolved(rows, panel)
    with showing_iterations(panel.progress):
        return absorb(rows, panel, project(panel.terms, rows.weights))


def new_codes(
    levels: Sequence[Levels], spec: Any, x: Columns, absorb: Any, columns: Sequence[str]
) -> list[tuple[Array, tuple[Array, ...]]]:
    """Return each term's codes and slopes for new rows, from their table or else from `absorb`.

    Its vectors are matched by name to the fit's `columns`, unless they share no name with those.
    """
    if spec and absorb is not None:
        raise ValueError("absorb must not be given: the formula takes the keys from new")
    if spec:
        factors = formula_factors(spec.absorbed, Evaluator(Table("new", x.table), spec.state))
    elif absorb is None:
        raise ValueError("absorb is needed for the new rows, because the fit had it")
    else:
        factors = [Factor((), [key]) for key in array_keys(absorb, x)[1]]
        if columns and set(names := _column_names(absorb)) & set(columns):
            # A vector with no name stands for the one in its place.
            names = tuple(name or own for name, own in zip_longest(names, columns[: len(names)]))
            for name in (name for name in columns if name not in names):
                raise ValueError(f"absorb has no column {name!r}, which the fit absorbed")
            factors = [factors[names.index(name)] for name in columns]
    if len(factors) != len(levels):
        raise ValueError(f"absorb has {len(factors)} factors, but the fit had {len(levels)}")
    return [(own.codes_of(f.keys), f.slopes) for own, f in zip(levels, factors, strict=True)]

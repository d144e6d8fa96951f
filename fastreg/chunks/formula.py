"""A formula over a table in chunks. Levels and transforms are learnt from all of them."""

import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..data.columns import Array
from ..data.labels import to_groupings
from ..data.lazy import lazy_library
from ..data.table import Table
from ..data.variables import Labels
from ..engine.solver import NO_ROWS
from ..engine.source import Source
from ..formula.coding import used_levels
from ..formula.evaluation import Categories, Memory, Value
from ..formula.grammar import Parsed
from ..formula.intake import Evaluated, evaluate, parse_for, to_design
from ..formula.limits import check_size
from ..formula.recipe import Recipe
from .feed import HEAD, Chunk, Feed, Job, Parts, Place, follow, naming
from .intake import WAYS, cluster_labels, to_feed, with_clusters
from .learning import ChunkEvaluator, learn, table_of, to_table
from .parts import length, numeric_columns, without_index
from .readers import column_names
from .scan import Build


class _Reader(NamedTuple):
    """Evaluates the formula on one chunk."""

    parsed: Parsed
    memory: Memory
    #: The arguments that name a column.
    named: dict[str, str]
    drop: bool
    #: Whether each column that the formula uses holds text, where the first rows show that.
    text: dict[str, bool]
    #: Whether each factor has levels.
    labelled: list[bool] | None

    def read(
        self, parts: Parts, search: bool, first: Table | None = None
    ) -> tuple[Table, Evaluated, Array | None]:
        """Clusters that are named are added to `parts`. `first` is the head, if they hold that."""
        table = first or to_table(parts["data"])
        for name, text in () if first else self.text.items():
            if _holds_text(table, name) == (not text):
                kinds = ("numbers", "text")
                raise TypeError(
                    f"the schema changes: column {name!r} holds {kinds[not text]}, "
                    f"where earlier rows hold {kinds[text]}"
                )
        parts |= {k: table.column(name, k) for k, name in self.named.items() if k in WAYS}
        labels, given = cluster_labels(parts), parts | self.named
        found = evaluate(
            self.parsed,
            ChunkEvaluator(table, self.memory),
            given.get("weights"),
            given.get("offset"),
            to_groupings(labels) if labels else [],
            labelled=self.labelled,
        )
        return table, found, found.find_missing(self.drop, False) if search else None


def _holds_text(table: Table, name: str) -> bool | None:
    """None if every value is missing, since libraries then choose any dtype."""
    variable = table.variable(name, "the formula")
    if variable.kind == "text":
        return True
    first = variable.numbers[:1]
    return None if np.isnan(first).all() and np.isnan(variable.numbers).all() else False


class _Levels(NamedTuple):
    #: Those that some complete row has.
    used: dict[Any, None]
    #: All levels in the caller's order, if every chunk gives the same one.
    declared: list[Any] | None
    has_floats: bool


def _survey(reader: _Reader, chunk: Chunk) -> tuple[int, dict[int, _Levels]]:
    """The number of rows, and the levels of each factor."""
    (_, found, missing), levels = reader.read(chunk.parts, True), {}
    for i, value in enumerate(found.values):
        if isinstance(value, Categories):
            labels = value.labels
            used = [labels.levels[j] for j in np.flatnonzero(used_levels(labels, missing))]
            has_floats = any(isinstance(level, float) for level in used)
            declared = labels.levels if labels.declared else None
            levels[i] = _Levels(dict.fromkeys(used), declared, has_floats)
    return chunk.rows, levels


def _unite(parsed: Parsed, *surveys: tuple[int, dict[int, _Levels]]) -> Any:
    (rows, first), (more, second) = surveys
    levels = {}
    for i, a in first.items():
        b = second[i]
        declared = a.declared if a.declared == b.declared else None
        levels[i] = _Levels(a.used | b.used, declared, a.has_floats or b.has_floats)
        check_size(parsed.factors[i].label, len(levels[i].used))
    return rows + more, levels


def _with_levels(value: Value, found: _Levels) -> Categories:
    """The factor as if it had a row for each level."""
    assert isinstance(value, Categories)
    if not found.used:
        raise ValueError(NO_ROWS)
    levels = [level for level in found.declared or found.used if level in found.used]
    if found.has_floats:  # as one column of whole numbers and floats would have
        levels = [float(level) if isinstance(level, int) else level for level in levels]
    codes: Array = np.arange(len(levels))
    return value._replace(labels=Labels(codes, levels, found.declared is not None))


def _build(reader: _Reader, recipe: Recipe, parts: Parts, first: Table | None = None) -> Source:
    """Missing numbers need no search, since a pass sees them."""
    table, found, missing = reader.read(parts, bool(recipe.codings) or not reader.drop, first)
    x = to_design(recipe, found.values, table, missing)
    source = Source(x, found.y, found.weights, found.offset, recipe.parsed.intercept, reader.drop)
    return with_clusters(source, parts)


class _Direct:
    """Builds a source without evaluating the formula, whose blocks are just the table's columns.

    Evaluating takes half as long as the fold.
    """

    def __init__(self, general: Build, head: Source, names: list[list[str]]) -> None:
        self._general, self._head, self._names = general, head, names

    def __call__(self, parts: Parts) -> Source:
        """A chunk has the head's `design`, which is right in all but its rows."""
        if (arrays := numeric_columns(parts["data"])) is None:
            return self._general(parts)
        filled: list[Any] = [part and copy.copy(part) for part in self._head.parts]
        for part, names in zip(filter(None, filled), self._names, strict=True):
            part.rows, part.blocks = length(parts["data"]), tuple((arrays[k], 1) for k in names)
        x, y, weights, offset = filled
        return Source(x, y, weights, offset, self._head.intercept, True)


def _to_build(reader: _Reader, recipe: Recipe, head: Parts, first: Table) -> Build:
    general, parsed = partial(_build, reader, recipe), reader.parsed
    computed = any(part.code for part in (*parsed.responses, *parsed.factors, *parsed.offsets))
    plain = reader.drop and len(head) == 1 and isinstance(first.native, dict)
    if computed or recipe.codings or reader.named.keys() & WAYS or not plain:
        return general
    source, names = general(head, first), {id(array): k for k, array in first.native.items()}
    blocks = [[id(block) for block, _ in part.blocks] for part in source.parts if part]
    if len(names) < len(first.native) or any(one not in names for own in blocks for one in own):
        return general
    return _Direct(general, source, [[names[one] for one in own] for own in blocks])


def feed_for(
    argument: str, data: Any, names: set[str], others: Parts, progress: Any
) -> tuple[Feed, Parts, Table]:
    """A feed of the columns that have those names, with its head as parts and as a table."""
    keys = {str(key): key for key in column_names(data)}
    columns = [key for name, key in keys.items() if name in names] or list(keys.values())[:1]
    if not columns:
        raise ValueError(f"{argument} is empty: it has no columns")
    feed, head = to_feed({argument: data, **others}, columns, progress)
    table = Table(argument, without_index(head[argument]))
    table.keys = keys  # so that a misspelt name is matched against all
    return feed, head, table


def read_formula(
    formula: str, data: Any, intercept: bool, arguments: Parts, drop: bool, progress: Any
) -> tuple[Feed, Build, Parts]:
    """`arguments` are the weights, the offset and the clusters."""
    if not lazy_library(data):
        raise TypeError(f"with a formula, data must be a table, not {type(data).__name__}")
    parsed = parse_for(formula, [str(key) for key in column_names(data)], intercept)
    named = {argument: name for argument, name in arguments.items() if isinstance(name, str)}
    others = {argument: value for argument, value in arguments.items() if argument not in named}
    expressions = dict.fromkeys((*parsed.responses, *parsed.factors, *parsed.offsets))
    names = {name for expression in expressions for name in expression.names}
    feed, head, table = feed_for("data", data, names | set(named.values()), others, progress)
    for argument, name in named.items():
        table.column(name, argument)

    memory, start = Memory(), Place(0, 0, None, HEAD)
    first = to_table(table.native)
    plain = {part for part in expressions if not part.code and part.label in first}
    memory.origins.update((part.inputs[0], "rows") for part in plain)  # all there is to learn
    plans = [learn(part, table, memory) for part in expressions if part not in plain]
    follow(plans, partial(feed.run, prepare=table_of))
    kinds = {name: _holds_text(first, name) for name in names if name in table}
    text = {name: kind for name, kind in kinds.items() if kind is not None}
    reader = _Reader(parsed, memory, named, drop, text, None)
    with naming(start):
        values = reader.read(head, False, first)[1].values
    reader = reader._replace(labelled=[isinstance(value, Categories) for value in values])
    rows = 0
    if any(reader.labelled or ()):
        ((rows, levels),) = feed.run([Job(partial(_survey, reader), partial(_unite, parsed))])
        values = [_with_levels(v, levels[i]) if i in levels else v for i, v in enumerate(values)]
    offset = named.get("offset", others.get("offset") is not None)
    recipe = Recipe(formula, parsed, memory, values, None, offset, rows)
    return feed, _to_build(reader, recipe, head, first), head

"""A formula over a table in chunks. Levels and transforms are learnt from all of them."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...data.frequencies import FREQUENCIES
from ...data.lazy import NeedsMemoryError, lazy_library
from ...data.outcomes import check_two_levels
from ...data.table import Table
from ...formula.coding import Coding
from ...formula.evaluation import Evaluator, FormulaState
from ...formula.functions import hides_index_level
from ...formula.grammar import ParsedFormula
from ...formula.limits import check_size
from ...formula.model_frame import ModelFrame, evaluate, parse_for, to_design
from ...formula.responses import classes_of, labelled_response
from ...formula.spec import ModelSpec
from ...formula.values import Categories, Value
from ...rows.base import Rows
from ...rows.chunked.batches import column_names
from ...rows.chunked.parts import without_index
from ...rows.chunked.reader import START, Chunk, ChunkJob, ChunkReader, Parts, locating, run_plans
from ...rows.chunked.rows import KeptRows, rows_of
from ...rows.chunked.runner import PassRunner
from ...rows.memory import MemoryRows
from ..formula import sum_of_columns
from ..inputs import Inputs
from .learning import ChunkRun, learn, table_of
from .levels import SeenLevels
from .readers import open_reader, roles_of, with_chunk_roles


class _ChunkFormula(NamedTuple):
    """What is needed to evaluate the formula on one chunk."""

    parsed: ParsedFormula
    state: FormulaState
    #: The arguments that name a column.
    named: dict[str, str]
    drop: bool
    #: Whether each column that the formula uses holds text, where the first rows show that.
    text: dict[str, bool]
    #: Whether each factor has levels.
    labelled: list[bool] | None
    #: The names of the further columns of labels: see `Inputs.roles`.
    roles: tuple[str, ...]

    def read(self, parts: Parts, head: Table | None = None) -> tuple[Table, ModelFrame]:
        """Evaluate the formula on one chunk. `head` is its table, if it is the first rows."""
        table = head or Table("data", parts["data"])
        for name, text in () if head else self.text.items():
            if _holds_text(table, name) == (not text):
                kinds = ("numbers", "text")
                raise TypeError(
                    f"the schema changes: column {name!r} holds {kinds[not text]}, "
                    f"where earlier rows hold {kinds[text]}"
                )
        given = parts | self.named
        ways = self.named.keys() - {"weights", "offset"}
        labels = parts | {way: table.column(self.named[way], way) for way in ways}
        found = evaluate(
            self.parsed,
            Evaluator(table, self.state, ChunkRun),
            given.get("weights"),
            given.get("offset"),
            roles_of(labels, self.roles),
            labelled=self.labelled,
        )
        return table, found


def _holds_text(table: Table, name: str) -> bool | None:
    """Return whether a column is text, or None if all is missing, when its dtype means nothing."""
    variable = table.variable(name, "the formula")
    if variable.kind == "text":
        return True
    if variable.kind == "time":
        return False
    values = variable.numbers
    return None if not len(values) or (values[0] != values[0] and np.isnan(values).all()) else False


#: The rows read, and the levels of each factor by its position, or of the response.
_Found = tuple[int, dict[int, SeenLevels]]
_RESPONSE = -1


def _find_levels(prepared: _ChunkFormula, chunk: Chunk) -> _Found:
    """Return the number of a chunk's rows, and the levels that its complete rows have."""
    _, found = prepared.read(chunk.parts)
    missing = found.find_missing(prepared.drop, False)
    values = (*enumerate(found.values), (_RESPONSE, found.y))
    labels = {i: value.labels for i, value in values if isinstance(value, Categories)}
    return chunk.rows, {i: SeenLevels.of(own, found.absent(missing)) for i, own in labels.items()}


def _unite(parsed: ParsedFormula, values: list[Value], earlier: _Found, later: _Found) -> _Found:
    """Return the levels of two runs of chunks, or raise as soon as a factor has too many.

    A response may be all missing in a chunk.
    """
    levels = earlier[1] | later[1]
    for i in earlier[1].keys() & later[1].keys():
        levels[i] = earlier[1][i].unite(later[1][i])
        label = (parsed.responses if i == _RESPONSE else parsed.factors)[i].label
        try:
            check_size(label, len(levels[i].used))
        except ValueError:
            if i != _RESPONSE:  # It may be a column of numbers, for which Coding has better words.
                Coding(label, _with_levels(values[i], levels[i]), None, earlier[0] + later[0])
            raise
    return earlier[0] + later[0], levels


def _with_levels(value: Any, found: SeenLevels) -> Categories:
    """Return the factor as if it had a row for each level."""
    return Categories(found.labels(), *value[1:])


def _build(
    prepared: _ChunkFormula,
    spec: ModelSpec,
    parts: Parts,
    known: tuple[Table, ModelFrame] | None = None,
) -> Rows:
    """Return a chunk's rows. Missing numbers need no search, since a pass sees them."""
    table, found = known or prepared.read(parts)
    missing = (
        found.find_missing(prepared.drop, False) if spec.codings or not prepared.drop else None
    )
    x = to_design(spec, found.values, table, found.blank(spec, missing))
    y, outcomes = found.y, prepared.state.outcomes
    if isinstance(y, Categories):
        y = labelled_response(prepared.parsed.responses[0].label, y.labels, outcomes or ())
    drop = prepared.drop or FREQUENCIES in found.roles  # A row with no copies may have no level.
    rows = MemoryRows(x, y, found.weights, found.offset, spec.parsed.intercept, drop)
    return with_chunk_roles(rows, found.roles)


def open_table(
    argument: str, data: Any, names: set[str], others: Parts, progress: Any, whole: bool = False
) -> tuple[ChunkReader, Parts, Table]:
    """Return a reader of the columns that have those names, and its head as parts and a table."""
    if lazy_library(data) == "dask" and names.difference(column_names(data)) & {data.index.name}:
        data = data.assign(**{data.index.name: data.index.to_series()})  # HAC checks the index.
    keys = {str(key): key for key in column_names(data)}
    columns = [key for name, key in keys.items() if name in names] or list(keys.values())[:1]
    if not columns:
        raise ValueError(f"{argument} is empty: it has no columns")
    reader, head = open_reader({argument: data, **others}, columns, progress, whole)
    table = Table(argument, without_index(head[argument]))
    table.keys = keys  # so that a misspelt name is matched against all
    return reader, head, table


def read_formula(inputs: Inputs, arguments: Parts, whole: bool) -> Rows:
    """Learn a formula from all its chunks, and return its rows.

    `arguments` are the weights, offset and roles. For `whole`, see `ChunkReader.head`.
    """
    formula, data, intercept, progress = inputs.X, inputs.y, inputs.intercept, inputs.progress
    assert isinstance(formula, str)
    if not lazy_library(data):
        raise TypeError(f"with a formula, data must be a table, not {type(data).__name__}")
    keys = [str(key) for key in column_names(data)]
    parsed = parse_for(formula, keys, intercept)
    named = {argument: name for argument, name in arguments.items() if isinstance(name, str)}
    others = {argument: value for argument, value in arguments.items() if argument not in named}
    expressions = *parsed.responses, *parsed.factors, *parsed.offsets
    names = {name for expression in expressions for name in expression.names}
    # A Dask frame's index is read only if it is named.
    constants = {n for e in expressions if e.code for n, role in e.inputs if role == "value"}
    names -= {name for name in constants.difference(keys) if hides_index_level(name)}
    read = names | set(named.values())
    reader, head, table = open_table("data", data, read, others, progress, whole)
    if reader.is_whole and (summed := sum_of_columns(inputs, table, False)):
        return KeptRows(summed)
    for argument, name in named.items():
        table.column(name, argument)

    state = FormulaState()
    plans = {}
    for part in expressions:
        if part.code or part.label not in table:
            plans[part] = learn(part, table, state)
        else:  # This is all that there is to learn.
            state.origins[part.inputs[0]] = "rows"
    run_plans(list(plans.values()), partial(reader.run, prepare=table_of))
    if FREQUENCIES in arguments and any(t.transforms or t.summaries for t in state.terms.values()):
        raise NeedsMemoryError.of("a term that learns from rows with frequencies")
    kinds = {
        name: _holds_text(table, name) for name in names if name in table and not reader.is_whole
    }
    text = {name: kind for name, kind in kinds.items() if kind is not None}
    roles = tuple(inputs.given_roles())
    prepared = _ChunkFormula(parsed, state, named, inputs.drops_missing, text, None, roles)
    with locating(START):
        _, found = known = prepared.read(head, table)
    values, rows = found.values, 0
    prepared = prepared._replace(labelled=[isinstance(value, Categories) for value in values])
    if any(prepared.labelled or ()) or isinstance(found.y, Categories):
        unite = partial(_unite, parsed, values)
        ((rows, levels),) = reader.run([ChunkJob(partial(_find_levels, prepared), unite)])
        values = [_with_levels(v, levels[i]) if i in levels else v for i, v in enumerate(values)]
        if isinstance(found.y, Categories):
            label = parsed.responses[0].label
            state.outcomes = classes_of(label, _with_levels(found.y, levels[_RESPONSE]), None)
            check_two_levels(f"the response {label!r}", state.outcomes)
    offset = named.get("offset", others.get("offset") is not None)
    spec = ModelSpec(formula, parsed, state, values, None, offset, rows)
    spec.weights = named.get("weights")
    build = partial(_build, prepared, spec)
    return rows_of(PassRunner(reader, build, head, partial(build, known=known)))

"""A formula's model frame and its design, on a table, a chunk of one, or new rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..data.codes import Labels
from ..data.columns import Array, Columns, check_aligned, to_vector
from ..data.faults import missing_message, raise_first_fault, union
from ..data.frequencies import FREQUENCIES
from ..data.labels import Roles, way_names
from ..data.table import Table
from ..data.units import in_units, in_units_of
from ..support.errors import BadValueError
from . import Binomial, Instrumented
from .design import to_blocks
from .evaluation import Evaluator
from .grammar import ParsedFormula, parse
from .instruments import parse_instrumented
from .ordering import RowOrder
from .responses import numeric_response, proportions
from .spec import ModelSpec
from .values import Categories, Numbers, Value, missing_rows


def parse_for(formula: str, columns: Sequence[str], intercept: bool) -> ParsedFormula:
    """Return a parsed formula, with what the model and its `intercept` argument add to it."""
    parser = parse_instrumented if isinstance(formula, Instrumented) else parse
    parsed = parser(formula, tuple(columns))
    if isinstance(formula, Binomial):
        counts = parsed.responses[0].label.startswith("cbind(")
        parsed = parsed._replace(counts=counts, binomial=True)
    if not intercept:
        parsed = parsed._replace(intercept=False)
    if not (parsed.terms or parsed.intercept):
        raise ValueError(f"the formula {formula!r} has no terms and no intercept")
    return parsed


class ModelFrame(NamedTuple):
    """Everything that a fit takes from a table, before its factors are coded, as in R."""

    values: list[Value]
    #: Labels, for a multinomial or binomial fit, wait until the complete rows are known.
    y: Columns | Categories
    weights: Columns | None
    offset: Columns | None
    #: All that can have a missing value, by its name in messages.
    named: dict[str, Value]
    roles: Roles
    #: The physical units in which the arguments `weights` and `offset` were taken.
    units: tuple[str | None, str | None]

    def find_missing(self, drop: bool, whole: bool = True) -> Array | None:
        """Return a mask of the incomplete rows or None, or raise if they may not be dropped.

        All the rows may be incomplete if the table is not the `whole` of the data.
        """
        named = self.named.items()
        masks = {name: mask for name, value in named if (mask := missing_rows(value)) is not None}
        if not masks:
            return None
        if not drop:
            name = next(iter(masks))
            raise BadValueError(missing_message(name, f"row {masks[name].argmax()}"))
        missing = union(masks.values())
        if whole and missing is not None and missing.all():
            worst = sorted(masks, key=lambda name: -masks[name].sum())[:3]
            counts = ", ".join(f"{name} in {masks[name].sum():,}" for name in worst)
            raise ValueError(
                f"no rows are left to fit: each of the {len(missing):,} has a missing value "
                f"({counts})"
            )
        return missing

    def absent(self, missing: Array | None) -> Array | None:
        """Return a mask of the rows that give a factor no level: those and any with no copies."""
        if FREQUENCIES not in self.roles:
            return missing
        return union([missing, self.roles[FREQUENCIES][0].codes == 0])

    def blank(self, spec: ModelSpec, missing: Array | None) -> Array | None:
        """Return a mask of the `missing` rows, and of `absent` ones whose level has no column."""
        if not (FREQUENCIES in self.roles and spec.codings):
            return missing
        unknown, absent = uncoded_rows(spec, self.values), self.absent(missing)
        return missing if unknown is None else union([missing, unknown & absent])


def evaluate(
    parsed: ParsedFormula,
    evaluator: Evaluator,
    weights: Any,
    offset: Any,
    roles: Roles,
    *,
    classes: bool = False,
    labelled: Sequence[bool] | None = None,
) -> ModelFrame:
    """Return the values of a formula and its other arguments on one table or chunk.

    With `classes`, the response holds labels. `labelled` says which factors do, if that is known.
    """
    table, state = evaluator.table, evaluator.state
    if evaluator.learning and FREQUENCIES in roles:
        check_aligned(table, roles[FREQUENCIES])
        evaluator.counts = roles[FREQUENCIES][0].codes
    has_labels = classes or bool(state.outcomes)
    responses = [evaluator.value(part, has_labels or None) for part in parsed.responses]
    if evaluator.learning:
        state.response_units = next(iter(state.units.values()), None)
    values = [
        evaluator.value(part, labelled[i] if labelled else None)
        for i, part in enumerate(parsed.factors)
    ]
    offsets = [evaluator.value(part, False) for part in parsed.offsets]
    label = " + ".join(part.label for part in parsed.responses)
    y: Columns | Categories
    if (classes or parsed.binomial) and isinstance(responses[0], Categories) and len(responses) < 2:
        y = responses[0]
    elif classes:
        raise ValueError(
            f"the response {label!r} must be one column of labels. For columns of counts, stack "
            "them, with a row for each class, and pass the counts as weights"
        )
    else:
        y = numeric_response(label, responses, table.rows)
    weights = to_named("weights", weights, table)
    if state.response_units and offset is not None:
        given = table.column(offset, "offset") if isinstance(offset, str) else offset
        offset = in_units_of(given, state.response_units)
    offset = to_named("offset", offset, table)

    named: dict[str, Value] = {}
    expressions = (*parsed.responses, *parsed.factors, *parsed.offsets)
    for part, value in zip(expressions, (*responses, *values, *offsets), strict=True):
        named[part.mention] = value
    for given in filter(None, (weights, offset)):
        named[given.argument] = Numbers({given.argument: given.array})
    for role, ways in roles.items():
        check_aligned(table, ways)
        for name, way in zip(way_names(role), ways, strict=False):
            named[name] = Categories(Labels(way.codes, [], False))
    units = weights and weights.units, offset and offset.units
    if parsed.counts and isinstance(y, Columns):
        y, weights = proportions(y, weights)
    return ModelFrame(values, y, weights, _add(offsets, offset), named, roles, units)


def new_columns(
    spec: ModelSpec, new: Any, offset: Any, by: Any = None, blanks_unseen: bool = False
) -> tuple[Columns, Columns | None]:
    """Return the design and the offset for new rows. `offset` stands for the fit's argument.

    Lags stay within the groups of `by`. With `blanks_unseen`, a row with a level that the fit did
    not see, or a value beyond the range of `bs`, is missing, and no error.
    """
    table, parsed = Table("new", new, spec.variables), spec.parsed
    if offset is None and isinstance(spec.offset, str):
        offset = spec.offset
    elif offset is None and spec.offset:
        raise ValueError("offset is needed for the new rows, because the fit had one")
    elif offset is not None and parsed.offsets and not spec.offset:
        raise ValueError(
            f"offset must not be given: the formula takes {parsed.offsets[0].label} from new"
        )
    evaluator = Evaluator(table, spec.state, None, RowOrder(table, by), blanks_unseen)
    values = [evaluator.value(part, i in spec.codings) for i, part in enumerate(parsed.factors)]
    offsets = [evaluator.value(part, False) for part in parsed.offsets]
    missing = None
    if spec.codings:
        missing = uncoded_rows(spec, values) if blanks_unseen else union(map(missing_rows, values))
    x = to_design(spec, values, table, missing)
    return x, _add(offsets, to_named("offset", offset, table, spec.offset_units))


def uncoded_rows(spec: ModelSpec, values: Sequence[Value]) -> Array | None:
    """Return a mask of the rows that lack a predictor or a level that the fit saw, or None."""
    masks = list(map(missing_rows, values))
    for i, value in enumerate(values):
        if isinstance(value, Categories):
            unknown = spec.codings[i].find(value.labels)[value.labels.codes] < 0
            masks.append(unknown if unknown.any() else None)
    return union(masks)


def to_named(argument: str, value: Any, table: Table, units: str | None = None) -> Columns | None:
    """Return a vector, or the table's column of that name, in `units` if it is a pint array."""
    if value is None:
        return None
    if isinstance(value, str):
        variable = table.variable(value, argument)
        value = variable.quantity if variable.units else variable.numbers
    vector = to_vector(argument, in_units(argument, value, units))
    check_aligned(table, [vector])
    if table.index is None:
        table.index = vector.index
    return vector


def to_design(
    spec: ModelSpec, values: Sequence[Value], table: Table, missing: Array | None
) -> Columns:
    """Return the columns of the right side, from the values of its factors."""
    parts = spec.design(values, table.rows, missing)
    x = Columns.from_blocks(
        table.argument,
        table.rows,
        to_blocks(parts, missing),
        names=tuple([name for part in parts for name in part.names]),
        library=table.library,
        index=table.index if table.library in (None, "pandas") else None,
        table=table.native,
    )
    x.spec = spec
    return x


def _add(terms: Sequence[Value], offset: Columns | None) -> Columns | None:
    """Return the sum of the formula's offsets and the argument's."""
    parts = [] if offset is None else [offset]
    for value in terms:
        if isinstance(value, Categories) or len(value.columns) != 1:
            raise TypeError("offset() must be given one number for each row")
        parts += [Columns(name, column) for name, column in value.columns.items()]
    if len(parts) < 2:
        return parts[0] if parts else None
    raise_first_fault(parts, nan_allowed=True)  # Opposite infinities would sum to NaN.
    return Columns("offset", np.add.reduce([part.vector() for part in parts]))

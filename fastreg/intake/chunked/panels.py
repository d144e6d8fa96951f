"""From a model's arguments in chunks to rows whose one factor is absorbed."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ...data.lazy import NeedsMemoryError
from ...formula.absorbed import parse_parts
from ...rows.absorbed.chunked import ChunkedPanel
from ...rows.absorbed.effects import Panel
from ...rows.base import Rows
from ...rows.chunked.batches import column_names
from ...rows.chunked.rows import ChunkedRows
from ...rows.memory import MemoryRows
from ..inputs import Inputs
from ..panels import without_intercept


def _without_intercept(chunk: Rows, _first_row: int) -> Rows:
    return MemoryRows(*chunk.parts, False, chunk.drop)


def to_chunked_panel(
    inputs: Inputs,
    formula: tuple[str, str] | None,
    panel: Panel,
    family: Any,
    read: Callable[..., Rows],
) -> ChunkedPanel:
    """Take in the keys in `inputs.absorb`, or a `formula`'s text before and after its "|"."""
    names: tuple[str, ...] = ("f1",)
    absorb: Any = inputs.absorb
    changes: dict[str, Any] = {}
    if formula:
        text, terms = parse_parts(*formula, tuple(map(str, column_names(inputs.y))))
        if len(terms) > 1 or terms[0].slopes or any(key.code for key in terms[0].keys):
            raise NeedsMemoryError.of("absorbing more than one factor, slopes or a computed key")
        names, absorb = terms[0].labels, [key.label for key in terms[0].keys]
        changes = {"X": type(inputs.X)(text), "intercept": True}  # type: ignore[call-arg]
    roles = {**inputs.given_roles(), "absorb": absorb}
    rows = read(replace(inputs, roles=roles, **changes))
    if formula:
        without_intercept(rows.x.spec, str(inputs.X), terms)
        rows.x.spec.state.origins |= {key.inputs[0]: "rows" for key in terms[0].keys}
    elif len(rows.roles["absorb"]) > 1:
        raise NeedsMemoryError.of("absorbing more than one factor")
    assert isinstance(rows, ChunkedRows)
    return ChunkedPanel(rows.viewed(_without_intercept), panel._replace(names=(names,)), family)

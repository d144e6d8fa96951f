"""The branch of `to_rows` for the models that can absorb effects."""

from collections.abc import Callable
from typing import Any

from ..data.lazy import exceeds_memory
from ..rows.base import Rows
from .inputs import Inputs


def absorbed_rows(inputs: Inputs, family: Any, read: Callable[..., Rows]) -> Rows | None:
    """Return rows with the effects of `absorb` or of a formula's "|", or None if there are none.

    `read` is `to_rows` for the model's other terms.
    """
    formula, absorb, effects = inputs.X, inputs.absorb, None
    if isinstance(formula, str):
        if absorb is not None:
            raise ValueError('absorb is for arrays; a formula lists effects as "y ~ x | firm" does')
        if "|" in formula:
            from ..formula.absorbed import split_effects

            formula, effects = split_effects(formula)
    if absorb is None and effects is None:
        return None
    from ..rows.absorbed.effects import Panel
    from . import panels

    panel = Panel((), (), (), inputs.singletons == "drop", progress=inputs.progress)
    parts = None if effects is None else (str(formula), effects)
    if exceeds_memory(inputs.X, inputs.y, inputs.weights, inputs.offset):
        from .chunked.panels import to_chunked_panel

        return to_chunked_panel(inputs, parts, panel, family, read)
    if parts:
        return panels.to_panel_rows(panels.from_formula(inputs, *parts, read), panel, family)
    return panels.to_panel_rows(panels.from_arrays(inputs, read), panel, family)

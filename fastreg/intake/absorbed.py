"""The way in for the models that can absorb effects."""

from typing import Any, Literal, TypeAlias

from ..data.lazy import exceeds_memory
from ..rows.base import Rows
from ..support.checks import check_choice
from ..support.types import KeysLike
from .arguments import to_rows
from .inputs import Inputs, check_options

#: What becomes of a row that is alone in a level.
Singletons: TypeAlias = Literal["drop", "keep"]


def to_absorbed_rows(
    inputs: Inputs,
    absorb: KeysLike | None = None,
    singletons: Singletons = "drop",
    *,
    family: Any = None,
    **options: Any,
) -> Rows:
    """Return `to_rows`, with the effects of `absorb` or of a formula's "|" if there are any.

    For a generalised model's `family`, levels that are separated are dropped, and the effects are
    left to be found under the working weights.
    """
    if type(singletons) is not str or singletons != "drop":
        check_choice("singletons", singletons, ("drop", "keep"))
    formula, effects = inputs.X, None
    if isinstance(formula, str):
        if absorb is not None:
            raise ValueError('absorb is for arrays; a formula lists effects as "y ~ x | firm" does')
        if "|" in formula:
            from ..formula.absorbed import split_effects

            formula, effects = split_effects(formula)
    if absorb is None and effects is None:
        return to_rows(inputs, **options)
    from ..rows.absorbed.effects import Panel
    from . import panels

    check_options(inputs.intercept, inputs.missing)  # A formula's effects replace `intercept`.
    panel = Panel((), (), (), singletons == "drop", progress=inputs.progress)
    parts = None if effects is None else (str(formula), effects)
    if exceeds_memory(inputs.X, inputs.y, inputs.weights, inputs.offset):
        from .chunked.panels import to_chunked_panel

        return to_chunked_panel(inputs, absorb, parts, panel, family, options)
    if parts:
        return panels.to_panel_rows(panels.from_formula(inputs, *parts, options), panel, family)
    return panels.to_panel_rows(panels.from_arrays(inputs, absorb, options), panel, family)

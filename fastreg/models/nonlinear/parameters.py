"""What the results of `nls` and `mle` say alike about their parameters."""

from collections.abc import Mapping
from typing import Literal

from ...data.columns import Array
from ...reports import summary as text

#: Limits from the standard errors, or from the profile of the objective.
LimitMethod = Literal["wald", "profile"]


def parameter_notes(
    params: Mapping[str, float], free: tuple[str, ...], at_bound: Array
) -> list[str]:
    """Return a summary's lines on the parameters that are fixed, and those that are on a bound."""
    fixed = [
        f"{text.label(name)} = {value:g}" for name, value in params.items() if name not in free
    ]
    lines = [f"Fixed: {', '.join(fixed)}"] if fixed else []
    return lines + [f"On a bound: {text.name_list(free, at_bound)}"] * bool(at_bound.any())

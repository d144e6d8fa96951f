"""A model's data arguments, as the caller gave them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from ..support.checks import to_flag
from ..support.types import ColumnLike, DataLike, DesignLike, KeysLike, Missing

#: What becomes of a row that is alone in a level.
Singletons: TypeAlias = Literal["drop", "keep"]


@dataclass(kw_only=True, slots=True)
class Inputs:
    """The arguments that say what a model's rows are. They have the meanings of `fr.ols`."""

    #: The predictors and the response or, for a formula, its text and its table.
    X: DesignLike
    y: DataLike
    intercept: bool = True
    weights: ColumnLike | None = None
    offset: ColumnLike | None = None
    missing: Missing = None
    #: Further columns of labels, by the name of the argument that gave them, such as "clusters".
    #: Each is one or two vectors, or None. They reach the rows' `roles` by every route.
    roles: Mapping[str, KeysLike | None] | None = None
    progress: bool | None = None
    absorb: KeysLike | None = None
    singletons: Singletons = "drop"

    @property
    def drops_missing(self) -> bool:
        """Whether incomplete rows are left out, which is the default for a formula alone."""
        return self.missing != "raise" if isinstance(self.X, str) else self.missing == "drop"

    def given_roles(self) -> dict[str, Any]:
        """Return the roles that have a value."""
        return {role: value for role, value in (self.roles or {}).items() if value is not None}


def check_options(intercept: bool, missing: Missing) -> bool:
    """Raise for a bad `intercept` or `missing`, and return the former as a Boolean."""
    if missing is not None and (type(missing) is not str or missing not in ("raise", "drop")):
        raise ValueError(f'missing must be "raise" or "drop", not {missing!r}')
    return to_flag("intercept", intercept)

"""The names that a formula can use besides its table's: ours, and the caller's own."""

import builtins
import copy
import importlib
import sys
from collections import ChainMap
from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple, Self

import numpy as np
from formulaic.transforms import TRANSFORMS

from .bases import natural_spline

_COMPREHENSIONS = frozenset({"<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>"})


class Categorical(NamedTuple):
    """What `C()` and `factor()` return."""

    values: Any
    contrasts: Any = None
    levels: Any = None


def _categorical(data: Any, contrasts: Any = None, *, levels: Any = None) -> Categorical:
    return Categorical(data, contrasts, levels)


def _cbind(*columns: Any) -> dict[int, Any]:
    return dict(enumerate(columns))


def _exp10(x: Any) -> Any:
    """Return ten to the power x. formulaic's function gives x to the tenth."""
    return 10.0**x


#: Calls to these are part of the grammar, so the caller's variables do not hide them.
RESERVED: dict[str, Any] = {"C": _categorical, "factor": _categorical, "I": TRANSFORMS["I"]}
FUNCTIONS: dict[str, Any] = {
    **vars(builtins),
    **{name: value for name, value in TRANSFORMS.items() if name not in ("hashed", "Q")},
    **RESERVED,
    "cbind": _cbind,
    "exp10": _exp10,
    "log1p": np.log1p,
    "ns": natural_spline,
    "sqrt": np.sqrt,
}


def callers_variables() -> Mapping[str, Any]:
    """Return the variables of the nearest frame outside this package.

    A comprehension has a frame of its own, which lacks the names that only its formula uses.
    """
    frame = sys._getframe()
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("fastreg."):
        frame = frame.f_back
    scopes: list[Any] = [frame.f_locals]
    while (code := frame.f_code).co_name in _COMPREHENSIONS and (outer := frame.f_back):
        if not any(constant is code for constant in outer.f_code.co_consts):
            break  # a generator that has been handed on
        frame = outer
        scopes.append(frame.f_locals)
    return ChainMap(*scopes, frame.f_globals)


def hides_index_level(name: str) -> bool:
    """Return whether the caller has a variable that comes before an index level of this name.

    A module or a function, such as `time` or `date`, cannot be what a term means.
    """
    variables = callers_variables()
    return name in variables and not (
        callable(variables[name]) or isinstance(variables[name], ModuleType)
    )


class Captured:
    """The caller's constants, functions and modules in a formula, as they were at the fit."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}

    def keep(self, name: str, value: Any) -> None:
        """Keep a variable's value, or a copy if it could change."""
        mutable = isinstance(value, list | dict | set | np.ndarray)
        self.values[name] = copy.copy(value) if mutable else value

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __getstate__(self) -> tuple[dict[str, str], dict[str, Any]]:
        modules = {k: v.__name__ for k, v in self.values.items() if isinstance(v, ModuleType)}
        return modules, {k: v for k, v in self.values.items() if k not in modules}

    def __setstate__(self, state: tuple[dict[str, str], dict[str, Any]]) -> None:
        modules, values = state
        self.values = values | {k: importlib.import_module(v) for k, v in modules.items()}

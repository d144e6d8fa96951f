"""What a saved formula may run: arithmetic, a fixed list of functions, and those of the caller.

Two rules keep a file from running anything else. A name can stand only for data, for something on
the lists here, or for what `load` was given. And an attribute of any object must be on the lists,
none of which leads to a file, a process or the interpreter.
"""

import ast
import builtins
import importlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from ..support.saved import declaration_of, saved


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


#: Those of `formula.functions.FUNCTIONS` that a file may use.
FORMULA_NAMES = _words(
    "C Diff Helmert I Poly Sum Treatment bs cbind cc center contr cr cs exp exp10 exp2 factor lag "
    "log log10 log1p log2 np ns poly scale sqrt standardize abs bool dict float int len list max "
    "min pow range round sorted str sum tuple"
)
#: What may be taken from each module, besides the universal functions of the first two.
_MODULES = {
    "numpy": "all any append arange around array asarray average clip column_stack concatenate "
    "cumprod cumsum diff digitize dot e float32 float64 full full_like hstack inf int32 int64 "
    "interp isclose isin linspace max mean median min nan nan_to_num nanmax nanmean nanmedian "
    "nanmin nanpercentile nanquantile nanstd nansum nanvar ones ones_like outer percentile pi "
    "piecewise polyval prod ptp quantile round searchsorted select sinc sort stack std sum unique "
    "var vstack where zeros zeros_like datetime64 timedelta64",
    "scipy.special": "",
    "scipy": "special",
    "math": "ceil cos e erf erfc exp floor gamma inf lgamma log log10 log2 pi sin sqrt tan tau",
    "pandas": "Series Timedelta Timestamp cut isna notna qcut to_datetime to_numeric to_timedelta",
}
#: The attributes of columns, their accessors and windows, dates, text and `contr`.
_ATTRIBUTES = _words(
    "T astype between bfill cat codes count cummax cummin dt eq ewm expanding ffill fillna first "
    "ge groupby gt iloc interpolate isnull last le lt map mask mul ne notnull nunique pct_change "
    "rank ravel replace reshape rolling shape shift size str sub div to_numpy tolist values get "
    "date day day_name day_of_week day_of_year dayofweek dayofyear days days_in_month hour "
    "is_leap_year is_month_end is_month_start isocalendar minute month month_name normalize "
    "quarter second seconds strftime time to_period total_seconds tz_convert tz_localize week "
    "weekday year contains endswith len lower lstrip rstrip slice split startswith strip title "
    "upper SAS custom helmert poly treatment"
)
#: pandas's methods that call any other method, if they are given its name.
_DISPATCHING = frozenset({"agg", "apply", "transform"})
_LONGEST_CODE = 100_000

_SUPPLIED: ContextVar[Mapping[str, Any]] = ContextVar("functions")


class MissingFunctionError(ValueError):
    """A file needs something that `load` was not given."""

    def __init__(self, user: str, name: str) -> None:
        super().__init__(
            f"{user} needs {name!r}, which is not one of the functions that a saved fit may run. "
            f"If you trust it, pass it as functions={{{name!r}: ...}}"
        )


@contextmanager
def supplying(functions: Mapping[str, Any]) -> Iterator[None]:
    """Offer the caller's functions to the records that are read in this context."""
    token = _SUPPLIED.set(functions)
    try:
        yield
    finally:
        _SUPPLIED.reset(token)


def supplied() -> Mapping[str, Any]:
    """Return what `load` was given as `functions`."""
    return _SUPPLIED.get()


def supplied_or(name: str, value: Any) -> Any:
    """Return the function that `load` was given by a name, which comes before a file's value."""
    given = supplied().get(normalize("NFKC", name))  # Python reads names in that form.
    return given if callable(given) else value


@cache
def _listed() -> dict[str, Any]:
    """Return the modules and functions that a file may hold, by their names there."""
    found: dict[str, Any] = {}
    for name, words in _MODULES.items():
        found[name] = module = importlib.import_module(name)
        own = {word: getattr(module, word) for word in words.split()}
        own |= {word: item for word, item in vars(module).items() if isinstance(item, np.ufunc)}
        found |= {f"{name}.{word}": item for word, item in own.items() if word[0] != "_"}
    return found | {name: vars(builtins)[name] for name in FORMULA_NAMES & vars(builtins).keys()}


@cache
def _allowed_attributes() -> frozenset[str]:
    return _ATTRIBUTES.union(name.partition(".")[2].rpartition(".")[2] for name in _listed())


def _find_listed(name: str) -> Any:
    return _listed()[name] if name in _listed() else _find_own(name)


def _find_own(name: str, alias: str = "") -> Any:
    """Return what the caller gave by a name or, from keys such as "a.b", an object of those."""
    functions = supplied()
    for key in name, alias:
        if key in functions:
            return functions[key]
    inner = {key[len(name) + 1 :].split(".")[0] for key in functions if key.startswith(f"{name}.")}
    if not inner:
        raise MissingFunctionError("the fit", name)
    return SimpleNamespace(**{word: _find_own(f"{name}.{word}") for word in inner})


@saved("listed function", "name", build=_find_listed)
class Listed(NamedTuple):
    """Stands in a file for a function or a module on the fixed list."""

    name: str


@saved("own function", "name alias", build=_find_own)
class Own(NamedTuple):
    """Stands in a file for a function or other object that `load` must be given."""

    name: str
    #: Another name that will do.
    alias: str = ""


def to_stored(name: str, value: Any) -> Any:
    """Return a variable of the caller's as a file holds it: as data, or else by name."""
    if _is_data(value):
        return value
    listed = (key for key, item in _listed().items() if item is value)
    return Listed(key) if (key := next(listed, None)) else Own(name.removesuffix("()"))


def _is_data(value: Any) -> bool:
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return all(map(_is_data, value.ravel().tolist()))
    if type(value) in (dict, list, tuple, set, frozenset):
        return all(map(_is_data, value.items() if isinstance(value, dict) else value))
    is_plain = value is None or type(value) in (str, int, float, bool)
    is_ours = type(value).__module__.startswith("fastreg.")
    return is_plain or (declaration_of(type(value)) is not None and not is_ours)


def parse_code(user: str, source: str) -> list[ast.AST]:
    """Return the nodes of some Python, or raise if no file may hold it.

    The names that a lambda or a comprehension binds are not looked up as others are. So they must
    not be such as could reach Python's own functions, or those of the evaluation.
    """
    if len(source) > _LONGEST_CODE:
        raise ValueError(
            f"{user} is longer than a saved fit's limit of {_LONGEST_CODE:,} characters"
        )
    nodes = list(ast.walk(ast.parse(source, mode="eval")))
    for node in nodes:
        name = _bound_name(node)
        is_assignment = isinstance(node, ast.NamedExpr) or (
            isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store)
        )
        if is_assignment or name.startswith("_") or hasattr(builtins, name):
            raise ValueError(
                f"{user} assigns to {name or 'a variable'!r}, which a saved fit may not; move that "
                "into a function of your own"
            )
    return nodes


def _bound_name(node: ast.AST) -> str:
    is_stored = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    return getattr(node, "id", "") if is_stored else node.arg if isinstance(node, ast.arg) else ""


def check_code(user: str, source: str) -> None:
    """Raise unless each attribute in a file's Python is listed, or named by the caller."""
    nodes = parse_code(user, source)
    allowed = _allowed_attributes().union(*(key.split(".")[1:] or [key] for key in supplied()))
    given = {name for name, own in supplied().items() if callable(own)} - set(
        map(_bound_name, nodes)
    )
    calls = (node for node in nodes if isinstance(node, ast.Call))
    harmless = {id(call.func) for call in calls if _dispatches_safely(call, given)}
    for node in nodes:
        if isinstance(node, ast.Attribute) and not (node.attr in allowed or id(node) in harmless):
            path = ast.unparse(node)
            is_dotted = all(map(str.isidentifier, path.split(".")))
            raise MissingFunctionError(user, path if is_dotted else node.attr)


def _dispatches_safely(node: Any, given: set[str]) -> bool:
    """Return whether a node is such a call as `x.apply(f)`, of a function or a listed method."""
    match node:
        case ast.Call(ast.Attribute(attr=method), [first, *_]) if method in _DISPATCHING:
            is_listed = isinstance(first, ast.Constant) and first.value in _allowed_attributes()
            is_given = isinstance(first, ast.Name) and first.id in given
            return is_listed or is_given or isinstance(first, ast.Lambda)
    return False

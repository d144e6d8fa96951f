"""The records of a fitted formula: its terms as text, and what they learnt from the fit's rows."""

from typing import Any

from ..formula.absorbed import AbsorbedTerm
from ..formula.coding import Coding
from ..formula.dependence import ProbeRows
from ..formula.evaluation import FormulaState
from ..formula.expressions import Expression, compile_expression, lookup
from ..formula.functions import Captured
from ..formula.grammar import ParsedFormula
from ..formula.runs import TermState
from ..formula.spec import ModelSpec
from ..support.saved import saved
from .functions import FORMULA_NAMES, Own, check_code, parse_code, supplied_or, to_stored


def _code(expression: Expression) -> tuple[str, tuple[str, ...]] | None:
    """Return an expression's Python and the names that it quotes, or None for a plain name."""
    if expression.origin:
        parse_code(f"the term {expression.label!r}", expression.origin[0])
    return expression.origin


def _expression(label: str, code: tuple[str, tuple[str, ...]] | None) -> Expression:
    if code is None:
        return lookup(label)
    check_code(f"the term {label!r:.200}", code[0])
    return compile_expression(label, *code)


def _variables(captured: Captured) -> dict[str, Any]:
    return {name: to_stored(name, value) for name, value in captured.values.items()}


def _restore_variables(captured: Captured, variables: dict[str, Any]) -> None:
    captured.values = {name: supplied_or(name, value) for name, value in variables.items()}


_ORIGINS = {"rows": "column", "caller": "variable", "fastreg": "built in"}


def _names(state: FormulaState) -> tuple[tuple[str, str, Any], ...]:
    """Return each name with its role and origin. Python's unlisted functions are the caller's."""
    return tuple(
        (
            name,
            role,
            Own(name) if origin == "fastreg" and name not in FORMULA_NAMES else _ORIGINS[origin],
        )
        for (name, role), origin in state.origins.items()
    )


def _restore_names(state: FormulaState, names: tuple[tuple[str, Any, Any], ...]) -> None:
    origins, state.origins = {word: origin for origin, word in _ORIGINS.items()}, {}
    for name, role, word in names:
        if not isinstance(word, str):
            state.captured.values[name], word = supplied_or(name, word), "variable"
        elif word == "built in" and name not in FORMULA_NAMES:
            raise ValueError(f"{name!r} is not one of the functions that a saved fit may run")
        state.origins[name, role] = origins[word]


saved("expression", "label", code=_code, omit="*", build=_expression)(Expression)
saved("variables", variables=_variables, omit="values", restore=_restore_variables)(Captured)
saved("parsed formula", "responses factors terms offsets intercept counts binomial stages")(
    ParsedFormula
)
saved("absorbed term", "keys slopes")(AbsorbedTerm)
saved("coding", "label levels names contrast")(Coding)
saved("sample", "inputs result", omit="passed", build=ProbeRows)(ProbeRows)
saved(
    "term state",
    "transforms summaries extracts samples ordered across has_lag rows checksums",
)(TermState)
saved(
    "formula state",
    "terms outcomes dtypes units response_units",
    variables="captured",
    names=_names,
    omit="origins",
    restore=_restore_names,
)(FormulaState)
saved(
    "formula",
    "parsed state offset codings booleans widths spanning products terms weights weight_units "
    "offset_units absorbed",
    text="formula",
)(ModelSpec)

"""The records of a fitted curve: its traced operations or its formula, and the form of its x."""

from functools import partial, reduce
from operator import or_
from typing import Any

import numpy as np

from ..data.columns import Array
from ..intake.curves import formula
from ..intake.curves.chunked import table_predictors
from ..intake.curves.nested import RowAxes
from ..intake.curves.other_rows import Anchored, refuse
from ..solvers.lm.curve import Curve
from ..solvers.lm.solve import CurveOptions
from ..solvers.lm.tangent import Tangent
from ..support.saved import FormatError, require, saved, shaped
from ..tape.model import Model, Predictors, Trace, pack_one, pack_rows
from ..tape.program import compile_tape
from ..tape.replay import Node
from .functions import Own, check_code, parse_code, supplied

#: How the model takes its columns. None is for an x that it takes as it was given.
_FORMS: dict[str | None, Any] = {"vector": pack_one, "rows": pack_rows, "tuple": tuple, None: None}
_MOST_PREDICTORS = 1 << 20
_MOST_OPERATIONS = 20_000
#: The most pairs of an operation and a parameter that it depends on. Each has a derivative.
_MOST_DERIVATIVES = 1 << 19
#: The format's operations, with the number of operands of each. The interpreter has others too.
OPERANDS = {
    name: count
    for count, names in {
        1: "input parameter constant negative absolute sqrt floor exp expm1 log log1p tanh sin cos "
        "arcsinh erf erfc erfcx gammaln i0e i1e",
        2: "add subtract multiply divide maximum minimum less less_equal equal arctan2",
        3: "where power voigt",
    }.items()
    for name in names.split()
}


class SavedTangent(Tangent):
    """A loaded `Tangent`, which has no solver's controls to work its members out from."""

    __slots__ = ("_factor", "_inert", "_kept")
    _factor: Array
    _inert: Array
    _kept: Array

    @property
    def kept(self) -> Array:
        """Whether each parameter is identified."""
        return self._kept

    @property
    def inert(self) -> Array:
        """Whether the curve does not move with each parameter."""
        return self._inert

    @property
    def _whole_factor(self) -> Array:
        return self._factor


def _restore_tangent(own: SavedTangent, identified: Array, inert: Array, whole_r: Array) -> None:
    p = own.layout.p
    own._kept = shaped("identified", identified, (p,), bool)
    own._inert, own._factor = shaped("inert", inert, (p,), bool), shaped("R", whole_r, (p, p))


def _within_limit(operations: tuple[Node, ...]) -> tuple[Node, ...]:
    """Return the operations, or raise if to differentiate them would take more than seconds."""
    uses: list[int] = []  # For each, a bit for every parameter that it depends on.
    for name, *operands in operations:
        if name in ("input", "parameter", "constant"):
            uses.append(1 << operands[0] if name == "parameter" else 0)
        else:
            uses.append(reduce(or_, (uses[place] for place in operands)))
    if (count := sum(map(int.bit_count, uses))) > _MOST_DERIVATIVES:
        raise FormatError(
            f"the curve's operations have {count:,} derivatives, over a saved fit's limit of "
            f"{_MOST_DERIVATIVES:,}"
        )
    return operations


def _trace(operations: Any, result: int, parameters: int, constants: Any, general: bool) -> Trace:
    """Compile a file's operations, once each is known to read only what exists."""
    limits = {"parameter": parameters, "constant": len(constants), "input": _MOST_PREDICTORS}
    require(0 <= result < len(operations) <= _MOST_OPERATIONS, "the curve's operations")
    require(0 < parameters <= _MOST_OPERATIONS, "the curve's parameters and their limit")
    for place, (name, *operands) in enumerate(operations):
        if name not in OPERANDS:
            raise FormatError(f"it has the operation {name!r:.60}, perhaps from a later release")
        is_sound = all(type(at) is int and 0 <= at < limits.get(name, place) for at in operands)
        require(is_sound and len(operands) == OPERANDS[name], "the curve's operations")
    program = compile_tape(_within_limit(operations), result, parameters, len(constants))
    return Trace(program, list(map(float, constants)), [], general, True)


def check_trace(trace: Trace | None, model: Model, x: Predictors) -> None:
    """Raise unless a loaded trace has the model's parameters, and reads no more than x has."""
    if trace:
        operations, _, parameters = trace.program.source
        inputs = [operands[0] for name, *operands in operations if name == "input"]
        is_within = max(inputs, default=-1) < len(x.columns) and x.pack
        require(is_within and parameters == len(model.names), "the curve and its operations")


def _curve(model: Model, x: Predictors, bounds: Any, trace: Trace | None) -> Curve:
    check_trace(trace, model, x)
    return Curve(model, x, None, bounds, trace)._without_rows(model)  # type: ignore[arg-type]


def _form(x: Predictors) -> str | None:
    return next((name for name, pack in _FORMS.items() if pack is x.pack), "lazy table")


def _table(x: Any) -> Any:
    """Return what takes x from a new table: its names, or a formula's units and types of time."""
    return x.reader and (x.reader.keywords["select"] if _form(x) == "lazy table" else x.reader.args)


def _predictors(form: str | None, count: int, units: Any, table: Any) -> Predictors:
    names = table if form == "lazy table" else table and table[0]
    require(count <= _MOST_PREDICTORS and (not names or len(names) == count), "the predictors")
    if form == "lazy table":
        return table_predictors([np.empty(0)] * count, names)
    reader = table and partial(formula.read_new, *table)
    return Predictors([np.empty(0)] * count, _FORMS[form], None, reader, units)


def _function(model: Model) -> Any:
    """Return a model's function as a file holds it: a formula whole, and the caller's by name."""
    function = model.function
    if function is None or isinstance(function, formula.CurveExpression | Anchored):
        return function
    if function is refuse:
        return "refuses new rows"
    name = getattr(function, "__name__", "")
    return Own(name, "model") if name.isidentifier() else Own("model", name)


def _model(function: Any, names: tuple[str, ...], fixed: dict[int, float], jac: Any) -> Model:
    """Return a model. Without its own Jacobian, its intervals come from differences."""
    given = jac and supplied().get(jac, supplied().get("jac"))
    return Model(refuse if isinstance(function, str) else function, names, fixed, given or None)


def _side_code(side: formula.CurveExpression) -> tuple[str, str]:
    return f"the expression {side.text.strip()!r:.200}", formula.as_python(side.text)[0]


def _side_text(side: formula.CurveExpression) -> str:
    parse_code(*_side_code(side))
    return side.text


def _restore_side(side: formula.CurveExpression, text: str) -> None:
    side.text = text
    check_code(*_side_code(side))


for _cls in SavedTangent, Tangent:
    saved(
        "linearised curve",
        identified=lambda own: own.kept,
        inert=lambda own: own.inert,
        whole_r=lambda own: own._whole_factor,
        restore=_restore_tangent if _cls is Tangent else None,
    )(_cls)
saved(
    "traced curve",
    "constants general",
    operations=lambda trace: _within_limit(trace.program.source[0]),
    result=lambda trace: trace.program.source[1],
    parameters=lambda trace: trace.program.source[2],
    omit="program captured reads_only_x",
    build=_trace,
)(Trace)
saved(
    "predictors",
    "units",
    form=_form,
    count=lambda x: len(x.columns),
    table=_table,
    omit="columns pack given reader",
    build=_predictors,
)(Predictors)
saved(
    "curve model",
    "names fixed",
    function=_function,
    jac=lambda model: model.jac and getattr(model.jac, "__name__", "jac"),
    omit="function jac",
    build=_model,
)(Model)
saved("curve", "model x bounds trace", omit="rows totals x_errors", build=_curve)(Curve)
saved("curve options", "loss tuning absolute_sigma tol max_iter")(CurveOptions)
saved("anchored model", "model axes anchors anchor_count sorted_by tolerance")(Anchored)
saved("row axes", axes="_axes")(RowAxes)
saved(
    "curve expression",
    "parameters columns times units",
    text=_side_text,
    variables="captured",
    omit="text",
    restore=_restore_side,
)(formula.CurveExpression)

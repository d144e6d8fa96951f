"""One factor of a formula as compiled Python, with the names that it needs."""

import ast
import operator
import unicodedata
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType
from typing import Any, Literal

import numpy as np

from ..support.frozen import once

#: How an expression uses a name. Only "labels" keeps whole numbers from becoming floats.
Role = Literal["value", "labels", "function"]

#: formulaic's function and pandas's methods that read neighbouring rows, of a new table too.
LAGS = frozenset({"bfill", "diff", "ffill", "interpolate", "lag", "pct_change", "shift"})
#: Functions whose result at a row may be known though the input there is missing.
_FILLERS = (LAGS - {"pct_change"}).union(
    {"fillna", "fmax", "fmin", "nan_to_num"}
    | {"isfinite", "isna", "isnan", "isnull", "notna", "notnull"}
)
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow)
_PLAIN = (
    *(ast.Expression, ast.Call, ast.Name, ast.Load, ast.Constant, ast.BinOp, ast.UnaryOp),
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.USub),
)
#: What compiled code calls in place of syntax, so that these too can be remembered and repeated.
SYNTAX = {
    "_getattr": getattr,
    "_getitem": operator.getitem,
    "_key": np.s_,
    "_matmul": operator.matmul,
}
_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass(frozen=True)
class Expression:
    """A response, an offset or one factor of a term: a plain name, or compiled code."""

    label: str
    #: What `compile_expression` needs to make this again. None for a plain name.
    origin: tuple[str, tuple[str, ...]] | None = field(compare=False)
    code: CodeType | None = field(compare=False)
    #: The code calls the i-th of these `_v{i}`.
    inputs: tuple[tuple[str, Role], ...]
    is_offset: bool = False
    handles_missing: bool = False
    #: Whether it has only names, constants, + - * / ** and I(), and so no use for a series.
    is_arithmetic: bool = False
    #: Whether it has `in`, which reads a whole column although it makes no call.
    has_membership: bool = False
    #: For each call in turn, and each of its arguments, the numbers of the calls inside that.
    nested: tuple[tuple[frozenset[int], ...], ...] = field(default=(), compare=False)

    @once
    def mention(self) -> str:
        """What messages call it."""
        return f"the term {self.label!r}"

    @property
    def names(self) -> list[str]:
        """The names that could be columns."""
        return [name for name, role in self.inputs if role != "function"]

    def __reduce__(self) -> tuple[Any, ...]:
        if self.origin is None:
            return lookup, (self.label,)
        return compile_expression, (self.label, *self.origin)


def lookup(name: str) -> Expression:
    """Return the expression for a plain name."""
    return Expression(name, None, None, ((name, "value"),))


@lru_cache(maxsize=2048)
def compile_expression(label: str, source: str, quoted: tuple[str, ...]) -> Expression:
    """Return the expression for some Python, in which `_quoted{i}_` is the i-th of `quoted`."""
    tree = ast.parse(source, mode="eval")
    nodes, is_offset = list(ast.walk(tree)), False
    if any(isinstance(node, ast.BitXor) for node in nodes):
        raise ValueError(
            f"the term {label!r} has '^', which is not a power in Python; write ** for a power, "
            "or != for exclusive or"
        )
    match tree.body:
        case ast.Call(ast.Name("offset"), [inner], []):
            tree.body, is_offset = inner, True
    if any(isinstance(n, ast.Call) and _word(n.func) == "offset" for n in ast.walk(tree)):
        raise ValueError(f"the term {label!r} misuses offset(), which is a term with one argument")
    called = {_word(node.func) for node in nodes if isinstance(node, ast.Call)}
    plain = called <= {"I"} and all(isinstance(node, _PLAIN) for node in nodes)
    rewriter = _Rewriter({f"_quoted{i}_": name for i, name in enumerate(quoted)})
    code = compile(ast.fix_missing_locations(rewriter.visit(tree)), "<formula>", "eval")
    searches = any(isinstance(node, ast.In | ast.NotIn) for node in nodes)
    traits = is_offset, bool(called & _FILLERS), plain, searches, tuple(rewriter.nested)
    return Expression(label, (source, quoted), code, tuple(rewriter.inputs), *traits)


def _word(node: ast.expr) -> str | None:
    return getattr(node, "id", None) or getattr(node, "attr", None)


def _name(identifier: str) -> ast.Name:
    return ast.Name(identifier, ast.Load())


def _call(function: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(_name(function), list(arguments), [])


def _calls_in(node: ast.AST) -> frozenset[int]:
    """Return the numbers of the calls in some code that has been rewritten."""
    calls = (n for n in ast.walk(node) if isinstance(n, ast.Call) and _word(n.func) == "_call")
    return frozenset(ast.literal_eval(call.args[0]) for call in calls)


class _Rewriter(ast.NodeTransformer):
    """A pass that numbers free names, and sends calls to `_call` and operands to `_widen`."""

    def __init__(self, quoted: dict[str, str]) -> None:
        self.quoted = quoted
        #: See `Expression.nested`. Calls are numbered from 1.
        self.nested: list[tuple[frozenset[int], ...]] = []
        self.inputs: dict[tuple[str, Role], int] = {}
        #: The names that each enclosing lambda or comprehension binds.
        self.scopes: list[set[str]] = []

    def visit(self, node: ast.AST) -> Any:
        """Rewrite a node. A lambda or a comprehension becomes a call on the inputs that it uses."""
        if not isinstance(node, _SCOPES):
            return super().visit(node)
        inner = list(ast.walk(node))
        stored = {n.id for n in inner if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        self.scopes.append(stored | {n.arg for n in inner if isinstance(n, ast.arg)})
        self.generic_visit(node)
        self.scopes.pop()
        if self.scopes:
            return node
        inputs = {f"_v{i}" for i in self.inputs.values()}
        used = sorted({n.id for n in ast.walk(node) if isinstance(n, ast.Name)} & inputs)
        parameters = ast.arguments([], [ast.arg(name) for name in used], None, [], [], None, [])
        return self.numbered(ast.Call(ast.Lambda(parameters, node), list(map(_name, used)), []))

    def numbered(self, call: ast.Call) -> ast.expr:
        """Write a call as `_kept[n] if n in _kept else _call(n, function, ...)`."""
        if self.scopes:  # It may run many times, so it can have no memory of its own.
            return call
        self.nested.append(tuple(map(_calls_in, (*call.args, *call.keywords))))
        number, kept = ast.Constant(len(self.nested)), _name("_kept")
        made = ast.Call(_name("_call"), [number, call.func, *call.args], call.keywords)
        found = ast.Subscript(kept, number, ast.Load())
        return ast.IfExp(ast.Compare(number, [ast.In()], [kept]), found, made)

    def input(self, name: str, role: Role) -> ast.Name:
        """Return the numbered name that stands for an input."""
        return _name(f"_v{self.inputs.setdefault((name, role), len(self.inputs))}")

    def use(self, node: ast.expr, role: Role) -> ast.expr:
        """Rewrite a node that is used in some role, which matters if it is a name."""
        match node:
            case ast.Name(name) if any(name in scope for scope in self.scopes):
                return node
            case ast.Name(name, ast.Load()):
                return self.input(self.quoted.get(name, name), role)
            case ast.Name():
                return node
            case ast.Call(ast.Name("Q"), [ast.Constant(str(name))], []):
                return self.input(name, role)
            case ast.Attribute() if role == "function":  # a method, which its call stands for
                node.value = self.visit(node.value)
                return node
        return self.visit(node)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self.use(node, "value")

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        return self.numbered(_call("_getattr", self.visit(node.value), ast.Constant(node.attr)))

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        key = ast.Subscript(_name("_key"), node.slice, ast.Load())  # A slice is no expression.
        return self.numbered(_call("_getitem", node.value, key))

    def visit_keyword(self, node: ast.keyword) -> ast.keyword:
        if node.arg in self.quoted:
            node.arg = unicodedata.normalize("NFKC", self.quoted[node.arg])
        node.value = self.visit(node.value)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.MatMult):
            return self.numbered(_call("_matmul", node.left, node.right))
        if isinstance(node.op, _ARITHMETIC):
            node.left, node.right = _call("_widen", node.left), _call("_widen", node.right)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.USub):
            node.operand = _call("_widen", node.operand)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        match node:
            case ast.Call(ast.Name("Q"), [ast.Constant(str())], []):
                return self.use(node, "value")
        labelled = isinstance(node.func, ast.Name) and node.func.id in ("C", "factor")
        node.func = self.use(node.func, "function")
        node.args = [
            self.use(argument, "labels" if labelled and not i else "value")
            for i, argument in enumerate(node.args)
        ]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        return self.numbered(node)

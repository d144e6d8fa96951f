"""The text of a formula as responses, terms and offsets. Nothing here sees any data."""

import keyword
import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import pandas as pd
from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode, Factor, Term

from .expressions import Expression, compile_expression, lookup

_STRING = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_WORD = re.compile(rf"{_STRING}|`(?P<quoted>[^`]+)`|(?P<bare>[\w.]+)")
QUOTED = re.compile(rf"{_STRING}|`[^`]*`")
_STAND_IN = re.compile(r"_quoted(\d+)_")
_DOT = re.compile(r"(?<![\w.])\.(?![\w.])")


class ParsedFormula(NamedTuple):
    """A formula's expressions, in the notation of Wilkinson and Rogers (1973)."""

    responses: tuple[Expression, ...]
    #: The distinct factors of the terms, in formulaic's sense: numeric ones too.
    factors: tuple[Expression, ...]
    #: For each term but the intercept, its positions in `factors`.
    terms: tuple[tuple[int, ...], ...]
    offsets: tuple[Expression, ...]
    intercept: bool
    #: Whether the response is a column of successes and one of failures.
    counts: bool = False
    #: Whether the response may be labels of two levels.
    binomial: bool = False
    #: With instruments: the positions of the first excluded term and the first endogenous one.
    stages: tuple[int, int] | None = None


def parse(text: str, columns: Sequence[str]) -> ParsedFormula:
    """Return a formula's expressions. A dot stands for the `columns` not in the response."""
    return _parse_with_dots(text, tuple(columns)) if "." in text else _parse(text, None)


@lru_cache(maxsize=64)
def _parse_with_dots(text: str, columns: tuple[str, ...]) -> ParsedFormula:
    parsed = _parse(text, None)
    if _DOT.search(text):
        used = {name for response in parsed.responses for name in response.names}
        parsed = _parse(text, tuple(name for name in columns if name not in used))
    responses, factors = (tuple(_attribute(part, columns) for part in side) for side in parsed[:2])
    return parsed._replace(responses=responses, factors=factors)


def _attribute(part: Expression, columns: Sequence[str]) -> Expression:
    """Return a name such as day.dt.month as code, unless a column has the whole of that name."""
    if part.code or part.label in columns:
        return part
    first, *rest = words = part.label.split(".")
    if rest and first in columns and not any(map(_is_awkward, words)):
        return compile_expression(part.label, part.label, ())
    return part


@lru_cache(maxsize=512)
def _parse(text: str, others: tuple[str, ...] | None) -> ParsedFormula:
    """Return a formula's expressions, where a dot stands for the `others`."""
    plain, quoted = _unquote(text, others or ())
    available = [f"_quoted{quoted.index(n)}_" if n in quoted else n for n in others or ()]
    context, parser = {"__formulaic_variables_available__": available}, DefaultFormulaParser()

    def expression(factor: Factor) -> Expression:
        if factor.eval_method is Factor.EvalMethod.LITERAL:
            raise ValueError(
                f"the formula {text!r} has the number {factor.expr} in a term; "
                "arithmetic goes inside I(), as in I(2 * x)"
            )
        if factor.eval_method is Factor.EvalMethod.LOOKUP:
            return lookup(_STAND_IN.sub(lambda found: quoted[int(found[1])], factor.expr))
        label = _STAND_IN.sub(lambda found: _spell(quoted[int(found[1])]), factor.expr)
        return compile_expression(label, factor.expr, quoted)

    try:
        tree = parser.get_ast(plain, context=dict(context))
        _check_operators(text, tree)
        formula: Any = Formula(plain, _parser=parser, _context=context)
    except (FormulaicError, SyntaxError) as error:
        cause = error.msg if isinstance(error, SyntaxError) else str(error).partition("\n")[0]
        if re.search(r"~.*\[.*~", plain):
            cause = "it has a second ~, and only iv takes a bracket of instruments"
        raise ValueError(f"the formula {text!r} has a syntax error: {cause}") from None

    responses = tuple(expression(term.factors[0]) for term in formula.lhs)
    factors: dict[Expression, int] = {}
    terms, offsets, intercept = [], [], False
    for term in formula.rhs:
        if not term.degree and str(term) == "1":
            intercept = True
            continue
        parts = [expression(factor) for factor in term.factors]
        if not any(part.is_offset for part in parts):
            terms.append(tuple(factors.setdefault(part, len(factors)) for part in parts))
        elif len(parts) == 1:
            offsets.append(parts[0])
        else:
            label = ":".join(part.label for part in parts)
            raise ValueError(f"the term {label!r} has an offset in an interaction")
    for response in responses:
        if response in factors and (factors[response],) in terms:
            raise ValueError(f"{response.label!r} is on both sides of the formula {text!r}")
    return ParsedFormula(responses, tuple(factors), tuple(terms), tuple(offsets), intercept)


def outline(text: str) -> str:
    """Return some text with "_" for each character that is quoted or inside brackets."""
    depth, shown = 0, []
    for character in QUOTED.sub(lambda found: "_" * len(found[0]), text):
        depth -= character in ")]}"
        shown.append("_" if depth else character)
        depth += character in "([{"
    return "".join(shown)


def _spell(name: str) -> str:
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


def _is_awkward(name: str) -> bool:
    """Return whether Python would refuse a name, or would respell it, as it does "µ"."""
    return _spell(name) != name or not unicodedata.is_normalized("NFKC", name)


def _unquote(text: str, columns: Sequence[str]) -> tuple[str, tuple[str, ...]]:
    """Return the text with identifiers for awkward names, and those names, with any in `columns`.

    formulaic garbles some of them inside a call, and takes a column named 1 for the intercept.
    """
    matches = list(_WORD.finditer(text))
    bare = (name for match in matches if (name := match["bare"]) and name[0].isalpha())
    found = [match["quoted"] for match in matches if match["quoted"]]
    found += [name for name in bare if not name.isascii() and "." not in name]
    found += [name for name in columns if not keyword.iskeyword(name)]  # as in . - class
    quoted = tuple(dict.fromkeys(filter(_is_awkward, found)))

    def replace(match: re.Match[str]) -> str:
        name = match["quoted"] or match["bare"]
        # A name such as p.q is valid without quotes too.
        if name in quoted and (
            match["quoted"] or (name[0].isalpha() and not keyword.iskeyword(name))
        ):
            return f"_quoted{quoted.index(name)}_"
        return name or match[0]

    return _WORD.sub(replace, text), quoted


def _nodes(tree: Any) -> Iterator[ASTNode]:
    """Yield the operators in formulaic's syntax tree."""
    stack = [tree]
    while stack:
        if isinstance(node := stack.pop(), ASTNode):
            yield node
            stack += node.args


def _check_operators(text: str, tree: Any) -> None:
    """Raise ValueError for what the grammar allows, but is far more often meant as arithmetic."""
    if not (isinstance(tree, ASTNode) and tree.operator.symbol == "~" and len(tree.args) == 2):
        raise ValueError(f'the formula {text!r} needs a response and terms, as in "y ~ x"')
    left, right = tree.args
    for node in _nodes(left):
        if node.operator.symbol != "+":
            raise ValueError(
                f"the formula {text!r} has {node.operator.symbol!r} in its response; "
                "arithmetic goes inside I(), as in I(y / n) ~ x"
            )
    for node in _nodes(right):
        symbol = node.operator.symbol
        if symbol == "|":
            raise ValueError(
                f"the formula {text!r} has parts split by '|', but only ols, glm and iv absorb "
                "effects; write a factor as C(name)"
            )
        if symbol in ("^", "**") and not isinstance(node.args[0], ASTNode):
            raise ValueError(
                f"the formula {text!r} crosses a single term with itself by {symbol!r}, which "
                "changes nothing; for a power, write I(x ** 2)"
            )


#: A product of factors: each one's position, and whether it loses a column to earlier terms.
Product = tuple[tuple[int, bool], ...]


@lru_cache(maxsize=512)
def products(
    terms: tuple[tuple[int, ...], ...], spanning: tuple[bool, ...], intercept: bool
) -> tuple[tuple[Product, ...], ...]:
    """Return, for each term, the products that add it to the design without repeating others.

    A factor is `spanning` if its columns sum to one. Nothing else about it matters, so formulaic
    is asked about two rows of stand-ins, and only about terms that hold such a factor.
    """
    found: dict[tuple[int, ...], tuple[Product, ...]] = {
        term: (tuple((i, False) for i in term),) for term in terms
    }
    numeric = {term: frozenset(i for i in term if not spanning[i]) for term in terms}
    crossed = {numeric[term] for term in terms if len(numeric[term]) < len(term)}
    if asked := [term for term in terms if numeric[term] in crossed]:
        stand_ins = {
            f"v{i}": pd.Categorical([0, 1]) if spanning[i] else [0.0, 1.0]
            for i in {i for term in asked for i in term}
        }
        one = [Term([Factor("1", eval_method="literal")])] * intercept
        rest = [Term([Factor(f"v{i}", eval_method="lookup") for i in term]) for term in asked]
        matrix: Any = SimpleFormula(one + rest, _ordering="none").get_model_matrix(
            pd.DataFrame(stand_ins), context={}, output="numpy", na_action="ignore"
        )
        for term, row in zip(asked, matrix.model_spec.structure[intercept:], strict=True):
            found[term] = tuple(
                tuple((int(part.factor.expr[1:]), part.reduced) for part in scoped.factors)
                for scoped in row.scoped_terms
            )
    return tuple(found[term] for term in terms)

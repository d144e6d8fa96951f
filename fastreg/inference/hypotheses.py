"""Linear hypotheses, from text such as "x1 = x2, 2*x3 = -1"."""

import ast
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise, permutations

import numpy as np

from ..data.columns import Array
from ..data.terms import Term
from ..support.words import first_few

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
#: Matches a name that could be read as arithmetic, such as "a-b" but not "I(a-b)".
_HAS_OPERATOR = re.compile(r"[^(\[]*[-+*/,=]")
#: Matches a product of factors, each perhaps in back-quotes and followed by its level.
_FACTOR = r"(?:`[^`]*`|[\w.]+)(?:\[[^\]]*\])?"
_PRODUCT = re.compile(rf"{_FACTOR}(?:\s*:\s*{_FACTOR})*")
#: A product of more factors has too many orders to list.
_MOST_REORDERED = 5

#: The positions of the coefficients that each term's name stands for.
TermColumns = Mapping[str, Sequence[int]]


def spellings(term: Term) -> list[str]:
    """Return a term's name, and then the names that it has with its factors in other orders."""
    orders = permutations(term.factors) if 1 < len(term.factors) <= _MOST_REORDERED else ()
    return list(dict.fromkeys([term.name, *map(":".join, orders)]))


def find_term(word: object, terms: Sequence[Term]) -> Term | None:
    """Return the term that `word` names, whatever its spaces and the order of its factors."""
    by_name = {name: term for term in terms for name in spellings(term)}
    by_name |= {term.name: term for term in terms}
    found = positions_of(word, names := list(by_name))
    return by_name[names[found[0]]] if found else None


def term_columns(
    names: Sequence[str], terms: Iterable[Term], classes: Collection[object] = ()
) -> TermColumns:
    """Return the terms that a hypothesis may name, given the names of the design's columns.

    A multinomial model has those columns for each of its later `classes`. There a term or a column
    stands for its coefficients in every class, and "class:term" for those in one.
    """
    own = {
        name: term.columns
        for term in terms
        for name in spellings(term)
        if term.columns and name != names[term.columns[0]]
    }
    if not len(classes):
        return own
    p, found = len(names), dict[str, list[int]]()
    for k, label in enumerate(classes):
        for name, columns in own.items():
            found[f"{label}:{name}"] = [k * p + j for j in columns]
        for name, columns in [*own.items(), *((n, range(j, j + 1)) for j, n in enumerate(names))]:
            found.setdefault(name, []).extend(k * p + j for j in columns)
    return found


def parse(text: str, names: Sequence[str], terms: TermColumns) -> tuple[Array, Array, Array]:
    """Return L and v such that the hypothesis is L·coef = v, with one row for each equation.

    A term brings an equation for each of its coefficients. The third array marks those rows.
    """
    if not isinstance(text, str):
        raise TypeError(f'hypothesis must be text such as "x1 = x2", not {type(text).__name__}')
    p, wanted = len(names), _terms_in(_quoted_whole(text, list(terms)), names, terms)
    columns = {f"b{p + i}": terms[name] for i, name in enumerate(wanted)}
    rows, in_terms = list[Array](), list[bool]()
    try:
        tree = ast.parse(f"[{as_python(text, [*names, *wanted], 'hypothesis')}]", mode="eval").body
        if not isinstance(tree, ast.List) or not tree.elts:
            raise SyntaxError
        for equation in tree.elts:
            match equation:
                case ast.Name(word) | ast.Compare(ast.Name(word), _, [ast.Constant(0)]) if (
                    word in columns
                ):
                    rows += [np.eye(1, p + 1, j)[0] for j in columns[word]]
                    in_terms += [True] * len(columns[word])
                case ast.Compare(first, _, others):
                    sides = [_linear(side, p) for side in (first, *others)]
                    rows += [left - right for left, right in pairwise(sides)]
                    in_terms += [False] * len(others)
                case _:
                    rows.append(_linear(equation, p))
                    in_terms.append(False)
    except (SyntaxError, RecursionError):
        hint = f". A term, such as {wanted[0]}, stands alone between commas" if wanted else ""
        raise ValueError(
            f'hypothesis {text!r} is not a list of linear equations such as "x1 = x2, x3 = 0"{hint}'
        ) from None
    table = np.array(rows)
    if not np.isfinite(table).all():
        raise ValueError(f"hypothesis {text!r} has a number that is not finite")
    return table[:, :-1], -table[:, -1], np.array(in_terms)


def _terms_in(text: str, names: Sequence[str], terms: TermColumns) -> list[str]:
    """Return the terms that the text may name. A reading as coefficients always comes first."""
    written = _essence(text)
    return [
        name
        for name in terms
        if (f"`{name}`" in text if _HAS_OPERATOR.match(name) else _essence(name) in written)
        and not positions_of(name, names)
    ]


def _quoted_whole(text: str, names: Sequence[str]) -> str:
    """Return the text with `a b:g` for `a b`:g, which is how a formula writes that name."""

    def whole(match: re.Match[str]) -> str:
        name = match[0].replace("`", "")
        return f"`{name}`" if name != match[0] and positions_of(name, names) else match[0]

    return _PRODUCT.sub(whole, text) if "`" in text else text


def independent_rows(rows: Array, values: Array, text: str) -> tuple[Array, Array]:
    """Leave out equations that follow from earlier ones, and refuse those that contradict them."""

    def rank(matrix: Array) -> int:
        for axis in (0, 1):
            size = np.abs(matrix).max(axis=axis, keepdims=True)
            matrix = matrix / np.where(size > 0, size, 1)
        return int(np.linalg.matrix_rank(matrix))

    if rank(rows) == len(rows):
        return rows, values
    if not rows.any() or rank(np.column_stack([rows, values])) > rank(rows):
        raise ValueError(
            f"hypothesis {text!r} contradicts itself or says nothing of the coefficients"
        )
    chosen: list[int] = []
    for i in range(len(rows)):
        if rank(rows[[*chosen, i]]) > len(chosen):
            chosen.append(i)
    return rows[chosen], values[chosen]


def as_python(
    text: str, names: Sequence[str], argument: str, functions: Collection[str] = ()
) -> str:
    """Return the text of an argument as Python source, with b0, b1, ... in place of the names.

    Besides those it has only numbers, operators and calls of the `functions`. Other words raise.
    """
    written = _essence(text := _quoted_whole(text, names))
    bare = [name for name in names if name.strip() and _essence(name) in written]
    bare = [name for name in bare if not re.fullmatch(_NUMBER, name)]
    bare.sort(key=lambda name: -len(_essence(name)))
    longest_first = "|".join(map(_pattern, bare)) or "(?!)"
    token = re.compile(
        rf"`(?P<quoted>[^`]*)`|(?P<name>{longest_first})(?![\w\[])|(?P<number>{_NUMBER})(?!\w)"
        r"|(?P<equals>==?)|(?P<power>\*\*|\^)|(?P<sign>[-+*/(),])"
        r"|(?:np\.)?(?P<other>\w+(?:\[[^\]]*\])?|\S)"
    )
    words = []
    for match in token.finditer(text):
        kind = match.lastgroup or ""
        word = match[kind]
        is_call = word in functions and text[match.end() :].lstrip().startswith("(")
        if kind == "quoted" or (kind in ("name", "other") and not is_call):
            word = f"b{position_of(word if kind == 'quoted' else match[0], names, argument)}"
        elif kind == "number":
            word = repr(float(word)).replace("inf", "1e999")
        words.append({"equals": "==", "power": "**"}.get(kind, word))
    return " ".join(words)


def _essence(name: str) -> str:
    """Return a name without its spaces, and with single quotes, as a formula would write them."""
    return "".join(name.split()).replace('"', "'")


def _pattern(name: str) -> str:
    """Return a regular expression for the name with any spacing.

    A name such as "a-b" must be written exactly, since "a - b" is a difference.
    """
    if _HAS_OPERATOR.match(name):
        return re.escape(name)
    letters = ("['\"]" if letter == "'" else re.escape(letter) for letter in _essence(name))
    return r"\s*".join(letters)


def positions_of(word: object, names: Sequence[str]) -> list[int]:
    """Return the positions of the names that are `word`: exactly, or else but for their spaces."""
    if not isinstance(word, str):
        return []
    found = [j for j, name in enumerate(names) if name == word]
    return found or [j for j, name in enumerate(names) if _essence(name) == _essence(word)]


def position_of(word: str, names: Sequence[str], argument: str) -> int:
    """Return the position of the one coefficient that an argument calls `word`."""
    if len(found := positions_of(word, names)) != 1:
        problem = "names several coefficients" if found else "is not a coefficient"
        raise ValueError(f"{word!r} in {argument} {problem}; the names are {first_few(names)}")
    return found[0]


def _linear(node: ast.expr, p: int) -> Array:
    """Return an expression's multiples of the p coefficients, followed by its constant."""
    form = np.zeros(p + 1)
    match node:
        case ast.Name(name) if int(name[1:]) < p:  # Later names are terms.
            form[int(name[1:])] = 1
            return form
        case ast.Constant(int() | float() as number):
            form[-1] = number
            return form
        case ast.UnaryOp(sign, operand):
            return _linear(operand, p) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left, operation, right):
            a, b = _linear(left, p), _linear(right, p)
            match operation:
                case ast.Add():
                    return a + b
                case ast.Sub():
                    return a - b
                case ast.Mult() if not a[:-1].any():
                    return a[-1] * b
                case ast.Mult() if not b[:-1].any():
                    return a * b[-1]
                case ast.Div() if not b[:-1].any() and b[-1]:
                    return a / b[-1]
    raise SyntaxError

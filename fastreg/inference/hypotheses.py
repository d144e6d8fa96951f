"""Linear hypotheses, from text such as "x1 = x2, 2*x3 = -1"."""

import ast
import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ..data.columns import Array

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


def parse(text: str, names: Sequence[str]) -> tuple[Array, Array]:
    """Return L and v such that the hypothesis is L·coef = v, with one row for each equation."""
    if not isinstance(text, str):
        raise TypeError(f'hypothesis must be text such as "x1 = x2", not {type(text).__name__}')
    try:
        tree = ast.parse(f"[{_as_python(text, names)}]", mode="eval").body
        if not isinstance(tree, ast.List) or not tree.elts:
            raise SyntaxError
        rows = []
        for equation in tree.elts:
            if isinstance(equation, ast.Compare):
                sides = [
                    _linear(side, len(names)) for side in (equation.left, *equation.comparators)
                ]
                rows += [left - right for left, right in pairwise(sides)]
            else:
                rows.append(_linear(equation, len(names)))
    except (SyntaxError, RecursionError):
        raise ValueError(
            f'hypothesis {text!r} is not a list of linear equations such as "x1 = x2, x3 = 0"'
        ) from None
    table = np.array(rows)
    if not np.isfinite(table).all():
        raise ValueError(f"hypothesis {text!r} has a number that is not finite")
    return table[:, :-1], -table[:, -1]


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


def _as_python(text: str, names: Sequence[str]) -> str:
    """Return the hypothesis as Python source, with b0, b1, ... in place of the names."""
    written = _essence(text)
    bare = [name for name in names if name.strip() and _essence(name) in written]
    bare = [name for name in bare if not re.fullmatch(_NUMBER, name)]
    bare.sort(key=lambda name: -len(_essence(name)))
    longest_first = "|".join(map(_pattern, bare)) or "(?!)"
    token = re.compile(
        rf"`(?P<quoted>[^`]*)`|(?P<name>{longest_first})(?!\w)"
        rf"|(?P<number>{_NUMBER})(?!\w)|(?P<equals>==?)|(?P<sign>[-+*/(),])|(?P<other>\w+|\S)"
    )
    words = []
    for match in token.finditer(text):
        kind = match.lastgroup or ""
        word = match[kind]
        if kind in ("quoted", "name", "other"):
            word = f"b{_position(word, names)}"
        elif kind == "number":
            word = repr(float(word)).replace("inf", "1e999")
        words.append("==" if kind == "equals" else word)
    return " ".join(words)


def _essence(name: str) -> str:
    """Return a name without its spaces, and with single quotes, as a formula would write them."""
    return "".join(name.split()).replace('"', "'")


def _pattern(name: str) -> str:
    """Return a regular expression for the name with any spacing.

    A name such as "a-b" must be written exactly, since "a - b" is a difference.
    """
    if re.match(r"[^(\[]*[-+*/,=]", name):
        return re.escape(name)
    letters = ("['\"]" if letter == "'" else re.escape(letter) for letter in _essence(name))
    return r"\s*".join(letters)


def positions_of(word: object, names: Sequence[str]) -> list[int]:
    """Return the positions of the names that are `word`: exactly, or else but for their spaces."""
    if not isinstance(word, str):
        return []
    found = [j for j, name in enumerate(names) if name == word]
    return found or [j for j, name in enumerate(names) if _essence(name) == _essence(word)]


def _position(word: str, names: Sequence[str]) -> int:
    """Return the position of the one coefficient that a hypothesis calls `word`."""
    if len(found := positions_of(word, names)) != 1:
        problem = "names several coefficients" if found else "is not a coefficient"
        known = ", ".join(names[:20]) + ", ..." * (len(names) > 20)
        raise ValueError(f"{word!r} in hypothesis {problem}; the names are {known}")
    return found[0]


def _linear(node: ast.expr, p: int) -> Array:
    """Return an expression's multiples of the p coefficients, followed by its constant."""
    form = np.zeros(p + 1)
    match node:
        case ast.Name(name):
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

"""Functions of the coefficients: reading them from code or text, and the result of `derive`."""

import ast
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..data.columns import Array
from ..support.frozen import lazy
from ..support.result import Result
from ..support.types import Measure
from .covariance.factored import FactoredCovariance
from .hypotheses import as_python, position_of
from .wald import wald_limits

#: All that text may call. Each is NumPy's or else SciPy's function of that name.
FUNCTIONS = (
    *("abs", "sqrt", "exp", "expm1", "log", "log1p", "log2", "log10"),
    *("sin", "cos", "tan", "arctan", "tanh", "expit", "logit"),
)
_OPERATORS: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.UAdd: np.positive,
    ast.USub: np.negative,
}


class DerivedEstimate(Result):
    """A function of a fit's coefficients, with its standard error by the delta method.

    Members have the function's shape, after any axes for several responses or a batch.

    >>> import fastreg as fr
    >>> root = fr.ols([1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8]).derive("-Intercept / x1")
    >>> round(root.estimate, 3), round(root.se, 3)
    (-0.593, 0.154)
    """

    #: The function at the coefficients. NaN if it is not estimable.
    estimate: Measure
    #: The fit's degrees of freedom for tests and intervals. They are infinite for the normal.
    df_test: Measure
    #: It has an axis for the function's values, even if there is one value.
    _covariance: FactoredCovariance
    _is_vector: bool

    def __repr__(self) -> str:
        estimate, se = (
            np.array2string(np.asarray(x), threshold=8, formatter={"float": "{:.6g}".format})
            for x in (self.estimate, self.se)
        )
        return f"<DerivedEstimate: {estimate}, standard error {se}>"

    @lazy
    def se(self) -> Measure:
        """The standard error, from the fit's own covariance."""
        return _number_or_array(self._covariance.se().reshape(np.shape(self.estimate)))

    @lazy
    def cov(self) -> Measure:
        """The covariance matrix of a vector, or the variance of a number."""
        matrix = self._covariance.matrix()
        return matrix if self._is_vector else _number_or_array(matrix[..., 0, 0])

    def conf_int(self, level: float = 0.95) -> Array:
        """Return `estimate` ± t·`se`, with the lower and upper limits along a last axis."""
        se = self._covariance.se()
        limits = wald_limits(np.reshape(self.estimate, se.shape), se, self.df_test, level)
        return limits if self._is_vector else limits[..., 0, :]


def _number_or_array(values: Array) -> Measure:
    return values if values.ndim else float(values)


class Quantity(NamedTuple):
    """A function of some of the coefficients."""

    #: Takes a list of those coefficients, as numbers or as a tape's symbols.
    function: Callable[[Sequence[Any]], Any]
    #: Their positions among all the coefficients.
    positions: list[int]


def to_quantity(f: Callable[..., Any] | str, names: Sequence[str]) -> Quantity:
    """Return what the argument of `derive` stands for, given the coefficients' names."""
    if isinstance(f, str):
        return _from_text(f, names)
    if not callable(f):
        raise TypeError(f'f must be a function, or text such as "x1 / x2", not {type(f).__name__}')
    # An argument keeps a value that `partial` gave it, and its default if it is no coefficient.
    arguments = [
        one
        for one in inspect.signature(f).parameters.values()
        if one.name not in getattr(f, "keywords", ())
        and (one.default is one.empty or one.name in names)
    ]
    if not arguments or any(one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD) for one in arguments):
        raise ValueError("f must name coefficients as its arguments, or have the one argument coef")
    in_order = sum(one.kind == one.POSITIONAL_ONLY for one in arguments)
    keywords = [one.name for one in arguments[in_order:]]

    def call(values: Sequence[Any]) -> Any:
        return f(*values[:in_order], **dict(zip(keywords, values[in_order:], strict=True)))

    if names and [one.name for one in arguments] == ["coef"]:
        return Quantity(lambda values: call([np.array(values)]), list(range(len(names))))
    return Quantity(call, [position_of(one.name, names, "f") for one in arguments])


def _from_text(text: str, names: Sequence[str]) -> Quantity:
    """Parse an expression, or several with commas between them. Python never runs the text."""
    try:
        tree = ast.parse(as_python(text, names, "f", FUNCTIONS), mode="eval").body
        words = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        used = sorted(words.difference(FUNCTIONS))

        def call(values: Sequence[Any]) -> Any:
            known = dict(zip(used, values, strict=True))
            if isinstance(tree, ast.Tuple):
                return [_evaluate(entry, known) for entry in tree.elts]
            return _evaluate(tree, known)

        with np.errstate(all="ignore"):
            call(np.ones(len(used)).tolist())  # This finds whatever is not arithmetic.
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError(
            f'f {text!r} is not an expression such as "-x1 / (2 * x2)". It may have numbers, '
            f"+ - * / ** and these functions of one argument: {', '.join(FUNCTIONS)}"
        ) from None
    if not used:
        raise ValueError(f"f {text!r} names no coefficient")
    return Quantity(call, [int(word[1:]) for word in used])


def _evaluate(node: ast.expr, known: dict[str, Any]) -> Any:
    """Return the value of an arithmetic expression, or raise SyntaxError if it is anything else."""
    from scipy import special

    match node:
        case ast.Name(name):
            return known[name]
        case ast.Constant(float() as number):
            return number
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_evaluate(operand, known))
        case ast.BinOp(left, operation, right) if type(operation) in _OPERATORS:
            return _OPERATORS[type(operation)](_evaluate(left, known), _evaluate(right, known))
        case ast.Call(ast.Name(name), [argument], []) if name in FUNCTIONS:
            return (getattr(np, name, None) or getattr(special, name))(_evaluate(argument, known))
    raise SyntaxError

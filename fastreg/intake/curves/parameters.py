"""The arguments of `nls` that concern parameters: their names, starts, bounds and fixed values."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple, Protocol, TypeAlias
from unicodedata import normalize

import numpy as np

from ... import curves
from ...data.columns import Array
from ...support.checks import check_length, to_whole
from ...support.errors import BadStartError
from ...support.types import ArrayLike, Shaped
from ...tape.model import Model


class HasSides(Protocol):
    """Bounds as `scipy.optimize.Bounds` holds them."""

    lb: Any
    ub: Any


#: A value for each parameter, in order or by name. In a batch, each may be an array of them.
StartLike: TypeAlias = ArrayLike | Mapping[str, Any] | float
#: How many starts to use in all, or a list of further ones.
StartsLike: TypeAlias = int | ArrayLike
#: The values at which some parameters are held.
FixedLike: TypeAlias = Mapping[str, float] | Shaped
#: The lower and the upper bounds, each of them None, a number or a `StartLike`.
BoundsLike: TypeAlias = Sequence[StartLike | None] | Shaped | HasSides
#: Those of the free parameters, once they have been checked.
Bounds = tuple[Sequence[float], Sequence[float]]

_MOST_STARTS = 1_000_000
_READY = frozenset(getattr(curves, name) for name in curves.__all__)


class Signature(NamedTuple):
    """The parameters that a model takes after x."""

    names: tuple[str, ...]
    required: int  # how many of them have no default
    rest: str | None  # the name of its *args


def signature_of(function: Callable[..., Any], before: int = 1) -> Signature:
    """Return a function's parameters, which follow `before` other arguments."""
    if type(function) is FunctionType and not function.__dict__:  # `inspect` takes 10 µs.
        code = function.__code__
        names, count = code.co_varnames, code.co_argcount
        rest = names[count + code.co_kwonlyargcount] if code.co_flags & inspect.CO_VARARGS else None
        optional = len(function.__defaults__ or ())
        return Signature(names[before:count], count - before - optional, rest)
    if isinstance(known := getattr(function, "known_signature", None), Signature):
        return known
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:
        return Signature((), 0, "p")
    positional = [p for p in found if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    del positional[:before]
    required = sum(p.default is p.empty for p in positional)
    rest = next((p.name for p in found if p.kind == p.VAR_POSITIONAL), None)
    return Signature(tuple(p.name for p in positional), required, rest)


def is_ready(function: object) -> bool:
    """Return whether a model is one of `fr.curves`, which can start themselves."""
    return type(function) is FunctionType and function in _READY


def to_model(
    function: Any, start: Any, fixed: Any, jac: Any, before: int = 1
) -> tuple[Model, list[float], tuple[str, ...]]:
    """Return the model, the start of its free parameters, and the names of all its parameters.

    For a ready curve, the start is NaN where the caller has left it out.
    """
    if not callable(function):
        raise TypeError(f"model must be a function or a formula, not {type(function).__name__}")
    if jac is not None and not callable(jac):
        raise TypeError(f"jac must be a function, not {type(jac).__name__}")
    held = {} if fixed is None else _to_fixed(fixed)
    signature = signature_of(function, before)
    if ready := is_ready(function):
        if start is None or by_name(start):
            start = dict.fromkeys(signature.names) | dict({} if start is None else start)
    elif not held and type(start) is list and len(start) == len(names := signature.names) > 0:
        point = [_number("start", name, value) for name, value in zip(names, start, strict=True)]
        return Model(function, names, {}, jac), point, names
    is_named = by_name(start)
    if signature.names:
        typed = [*held, *(start.keys() if is_named else ())]
        signature = signature._replace(names=_as_typed(signature.names, typed))
    names, given = (_named_start if is_named else _listed_start)(signature, start, held)
    free, places = names, {}
    if held:
        _check_known("fixed", held, names)
        free = tuple(name for name in names if name not in held)
        places = {names.index(name): value for name, value in held.items()}
    if not free:
        raise ValueError("start and fixed leave the model no parameter to fit")
    point = [
        math.nan if ready and given[name] is None else _number("start", name, given[name])
        for name in free
    ]
    return Model(function, free, places, jac), point, names


def _as_typed(names: Sequence[str], typed: Sequence[Any]) -> tuple[str, ...]:
    """Return the names as the caller spells them, since Python turns a micro sign into a mu."""
    if all(name in typed for name in names):
        return tuple(names)
    spellings = {normalize("NFKC", str(name)): name for name in typed}
    return tuple(spellings.get(normalize("NFKC", str(name)), name) for name in names)


def _to_fixed(fixed: Any) -> dict[str, float]:
    if not hasattr(fixed, "items"):
        raise TypeError(f"fixed must be a dict of values by name, not {type(fixed).__name__}")
    return {name: _number("fixed", name, value) for name, value in fixed.items()}


def _named_start(
    signature: Signature, start: Any, held: Mapping[str, float]
) -> tuple[tuple[str, ...], dict[str, Any]]:
    """Return the names of the parameters that are passed to the model, and their values.

    Names that the model lacks go to its *args. Trailing ones with defaults may be left out.
    """
    names, given = signature.names, {**dict(start), **held}
    if signature.rest:
        names += tuple(name for name in given if name not in names)
    _check_known("start", start.keys(), names)
    _check_known("fixed", held, names)
    names = names[: max([signature.required, *(names.index(name) + 1 for name in given)])]
    if absent := [name for name in names if name not in given]:
        raise ValueError(f"start has no value for {', '.join(map(repr, absent))}")
    return names, given


def _listed_start(
    signature: Signature, start: Any, held: Mapping[str, float]
) -> tuple[tuple[str, ...], dict[str, Any]]:
    """Return the same as `_named_start`, from a list.

    The list may skip the fixed parameters, unless they are among *args.
    """
    (names, required, rest), values = signature, _listed("start", start)
    if not rest:
        _check_known("fixed", held, names)
    complete = len(values) == len(names) or (rest and held.keys().isdisjoint(names))
    count = len(values) if complete else len(values) + len(held)
    if count < required or (count > len(names) and not rest):
        free = ", ".join(name for name in names if name not in held) or "none"
        raise ValueError(f"start has {len(values)} values, but the model's parameters are {free}")
    if count != len(names):
        names = (*names, *(f"{rest}{j}" for j in range(count - len(names))))[:count]
    takers = names if complete else [name for name in names if name not in held]
    return names, dict(zip(takers, values, strict=False))


def by_name(values: Any) -> bool:
    """Return whether these values are a dict, or a pandas Series with names for its index."""
    if not hasattr(values, "items"):
        return False
    return isinstance(values, (dict, Mapping)) or all(
        isinstance(key, str) for key, _ in values.items()
    )


def _listed(argument: str, values: Any) -> list[Any]:
    """Return a value for each parameter, as a list."""
    if values is None:
        raise TypeError(f"{argument} is needed: a value for each parameter, in a list or a dict")
    if isinstance(values, (list, tuple)):
        return list(values)
    check_length(argument, values)
    array = np.asarray(values)
    if array.ndim > 1:
        raise ValueError(
            f"{argument} must have one value for each parameter, but has shape {array.shape}"
        )
    return array.ravel().tolist()


def _check_known(argument: str, given: Iterable[str], names: Sequence[str]) -> None:
    for name in given:
        if name not in names:
            raise ValueError(
                f"{argument} names {name!r}, but the model's parameters are {', '.join(names)}"
            )


def _number(argument: str, name: str, value: Any, infinite: bool = False) -> float:
    """Return one parameter's value as a float, which must be finite unless `infinite` is set."""
    try:
        if type(value) is not float and isinstance(value, (str, bytes, complex)):
            raise TypeError
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        raise TypeError(
            f"{argument} must have a real number for {name!r}, not {value!r:.40}"
        ) from None
    if math.isfinite(number) or (infinite and math.isinf(number)):
        return number
    raise BadStartError(f"{argument} is {number} for {name!r}")


def to_sides(bounds: Any) -> Any:
    """Return the lower and upper sides of `bounds`, which may be SciPy's `Bounds`."""
    sides = (np.squeeze(bounds.lb), np.squeeze(bounds.ub)) if hasattr(bounds, "lb") else bounds
    sides = np.atleast_1d(sides) if isinstance(sides, np.ndarray) else sides
    if not isinstance(sides, (tuple, list, np.ndarray)) or len(sides) != 2:
        raise ValueError("bounds must be a pair, (lower, upper)")
    return sides


def to_bounds(bounds: Any, free: Sequence[str], names: Sequence[str]) -> Bounds:
    """Return the bounds of the free parameters, from a number, a list or a dict on each side."""
    sides = to_sides(bounds)
    lower = to_side(sides[0], free, names, -math.inf)
    upper = to_side(sides[1], free, names, math.inf)
    for name, low, high in zip(free, lower, upper, strict=True):
        if not low < high:
            raise BadStartError(
                f"bounds for {name!r} are {low:g} and {high:g}; the lower must be less than the "
                "upper (or use fixed)"
            )
    return lower, upper


def to_side(side: Any, free: Sequence[str], names: Sequence[str], end: float) -> list[float]:
    """Return one side's bound for each free parameter, which is `end` where there is none."""
    if by_name(side):
        given = dict(zip(_as_typed([*side.keys()], names), dict(side).values(), strict=True))
        _check_known("bounds", given, names)
    else:
        values = [end] if side is None else _listed("bounds", side)
        if len(values) == 1 and not np.iterable(side):
            values *= len(free)
        if len(values) not in (len(free), len(names)):
            raise ValueError(
                f"a side of bounds has length {len(values)}, but the parameters are "
                + ", ".join(free)
            )
        given = dict(zip(free if len(values) == len(free) else names, values, strict=True))
    return [
        end if given.get(name) is None else _number("bounds", name, given[name], True)
        for name in free
    ]


def check_inside(
    argument: str, point: Sequence[float], bounds: Bounds, free: Sequence[str]
) -> None:
    """Raise unless a start lies within the bounds."""
    for name, value, low, high in zip(free, point, *bounds, strict=True):
        if value < low or value > high:
            raise BadStartError(
                f"{argument} is {value:g} for {name!r}, outside its bounds {low:g} to {high:g}"
            )


def with_starts(
    first: list[list[float]], starts: Any, bounds: Bounds | None, free: Sequence[str]
) -> list[list[float]]:
    """Return the `first` starts and any further ones, from a list or from how many to use."""
    if starts is None:
        return first
    start, points = first[0], first.copy()
    bounds = bounds or ([-math.inf] * len(free), [math.inf] * len(free))
    if isinstance(starts, (int, np.integer)):
        if not 1 <= to_whole("starts", starts) <= _MOST_STARTS:
            raise ValueError(f"starts must be between 1 and {_MOST_STARTS:,}, but is {starts}")
        return points + _spread(int(starts) - 1, np.array(start), *np.array(bounds)).tolist()
    check_length("starts", starts)
    if not isinstance(starts, (list, tuple, np.ndarray)) or not np.iterable(starts):
        raise TypeError(f"starts must be a whole number or a list of starts, not {starts!r:.40}")
    for other in starts:
        if by_name(other):
            _check_known("starts", other.keys(), free)
            other = [other.get(name, value) for name, value in zip(free, start, strict=True)]
        if len(values := _listed("starts", other)) != len(free):
            raise ValueError(f"each of starts must have a value for {', '.join(free)}")
        points.append([_number("starts", *pair) for pair in zip(free, values, strict=True)])
        check_inside("starts", points[-1], bounds, free)
    return points


def _spread(count: int, start: Array, lower: Array, upper: Array) -> Array:
    """Return starts from a Latin hypercube (McKay, Beckman and Conover, 1979).

    It lies between finite bounds, and otherwise within a factor of 10 of the start. Positive bounds
    that are orders of magnitude apart are covered on a log scale.
    """
    rng, shape = np.random.default_rng(0), (count, len(start))
    strata = rng.random(shape).argsort(axis=0)
    shares = (strata + rng.random(shape)) / max(count, 1)
    with np.errstate(all="ignore"):
        points = np.where(start == 0, centred := 2 * shares - 1, start * 10**centred)
        for j in np.flatnonzero(np.isfinite(upper - lower)):
            low, high, own = lower[j], upper[j], shares[:, j]
            is_geometric = low > 0 and high > 100 * low
            points[:, j] = low * (high / low) ** own if is_geometric else low + own * (high - low)
    return np.minimum(np.maximum(points, lower), upper)

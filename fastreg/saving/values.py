"""Objects as JSON records and arrays, and back, as their `saved` declarations say.

A file names kinds of record, and never a class or a module. So reading one can make nothing but
what has been declared.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache
from inspect import ismemberdescriptor
from typing import Any

import numpy as np

from ..data.columns import Array
from ..support.frozen import once, read_only
from ..support.saved import DECLARATIONS, KINDS, Declaration, FormatError, declaration_of
from .archive import Contents

MOST_DEPTH = 64
#: JSON holds these as they are.
_PLAIN = frozenset({str, int, bool, type(None)})
#: Equal arrays up to this size are written once, and larger ones if they are one object.
_COMPARED_BYTES = 1 << 18
#: A range, or a further mention of an array, costs a file only a few bytes. So the values that
#: they stand for are counted, and limited to so many and so many more for each byte.
_FREE_VALUES, _VALUES_PER_BYTE = 1 << 22, 64
_WIDE = "int64", "float64"


def _declare_the_rest() -> None:
    """Declare the records that only some fits have. Other fits are spared their imports."""
    from ..inference import fixed_effects  # noqa: F401
    from ..solvers import fading  # noqa: F401
    from . import curves, formulas, frames  # noqa: F401


@cache
def _inherited(cls: type) -> list[Declaration]:
    """Return the declarations that apply to a class, from its furthest base to its own."""
    own = declaration_of(cls)
    assert own
    bases = (DECLARATIONS[base] for base in reversed(cls.__mro__) if base in DECLARATIONS)
    return [own] if own.build else list(bases)


def _members(cls: type) -> dict[str, Any]:
    return {name: source for own in _inherited(cls) for name, source in own.members.items()}


class Writer:
    """Describes values for JSON, and gathers the `arrays` that the descriptions name."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        #: Each array's record. The array is kept too, so that no other can take its id.
        self._known: dict[Any, tuple[dict[str, Any], Array]] = {}

    def describe(self, value: Any, name: str = "fit", depth: int = 0) -> Any:
        """Return a value as JSON can hold it. `name` is that of the member that it is in."""
        cls = type(value)
        if depth > MOST_DEPTH:
            raise ValueError(f"cannot save {name}: it is nested more than {MOST_DEPTH} deep")
        if cls in _PLAIN:
            return value
        if cls is float:
            return value if math.isfinite(value) else {"type": "float", "value": str(value)}
        if cls is tuple:
            is_plain = _PLAIN.issuperset(map(type, value))
            return value if is_plain else [self.describe(item, name, depth + 1) for item in value]
        if cls is np.ndarray and not value.dtype.hasobject:
            return self._array(value, name)
        if declaration_of(cls) is None:
            _declare_the_rest()
        if (declaration := declaration_of(cls)) is None:
            raise TypeError(f"cannot save {name}: the format has no record for a {cls.__name__}")
        record = {"type": declaration.kind}
        for key, member in _read_members(value):
            inner = key if cls.__module__.startswith("fastreg.") else name
            record[key] = self.describe(member, inner, depth + 1)
        return record

    def _array(self, array: Array, name: str) -> dict[str, Any]:
        is_small = array.nbytes <= _COMPARED_BYTES
        key = (array.dtype, array.shape, array.strides, array.tobytes()) if is_small else id(array)
        if key not in self._known:
            part = f"{len(self.arrays)}.{name}.npy"
            record, values = {"type": "array", "part": part}, array
            if _is_upper_triangular(array):
                values = array[_triangle(len(array))]
                record |= {"type": "upper triangle", "order": "F" if array.flags.fnc else "C"}
            elif not is_small and (counts := _as_counts(array)) is not None:
                values, record["dtype"] = counts, array.dtype.name
            self.arrays[part] = values if values.flags.forc else values.copy("K")
            self._known[key] = record, array
        return self._known[key][0]


def _as_counts(array: Array) -> Array | None:
    """Return small whole numbers, such as a batch's degrees of freedom, in fewer bytes, or None."""
    if array.dtype.name not in _WIDE or not float(array.flat[0]).is_integer():
        return None
    least = 1 if array.dtype.kind == "f" else 0  # A float of zero might have a sign.
    if not (array.min() >= least and (most := array.max()) < 1 << 16):
        return None
    counts = array.astype(np.min_scalar_type(int(most)))
    return counts if np.array_equal(counts, array) else None


def _triangle(size: int) -> Array:
    """Mark the entries of a square matrix that are on or above its diagonal."""
    return ~np.tri(size, k=-1, dtype=bool)


def _is_upper_triangular(array: Array) -> bool:
    """Return whether an array is a square matrix of floats with no bit set below the diagonal."""
    is_square = array.ndim == 2 and array.dtype == np.float64 and 1 < len(array) == array.shape[1]
    return is_square and not np.tril(array.view(np.uint64), -1).any()


def _read_members(value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the declared members of an object, or raise if that would leave a field behind."""
    cls, members = type(value), _members(type(value))
    if cls.__module__.startswith("fastreg."):
        _check_declared(value, members)
    for key, source in members.items():
        try:
            yield key, source(value) if callable(source) else getattr(value, source.rstrip("?"))
        except (AttributeError, ValueError):
            if callable(source) or not source.endswith("?"):
                raise


def _check_declared(value: Any, members: dict[str, Any]) -> None:
    """Raise if a field is neither declared nor at its default. Cached members need not be."""
    cls: type = type(value)
    declared = {source.rstrip("?") for source in members.values() if isinstance(source, str)}
    declared.update(*(own.omit for own in _inherited(cls)), getattr(value, "_PER_ROW", ()))
    is_tuple = isinstance(value, tuple)
    for field, held in (value._asdict() if is_tuple else getattr(value, "__dict__", {})).items():
        default = value._field_defaults.get(field, cls) if is_tuple else getattr(cls, field, cls)
        is_default = held is default or (type(held) is type(default) and held in ((), ""))
        if not (declared & {field, "*"} or isinstance(default, once) or is_default):
            raise TypeError(f"cannot save this {cls.__name__}: its field {field} is not declared")


class Reader:
    """Makes values from their descriptions."""

    def __init__(self, contents: Contents, declare: Callable[[str], None]) -> None:
        """`declare` imports the class of a kind of result."""
        self._read, self._declare = contents.array, declare
        self._most_values, self._values = _FREE_VALUES + _VALUES_PER_BYTE * contents.size, 0
        self._arrays: dict[tuple[str, str], Array] = {}

    def value(self, described: Any, depth: int = 0) -> Any:
        """Return the value that `Writer.describe` described."""
        if depth > MOST_DEPTH:
            raise FormatError(f"its description is nested deeper than the limit of {MOST_DEPTH}")
        if type(described) is list:
            is_plain = _PLAIN.issuperset(map(type, described))
            return tuple(described if is_plain else (self.value(d, depth + 1) for d in described))
        if type(described) is not dict:
            return described
        if (kind := described.pop("type")) == "float":
            return float(described["value"])
        if kind in ("array", "upper triangle"):
            array = self._array(kind, **described)
            self._count(math.prod(filter(None, array.shape)))
            return array
        if kind not in KINDS:
            self._declare(kind)
        if kind not in KINDS:
            _declare_the_rest()
        if kind not in KINDS:
            raise FormatError(f"it has a {kind!r:.60} record, perhaps from a later release")
        cls = KINDS[kind]
        if unknown := described.keys() - _members(cls).keys():
            raise FormatError(
                f"its {kind!r} has the member {min(unknown)!r:.60}, perhaps from a later release"
            )
        made = _make(cls, {key: self.value(item, depth + 1) for key, item in described.items()})
        self._count(len(made) if kind in ("range", "range index") else 0)
        return made

    def _count(self, values: int) -> None:
        self._values += values
        if self._values > self._most_values:
            raise FormatError(
                f"it claims {self._values:,} values, over the limit of {self._most_values:,} for a "
                "file of its size"
            )

    def _array(self, kind: str, part: str, order: Any = "C", dtype: str | None = None) -> Array:
        if (kind, part) not in self._arrays:
            array = self._read(part)
            if kind == "upper triangle":
                size = math.isqrt(2 * array.size)
                values, array = array, np.zeros((size, size), order=order)
                array[_triangle(size)] = values
            self._arrays[kind, part] = read_only(array.astype(dtype) if dtype in _WIDE else array)
        return self._arrays[kind, part]


def _has_default(cls: type, field: str) -> bool:
    return hasattr(cls, field) and not ismemberdescriptor(getattr(cls, field))  # A slot has none.


def _make(cls: type, given: dict[str, Any]) -> Any:
    """Return an object from its members. One that a file lacks takes its class's default."""
    declarations = _inherited(cls)
    if build := declarations[-1].build:
        return build(**given)
    fields = {}
    for key, source in _members(cls).items():
        if isinstance(source, str) and key in given:
            fields[source.rstrip("?")] = given.pop(key)
        elif isinstance(source, str) and not (source.endswith("?") or _has_default(cls, source)):
            raise ValueError(f"its {declarations[-1].kind!r} lacks {key!r}")
    if issubclass(cls, tuple):
        made: Any = cls(**fields)
    else:
        made = object.__new__(cls)
        for field, value in fields.items():
            if not isinstance(getattr(cls, field, None), property):
                object.__setattr__(made, field, read_only(value))
    for own in declarations:
        if own.restore:
            own.restore(made, **{key: given[key] for key in own.members if key in given})
    return made

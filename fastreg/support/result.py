"""The base of every result: an immutable object whose fields are declared."""

from typing import Any, ClassVar, Self, TypeVar

from .frozen import Frozen, lazy

R = TypeVar("R", bound="Result")


class Result(Frozen):
    """An immutable result, whose fields are the names that its classes annotate.

    The constructor takes the fields by keyword, and needs each one that has no default in the
    class. It also takes the value of a `lazy` member that is already known.
    """

    _FIELDS: ClassVar[frozenset[str]] = frozenset()
    _REQUIRED: ClassVar[frozenset[str]] = frozenset()

    def __init_subclass__(cls) -> None:
        own = [vars(base) for base in cls.__mro__]
        annotated = (name for base in cls.__mro__[:-1] for name in base.__annotations__)
        declared = {name for name in annotated if not name.isupper()}
        cached = {name for names in own for name in names if isinstance(names[name], lazy)}
        cls._FIELDS = frozenset(declared | cached)
        cls._REQUIRED = frozenset(declared.difference(*own))

    def __init__(self, **fields: Any) -> None:
        self.__setstate__(fields)
        self._check_fields()

    def _check_fields(self) -> None:
        """Raise TypeError unless the fields that are set are those which the class declares."""
        given = self.__dict__
        if not (self._FIELDS.issuperset(given) and given.keys() >= self._REQUIRED):
            unknown, missing = given.keys() - self._FIELDS, self._REQUIRED - given.keys()
            raise TypeError(
                f"{type(self).__name__} got the undeclared fields {sorted(unknown)}, "
                f"and lacks {sorted(missing)}"
            )

    def _replace(self, *forget: str, **fields: Any) -> Self:
        """Return a copy with other values of some fields, and without the members in `forget`."""
        other = self._recast(type(self), **fields)
        for name in forget:
            other.__dict__.pop(name, None)
        return other

    def _recast(self, kind: type[R], **fields: Any) -> R:
        """Return a copy as an instance of a subclass, with the further fields that it declares."""
        if not kind._FIELDS.issuperset(fields):
            raise TypeError(
                f"{kind.__name__} does not declare {sorted(fields.keys() - kind._FIELDS)}"
            )
        other = object.__new__(kind)
        other.__dict__.update(self.__dict__)
        other.__setstate__(fields)
        return other

"""Names for the floats of a solver's state, which is one array so that it copies and pickles."""

from typing import Any, ClassVar, TypeAlias

from numba import types
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import register_model, unbox

from . import memory

#: The annotations of fields. All are stored as float64: a flag is 0 or 1, and a count is whole.
#: They read as symbolic values in traced code, and so cannot have a narrower static type.
Real: TypeAlias = Any
Flag: TypeAlias = Any
Count: TypeAlias = Any


class _Field:
    """The descriptor that reads and writes one field from Python and from traced code."""

    def __init__(self, position: int) -> None:
        self.position = position

    def __get__(self, fields: "Fields", _: type) -> Any:
        return fields.values[self.position]

    def __set__(self, fields: "Fields", value: Any) -> None:
        fields.values[self.position] = value


class Fields:
    """A view of consecutive floats, with one annotated attribute for each.

    Python, traced code and compiled code all read and set them by name. A kernel that takes such an
    argument is called with its `values`. An attribute whose default is the name of an earlier one
    is another name for the same float.
    """

    __slots__ = ("values",)
    #: Each field's place in `values`.
    POSITIONS: ClassVar[dict[str, int]]

    def __init__(self, values: Any) -> None:
        """View an array, or a span in traced code. It may go on past the last field."""
        self.values = values

    def __init_subclass__(cls) -> None:
        cls.POSITIONS, count = {}, 0
        for name in cls.__annotations__:
            if (other := cls.__dict__.get(name)) is None:
                cls.POSITIONS[name], count = count, count + 1
            else:
                cls.POSITIONS[name] = cls.POSITIONS[other]
            setattr(cls, name, _Field(cls.POSITIONS[name]))

    @property
    def code(self) -> Any:
        """The LLVM value that a traced function returns for this view."""
        return self.values.code


class FieldsType(types.Type):
    """Numba's type for a subclass of `Fields`. It is held as a span is."""

    dtype = types.float64

    def __init__(self, fields: type[Fields]) -> None:
        self.positions = fields.POSITIONS
        super().__init__(name=f"{fields.__module__}.{fields.__qualname__}")


register_model(FieldsType)(memory.SpanModel)
unbox(FieldsType)(memory.unbox_span)


@infer_getattr
class _Attributes(AttributeTemplate):
    key: type = FieldsType

    def generic_resolve(self, kind: Any, name: str) -> Any:
        if name in kind.positions:
            return kind.dtype
        return memory.SpanType(kind.dtype) if (name, self.key) == ("values", FieldsType) else None


@infer_getattr
class _RecordAttributes(_Attributes):
    key = memory.RecordType


def _pointer(context: Any, builder: Any, kind: Any, view: Any, name: str) -> Any:
    position = memory.I64(kind.positions[name])
    if isinstance(kind, memory.RecordType):
        return builder.gep(view, [position], inbounds=True)
    return memory.locate(context, builder, view, position, memory.I64(1))


@lower_getattr_generic(FieldsType)
@lower_getattr_generic(memory.RecordType)
def _get(context: Any, builder: Any, kind: Any, view: Any, name: str) -> Any:
    if name not in kind.positions:
        return view
    return builder.load(_pointer(context, builder, kind, view, name))


@lower_setattr_generic(FieldsType)
@lower_setattr_generic(memory.RecordType)
def _set(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    kind, given = signature.args
    value = context.cast(builder, args[1], given, kind.dtype)
    builder.store(value, _pointer(context, builder, kind, args[0], name))

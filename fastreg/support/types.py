"""The types of public arguments and results. None of them imports the library that it describes."""

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from typing import IO, Any, Literal, Protocol, TypeAlias

from numpy.typing import NDArray


class Shaped(Protocol):
    """An array, series or frame of any library, such as NumPy, SciPy, pandas, Polars or Dask."""

    @property
    def shape(self) -> tuple[Any, ...]:
        """The length of each axis."""


class Convertible(Protocol):
    """Anything else that NumPy can make an array of, such as an Arrow array."""

    def __array__(self) -> NDArray[Any]: ...


class LazyTable(Protocol):
    """A table that is read in chunks: a Polars `LazyFrame` or an Arrow data set."""

    @property
    def schema(self) -> Any:
        """The names and types of the columns."""


class Frame(Protocol):
    """A table that fastreg returns. It is of the library that the data came from, or pandas."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Any]: ...

    def __getitem__(self, key: Any, /) -> Any: ...

    def __getattr__(self, name: str, /) -> Any: ...


#: Numbers or labels, with one or more for each row.
ArrayLike: TypeAlias = Shaped | Convertible | LazyTable | Sequence[Any]
#: Named columns.
TableLike: TypeAlias = Shaped | LazyTable | Mapping[str, Any]
#: A model's first argument: its predictors, or a formula.
DesignLike: TypeAlias = ArrayLike | str
#: A model's second argument, or rows to predict: numbers or, after a formula, a table.
DataLike: TypeAlias = ArrayLike | TableLike
#: A value for each row or, after a formula, the name of a column that holds them.
ColumnLike: TypeAlias = ArrayLike | str
#: A value for each problem of a batch: in its shape, or labelled by its keys.
EachLike: TypeAlias = ArrayLike | Mapping[Any, Any]
#: One or more sets of labels for the rows, each given as a `ColumnLike`.
KeysLike: TypeAlias = ColumnLike | Sequence[ColumnLike]
#: A measure of fit: a number, or an array if there are several responses or problems.
#: `Any` stands for the array, so that a caller with one response need not narrow the type.
Measure: TypeAlias = float | Any
#: What to do about a row with a missing value. None leaves it to the kind of input.
Missing: TypeAlias = Literal["raise", "drop"] | None
#: A path, or a file that is open in binary mode.
FileLike: TypeAlias = str | PathLike[str] | IO[bytes]

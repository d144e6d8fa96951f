"""Opening a model's arguments to be read together, a chunk at a time."""

from collections.abc import Iterable, Mapping
from typing import Any

from ...data.labels import Roles, check_ways, lists_ways, to_roles, to_ways, way_names
from ...data.lazy import lazy_library, unwrapped
from ...rows.base import Rows
from ...rows.chunked.parts import sliceable, without_index
from ...rows.chunked.reader import ChunkReader, Parts
from ...rows.chunked.stream import Stream
from ..arrays import with_roles


def open_reader(
    arguments: Parts, columns: list[Any] | None, progress: Any, whole: bool = False
) -> tuple[ChunkReader, Parts]:
    """Return a reader of the arguments that are not None, and their first rows.

    `columns` are those to read of the first argument, if it is a table. For `whole`, see
    `ChunkReader.head`.
    """
    arguments = {
        name: unwrapped(value) if lazy_library(value) else sliceable(name, value)
        for name, value in arguments.items()
        if value is not None
    }
    libraries = {lazy_library(value) for value in arguments.values()} - {None}
    reader: ChunkReader
    if "dask" not in libraries:
        reader = Stream(arguments, columns, progress)
    elif len(libraries) == 1:
        from ...rows.chunked.graph import DaskReader

        reader = DaskReader(arguments, columns, progress)
    else:
        raise TypeError("Dask collections cannot be mixed with a LazyFrame or an Arrow data set")
    head = reader.head(whole)
    if not head:
        raise ValueError(f"{next(iter(arguments))} is empty: it has 0 rows")
    return reader, {name: without_index(part) for name, part in head.items()}


def role_arguments(roles: Mapping[str, Any]) -> Parts:
    """Return an argument to read for each way of each role: a vector, a frame or a name."""
    arguments: Parts = {}
    for role, value in roles.items():
        few = lists_ways(value)
        ways = (
            value if few and (hasattr(value[0], "__len__") or lazy_library(value[0])) else [value]
        )
        check_ways(role, len(ways))
        arguments.update(zip(way_names(role), ways, strict=False))
    return arguments


def roles_of(parts: Parts, roles: Iterable[str]) -> Roles:
    """Return one chunk's labels for each of these roles."""

    def ways(role: str) -> list[Any]:
        given = (parts[name] for name in way_names(role) if name in parts)
        return [way for part in given for way in to_ways(part, role)]

    return to_roles({role: ways(role) for role in roles})


def with_chunk_roles(rows: Rows, roles: Roles) -> Rows:
    """Attach a chunk's labels. Missing ones need weights, so every chunk that may drop has them."""
    if roles and rows.drop and not rows.weights:
        rows = rows.reweighted(rows.row_weights())
    return with_roles(rows, roles)

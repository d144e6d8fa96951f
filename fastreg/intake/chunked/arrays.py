"""A model's arguments as a chunked source."""

from functools import partial
from typing import Any

from ...data.columns import Columns, to_columns
from ...data.labels import to_groupings, to_ways
from ...data.lazy import lazy_library, unwrapped
from ...rows.base import Rows
from ...rows.chunked.feed import ChunkReader, Parts
from ...rows.chunked.parts import sliceable, without_index
from ...rows.chunked.rows import ChunkedRows
from ...rows.chunked.scan import Build, PassRunner
from ...rows.chunked.stream import Stream
from ...rows.memory import MemoryRows
from ..arrays import array_source, with_groupings

WAYS = ("clusters", "the second of clusters")


def to_feed(
    arguments: Parts, columns: list[Any] | None, progress: Any
) -> tuple[ChunkReader, Parts]:
    """With its head. Arguments that are None are left out, and `columns` is for the first."""
    arguments = {
        name: unwrapped(value) if lazy_library(value) else sliceable(name, value)
        for name, value in arguments.items()
        if value is not None
    }
    libraries = {lazy_library(value) for value in arguments.values()} - {None}
    feed: ChunkReader
    if "dask" not in libraries:
        feed = Stream(arguments, columns, progress)
    elif len(libraries) == 1:
        from ...rows.chunked.graph import Graph

        feed = Graph(arguments, columns, progress)
    else:
        raise TypeError("Dask collections cannot be mixed with a LazyFrame or an Arrow data set")
    head = feed.head()
    if not head:
        raise ValueError(f"{next(iter(arguments))} is empty: it has 0 rows")
    return feed, {name: without_index(part) for name, part in head.items()}


def cluster_arguments(clusters: Any) -> Parts:
    """One or two, each a vector, a frame or the name of a column."""
    few = isinstance(clusters, list | tuple) and 0 < len(clusters) <= 3
    if not (few and (hasattr(clusters[0], "__len__") or lazy_library(clusters[0]))):
        return {} if clusters is None else {WAYS[0]: clusters}
    if len(clusters) > 2:
        raise ValueError(f"clusters must give one or two labels per row, not {len(clusters)}")
    return dict(zip(WAYS, clusters, strict=False))


def cluster_labels(parts: Parts) -> list[Any]:
    """A chunk's vectors of labels."""
    return [way for name in WAYS if name in parts for way in to_ways(parts[name])]


def with_clusters(source: Rows, parts: Parts) -> Rows:
    """A row with no label gets a missing weight. So that chunks are alike, all have weights."""
    labels = cluster_labels(parts)
    if not labels:
        return source
    source = with_groupings(source, to_groupings(labels))
    return source.reweighted(source.row_weights()) if source.drop and not source.weights else source


def _from_arrays(intercept: bool, drop: bool, flat: bool, parts: Parts) -> Rows:
    y: Columns = to_columns("y", parts["y"])
    y.flat |= flat and y.count == 1
    source = array_source(parts["X"], y, intercept, parts.get("weights"), parts.get("offset"), drop)
    return with_clusters(source, parts)


def _from_design(drop: bool, parts: Parts) -> Rows:
    return MemoryRows(to_columns("X", parts["X"]), intercept=True, drop=drop)


def to_chunked_design(X: Any, drop: bool, progress: Any) -> ChunkedRows:
    """Columns with an intercept and no response."""
    feed, head = to_feed({"X": X}, None, progress)
    return ChunkedRows(PassRunner(feed, partial(_from_design, drop), head))


def to_chunked_source(
    X: Any,
    y: Any,
    intercept: bool,
    weights: Any,
    offset: Any,
    missing: str | None,
    clusters: Any,
    progress: Any,
    binomial: bool = False,
) -> ChunkedRows:
    others = {"weights": weights, "offset": offset, **cluster_arguments(clusters)}
    build: Build
    if isinstance(X, str):
        from .formula import read_formula

        feed, build, head = read_formula(X, y, intercept, others, missing != "raise", progress)
        return ChunkedRows(PassRunner(feed, build, head))
    for name, value in {"y": y, **others}.items():
        if isinstance(value, str) or (name == "y" and value is None):
            to_columns(name, value)  # It raises.
    feed, head = to_feed({"X": X, "y": y, **others}, None, progress)
    # These have no series, so a table of one column stands for one.
    flat = lazy_library(y) in ("polars", "pyarrow")
    build = partial(_from_arrays, intercept, missing == "drop", flat)
    if binomial:
        from .levels import for_binomial

        build = for_binomial(feed, head, build)
    source = ChunkedRows(PassRunner(feed, build, head))
    if clusters is None and not any(map(lazy_library, (X, y, weights, offset))):
        # Mapped files can also be read in place, as reports and plots do.
        whole = array_source(X, y, intercept, weights, offset, missing == "drop")
        source.x, source.y, source.weights, source.offset = whole.parts
    return source

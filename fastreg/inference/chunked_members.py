"""Predictions for new rows that come in chunks."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ..data.columns import Array
from ..data.labels import is_vector, lists_ways, way_names
from ..data.lazy import NeedsMemoryError, lazy_library
from ..intake.chunked.readers import open_reader
from ..rows.chunked.batches import column_names
from ..rows.chunked.reader import START, Chunk, ChunkReader, Parts, visit
from .prediction import Prediction


def chunk_arguments(options: dict[str, Any], chunk: Chunk) -> dict[str, Any]:
    """Return the keywords for a call on one chunk of new rows."""
    arguments = options | chunk.parts
    if arguments.pop("transposed"):
        arguments["new"] = arguments["new"].T
    if len(ways := [name for name in way_names("absorb") if name in arguments]) > 1:
        arguments["absorb"] = [arguments.pop(name) for name in ways]
    return arguments


def _predict(fit: Any, options: dict[str, Any], chunk: Chunk) -> Array:
    """Return one chunk's predictions, with the members of a `Prediction` along a last axis."""
    found = fit.predict(**chunk_arguments(options, chunk))
    return np.stack(found, axis=-1) if options["interval"] else found


def _columns_read(fit: Any) -> list[Any]:
    """Return the names of the columns that a prediction may read."""
    if (spec := fit._spec) is None:
        return list(fit._columns or ())
    terms = *spec.parsed.factors, *spec.parsed.offsets, *spec.absorbed
    return [spec.offset, *(name for term in terms for name in term.names)]


def open_chunks(
    fit: Any, new: Any, by_row: dict[str, Any], also: Sequence[str] = ()
) -> tuple[ChunkReader, Parts, dict[str, Any]]:
    """Return a reader of new rows, its first rows, and the options for `chunk_arguments`.

    `by_row` has the arguments that are either names of columns or have a value for each row.
    Of a table, only the columns that a prediction needs are read, and those in `also`.
    """
    if fit._spec and fit._spec.is_lagged:  # It would start again in each chunk.
        raise NeedsMemoryError.of("predicting from a formula with a lag")
    new, transposed = fit._for_chunks(new)
    if lists_ways(keys := by_row.get("absorb", ())) and is_vector(keys[0]):
        by_row = by_row | dict(zip(way_names("absorb"), keys, strict=False))  # Each is cut alone.
    named = {key: value for key, value in by_row.items() if isinstance(value, str)}
    columns = None
    if lazy_library(new) and getattr(new, "ndim", 2) == 2 and not hasattr(new, "chunks"):
        wanted = {*_columns_read(fit), *named.values(), *also}
        columns = [key for key in column_names(new) if str(key) in wanted] or None
    others = {key: value for key, value in by_row.items() if key not in named}
    return *open_reader({"new": new, **others}, columns, None), named | {"transposed": transposed}


def predict_chunks(fit: Any, new: Any, by_row: dict[str, Any], **options: Any) -> Any:
    """Return `fit.predict` of each chunk, end to end. For `by_row`, see `open_chunks`."""
    reader, head, named = open_chunks(fit, new, by_row)
    task = partial(_predict, fit._without_rows(), options | named)
    found = reader.gather(task, visit(task, START, head).shape[1:])
    return Prediction(*(found[..., i] for i in range(4))) if options["interval"] else found

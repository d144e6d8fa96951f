"""Predictions for new rows that come in chunks."""

from functools import partial
from typing import Any

import numpy as np

from ..data.columns import Array
from ..data.lazy import NeedsMemoryError, lazy_library
from ..intake.chunked.feeds import to_feed
from ..rows.chunked.batches import column_names
from ..rows.chunked.reader import HEAD, Chunk, Place, visit
from .prediction import Prediction


def _predict(fit: Any, options: dict[str, Any], chunk: Chunk) -> Array:
    """Return one chunk's predictions, with the members of a `Prediction` along a last axis."""
    arguments = options | chunk.parts
    if arguments.pop("transposed", False):
        arguments["new"] = arguments["new"].T
    found = fit.predict(**arguments)
    return np.stack(found, axis=-1) if options["interval"] else found


def _columns_read(fit: Any) -> list[Any]:
    """Return the names of the columns that a prediction may read."""
    if (spec := fit._spec) is None:
        return list(fit._columns or ())
    terms = *spec.parsed.factors, *spec.parsed.offsets
    return [spec.offset, *(name for term in terms for name in term.names)]


def predict_chunks(fit: Any, new: Any, by_row: dict[str, Any], **options: Any) -> Any:
    """Return `fit.predict` of each chunk, end to end.

    `by_row` has the arguments that are either names of columns or have a value for each row.
    """
    if fit._spec and fit._spec.is_lagged:  # It would start again in each chunk.
        raise NeedsMemoryError.of("predicting from a formula with a lag")
    named = {key: value for key, value in by_row.items() if isinstance(value, str)}
    columns = None
    if lazy_library(new) and getattr(new, "ndim", 2) == 2 and not hasattr(new, "chunks"):
        wanted = {*_columns_read(fit), *named.values()}
        columns = [key for key in column_names(new) if str(key) in wanted] or None
    others = {key: value for key, value in by_row.items() if key not in named}
    feed, head = to_feed({"new": new, **others}, columns, None)
    task = partial(_predict, fit._without_rows(), options | named)
    found = feed.gather(task, visit(task, Place(0, 0, None, HEAD), head).shape[1:])
    return Prediction(*(found[..., i] for i in range(4))) if options["interval"] else found

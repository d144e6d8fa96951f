"""Tables in the caller's data-frame library."""

from typing import Any

from ..data.columns import Array


def make_table(columns: dict[str, Array], library: str | None, index: Any = None) -> Any:
    """A pandas frame unless the data came from another library. `index` is for pandas data."""
    import narwhals as nw

    table = nw.from_dict(columns, backend=library or "pandas").to_native()  # type: ignore[arg-type]
    return table if index is None else table.set_axis(index)

"""Tables in the caller's data-frame library."""

from collections.abc import Collection
from typing import Any

from .columns import Array


def make_table(columns: dict[str, Array], library: str | None, index: Any = None) -> Any:
    """Return a pandas frame, or another library's table. `index` is for pandas data."""
    import narwhals as nw
    import pandas as pd

    if library in (None, "pandas"):
        table = pd.DataFrame(columns)
    else:
        table = nw.from_dict(columns, backend=library).to_native()  # type: ignore[arg-type]
    return table if index is None else table.set_axis(index)


def extend_table(table: Any, columns: dict[str, Array]) -> Any:
    """Return a narwhals frame's native table with more columns, matched by position."""
    import narwhals as nw
    import pandas as pd

    native = table.to_native()
    if type(native) is pd.DataFrame and native.columns.names == [None] and not native.attrs:
        return pd.concat([native, pd.DataFrame(columns, native.index, copy=False)], axis=1)
    if table.implementation.is_pandas_like():  # This is slower, but keeps what a frame carries.
        return native.assign(**columns)
    backend = table.implementation
    added = (nw.new_series(name, values, backend=backend) for name, values in columns.items())
    return table.with_columns(*added).to_native()


def free_names(wanted: Collection[str], taken: Collection[Any]) -> list[str]:
    """Return `wanted` or, if any is taken, all of them with the first free suffix, such as _2."""
    names, copy = list(wanted), 1
    while not set(names).isdisjoint(taken):
        copy += 1
        names = [f"{name}_{copy}" for name in wanted]
    return names

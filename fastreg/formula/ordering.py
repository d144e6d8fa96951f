"""The order and groups of a table's rows, for terms such as `lag` that read their neighbours."""

from typing import Any

import numpy as np
import pandas as pd

from ..data.columns import Array, check_aligned
from ..data.groups import Groups, to_groups
from ..data.order import check_order
from ..data.table import Table
from ..data.variables import once
from .dependence import Compute, take


class RowOrder:
    """The groups are found only if a term needs them."""

    def __init__(
        self, table: Table, by: Any = None, rolling: bool = False, times: Array | None = None
    ) -> None:
        """`by` is a batch's argument. A `rolling` fit checks the order of its rows itself."""
        self.table, self.by, self.rolling, self.times = table, by, rolling, times

    @once
    def groups(self) -> Groups | None:
        if self.by is None:
            return None
        groups = to_groups(self.by, self.table.native)
        check_aligned(self.table, [groups])
        return groups

    @once
    def codes(self) -> Array:
        """Each row's group, or -1 if it has no key."""
        assert self.groups is not None
        codes, sizes = np.full(self.table.rows, -1), np.diff(self.groups.starts)
        codes[self.groups.order] = np.repeat(np.arange(len(sizes)), sizes)
        return codes

    @once
    def fault(self) -> ValueError | None:
        """The error for a term that depends on the order, if the index has dates that fall."""
        groups = self.groups
        try:
            check_order(None if self.rolling else self.table.index, "it", groups)
        except ValueError as error:
            return error
        return None

    def within_groups(self, compute: Compute, rows: int) -> Any:
        """Return the results of a calculation made on each group in turn, over the first `rows`."""
        codes = self.codes[:rows]
        order = np.argsort(codes, kind="stable")
        parts = [compute(own) for own in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)]
        whole = concatenate(parts)
        if len(whole) != rows:
            raise ValueError(
                "it depends on the positions of the rows in a way that cannot be kept within each "
                "group of by; compute it as a column of the data"
            )
        return take(whole, np.argsort(order))


def concatenate(parts: list[Any]) -> Any:
    """Join runs of rows, which are all arrays or all pandas objects."""
    if isinstance(parts[0], pd.Categorical):
        parts = [pd.Series(part) for part in parts]
    if isinstance(parts[0], pd.Series | pd.DataFrame):
        return pd.concat(parts, ignore_index=True)
    return np.concatenate(parts)

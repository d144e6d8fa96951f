"""The order and groups of a table's rows, for terms such as `lag` that read their neighbours."""

import copy
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..data.columns import Array, Extent, check_aligned
from ..data.groups import Groups, to_groups
from ..data.order import check_order, date_ticks
from ..data.table import Table
from ..support.frozen import once
from ..support.jobs import map_runs
from .dependence import Compute, concatenate, take

_TIES = (
    "it reads neighbouring rows, but some rows share a time, so a forecast would use rows of its "
    "own time. If the table holds several series, add by= to name them"
)


class Rearrangement(NamedTuple):
    """Another order of the rows, in which a term must give the same values."""

    rows: Array
    #: What to say of a term that does not.
    message: str
    #: Whether it only exchanges rows of one time.
    of_ties: bool = False


class RowOrder:
    """What the order of a table's rows means. Nothing is worked out until a term needs it."""

    def __init__(
        self, table: Table, by: Any = None, rolling: bool = False, times: Array | None = None
    ) -> None:
        """Take a batch's `by`, whether its fits are `rolling`, and the `times` of its `on`."""
        self.table, self.by, self.rolling, self.times = table, by, rolling, times

    @property
    def matters(self) -> bool:
        """Whether a term that depends on the order has to be kept in groups or checked."""
        return self.by is not None or self.rolling or self.rearrangement is not None

    @once
    def groups(self) -> Groups | None:
        """The groups of `by`, if there are any."""
        if self.by is None:
            return None
        groups = to_groups(self.by, self.table.native)
        check_aligned(self.table, [groups])
        return groups

    @once
    def codes(self) -> Array:
        """Each row's group, or -1 if it has no key."""
        if self.groups is None:
            return np.zeros(self.table.rows, np.int64)
        codes, sizes = np.full(self.table.rows, -1), np.diff(self.groups.starts)
        codes[self.groups.order] = np.repeat(np.arange(len(sizes)), sizes)
        return codes

    @once
    def grouped_rows(self) -> Array:
        """The rows that have a key, group by group."""
        return np.arange(self.table.rows) if self.groups is None else self.groups.order

    @once
    def rearrangement(self) -> Rearrangement | None:
        """`grouped_rows` sorted by date if they are not, or in a rolling fit with ties reversed."""
        index, times = self.table.index, self.times
        if times is None:
            try:
                dates = check_order(index, "it", self.groups)
            except ValueError as error:
                rows = self.grouped_rows
                order = np.lexsort((date_ticks(index, rows)[rows], self.codes[rows]))
                # A rolling fit refuses such an index itself, whatever its terms.
                return None if self.rolling else Rearrangement(rows[order], str(error))
            if dates is None or not self.rolling or _all_rise(dates):
                return None
            times = date_ticks(dates, self.grouped_rows)
        check_aligned(self.table, [Extent("on", len(times), None)])
        rows = self.grouped_rows
        times, codes = times[rows], self.codes[rows]
        tied = (times[1:] == times[:-1]) & (codes[1:] == codes[:-1])
        if not tied.any():
            return None
        edges = np.flatnonzero(np.r_[True, ~tied, True])
        mirrors = np.repeat(edges[:-1] + edges[1:] - 1, np.diff(edges)) - np.arange(len(rows))
        return Rearrangement(rows[mirrors], _TIES, True)

    def cuts_across(self, groupby: Any) -> bool:
        """Return whether no group has two rows of one of pandas's groups, as with years and firms.

        A lag within firms then has nothing in a year to stay within.
        """
        if self.by is None or groupby is None:
            return False
        own, codes = groupby.ngroup().to_numpy(np.float64), self.codes
        cells = (own * (codes.max() + 1) + codes)[(own >= 0) & (codes >= 0)]
        return len(pd.unique(cells)) == len(cells)

    def first(self, count: int) -> "RowOrder":
        """Return the groups of the first rows alone."""
        part = copy.copy(self)
        vars(part)["codes"] = self.codes[:count]
        if groups := self.groups:
            kept = np.flatnonzero(groups.order < count)
            starts = kept.searchsorted(groups.starts)
            vars(part)["groups"] = groups._replace(order=groups.order[kept], starts=starts)
        return part

    def ungrouped(self) -> "RowOrder":
        """Return the order of the table as a whole."""
        return RowOrder(self.table, None, self.rolling, self.times)

    def shifted(self, x: pd.Series, steps: int) -> pd.Series:
        """Return the value from so many rows earlier in each row's group, or NaN."""
        assert self.groups is not None
        order, starts = self.groups.order, self.groups.starts
        values, found = np.asarray(x), np.empty(len(x))
        if len(order) < len(x):
            found[:] = np.nan

        def move(run: slice) -> None:
            first, last = starts.searchsorted([run.start, run.stop]).tolist()
            sizes = np.diff(starts[first : last + 1])
            places = np.arange(starts[first], starts[last])
            sources = places - steps
            ends = starts[first + (steps < 0) :][: len(sizes)].repeat(sizes)
            moved = values.take(order.take(sources, mode="clip"))
            moved[sources >= ends if steps < 0 else sources < ends] = np.nan
            found[order[starts[first] : starts[last]]] = moved

        map_runs(len(order), move)
        return pd.Series(found, name=x.name, copy=False)

    def within_groups(self, compute: Compute) -> Any:
        """Return the results of a calculation that is made on each group in turn."""
        order = np.argsort(self.codes, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(self.codes[order])) + 1)
        parts = [compute(rows) for rows in groups]
        if any(len(part) != len(rows) for part, rows in zip(parts, groups, strict=True)):
            raise ValueError(
                "it depends on the positions of the rows in a way that cannot be kept within each "
                "group of by; compute it as a column of the data"
            )
        return take(concatenate(parts), np.argsort(order))


def _all_rise(dates: pd.Index) -> bool:
    """Return whether each date is later than the last, which pandas remembers once it knows."""
    return bool(dates.is_monotonic_increasing and dates.is_unique)

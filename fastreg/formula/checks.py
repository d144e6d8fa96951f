"""Runs of a term that check its calls, on the fit's rows and on new ones.

An ordinary fit only keeps a few rows of each call of an unknown function. Calls are tried on parts
of the rows (see `dependence`) when the answer matters: for new rows, with `by`, in a rolling fit,
and when the dates are out of order.
"""

from functools import partial
from typing import Any, NoReturn

import numpy as np

from .calls import Call
from .dependence import (
    ProbeRows,
    agrees,
    checksum,
    depends_on_order,
    same_but_for_codes,
    treats_rows_alone,
)
from .runs import TermRun


class OrderedRun(TermRun):
    """A run that refuses a call whose values would differ if the rows were in time order."""

    def check_order(self, call: Call) -> None:
        """Raise ValueError if a call's values change with the order's `rearrangement`."""
        assert self.order is not None
        order = self.order.ungrouped() if call.number in self.state.across else self.order
        if (other := order.rearrangement) is None:
            return
        if other.of_ties and not (self.reads_rows(call) or self._has_pieces):  # as a trend
            return
        compute, rows = partial(self.repeat_on, call), order.grouped_rows
        places = np.empty(self.rows, np.int64)
        places[rows] = np.arange(len(rows))
        whole = compute(rows)
        if not agrees(lambda at: compute(rows[at]), whole, places[other.rows], same_but_for_codes):
            raise ValueError(other.message)

    @property
    def _has_pieces(self) -> bool:
        """Whether the term has made arrays such as `x[1:]`, whose rows cannot be followed."""
        return bool(self.state.extracts - self.state.summaries.keys())

    def with_lag(self, call: Call, result: Any) -> Any:
        """Return a lag's values, unless the rows are not in time order."""
        self.check_order(call)
        return super().with_lag(call, result)


class FitRun(OrderedRun):
    """A run on the fit's rows."""

    def evaluate(self) -> Any:
        """Run the code, and keep enough to recognise the fit's rows again."""
        result, state = super().evaluate(), self.state
        if state.samples or state.ordered:
            state.rows, state.checksums = self.rows, list(map(checksum, self.columns.values()))
        return result

    def check_order(self, call: Call) -> None:
        """Find which groups a call that follows the order stays within, and check their order."""
        assert self.order is not None
        if self.order.cuts_across(self.own_groups(call)):
            self.state.across.add(call.number)
        super().check_order(call)

    def with_lag(self, call: Call, result: Any) -> Any:
        """Return a lag's values, and note that the term has one."""
        assert self.order is not None
        if call.uses_extract and self.order.by is not None:  # New rows lack each group's value.
            self.state.ordered.add(call.number)
        self.state.has_lag = True
        return super().with_lag(call, result)

    def with_rows(self, call: Call, result: Any) -> Any:
        """Keep a sample of a call and, if the rows' order matters, find whether it uses that."""
        assert self.order is not None
        inputs, compute = list(self.inputs(call)), partial(self.repeat_on, call)
        self.state.samples[call.number] = ProbeRows.of(inputs, result)
        is_repeated = self.counts is not None
        if not ((self.order.matters or is_repeated) and (inputs or call.uses_extract)):
            return result
        if treats_rows_alone(compute, result, inputs):
            return result
        if is_repeated and not agrees(compute, result, self.copies(), same_but_for_codes):
            raise ValueError(
                "its value at a row depends on the other rows, and would not count their "
                "frequencies; compute it as a column"
            )
        if depends_on_order(compute, result, inputs):
            self.state.ordered.add(call.number)
            self.check_order(call)
        return super().with_rows(call, result)


class NewRun(OrderedRun):
    """A run on new rows, which refuses a call that would not mean what it meant in the fit."""

    def refuse(self) -> NoReturn:
        """Raise the error for a call that depends on other rows."""
        raise ValueError(
            "its value at a row depends on the other rows, so for new rows it would not mean "
            "what it meant in the fit; compute it as a column of both tables"
        )

    def has_rows_of_fit(self) -> bool:
        """Return whether the term's inputs are the fit's own, on which any call is allowed."""
        state, columns = self.state, self.columns.values()
        return state.rows == self.rows and state.checksums == list(map(checksum, columns))

    def make(self, call: Call) -> Any:
        """Return what a call's function gives, unless it is known to depend on other rows."""
        if call.number in self.state.ordered:
            self.refuse()
        try:
            return super().make(call)
        except Exception:  # It may need more rows than these, as quantiles do.
            sample = self.state.samples.get(call.number)
            if sample and not sample.holds_for(partial(self.repeat_with, call)):
                self.refuse()
            raise

    def without_rows(self, call: Call, result: Any) -> Any:
        """Return a result that has no value for each row, unless it had in the fit."""
        if call.number in self.state.samples:  # It still has the fit's length.
            self.refuse()
        return super().without_rows(call, result)

    def with_rows(self, call: Call, result: Any) -> Any:
        """Return a call's values, if they are the same beside the fit's sample as alone."""
        if (sample := self.state.samples.get(call.number)) is None:
            self.constants.append(result)  # It only happens to be as long as these rows.
            self.hold(call, result)
        elif self.rows:
            new = ProbeRows(list(self.inputs(call)), result)
            if not sample.holds_beside(new, partial(self.repeat_with, call)):
                self.refuse()
        return result

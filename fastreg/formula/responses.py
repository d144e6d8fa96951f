"""The left side of a formula as a model's y: numbers, counts of successes, or labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..data.codes import Labels
from ..data.columns import Array, Columns
from ..data.faults import raise_first_fault
from ..data.text import describe_text
from ..support.errors import BadValueError
from .coding import Coding, levels_in_order
from .values import Categories, Value


def numeric_response(label: str, values: Sequence[Value], rows: int) -> Columns:
    """Return the columns of a response, or raise TypeError if it holds labels."""
    columns: dict[str, Array] = {}
    for value in values:
        if isinstance(value, Categories):
            example = next(iter(value.labels.levels), "yes")
            raise TypeError(
                f"the response {label!r} must hold numbers, not "
                f"{describe_text(value.labels.levels)}. To model one level, write "
                f"I(y == {example!r}), or use a binomial glm or multinomial"
            )
        columns |= value.columns
    if not columns:
        raise ValueError(f"the response {label!r} is empty: it has no columns")
    argument, (first, *others) = f"the response {label!r}", columns.values()
    y = Columns(argument, first)
    if others:
        y = Columns.from_blocks(argument, rows, [(column, 1) for column in columns.values()])
    y.names = tuple(columns)
    return y


def proportions(counts: Columns, weights: Columns | None) -> tuple[Columns, Columns]:
    """Return the share of successes, and the weights times the trials."""
    if counts.count != 2:
        raise ValueError(f"{counts.argument} must have two columns: successes and failures")
    raise_first_fault([counts, weights], nan_allowed=True)
    successes, failures = (column.astype(np.float64) for column, _ in counts.blocks)
    if (negative := (successes < 0) | (failures < 0)).any():
        raise BadValueError(f"{counts.argument} has a negative count at row {negative.argmax()}")
    trials = successes + failures
    y = Columns(counts.argument, successes / np.where(trials == 0, 1, trials))
    y.names = counts.names and (counts.names[0].rpartition("[")[0],)
    if weights is not None:
        trials *= weights.vector()
    return y, Columns("weights", trials)


def classes_of(label: str, value: Categories, missing: Array | None) -> list[Any]:
    """Return the levels of a response in order, but with any reference that C() names first."""
    if value.contrasts is None:
        return levels_in_order(label, value, missing)
    coding = Coding(label, value, missing)
    if not isinstance(reference := coding.contrast, int):
        raise ValueError(
            f"the response {label!r} takes no contrasts but a reference, as in C(y, Treatment('b'))"
        )
    return [coding.levels.pop(reference), *coding.levels]


def labelled_response(label: str, labels: Labels, classes: Sequence[Any]) -> Columns:
    """Return each row's position among `classes`, which is NaN if its label is not one."""
    places = {level: i for i, level in enumerate(classes)}
    lookup = np.array([*(places.get(level, np.nan) for level in labels.levels), np.nan])
    y = Columns(f"the response {label!r}", lookup.take(labels.codes))
    y.names = (label,)
    return y

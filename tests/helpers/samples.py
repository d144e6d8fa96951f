"""One set of rows that suits every model, and arguments that are drawn from such a set."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

#: The fields in the units of x, and in those of y.
IN_X, IN_Y = ("X", "t", "z"), ("y", "Y", "offset")


class Sample(dict):
    """Fields by name: arrays with an entry for each row, and the units that they are in.

    A field that is None stands for an argument that is left out. `read` has those that were used.
    """

    def __init__(self, fields):
        super().__init__(fields)
        self.read = set()

    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        self.read.add(name)
        return self[name]

    def but(self, **fields):
        return Sample(self | fields)

    def each(self, change, names=None):
        """Return the sample with a change made to the arrays of those names, or to them all."""
        arrays = [name for name in names or self if isinstance(self[name], np.ndarray)]
        return self.but(**{name: change(self[name]) for name in arrays})

    def rows(self, chosen):
        return self.each(lambda values: values[chosen])

    def plain(self):
        """Return it without weights or offsets, as the fastest paths need."""
        return self.but(w=None, offset=None, exposure=None)

    def in_units(self, x_unit=1.0, y_unit=1.0, w_unit=1.0):
        scaled = self.each(lambda v: v * x_unit, IN_X).each(lambda v: v * y_unit, IN_Y)
        return scaled.each(lambda v: v * w_unit, ["w"]).but(x_unit=x_unit, y_unit=y_unit)

    def whole(self):
        """Return it with small whole numbers, which every dtype holds."""
        return self.in_units(25, 25, 2).each(np.round)


@cache
def sample(n=90):
    rng = np.random.default_rng(0)
    X, t = rng.normal(size=(n, 2)), np.linspace(0.1, 3, n)
    y = 2 * np.exp(-t) + 0.2 * X[:, 0] ** 2 + 0.1 * rng.random(n)
    chance, row = rng.random(n), np.arange(n)
    fields = {
        "X": X,
        "t": t,
        "y": y,
        "binary": 1.0 * (chance < 0.5),
        "counts": 1.0 * rng.poisson(3, n),
        "w": 1 + rng.random(n),
        "offset": 0.1 * rng.random(n),
        "exposure": 0.7 * rng.random(n),
        "Y": np.column_stack([y, y + 0.2 * rng.random(n)]),
        "z": X + 0.5 * rng.normal(size=(n, 2)),  # instruments for X
        "copies": 1.0 * rng.integers(1, 4, n),
        "classes": row % 3,
        "groups": row % 3,
        "firms": row // 3,
        "row": row,
    }
    fields["spread"] = fields["counts"] ** 2  # more than Poisson's law allows
    return Sample(fields | {"x_unit": 1.0, "y_unit": 1.0})


class Drawn(NamedTuple):
    """An argument that is a function of the sample."""

    draw: Callable
    #: The field's name, if the argument is no more than that.
    name: str = ""


def field(name):
    return Drawn(lambda rows: getattr(rows, name), name)


def columns(rows, names):
    """Return a table of some fields. The columns of X are called X0 and X1, and so on."""
    found = {}
    for name in names:
        if (values := getattr(rows, name)) is not None:
            parts = {"": values} if values.ndim == 1 else dict(enumerate(values.T))
            found |= {f"{name}{suffix}": part for suffix, part in parts.items()}
    return pd.DataFrame(found)


def table(*names):
    return Drawn(lambda rows: columns(rows, names))

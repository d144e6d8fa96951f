"""The levels of a factor or of a binomial response, gathered from every chunk."""

from functools import partial
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ...data.codes import Labels
from ...data.columns import Array
from ...data.outcomes import check_two_levels, holds_labels
from ...data.table import Table
from ...data.variables import Variable
from ...formula.coding import levels_in_order, used_levels
from ...formula.responses import labelled_response
from ...formula.values import Categories
from ...rows.base import Rows
from ...rows.chunked.reader import Chunk, ChunkJob, ChunkReader, Parts
from ...rows.chunked.runner import Build
from ...support.errors import NoRowsError


class SeenLevels(NamedTuple):
    """The levels that some chunks have, and the orders in which they declare them."""

    #: Those that some complete row has, in the order of their first chunks.
    used: dict[Any, None]
    #: The distinct orders that chunks declare. None stands for a chunk that declares none.
    declared: dict[tuple[Any, ...] | None, None]
    has_floats: bool

    @classmethod
    def of(cls, labels: Labels, missing: Array | None) -> "SeenLevels":
        """Return the levels of one chunk's complete rows."""
        used = [labels.levels[j] for j in np.flatnonzero(used_levels(labels, missing))]
        declared = {tuple(labels.levels) if labels.declared else None: None} if used else {}
        return cls(dict.fromkeys(used), declared, any(isinstance(level, float) for level in used))

    def unite(self, later: "SeenLevels") -> "SeenLevels":
        """Return the levels of these chunks and later ones."""
        has_floats = self.has_floats or later.has_floats
        return SeenLevels(self.used | later.used, self.declared | later.declared, has_floats)

    def labels(self) -> Labels:
        """Return the labels of a column that has one row for each level."""
        if not self.used:
            raise NoRowsError
        order = self._order()
        levels = [level for level in order or self.used if level in self.used]
        if self.has_floats:  # as one column of whole numbers and floats would have
            levels = [float(level) if isinstance(level, int) else level for level in levels]
        return Labels(np.arange(len(levels)), levels, order is not None)

    def _order(self) -> list[Any] | None:
        """Return the only order that agrees with every chunk's, if there is just one."""
        graph = TopologicalSorter[Any]()
        for levels in self.declared:
            if levels is None:
                return None
            graph.add(levels[0])
            for earlier, later in pairwise(levels):
                graph.add(later, earlier)
        try:
            graph.prepare()
        except CycleError:
            return None
        order: list[Any] = []
        while len(ready := graph.get_ready()) == 1:
            order += ready
            graph.done(*ready)
        return None if ready else order


def _response(parts: Parts) -> Any:
    """Return a chunk's y. Polars and Arrow have no lazy series, so it may be a table of one."""
    if getattr(parts["y"], "shape", ())[1:] != (1,):
        return parts["y"]
    if isinstance(parts["y"], np.ndarray):
        return parts["y"][:, 0]
    table = Table("y", parts["y"])
    return table.column(next(iter(table.keys)), "y")


def _response_levels(chunk: Chunk) -> SeenLevels:
    return SeenLevels.of(Variable("y", _response(chunk.parts)).labels, None)


def _with_successes(build: Build, outcomes: list[Any], parts: Parts) -> Rows:
    y = labelled_response("y", Variable("y", _response(parts)).labels, outcomes)
    y.argument, y.spec = "y", outcomes
    return build(parts | {"y": y})


def for_binomial(reader: ChunkReader, head: Parts, build: Build) -> Build:
    """Return a `build` for arrays that also takes a y of two levels, at the cost of a pass."""
    if not holds_labels(_response(head)):
        return build
    (levels,) = reader.run([ChunkJob(_response_levels, SeenLevels.unite)])
    outcomes = levels_in_order("y", Categories(levels.labels()), None)
    check_two_levels("y", outcomes)
    return partial(_with_successes, build, outcomes)

"""Whether one design's columns lie in the span of another's."""

import math

import numpy as np

from ..data.columns import Columns
from ..rows.base import Rows
from ..rows.memory import MemoryRows
from .absorbed import absorbed_spreads, effects_as_probes
from .irls.solution import on_design
from .solution import least_squares

#: The share of a vector that may lie outside a span, besides the rounding of its columns.
_TOLERANCE = 1e-9


def spans(outer: Rows, inner: Rows, weights: Columns | None) -> bool:
    """Return whether the outer design can give every fit of the inner one, on the same rows.

    It must fit a random mixture of the inner columns, another of any absorbed effects, and any
    difference between the offsets. `weights` are NaN at the rows to leave out.
    """
    rows = MemoryRows(inner.x, inner.y, weights, None, inner.intercept or not inner.x.count, True)
    plain = least_squares(rows)
    coef_dd = np.zeros(2 * plain.n_columns)
    random = np.random.default_rng(0)
    mixture = random.uniform(1, 2, plain.n_columns)
    np.divide(mixture, plain.norms, out=coef_dd[::2], where=plain.kept)
    probe = on_design(plain, coef_dd, math.nan).fitted(rows)[0]
    probes = [probe]
    if inner.offset or outer.offset:
        probes.append(inner.row_offsets() - outer.row_offsets())
    probes += effects_as_probes(inner, random)

    y = Columns("y", np.column_stack(probes))
    design: Rows = MemoryRows(outer.x, y, weights, None, outer.intercept, True)
    design = outer.with_response(y.take(slice(None))) if outer.n_absorbed else design
    found = least_squares(design)
    left = np.sqrt(found.rss) / found.residual_scales
    allowed = _TOLERANCE * np.sqrt(found.rss + found.explained) / found.residual_scales
    allowed[0] += (
        10 * np.sum(coef_dd[::2] * plain.lengths * plain.tolerances) / plain.residual_scales[0]
    )
    allowed += 100 * _TOLERANCE * absorbed_spreads(design)  # Effects are found less exactly.
    if (
        inner.offset or outer.offset
    ):  # Offsets that differ by a constant or not at all leave only rounding.
        sizes = np.sqrt(outer.row_weights()) * (
            np.abs(inner.row_offsets()) + np.abs(outer.row_offsets())
        )
        allowed[1] += 1e-13 * math.sqrt(found.n_obs) * np.nanmax(sizes)
    return bool((left <= allowed).all())

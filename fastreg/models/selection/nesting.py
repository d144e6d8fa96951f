"""Checking that one fit is a special case of another, on the same rows."""

import math
from typing import Any

import numpy as np

from fastreg_kernels.linear import rows as outputs

from ...data.columns import Columns
from ...inference import observed
from ...rows.memory import MemoryRows
from ...solvers.irls.residual_fit import on_design
from ...solvers.solution import least_squares
from ..linear.linear_fit import LinearFit
from .linear import LinearSubmodels
from .narrowing import common_weights

#: The share of a vector that may lie outside a span, besides the rounding of its columns.
_SLACK = 1e-9


def check_nested(small: Any, large: Any, pair: str) -> list[int] | None:
    """Raise ValueError unless one fit is a special case of the other. `pair` names the two.

    Returns the columns of the larger that the smaller lacks, if R alone shows that to be all.
    """
    if _kind(small) != _kind(large):
        raise ValueError(f"{pair} are not nested: they differ in family, link, power or theta")
    if small.n_obs != large.n_obs:
        raise ValueError(
            f"{pair} were fitted to different rows ({small.n_obs:,} and {large.n_obs:,} of them); "
            "if values are missing, drop the same rows from both"
        )
    if small.rank > large.rank:
        raise ValueError(f"{pair} are not nested in that order: give the smallest fit first")
    if isinstance(small, LinearFit) and _follows_from_factor(small, large):
        names = {term.name for term in small.terms}
        return [j for term in large.terms if term.name not in names for j in term.columns]
    if not _same_rows(small, large):
        raise ValueError(f"{pair} were fitted to different rows, responses or weights")
    if not _spans(small, large):
        raise ValueError(f"{pair} are not nested: the second cannot give every fit of the first")
    return None


def _kind(fit: Any) -> Any:
    if isinstance(fit, LinearFit):
        return None
    return fit._family._replace(theta=None) if fit._free_theta else fit._family


def _follows_from_factor(small: LinearFit, large: LinearFit) -> bool:
    """Whether the larger fit's R gives the smaller fit on the terms of the same names.

    That settles the usual case without the rows.
    """
    names = {term.name for term in small.terms}
    terms = frozenset(i for i, term in enumerate(large.terms) if term.name in names)
    if len(terms) < len(names):
        return False
    return LinearSubmodels(large).reproduces(terms, small._solution)


def _same_rows(small: Any, large: Any) -> bool:
    a, b = small._rows(), large._rows()
    for source in a, b:
        source.check_at_hand("comparing two fits")
    used = observed.rows_in_fit(a, small.resid)
    return (
        np.array_equal(used, observed.rows_in_fit(b, large.resid))
        and np.array_equal(observed.responses_of(a)[used], observed.responses_of(b)[used])
        and np.array_equal(a.row_weights()[used], b.row_weights()[used])
    )


def _spans(small: Any, large: Any) -> bool:
    """Whether the larger design fits a random mixture of the smaller, and any gap in offsets."""
    a, b, weights = small._rows(), large._rows(), common_weights(large)
    source = MemoryRows(a.x, a.y, weights, None, a.intercept, True)
    plain = least_squares(source)
    layout, pairs = plain.layout, np.zeros(2 * plain.layout.p)
    mixture = np.random.default_rng(0).uniform(1, 2, layout.p)
    np.divide(mixture, plain.norms, out=pairs[::2], where=plain.kept)
    probe = on_design(plain, pairs, math.nan).rows(source, outputs.FITTED).responses[0]
    lengths, tolerances = (plain.state[at:][: layout.p] for at in (layout.length, layout.tolerance))
    probes = [probe]
    if a.offset or b.offset:
        probes.append(a.row_offsets() - b.row_offsets())

    y = Columns("y", np.column_stack(probes))
    found = least_squares(MemoryRows(b.x, y, weights, None, b.intercept, True))
    left = np.sqrt(found.rss) / found.residual_scales
    allowed = _SLACK * np.sqrt(found.rss + found.explained) / found.residual_scales
    allowed[0] += 10 * np.sum(pairs[::2] * lengths * tolerances) / plain.residual_scales[0]
    if len(probes) > 1:  # Offsets that differ by a constant or not at all leave only rounding.
        sizes = np.sqrt(b.row_weights()) * (np.abs(a.row_offsets()) + np.abs(b.row_offsets()))
        allowed[1] += 1e-13 * math.sqrt(large.n_obs) * np.nanmax(sizes)
    return bool((left <= allowed).all())

"""Checking that one fit is a special case of another, on the same rows."""

from typing import Any

import numpy as np

from ...inference import observed
from ...solvers.spans import spans
from ..linear.linear_fit import LinearFit
from .linear import LinearSubmodels
from .narrowing import common_weights


def check_nested(small: Any, large: Any, pair: str) -> list[int] | None:
    """Raise ValueError unless one fit is a special case of the other. `pair` names the two.

    Return the columns of the larger that the smaller lacks, if R alone shows that to be all.
    """
    if _kind(small) != _kind(large):
        if all(getattr(fit, "_free_power", False) for fit in (small, large)):
            raise ValueError(
                f"{pair} each estimated a power, so their deviances cannot be compared; fit the "
                "smaller with the larger's power, or compare their aic"
            )
        raise ValueError(f"{pair} are not nested: they differ in family, link, power or theta")
    check_counts(small, large, pair)
    if small.rank > large.rank:
        raise ValueError(f"{pair} are not nested in that order: give the smallest fit first")
    if isinstance(small, LinearFit) and _follows_from_factor(small, large):
        names = {term.name for term in small.terms}
        return [j for term in large.terms if term.name not in names for j in term.columns]
    check_same_rows(small, large, pair)
    if not spans(large._rows(), small._rows(), common_weights(large)):
        raise ValueError(f"{pair} are not nested: the second cannot give every fit of the first")
    return None


def _kind(fit: Any) -> Any:
    """Return what two nested fits must share: a GLM's family, less any θ that was estimated."""
    if isinstance(fit, LinearFit):
        return None
    return fit._given_family if fit._free_theta else fit._family


def _follows_from_factor(small: LinearFit, large: LinearFit) -> bool:
    """Return whether the larger fit's R gives the smaller fit on the terms of the same names.

    That settles the usual case without the rows.
    """
    names = {term.name for term in small.terms}
    terms = frozenset(i for i, term in enumerate(large.terms) if term.name in names)
    if len(terms) < len(names):
        return False
    return LinearSubmodels(large).reproduces(terms, small._solution)


def check_counts(small: Any, large: Any, pair: str) -> None:
    """Raise ValueError unless two fits used the same number of rows."""
    if small.n_obs != large.n_obs:
        raise ValueError(
            f"{pair} were fitted to different rows ({small.n_obs:,} and {large.n_obs:,} of them); "
            "if values are missing, drop the same rows from both"
        )


def check_same_rows(small: Any, large: Any, pair: str) -> None:
    """Raise ValueError unless two fits used the same rows, with the same responses and weights."""
    a, b = small._rows(), large._rows()
    for rows in a, b:
        rows.require_memory("comparing two fits")
    used = small._in_fit()
    if not (
        np.array_equal(used, large._in_fit())
        and np.array_equal(observed.responses_of(a)[used], observed.responses_of(b)[used])
        and np.array_equal(a.row_weights()[used], b.row_weights()[used])
    ):
        raise ValueError(f"{pair} were fitted to different rows, responses or weights")

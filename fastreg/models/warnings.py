"""Warnings of what a fit has left out or left undone."""

from functools import partial

from ..inference.estimability import describe_columns
from ..reports.summary import count
from ..rows.base import Rows
from ..support.alerts import (
    ConvergenceWarning,
    MissingDataWarning,
    RankWarning,
    SeparationWarning,
    warn,
)
from .fit import Fit
from .separation import describe_separation


def dropped_message(dropped: int, rows: int) -> str:
    """Say how many rows were left out."""
    return f"left out {dropped:,} of {rows:,} rows, which have missing values"


def warn_dropped(dropped: int, rows: int) -> None:
    """Warn if any rows were left out for missing values."""
    if dropped:
        warn(dropped_message(dropped, rows), MissingDataWarning)


def warn_of_omissions(fit: Fit, rows: Rows) -> None:
    """Warn of the rows and the columns that a fit has left out."""
    solution, layout = fit._solution, rows.layout
    if rows.drop:
        warn_dropped(solution.dropped, rows.x.rows)
    if solution.rank < layout.p * layout.k:
        warn_of_aliasing(fit)
    for message, category in fit._own_warnings:
        warn(message, category)


def warn_of_aliasing(fit: Fit) -> None:
    """Name the columns that have no coefficient, and those that they depend on."""
    if fit._solution.aliased.any():
        warn(partial(_describe_aliasing, fit), RankWarning)


def _describe_aliasing(fit: Fit) -> str:
    """Say which columns are aliased, why, and which others the dependence involves."""
    solution, space = fit._solution, fit._null_space
    assert space is not None
    layout, aliased = solution.layout, solution.aliased
    if solution.n_absorbed:
        cause = "collinear with the absorbed effects and any earlier columns"
    elif layout.p - aliased.sum() >= solution.n_obs:
        cause = "there are too few rows"
    elif layout.intercept and solution.constant[aliased].all():
        cause = "constant to within rounding, and so collinear with the implied intercept"
    else:
        cause = "collinear with earlier columns"
    describe = partial(describe_columns, fit.names, spec=fit._spec)
    message = f"no coefficient for {describe(aliased)}: {cause}"
    if (others := space.involved & ~aliased).any():
        message += f". The dependence also involves {describe(others)}"
    if fit._confounded is not None:
        message += f". As a level has no rows, there is none for {describe(fit._confounded)} either"
    return message


def warn_of_separation(fit: Fit, remedy: str) -> None:
    """Name the levels or the columns that separate the data."""

    def message() -> str:
        return (
            "the data are separated: some rows can be fitted perfectly, so the likelihood has no "
            "finite maximum and the large coefficients are arbitrary. The cause is "
            f"{describe_separation(fit) or 'unclear'}. {remedy}"
        )

    warn(message, SeparationWarning)


def warn_unconverged(n_iter: int, max_iter: int | None = None) -> None:
    """Warn that a search has stopped short, and say whether more steps might help."""
    cause = (
        "raise max_iter" if max_iter and n_iter >= max_iter else "no step could improve it further"
    )
    warn(f"the fit did not converge in {count(n_iter, 'iteration')}; {cause}", ConvergenceWarning)

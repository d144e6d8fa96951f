"""Warnings of what a fit has left out or left undone."""

import numpy as np

from ..alerts import ConvergenceWarning, MissingDataWarning, RankWarning, SeparationWarning, warn
from ..engine.source import Source
from ..results.fit import Fit
from ..results.summary import count, name_list


def dropped_message(dropped: int, rows: int) -> str:
    return f"left out {dropped:,} of {rows:,} rows, which have missing values"


def warn_dropped(dropped: int, rows: int) -> None:
    if dropped:
        warn(dropped_message(dropped, rows), MissingDataWarning)


def warn_of_gaps(fit: Fit, source: Source) -> None:
    warn_dropped(fit._solution.dropped, source.x.rows)
    warn_of_aliasing(fit, source)


def warn_of_aliasing(fit: Fit, source: Source) -> None:
    solution, layout = fit._solution, source.layout
    if solution.rank < layout.p * layout.k and np.isnan(fit.coef).any():
        aliased = np.isnan(fit.coef).reshape(-1, layout.p).sum(axis=0) > 0
        if layout.p - aliased.sum() >= solution.n_obs:
            cause = "there are too few rows"
        elif layout.intercept and solution.constant[aliased].all():
            cause = "constant to within rounding, and so collinear with the implied intercept"
        else:
            cause = "collinear with earlier columns"
        warn(f"no coefficient for {name_list(fit.names, aliased)}: {cause}", RankWarning)


def warn_separated(remedy: str) -> None:
    warn(
        "the data are separated: some rows can be fitted perfectly, so the likelihood has no "
        f"finite maximum and the large coefficients are arbitrary. {remedy}",
        SeparationWarning,
    )


def warn_unconverged(n_iter: int, max_iter: int | None = None) -> None:
    cause = (
        "raise max_iter" if max_iter and n_iter >= max_iter else "no step could improve it further"
    )
    warn(f"the fit did not converge in {count(n_iter, 'iteration')}; {cause}", ConvergenceWarning)

"""The quick way for small generalised linear and robust fits: their resamples are a batch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .. import batch
from ..batch.fitters.generalised import is_convex
from ..data.columns import Array
from ..models.generalised.glm_fit import GeneralisedFit
from ..models.robust.robust import RobustFit
from ..rows.base import Rows
from ..support import alerts
from .scheme import Scheme

#: Values in a fit that is worth batching, and in one batch.
_SMALL, _BATCH = 1 << 14, 1 << 20


class Batched:
    """Refits for resamples as a batch of problems, from one dense copy of the rows in the fit."""

    def __init__(self, fit: Any, rows: Rows, scheme: Scheme) -> None:
        parts = {"X": rows.x, "y": rows.y, "weights": rows.weights, "offset": rows.offset}
        in_fit, self.scheme, self.p = np.flatnonzero(scheme.used), scheme, fit.coef.size
        self.data = {name: part.take(in_fit) for name, part in parts.items() if part is not None}
        self.data |= {name: x[:, 0] for name, x in self.data.items() if name != "X"}
        #: Resamples in a job.
        self.size = _BATCH // (scheme.rows * (self.p + 4))
        options: dict[str, Any] = {"intercept": rows.intercept, "progress": False}
        options |= fit._settings._asdict()
        self.fit: Callable[[Array], tuple[Array, batch.BatchFit]]
        if isinstance(fit, RobustFit):
            corners = fit._settings.tuning
            options["tuning"] = corners if len(corners) > 1 else corners[0]
            self.fit = partial(self._repeated, options)
            return
        options |= {"family": fit.family, "link": fit.link}
        options["theta"] = None if fit._free_theta else fit.theta
        options["power"] = fit.power
        self.fit = partial(self._weighted, options)

    def _weighted(self, options: dict[str, Any], counts: Array) -> tuple[Array, batch.BatchFit]:
        """Fit the resamples with their counts as weights, and return their positions too."""
        data: dict[str, Any] = self.data | {"weights": counts * self.data.get("weights", 1.0)}
        return np.arange(len(counts)), batch.glm(**data, **options)

    def _repeated(self, options: dict[str, Any], counts: Array) -> tuple[Array, batch.BatchFit]:
        """Fit them on repeated rows, since a robust scale is a median, which ignores weights."""
        drawn = np.arange(counts.size).repeat(counts.astype(np.intp).ravel())
        keys, rows = np.divmod(drawn, self.scheme.rows)
        data: dict[str, Any] = {
            name: values.take(rows, axis=0) for name, values in self.data.items()
        }
        fits = batch.robust(**data, by=keys, **options)
        return np.asarray(fits.keys), fits

    def solve(self, first: int, end: int) -> tuple[Array, Array]:
        """Return the coefficients of some resamples, and whether each can be trusted."""
        coef, trusted = np.empty((end - first, self.p)), np.zeros(end - first, bool)
        counts = self.scheme.draw(first, np.empty((end - first, self.scheme.rows)))
        try:
            with alerts.withheld():
                places, fits = self.fit(counts)
        except ValueError:  # All have failed, and their own refits will say why.
            return coef, trusted
        coef[places], trusted[places] = fits.coef, fits.ok
        return coef, trusted


def is_worthwhile(fit: Any, rows: Rows, n_rows: int) -> bool:
    """Return whether a fit suits a batch. That starts afresh, so a GLM must have one optimum."""
    if type(fit) is GeneralisedFit:
        suited = is_convex(fit._family) and not fit._bounds
    else:
        suited = type(fit) is RobustFit and fit._settings.method == "m"
    p = fit.coef.size
    return (
        suited and fit.converged and fit.rank == p > rows.intercept and n_rows * (p + 3) <= _SMALL
    )

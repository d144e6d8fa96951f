"""The result of `glm` with absorbed effects."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np

from ...data.columns import Array
from ...rows.base import Rows
from ...solvers.bounded import Box
from ...solvers.irls.family import FamilyLink
from ...solvers.irls.glm import GlmEstimate, GlmOptions
from ...solvers.refits import DEFICIENT, SEPARATED, UNCONVERGED, RefitError
from ...support.frozen import lazy
from ...support.saved import saved
from ..absorbed import AbsorbedFit
from .glm_fit import GeneralisedFit


def _means(
    family: FamilyLink, coef: Array, predictors: Callable[[Rows], Array], chunk: Rows
) -> Array:
    return family.means(predictors(chunk)[:, 0], coef)


def _residuals(means: Callable[[Rows], Array], chunk: Rows) -> Array:
    assert chunk.y is not None
    return chunk.y.vector() - means(chunk)


@saved("glm:absorbed")
class AbsorbedGeneralisedFit(AbsorbedFit, GeneralisedFit):
    """A generalised linear model with absorbed effects, and no correction for their bias.

    >>> import fastreg as fr
    >>> data = {"y": [1, 2, 3, 6, 0, 0], "x": [0, 1] * 3, "firm": list("aabbcc")}
    >>> fit = fr.glm("y ~ x | firm", data, "poisson")
    >>> fit.coef.round(4), fit.dropped["separated"]
    (array([0.6931]), 2)
    """

    @staticmethod
    def _maximise(
        family: FamilyLink,
        rows: Rows,
        options: GlmOptions,
        guess: Array | None = None,
        bounds: Box | None = None,
    ) -> GlmEstimate:
        from ...rows.absorbed.iterations import showing_iterations
        from ...solvers.irls.absorbed import maximise_with_effects

        if bounds:
            raise ValueError("glm cannot take bounds with absorbed effects; make those factors")
        with showing_iterations(rows.absorbed.panel.progress):
            return maximise_with_effects(family, rows, options)

    def _chunk_means(self) -> Callable[[Rows], Array]:
        coef = self._solution.coefficients(True)
        return partial(_means, self._family, coef, self._own_chunk("fitted"))

    @lazy
    def fitted(self) -> Array:
        """The fitted means. They are NaN at dropped rows."""
        return self._rows().gather(self._chunk_means())

    @lazy
    def resid(self) -> Array:
        """The response residuals, y − `fitted`."""
        return self._rows().gather(partial(_residuals, self._chunk_means()))

    def conf_int(self, level: float = 0.95, method: Literal["wald", "profile"] = "wald") -> Array:
        """Return Wald's lower and upper confidence limits, in a row for each coefficient."""
        if isinstance(method, str) and method == "profile":
            raise ValueError('method must be "wald" if effects are absorbed')
        return super().conf_int(level, method)

    @staticmethod
    def _refit(fit: Any, counts: Array) -> Array:
        from ...solvers.irls.absorbed import refit_with_effects

        family = fit._given_family if fit._free_theta else fit._family
        try:
            found = refit_with_effects(fit._rows(), counts, family, fit._settings)
        except ValueError:  # No rows are left, or they have one response.
            raise RefitError(DEFICIENT) from None
        if not found.outcome.converged:
            raise RefitError(SEPARATED if found.outcome.at_boundary else UNCONVERGED)
        return np.asarray(found.solution.coefficients(True))

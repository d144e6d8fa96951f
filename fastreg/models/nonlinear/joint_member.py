"""One curve of a joint fit."""

import math

import numpy as np

from ...data.columns import Array
from ...inference.influence.measures import Influence
from ...support.saved import saved
from ..fit import Pick
from .nonlinear_fit import NonlinearFit
from .parameters import LimitMethod


@saved("batch.nls:member", shared="_shared", rows="_n_obs", omit="_joint_objective _joint_squares")
class JointMember(NonlinearFit):
    """What `fits[i]` gives when `fr.batch.nls` has shared parameters.

    Its covariance, `df_resid` and `sigma` are the joint fit's, and its rows are its own. It has
    nothing that would need the other curves to be fitted again.
    """

    _shared: tuple[str, ...] = ()
    _n_obs: int = 0
    #: The objective and the squared residuals of all the curves, in the solution's scaled units.
    _joint_objective: float = 0.0
    _joint_squares: float = 0.0

    @property
    def n_obs(self) -> int:
        """The number of this curve's rows in the fit."""
        return self._n_obs

    @property
    def _mean_square(self) -> float:
        return self._joint_squares / (self.df_resid or math.nan)

    def influence(self) -> Influence:
        """Return each row's influence in the joint fit, on the parameters that this curve has."""
        found = super().influence()
        found._fit.own_rss = np.array([self._joint_objective])
        return found

    def conf_int(self, level: float = 0.95, method: LimitMethod = "wald") -> Array:
        """Return Wald's lower and upper confidence limits, in a row for each parameter."""
        if method == "profile":
            raise ValueError('method must be "wald" for a curve of a joint fit')
        return super().conf_int(level, method)

    def _measures(self, pick: Pick) -> list[str]:
        *lines, progress = super()._measures(pick)
        return [*lines, f"Shared with other curves: {', '.join(self._shared)}", progress]

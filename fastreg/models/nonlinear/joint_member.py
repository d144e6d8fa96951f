"""One curve of a joint fit."""

from typing import Any

from ...data.columns import Array
from ..fit import Pick
from .nonlinear_fit import LimitMethod, NonlinearFit


class JointMember(NonlinearFit):
    """What `fits[i]` gives when `fr.batch.nls` has shared parameters.

    Its covariance, `df_resid` and `sigma` are the joint fit's, and its rows are its own. It has
    nothing that would need the other curves to be fitted again.
    """

    _shared: tuple[str, ...] = ()
    #: In the solution's scaled units.
    _joint_mean_square: float = 0.0

    @property
    def _mean_square(self) -> float:
        return self._joint_mean_square

    @property
    def _influence(self) -> Any:  # type: ignore[override]
        raise ValueError("a joint fit has no influence measures, as each row moves every curve")

    def conf_int(self, level: float = 0.95, method: LimitMethod = "wald") -> Array:
        """Return Wald's lower and upper confidence limits, in a row for each parameter."""
        if method == "profile":
            raise ValueError('method must be "wald" for a curve of a joint fit')
        return super().conf_int(level, method)

    def _measures(self, pick: Pick) -> list[str]:
        *lines, progress = super()._measures(pick)
        return [*lines, f"Shared with other curves: {', '.join(self._shared)}", progress]

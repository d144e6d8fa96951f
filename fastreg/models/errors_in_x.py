"""What the results of `odr` and `tls` share."""

from ..data.columns import Array
from ..support.frozen import lazy
from .fit import Fit


class ErrorsInXFit(Fit):
    """A fit whose `resid` are at the fitted x, and so cannot come from the model at the given x."""

    @lazy
    def fitted(self) -> Array:
        """The model at the fitted x: y − `resid`."""
        y = self._unchanged_rows().y
        assert y is not None
        return y.vector().reshape(self.resid.shape) - self.resid

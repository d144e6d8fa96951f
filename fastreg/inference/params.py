"""A result's coefficients by name."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..support.frozen import ReadOnlyDict
from ..support.types import Measure


class NamedCoefficients:
    """The member `params`, for any result that has `names` and `coef`."""

    #: Whether this is one fit to one response, so that members have no leading axes.
    _flat: bool = False

    @property
    def params(self: Any) -> Mapping[str, Measure]:
        """The coefficients by name, in a read-only dict. A curve's fixed parameters are there too.

        The values are numbers or, for several responses or fits, arrays with their axes.

        >>> import fastreg as fr
        >>> round(fr.ols([1, 2, 3], [3, 5, 7]).params["x1"], 9)
        2.0
        """
        values = self.coef.ravel().tolist() if self._flat else list(np.moveaxis(self.coef, -1, 0))
        names, values = self._with_fixed(values)
        params = ReadOnlyDict(zip(names, values, strict=True))
        if len(params) < len(names):
            name, count = Counter(names).most_common(1)[0]
            raise ValueError(f"params needs distinct names, but {count} are {name!r}; use coef")
        return params

    @property
    def _labels(self: Any) -> tuple[str, ...]:
        """A label for each of one response's coefficients."""
        return self.names

    def _with_fixed(self, values: list[Any]) -> tuple[tuple[str, ...], list[Any]]:
        """Return the names and values of all the parameters, given those that were estimated."""
        return self._labels, values

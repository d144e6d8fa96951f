"""The caller's negative log-likelihood, as a function that a search can safely call anywhere."""

import math
from operator import le

import numpy as np

from ...data.columns import Array
from ...tape.model import Model


class LikelihoodObjective:
    """A function of the free parameters, which is infinite where undefined or out of bounds."""

    def __init__(self, model: Model, bounds: Array) -> None:
        self.model, self.bounds = model, bounds
        self._lower, self._upper = np.nan_to_num(bounds).tolist()  # which excludes infinity

    def __call__(self, point: Array) -> float:
        values = point.tolist()
        if not (all(map(le, self._lower, values)) and all(map(le, values, self._upper))):
            return math.inf
        try:
            value = self.evaluate(point)
        except (ArithmeticError, np.linalg.LinAlgError):
            return math.inf
        except ValueError as error:  # as `math.log` raises, where NumPy's gives NaN
            if not str(error).startswith(("math domain", "expected a ")):
                raise
            return math.inf
        return value if math.isfinite(value) else math.inf

    def evaluate(self, point: Array) -> float:
        """Return the function's value, and let any error of its own pass."""
        value = self.model.function(*self.model.arguments(point))
        if isinstance(value, float):
            return float(value)
        value = np.asarray(value)
        if value.dtype.kind not in "iuf" or value.size != 1:
            raise TypeError(
                "neg_loglik must return one real number, summed over the data, but gave shape "
                f"{value.shape} and dtype {value.dtype}"
            )
        if value.dtype.kind == "f" and value.itemsize < 8:
            raise TypeError(f"neg_loglik must work in float64, but gave {value.dtype}")
        return float(value.item())

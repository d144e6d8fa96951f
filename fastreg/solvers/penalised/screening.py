"""Choosing the working set of columns, and checking the optimality conditions of the others.

As in the strong rules (Tibshirani et al., 2012), a guess keeps most columns out of a fit, and a
pass over all of them then shows whether it was right. One pass checks a whole block of alphas.
"""

import numpy as np

from ...data.columns import Array
from .quadratic import L1, LOWER, UPPER

#: A column joins the working set if its score is expected to reach this share of its penalty.
_NEAR = 0.8
#: An alpha of 0 counts as this, so that any score is too large for it.
_TINY = 1e-300


class Screen:
    """The columns that some training sets may need. Scores have axes for sets and for alphas."""

    def __init__(self, penalty: Array, scores: Array, alpha: float) -> None:
        """Start from the scores of the unpenalised fit, for a first block that ends at `alpha`."""
        l1, lower, upper = (penalty[:, None, row] for row in (L1, LOWER, UPPER))
        self._inverse = np.divide(1, l1, out=np.zeros_like(l1), where=l1 > 0)
        self._always = ((l1 == 0) & (lower < upper)).any(axis=(0, 1))
        self._always[0] = True
        self._may_rise, self._may_fall = upper > 0, lower < 0
        self._is_bounded = not (self._may_rise & self._may_fall)[..., 1:].all()
        #: The share of its penalty that each column's score is expected to reach in the next block.
        self._urgency = self._thresholds(scores)[0] / max(alpha, _TINY)

    def _thresholds(self, scores: Array) -> Array:
        """Return, for each alpha's scores, the alpha below which each column would leave zero."""
        if self._is_bounded:
            scores = scores * np.where(scores > 0, self._may_rise, self._may_fall)
        thresholds = np.abs(scores)
        thresholds *= self._inverse
        return thresholds.max(axis=0) if len(thresholds) > 1 else thresholds[0]

    def choose(self, in_use: Array) -> Array:
        """Return whether each column is needed: as it is `in_use`, or among the most urgent."""
        needed = self._always | in_use
        near, most = np.flatnonzero((self._urgency > _NEAR) & ~needed), 100 + needed.sum() // 2
        if len(near) > most:
            near = near[np.argpartition(-self._urgency[near], most)[:most]]
        needed[near] = True
        return needed

    def check(self, scores: Array, working: Array, alphas: Array) -> int:
        """Return how many fits at the first `alphas` are optimal, and look ahead to the next."""
        thresholds, size = self._thresholds(scores), scores.shape[1]
        block = np.maximum(alphas[:size], _TINY)
        inside, thresholds[:, working] = thresholds[:, working], 0
        count = int(np.append(thresholds.max(axis=1) > block * (1 + 1e-11), True).argmax())
        thresholds[:, working] = inside
        end, ahead = max(alphas[: count + size][-1], _TINY), thresholds[-1]
        if size > 1:  # Between the kinks of a lasso, scores are linear in alpha.
            ahead = ahead + (ahead - thresholds[-2]) * ((block[-1] - end) / (block[-2] - block[-1]))
        self._urgency = np.fmax.reduce([ahead / end, *(thresholds[count:] / block[count:, None])])
        return count

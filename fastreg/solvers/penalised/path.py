"""Following the penalised fits of some training sets down a sequence of alphas.

Each block of alphas starts from an extrapolation of the last fits. With many columns, the fits use
a working set of those that are in or near the model, and one pass then checks the optimality
conditions of all the others for the whole block (Tibshirani et al., 2012).
"""

from collections.abc import Iterator

import numpy as np

from ...data.columns import Array
from ...support.errors import OneClassError
from .data import Deviance
from .newton import Fits, Newton
from .quadratic import L1, L2, LOWER, UPPER

#: With more columns than this, they are screened.
SCREENED = 200
#: Alphas in a block: for a quadratic on all the columns or on some, and for other deviances.
_WHOLE_BLOCK, _SCREENED_BLOCK, _NEWTON_BLOCK = 128, 12, 4
#: A column joins the working set if its score is expected to reach this share of its penalty.
_NEAR = 0.8


class Follower:
    """The path of the training sets that leave out the folds `left_out`.

    It starts at the fit of the unpenalised columns. `penalty` has the rows that `quadratic` names
    for each set, in the units of the deviance's sums.
    """

    def __init__(
        self, deviance: Deviance, left_out: Array, penalty: Array, intercept: bool, tolerance: float
    ) -> None:
        self.deviance, self.left_out, self.penalty = deviance, left_out, penalty
        self.tolerance, self.is_screened = tolerance, deviance.size > SCREENED
        self.converged, self._newton = True, self._solver(np.arange(1), 1e-10)
        self._movable = (penalty[:, LOWER] < penalty[:, UPPER]).any(axis=0)
        self._unpenalised = self._movable & ~penalty[:, [L1, L2]].any(axis=(0, 1))
        self._unpenalised[0] = True
        coef = np.zeros((len(left_out), deviance.size))
        if intercept and deviance.family != "gaussian":
            coef[:, 0] = self._first_intercepts()
        found = deviance.evaluate(self._newton.x, coef[:, :1].copy(), left_out, self._newton.x)
        #: Each set's latest fit, on all the columns.
        self.last, self._scale = Fits(coef, np.zeros_like(coef), *found[1:]), found.training
        self.last.scores[:, :1] = found.scores
        #: The latest alphas, each with its coefficients and scores.
        self._history: list[tuple[float, Array, Array]] = []
        self._fit_unpenalised()
        self.null_deviance = self._scale = self.last.training
        if self._unpenalised[1:].any():
            self._newton = self._solver(np.flatnonzero(self._unpenalised), 1e-10)
            self._fit_unpenalised()

    def _solver(self, columns: Array, tolerance: float) -> Newton:
        return Newton(self.deviance, self.left_out, self.penalty, columns, tolerance)

    def _first_intercepts(self) -> Array:
        """Return a first guess at each intercept, from its scores where every mean is 0 or 1."""
        x, sets, deviance = self._newton.x, len(self.left_out), self.deviance
        ends = np.repeat([-1e300, 1e300 * (deviance.family == "binomial")], sets)[:, None]
        scores = deviance.evaluate(x, ends, np.tile(self.left_out, 2), x).scores
        successes, others = np.abs(scores.reshape(2, sets))
        if deviance.family == "poisson":
            others = deviance.hessians(x, ends[sets:], self.left_out).ravel()
            if not np.all((others > 0) & (others < np.inf)):
                raise ValueError("exp(offset) is out of range: the offset of counts is a logarithm")
        if not (successes.all() and others.all()):
            raise OneClassError(
                f"y is {int(successes.all())} in every row outside one of the folds, so that "
                "training set has no finite fit; pass other folds, or folds=None"
            )
        return np.log(successes / others)

    def _fit_unpenalised(self) -> None:
        fits = self._solve(np.zeros(1), self.deviance.all)
        self._accept(fits, 0)

    def _solve(self, alphas: Array, targets: object) -> Fits:
        """Return the fits by set and alpha, with scores for any `targets` or the working set."""
        newton, sets = self._newton, len(self.left_out)
        columns = newton.columns
        last = Fits(self.last.coef[:, columns], self.last.scores[:, columns], *self.last[2:])
        guess = Fits(*self._extrapolate(alphas, columns, last), *last[2:])
        fits, is_evaluated = newton.solve(alphas, last, guess, self._scale)
        self.converged &= newton.converged
        if targets is not None or not is_evaluated:
            left_out = np.repeat(self.left_out, len(alphas))
            found = self.deviance.evaluate(newton.x, fits.coef, left_out, targets)  # type: ignore[arg-type]
            fits = Fits(fits.coef, fits.scores if targets is None else found.scores, *found[1:])
        return Fits(*(part.reshape(sets, len(alphas), *part.shape[1:]) for part in fits))

    def _extrapolate(self, alphas: Array, columns: Array, last: Fits) -> list[Array]:
        """Return coefficients and scores for each set and alpha, by a polynomial in alpha.

        The fits have kinks, but the error of a quadratic model along them is smooth.
        """
        known = self._history
        if len(known) > 1 and not self._newton.is_quadratic:
            nodes = np.array([alpha for alpha, _, _ in known])
            gaps = (alphas[:, None, None] - nodes) / (nodes[:, None] - nodes)
            weights = np.where(np.eye(len(nodes), dtype=bool), 1, gaps).prod(axis=2)
            if np.abs(weights).sum(axis=1).max() < 200:
                stacks = (np.array([fit[which][:, columns] for fit in known]) for which in (1, 2))
                guesses = (np.einsum("ah,hsj->saj", weights, stack) for stack in stacks)
                return [np.ascontiguousarray(guess).reshape(-1, len(columns)) for guess in guesses]
        return [np.repeat(part, len(alphas), axis=0) for part in last[:2]]

    def _accept(self, fits: Fits, place: int) -> None:
        """Make one of a block's fits the latest."""
        coef = np.zeros_like(self.last.coef)
        coef[:, self._newton.columns] = fits.coef[:, place]
        self.last = Fits(coef, *(part[:, place] for part in fits[1:]))

    def _pressures(self, scores: Array) -> Array:
        """Return the alpha below which each column would leave zero, given sets' rows of scores."""
        penalty = self.penalty[:, :, None]
        if self._is_bounded:
            scores = scores * np.where(scores > 0, penalty[:, UPPER] > 0, penalty[:, LOWER] < 0)
        pressures = np.abs(scores) * self._inverse_weights
        return pressures.max(axis=0) if len(pressures) > 1 else pressures[0]

    def _choose_columns(self, urgency: Array, may_drop: bool) -> None:
        """Start a solver on the columns in the model, and the most urgent of the others."""
        old = self._newton.columns
        needed = self._always | self.last.coef.any(axis=0)
        needed[old] |= not may_drop
        urgency[needed] = 0
        near, most = np.flatnonzero(urgency > _NEAR), 100 + np.count_nonzero(needed) // 2
        if len(near) > most:
            near = near[np.argpartition(-urgency[near], most)[:most]]
        needed[near] = True
        kept = np.flatnonzero(needed[old])
        needed[old] = False
        if needed.any() or len(kept) < len(old) or self._newton.tolerance != self.tolerance:
            other = self._newton
            self._newton = self._solver(
                np.append(old[kept], np.flatnonzero(needed)), self.tolerance
            )
            self._newton.inherit(other, kept)

    def follow(self, alphas: Array) -> Iterator[tuple[Array, Fits]]:
        """Yield the working columns and the fits of runs of the alphas, which must fall."""
        l1, done = self.penalty[:, L1], 0
        self._always = self._unpenalised | self._movable & ~l1.all(axis=0, where=self._can_move())
        self._is_bounded = np.isfinite(self.penalty[:, [LOWER, UPPER], 1:]).any()
        self._inverse_weights = np.divide(1, l1, out=np.zeros_like(l1), where=l1 > 0)[:, None]
        if not self.is_screened:
            self._newton = self._solver(np.arange(self.deviance.size), self.tolerance)
        outlook, count = self._pressures(self.last.scores[:, None]), 1
        while done < len(alphas):
            size = _SCREENED_BLOCK if self.is_screened else _WHOLE_BLOCK
            size = (
                1
                if self._newton.is_iterative
                else size
                if self._newton.is_quadratic
                else _NEWTON_BLOCK
            )
            block = alphas[done : done + size]
            if self.is_screened:
                self._choose_columns(outlook.max(axis=0) / (block[-1] or 1e-300), count > 0)
            fits, count = (
                self._solve(block, self.deviance.all if self.is_screened else None),
                len(block),
            )
            if self.is_screened:
                count, outlook = self._check(fits, block, alphas[done + 1 :][: 2 * size])
            for place in range(max(count - 3, 0), count):
                self._accept(fits, place)
                self._history = [*self._history[-2:], (block[place], *self.last[:2])]
            done += count
            yield self._newton.columns, Fits(*(part[:, :count] for part in fits))

    def _can_move(self) -> Array:
        return self.penalty[:, LOWER] < self.penalty[:, UPPER]

    def _check(self, fits: Fits, block: Array, later: Array) -> tuple[int, Array]:
        """Return how many of a block's fits are optimal, and the pressures to expect after them.

        Each row of those is scaled as if it were at the last alpha of the next block.
        """
        pressures, columns = self._pressures(fits.scores), self._newton.columns
        inside, pressures[:, columns] = pressures[:, columns], 0
        failed = pressures.max(axis=1) > block * (1 + 1e-11)
        count, pressures[:, columns] = int(np.append(failed, True).argmax()), inside
        end = np.append(block[0], later)[: count + len(block)][-1]
        ahead = pressures[-1]
        if len(block) > 1 and block[-2] > block[-1]:
            ahead = ahead + (ahead - pressures[-2]) * ((block[-1] - end) / (block[-2] - block[-1]))
        rest = pressures[count:] * ((end or 1e-300) / np.maximum(block[count:], 1e-300))[:, None]
        return count, np.vstack([rest, ahead])

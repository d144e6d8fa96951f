"""Following the penalised fits of some training sets down a sequence of alphas.

Each block of alphas starts from an extrapolation of the last fits. With many columns, the fits use
a working set of those that are in or near the model.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...data.columns import Array
from ...support.errors import OneClassError
from .newton import Iterates, Newton
from .quadratic import L1, L2, LOWER, UPPER
from .screening import Screen

#: With more columns than this, they are screened.
SCREENED = 200
#: Alphas in a block: for a quadratic on all the columns or on some, and for other deviances.
_WHOLE_BLOCK, _SCREENED_BLOCK, _NEWTON_BLOCK = 128, 12, 4
#: A block's alphas times the cube of its columns is about this at most, so that Ctrl-C is heard.
_BLOCK_WORK = 5e10
#: The fits from which the next are extrapolated.
_HISTORY = 3
#: The last step of the fit of the unpenalised columns, whose scores decide the alphas.
_START_TOLERANCE = 1e-10


class PathFollower:
    """The path of the training sets that leave out the folds `left_out`.

    `deviance` is a `ColumnDeviance` or a `TileDeviance`. The path starts at the fit of the
    unpenalised columns. `penalty` has the rows that `quadratic` names for each set,
    in the units of the deviance's sums.
    """

    def __init__(
        self, deviance: Any, left_out: Array, penalty: Array, intercept: bool, tolerance: float
    ) -> None:
        self.deviance, self.left_out, self.penalty = deviance, left_out, penalty
        self._tolerance, self._path_tolerance = _START_TOLERANCE, tolerance
        self.is_screened, self.converged = deviance.size > SCREENED, True
        self._newton = self._solver(np.arange(1))
        coef = np.zeros((len(left_out), deviance.size))
        if intercept and deviance.family != "gaussian":
            coef[:, 0] = self._first_intercepts()
        found = deviance.evaluate(self._newton.x, coef[:, :1].copy(), left_out, self._newton.x)
        #: Each set's latest fit, on all the columns.
        self.last, self._scale = Iterates(coef, np.zeros(coef.shape), *found[1:]), found.training
        self.last.scores[:, :1] = found.scores
        #: The latest alphas, each with its coefficients and scores.
        self._history: list[tuple[Any, ...]] = []
        self._fit_unpenalised()
        self.null_deviance = self._scale = self.last.training
        free = (penalty[:, LOWER] < penalty[:, UPPER]) & (penalty[:, L1] + penalty[:, L2] == 0)
        if len(others := 1 + free[:, 1:].any(axis=0).nonzero()[0]):
            self._newton = self._solver(np.append(0, others))
            self._fit_unpenalised()

    def _solver(self, columns: Array) -> Newton:
        return Newton(self.deviance, self.left_out, self.penalty, columns)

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
        self._accept(self._solve(np.zeros(1), True), 0)

    def _solve(self, alphas: Array, all_scores: bool) -> Iterates:
        """Return the fits by set and alpha, with the scores of the working set or of all."""
        newton, sets = self._newton, len(self.left_out)
        columns = newton.columns
        last = Iterates(
            self.last.coef.take(columns, 1), self.last.scores.take(columns, 1), *self.last[2:]
        )
        coef, scores = self._extrapolate(alphas, columns, last)
        guess = Iterates(coef, scores, *last[2:])
        fits, is_evaluated = newton.solve(alphas, last, guess, self._scale, self._tolerance)
        self.converged &= newton.converged
        if all_scores or not is_evaluated:
            left_out = self.left_out.repeat(len(alphas))
            targets = self.deviance.all if all_scores else None
            found = self.deviance.evaluate(newton.x, fits.coef, left_out, targets)
            fits = Iterates(fits.coef, found.scores if all_scores else fits.scores, *found[1:])
        return Iterates(*(part.reshape(sets, len(alphas), *part.shape[1:]) for part in fits))

    def _extrapolate(self, alphas: Array, columns: Array, last: Iterates) -> list[Array]:
        """Return coefficients and scores for each set and alpha, by a polynomial in alpha.

        The fits have kinks, but the error of a quadratic model along them is smooth. An exact
        solver of an exact model needs no guess.
        """
        known = self._history
        if len(known) > 1 and (self._newton.is_iterative or not self._newton.is_quadratic):
            nodes = np.array([alpha for alpha, _, _ in known])
            gaps = (alphas[:, None, None] - nodes) / (nodes[:, None] - nodes)
            weights = np.where(np.eye(len(nodes), dtype=bool), 1, gaps).prod(axis=2)
            if np.abs(weights).sum(axis=1).max() < 200:
                stacks = (np.array([fit[which][:, columns] for fit in known]) for which in (1, 2))
                guesses = (np.einsum("ah,hsj->saj", weights, stack) for stack in stacks)
                return [np.ascontiguousarray(guess).reshape(-1, len(columns)) for guess in guesses]
        return [part.repeat(len(alphas), axis=0) for part in last[:2]]

    def _accept(self, fits: Iterates, place: int) -> None:
        """Make one of a block's fits the latest."""
        coef = np.zeros(self.last.coef.shape)
        coef[:, self._newton.columns] = fits.coef[:, place]
        self.last = Iterates(coef, *(part[:, place] for part in fits[1:]))

    def _work_on(self, needed: Array) -> None:
        """Change the working set. The columns that stay come first, and keep their Hessian."""
        old, new = self._newton, needed.copy()
        kept, new[old.columns] = np.flatnonzero(needed[old.columns]), False
        if new.any() or len(kept) < len(old.columns):
            self._newton = self._solver(np.append(old.columns[kept], np.flatnonzero(new)))
            self._newton.inherit(old, kept)

    def _block_size(self) -> int:
        if self._newton.is_iterative:
            return 1
        if not self._newton.is_quadratic:
            return _NEWTON_BLOCK
        most = 1 + int(_BLOCK_WORK / len(self._newton.columns) ** 3)
        return min(_SCREENED_BLOCK if self.is_screened else _WHOLE_BLOCK, most)

    def follow(self, alphas: Array) -> Iterator[tuple[Array, Iterates]]:
        """Yield the working columns and the fits of runs of the alphas, which must fall."""
        self._tolerance, count, screen = self._path_tolerance, 1, None
        if self.is_screened:
            screen = Screen(
                self.penalty, self.last.scores[:, None], alphas[: self._block_size()][-1]
            )
        else:
            self._newton = self._solver(np.arange(self.deviance.size))
        while len(alphas):
            if screen:
                in_use: Any = self.last.coef.any(axis=0)
                if not count:  # Until a fit succeeds, the set only grows.
                    in_use[self._newton.columns] = True
                self._work_on(screen.choose(in_use))
            block, columns = alphas[: self._block_size()], self._newton.columns
            fits = self._solve(block, self.is_screened)
            count = screen.check(fits.scores, columns, alphas) if screen else len(block)
            for place in range(max(count - _HISTORY, 0), count):
                self._accept(fits, place)
                self._history = [*self._history, (block[place], *self.last[:2])][-_HISTORY:]
            alphas = alphas[count:]
            yield columns, Iterates(*(part[:, :count] for part in fits))

"""Penalised fits to some training sets, on a working set of columns, a few alphas at a time.

The method is proximal Newton (Lee, Sun and Saunders, 2014): each step goes to the exact minimum of
the penalty plus a quadratic model of the deviance. Only the scores need every row at each step. A
Hessian serves many steps and alphas, until it slows their convergence.
"""

from typing import Any, NamedTuple

import numpy as np

from ...data.columns import Array
from .quadratic import L1, L2, UNIT, Direct, Iterative

#: Steps before a fit is given up.
_MOST_STEPS = 300
#: A Hessian is renewed if a step is more than this share of the last, or if the coefficients have
#: moved by this many standard deviations since it was taken.
_SLOW, _DRIFT = 0.1, 0.2
#: The rows for each column from which one training set's Hessian is tried for all.
_VERY_TALL = 500


class Iterates(NamedTuple):
    """Coefficients with their `Evaluation`. All have the same leading axes."""

    coef: Array
    scores: Array
    training: Array
    held_out: Array


class Newton:
    """The fits to training sets that leave out the folds `left_out`, on some `columns`."""

    def __init__(self, deviance: Any, left_out: Array, penalty: Array, columns: Array) -> None:
        self.deviance, self.left_out, self.columns = deviance, left_out, columns
        self.x, self.penalty = deviance.select(columns), penalty.take(columns, 2)
        self.is_iterative = deviance.is_iterative(self.x)
        kind = Iterative if self.is_iterative else Direct
        self.model = kind(deviance, self.x, self.penalty, left_out)
        self.is_quadratic = deviance.family == "gaussian"
        #: Where each set's Hessian was taken, or NaN if it has none yet.
        self.centres = np.full((len(left_out), len(columns)), np.nan)
        self.converged = True
        #: In very tall rows the sets' Hessians hardly differ, unless a column is nearly always 0.
        self._shares_hessians = deviance.tall_rows > _VERY_TALL * len(columns)

    def inherit(self, other: "Newton", kept: Array) -> None:
        """Reuse what can be of a solver whose `kept` columns are the first here."""
        if self.is_quadratic and isinstance(self.model, Direct) and isinstance(other.model, Direct):
            self.model.extend(other.model, kept)
            self.centres[:] = 0

    def _renew(self, sets: Array, coef: Array) -> None:
        if len(sets):
            self.model.renew(sets, coef, self._shares_hessians)
            self.centres[sets] = coef

    def solve(
        self, alphas: Array, last: Iterates, guess: Iterates, scale: Array, tolerance: float
    ) -> tuple[Iterates, bool]:
        """Return the fit of each set at each alpha, in that order, and whether it was evaluated.

        `last` is each set's latest fit. `guess` has coefficients and scores near those of each new
        one. `scale` is the size of each set's deviance, by which rounding is judged.
        `tolerance` is the most that the last step may change a standardised coefficient.
        """
        count, every = len(alphas), np.arange(len(self.left_out))
        sets, alphas = np.repeat(every, count), np.tile(alphas, len(every))
        base = Iterates(*(part[sets] for part in last))
        if np.isnan(self.centres[0, 0]):
            self._renew(every, last.coef)
        trial, scores = base.coef.copy(), guess.scores
        is_solved = self.model.minimise(sets, alphas, guess.coef, scores, trial, True)
        if self.is_quadratic and self.model.is_accurate and is_solved:
            return base._replace(coef=trial, scores=scores), False
        self._iterate(sets, alphas, base, trial, scale[sets], tolerance)
        return base, True

    def _objective(self, sets: Array, alphas: Array, coef: Array, deviance: Array) -> Array:
        sizes = np.abs(coef)
        terms = self.penalty[sets, L1] + self.penalty[sets, L2] * sizes / 2
        return deviance / 2 + alphas * np.einsum("ij,ij->i", terms, sizes)

    def _iterate(
        self,
        sets: Array,
        alphas: Array,
        base: Iterates,
        trial: Array,
        scale: Array,
        tolerance: float,
    ) -> None:
        """Take Newton steps from the better of `trial` and `base`, and leave the minima in that.

        A step that raises the objective is cut to a quarter. A fit is finished when its step is
        short and much shorter than the last, or when it has stalled at the level of rounding.
        """
        best, live = self._objective(sets, alphas, base.coef, base.training), np.arange(len(sets))
        shares, previous = np.ones(len(sets)), np.full(len(sets), np.inf)
        for turn in range(_MOST_STEPS):
            own, units = sets[live], self.penalty[sets[live], UNIT]
            found = self.deviance.evaluate(self.x, trial, self.left_out[own], self.x)
            objective = self._objective(own, alphas[live], trial, found.training)
            fell = objective <= best[live] + 1e-12 * scale[live]
            for part, values in zip((*base, best), (trial, *found, objective), strict=True):
                part[live[fell]] = values[fell]
            shares, about = np.where(fell | (turn == 0), 1.0, shares / 4), base.coef[live]
            if not (turn or self.is_quadratic):
                drift = np.linalg.norm((about - self.centres[own]) * units, axis=1)
                is_stale = drift > _DRIFT / (1 + self._shares_hessians)
                self._renew_among(own, about, is_stale, np.ones_like(is_stale))

            target, scores, is_solved = self._step(own, alphas[live], about, base.scores[live])
            sizes = np.abs((target - about) * units).max(axis=1)
            ratios = sizes / previous
            gain = np.einsum("ij,ij->i", target - about, base.scores[live] - scores)
            done = fell & (sizes * np.maximum(ratios / _SLOW, 1) <= tolerance)
            done |= (gain <= 1e-18 * scale[live]) & (ratios > _SLOW) | (sizes <= 1e-4 * tolerance)
            slow = (~fell | (ratios > _SLOW)) & ~done & (about != self.centres[own]).any(axis=1)
            if done.any():
                self.converged &= is_solved
                self._finish(base, live[done], target[done], scores[done])
                if done.all():
                    return
            if slow.any() and not self.is_quadratic:
                self._shares_hessians &= bool(ratios[slow].max() < 3 * _SLOW)
                self._renew_among(own, about, slow, slow)
                target = self._step(own, alphas[live], about, base.scores[live])[0]
                sizes = np.abs((target - about) * units).max(axis=1)

            if not self.is_quadratic:  # Where the means are saturated, a step has no meaning.
                shares = np.minimum(shares, (5 + np.abs(about * units).max(axis=1)) / sizes)
            trial = np.where(
                shares[:, None] < 1, about + shares[:, None] * (target - about), target
            )
            live, trial, shares, previous = (part[~done] for part in (live, trial, shares, sizes))
        self.converged = False

    def _renew_among(self, sets: Array, coef: Array, stale: Array, suited: Array) -> None:
        """Renew the Hessian of each set that has a `stale` fit, at one of its `suited` fits."""
        wanted, places = np.unique(sets[stale]), np.flatnonzero(suited)
        first, end = (np.searchsorted(sets[places], wanted, side) for side in ("left", "right"))
        self._renew(wanted, coef[places[(first + 2 * end) // 3]])

    def _step(self, sets: Array, alphas: Array, about: Array, scores: Array) -> tuple[Any, ...]:
        target = about.copy()
        return target, scores, self.model.minimise(sets, alphas, about, scores, target, False)

    def _finish(self, base: Iterates, done: Array, coef: Array, scores: Array) -> None:
        """Take a last step that is too short to need a pass, and correct the deviances for it."""
        fall = np.einsum("ij,ij->i", coef - base.coef[done], base.scores[done] + scores)
        training = base.training[done]
        share = np.divide(fall, training, out=np.zeros_like(fall), where=np.abs(fall) < training)
        base.training[done] *= 1 - share
        base.held_out[done] *= 1 - share * (not self.is_quadratic)
        base.coef[done], base.scores[done] = coef, scores

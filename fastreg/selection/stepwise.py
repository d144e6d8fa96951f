"""Stepwise selection."""

import math
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np

from ..data.columns import Array
from ..models.arguments import check_choice, to_number
from ..models.gaps import warn_of_aliasing
from ..results.frozen import quiet
from .chosen import as_chosen
from .scope import submodels_of, supports
from .submodels import Score, Submodels, Terms, significance

#: Criteria that differ by less than this are tied.
_TIE = 1e-7


class Move(NamedTuple):
    """One term, added or dropped, and the score that follows."""

    term: int
    adds: bool
    score: Score


def step(
    fit: Any,
    *,
    direction: Literal["both", "backward", "forward"] = "both",
    criterion: Literal["aic", "bic", "f"] = "aic",
    keep: str | Iterable[str] = (),
    p_enter: float = 0.05,
    p_remove: float = 0.1,
) -> Any:
    """Choose among the terms of an `ols` or `glm` fit, one whole term at a time.

    Parameters
    ----------
    direction : "both", "backward" or "forward"
        The first two start from `fit`, and "forward" from the intercept and `keep`.
    criterion : "aic", "bic" or "f"
        "f" drops the term with the largest p-value above `p_remove`, or else adds that with the
        smallest below `p_enter`. Its test is χ² where the dispersion is known.
    keep : names of terms
        They are in every model.

    An interaction is in a model only with its margins. Every model has the rows of `fit`. The
    result is a fit of the same kind, with the table `path` and `plot_path()`.

    >>> import fastreg as fr
    >>> data = {"y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8], "x": range(6), "z": [1, 1, 0, 0, 1, 0]}
    >>> chosen = fr.step(fr.ols("y ~ x + z", data))
    >>> chosen.formula, list(chosen.path["action"])
    ('y ~ x', ['start', 'drop'])
    """
    models = submodels_of(fit, free_theta=True)
    check_choice("direction", direction, ("both", "backward", "forward"))
    check_choice("criterion", criterion, ("aic", "bic", "f"))
    p_enter = to_number("p_enter", p_enter, "between 0 and 1", lambda x: 0 < x < 1)
    p_remove = to_number("p_remove", p_remove, "between 0 and 1", lambda x: 0 < x < 1)
    if direction == "both" and p_enter > p_remove:
        raise ValueError(f"p_enter ({p_enter}) must not be more than p_remove ({p_remove})")
    if criterion != "f" and np.isnan(fit.aic).any():
        raise ValueError(f'the {fit.family} family has no likelihood; use criterion="f"')
    if direction != "forward" and not (fit.df_resid or models.known_dispersion):
        raise ValueError('fit has no residual degrees of freedom; use direction="forward"')
    fit._rows()

    search = Search(models, direction, _to_terms(fit, keep))
    penalty = math.log(fit.n_obs) if criterion == "bic" else 2.0
    while moves := search.moves():
        if criterion == "f":
            move = search.by_test(moves, p_enter, p_remove)
        else:
            move = search.by_criterion(moves, penalty)
        if move is None:
            break
        search.take(move)
    if search.is_empty(search.terms):
        raise ValueError("no term can be added, and fit has no intercept, so no model is left")
    path, result = search.path(), models.refit(search.terms)
    warn_of_aliasing(result, result._rows())
    return as_chosen(result, fit, sorted(search.terms), path, criterion)


def _to_terms(fit: Any, keep: Any) -> set[int]:
    if not isinstance(keep, Iterable):
        raise TypeError(f"keep must hold the names of terms, not {keep!r}")
    names, wanted = [term.name for term in fit.terms], [keep] if isinstance(keep, str) else [*keep]
    if unknown := [name for name in wanted if name not in names]:
        listed = ", ".join(names[:20]) + ", ..." * (len(names) > 20)
        raise ValueError(f"keep names {unknown[0]!r}, but the terms are {listed}")
    return {names.index(name) for name in wanted}


class Search:
    """The model so far, and the way to it."""

    def __init__(self, models: Submodels, direction: str, keep: set[int]) -> None:
        self.models, self.direction, self.needs = models, direction, supports(models.fit)
        while more := set[int]().union(*(self.needs[i] for i in keep)) - keep:
            keep = keep | more
        self.keep = keep
        self.terms: Terms = frozenset(keep) if direction == "forward" else models.everything
        self.start = self.score = models.score(self.terms)
        self.taken: list[Move] = []
        self.seen = {self.terms}

    def is_empty(self, terms: Terms) -> bool:
        return not (terms or self.models.fit._solution.layout.intercept)

    def moves(self) -> list[Move]:
        """To models not yet visited, so that no search can go round in a circle."""
        models, terms, changes = self.models, self.terms, list[int]()
        if self.direction != "forward":
            changes += sorted(terms.difference(self.keep, *(self.needs[i] for i in terms)))
        if self.direction != "backward":
            changes += [i for i in sorted(models.everything - terms) if self.needs[i] <= terms]
        most = models.fit.n_obs - (not models.known_dispersion)
        return [
            Move(i, i not in terms, score)
            for i, score in zip(changes, models.neighbours(terms, changes), strict=True)
            if score.rank <= most and (i in terms or score.rank > self.score.rank)
            if not self.is_empty(after := terms ^ {i}) and after not in self.seen
        ]

    def _redundant(self, moves: list[Move]) -> Move | None:
        """The last term that adds nothing to the others. As in R, such terms go first."""
        return next((m for m in reversed(moves) if m.score.rank == self.score.rank), None)

    def by_criterion(self, moves: list[Move], penalty: float) -> Move | None:
        if redundant := self._redundant(moves):
            return redundant
        values = [self.models.criterion(move.score, penalty) for move in moves]
        least = min(values)
        best = next(m for m, value in zip(moves, values, strict=True) if value <= least + _TIE)
        now = self.models.criterion(self.score, penalty)
        perfect = least == -math.inf and not best.adds  # and it stays so with one term fewer
        return best if least < now - _TIE or perfect or self.is_empty(self.terms) else None

    def by_test(self, moves: list[Move], p_enter: float, p_remove: float) -> Move | None:
        if redundant := self._redundant(moves):
            return redundant
        # Where p-values underflow to a tie, the statistic decides.
        tests = {move: self._test(self.score, move.score) for move in moves}
        ranked = sorted(moves, key=lambda move: (tests[move][1], -tests[move][0]))
        drops = [move for move in ranked if not move.adds and tests[move][1] > p_remove]
        adds = [move for move in ranked if move.adds]
        if drops:
            return drops[-1]
        if adds and (tests[adds[0]][1] < p_enter or self.is_empty(self.terms)):
            return adds[0]
        return None

    def _test(self, one: Score, other: Score) -> tuple[float, float]:
        """Against the mean deviance of the larger model, as in R's `add1` and `drop1`."""
        models = self.models
        small, large = (one, other) if one.rank < other.rank else (other, one)
        df, change = large.rank - small.rank, small.excess - large.excess
        if df and change <= 0:
            return 0.0, 1.0
        df_resid = math.inf if models.known_dispersion else models.fit.n_obs - large.rank
        dispersion = 1.0 if models.known_dispersion else large.deviance / df_resid
        with quiet():
            statistic, p_value = significance(change, df, dispersion, df_resid)
        return float(statistic), float(p_value)

    def take(self, move: Move) -> None:
        self.terms, self.score = self.terms ^ {move.term}, move.score
        self.taken.append(move)
        self.seen.add(self.terms)

    def path(self) -> dict[str, Array]:
        models, fit = self.models, self.models.fit
        scores = [self.start, *(move.score for move in self.taken)]
        ranks = np.array([score.rank for score in scores])
        tests = np.array([(math.nan, math.nan), *map(self._test, scores, scores[1:])])
        return {
            "action": np.array(["start", *("add" if m.adds else "drop" for m in self.taken)]),
            "term": np.array(["", *(fit.terms[move.term].name for move in self.taken)]),
            "df": np.abs(np.diff(ranks, prepend=ranks[0])),
            "statistic": tests[:, 0],
            "p_value": tests[:, 1],
            "df_resid": fit.n_obs - ranks,
            models.remainder: np.array([models.unscaled(score.deviance) for score in scores]),
            "aic": np.array([models.criterion(score, 2) for score in scores]),
            "bic": np.array([models.criterion(score, math.log(fit.n_obs)) for score in scores]),
        }

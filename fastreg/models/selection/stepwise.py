"""Stepwise selection of terms, by F tests (Efroymson, 1960) or by an information criterion."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, TypedDict, Unpack, overload

import numpy as np

from ...data.columns import Array
from ...inference.hypotheses import find_term
from ...support.checks import check_choice, to_keys, to_number
from ...support.frozen import quiet
from ...support.words import first_few
from ..generalised.glm_fit import GeneralisedFit
from ..linear.linear_fit import LinearFit
from ..warnings import warn_of_aliasing
from .chosen import ChosenGeneralisedFit, ChosenLinearFit, as_chosen
from .scope import submodels_of, supports
from .submodels import ModelScore, ModelScores, Submodels, Terms, significance

#: Criteria that differ by less than this are tied.
_TIE = 1e-7


class TermChange(NamedTuple):
    """One term, added or dropped, and the score that follows."""

    term: int
    adds: bool
    score: ModelScore


class Moves(NamedTuple):
    """The members of `TermChange` for several moves."""

    terms: Array
    adds: Array
    scores: ModelScores

    def pick(self, i: Any) -> TermChange:
        return TermChange(self.terms.item(i), self.adds.item(i), self.scores.pick(i))


class _Options(TypedDict, total=False):
    """The keywords of `step`."""

    direction: Literal["both", "backward", "forward"]
    criterion: Literal["aic", "bic", "f"]
    keep: str | Iterable[str]
    p_enter: float
    p_remove: float


@overload
def step(fit: LinearFit, **options: Unpack[_Options]) -> ChosenLinearFit: ...


@overload
def step(fit: GeneralisedFit, **options: Unpack[_Options]) -> ChosenGeneralisedFit: ...


def step(
    fit: LinearFit | GeneralisedFit,
    *,
    direction: Literal["both", "backward", "forward"] = "both",
    criterion: Literal["aic", "bic", "f"] = "aic",
    keep: str | Iterable[str] = (),
    p_enter: float = 0.05,
    p_remove: float = 0.1,
) -> ChosenLinearFit | ChosenGeneralisedFit:
    """Choose among the terms of an `ols` or `glm` fit, one whole term at a time.

    Parameters
    ----------
    direction : "both", "backward" or "forward"
        The first two start from `fit`, and "forward" from the intercept and `keep`.
    criterion : "aic", "bic" or "f"
        "f" drops the term with the largest p-value above `p_remove`, or else adds that with the
        smallest below `p_enter`. Its test is that of `drop1` in the larger model.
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
    if criterion != "f" and isinstance(fit, GeneralisedFit) and math.isnan(fit.aic):
        given = " when power is given" if fit.family == "tweedie" else ""
        raise ValueError(f'the {fit.family} family has no likelihood{given}; use criterion="f"')
    if direction != "forward" and not (fit.df_resid or models.known_dispersion):
        raise ValueError('fit has no residual degrees of freedom; use direction="forward"')
    fit._rows()

    search = StepwiseSearch(models, direction, _to_terms(fit, keep))
    penalty = math.log(fit.n_obs) if criterion == "bic" else 2.0
    while moves := search.moves(None if criterion == "f" else penalty):
        if (redundant := moves.scores.rank == search.score.rank).any():
            # As in R, terms that add nothing to the others go first, from the last.
            move: TermChange | None = moves.pick(redundant.nonzero()[0][-1])
        elif criterion == "f":
            move = search.by_test(moves, p_enter, p_remove)
        else:
            move = search.by_criterion(moves, penalty)
        if move is None:
            break
        search.take(move)
    if search.is_empty(search.terms):
        raise ValueError("no term can be added, and fit has no intercept, so no model is left")
    path, result = search.path(), models.refit(search.terms)
    warn_of_aliasing(result)
    return as_chosen(result, fit, sorted(search.terms), path, criterion)


def _to_terms(fit: Any, keep: Any) -> set[int]:
    """Return the positions of the terms that `keep` names."""
    if not isinstance(keep, Iterable):
        raise TypeError(f"keep must hold the names of terms, not {keep!r}")
    names, kept = [term.name for term in fit.terms], set()
    for name in to_keys("keep", keep):
        if not (term := find_term(name, fit.terms)):
            listed = first_few(names)
            raise ValueError(f"keep names {name!r}, but the terms are {listed}")
        kept.add(fit.terms.index(term))
    return kept


class StepwiseSearch:
    """The current model of a stepwise search, and the steps that led to it."""

    def __init__(self, models: Submodels, direction: str, keep: set[int]) -> None:
        self.models, self.direction, self.needs = models, direction, supports(models.fit)
        while more := set[int]().union(*(self.needs[i] for i in keep)) - keep:
            keep = keep | more
        self.keep, self.dependent = keep, {i for i, needs in enumerate(self.needs) if needs}
        self.terms: Terms = frozenset(keep) if direction == "forward" else models.everything
        self.start = self.score = models.score(self.terms)
        self.taken: list[TermChange] = []
        self.visited = [self.terms]
        #: The models visited, by their number of terms.
        self.seen = defaultdict[int, list[Terms]](list, {len(self.terms): [self.terms]})

    def is_empty(self, terms: Terms) -> bool:
        """Return whether these terms make a model with no columns at all."""
        return not (terms or self.models.fit._solution.has_constant)

    def moves(self, penalty: float | None) -> Moves | None:
        """Return the moves to models not yet visited, so that no search can go in a circle.

        With the `penalty` of a criterion, moves that cannot be the best may be left out.
        """
        models, terms, drops, adds = self.models, self.terms, list[int](), list[int]()
        near = (other ^ terms for other in self.seen[len(terms) - 1] + self.seen[len(terms) + 1])
        barred = set[int]().union(*(change for change in near if len(change) == 1))
        if self.direction != "forward" and (len(terms) > 1 or not self.is_empty(frozenset())):
            needed = (self.needs[i] for i in self.dependent & terms)
            drops = sorted(terms.difference(barred, self.keep, *needed))
        if self.direction != "backward":
            unready = (i for i in self.dependent if not self.needs[i] <= terms)
            adds = sorted(models.everything.difference(terms, barred, unready))
        if penalty and (found := models.contenders(terms, drops + adds, penalty)) != drops + adds:
            drops, adds = [i for i in found if i in terms], [i for i in found if i not in terms]
        if not (drops or adds):
            return None
        changes, adding = np.array(drops + adds), np.arange(-len(drops), len(adds)) >= 0
        scores = models.neighbours(terms, changes, adding)
        most = models.fit.n_obs - (not models.known_dispersion)
        allowed = (scores.rank <= most) & (~adding | (scores.rank > self.score.rank))
        if allowed.all():
            return Moves(changes, adding, scores)
        scores = ModelScores(*(member[allowed] for member in scores))
        return Moves(changes[allowed], adding[allowed], scores) if allowed.any() else None

    def by_criterion(self, moves: Moves, penalty: float) -> TermChange | None:
        """Return the move that lowers the criterion most, or None if none does."""
        values = self.models.criterion(moves.scores, penalty)
        least = np.fmin.reduce(values)
        best = moves.pick((values <= least + _TIE).argmax())
        now = self.models.criterion(self.score, penalty)
        perfect = least == -math.inf and not best.adds  # and it stays so with one term fewer
        return best if least < now - _TIE or perfect or self.is_empty(self.terms) else None

    def by_test(self, moves: Moves, p_enter: float, p_remove: float) -> TermChange | None:
        """Return the least significant term to drop, or else the most significant to add."""
        _, statistics, p_values = self._test(self.score, moves, [self.terms] * len(moves.adds))
        # Where p-values underflow to a tie, the statistic decides.
        ranked = np.lexsort((-statistics, p_values))
        drops = ranked[(~moves.adds & (p_values > p_remove))[ranked]]
        adds = ranked[moves.adds[ranked]]
        if len(drops):
            return moves.pick(drops[-1])
        if len(adds) and (p_values[adds[0]] < p_enter or self.is_empty(self.terms)):
            return moves.pick(adds[0])
        return None

    def _test(
        self, one: ModelScore | ModelScores, moves: Moves, starts: list[Terms]
    ) -> tuple[Array, ...]:
        """Return each move's df, statistic and p-value, as `drop1` gives them in the larger model.

        The moves are from the models `starts`, whose scores are `one`.
        """
        models, other = self.models, moves.scores
        grows = one.rank < other.rank
        df = np.abs(other.rank - one.rank)
        df_resid: Array | float = math.inf
        dispersion: Array | float = 1.0
        if not models.known_dispersion:
            df_resid = models.fit.n_obs - np.maximum(one.rank, other.rank)
        change = np.where(grows, 1, -1) * (one.excess - other.excess)
        with quiet():
            if models.tests_by_refit:
                each = zip(starts, moves.terms.tolist(), df.tolist(), strict=True)
                found = [
                    models.test_term(terms | {i}, i, n) if n else (0,) * 4 for terms, i, n in each
                ]
                change, tested, *for_f = np.array(found, float).T
                df = np.where(np.isnan(change), df, tested).astype(df.dtype)
                if models.fit._sandwich and not models.known_dispersion:
                    change, df_resid = for_f
            if not (models.known_dispersion or models.fit._sandwich):
                dispersion = np.where(grows, other.dispersion, one.dispersion)
            statistic, p_value = significance(change / dispersion, df, df_resid)
        idle = (df > 0) & (change <= 0)
        return df, np.where(idle, 0.0, statistic), np.where(idle, 1.0, p_value)

    def take(self, move: TermChange) -> None:
        self.terms, self.score = self.terms ^ {move.term}, move.score
        self.taken.append(move)
        self.visited.append(self.terms)
        self.seen[len(self.terms)].append(self.terms)

    def path(self) -> dict[str, Array]:
        """Return the columns of the table of steps."""
        models, fit = self.models, self.models.fit
        scores = ModelScores.of([self.start, *(move.score for move in self.taken)])
        before = ModelScores.of([self.start, self.start, *(move.score for move in self.taken)][:-1])
        terms = np.array([-1, *(move.term for move in self.taken)])
        adds = np.array([False, *(move.adds for move in self.taken)])
        starts = [self.visited[0], *self.visited[:-1]]
        df, statistic, p_value = self._test(before, Moves(terms, adds, scores), starts)
        with quiet():
            deviances = models.unscaled(scores.deviance)
        return {
            "action": np.array(["start", *("add" if m.adds else "drop" for m in self.taken)]),
            "term": np.array(["", *(fit.terms[move.term].name for move in self.taken)]),
            "df": df,
            "statistic": statistic,
            "p_value": p_value,
            "df_resid": fit.n_obs - scores.rank,
            models.remainder: deviances,
            "aic": models.criterion(scores, 2),
            "bic": models.criterion(scores, math.log(fit.n_obs)),
        }

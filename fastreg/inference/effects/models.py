"""How each kind of model turns a block of rows into sums of predictions and of their derivatives.

A sum comes with its gradient with respect to the coefficients. Several responses share one, since
such a model has the identity link. The classes of a multinomial model have one each, end to end.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.special import softmax

from ...data.columns import Array
from ...solvers.irls.family import FamilyLink
from .blocks import Block, BlockDesign, FormulaBlock, Setting
from .differences import differentiate, spread_of

Sums = Iterator[tuple[Array, ...]]


class AverageSpec(NamedTuple):
    """What one pass averages. The results come in the order of these fields."""

    #: The prediction is averaged under each of these.
    settings: Sequence[Setting]
    #: The derivative is averaged for each of these variables, whose ranges are given.
    curved: Mapping[str, tuple[float, float]] = {}
    #: So it is for the variable of each of these coefficients, which enters no other term.
    columns: Sequence[int] = ()
    #: The derivatives are taken with these variables fixed.
    at: Setting = {}


class Averaged(Protocol):
    """What a chunk needs to know of a fit."""

    @property
    def work(self) -> int:
        """The floats that it needs for each row, besides the design."""

    def sums(self, request: AverageSpec, block: Block, weights: Array) -> Sums:
        """Yield the weighted sum of each thing that is requested, with its gradient."""


class LinearModel(NamedTuple):
    """A mean that is a function of one linear predictor."""

    #: A row for each response, with zero for an aliased column.
    coef: Array
    family: FamilyLink | None
    #: Whether the offset holds absorbed effects. They offset a change in an aliased coefficient at
    #: the rows' own values, so only a design's departure from those counts in a gradient.
    has_effects: bool = False
    #: Whether each sum also comes with its derivative in each row's effects, for their errors.
    has_shares: bool = False

    @property
    def work(self) -> int:
        """The floats that each row needs, besides the design."""
        return len(self.coef)

    def sums(self, request: AverageSpec, block: Block, weights: Array) -> Sums:
        """Yield the weighted sum of each thing that is requested, with its gradient."""
        return (own[: 2 + self.has_shares] for own in self._with_shares(request, block, weights))

    def _with_shares(self, request: AverageSpec, block: Block, weights: Array) -> Sums:
        coef, width = self.coef, self.coef.shape[1]
        own = block.design({}) if self.has_effects else BlockDesign([], weights)

        def column_sums(design: BlockDesign, shares: Array) -> Array:
            return design.column_sums(shares, width) - own.column_sums(shares, width)

        for setting in request.settings:
            design = block.design(setting)
            means, slopes, _ = self._inverse_link(design.predictor(coef))
            shares = weights * slopes
            yield weights @ means, column_sums(design, shares), shares
        if not (request.curved or request.columns):
            return
        design = block.design(request.at)
        _, slopes, curvatures = self._inverse_link(design.predictor(coef))
        slopes, curvatures = weights * slopes, weights * curvatures
        for derivative in _derivatives(request, block):
            rates = derivative.predictor(coef)
            through_link = column_sums(design, shares := curvatures * rates[:, 0])
            yield slopes @ rates, derivative.column_sums(slopes, width) + through_link, shares
        # Such a variable's effect is its coefficient times the slope of the inverse link.
        slope, through_link = slopes.sum(), column_sums(design, curvatures)
        for j in request.columns:
            gradient = coef[0, j] * through_link
            gradient[j] += slope
            yield (
                coef[:, j] * slope,
                gradient,
                coef[0, j] * curvatures[: len(weights) * self.has_shares],
            )

    def _inverse_link(self, eta: Array) -> tuple[Array, Array, Array]:
        """Return the means and, for the first response, their first two derivatives in η."""
        if self.family is None or self.family.link == "identity":
            return eta, np.ones(len(eta)), np.zeros(len(eta))
        means, slopes, curvatures = self.family.with_derivatives(eta[:, 0], self.coef)
        return means[:, None], slopes, curvatures


class MultinomialModel(NamedTuple):
    """Probabilities P of classes, whose derivatives in η are J = diag(P) − P Pᵀ."""

    #: A row for each class but the first, with zero for an aliased column.
    coef: Array

    @property
    def work(self) -> int:
        """The floats that each row needs, besides the design."""
        return 4 * (len(self.coef) + 1) ** 2

    def sums(self, request: AverageSpec, block: Block, weights: Array) -> Sums:
        """Yield the weighted sum of each thing that is requested, with its gradient."""
        count = len(weights)

        def gradient(design: BlockDesign, slopes: Array) -> Array:
            return design.column_sums(slopes.reshape(-1, count), self.coef.shape[1])

        for setting in request.settings:
            design = block.design(setting)
            shares, slopes = self._probabilities(design, weights)
            yield shares @ weights, gradient(design, slopes)
        design = block.design(request.at)
        shares, slopes = self._probabilities(design, weights)
        plain = (BlockDesign([(j, np.ones((count, 1)))], np.zeros(count)) for j in request.columns)
        for derivative in chain(_derivatives(request, block), plain):
            rates = self._predictors(derivative)
            rates -= (shares * rates).sum(axis=0)
            effects = weights * shares * rates
            curvatures = slopes * rates[:, None] - shares[:, None] * effects[1:]
            yield effects.sum(axis=1), gradient(derivative, slopes) + gradient(design, curvatures)

    def _predictors(self, design: BlockDesign) -> Array:
        return np.vstack([np.zeros(len(design.offset)), design.predictor(self.coef).T])

    def _probabilities(self, design: BlockDesign, weights: Array) -> tuple[Array, Array]:
        """Return P, and the weights times the later classes' columns of J, with the rows last."""
        shares = softmax(self._predictors(design), axis=0)
        return shares, (weights * shares)[:, None] * (np.eye(len(shares))[:, 1:, None] - shares[1:])


class CurveModel(NamedTuple):
    """A curve, whose gradient in the parameters comes from central differences."""

    #: Gives the curve at a point of the parameters, from a matrix with a column for each variable.
    function: Callable[[Array, Array], Array]
    variables: tuple[str, ...]
    coef: Array
    se: Array
    work: int = 32

    def sums(self, request: AverageSpec, block: Block, weights: Array) -> Sums:
        """Yield the weighted sum of each thing that is requested, with its gradient."""
        for setting in request.settings:
            yield self._with_gradient(partial(self.function, block.matrix(setting)), weights)
        x = block.matrix(request.at)
        for name, ends in request.curved.items():
            spread = spread_of(block.variable(name).numbers)
            slopes = partial(self._slopes, x, self.variables.index(name), spread, ends)
            yield self._with_gradient(slopes, weights)

    def _slopes(self, x: Array, j: int, spread: float, ends: Any, point: Array) -> Array:
        def moved(rows: Array, values: Array) -> Array:
            own = x[rows]
            own[:, j] = values
            return self.function(own, point)[None]

        return differentiate(moved, x[:, j], self.function(x, point)[None], spread, ends)[0]

    def _with_gradient(
        self, values: Callable[[Array], Array], weights: Array
    ) -> tuple[Array, Array]:
        """Return a weighted sum and its gradient, from steps that are small beside the errors."""
        coef, sizes = self.coef, 1e-4 * np.abs(self.coef)
        steps = np.where(self.se > 0, sizes.clip(1e-3 * self.se, 1e-2 * self.se), sizes)
        steps = np.where(steps > 0, np.maximum(steps, 1e-8 * sizes), 1e-6)
        ends = zip(coef + np.diag(steps), coef - np.diag(steps), strict=True)
        gradient = np.array([weights @ (values(a) - values(b)) / (a - b).sum() for a, b in ends])
        own = values(coef)
        # Mere rounding must not make a sum seem to rest on a parameter that has no error.
        is_rounding = np.abs(gradient) * steps <= 1e-10 * (weights @ np.abs(own))
        return np.array([weights @ own]), np.where(is_rounding & np.isnan(self.se), 0.0, gradient)


def _derivatives(request: AverageSpec, block: Block) -> Iterator[BlockDesign]:
    for name, ends in request.curved.items():
        assert isinstance(block, FormulaBlock)
        yield block.derivative(name, request.at, ends)

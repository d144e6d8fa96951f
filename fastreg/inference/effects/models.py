"""How each kind of model turns a block of rows into sums of predictions and of their derivatives.

A sum comes with its gradient with respect to the coefficients. Several responses share one, since
such a model has the identity link. The classes of a multinomial model have one each, end to end.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, repeat
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.special import softmax

from ...data.columns import Array
from ...solvers.irls.family import FamilyLink
from ...support.jobs import map_items
from .blocks import Block, FormulaBlock, Setting
from .designs import BlockDesign, ScaledDesigns
from .differences import differentiate, spread_of

Sums = Iterator[tuple[Array, ...]]
#: The settings whose linear predictors come from one matrix product.
_AT_ONCE = 8
#: Threads do not share the work on so few rows.
_FEW = 1000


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

        for designs in block.designs(request.settings):
            yield from self._under_each(designs, own, weights)
        if not (request.curved or request.columns):
            return
        design = block.design(request.at)
        slopes, curvatures = np.ones(len(weights)), np.zeros(len(weights))
        if family := self._curved:
            slopes, curvatures = family.derivatives(design.predictor(coef)[0], coef)
        slopes, curvatures = weights * slopes, weights * curvatures
        for derivative in _derivatives(request, block):
            rates = derivative.predictor(coef)
            through_link = column_sums(design, shares := curvatures * rates[0])
            yield rates @ slopes, derivative.column_sums(slopes, width) + through_link, shares
        # Such a variable's effect is its coefficient times the slope of the inverse link.
        slope, through_link = slopes.sum(), column_sums(design, curvatures)
        for j in request.columns:
            gradient = coef[0, j] * through_link
            gradient[j] += slope
            shares = coef[0, j] * curvatures[: len(weights) * self.has_shares]
            yield coef[:, j] * slope, gradient, shares

    def _under_each(self, designs: ScaledDesigns, own: BlockDesign, weights: Array) -> Sums:
        """Return the weighted sum of the means under each design, with its gradient."""
        shared, width, family = designs.shared, self.coef.shape[1], self._curved
        if not family:  # The sum of the predictions is the prediction for the rows' sum.
            sums = designs.multiples * shared.column_sums(weights, designs.width)[designs.sources]
            means = sums @ self.coef.T + weights @ shared.offset
            return zip(means, sums - own.column_sums(weights, width), repeat(weights), strict=False)
        coef = designs.coefficients(self.coef)[:, 0]

        def add_up(first: int) -> Sums:
            some = slice(first, first + _AT_ONCE)
            means, slopes = family.sum_means(shared.predictor(coef[some]), weights, self.coef)
            sums = shared.column_sums(slopes, designs.width)[:, designs.sources]
            gradients = sums * designs.multiples[some] - own.column_sums(slopes, width)
            shares = slopes if self.has_shares else repeat(weights)  # All are held until the end.
            return zip(means[:, None], gradients, shares, strict=False)

        return chain(*map_items(add_up, range(0, len(coef), _AT_ONCE), len(weights) > _FEW))

    @property
    def _curved(self) -> FamilyLink | None:
        """The family, unless its link is the identity."""
        return self.family if self.family and self.family.link != "identity" else None


class MultinomialModel(NamedTuple):
    """Probabilities P of classes, whose derivatives in η are J = diag(P) − P Pᵀ."""

    #: A row for each class but the first, with zero for an aliased column.
    coef: Array

    @property
    def work(self) -> int:
        """The floats that each row needs, besides the design."""
        return 16 * (len(self.coef) + 1)

    def sums(self, request: AverageSpec, block: Block, weights: Array) -> Sums:
        """Yield the weighted sum of each thing that is requested, with its gradient."""
        coef, count, width = self.coef, len(weights), self.coef.shape[1]
        for designs in block.designs(request.settings):
            shared = designs.shared
            for own, multiples in zip(designs.coefficients(coef), designs.multiples, strict=True):
                shares = softmax(_with_first_class(shared.predictor(own)), axis=0)
                pairs = shared.pair_sums(weights * shares, shares, designs.width)
                yield shares @ weights, _gradient(pairs[..., designs.sources] * multiples)
        if not (request.curved or request.columns):
            return
        design = block.design(request.at)
        shares = softmax(_with_first_class(design.predictor(coef)), axis=0)
        weighted = weights * shares
        ones, no_offset = np.ones((count, 1)), np.zeros(count)
        plain = (BlockDesign([(j, ones)], no_offset) for j in request.columns)

        def add_up(derivative: BlockDesign) -> tuple[Array, Array]:
            rates = _with_first_class(derivative.predictor(coef))
            effects = weighted * (rates - np.einsum("ki,ki->i", shares, rates))
            pairs = design.pair_sums(effects, shares, width)
            pairs = pairs + pairs.swapaxes(0, 1) + derivative.pair_sums(weighted, shares, width)
            return effects.sum(axis=1), _gradient(pairs)

        yield from map_items(add_up, [*_derivatives(request, block), *plain], count > _FEW)


def _with_first_class(eta: Array) -> Array:
    return np.vstack([np.zeros(eta.shape[1]), eta])


def _gradient(pairs: Array) -> Array:
    """Return the classes' gradients, given minus those in the other classes' coefficients.

    A change in every class's coefficients alike has no effect, which gives the rest.
    """
    gradient, classes = -pairs, np.arange(len(pairs))
    gradient[classes, classes] = 0
    gradient[classes, classes] = -gradient.sum(axis=1)
    return gradient[:, 1:].ravel()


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

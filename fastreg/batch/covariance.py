"""The covariances of a batch's coefficients, as one record with the batch's axes in front."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ..data.columns import Array
from ..inference.covariance.factored import FactoredCovariance
from ..inference.covariance.unreplicated import ORTHOGONAL
from ..support.frozen import quiet


class BatchUnreplicated(NamedTuple):
    """The fields of `Unreplicated` for each problem, with zeros where nothing rests on one row."""

    coefficients: Array
    direction: Array


def with_single_fits(
    batch: FactoredCovariance, singles: Iterable[tuple[int, FactoredCovariance]]
) -> FactoredCovariance:
    """Return the kernels' covariance T Tᵀ with that of single fits in place of some problems'.

    A single fit's meat is multiplied into T, unless it has a negative part or something rests on
    one cluster or row. Only then does the batch get a meat, the identity for the other problems.
    """
    shape, p = batch.kept.shape[:-1], batch.kept.shape[-1]
    own_meats: dict[tuple[Any, ...], list[Array]] = {}
    unreplicated: Any = None
    variance = np.ones(shape)
    for b, single in singles:
        at, middle = np.unravel_index(b, shape), single.products(np.eye(p))
        if not np.isfinite(middle).all():
            batch.root[at] = np.nan
            continue
        sizes, axes = np.linalg.eigh(middle)
        root = (single.column_scales / single.response_scales)[:, None] * single.root
        positive = axes * np.sqrt(np.maximum(sizes, 0))
        if single.meat and len(single.meat) > 1 and sizes[0] < 0:
            own_meats[at] = [positive.T, (axes * np.sqrt(np.maximum(-sizes, 0))).T]
        if single.unreplicated:
            own_meats.setdefault(at, [positive.T])
            if unreplicated is None:
                unreplicated = BatchUnreplicated(np.zeros((*shape, p), bool), np.zeros((*shape, p)))
            unreplicated.coefficients[at] = single.unreplicated.coefficients
            unreplicated.direction[at], variance[at] = (
                single.unreplicated.direction,
                single.variance,
            )
        batch.root[at], batch.kept[at] = root if at in own_meats else root @ positive, single.kept
    if not own_meats:
        return batch
    meat = [(1.0, np.tile(np.eye(p), (*shape, 1, 1)))]
    if max(map(len, own_meats.values())) > 1:
        meat.append((-1.0, np.zeros((*shape, p, p))))
    for at, own in own_meats.items():
        for (_, factors), factor in zip(meat, own, strict=False):
            factors[at] = factor
    return batch._replace(meat=meat, unreplicated=unreplicated, variance=variance)


class RowErrors:
    """A batch's covariance as P Pᵀ − N Nᵀ, the form that the kernel for new rows takes.

    Each array has one leading axis for the problems.
    """

    def __init__(self, covariance: FactoredCovariance) -> None:
        root, p = covariance.root, covariance.root.shape[-1]
        with quiet():
            parts = [root @ f.swapaxes(-1, -2) for _, f in covariance.meat or ()] or [root]
        #: P, and N or None. Only two-way clustering has an N.
        self.roots = parts[0].reshape(-1, p, p)
        self.deficits = parts[1].reshape(-1, p, p) if len(parts) > 1 else None
        #: A vector b, about a standard error long, such that x·coef rests on one cluster or row if
        #: x·b is not zero. None if no problem has one.
        self.unreplicated: Array | None = None
        if found := covariance.unreplicated:
            direction = found.direction * np.sqrt(covariance.variance)[..., None]
            vectors = (root @ direction[..., None])[..., 0]
            self.unreplicated = np.where(found.coefficients, vectors, 0.0).reshape(-1, p)

    def errors(self, lengths: Array, evaluate: Callable[[Array, Array], Any]) -> Array:
        """Return the standard errors of x·coef for some rows x, from their `lengths` ‖x P‖.

        `evaluate(b, M)` gives x·b and ‖x M‖ for the same rows.
        """
        if self.deficits is None and self.unreplicated is None:
            return lengths
        along, deficits = evaluate(
            np.zeros(self.roots.shape[:2]) if self.unreplicated is None else self.unreplicated,
            np.zeros(self.roots.shape) if self.deficits is None else self.deficits,
        )
        with quiet():
            errors = lengths * np.sqrt(1 - np.where(deficits > 0, deficits / lengths, 0) ** 2)
        return np.where(np.abs(along) > ORTHOGONAL * lengths, np.nan, errors)

"""The passes over rows that follow the factorisation: leave-one-out errors, and scores."""

from functools import partial

import numpy as np

from fastreg_kernels.engine.layout import PANEL, round_up
from fastreg_kernels.engine.sums import merge_sums
from fastreg_kernels.shrinkage import steps
from fastreg_kernels.shrinkage.columns import FACTORS, MEANS

from ...data.columns import Array
from ...rows.base import Rows
from ...rows.step import Step
from ...support.frozen import quiet
from ..predictor import LinearPredictor
from .spectrum import Spectrum

#: A row whose leverage is this close to 1 is taken to be fitted exactly by least squares.
_SATURATED = 1e-12


def _padded(matrix: Array, rows: int) -> Array:
    """Return a matrix padded with zeros, to this many rows and a whole number of panels."""
    padded = np.zeros((rows, round_up(matrix.shape[1], PANEL)))
    padded[: len(matrix), : matrix.shape[1]] = matrix
    return padded


def _panels(matrix: Array) -> Array:
    """Return a padded matrix's panels of columns, one after the other."""
    return matrix.reshape(len(matrix), -1, PANEL).transpose(1, 0, 2).ravel()


def find_scores(rows: Rows, solution: LinearPredictor, basis: Array) -> Array:
    """Return the scaled and shifted design times `basis`, with NaN at dropped rows."""
    return rows.gather(partial(_chunk_scores, solution.state, basis))


def _chunk_scores(state: Array, basis: Array, rows: Rows) -> Array:
    p, count = basis.shape
    header = np.zeros(steps.HEADER)
    header[steps.COMPONENTS] = count
    whole = np.concatenate([state, header, _panels(_padded(basis, p))])
    step = Step(steps.scores_step, p * (0.5 + 0.03 * count))
    return rows.map(step, whole, count).reshape(count, -1).T


def leave_one_out(rows: Rows, spectrum: Spectrum, lost: Array) -> tuple[Array, bool]:
    """Return each penalty's root mean square error, and whether any leverage was near 1.

    The errors have a closed form in the leverages (Allen, 1974).

    `lost` is (components, penalties): the share of each effect that each penalty takes away.
    """
    factors, scaling, u = spectrum.data.factors, spectrum.data.scaling, spectrum.u
    layout, effects, wanted = factors.layout, spectrum.effects, lost.shape[1]
    saturated = spectrum.rank + layout.intercept >= factors.n_obs
    if saturated and factors.is_rows:  # U has the rows' components, and no pass is needed.
        with quiet():
            one_minus_leverage = (u * u) @ lost
            errors = (
                u @ (lost * own[:, None]) / one_minus_leverage
                for own in (effects * factors.y_units).T
            )
            squares = [np.einsum("ij,ij->j", own, own) for own in errors]
            return factors.root_mean_square(np.sum(squares, axis=0)), False
    weights = spectrum.principal(spectrum.rank).weights.first(spectrum.rank)
    basis = scaling.to_basis(scaling.widen(weights) * scaling.of_predictors(FACTORS))
    if layout.intercept:  # One more component, which no penalty shrinks.
        root = np.sqrt(spectrum.data.mass)
        basis = np.column_stack([basis, np.eye(layout.p, 1) / root])
        effects = np.vstack([effects, scaling.of_columns(MEANS)[layout.p :] * root])
    basis = _padded(basis, layout.p)
    count = basis.shape[1]
    shares = _padded(lost, count + 1)
    shares[-1], penalties = 1, shares.shape[1]

    header = np.zeros(steps.HEADER)
    header[steps.COMPONENTS], header[steps.PENALTIES] = count, penalties
    header[steps.SATURATED] = np.inf if saturated else _SATURATED
    pieces = [factors.state, header, _panels(basis), _panels(shares)]
    for unit, own in zip(factors.y_units, effects.T, strict=True):
        column = np.zeros(count + 1)
        column[: len(own)], column[-1] = own * unit, 1
        pieces += [np.array([unit]), column[:-1], _panels(shares * column[:, None])]

    total = np.empty(2 + penalties + steps.scratch_size(layout.p, count, penalties))
    cost = 0.03 * count * (layout.p + penalties * (1 + layout.k)) + 0.5 * layout.columns
    step = Step(steps.leave_one_out_step, cost, merge_sums, len(total))
    rows.reduce(step, np.concatenate(pieces), total)
    return factors.root_mean_square(total[1:][:wanted]), total[1 + penalties] > 0 and not saturated

"""Groups of rows that have coefficients of their own, such as the levels of a factor.

No random subset of rows is clean in every group at once, and a sample barely sees a small group. So
a high-breakdown fit searches each group by itself, with the other rows' fit held, much as the M-S
estimator treats factors apart from continuous predictors (Maronna and Yohai, 2000).
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from fastreg_kernels.irls.losses import LOSSES

from ...data.columns import Array, Columns
from ...data.sparse import Sparse
from ...rows.base import Rows
from ..solution import Solution
from .driver import IRLS
from .solution import on_design
from .starts import copy_rows, subset_fits

#: A group is searched if its mean loss is more than this. A rejected row has a loss of 1.
_SUSPECT_LOSS = 1 / 3
#: The search of a group uses at most this many rows, and this many subsets for each coefficient.
_MOST_ROWS, _SUBSETS_EACH = 2000, 24
_REWEIGHTINGS = 3
#: A leverage of this many times what is expected marks a group that the columns did not show.
_UNEXPLAINED = 5
#: A direction belongs to a group if the other rows have under this share of its squared length.
_OUTSIDE_SHARE = 1e-10


def find_groups(rows: Rows, plain: Solution, used: Array, sampled: Array) -> list[Array]:
    """Return the rows of each level of a factor, and those where a column has an unusual value.

    `used` are the rows in the fit, and `sampled` are some of them. Factors are found from the
    values, so their coding does not matter.
    """
    sample, kept = rows.x.take(sampled), plain.kept[rows.intercept :]
    ordered = np.sort(sample, axis=0)
    medians, values = ordered[len(sample) // 2], 1 + (ordered[1:] != ordered[:-1]).sum(axis=0)
    has_majority = 2 * (sample == medians).sum(axis=0) > len(sample)
    columns = np.flatnonzero(kept & ((values <= len(kept) + 1) | has_majority)).tolist()
    groups: list[Array] = []
    while columns:
        read = partial(_column, rows.x, used)
        # All rows show at least the sample's patterns, so it cheaply limits the width.
        width = _widest_factor((sample[:, j] for j in columns), medians[columns])[0]
        width, levels = _widest_factor(map(read, columns[:width]), medians[columns[:width]])
        if width:
            order = np.argsort(levels, kind="stable")
            groups += np.split(used[order], 1 + np.flatnonzero(np.diff(levels[order])))
        elif has_majority[columns[0]]:
            groups.append(used[read(columns[0]) != medians[columns[0]]])
        columns = columns[max(width, 1) :]
    if groups:
        groups.append(_unexplained_leverage(rows, plain, groups))
    return [members for members in groups if 0 < len(members) < len(used)]


def _unexplained_leverage(rows: Rows, plain: Solution, groups: list[Array]) -> Array:
    """Return the rows whose leverage is far more than the sizes of their groups account for.

    Such are those of a rare reference level, if other columns lie among its factor's dummies.
    """
    expected = np.full(rows.x.rows, plain.rank / plain.n_obs)
    for members in groups:
        expected[members] += 1 / max(len(members), 1)
    return np.flatnonzero(plain.leverage(rows) > _UNEXPLAINED * expected)


def _column(x: Columns, rows: Array, j: int) -> Array:
    """Return column j at those rows."""
    for block, count in x.blocks:
        if j < count:
            whole = block.column(j) if isinstance(block, Sparse) else block.reshape(-1, count)[:, j]
            return whole[rows]
        j -= count
    raise IndexError(j)


def _widest_factor(columns: Iterator[Array], usual: Sequence[float] | Array) -> tuple[int, Array]:
    """Return how many of the first columns code one factor, and each row's level of it.

    k columns code a factor if their rows show at most k + 1 patterns. `usual` has a common value
    of each column, and only the rows that depart from it need to be sorted.
    """
    width, levels, patterns = 0, np.empty(0, np.intp), None
    for count, (column, value) in enumerate(zip(columns, usual, strict=True), 1):
        patterns = np.zeros(len(column), np.intp) if patterns is None else patterns.copy()
        rows = np.flatnonzero(column != value)
        pairs = patterns[rows] + 1j * column[rows]
        patterns[rows] = patterns.max() + 1 + np.unique(pairs, return_inverse=True)[1]
        found = np.count_nonzero(np.bincount(patterns))
        if found > len(usual) + 1:
            break
        if found <= count + 1:
            width, levels = count, patterns
    return width, levels


class GroupSearch:
    """Moves each group's own coefficients to where they fit most of its rows."""

    def __init__(self, rows: Rows, plain: Solution, groups: list[Array], sampled: Array) -> None:
        """`sampled` are the rows of a sample that has several rows of each group."""
        self.rows, self.plain, self.groups, self.sampled = rows, plain, groups, sampled
        self._own: dict[int, tuple[Array, Array, Array]] = {}

    def improve(self, fit: IRLS) -> bool:
        """Move each group to where it has the fewest outliers, and say whether any moved.

        An outlier is a row that an MM-estimate's last stage would reject at the fit's scale.
        """
        if not self.groups:
            return False
        plain, moved = self.plain, False
        values = on_design(plain, fit.coef_dd).per_row(self.rows, "residuals", "sqrt_weights")
        limit = LOSSES["bisquare"].tuning[0] * fit.controls.scale / plain.response_scales[0]
        residuals, coef = values.responses[0], fit.coefficients()
        with np.errstate(all="ignore"):
            units = values.sqrt_weights / limit
            for number, members in enumerate(self.groups):
                if _loss(residuals[members] * units[members]).mean() <= _SUSPECT_LOSS:
                    continue
                rows, directions, design = self._own_design(number)
                step = _best_step(np.column_stack([design, residuals[rows]]) * units[rows, None])
                if step is not None:
                    residuals[rows] -= design @ step
                    coef, moved = coef + directions @ step, True
        if moved:
            fit.set_coefficients(coef)
        return moved

    def _own_design(self, number: int) -> tuple[Array, Array, Array]:
        """Return a group's rows, the directions that move no other row, and X times those."""
        if number not in self._own:
            members, (basis, to_coefficients) = self.groups[number], self._basis
            inside = basis[np.isin(self.sampled, members)]
            _, lengths, axes = np.linalg.svd(inside, full_matrices=False)
            directions = to_coefficients @ axes[1 - lengths**2 < _OUTSIDE_SHARE].T
            if len(members) > _MOST_ROWS:
                members = np.random.default_rng(0).choice(members, _MOST_ROWS, replace=False)
            x = copy_rows(self.rows.subset(members), self.plain.kept)[:, :-1]
            self._own[number] = members, directions, x @ directions
        return self._own[number]

    @cached_property
    def _basis(self) -> tuple[Array, Array]:
        """An orthonormal basis of the sample's columns, and the coefficients that give it.

        Each row is first given a length of 1, so that no leverage point has a direction to itself.
        """
        kept, intercept = self.plain.kept, self.rows.intercept
        x = copy_rows(self.rows.subset(self.sampled), kept)[:, :-1]
        to_coefficients = np.eye(len(kept))
        if intercept:
            to_coefficients[0, 1:] = -np.median(x[:, 1:], axis=0)
            x[:, 1:] += to_coefficients[0, 1:]
        spreads = np.array([np.median(c[c > 0]) if c.any() else np.inf for c in np.abs(x.T)])
        x /= spreads
        x /= np.maximum(np.abs(x).max(axis=1, keepdims=True), 1)
        basis, sizes, axes = np.linalg.svd(x, full_matrices=False)
        rank = np.count_nonzero(sizes > 1e-13 * sizes[0])
        return basis[:, :rank], to_coefficients / spreads @ (axes[:rank].T / sizes[:rank])


def _loss(u: Array) -> Array:
    """Return min(u⁴, 1), which nearly counts the rejected rows.

    The bisquare's own loss would prefer a few identical outliers to more rows with ordinary noise.
    """
    squares = np.fmin(u * u, 1)
    return squares * squares


def _best_step(data: Array) -> Array | None:
    """Return the coefficients of least loss for the rows [X, r], unless 0 does about as well."""
    x, r, rank = data[:, :-1], data[:, -1], data.shape[1] - 1
    if not (rank and np.isfinite(data).all()):
        return None
    steps = subset_fits(data, rank, _SUBSETS_EACH * rank)
    step = steps[_loss(r - steps @ x.T).sum(axis=1).argmin()]
    for _ in range(_REWEIGHTINGS):
        left = r - x @ step
        roots = np.fmax(1 - left * left, 0)
        step = step + np.linalg.lstsq(x * roots[:, None], np.where(roots > 0, left * roots, 0))[0]
    change = x @ step
    # A move within the loss's limit is one that reweighting would make by itself.
    is_better = _loss(r - change).sum() < _loss(r).sum() - 1e-6 and np.abs(change).max() > 0.5
    return step if is_better else None

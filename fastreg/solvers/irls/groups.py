"""Groups of rows that have coefficients of their own, such as the levels of a factor.

No random subset of rows is clean in every group at once, and a sample barely sees a small group. So
a high-breakdown fit searches each group by itself, with the other rows' fit held, much as the M-S
estimator treats factors apart from continuous predictors (Maronna and Yohai, 2000).
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from fastreg_kernels.irls.clean_rows import SUSPECT_LOSS
from fastreg_kernels.irls.losses import LOSSES

from ...data.columns import Array, Columns
from ...data.sparse import Sparse
from ...rows.base import Rows
from ..solution import Solution, least_squares
from .driver import IRLS
from .solution import on_design
from .starts import compress, copy_rows, split_columns, subset_fits

#: The search of a group uses at most this many rows, and this many subsets for each coefficient.
_MOST_ROWS, _SUBSETS_EACH = 2000, 24
_REWEIGHTINGS = 3
#: A leverage of this many times what is expected marks a group that the columns did not show.
_UNEXPLAINED = 5
#: A direction belongs to a group if the other rows have under this share of its squared length.
_OUTSIDE_SHARE = 1e-10


def find_groups(rows: Rows, plain: Solution, used: Array, sampled: Array) -> list[Array]:
    """Return the rows of each level of a factor, and those where a column has an unusual value.

    `used` are the rows in the fit, and `sampled` are some of them.
    """
    groups: list[Array] = []
    others, kept, first, factors = [], list[bool](), int(rows.intercept), 0
    for block, count in rows.x.blocks:
        if isinstance(block, Sparse) and block.pointers is None:
            groups += _levels(used, block.codes[used] + 1)
            factors += 1
        else:
            others.append((block, count))
            kept += plain.kept[first : first + count].tolist()
        first += count
    x = Columns.from_blocks("X", rows.x.rows, others)
    unnamed = _groups_by_value(x, np.array(kept), used, sampled) if others else []
    groups += unnamed
    if unnamed or factors > 1:
        groups.append(_unexplained_leverage(rows, plain, groups))
    return [members for members in groups if 0 < len(members) < len(used)]


def _levels(used: Array, levels: Array) -> list[Array]:
    """Split the rows by their levels, which count from 0."""
    order = np.argsort(levels.astype(np.min_scalar_type(levels.max())), kind="stable")
    return np.split(used[order], 1 + np.flatnonzero(np.diff(levels[order])))


def _groups_by_value(x: Columns, kept: Array, used: Array, sampled: Array) -> list[Array]:
    """Return the groups that the values of the `kept` columns show, in any coding of a factor."""
    sample = x.take(sampled)
    ordered = np.sort(sample, axis=0)
    medians, values = ordered[len(sample) // 2], 1 + (ordered[1:] != ordered[:-1]).sum(axis=0)
    has_majority = 2 * (sample == medians).sum(axis=0) > len(sample)
    columns = np.flatnonzero(kept & ((values <= len(kept) + 1) | has_majority)).tolist()
    groups: list[Array] = []
    while columns:
        read = partial(_column, x, used)
        # All rows show at least the sample's patterns, so it cheaply limits the width.
        width = _widest_factor((sample[:, j] for j in columns), medians[columns])[0]
        width, levels = _widest_factor(map(read, columns[:width]), medians[columns[:width]])
        if width:
            groups += _levels(used, levels)
        elif has_majority[columns[0]]:
            groups.append(used[read(columns[0]) != medians[columns[0]]])
        columns = columns[max(width, 1) :]
    return groups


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
            members, starts, sizes = self._members
            totals = np.add.reduceat(_loss(residuals * units)[members], starts)
            for number in np.flatnonzero(totals > SUSPECT_LOSS * sizes).tolist():
                rows, directions, design = self._own_design(number)
                step = _best_step(np.column_stack([design, residuals[rows]]) * units[rows, None])
                if step is not None:
                    residuals[rows] -= design @ step
                    coef, moved = coef + directions @ step, True
        if moved:
            fit.set_coefficients(coef)
        return moved

    @cached_property
    def _members(self) -> tuple[Array, Array, Array]:
        """The groups' rows end to end, where each group starts, and its size."""
        sizes = np.array([len(members) for members in self.groups])
        return np.concatenate(self.groups), np.cumsum(sizes) - sizes, sizes

    def _own_design(self, number: int) -> tuple[Array, Array, Array]:
        """Return a group's rows, the directions that move no other row, and X times those."""
        if number not in self._own:
            members, (basis, to_coefficients) = self.groups[number], self._basis
            inside = basis[np.isin(self.sampled, members)]
            _, lengths, axes = np.linalg.svd(inside, full_matrices=False)
            directions = to_coefficients @ axes[1 - lengths**2 < _OUTSIDE_SHARE].T
            if len(members) > _MOST_ROWS:
                members = np.random.default_rng(0).choice(members, _MOST_ROWS, replace=False)
            intercept = int(self.rows.intercept)
            design = self.rows.x.take(members) @ directions[intercept:]
            self._own[number] = members, directions, design + directions[:intercept].sum(axis=0)
        return self._own[number]

    @cached_property
    def _basis(self) -> tuple[Array, Array]:
        """An orthonormal basis of the sample's columns, and the coefficients that give it.

        Each row is first given a length of 1, so that no leverage point has a direction to itself.
        """
        kept, sample = self.plain.kept, self.rows.subset(self.sampled)
        data = copy_rows(sample.with_response(np.zeros(sample.x.rows)), kept)
        full, (at, codes, values) = split_columns(data)
        sizes = np.abs(full - np.median(full, axis=0) * sample.intercept)
        spreads = [np.median(column[column > 0]) if column.any() else 1.0 for column in sizes.T]
        lengths = (sizes / spreads).max(axis=1, initial=1.0)
        logs = np.log(np.abs(values))  # The other columns' spreads are geometric means.
        logs -= np.bincount(codes, logs)[codes] / np.bincount(codes)[codes]
        np.maximum.at(lengths, at, np.exp(logs))
        sample = sample.reweighted(np.fmax(lengths**-2, 1e-300))
        even = least_squares(sample)
        to_coefficients = even.inverse() * (even.column_scales * kept)[:, None]
        return even.per_row(sample, "whitened").vectors, to_coefficients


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
    steps = subset_fits(compress(data), rank, _SUBSETS_EACH * rank)
    step = steps[_loss(r - steps @ x.T).sum(axis=1).argmin()]
    for _ in range(_REWEIGHTINGS):
        left = r - x @ step
        roots = np.fmax(1 - left * left, 0)
        step = step + np.linalg.lstsq(x * roots[:, None], np.where(roots > 0, left * roots, 0))[0]
    change = x @ step
    # A move within the loss's limit is one that reweighting would make by itself.
    is_better = _loss(r - change).sum() < _loss(r).sum() - 1e-6 and np.abs(change).max() > 0.5
    return step if is_better else None

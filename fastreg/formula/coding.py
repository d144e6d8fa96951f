"""A factor's levels, and the columns that stand for them."""

from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts

from ..data.codes import Labels, look_up
from ..data.columns import Array
from ..data.text import check_not_numbers
from ..data.times import like
from ..support.words import first_few
from .limits import UNSEEN_ADVICE, check_identifier, check_size
from .values import Categories

#: Rows to look at first. If they hold every level, the rest need not be searched.
_SAMPLE = 1 << 14


class Indicators(NamedTuple):
    """Columns of which at most one is 1 in a row. `codes` says which, or is -1."""

    names: list[str]
    codes: Array


class Coding:
    """The levels that a fit has rows for, in order, and their contrasts."""

    def __init__(self, label: str, value: Categories, missing: Array | None, rows: int = 0) -> None:
        """Find the levels of the complete rows. The labels may stand for a number of `rows`."""
        if not (value.requested or value.labels.declared):
            check_not_numbers(f"the term {label!r}", value.labels.levels, label)
        self.label, levels = label, levels_in_order(label, value, missing)
        check_identifier(label, len(levels), rows or len(value.labels.codes))
        if len(levels) < 2:
            raise ValueError(
                f"the factor {label!r} has one level only ({levels[0]!r}) in the rows of the fit; "
                "it needs two or more"
            )
        self.levels = levels
        #: Of the columns when the factor loses one to earlier terms.
        self.names: list[str]
        #: The position of the reference level, or else a row of those columns for each level.
        self.contrast: int | Array
        try:
            self.names, self.contrast = self._contrast(value.contrasts)
        except (ValueError, TypeError, IndexError) as error:
            raise ValueError(f"the contrasts of {label!r} are not valid: {error}") from None

    def _contrast(self, contrasts: Any) -> tuple[list[str], int | Array]:
        """Return `names` and `contrast` for whatever `C()` was given."""
        levels = self.levels
        if contrasts is None or contrasts is TreatmentContrasts:
            contrasts = TreatmentContrasts()
        elif callable(contrasts):
            contrasts = contrasts()
        if not isinstance(contrasts, Contrasts):
            contrasts = CustomContrasts(contrasts)
        if type(contrasts) is TreatmentContrasts:
            contrasts = TreatmentContrasts(like(levels[0], contrasts.base))
        fields = contrasts.get_coding_column_names(levels, reduced_rank=True)
        pattern = contrasts.get_factor_format(levels, reduced_rank=True)
        before, _, after = pattern.format(name=self.label, field="\0").rpartition("\0")
        names = [f"{before}{field}{after}" for field in fields]
        if isinstance(contrasts, TreatmentContrasts):
            return names, levels.index(contrasts.get_drop_field(levels, reduced_rank=False))
        check_size(self.label, len(levels))
        matrix = np.asarray(contrasts.get_coding_matrix(levels, reduced_rank=True), np.float64)
        if not np.isfinite(matrix).all():
            raise ValueError("they must be finite")
        return names, matrix

    def find(self, labels: Labels) -> Array:
        """Return the place of each of a column's levels among the fit's, and last -1 for a gap.

        A level that the fit did not see has -1 too.
        """
        known = {level: i for i, level in enumerate(self.levels)}
        given = labels.levels
        if isinstance(self.levels[0], pd.Timestamp | pd.Period):
            given = [like(self.levels[0], level) for level in given]
        return np.array([*map(known.get, given, repeat(-1)), -1], np.int32)

    def places(self, labels: Labels, missing: Array | None) -> Array:
        """Return what `find` does, or raise if a complete row has a level that the fit did not."""
        places = self.find(labels)
        unknown = places[:-1] < 0
        if unknown.any() and (unseen := unknown & used_levels(labels, missing)).any():
            listed = first_few(self.levels, repr, 12)
            raise ValueError(
                f"the term {self.label!r} has the level {labels.levels[unseen.argmax()]!r}, which "
                f"the fit did not see; its levels are {listed}. {UNSEEN_ADVICE}"
            )
        return places

    def encode(self, codes: Array, places: Array, reduced: bool) -> Indicators | dict[str, Array]:
        """Return the factor's columns. Unless `reduced`, there is an indicator for each level."""
        if not reduced:
            return Indicators([f"{self.label}[{k}]" for k in self.levels], _look_up(places, codes))
        if isinstance(base := self.contrast, int):
            columns = np.where(places == base, -1, places - (places > base)).astype(np.int32)
            return Indicators(self.names, _look_up(columns, codes))
        check_size(self.label, len(self.names), 8 * len(codes))
        by_level = np.vstack([base, np.full(len(self.names), np.nan)])[places]
        return dict(zip(self.names, by_level.T.take(codes, axis=1), strict=True))


def _look_up(table: Array, codes: Array) -> Array:
    """Return the table's entry for each code, where −1 stands for the last."""
    if len(codes) < _SAMPLE:
        return table.take(codes)
    look_up(table, codes, found := np.empty(len(codes), table.dtype))
    return found


def levels_in_order(label: str, value: Categories, missing: Array | None) -> list[Any]:
    """Return the levels that complete rows have: as C() lists them, as declared, or sorted."""
    labels = value.labels
    levels = [labels.levels[i] for i in np.flatnonzero(used_levels(labels, missing)).tolist()]
    if value.levels is not None:
        example = levels[0] if levels else None
        listed = dict.fromkeys(like(example, level) for level in _to_list(label, value.levels))
        present = set(levels)
        if stray := [level for level in levels if level not in listed]:
            raise ValueError(f"the term {label!r} has the value {stray[0]!r}, not in its levels")
        return [level for level in listed if level in present]
    try:
        return levels if labels.declared else sorted(levels)
    except TypeError as error:
        raise TypeError(f"the levels of {label!r} cannot be sorted: {error}") from None


def _to_list(label: str, levels: Any) -> list[Any]:
    if isinstance(levels, str) or not hasattr(levels, "__iter__"):
        raise TypeError(f"the levels of {label!r} must be a list, not {levels!r}")
    return levels.tolist() if hasattr(levels, "tolist") else list(levels)


def used_levels(labels: Labels, missing: Array | None) -> Array:
    """Return a mask of the levels that occur in rows that are not missing."""
    seen = np.zeros(len(labels.levels) + 1, bool)
    for step in (1 + len(labels.codes) // _SAMPLE, 1):
        codes = labels.codes[::step]
        seen[codes if missing is None else codes[~missing[::step]]] = True
        if step == 1 or seen[:-1].all():
            break
    return seen[:-1]

"""A batch as tables and as text. Columns are those of a single fit, led by the keys."""

from typing import Any, Protocol

import numpy as np

from ..data.columns import Array, as_table
from ..data.new_tables import make_table
from ..reports import summary as text
from ..reports.protocols import HasInference
from ..reports.tidying import INFLUENCE_COLUMNS, add_columns, coefficient_columns, measure_columns
from ..support.types import Frame


class Keyed(Protocol):
    """What names the problems of a batch in a table."""

    _library: str | None

    def _key_columns(self, problems: Array) -> dict[str, Any]: ...


class ReportedBatch(Keyed, HasInference, Protocol):
    """What tables read of a batch. See `BatchFit`."""

    names: tuple[str, ...]

    @property
    def ok(self) -> Array: ...
    @property
    def status(self) -> Array: ...


def _table(fits: Keyed, problems: Array, columns: dict[str, Array]) -> Any:
    """Return a table that the problems' keys lead. It takes ownership of the flat columns."""
    labels = fits._key_columns(problems)
    for name in labels.keys() & columns.keys():
        columns = {f"{own}_2" if own == name else own: values for own, values in columns.items()}
    if not len(problems):  # With no values, a library could not tell that these are text.
        texts = (name for name, own in (labels | columns).items() if own.dtype == object)
        return make_table(labels | columns | dict.fromkeys(texts, np.empty(0, str)), fits._library)
    plain: dict[str, Any] = {
        name: values.tolist() if values.dtype == object else values
        for name, values in columns.items()
    }
    return make_table(labels | plain, fits._library)


def tidy(fits: ReportedBatch, conf_int: bool, level: float, exponentiate: bool) -> Frame:
    """Return a table with a row for each coefficient of each fit."""
    count, p = fits.ok.size, len(fits.names)
    columns = coefficient_columns(fits, conf_int, level, exponentiate)
    terms = {"term": np.tile(np.array(fits.names, object), count)}
    return _table(fits, np.repeat(np.arange(count), p), terms | columns)


def glance(fits: ReportedBatch) -> Frame:
    """Return a table with a row for each fit."""
    columns = {name: values.flatten() for name, values in measure_columns(fits).items()}
    return _table(fits, np.arange(fits.ok.size), {"status": fits.status.ravel()} | columns)


def augment(fits: Any) -> Frame:
    """Return a table with a row for each row of data: the caller's own table, if there was one."""
    problems, influence = fits._rows(), fits.influence()
    added = {".fitted": fits.fitted, ".resid": fits.resid, ".hat": influence.leverage}
    added |= {column: getattr(influence, name) for column, name in INFLUENCE_COLUMNS.items()}
    if (weights := getattr(fits, "robust_weights", None)) is not None:
        added[".robust_weight"] = weights
    given = next((part.table for part in problems.parts.values() if part.table is not None), None)
    if problems.groups and given is not None and (table := as_table("data", given)) is not None:
        return add_columns(table, {name: values.copy() for name, values in added.items()})
    rows = problems.fitted_rows()
    owners, places = fits._rows().locate(rows)
    return _table(fits, owners, {"row": places} | {k: v.ravel()[rows] for k, v in added.items()})


def summary(fits: ReportedBatch) -> text.Summary:
    """Return how the fits ended, and the quartiles of each coefficient."""
    reasons, counts = np.unique(fits.status, return_counts=True)
    ends = ", ".join(f"{reasons[i]}: {counts[i]:,}" for i in np.argsort(-counts, kind="stable"))
    lines = [f"{text.count(fits.ok.size, 'fit')} ({ends})"]
    if fits.ok.any():
        spread = np.percentile(fits.coef[fits.ok], [0, 25, 50, 75, 100], axis=0).T
        width = max(map(len, fits.names))
        titles = "Least", "25%", "Median", "75%", "Most"
        lines += ["", " " * width + "".join(f"{title:>12}" for title in titles)]
        for name, values in zip(fits.names, spread, strict=True):
            lines.append(f"{name:<{width}}" + "".join(f"{text.number(x):>12}" for x in values))
    return text.Summary("\n".join(lines))

"""A batch as tables and as text. Columns are those of a single fit, led by the keys."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.columns import Array, as_table
from ..data.keys import key_column
from ..data.new_tables import make_table
from ..inference.influence.measures import most_influential, to_top_count
from ..reports import summary as text
from ..reports.tidying import GLANCE_COLUMNS, INFLUENCE_COLUMNS, add_columns
from ..support.checks import to_flag
from ..support.frozen import quiet

if TYPE_CHECKING:
    from .fit import BatchFit
    from .influence import BatchInfluence


def _labels(fits: "BatchFit", problems: Array) -> dict[str, Any]:
    """The keys of some problems or, in a stack, their places along each axis."""
    if fits.keys is None:
        axes = ["fit"] if len(fits.shape) == 1 else [f"fit{i}" for i in range(len(fits.shape))]
        return dict(zip(axes, np.unravel_index(problems, fits.shape), strict=True))
    keys, names = fits.keys, fits._key_names
    fields = {name: keys[name] if len(names) > 1 else keys for name in names}
    return {name: key_column(field, problems, fits._library) for name, field in fields.items()}


def _table(fits: "BatchFit", problems: Array, columns: dict[str, Array]) -> Any:
    """The keys keep their names. Strings become lists, which every library takes."""
    labels = _labels(fits, problems)
    for name in labels.keys() & columns.keys():
        columns = {f"{own}_2" if own == name else own: values for own, values in columns.items()}
    plain: dict[str, Any] = {
        name: values.tolist() if values.dtype == object else values.flatten()
        for name, values in columns.items()
    }
    return make_table(labels | plain, fits._library)


def tidy(fits: "BatchFit", limits: bool, level: float, exponentiate: bool) -> Any:
    count, p = fits.ok.size, len(fits.names)
    estimates = {"estimate": fits.coef}
    if to_flag("conf_int", limits):
        estimates["conf_low"], estimates["conf_high"] = np.moveaxis(fits.conf_int(level), -1, 0)
    if to_flag("exponentiate", exponentiate):
        with quiet():
            estimates = {name: np.exp(values) for name, values in estimates.items()}
    columns = {
        "term": np.tile(np.array(fits.names, object), count),
        "estimate": estimates.pop("estimate"),
        "std_error": fits.se,
        "statistic": fits.statistic,
        "p_value": fits.p_values,
    }
    return _table(fits, np.repeat(np.arange(count), p), columns | estimates)


def glance(fits: "BatchFit") -> Any:
    columns = {"status": fits.status.ravel()}
    for column, members in GLANCE_COLUMNS.items():
        found = (value for name in members if (value := getattr(fits, name, None)) is not None)
        if (value := next(found, None)) is not None:
            columns[column] = value
    return _table(fits, np.arange(fits.ok.size), columns)


def _places(fits: "BatchFit", rows: Array) -> tuple[Array, Array]:
    """For rows of a flattened per-row result: their problems, and their `row` in the input."""
    problems = fits._rows()
    if not problems.groups:
        return np.divmod(rows, problems.rows)
    owners = np.zeros(problems.rows, np.intp)
    owners[problems.groups.order] = np.repeat(np.arange(problems.count), np.diff(problems.starts))
    return owners[rows], rows


def augment(fits: Any) -> Any:
    problems, influence = fits._rows(), fits.influence()
    added = {".fitted": fits.fitted, ".resid": fits.resid, ".hat": influence.leverage}
    added |= {column: getattr(influence, name) for column, name in INFLUENCE_COLUMNS.items()}
    if hasattr(fits, "robust_weights"):
        added[".robust_weight"] = fits.robust_weights
    given = next((part.table for part in problems.parts.values() if part.table is not None), None)
    if given is not None and (table := as_table("data", given)) is not None:
        return add_columns(table, {name: values.copy() for name, values in added.items()})
    rows = np.sort(problems.groups.order) if problems.groups else np.arange(problems.total)
    owners, places = _places(fits, rows)
    return _table(fits, owners, {"row": places} | {k: v.ravel()[rows] for k, v in added.items()})


def top(fits: "BatchFit", influence: "BatchInfluence", k: int) -> Any:
    k = to_top_count(k)
    rows = most_influential(influence.cooks_distance.ravel(), influence.leverage.ravel(), k)
    owners, places = _places(fits, rows)
    names = "leverage", "cooks_distance", "student_resid", "dffits"
    columns = {name: getattr(influence, name).ravel()[rows] for name in names}
    return _table(fits, owners, {"row": places} | columns)


def summary(fits: "BatchFit") -> text.Summary:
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

"""A fit as tables, with the columns of R's broom in snake case.

A column appears if the fit has the member behind it, so a new model needs nothing here.
"""

from typing import Any

import numpy as np

from ..data.columns import Array, Columns, as_table, check_aligned, series_as_frame
from ..data.frames import is_row
from ..data.frequencies import FREQUENCIES
from ..data.new_tables import extend_table, free_names, make_table
from ..inference import observed
from ..rows.repeated import are_repeated, precisions
from ..support.checks import to_flag
from ..support.frozen import quiet
from .protocols import HasInference, HasInfluence, Reported, ReportedWithRows

#: Each column of `glance`, with the members that it may come from.
GLANCE_COLUMNS = {
    "r_squared": ("r2",),
    "adj_r_squared": ("adj_r2",),
    "within_r_squared": ("r2_within",),
    "sigma": ("sigma", "scale"),
    "statistic": ("f_statistic",),
    "p_value": ("f_p_value",),
    "df": ("_df_wald", "_df_model"),
    "null_deviance": ("null_deviance",),
    "df_null": ("_df_null",),
    "log_lik": ("loglik",),
    "aic": ("aic",),
    "bic": ("bic",),
    "deviance": ("deviance", "rss"),
    "dispersion": ("dispersion",),
    "theta": ("theta",),
    "power": ("power",),
    "objective": ("objective",),
    "df_residual": ("df_resid",),
    "nobs": ("n_obs",),
    "converged": ("converged",),
    "n_iter": ("n_iter",),
}
INFLUENCE_COLUMNS = {".sigma": "sigma_loo", ".cooksd": "cooks_distance", ".std_resid": "std_resid"}


def leading_axis(fit: Reported) -> dict[str, Array]:
    """Return the column that labels a fit's leading axis, if it has one."""
    if fit._quantiles is not None:
        return {"quantile": fit._quantiles.copy()}
    return {} if fit._flat else {"response": np.array(fit._response_names)}


def terms(fit: Reported) -> dict[str, Array]:
    """Return the columns that say which coefficient a row of a table is for."""
    columns, groups = {}, fit.coef.size // max(len(fit.names), 1)
    if fit._classes is not None:
        columns["y_level"] = np.repeat(fit._classes[1:], len(fit.names))
    else:
        columns = {
            name: np.repeat(keys, len(fit.names)) for name, keys in leading_axis(fit).items()
        }
    columns["term"] = np.tile(fit.names, groups)
    return columns


def coefficient_columns(
    result: HasInference, conf_int: Any, level: float, exponentiate: Any, method: str | None = None
) -> dict[str, Array]:
    """Return the numeric columns of `tidy` for one fit or many, each as a new flat array."""
    members = {"estimate": result.coef, "std_error": result.se}
    if hasattr(result, "p_values"):  # A posterior has none.
        members |= {"statistic": result.statistic, "p_value": result.p_values}
    if not isinstance(conf_int, int | np.bool_) or conf_int not in (True, False):
        raise TypeError(f"conf_int must be True or False, not {conf_int!r}; see level=")
    exponentiate = to_flag("exponentiate", exponentiate)
    if conf_int:
        ends = result.conf_int(level) if method is None else result.conf_int(level, method)
        members["conf_low"], members["conf_high"] = ends.reshape(-1, 2).T
    ratios = ("estimate", "conf_low", "conf_high") if exponentiate else ()
    with quiet():
        return {name: (np.exp(v) if name in ratios else v).flatten() for name, v in members.items()}


def measure_columns(result: object) -> dict[str, Any]:
    """Return each column of `glance` for which a result, of one fit or many, has a member."""
    columns = {}
    for column, members in GLANCE_COLUMNS.items():
        found = (value for name in members if (value := getattr(result, name, None)) is not None)
        if (value := next(found, None)) is not None:
            columns[column] = value
    return columns


def measures(fit: Reported) -> dict[str, Array]:
    """Return the columns of one fit's `glance`, which has a row for each response."""
    responses, columns = fit._response_names, leading_axis(fit)
    return columns | {name: np.full(len(responses), v) for name, v in measure_columns(fit).items()}


def augment_own(fit: ReportedWithRows, data: Any, options: dict[str, Any]) -> Any:
    """Return the rows of the fit, or `data` in their place, with what the fit says of each."""
    rows = fit._unchanged_rows()
    plain = options["interval"] is None and options.get("scale", "response") == "response"
    added = _predictions(fit, fit.fitted if plain else fit._predict_own(**options))
    added |= _by_outcome(fit, ".resid", fit.resid)
    if (weights := fit._robust_weights) is not None:
        added[".robust_weight"] = weights.copy()
    if isinstance(fit, HasInfluence):
        influence = fit.influence()
        added[".hat"] = influence.leverage.copy()
        for column, name in INFLUENCE_COLUMNS.items():
            added |= _by_outcome(fit, column, getattr(influence, name).T)
    table = observed.whole_table(rows) if data is None else _matching(data, rows)
    if table is None:
        table = _frame(_arguments(fit), fit._library, rows.index)
    return add_columns(table, added)


def augment_new(fit: ReportedWithRows, new: Any, options: dict[str, Any]) -> Any:
    """Return new rows with their predictions, and with residuals if they hold the response."""
    import narwhals as nw

    from ..inference.scoring import responses_in

    new = observed.new_table(fit, new)
    if not fit._spec and is_row(new, fit._columns or ()):
        new = series_as_frame(new, fit._columns or ())
    predictions = fit.predict(new, **options)
    means = predictions.fit if options["interval"] else predictions
    added, table = _predictions(fit, predictions), observed.to_frame("new", new, len(means))
    if not isinstance(table, nw.DataFrame):
        x = fit._new_predictors(new)
        if x.sparse or not x.count:
            return make_table(added, x.library or fit._library, x.index)
        columns = observed.named_columns(x, x.names or fit._columns)
        return add_columns(_frame(columns, x.library or fit._library, x.index), added)
    on_response = options.get("scale", "response") == "response" and fit._classes is None
    if on_response and (y := responses_in(fit, table)) is not None:
        added |= _by_outcome(fit, ".resid", (y.ravel() if fit._flat else y) - means)
    return add_columns(table, added)


def _predictions(fit: ReportedWithRows, predictions: Any) -> dict[str, Array]:
    """Return the columns for an array of predictions, or for a `Prediction`."""
    if isinstance(predictions, np.ndarray):
        return _by_outcome(fit, ".fitted", predictions)
    columns: dict[str, Array] = {}
    for column, name in (".fitted", "fit"), (".lower", "lower"), (".upper", "upper"):
        columns |= _by_outcome(fit, column, getattr(predictions, name))
    return columns | _by_outcome(fit, ".se_fit", predictions.se)


def _by_outcome(fit: ReportedWithRows, column: str, values: Array) -> dict[str, Array]:
    """Return a column for each outcome. They are copies, as the caller may write to the table."""
    if values.ndim == 1:
        return {column: values.copy()}
    return {f"{column}_{name}": v.copy() for name, v in zip(fit._outcomes, values.T, strict=True)}


def _arguments(fit: ReportedWithRows) -> dict[str, Array]:
    """Return the responses, predictors, weights and offset of a fit to arrays."""
    rows = fit._rows()
    assert rows.y is not None
    if fit._classes is not None:
        used = fit._in_fit()
        codes = np.where(used, observed.responses_of(rows)[:, 0], 0).astype(np.intp)
        labels = fit._classes[codes]
        if not used.all():
            labels = labels.astype(object)
            labels[~used] = None
        before = {fit._response_names[0]: labels}
    else:
        before = observed.named_columns(rows.y, fit._observed_names)
    x = observed.named_columns(rows.x)
    parts = {"(weights)": rows.weights, "(offset)": rows.offset}
    after = {name: part.vector() for name, part in parts.items() if part}
    if are_repeated(rows):
        after["(frequencies)"] = np.maximum(rows.roles[FREQUENCIES][0].codes, 0)
        after["(weights)"] = precisions(rows)
    columns = _renamed(before, x) | x
    return columns | _renamed(after, columns)


def _renamed(columns: dict[str, Array], taken: Any) -> dict[str, Array]:
    return dict(zip(free_names(columns, taken), columns.values(), strict=True))


def _frame(columns: dict[str, Array], library: str, index: Any) -> Any:
    """Return a narwhals frame that shares no memory with the caller's arrays."""
    copies: dict[str, Any] = {
        name: values.tolist() if values.dtype == object else values.astype(_storable(values.dtype))
        for name, values in columns.items()
    }
    return as_table("data", make_table(copies, library, index if library == "pandas" else None))


def _storable(dtype: np.dtype[Any]) -> Any:
    return np.float32 if dtype.char == "e" else dtype.newbyteorder("=")


def _matching(data: Any, rows: Any) -> Any:
    """Return `data` as a narwhals frame, or raise if its rows are not those of the fit."""
    import narwhals as nw

    table = as_table("data", data)
    if not isinstance(table, nw.DataFrame):
        raise TypeError(f"data must be a data frame, not {type(data).__name__}")
    given = Columns("data", np.empty((len(table), 0)))
    own = Columns("the fit", np.empty((rows.x.rows, 0)))
    given.index, own.index = nw.maybe_get_index(table), rows.index
    check_aligned(own, [given])
    return table


def add_columns(table: Any, added: dict[str, Array]) -> Any:
    """Return a table with more columns, which get a suffix if any of their names is taken."""
    return extend_table(table, _renamed(added, table.columns))

"""`table`: several fits side by side, as a paper prints them."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from ..inference.hypotheses import positions_of, spellings
from ..support.checks import check_choice, check_length
from ..support.result import Result
from . import summary as text
from .reporting import InferenceReports, Reports, RowReports
from .typesetting import FORMATS, Cells, Number, TableLine

Heading = TypeVar("Heading")
#: A coefficient's name, and how many earlier coefficients of its fit have the same.
Key: TypeAlias = tuple[str, int]

#: The summary's stars, without its dot, which would read as a second decimal point.
_STARS = [(limit, mark) for limit, mark in text.STARS if "*" in mark]
_DIGITS, _MOST_DIGITS = 3, 7
_UNKNOWN = "—"


class FitColumn(NamedTuple):
    """What a table says of one response or class of a fit."""

    #: The cells of the head and those of the measures of fit, by the label of their row.
    head: dict[str, str]
    measures: dict[str, Number]
    #: The cells of each coefficient's estimate and of its standard error.
    coefficients: dict[Key, tuple[Number | str, Number | str]]
    #: The names of the effects that the fit absorbed.
    effects: tuple[str, ...]


def table(
    fits: Reports | Iterable[Reports] | Mapping[Heading, Reports],
    *,
    keep: str | Iterable[str] | None = None,
    drop: str | Iterable[str] | None = None,
    format: Literal["text", "markdown", "html", "latex"] = "text",
) -> str:
    """Return a table of fits side by side, with standard errors, stars and measures of fit.

    `fits` is one fit, a list, or a mapping from heading to fit. Each response or class has a
    column. `keep` names the coefficients to show, in order, and `drop` those to leave out. A
    formula's term, such as a factor, stands for all its coefficients, and spaces do not matter.
    Names are escaped for the `format`. "latex" needs the packages booktabs and dcolumn.

    >>> import fastreg as fr
    >>> data = {"y": [3.1, 4.9, 7.2, 8.8], "x": [1, 2, 3, 4]}
    >>> fits = {"Line": fr.ols("y ~ x", data), "Ridge": fr.ridge("y ~ x", data, alpha=1)}
    >>> for line in fr.table(fits, keep="x").splitlines()[4:6]:
    ...     print(line.split())
    ['x', '1.9400**', '1.62']
    ['(0.0906)']
    """
    check_choice("format", format, FORMATS)
    headed = _with_headings(fits)
    models = [fit for _, fit in headed]
    keys = list(dict.fromkeys(key for fit in models for key in _keys(fit)))
    keys.sort(key=lambda key: key != ("Intercept", 0))
    kept = keys if keep is None else _named("keep", keep, models)
    dropped = set() if drop is None else set(_named("drop", drop, models))
    columns = [column for heading, fit in headed for column in _columns(heading, fit)]

    head = [TableLine(label, [c.head.get(label, "") for c in columns]) for label in _HEAD]
    measures = [
        TableLine(label, [c.measures.get(label, "") for c in columns]) for label in _MEASURES
    ]
    body = []
    for key in (key for key in kept if key not in dropped):
        estimates, errors = zip(*(c.coefficients.get(key, ("", "")) for c in columns), strict=True)
        body += [TableLine(text.label(key[0]), list(estimates)), TableLine("", list(errors))]
    effects = [
        TableLine(
            f"Effects: {text.label(name)}", ["Yes" if name in c.effects else "No" for c in columns]
        )
        for name in dict.fromkeys(name for c in columns for name in c.effects)
    ]
    parts = head[1:], body, effects, measures
    sections = [[row for row in rows if any(row.cells)] for rows in parts]
    sections[0].insert(0, head[0])
    cells = Cells([rows for rows in sections if rows], _notes(headed, body))
    return text.Summary(FORMATS[format](cells))


def _several(value: object) -> Iterable[object]:
    """Return the items of an argument that may be one thing or several."""
    if isinstance(value, Iterable) and not isinstance(value, Result | str) and np.iterable(value):
        return value  # An array of no dimensions only claims to be iterable.
    return [value]


def _with_headings(fits: object) -> list[tuple[str, Reports]]:
    """Return each fit after its heading, which is its number unless a mapping gave one."""
    if isinstance(fits, Mapping):
        headed = [(text.label(str(heading)), fit) for heading, fit in fits.items()]
    else:
        check_length("fits", fits)
        headed = [(f"({i})", fit) for i, fit in enumerate(_several(fits), 1)]
    if not headed:
        raise ValueError("fits is empty, but a table needs at least one fit")
    for _, fit in headed:
        if not isinstance(fit, Reports):
            raise TypeError(
                "fits must be a single fit, or a list or mapping of single fits, but has a value "
                f"of type {type(fit).__name__}"
            )
    return headed


def _keys(fit: Reports) -> list[Key]:
    """Return the key of each coefficient, by which the fits share a row."""
    seen: Counter[str] = Counter()
    keys = []
    for name in (*fit.names, *_fixed(fit)):
        keys.append((name, seen[name]))
        seen[name] += 1
    return keys


def _fixed(fit: Reports) -> dict[str, float]:
    """Return the values of the parameters that were held fixed, which are not among `names`."""
    names, values = fit._with_fixed([math.nan] * len(fit._labels))
    free = set(fit._labels)
    return {name: value for name, value in zip(names, values, strict=True) if name not in free}


def _named(argument: str, words: str | Iterable[str], fits: list[Reports]) -> list[Key]:
    """Return the coefficients that these names of coefficients and terms stand for, in order."""
    meanings: dict[str, list[Key]] = {}
    for fit in fits:
        keys = _keys(fit)
        for term in fit._spec.terms if fit._spec else ():
            for name in spellings(term):
                meanings.setdefault(name, []).extend(keys[j] for j in term.columns)
        for key in keys:
            meanings.setdefault(key[0], []).append(key)
    names, chosen = list(meanings), []
    for word in sorted(words, key=str) if isinstance(words, Set) else _several(words):
        if not isinstance(word, str):
            raise TypeError(
                f"{argument} must hold names of coefficients or terms, not {word!r:.40}"
            )
        if not (found := positions_of(word, names)):
            known = text.name_list(names, [True] * len(names))
            raise ValueError(
                f"{word!r} in {argument} is not a coefficient or a term of any fit; "
                f"the names are {known}"
            )
        chosen += [key for j in found for key in meanings[names[j]]]
    return list(dict.fromkeys(chosen))


def _columns(heading: str, fit: Reports) -> list[FitColumn]:
    """Return a fit's column for each response, or for each class but the reference."""
    keys, classes, has_errors = _keys(fit), fit._classes, isinstance(fit, InferenceReports)
    members = [fit.coef, *[np.full(fit.coef.shape, np.nan)] * 2]
    if isinstance(fit, InferenceReports):
        members[1:] = fit.se, members[2] if fit._why_no_stars else fit.p_values
    outcomes = len(np.atleast_2d(fit.coef))
    by_outcome = np.stack(members, axis=-1).reshape(outcomes, len(fit.names), 3).tolist()
    columns, effects = [], tuple(getattr(fit, "_absorbed_levels", ()))
    for i, numbers in enumerate(by_outcome):
        head, response = {"": heading}, i if classes is None else 0
        if isinstance(fit, RowReports):
            head["Response"] = text.label(fit._response_names[response])
        if classes is not None:
            head["Class"] = text.label(str(classes[i + 1]))
        cells = [_coefficient(coef, se, p, has_errors) for coef, se, p in numbers]
        cells += [(Number.of(f"{value:.7g}"), "(fixed)") for value in _fixed(fit).values()]
        # The classes share one set of measures, which goes under the first.
        measures = _measures(fit, i) if i == response else {}
        columns.append(FitColumn(head, measures, dict(zip(keys, cells, strict=True)), effects))
    return columns


def _coefficient(
    coef: float, se: float, p_value: float, has_error: bool
) -> tuple[Number | str, Number | str]:
    """Return the cells of an estimate and its error, which end at the same decimal place.

    The estimate goes further if it needs to for three digits, and stops at seven.
    """
    if math.isnan(coef):
        return _UNKNOWN, ""
    if math.isnan(se):
        return Number.of(_significant(coef)), f"({_UNKNOWN})" * has_error
    size, digits = max(abs(coef), se), _DIGITS
    if 0 < se < size < math.inf:
        digits = min(digits + _exponent(coef) - _exponent(se), _MOST_DIGITS)
    stars = next((mark for limit, mark in _STARS if p_value < limit), "")
    error = _significant(se, size=size)
    return Number.of(_significant(coef, digits, size), stars), Number.of(f"({error})")


def _exponent(value: float) -> int:
    return math.floor(math.log10(abs(value)))


def _significant(value: float, digits: int = _DIGITS, size: float = 0.0) -> str:
    """Return a number to so many digits, with an exponent if it, or else `size`, is extreme."""
    if value and not 1e-4 <= (size or abs(value)) < 1e8:
        return f"{value:.{digits - 1}e}"
    return text.aligned(np.array([value + 0.0]), digits)[0]  # The sum turns −0 into 0.


def _share(value: float) -> str:
    """Return a proportion to three decimals, or to as many as tell it from 1."""
    return text.share(value) if 0.999 < value < 1 - 1e-9 else f"{value:z.3f}"


def _criterion(value: float) -> str:
    """Return a number whose differences matter, such as an AIC, to one decimal."""
    return f"{value:z,.1f}" if abs(value) < 1e12 else _significant(value, _MOST_DIGITS)


def _total(value: float) -> str:
    """Return a sum over the rows that may have any units, such as a deviance."""
    return _criterion(value) if 100 <= value < 1e8 else _significant(value, 4)


_HEAD = "", "Response", "Class"
#: Each row of measures, with the member behind it and its form. A fit fills those that it has.
_MEASURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "Observations": ("n_obs", "{:,}".format),
    "R²": ("r2", _share),
    "Adjusted R²": ("adj_r2", _share),
    "Within R²": ("r2_within", _share),
    "Residual std. error": ("sigma", _significant),
    "Residual scale": ("scale", _significant),
    "Objective": ("objective", _total),
    "Deviance": ("deviance", _total),
    "Dispersion": ("dispersion", _significant),
    "Theta": ("theta", _significant),
    "Tweedie power": ("power", _significant),
    "Box–Cox lambda": ("lam", _significant),
    "Variance ratio": ("variance_ratio", _significant),
    "Penalty (alpha)": ("alpha", _significant),
    "Components": ("n_components", str),
    "Log-likelihood": ("loglik", _criterion),
    "AIC": ("aic", _criterion),
    "BIC": ("bic", _criterion),
}


def _measures(fit: Reports, response: int) -> dict[str, Number]:
    """Return the cells of the measures that a fit has for one response."""
    cells = {}
    for label, (member, form) in _MEASURES.items():
        value = getattr(fit, member, None)
        if isinstance(value, np.ndarray):
            value = value[response]
        is_fixed = member == "dispersion" and value == 1
        if value is not None and not math.isnan(value) and not is_fixed:
            cells[label] = Number.of(form(value))
    return cells


def _notes(headed: list[tuple[str, Reports]], body: list[TableLine]) -> list[str]:
    """Return the lines that say how each column was fitted, and what the marks in `body` mean."""
    alike: dict[str, list[str]] = {}
    for heading, fit in headed:
        alike.setdefault(_description(fit), []).append(heading)
    notes = list(alike)
    if len(alike) > 1:
        notes = [f"{', '.join(headings)}: {description}" for description, headings in alike.items()]
    if any(cell in (_UNKNOWN, f"({_UNKNOWN})") for row in body for cell in row.cells):
        notes.append("A dash marks what cannot be estimated, such as an aliased coefficient.")
    if any(isinstance(fit, InferenceReports) for _, fit in headed):
        legend = ", ".join(f"{mark} p < {limit}" for limit, mark in _STARS)
        notes.append("Standard errors are in parentheses.")
        if any(isinstance(fit, InferenceReports) and not fit._why_no_stars for _, fit in headed):
            notes.append(f"{legend}.")
    return notes


def _description(fit: Reports) -> str:
    """Return sentences on the model, its kind of covariance, and any reason to distrust it."""
    sentences = [fit._title()]
    if isinstance(fit, InferenceReports):
        sandwich = getattr(fit, "_sandwich", None)
        kind = sandwich.description if sandwich else fit._usual_errors
        sentences.append(f"Standard errors: {kind}")
        sentences += filter(None, [fit._why_no_stars])
    solution = getattr(fit, "_solution", None)
    if solution is not None and hasattr(fit, "r2") and not solution.has_constant:
        sentences.append("With no intercept, R² is uncentred")
    if np.any(at_bound := getattr(fit, "at_bound", ())):
        sentences.append(f"On a bound: {text.name_list(fit.names, at_bound)}")
    if not np.all(getattr(fit, "converged", True)):
        sentences.append("Did NOT converge")
    return " ".join(f"{sentence}." for sentence in sentences)

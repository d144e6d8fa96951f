"""What became of each problem: the single fits of those handed over, and the warnings."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fastreg_kernels.batch import job as j

from ..data.columns import Array
from ..data.faults import raise_first_fault
from ..models.gaps import dropped_message
from ..support import alerts
from ..support.alerts import ConvergenceWarning, MissingDataWarning, RankWarning, SeparationWarning
from ..support.errors import BadValueError, FitError
from ..support.progress import Progress
from .problems import Problems
from .running import Fitter, Outputs

#: Each code's `status`, with the warning that counts it.
REASONS: dict[int, tuple[str, type[Warning] | None]] = {
    j.OK: ("ok", None),
    j.ALIASED: ("rank deficient", RankWarning),
    j.UNCONVERGED: ("not converged", ConvergenceWarning),
    j.SEPARATED: ("separated", SeparationWarning),
    j.NO_ROWS: ("no rows", MissingDataWarning),
    j.INFINITE: ("infinite value", ConvergenceWarning),
    j.NEGATIVE_WEIGHT: ("negative weight", ConvergenceWarning),
    j.OUT_OF_RANGE: ("response out of range", ConvergenceWarning),
    j.BAD_START: ("invalid start", ConvergenceWarning),
    j.HANDED_OVER: ("failed", ConvergenceWarning),
}
_CODES = {reason: code for code, (reason, _) in REASONS.items()}
_NONE = np.empty(0, np.intp)
_COUNTS = {j.USED: "n_obs", j.RANK: "rank", j.STEPS: "n_iter", j.DF_TEST: "df_test"}


def has_estimates(codes: Array) -> Array:
    return (codes >= j.OK) & (codes <= j.UNCONVERGED)


def _fit_alone(problems: Problems, fitter: Fitter, b: Any) -> tuple[int, Any]:
    """The code, with the fit or the error."""
    try:
        with alerts.withheld() as kinds:
            fit = fitter.single(problems, b)
    except FitError as error:
        return _CODES[error.status], error
    except (ValueError, ArithmeticError) as error:
        return j.HANDED_OVER, error
    found = (code for code in (j.SEPARATED, j.UNCONVERGED, j.ALIASED) if REASONS[code][1] in kinds)
    return next(found, j.OK), fit


def refit(problems: Problems, fitter: Fitter, chosen: Array) -> Iterator[tuple[int, Any]]:
    """The single fits of problems that are known to have one, without their warnings."""
    for b in chosen.tolist():
        if not isinstance(fit := _fit_alone(problems, fitter, b)[1], Exception):
            yield b, fit


def finish(
    problems: Problems, fitter: Fitter, outputs: Outputs, members: Sequence[str], bar: Progress
) -> tuple[Array, dict[str, Array]]:
    """Fit the problems that were handed over, and blank the estimates of all that have failed.

    Returns which were fitted here, and their values of `members`.
    """
    measures, error = outputs.measures, None
    if measures[j.STATUS].max() <= j.UNCONVERGED:
        return _NONE, dict.fromkeys(members, _NONE)
    handed = np.flatnonzero(measures[j.STATUS] == j.HANDED_OVER)
    values = np.full((len(members), len(handed)), np.nan)
    for places in _calls(measures[j.DROPPED, handed] == 0, fitter.together):
        b = handed[places]
        code, fit = _fit_alone(problems, fitter, b)
        measures[j.STATUS, b] = code
        if code == j.HANDED_OVER:
            error = error or fit
        elif code <= j.UNCONVERGED:
            outputs.coef[b], outputs.se[b] = fit.coef, fit.se
            for plane, name in _COUNTS.items():
                measures[plane, b] = getattr(fit, name, 0)
            values[:, places] = [getattr(fit, name, None) for name in members]
        bar.update(np.size(b))
    failed = np.flatnonzero(measures[j.STATUS] > j.UNCONVERGED)
    if error and len(failed) == problems.count:  # The call is at fault, more likely than the data.
        raise error
    outputs.coef[failed] = outputs.se[failed] = measures[j.OBJECTIVE :, failed] = np.nan
    measures[j.USED, failed] = measures[j.RANK, failed] = 0
    fitted = has_estimates(measures[j.STATUS, handed])
    return handed[fitted], dict(zip(members, values[:, fitted], strict=True))


def _calls(complete: Array, together: int) -> Iterator[Any]:
    """For each call of the single fit's function, the place of its problem, or those of several."""
    joint = complete & (together > 1)
    places = np.flatnonzero(joint)
    yield from (places[first : first + together] for first in range(0, len(places), together))
    yield from np.flatnonzero(~joint).tolist()


def raise_missing(problems: Problems, measures: Array) -> None:
    for b in np.flatnonzero(measures[j.DROPPED])[:1].tolist():
        try:
            raise_first_fault(problems.one(b).values(), nan_allowed=False)
        except BadValueError as error:
            raise BadValueError(f"in {problems.describe(b)}, {error}") from None
    if problems.groups and problems.total < problems.rows:
        raise BadValueError('by has a missing key; pass missing="drop" to leave such rows out')


def warn_of_all(problems: Problems, measures: Array, causes: Mapping[int, str] = {}) -> None:
    """Give one warning of each kind. `causes` has anything more to say of a status code."""
    codes, rows = measures[j.STATUS], problems.rows if problems.groups else problems.total
    if codes.max() == j.OK and rows == problems.total and not np.count_nonzero(measures[j.DROPPED]):
        return
    counts = np.bincount(codes[codes != j.OK].astype(np.intp), minlength=len(REASONS) + 1)
    sentences: dict[type[Warning], list[str]] = {}
    if dropped := int(measures[j.DROPPED].sum()) + rows - problems.total:
        sentences[MissingDataWarning] = [dropped_message(dropped, rows)]
    for code, (reason, kind) in REASONS.items():
        if kind and counts[code]:
            first = problems.describe(int((codes == code).argmax()))
            sentences.setdefault(kind, []).append(
                f'status is "{reason}" for {counts[code]:,} of {problems.count:,} fits (first for '
                f"{first}){causes.get(code, '')}"
            )
    for kind, parts in sentences.items():
        alerts.warn("; ".join(parts), kind)

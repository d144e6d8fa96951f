"""What became of each problem: the single fits of those handed over, and the warnings."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..data.columns import Array
from ..data.faults import raise_first_fault
from ..models.warnings import dropped_message
from ..support import alerts
from ..support.alerts import ConvergenceWarning, MissingDataWarning, RankWarning, SeparationWarning
from ..support.errors import BadValueError, FitError
from ..support.progress import Progress
from ..support.types import Missing
from .lazy import map_blocks
from .measures import Measures, Status
from .problems import Problems
from .running import ESTIMATES, NO_BAR, NO_PROBLEMS, Fitter, Outputs, merged

#: Each code's `status`, with the warning that counts it.
REASONS: dict[int, tuple[str, type[Warning] | None]] = {
    Status.OK: ("ok", None),
    Status.RANK_DEFICIENT: ("rank deficient", RankWarning),
    Status.NOT_CONVERGED: ("not converged", ConvergenceWarning),
    Status.SEPARATED: ("separated", SeparationWarning),
    Status.NO_ROWS: ("no rows", MissingDataWarning),
    Status.INFINITE: ("infinite value", ConvergenceWarning),
    Status.NEGATIVE_WEIGHT: ("negative weight", ConvergenceWarning),
    Status.OUT_OF_RANGE: ("response out of range", ConvergenceWarning),
    Status.BAD_START: ("invalid start", ConvergenceWarning),
    Status.HANDED_OVER: ("failed", ConvergenceWarning),
    Status.MASKED: ("masked", None),
}
CODES = {reason: code for code, (reason, _) in REASONS.items()}
#: The `Measures` that are taken from a single fit.
_COUNTS = "n_obs", "rank", "n_iter", "df_test"


def to_words(codes: Array) -> Array:
    """Return the `status` that each code stands for."""
    return np.array(["", *CODES], object)[codes.astype(np.intp)]


def count_ends(codes: Array) -> str:
    """Return how many fits have each status, the commonest first."""
    counts = np.bincount(codes.astype(np.intp))
    found = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    return ", ".join(f"{REASONS[code][0]}: {counts[code]:,}" for code in found.tolist())


def attempt(single: Callable[[], Any]) -> tuple[int, Any]:
    """Call the single fit's function, and return the status with the fit or the error."""
    try:
        with alerts.withheld() as kinds:
            fit = single()
    except FitError as error:
        return CODES[error.status], error
    except (ValueError, ArithmeticError) as error:
        return Status.HANDED_OVER, error
    codes = Status.SEPARATED, Status.NOT_CONVERGED, Status.RANK_DEFICIENT
    return next((code for code in codes if REASONS[code][1] in kinds), Status.OK), fit


def refit(problems: Problems, fitter: Fitter, chosen: Array) -> Iterator[tuple[int, Any]]:
    """Yield the single fits of problems that are known to have one, without their warnings."""
    for b in chosen.tolist():
        if not isinstance(fit := attempt(partial(fitter.single, problems, b))[1], Exception):
            yield b, fit


class Finished(NamedTuple):
    """The estimates of a batch, once its single fits have been made."""

    outputs: Outputs
    #: The problems that the single fit's function fitted, and their values of the `members`.
    alone: Array
    members: dict[str, Array]
    #: The first error of that function that no status stands for.
    error: Exception | None = None
    #: True only if every fit is ok and has all its rows, so that there is nothing to warn of.
    is_clean: bool = False


def fit_all(problems: Problems, fitter: Fitter, missing: Missing, bar: Progress) -> Finished:
    """Take the problems through all the tiers."""
    if not problems.is_lazy:
        found = _fit_in_memory(problems, fitter, missing, bar)
    else:
        blocks = map_blocks(_fit_in_memory, problems, fitter, bar)
        outputs = ((places, own.outputs) for places, own in blocks)
        found = Finished(
            merged(problems, len(fitter.names), ESTIMATES, outputs),
            np.concatenate([NO_PROBLEMS, *(places[own.alone] for places, own in blocks)]),
            {
                name: np.concatenate([NO_PROBLEMS, *(own.members[name] for _, own in blocks)])
                for name in fitter.members
            },
            next((own.error for _, own in blocks if own.error), None),
        )
        _blank_failed(found.outputs)
        if missing == "raise":
            raise_missing(problems, found.outputs.measures)
    if found.error and not found.outputs.measures.has_estimates.any():
        raise found.error  # The call is at fault, more likely than the data.
    return found


def _fit_in_memory(
    problems: Problems, fitter: Fitter, missing: Missing = None, bar: Progress = NO_BAR
) -> Finished:
    """Run the kernels, fit the problems that they hand over, and blank all that have failed."""
    outputs = fitter.run(problems, bar)
    measures, members, error = outputs.measures, fitter.members, None
    if missing == "raise":
        raise_missing(problems, measures)
    if (worst := measures.worst) <= Status.NOT_CONVERGED:
        # NumPy counts integers much faster than floats.
        is_clean = worst == Status.OK and not np.count_nonzero(measures.n_dropped.view(np.int64))
        return Finished(outputs, NO_PROBLEMS, dict.fromkeys(members, NO_PROBLEMS), None, is_clean)
    handed = np.flatnonzero(measures.status == Status.HANDED_OVER)
    values = np.full((len(members), len(handed)), np.nan)
    for places in _calls(measures.n_dropped[handed] == 0, fitter.together):
        b = handed[places]
        code, fit = attempt(partial(fitter.single, problems, b))
        measures.status[b] = code
        if code == Status.HANDED_OVER:
            error = error or fit
        elif code <= Status.NOT_CONVERGED:
            outputs.coef[b], outputs.se[b] = fit.coef, fit.se
            for name in _COUNTS:
                getattr(measures, name)[b] = getattr(fit, name, 0)
            values[:, places] = [getattr(fit, name, None) for name in members]
        bar.update(np.size(b))
    _blank_failed(outputs)
    fitted = measures.has_estimates[handed]
    found = dict(zip(members, values[:, fitted], strict=True))
    return Finished(outputs, handed[fitted], found, error)


def _blank_failed(outputs: Outputs) -> None:
    failed = outputs.measures.status > Status.NOT_CONVERGED
    for estimates in outputs.coef, outputs.se:
        np.copyto(estimates, np.nan, where=failed[:, None])
    outputs.measures.blank(failed)


def _calls(complete: Array, together: int) -> Iterator[Any]:
    """Yield, for each call of the single fit's function, the places of its problem or problems."""
    joint = complete & (together > 1)
    places = np.flatnonzero(joint)
    yield from (places[first : first + together] for first in range(0, len(places), together))
    yield from np.flatnonzero(~joint).tolist()


def raise_missing(problems: Problems, measures: Measures) -> None:
    """Raise for the first row that was dropped, if any, as `missing="raise"` asks."""
    for b in np.flatnonzero(measures.n_dropped)[:1].tolist():
        try:
            raise_first_fault(problems.one(b).values(), nan_allowed=False)
        except BadValueError as error:
            raise BadValueError(f"in {problems.describe(b)}, {error}") from None
    if problems.total < problems.given_rows:
        raise BadValueError('by has a missing key; pass missing="drop" to leave such rows out')


def warn_of_all(problems: Problems, measures: Measures, causes: Mapping[int, str] = {}) -> None:
    """Give one warning of each kind. `causes` has anything more to say of a status code."""
    codes, rows = measures.status, problems.given_rows
    counts = np.bincount(codes[codes != Status.OK].astype(np.intp), minlength=len(REASONS) + 1)
    sentences: dict[type[Warning], list[str]] = {}
    if dropped := int(measures.n_dropped.sum()) + rows - problems.total:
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

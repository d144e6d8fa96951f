"""All the numbers in a result, by name, and ways to compare two such sets."""

import inspect
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cache

import numpy as np
import pytest

from ..helpers.comparisons import quietly
from ..helpers.models import MODELS
from ..helpers.samples import sample

#: FASTREG_TEST_SHARE=1 tries every case on every model, which takes minutes.
IS_THOROUGH = os.environ.get("FASTREG_TEST_SHARE") == "1"
#: Counts of steps and gradients at the end, which rounding changes.
_INCIDENTAL = {"n_iter", "n_iter_", "nfev", "njev", "optimality", "grad", "status"}
_METHODS = "conf_int", "influence"
#: The members that any fault in reading the rows would spoil.
CHIEF = "coef", "coef_", "se", "n_obs", "resid", "fitted"

ROWS = sample()
N = len(ROWS.row)
SAMPLES = {
    "weighted": ROWS,
    "plain": ROWS.plain(),
    "whole": ROWS.whole(),
    "whole, plain": ROWS.whole().plain(),
}


def models_with(*clauses):
    """Return the mark that runs a test on each model that lacks none of these."""
    names = [name for name, model in MODELS.items() if model.lacks.isdisjoint(clauses)]
    return pytest.mark.parametrize("name", names)


each_model = models_with()


def in_turn(name, cases, step):
    """Return every `step`th case, from a start that moves on with each line of the table."""
    return list(cases) if IS_THOROUGH else list(cases)[list(MODELS).index(name) % step :: step]


def fit(name, rows, **changes):
    return quietly(MODELS[name], rows, **changes)


@cache
def usual(name, kind="weighted", members=None):
    """Return the numbers of a model's fit to one of `SAMPLES`."""
    return numbers(fit(name, SAMPLES[kind]), members)


def is_ours(result):
    return type(result).__module__.startswith("fastreg")


def numbers(result, members=None):
    """Return float arrays by name: of some members, or of all that a result gives unasked."""
    return quietly(_numbers, result, members, "")


def _numbers(result, members, path):
    if isinstance(result, np.ndarray | np.number | float | int) or hasattr(result, "dask"):
        values = np.asarray(result)
        return {path: values.astype(float)} if values.dtype.kind in "biuf" else {}
    if isinstance(result, Mapping):
        parts = result
    elif is_ours(result) and not isinstance(result, tuple):
        parts = _members(result, members) if path.count(".") < 2 else {}
    elif isinstance(result, tuple):
        parts = dict(zip(getattr(result, "_fields", range(len(result))), result, strict=True))
    else:
        names = getattr(result, "column_names", getattr(result, "columns", ()))
        parts = {name: np.asarray(result[name]) for name in names}
    found = {}
    for name, part in parts.items():
        if name not in _INCIDENTAL:
            found |= _numbers(part, members, f"{path}.{name}")
    return found


def _members(result, members):
    found = {}
    for name in members or [name for name in dir(result) if name[0] != "_" and name != "params"]:
        is_method = inspect.isfunction(getattr(type(result), name, None))
        if name in _METHODS or not is_method:
            with suppress(AttributeError, TypeError, ValueError):  # A member may refuse.
                member = getattr(result, name)
                found[name] = member() if is_method else member
    return found


def differences(found, expected, tolerance=1e-6):
    """Return a line for each member that is not the same, relative to its largest value."""
    assert expected, "there is nothing to compare"
    lines = [f"{name} is absent" for name in expected.keys() - found.keys()]
    for name in expected.keys() & found.keys():
        got, wanted = found[name], expected[name]
        if got.shape != wanted.shape:
            lines.append(f"{name} has the shape {got.shape}, not {wanted.shape}")
        elif got.tobytes() != wanted.tobytes():
            size = np.abs(wanted).max(where=np.isfinite(wanted), initial=1e-6)
            with np.errstate(all="ignore"):
                is_close = (abs(got - wanted) <= tolerance * size) | (got == wanted)
            if (wrong := ~(is_close | (np.isnan(got) & np.isnan(wanted)))).any():
                lines.append(f"{name} has {got[wrong][0]} for {wanted[wrong][0]}")
    return sorted(lines)


def assert_agree(found, expected, tolerance=1e-6, case=""):
    assert not (lines := differences(found, expected, tolerance)), f"{case}: {'; '.join(lines)}"


def at_rows(found, chosen, n=N):
    """Return the numbers with only the chosen rows of those that have an axis of n rows."""
    return {
        name: values.take(chosen, values.shape.index(n)) if n in values.shape else values
        for name, values in found.items()
    }


def dropping(name):
    """Return the option that leaves out rows with gaps. Scans and windows always do so."""
    return {} if name.startswith(("batch.scan", "batch.rolling")) else {"missing": "drop"}

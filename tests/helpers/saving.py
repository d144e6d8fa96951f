"""Saving a fit and loading it again, and checking that nothing was lost."""

import inspect
import io
import pickle
import warnings

import numpy as np
import pandas as pd

import fastreg as fr

#: These need the rows, which a compact fit may happen to have used before it let them go.
_CACHED_FROM_ROWS = {"press", "vif"}


def to_bytes(fit):
    file = io.BytesIO()
    fit.save(file)
    return file.getvalue()


def reloaded(fit, **functions):
    return fr.load(io.BytesIO(to_bytes(fit)), functions=functions)


def assert_same(got, expected, name=""):
    """Assert that two members have the same type and the same bits."""
    if hasattr(expected, "to_pandas") or hasattr(expected, "to_dict"):
        assert type(got) is type(expected), name
        assert got.equals(expected), name
    elif isinstance(expected, np.ndarray):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape), name
        if expected.dtype.hasobject:
            assert repr(got.tolist()) == repr(expected.tolist()), name
        else:
            np.testing.assert_array_equal(got, expected, name)
    elif isinstance(expected, dict):
        assert list(got) == list(expected), name
        assert_same(list(got.values()), list(expected.values()), name)
    elif isinstance(expected, tuple | list):
        for own, other in zip(got, expected, strict=True):
            assert_same(own, other, name)
    elif type(expected).__module__.startswith("fastreg") and hasattr(expected, "coef"):
        assert_same(got.coef, expected.coef, name)
    else:
        assert type(got) is type(expected), name
        assert got == expected or (pd.isna(got) and pd.isna(expected)), name


def outcome(action, fit):
    """Return what an action gives for a fit, or the type of its error."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return action(fit)
    except (AttributeError, TypeError, ValueError) as error:
        return (type(error).__name__,)


def assert_survives(fit, new=None, functions=None, **options):
    """Assert that a loaded fit has every member and answer of the compact one, and return it.

    `new` and `options` are for `predict`.
    """
    data = to_bytes(fit)
    loaded = fr.load(io.BytesIO(data), functions=functions)
    compact = fit.compact() if hasattr(fit, "compact") else fit
    assert type(loaded) is type(fit)
    actions = {
        name: lambda own, name=name: getattr(own, name)
        for name in dir(compact)
        if name[0] != "_" and not inspect.isfunction(getattr(type(fit), name, None))
    }
    for name in _CACHED_FROM_ROWS & vars(compact).keys():
        del actions[name]
    actions |= {
        "repr": repr,
        "summary": lambda own: str(own.summary()),
        "table": lambda own: str(fr.table(own)),
        "tidy": lambda own: own.tidy(),
        "glance": lambda own: own.glance(),
        "conf_int": lambda own: own.conf_int(),
        "test": lambda own: own.test(f"`{own.names[-1]}` = 0"),
        "derive": lambda own: own.derive(lambda coef: coef[-1] ** 2).se,
        "compact": lambda own: own.compact().coef,
    }
    if new is not None:
        fit.predict(new, **options)
        for interval in None, "confidence", "prediction":
            given = options | ({"interval": interval} if interval else {})
            actions[f"predict {interval}"] = lambda own, given=given: own.predict(new, **given)
    for name, action in actions.items():
        expected = outcome(action, compact)
        assert_same(
            outcome(action, loaded)
            if isinstance(expected, tuple) and len(expected) == 1
            else action(loaded),
            expected,
            name,
        )
    # To find a ufunc's module, pickle looks in them all, and some of mpmath's warn of that.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        assert_same(pickle.loads(pickle.dumps(loaded)).coef, fit.coef)
    assert len(to_bytes(loaded)) > 0.8 * len(data)
    return loaded

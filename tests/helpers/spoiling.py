"""What may be put in the place of an argument, and how a call must then behave."""

import inspect
import re
import traceback
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse

import fastreg as fr
import fastreg.sklearn
from fastreg.data.lazy import NeedsMemoryError

from .calls import TABLE, N, X, y
from .comparisons import quietly
from .optional import pl

#: More rows than any machine has memory or time for.
ABSURD = 10**14
#: No argument can mean any of these.
NONSENSE = {
    "object": object,
    "complex": lambda: 1 + 2j,
    "ragged": lambda: [[1.0, 2.0], [3.0], [4.0]],
    "generator": lambda: (value for value in y),
    "absurd": lambda: np.broadcast_to(1.0, ABSURD),
    "absurd matrix": lambda: np.broadcast_to(1.0, (ABSURD, 2)),
    "absurdly wide": lambda: np.broadcast_to(1.0, (N, ABSURD)),
    "absurd range": lambda: range(ABSURD),
}
#: Some arguments take each of these.
ODD = {
    repr(value): partial(lambda same: same, value)
    for value in (
        *(None, True, False, "", "text", b"text", 0, 1, -1, 0.5, 2.5, -0.5, 1e-320, 1e300),
        *(np.nan, np.inf, -np.inf, 10**13, 2**63, -(2**63), 10**400, Decimal("0.5")),
        *([], (), {}, [None], ["text"], [[]], (1, 2), (None, None), {"text": 1}, {"a": None}, {1}),
        *(np.array(0.5), np.array(2), np.ones(1), np.ones(2), np.ones((2, 2, 2)), np.empty(0)),
        *(np.uint8(200), np.float32(0.5), np.datetime64(1, "D"), np.timedelta64(1, "D")),
        np.ma.masked,
    )
} | {
    "function": lambda: lambda *arguments: None,
    "table": lambda: TABLE,
    "empty table": pd.DataFrame,
    "lazy table": lambda: pl.LazyFrame({"a": y}),
    "sparse": lambda: scipy.sparse.eye(N, format="csr"),
    "fit": lambda: fr.ols(X, y).compact(),
}


def _with(array, value, dtype=float):
    spoilt = array.astype(dtype)
    spoilt.flat[array.size // 2] = value
    return spoilt


#: The same numbers in another form, which must give the same result if they are taken.
FORMS = {
    "list": np.ndarray.tolist,
    "objects": lambda a: a.astype(object),
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "long doubles": lambda a: a.astype(np.longdouble),
    "unmasked": np.ma.array,
    "backwards": lambda a: np.flip(np.flip(a).copy()),
    "unaligned": lambda a: np.frombuffer(b"." + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
    "as Polars": lambda a: pl.Series(a) if a.ndim == 1 else a,
    "as pandas": lambda a: pd.Series(a) if a.ndim == 1 else a,
    "as sparse": lambda a: scipy.sparse.coo_array(a) if a.ndim < 3 else a,
}
#: What can happen to an array.
DAMAGE = {
    "short": lambda a: a[:-1],
    "long": lambda a: np.concatenate([a, a]),
    "one row": lambda a: a[:1],
    "no rows": lambda a: a[:0],
    "no columns": lambda a: a[..., None][..., :0] if a.ndim == 1 else a[..., :0],
    "turned": lambda a: np.atleast_2d(a.T),
    "deeper": lambda a: a[..., None],
    "doubled": lambda a: np.stack([a, a], axis=-1),
    "a NaN": partial(_with, value=np.nan),
    "an infinity": partial(_with, value=np.inf),
    "a negative": partial(_with, value=-1),
    "a None": partial(_with, value=None, dtype=object),
    "a word": partial(_with, value="text", dtype=object),
    "a giant": partial(_with, value=10**400, dtype=object),
    "a mask": lambda a: np.ma.masked_invalid(_with(a, np.nan)),
    "all NaN": lambda a: np.full(a.shape, np.nan),
    "all zero": lambda a: np.zeros(a.shape),
    "all huge": lambda a: np.full(a.shape, 1e100),
    "large": lambda a: a.astype(float) * 1e100,
    "small": lambda a: a.astype(float) * 1e-100,
    "Booleans": lambda a: a.astype(float) > 1,
    "imaginary": lambda a: a.astype(float) + 1j,
    "words": lambda a: a.astype(str),
    "dates": lambda a: np.nan_to_num(a, posinf=0, neginf=0).astype(int).astype("M8[D]"),
    "records": lambda a: np.zeros(a.shape, "f8,f8"),
}


def substitutes(value):
    """By name, a maker of each value to try in place of this one."""
    makers = NONSENSE | ODD
    if isinstance(value, np.ndarray):
        forms = FORMS if value.dtype.kind != "M" else {}
        makers |= {name: partial(change, value) for name, change in (forms | DAMAGE).items()}
    elif isinstance(value, tuple):  # of bounds
        low, high = np.atleast_1d(value[0]), value[1]
        makers |= {name: lambda f=f: (f(low), high) for name, f in (FORMS | DAMAGE).items()}
    return makers


#: Other words by which a message may know an argument.
_WORDS = {
    "X": "formula|too few rows|no residual degrees of freedom",
    "y": "data|squared residuals|responses",
    "x": "X|data|model",
    "model": "formula|start is needed",
    "lam": "power",
    "power": "link",
    "new": "y is empty",
    "quantile": "q",
    "larger_fits": "fits?",
    "weights": "weight|sample_weight",
}
#: Calls that have no use for an argument, and a list with an entry for each parameter.
_TAKEN = {("plot", "labels"), ("augment", "level"), ("transform", "y"), ("nls", "start")}


def fault(made, labels):
    """What is wrong with the outcome of a call with those substitutes, by argument, if anything."""
    changes = {name: substitutes(made.given.get(name))[label]() for name, label in labels.items()}
    arrays = [value for value in (made.given | changes).values() if type(value) is np.ndarray]
    before = [(array, array.tobytes()) for array in arrays if array.size < ABSURD]
    found = None
    try:
        result = quietly(made, **changes)
    except Exception as error:
        if not _is_clear(error, labels, made.given):
            found = _told("raised", error)
    else:
        (name, label), *others = labels.items()  # A second change may leave the first no effect.
        is_idle = name == "level" and "interval" in made.names and "interval" not in made.given
        is_taken = is_idle or (made.function.__name__, name) in _TAKEN
        if label in NONSENSE and not others and not is_taken:
            found = "accepted"
        if FORMS.keys() >= set(labels.values()) and not _same(result, quietly(made)):
            found = "another result"
    return found if all(array.tobytes() == data for array, data in before) else "input changed"


def unusable(result):
    """What is wrong with each member that needs no argument. It may refuse, in its own words."""
    found = []
    for name in dir(result) if type(result).__module__.startswith("fastreg") else ():
        if name[0] == "_" or name.startswith("plot") or hasattr(result, "get_params"):
            continue
        if isinstance(result, str) and hasattr(str, name):
            continue
        try:
            member = quietly(partial(getattr, result, name))
            if callable(member) and not _has_needs(member):
                member = quietly(member)
                quietly(partial(repr, member))
                found += unusable(member) if name == "influence" else []
        except Exception as error:
            last = traceback.extract_tb(error.__traceback__)[-1]
            refused = isinstance(error, ValueError | TypeError | AttributeError)
            if not (refused and "/fastreg/" in last.filename and last.line.startswith("raise")):
                found.append(_told(name, error))
    return found


def _has_needs(method):
    found = inspect.signature(method).parameters.values()
    return any(one.default is one.empty and one.kind != one.VAR_KEYWORD for one in found)


def _is_clear(error, spoilt, given):
    """A message of our own may instead name a sound argument that the spoilt one does not suit."""
    frames = traceback.extract_tb(error.__traceback__)
    if any(one.name == "decay" or "/sklearn/utils/" in one.filename for one in frames):
        return True  # The user's function and scikit-learn's checks raise what they like.
    names = [*spoilt, *given] if frames[-1].line.startswith("raise") else spoilt
    words = "|".join(f"{name}|{_WORDS.get(name, name)}" for name in names)
    named = isinstance(error, NeedsMemoryError) or re.search(rf"\b({words})\b", str(error))
    return bool(named) and isinstance(error, ValueError | TypeError)


def _told(kind, error):
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if "/fastreg/" in frame.filename] or frames
    place = f"{own[-1].filename.rpartition('/fastreg/')[2]}:{own[-1].lineno}"
    return f"{kind} at {place}: {type(error).__name__}: {error!s:.150}"


def _same(first, second):
    first, second = (getattr(one, "coef", getattr(one, "coef_", one)) for one in (first, second))
    kinds = np.ndarray | float | fr.Prediction
    if not isinstance(first, kinds) or np.asarray(first).dtype.kind != "f":
        return True
    return np.allclose(np.ravel(first), np.ravel(second), 1e-6, 1e-9, equal_nan=True)

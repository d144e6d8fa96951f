"""The kinds of covariance that `cov` can name, and the keywords that go with them.

A new `CovEstimator` is made known to every model here: add it to `ESTIMATORS`, its name to
`CovName`, and any new keyword to `CovOptions`.
"""

from collections.abc import Mapping
from dataclasses import fields
from functools import cache
from typing import Any, Literal, SupportsIndex, TypeAlias, TypedDict

from ...data.frequencies import FREQUENCIES
from ...support.types import KeysLike
from .adjusted import CR2, CR3
from .clustered import Clustered
from .driscoll_kraay import DriscollKraay
from .estimator import CovEstimator
from .heteroskedastic import HC0, HC1, HC2, HC3
from .newey_west import NeweyWest

CovName: TypeAlias = Literal[
    "classic", "HC0", "HC1", "HC2", "HC3", "cluster", "CR2", "CR3", "HAC", "driscoll_kraay"
]
ESTIMATORS: dict[str, type[CovEstimator[Any]]] = {
    kind.name: kind for kind in (HC0, HC1, HC2, HC3, Clustered, CR2, CR3, NeweyWest, DriscollKraay)
}


class CovOptions(TypedDict, total=False):
    """The keywords that models take beside `cov`. None is the same as leaving one out."""

    #: For "cluster", "CR2" and "CR3": a label for each row or, for the first, several sets of them.
    clusters: KeysLike | None
    #: For "driscoll_kraay": each row's time. The distinct times, in order, are consecutive.
    time: KeysLike | None
    #: For "HAC" and "driscoll_kraay": the longest lag at which errors may be correlated.
    lags: SupportsIndex | None


@cache
def _keywords(kind: Any) -> tuple[str, ...]:
    """Return the names of an estimator's roles and options."""
    return *kind.roles, *(field.name for field in fields(kind))


def choose_covariance(
    model: str, cov: object, keywords: Mapping[str, Any], frequencies: Any = None
) -> tuple[CovEstimator[Any] | None, dict[str, Any]]:
    """Return the estimator that a model's arguments ask for, and its columns by role.

    The classic covariance needs no estimator. `model` names the function that was called. Any
    `frequencies` are among the columns.
    """
    if type(cov) is str and cov == "classic" and not keywords and frequencies is None:
        return None, {}
    given = {}
    for keyword, value in keywords.items():
        if keyword not in CovOptions.__annotations__:
            raise TypeError(f"{model}() got an unexpected keyword argument {keyword!r}")
        if value is not None:
            given[keyword] = value
    kind = ESTIMATORS.get(cov) if isinstance(cov, str) else None
    if not (kind or (isinstance(cov, str) and cov == "classic")):
        names = ", ".join(map(repr, ["classic", *ESTIMATORS]))
        raise ValueError(f"cov must be one of {names}, not {cov!r}")
    if kind and kind.models and model not in kind.models:
        raise ValueError(f'cov="{cov}" is for {" and ".join(kind.models)}, and not for {model}')
    roles = {}
    for role in kind.roles if kind else ():
        if role not in given:
            raise ValueError(f'{role} and cov="{cov}" must be given together')
        roles[role] = given.pop(role)
    for keyword in given:
        if not kind or keyword not in _keywords(kind):
            raise _misplaced(keyword, str(cov))
    if frequencies is not None:
        if kind is NeweyWest:
            raise ValueError(
                'frequencies cannot go with cov="HAC", as copies have no order in time'
            )
        roles[FREQUENCIES] = frequencies
    return kind(**given) if kind else None, roles


def _misplaced(keyword: str, cov: str) -> ValueError:
    """Return the error for a keyword that belongs to other kinds of covariance than `cov`."""
    users = [kind for kind in ESTIMATORS.values() if keyword in _keywords(kind)]
    names = " or ".join(f'cov="{kind.name}"' for kind in users)
    if any(keyword in kind.roles for kind in users):
        return ValueError(f'{keyword} and cov="{users[0].name}" must be given together')
    return ValueError(f"{keyword} applies to {names}, but cov is {cov!r}")

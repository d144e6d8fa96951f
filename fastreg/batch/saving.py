"""What a saved batch holds in place of its measures, and the checks that its kernels need."""

import math
from typing import Any

import numpy as np

from ..data.columns import Array
from ..solvers.null_space import NullSpace
from ..support.saved import FormatError, require, saved, shaped
from .axes import Axis
from .covariance import BatchUnreplicated
from .measures import Measures
from .status import REASONS

saved("axis", "argument name labels")(Axis)
saved("unreplicated in a batch", "coefficients direction")(BatchUnreplicated)


def with_words(codes: Array) -> tuple[dict[int, str], Array]:
    """Return what each code of a status means, and the codes. Their numbers may thus change."""
    return {code: own[0] for code, own in REASONS.items()}, codes.astype(np.int8)


def status_codes(fits: Any) -> tuple[dict[int, str], Array]:
    """Return a batch's status as a file holds it."""
    return with_words(fits._measures.status)


def current_codes(status: tuple[dict[int, str], Array], count: int) -> Array:
    """Return this release's codes for what `with_words` gave in any release."""
    (words, codes), current = status, {own[0]: code for code, own in REASONS.items()}
    table = np.array([current.get(words.get(code, ""), -1) for code in range(256)], np.int8)
    found = table[shaped("status", codes, (count,), np.uint8)]
    if (found < 0).any():
        raise FormatError("a fit in it has an unknown status, perhaps from a later release")
    return found


def restore(fits: Any, status: tuple[dict[int, str], Array]) -> None:
    """Give a loaded batch the members that come from its estimates and status."""
    shape, p, estimates = fits.shape, len(fits.names), fits._estimates
    count, covariance = math.prod(shape), estimates.covariance
    coef = shaped("coef", estimates.coef, (*shape, p))
    require(p and fits.names == fits._fitter.names, "the names")
    keys = fits._group_keys
    require(np.shape(keys) == shape if fits._key_names else keys is None, "the keys and the fits")
    require(fits._key_ranks is None or np.shape(fits._key_ranks) == shape, "the keys' order")
    for values in fits._fitter.varying.values():
        shaped("fixed", values, (count,))
    for factor in (factor for _, factor in covariance.meat or ()):
        shaped("the meat", factor, (*shape, p, p))
    covariance = covariance._replace(root=shaped("root", covariance.root, (*shape, p, p)))
    measures = Measures(count)
    measures.status[:] = current_codes(status, count)
    measures.rank[:] = np.ravel(estimates.rank)
    members = {
        "coef": shaped("coef", fits.coef, coef.shape),
        "se": shaped("se", fits.se, coef.shape),
        "n_obs": shaped("n_obs", estimates.n_obs, shape, np.int64),
        "rank": shaped("rank", estimates.rank, shape, np.int64),
        "_fitted_coef": coef,
        "_covariances": (covariance, {}),
        "_measures": measures,
        "_problems": None,
    }
    if (spaces := estimates.null_space) is not None:
        places = shaped("the null spaces", estimates.null_space_index, shape, np.int64).ravel()
        size = len(spaces.directions)
        require(((places >= -1) & (places < size)).all(), "the null spaces")
        vectors = (shaped("a null space", own, (size, p, own.shape[-1])) for own in spaces[:2])
        members["_null_spaces"] = NullSpace(*vectors, *spaces[2:]), places
    fits.__setstate__(members)

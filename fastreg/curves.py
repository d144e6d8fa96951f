"""Common curves, for which `nls` and `batch.nls` find their own starting values.

Each is an ordinary function of x and then of its parameters. Where two sets of parameters give the
same curve, a fit reports the one that the function's description names, if its bounds allow that.

>>> import fastreg as fr
>>> fr.nls(fr.curves.michaelis_menten, [1, 2, 4, 8], [2, 3, 4, 4.8]).coef
array([6., 2.])
"""

import numpy as np
from numpy.typing import ArrayLike

from .support.types import Measure

__all__ = [
    "biexponential",
    "dose_response",
    "exponential",
    "gaussian",
    "gompertz",
    "logistic",
    "logistic4",
    "lorentzian",
    "michaelis_menten",
    "power",
]


def exponential(x: ArrayLike, amplitude: Measure, rate: Measure, baseline: Measure) -> Measure:
    """Return baseline + amplitude·exp(−rate·x). Growth has a negative rate.

    >>> float(exponential(0, 3, 0.5, 1))
    4.0
    """
    return baseline + amplitude * np.exp(np.multiply(-rate, x))


def biexponential(
    x: ArrayLike, amplitude1: Measure, rate1: Measure, amplitude2: Measure, rate2: Measure
) -> Measure:
    """Return amplitude1·exp(−rate1·x) + amplitude2·exp(−rate2·x). Fits have rate1 > rate2.

    >>> float(biexponential(0, 3, 2, 1, 0.5))
    4.0
    """
    return amplitude1 * np.exp(np.multiply(-rate1, x)) + amplitude2 * np.exp(np.multiply(-rate2, x))


def power(x: ArrayLike, scale: Measure, exponent: Measure) -> Measure:
    """Return scale·x^exponent, for x ≥ 0.

    >>> float(power(4, 3, 0.5))
    6.0
    """
    return scale * np.float_power(x, exponent)


def michaelis_menten(x: ArrayLike, vmax: Measure, km: Measure) -> Measure:
    """Return vmax·x / (km + x): the rate of an enzyme's reaction, or binding to one site.

    >>> float(michaelis_menten(2, 6, 2))
    3.0
    """
    return vmax * np.divide(x, np.add(km, x))


def logistic(x: ArrayLike, height: Measure, midpoint: Measure, rate: Measure) -> Measure:
    """Return height / (1 + exp(−rate·(x − midpoint))). It falls to zero if the rate is negative.

    >>> float(logistic(5, 8, 5, 1))
    4.0
    """
    with np.errstate(over="ignore"):
        return height * (1 / (1 + np.exp(rate * np.subtract(midpoint, x))))


def logistic4(
    x: ArrayLike, bottom: Measure, top: Measure, midpoint: Measure, rate: Measure
) -> Measure:
    """Return bottom + (top − bottom) / (1 + exp(−rate·(x − midpoint))). Fits have top > bottom.

    This is `dose_response` for x = log(dose).

    >>> float(logistic4(5, 2, 8, 5, 1))
    5.0
    """
    return bottom + logistic(x, top - bottom, midpoint, rate)


def dose_response(
    x: ArrayLike, bottom: Measure, top: Measure, ec50: Measure, hill: Measure
) -> Measure:
    """Return bottom + (top − bottom) / (1 + (ec50 / x)^hill), or its limit at a dose of zero.

    Fits have top > bottom, so a response that falls with the dose has a negative `hill`.

    >>> dose_response([0, 1, 3], 20, 100, 1, -1)
    array([100.,  60.,  40.])
    """
    with np.errstate(divide="ignore", over="ignore"):
        return bottom + (top - bottom) * (1 / (1 + np.divide(ec50, np.add(x, 0.0)) ** hill))


def gompertz(x: ArrayLike, height: Measure, midpoint: Measure, rate: Measure) -> Measure:
    """Return height·exp(−exp(−rate·(x − midpoint))), which is steepest at the midpoint.

    >>> float(gompertz(5, 1, 5, 2).round(4))
    0.3679
    """
    with np.errstate(over="ignore"):
        return height * np.exp(-np.exp(rate * np.subtract(midpoint, x)))


def gaussian(
    x: ArrayLike, height: Measure, position: Measure, width: Measure, baseline: Measure
) -> Measure:
    """Return baseline + height·exp(−((x − position) / width)² / 2). Fits have width > 0.

    >>> float(gaussian(5, 3, 5, 2, 1))
    4.0
    """
    return baseline + height * np.exp(-0.5 * (np.subtract(x, position) / width) ** 2)


def lorentzian(
    x: ArrayLike, height: Measure, position: Measure, width: Measure, baseline: Measure
) -> Measure:
    """Return baseline + height / (1 + ((x − position) / width)²). Fits have width > 0.

    The width is half that of the peak at half its height.

    >>> float(lorentzian(7, 3, 5, 2, 1))
    2.5
    """
    return baseline + height * (1 / (1 + (np.subtract(x, position) / width) ** 2))

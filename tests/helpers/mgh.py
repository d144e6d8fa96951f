"""Least-squares test problems of Moré, Garbow and Hillstrom (1981), as curves with y = 0.

Each model takes the rows' numbers i = 1, 2, ... and returns the residuals.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import cos, exp, sin


class Problem(NamedTuple):
    model: Callable[..., Any]
    rows: int
    start: list[float]
    #: The published sums of squares at its minima, the least first.
    minima: tuple[float, ...]


def by_row(i, residuals):
    """One residual for each row, in a way that can be traced."""
    return sum(np.where(i == row, value, 0.0) for row, value in enumerate(residuals, 1))


def rosenbrock(i, a, b):
    return by_row(i, [10 * (b - a * a), 1 - a])


def freudenstein_roth(i, a, b):
    return by_row(i, [-13 + a + ((5 - b) * b - 2) * b, -29 + a + ((b + 1) * b - 14) * b])


def powell_badly_scaled(i, a, b):
    return by_row(i, [1e4 * a * b - 1, exp(-a) + exp(-b) - 1.0001])


def brown_badly_scaled(i, a, b):
    return by_row(i, [a - 1e6, b - 2e-6, a * b - 2])


def beale(i, a, b):
    return by_row(i, [y - a * (1 - b**k) for k, y in enumerate([1.5, 2.25, 2.625], 1)])


def jennrich_sampson(i, a, b):
    return 2 + 2 * i - exp(i * a) - exp(i * b)


def helical_valley(i, a, b, c):
    turn = np.arctan(b / a) / (2 * np.pi) + np.where(a < 0, 0.5, 0.0)
    return by_row(i, [10 * (c - 10 * turn), 10 * (np.hypot(a, b) - 1), c])


def bard(i, a, b, c):
    y = np.array([14, 18, 22, 25, 29, 32, 35, 39, 37, 58, 73, 96, 134, 210, 439]) / 100
    return y - a - i / ((16 - i) * b + np.minimum(i, 16 - i) * c)


def meyer(i, a, b, c):
    y = [34780, 28610, 23650, 19630, 16370, 13720, 11540, 9744, 8261, 7030, 6005, 5147, 4427]
    return a * exp(b / (45 + 5 * i + c)) - np.array([*y, 3820, 3307, 2872])


def box(i, a, b, c):
    return exp(-i * a / 10) - exp(-i * b / 10) - c * (exp(-i / 10) - exp(-i))


def powell_singular(i, a, b, c, d):
    return by_row(i, [a + 10 * b, 5**0.5 * (c - d), (b - 2 * c) ** 2, 10**0.5 * (a - d) ** 2])


def wood(i, a, b, c, d):
    first = [10 * (b - a * a), 1 - a, 90**0.5 * (d - c * c), 1 - c]
    return by_row(i, [*first, 10**0.5 * (b + d - 2), (b - d) / 10**0.5])


def kowalik_osborne(i, a, b, c, d):
    y = np.array([1957, 1947, 1735, 1600, 844, 627, 456, 342, 323, 235, 246]) / 1e4
    u = np.array([4, 2, 1, 0.5, 0.25, 0.167, 0.125, 0.1, 0.0833, 0.0714, 0.0625])
    return y - a * (u * u + u * b) / (u * u + u * c + d)


def brown_dennis(i, a, b, c, d):
    return (a + i / 5 * b - exp(i / 5)) ** 2 + (c + d * sin(i / 5) - cos(i / 5)) ** 2


def biggs(i, a, b, c, d, e, f):
    t = i / 10
    y = exp(-t) - 5 * exp(-10 * t) + 3 * exp(-4 * t)
    return c * exp(-t * a) - d * exp(-t * b) + f * exp(-t * e) - y


def watson(i, *p):
    t = i / 29
    slope = sum(j * value * t ** (j - 1) for j, value in enumerate(p) if j)
    fitted = slope - sum(value * t**j for j, value in enumerate(p)) ** 2 - 1
    return np.where(i < 30, fitted, np.where(i == 30, p[0], p[1] - p[0] ** 2 - 1))


def penalty(i, *p):
    return by_row(i, [*(1e-5**0.5 * (v - 1) for v in p), sum(v * v for v in p) - 0.25])


def variably_dimensioned(i, *p):
    total = sum(j * (v - 1) for j, v in enumerate(p, 1))
    return by_row(i, [*(v - 1 for v in p), total, total**2])


def trigonometric(i, *p):
    own = by_row(i, p)
    return len(p) - sum(map(cos, p)) + i * (1 - cos(own)) - sin(own)


def brown_almost_linear(i, *p):
    total, product = sum(p), 1.0
    for value in p:
        product = product * value
    return by_row(i, [*(v + total - (len(p) + 1) for v in p[:-1]), product - 1])


def linear_rank_one(i, *p):
    return i * sum(j * v for j, v in enumerate(p, 1)) - 1


def chebyquad(i, *p):
    u = [2 * v - 1 for v in p]
    last, now, residuals = [1.0] * len(p), u, []
    for degree in range(1, len(p) + 1):
        residuals.append(sum(now) / len(p) + (0 if degree % 2 else 1 / (degree**2 - 1)))
        last, now = now, [2 * x * b - a for x, a, b in zip(u, last, now, strict=True)]
    return by_row(i, residuals)


def gaussian(i, a, b, c):
    y = np.array([9, 44, 175, 540, 1295, 2420, 3521, 3989, 3521, 2420, 1295, 540, 175, 44, 9]) / 1e4
    return a * exp(-b * ((8 - i) / 2 - c) ** 2 / 2) - y


def gulf(i, a, b, c):
    return exp(-(abs(25 + (-50 * np.log(i / 100)) ** (2 / 3) - b) ** c) / a) - i / 100


def osborne_1(i, a, b, c, d, e):
    y = [844, 908, 932, 936, 925, 908, 881, 850, 818, 784, 751, 718, 685, 658, 628, 603, 580]
    y += [558, 538, 522, 506, 490, 478, 467, 457, 448, 438, 431, 424, 420, 414, 411, 406]
    t = 10 * (i - 1)
    return np.array(y) / 1e3 - a - b * exp(-t * d) - c * exp(-t * e)


def osborne_2(i, *p):
    y = [1366, 1191, 1112, 1013, 991, 885, 831, 847, 786, 725, 746, 679, 608, 655, 616, 606, 602]
    y += [626, 651, 724, 649, 649, 694, 644, 624, 661, 612, 558, 533, 495, 500, 423, 395, 375]
    y += [372, 391, 396, 405, 428, 429, 523, 562, 607, 653, 672, 708, 633, 668, 645, 632, 591]
    y += [559, 597, 625, 739, 710, 729, 720, 636, 581, 428, 292, 162, 98, 54]
    t = (i - 1) / 10
    peaks = sum(p[j] * exp(-((t - p[j + 7]) ** 2) * p[j + 4]) for j in (1, 2, 3))
    return np.array(y) / 1e3 - p[0] * exp(-t * p[4]) - peaks


def penalty_2(i, *p):
    n, root, e = len(p), 1e-5**0.5, [exp(v / 10) for v in p]
    pairs = [root * (e[j] + e[j - 1] - exp((j + 1) / 10) - exp(j / 10)) for j in range(1, n)]
    last = sum((n - j) * v * v for j, v in enumerate(p)) - 1
    return by_row(i, [p[0] - 0.2, *pairs, *(root * (v - exp(-0.1)) for v in e[1:]), last])


def _neighbours(i, p):
    """The parameters before, at and after each row's own, with zeros beyond the ends."""
    return by_row(i, [0.0, *p[:-1]]), by_row(i, p), by_row(i, p[1:])


def boundary_value(i, *p):
    (before, own, after), h = _neighbours(i, p), 1 / (len(p) + 1)
    return 2 * own - before - after + h * h * (own + i * h + 1) ** 3 / 2


def integral_equation(i, *p):
    h = 1 / (len(p) + 1)
    terms = (
        np.where(j <= i, (1 - i * h) * j * h, i * h * (1 - j * h)) * (v + j * h + 1) ** 3
        for j, v in enumerate(p, 1)
    )
    return by_row(i, p) + h * sum(terms) / 2


def broyden_tridiagonal(i, *p):
    before, own, after = _neighbours(i, p)
    return (3 - 2 * own) * own - before - 2 * after + 1


def broyden_banded(i, *p):
    band = (((j != i) & (j >= i - 5) & (j <= i + 1)) * v * (1 + v) for j, v in enumerate(p, 1))
    own = by_row(i, p)
    return own * (2 + 5 * own * own) + 1 - sum(band)


def linear_full_rank(i, *p):
    return by_row(i, p) - sum(p) / 5 - 1


def _spaced(count):
    return (np.arange(1, count + 1) / (count + 1)).tolist()


PROBLEMS = {
    "Rosenbrock": Problem(rosenbrock, 2, [-1.2, 1], (0,)),
    "Freudenstein-Roth": Problem(freudenstein_roth, 2, [0.5, -2], (0, 48.9842)),
    "Powell badly scaled": Problem(powell_badly_scaled, 2, [0, 1], (0,)),
    "Brown badly scaled": Problem(brown_badly_scaled, 3, [1, 1], (0,)),
    "Beale": Problem(beale, 3, [1, 1], (0,)),
    "Jennrich-Sampson": Problem(jennrich_sampson, 10, [0.3, 0.4], (124.362,)),
    "helical valley": Problem(helical_valley, 3, [-1, 0, 0], (0,)),
    "Bard": Problem(bard, 15, [1, 1, 1], (8.21487e-3,)),
    "Meyer": Problem(meyer, 16, [0.02, 4000, 250], (87.9458,)),
    "Box": Problem(box, 10, [0, 10, 20], (0,)),
    "Powell singular": Problem(powell_singular, 4, [3, -1, 0, 1], (0,)),
    "Wood": Problem(wood, 6, [-3, -1, -3, -1], (0,)),
    "Kowalik-Osborne": Problem(kowalik_osborne, 11, [0.25, 0.39, 0.415, 0.39], (3.07505e-4,)),
    "Brown-Dennis": Problem(brown_dennis, 20, [25, 5, -5, -1], (85822.2,)),
    "Biggs": Problem(biggs, 13, [1, 2, 1, 1, 1, 1], (0, 5.65565e-3)),
    "Watson": Problem(watson, 31, [0.0] * 9, (1.39976e-6,)),
    "penalty": Problem(penalty, 5, [1, 2, 3, 4], (2.24997e-5,)),
    "variably dimensioned": Problem(variably_dimensioned, 6, [0.75, 0.5, 0.25, 0], (0,)),
    "trigonometric": Problem(trigonometric, 10, [0.1] * 10, (0, 2.79506e-5)),
    "Brown almost-linear 10": Problem(brown_almost_linear, 10, [0.5] * 10, (0, 1)),
    "Brown almost-linear 30": Problem(brown_almost_linear, 30, [0.5] * 30, (0, 1)),
    "linear of rank one": Problem(linear_rank_one, 10, [1.0] * 5, (90 / 42,)),
    "Chebyquad 8": Problem(chebyquad, 8, _spaced(8), (3.51687e-3,)),
    "Chebyquad 10": Problem(chebyquad, 10, _spaced(10), (4.77271e-3, 6.50395e-3)),
    "Gaussian": Problem(gaussian, 15, [0.4, 1, 0], (1.12793e-8,)),
    "Gulf": Problem(gulf, 99, [5, 2.5, 0.15], (0,)),
    "Osborne 1": Problem(osborne_1, 33, [0.5, 1.5, -1, 0.01, 0.02], (5.46489e-5,)),
    "Osborne 2": Problem(
        osborne_2, 65, [1.3, 0.65, 0.65, 0.7, 0.6, 3, 5, 7, 2, 4.5, 5.5], (4.01377e-2,)
    ),
    "penalty 2": Problem(penalty_2, 8, [0.5] * 4, (9.37629e-6,)),
    "boundary value": Problem(boundary_value, 10, [t * (t - 1) for t in _spaced(10)], (0,)),
    "integral equation": Problem(integral_equation, 10, [t * (t - 1) for t in _spaced(10)], (0,)),
    "Broyden tridiagonal": Problem(broyden_tridiagonal, 10, [-1.0] * 10, (0,)),
    "Broyden banded": Problem(broyden_banded, 10, [-1.0] * 10, (0,)),
    "linear of full rank": Problem(linear_full_rank, 10, [1.0] * 5, (5,)),
}

"""The losses of SciPy's `least_squares`: C² ρ(z) for z = (r / C)², at a given scale C.

The rule's controls are C, the loss's place in `SCIPY_LOSSES`, and a share of ρ′. A row's weight is
the loss's curvature (Triggs and others, 2000), but at least that share: 1 gives steps that never
overshoot, and 0 the covariance.
"""

from collections.abc import Callable

from ..irls.rules import Row, Terms, make_rule
from ..jit.simd import Value, Variables, at_least, sqrt, when, where
from ..maths.elementary import log1p

#: ρ, ρ′ and the curvature ρ′ + 2zρ″.
Parts = tuple[Value, Value, Value]


def _soft_l1(z: Value) -> Parts:
    """Return the parts of ρ(z) = 2(√(1 + z) − 1)."""
    root = sqrt(1.0 + z)
    slope = 1.0 / root
    return 2.0 * z / (root + 1.0), slope, slope * slope * slope


def _huber(z: Value) -> Parts:
    """Return the parts of ρ(z) = z up to 1, and 2√z − 1 beyond."""
    root = sqrt(at_least(z, 1.0))
    return where(z <= 1.0, z, 2.0 * root - 1.0), 1.0 / root, where(z <= 1.0, 1.0, 0.0)


def _cauchy(z: Value) -> Parts:
    """Return the parts of ρ(z) = log(1 + z)."""
    slope = 1.0 / (1.0 + z)
    return log1p(z), slope, (1.0 - z) * slope * slope


SCIPY_LOSSES: dict[str, Callable[[Value], Parts]] = {
    "soft_l1": _soft_l1,
    "huber": _huber,
    "cauchy": _cauchy,
}


def _terms(row: Row) -> Terms:
    """Return a row's loss, score and weight."""
    r, c = row.value, row.controls
    unit = c.tuning * c.tuning / row.prior
    z = r * r / unit
    parts = Variables([z] * 3)
    for place, loss in enumerate(SCIPY_LOSSES.values()):
        with when(c.loss_number == place):
            parts[0], parts[1], parts[2] = loss(z)
    rho, slope, curvature = parts
    weight = at_least(at_least(curvature, c.slope_share * slope), 2.0**-52)
    return Terms(rho * unit, slope * r, weight, row.y)


scipy_loss_rule = make_rule("scipy_loss", _terms)

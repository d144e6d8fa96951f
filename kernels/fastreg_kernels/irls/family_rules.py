"""A family and a link as a rule for the reweighting loop, and the rules for θ and likelihoods."""

from functools import cache, partial

from ..jit import Compiled, Floats, kernel, traced
from ..jit.simd import Value, Variables, at_least, at_most, loop, splat, sqrt, when, where
from ..jit.target import WIDTH
from ..maths.elementary import log
from .distributions import Unit, theta_slopes
from .families import FAMILIES, Family, is_bounded, needs_positive
from .links import LINKS, Link, Mean
from .rules import Row, Terms, make_rule


def residuals(row: Row, mean: Mean, unit: Unit) -> list[Value]:
    """Return a row's residuals, in the order of `RESIDUALS`."""
    score = where(mean.slope < 0.0, -unit.score, unit.score)
    size = sqrt(row.prior * at_least(unit.deviance, 0.0))
    pearson = where(score == 0.0, 0.0, score / sqrt(unit.weight))
    if unit.pearson is not None:
        score = pearson = unit.pearson
    weighted = where(score < 0.0, -size, size), pearson * sqrt(row.prior)
    working = (row.y - mean.value) / mean.slope if unit.working is None else unit.working
    return [*(where(row.prior > 0.0, value, 0.0) for value in weighted), working]


def _with_barrier(family: Family, link: Link, row: Row, mean: Mean, unit: Unit) -> Unit:
    """Return the unit with a logarithmic barrier added, while the control `barrier` is set.

    The barrier is that multiple of u − 1 − log u where u < 1, with u the gap to an end of η's range
    over `typical_eta`. The weight is then the observed information. Near an end, the expected one
    is far too large for a y that is there too, and far too small for one that is not.
    """
    eta, t, typical = row.value, row.controls.barrier, row.controls.typical_eta
    parts = Variables([unit.deviance, unit.score, unit.weight])
    with when(t > 0.0):
        elasticity = family.elasticity
        curvature = mean.rate * (
            1.0 - (elasticity(row, mean.value) if callable(elasticity) else elasticity)
        )
        curvature = curvature - 1.0 / eta if link.is_power else curvature
        parts[2] = at_least(unit.weight - unit.score * curvature, 0.0)
        gaps = [(eta, 1.0)] if link.is_power else [(-eta, -1.0)]
        if link.is_power and family.response.most == 1:
            gaps.append((1.0 - eta, -1.0))
        for gap, sign in gaps:
            u, push = at_most(gap / typical, 1.0), t / gap
            parts[0] += 2.0 * t * (u - 1.0 - log(u))
            parts[1] += sign * push * (1.0 - u)
            parts[2] += push / gap
    return unit._replace(deviance=parts[0], score=parts[1], weight=parts[2])


@cache
def family_rule(family_name: str, link_name: str) -> Compiled:
    """Return the rule that gives each row's deviance, score and working weight from its η."""
    family, link = FAMILIES[family_name], LINKS[link_name]
    response = family.response

    def terms(row: Row, *known: Value) -> Terms:
        eta, mean = row.value, link.mean(row.value, *known)
        unit = family.unit(row, mean)
        if is_bounded(family_name, link_name):
            unit = _with_barrier(family, link, row, mean, unit)
        valid = unit.valid
        if valid is None and needs_positive(family_name, link_name):
            valid = eta > 0.0

        details = partial(residuals, row, mean, unit)
        size = eta if link.is_power else abs(eta) + 1.0
        edge, room = response.edge(row.y) if response.edge else None, None
        if link_name in family.open_links:
            edge, room = row.prior > 0.0, unit.weight * size * size
        elif response.least < 0 and link_name != "identity":  # No mean can fit such a y.
            edge, room = row.y <= 0.0, mean.value * mean.value
        if edge is not None and is_bounded(family_name, link_name):
            edge &= row.controls.barrier == 0.0
        parts = unit.deviance, unit.score, unit.weight, size, valid, edge
        return Terms(*parts, details=details, room=room, pearson=unit.pearson)

    def start(row: Row) -> Value:
        signed = link.is_power and not needs_positive(family_name, link_name)
        mu = family.start(row)
        return link.predictor(where(row.y < 0.0, row.y, mu) if signed else mu)

    return make_rule(f"{family_name}_{link_name}", terms, start, link.first_steps)


@cache
def theta_rule(link_name: str) -> Compiled:
    """Return a rule whose moments are the negative binomial likelihood's two derivatives in θ."""
    link = LINKS[link_name]

    def terms(row: Row) -> Terms:
        first, second = theta_slopes(row.y, link.mean(-row.value).value, splat(row.controls.shape))
        zero = splat(0.0)
        return Terms(zero, zero, zero, zero, moments=(row.prior * first, row.prior * second))

    return make_rule(f"theta_{link_name}", terms)


@cache
def remainder_rule(family_name: str) -> Compiled:
    """Return a rule whose first moment is Σ remainder(w / φ), where `root_precision` is 1 / √φ.

    See `Likelihood`. The root is passed because 1 / φ itself may overflow.
    """
    likelihood = FAMILIES[family_name].likelihood

    def terms(row: Row) -> Terms:
        assert likelihood
        assert likelihood.remainder
        root, zero = row.controls.root_precision, splat(0.0)
        return Terms(
            zero, zero, zero, zero, moments=[likelihood.remainder(row.prior * root * root)]
        )

    return make_rule(f"remainder_{family_name}", terms)


@cache
def remainders(family_name: str) -> Compiled:
    """Return the kernel that replaces each w / φ by its `Likelihood.remainder`."""
    likelihood = FAMILIES[family_name].likelihood

    def apply(count: int, values: Floats) -> None:
        assert likelihood
        assert likelihood.remainder
        for i in loop(0, count, WIDTH):
            values.store(i, likelihood.remainder(values.load(i, count=count - i)), count - i)

    apply.__qualname__ = f"remainders_{family_name}"
    return kernel(traced(apply))

"""Extreme units and far origins give the same answer in those units."""

import numpy as np
import pytest

from ..helpers.models import MODELS
from .answers import SAMPLES, assert_agree, each_model, fit, in_turn, numbers, usual

#: The units that change together, and the sample in which they do.
CHANGES = [("x_unit", "plain"), ("y_unit", "plain"), ("x_unit y_unit", "weighted")]
CHANGES += [("w_unit", "weighted")]
#: Units are changed by this factor first, to find each number's dimension.
STEP = 16.0


def restored(found, base, near, steps):
    """Return numbers in their first units, given what one `STEP` does to them.

    That multiplies a number by a power of √2, which gives its dimension, or else adds a constant,
    as to a log-likelihood. Numbers that would leave the range of floats are excused, as are those
    that are only rounding.
    """
    if not found.shape == base.shape == near.shape:
        return found
    with np.errstate(all="ignore"):
        powers = 2 * np.log2(near / base)
        is_power = abs(powers - powers.round()) < 1e-5
        bits = np.where(is_power, powers.round() / 2 * steps, 0)
        back = np.where(is_power, found / 2.0**bits, found - (near - base) * steps)
        is_rounding = abs(base) < 1e-6 * abs(base).max(where=np.isfinite(base), initial=0)
        excused = (abs(bits) > 1005) | is_rounding
        return np.where(excused, base, np.where(np.isfinite(base), back, found))


@each_model
def test_units_of_1e150_either_way(name):
    model = MODELS[name]
    lacks = model.lacks | ({"w_unit"} if "weights" in model.lacks else set())
    changes = [change for change in CHANGES if lacks.isdisjoint(change[0].split())]
    for units, kind in in_turn(name, changes, min(3 if "," in name else 2, len(changes) or 1)):
        base = usual(name, kind)
        near, *far = (
            numbers(fit(name, SAMPLES[kind].in_units(**dict.fromkeys(units.split(), size))))
            for size in (STEP, 1e150, 1e-150)
        )
        for found, size in zip(far, (1e150, 1e-150), strict=True):
            steps = np.log(size) / np.log(STEP)
            back = {m: restored(values, base[m], near[m], steps) for m, values in found.items()}
            if ".p_values" in back:  # Under a log link, the intercept's changes.
                back[".p_values"] = base[".p_values"]
            assert_agree(back, base, 1e-5, f"{units} {size}")


@pytest.mark.parametrize(
    "name, origin",
    [(n, o) for n, m in MODELS.items() for o in ("x_origin", "y_origin") if o not in m.lacks],
)
def test_an_origin_that_leaves_the_data_five_digits(name, origin):
    fields = {"x_origin": ["X", "t", "z"], "y_origin": ["y", "Y"]}[origin]
    members = "coef", "coef_", "se", "resid", "sigma", "loglik"
    found = numbers(fit(name, SAMPLES["whole"].each(lambda v: v + 2.0**35, fields)), members)
    expected = dict(usual(name, "whole", members))
    for member in expected.keys() & {".coef", ".se"}:  # The intercept changes.
        if expected[member].ndim:
            found[member], expected[member] = found[member][..., -1], expected[member][..., -1]
    # A place, such as a median or a break, moves with the origin.
    moved = {m: np.where(abs(v - 2.0**35) < 1e3, v - 2.0**35, v) for m, v in found.items()}
    assert_agree(moved, expected, 2e-4 if name == "mle" else 1e-5)

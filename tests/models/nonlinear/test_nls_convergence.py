"""`converged` is true at a minimum, whatever the rank of J there, and false anywhere else."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastreg as fr

from ...helpers.curves import START, decay, decay_data, opaque_decay, peak
from ...helpers.mgh import PROBLEMS

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.RankWarning")
X, Y = decay_data()


def untraced(model):
    return lambda x, *point: model(x, *np.array([float(value) for value in point]))


def ends(name, factor, way):
    """Whether the fit is at one of the published minima, and whether it says that it converged."""
    model, rows, start, minima = PROBLEMS[name]
    x, y, start = np.arange(1.0, rows + 1), np.zeros(rows), factor * np.array(start, float)
    if way == "batch":
        fits = fr.batch.nls(model, x, [y, y], start)
        rss, converged = fits.rss[0], fits.converged[0]
    else:
        fit = fr.nls(model if way == "traced" else untraced(model), x, y, start)
        rss, converged = fit.rss, fit.converged
    return np.isclose(rss, minima, 2e-5, 1e-18).any(), converged


@pytest.mark.parametrize("way", ["traced", "untraced", "batch"])
@pytest.mark.parametrize("name", PROBLEMS)
def test_standard_starts(name, way):
    assert ends(name, 1, way) == (True, True)


@pytest.mark.filterwarnings("ignore::fastreg.ConvergenceWarning")
@pytest.mark.parametrize("way", ["traced", "batch"])
@pytest.mark.parametrize("factor", [10, 100])
@pytest.mark.parametrize(
    "name", ["Freudenstein-Roth", "Beale", "Bard", "Box", "Brown almost-linear 30", "Chebyquad 8"]
)
def test_far_starts(name, factor, way):
    at_minimum, converged = ends(name, factor, way)
    assert at_minimum == converged


@pytest.mark.filterwarnings("ignore::fastreg.ConvergenceWarning")
@pytest.mark.parametrize("way", ["traced", "batch"])
def test_nearly_all_far_starts_reach_a_published_minimum(way):
    runs = [(name, factor) for name in PROBLEMS for factor in (10, 100)]
    runs.remove(("Jennrich-Sampson", 100))  # Its squares overflow at the start.
    assert sum(ends(*run, way) != (True, True) for run in runs) <= 5


@pytest.mark.filterwarnings("ignore::fastreg.ConvergenceWarning")
@pytest.mark.parametrize("way", ["traced", "untraced", "batch"])
def test_a_retry_does_not_converge_on_a_plateau(way):
    """From a 16th of this start, the model becomes a spike that fits two rows and no others."""
    at_minimum, converged = ends("Gulf", 300, way)
    assert at_minimum == converged


@pytest.mark.parametrize("wrap", [lambda model: model, untraced])
@pytest.mark.parametrize("rate", [200, 1e3])
def test_a_rate_that_starts_too_high_is_brought_down(rate, wrap):
    best = fr.nls(decay, X, Y, START).coef
    assert_allclose(fr.nls(wrap(decay), X, Y, [1, rate, 0]).coef, best, rtol=1e-6)
    assert_allclose(fr.batch.nls(wrap(decay), X, [Y], [1, rate, 0]).coef[0], best, rtol=1e-6)


@pytest.mark.parametrize("wrap", [lambda model: model, untraced])
@pytest.mark.parametrize(("model", "start"), [(decay, [1, 1e7, 0]), (peak, [1, 1e4, 1, 0])])
def test_a_plateau_is_no_minimum(model, start, wrap):
    with pytest.warns(fr.ConvergenceWarning, match="another start"):
        assert not fr.nls(wrap(model), X, Y, start).converged
    with pytest.warns(fr.ConvergenceWarning):
        assert not fr.batch.nls(wrap(model), X, [Y, Y], start).converged.any()


@pytest.mark.parametrize("wrap", [lambda model: model, untraced])
def test_a_square_that_would_be_negative_has_a_minimum_at_zero(wrap):
    fit = fr.nls(wrap(lambda x, a: a * a * x), X, -Y, [1])
    assert fit.converged and np.isnan(fit.se).all()
    assert_allclose(fit.rss, Y @ Y)


def test_an_amplitude_on_its_bound_is_a_minimum():
    assert fr.nls(decay, X, -Y, START, fixed={"c": 0}, bounds=(0, None)).converged


@pytest.mark.parametrize("baseline", [1e7, 1e10])
def test_differences_on_a_high_baseline(baseline):
    fit = fr.nls(opaque_decay, X, Y + baseline, [2, 1, baseline])
    assert_allclose(fit.se, fr.nls(decay, X, Y, START).se, rtol=5e-3)


@pytest.mark.filterwarnings("ignore::fastreg.ConvergenceWarning")
@pytest.mark.parametrize("bend", [-1e-3, 0, 1e-3])
def test_differences_follow_an_exponential_on_almost_straight_data(bend):
    """A positive rate has a minimum only if the data bend upwards."""
    x = np.linspace(0, 10, 30)
    y = 5 - 0.3 * x + bend * x * x + 1e-3 * np.cos(40 * x)
    exact, by_differences = (fr.nls(model, x, y, [4, 0.1, 1]) for model in (decay, opaque_decay))
    is_ok = by_differences.converged and np.isfinite(by_differences.se).all()
    assert is_ok == (bend > 0)
    if is_ok:
        assert_allclose(by_differences.coef, exact.coef, rtol=1e-5)


@pytest.mark.filterwarnings("ignore::fastreg.ConvergenceWarning")
@pytest.mark.parametrize("factor", [60, 80, 88])
def test_a_huge_start_does_not_make_a_poor_end_pass_for_zero(factor):
    at_minimum, converged = ends("Jennrich-Sampson", factor, "traced")
    assert at_minimum or not converged

"""R from a Gram matrix, on both sides of each of its switches, against exact arithmetic.

The designs hold integers times powers of two, so Python's integers give their exact products.
"""

from fractions import Fraction

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from fastreg.rows import dense_gram, schedule, sparse_gram
from fastreg.rows.factor import eliminate_all, invert_triangle, keeps_digits, qr_step
from fastreg.rows.memory import MemoryRows
from fastreg.solvers import folds
from fastreg.solvers.irls import driver
from fastreg_kernels.engine.layout import plan

ROWS, COLUMNS = 12_007, 9
EPSILON = 2.0**-53


@pytest.fixture
def passes(monkeypatch):
    """Take the Gram route at these sizes, and list each pass over all rows and each outcome."""
    log, factor, sum_all = [], dense_gram.DenseGram.factor, dense_gram.DenseGram._sum_all

    def logged_factor(*arguments):
        log.append("certified" if (found := factor(*arguments)) else "declined")
        return found

    def logged_sum(self, known, sums):
        log.append("responses" if known == self.rows else "all")
        return sum_all(self, known, sums)

    monkeypatch.setattr(dense_gram, "_LEAST_EFFORT", 0)
    monkeypatch.setattr(MemoryRows, "has_at_most", lambda *_: False)
    monkeypatch.setattr(dense_gram.DenseGram, "factor", logged_factor)
    monkeypatch.setattr(dense_gram.DenseGram, "_sum_all", logged_sum)
    return log


def by_reflections(*arguments, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dense_gram, "_LEAST_EFFORT", np.inf)
        return fr.ols(*arguments, **options)


def as_data(Z, rng, noise=1.0):
    """Return off-centre columns of unequal scale and a response, with 45 bits in each."""
    X = (Z + rng.uniform(-3, 3, Z.shape[1])) * 10 ** rng.uniform(-1, 1, Z.shape[1])
    both = np.column_stack([X, X @ rng.normal(size=X.shape[1]) + noise * rng.normal(size=len(X))])
    unit = np.ldexp(1.0, np.frexp(np.abs(both).max(axis=0))[1] - 45)
    both = np.rint(both / unit) * unit
    return both[:, :-1], both[:, -1]


def exact_gram(A, weights):
    """Return AᵀWA, from 15-bit pieces whose products NumPy's integers can sum."""
    exponents = np.frexp(np.abs(A).max(axis=0))[1] - 46
    whole = np.ldexp(A, -exponents).astype(np.int64)
    assert_array_equal(np.ldexp(whole, exponents), A)
    pieces = [whole & 32767, whole >> 15 & 32767, whole >> 30]
    gram = sum(
        ((a.T * weights) @ b).astype(object) * 2 ** (15 * (i + j))
        for i, a in enumerate(pieces)
        for j, b in enumerate(pieces)
    )
    units = np.array([Fraction(2) ** int(exponent) for exponent in exponents])
    return mpmath.matrix([[mpmath.mpf(g.numerator) / g.denominator for g in row]
                          for row in gram * np.outer(units, units)])  # fmt: skip


def assert_as_accurate(X, y, weights=None):
    """Check the promises for coefficients, standard errors and leverage."""
    A, p = np.column_stack([np.ones(len(X)), X]), X.shape[1] + 1
    w, some = np.ones(len(X), int) if weights is None else weights, slice(0, None, 1201)
    with mpmath.workdps(70):
        gram = exact_gram(np.column_stack([A, y]), w)
        inverse = gram[:p, :p] ** -1
        coef = inverse * gram[:p, p]
        variance = (gram[p, p] - (gram[p, :p] * coef)[0]) / (np.count_nonzero(w) - p)
        se = [float(mpmath.sqrt(variance * inverse[j, j])) for j in range(p)]
        rows = map(mpmath.matrix, A[some].tolist())
        leverage = w[some] * np.array([float((x.T * inverse * x)[0]) for x in rows])
        coef = np.array([float(value) for value in coef])
    fit, reflected = fr.ols(X, y, weights=weights), by_reflections(X, y, weights=weights)
    sizes = np.maximum(np.abs(coef), 0.01 * y.std() / np.append(1, X.std(axis=0)))
    assert (np.abs(fit.coef - coef) <= 1e-12 * sizes).all()
    # Either 14 digits, or the error that reflections may make at this condition.
    allowed = max(2e-14, 8 * EPSILON * reflected._solution.condition)
    cancelled = 8 * EPSILON * y.std() / fit.sigma / np.sqrt(len(y))  # in each row's residual
    assert_allclose(fit.se, se, rtol=allowed + min(cancelled, 1e-10))
    assert_allclose(fit.influence().leverage[some], leverage, rtol=2 * allowed)


def normal(rng, rows=ROWS, columns=COLUMNS):
    return rng.normal(size=(rows, columns))


@pytest.mark.parametrize("gap", np.geomspace(1, 1e-8, 33))
def test_one_nearly_dependent_column(passes, gap):
    Z = normal(rng := np.random.default_rng(int(1 / gap)))
    Z[:, 5] = Z[:, 1] - Z[:, 3] + gap * Z[:, 5]
    assert_as_accurate(*as_data(Z, rng))
    if gap > 1e-4:
        assert passes == ["all", "certified"]
    elif 1e-6 < gap < 1e-5:  # The sample alone shows that the factor would fail.
        assert passes == ["declined"]


@pytest.mark.parametrize("loss", np.geomspace(4, 4000, 10))
@pytest.mark.parametrize("kind", ["shared", "chained", "binary", "index", "unsampled"])
def test_correlated_columns(passes, kind, loss):
    Z = normal(rng := np.random.default_rng(int(loss)))
    shared = Z + np.sqrt(loss) * rng.normal(size=(ROWS, 1))
    if kind == "chained":
        Z = np.cumsum(Z * np.append(np.sqrt(loss), np.ones(COLUMNS - 1)), axis=1)
    elif kind == "binary":
        Z = 1.0 * (Z + loss / 8 * rng.normal(size=(ROWS, 1)) > 0)
    elif kind == "index":  # No pivot is small, but the others all but determine the first column.
        Z = normal(rng, columns=24)
        Z[:, 1:] += np.sqrt(loss) / 8 * Z[:, :1]
    elif kind == "unsampled":  # Only the factor of all the rows can see this correlation.
        Z[500:11_500] = shared[500:11_500]
    else:
        Z = shared
    assert_as_accurate(*as_data(Z, rng), rng.integers(0, 5, ROWS) if int(loss) % 2 else None)
    if kind in ("shared", "index", "chained"):
        assert passes == ["all", "certified"]
    if kind == "unsampled" and loss > 500:
        assert passes == ["all", "all", "certified"]


@pytest.mark.filterwarnings("ignore::fastreg.RankWarning")
@pytest.mark.parametrize("step", [0.3, 1e-2, 1e-4])
def test_long_chain_is_differenced(passes, step):
    Z = normal(rng := np.random.default_rng(0), 6007, 30)
    Z = np.cumsum(Z * np.append(1, np.full(29, step)), axis=1)
    X, y = as_data(Z, rng)
    assert_as_accurate(X, y, rng.integers(0, 5, len(y)) if step == 1e-2 else None)
    X[:, 11], X[:, 20] = X[:, 10] / 3, X[:, 2] - X[:, 5]
    assert_allclose(fr.ols(X, y).se, by_reflections(X, y).se, rtol=1e-9)
    assert passes[:2] == ["all", "certified"]


@pytest.mark.parametrize("sums", [2, 3])
def test_smooth_columns_are_differenced_twice(passes, sums):
    Z = normal(rng := np.random.default_rng(0), 6007, 40)
    for _ in range(sums):
        Z = np.cumsum(Z, axis=1)
    assert_as_accurate(*as_data(Z, rng))
    assert passes == ["all", "certified"]


def with_factor(X, y):
    data = {f"x{j}": x for j, x in enumerate(X.T)}
    formula = f"y ~ {' + '.join(data)} + C(level)"
    return fr.ols(formula, data | {"y": y, "level": np.arange(len(y)) % 200})


@pytest.mark.parametrize(
    ("caller", "fit"),
    [
        (dense_gram, fr.ols),
        (driver, lambda X, y: fr.glm(X, y > 0, "binomial")),
        (driver, fr.robust),
        (folds, fr.lasso),
        (sparse_gram, with_factor),
    ],
)
def test_callers_give_the_certificate_the_summed_diagonal(passes, monkeypatch, caller, fit):
    def checked(gram, u, squares, *loss):
        # Only an intercept's error may go unjudged, since that just moves the centre.
        factorised = (np.triu(u) ** 2).sum(axis=0)[1 : len(squares)]
        assert_allclose(gram.diagonal()[1 : len(squares)], factorised, rtol=1e-9)
        assert (squares[1:] >= 0.999 * factorised).all()
        judged.append(len(squares))
        return keeps_digits(gram, u, squares, *loss)

    judged, X = [], normal(rng := np.random.default_rng(0), 20_011)
    monkeypatch.setattr(caller, "keeps_digits", checked)
    fit(X, X[:, 0] + rng.normal(size=len(X)))
    assert min(judged) >= COLUMNS


@pytest.mark.parametrize("effect", np.geomspace(0.3, 3e5, 19))
def test_response_that_the_sample_cannot_predict(passes, effect):
    Z = normal(rng := np.random.default_rng(int(effect)))
    X, y = as_data(Z, rng)
    X[:, 4] = (np.arange(ROWS) > 500) & (np.arange(ROWS) < 3500)
    y = np.rint((X.sum(axis=1) + effect * X[:, 4] + rng.normal(size=ROWS)) * 2**20) / 2**20
    assert_as_accurate(X, y)
    assert passes == ["all", *["responses"] * int(effect > 5.5), "certified"] or 4 < effect < 8


@pytest.mark.parametrize("noise", np.geomspace(1, 1e-11, 12))
def test_close_fits(passes, noise):
    rng = np.random.default_rng(0)
    assert_as_accurate(*as_data(normal(rng), rng, noise))
    assert passes == ["all", "certified"]


@pytest.mark.parametrize("columns", [1, 2, 3, 4, 5, 6, 70, 71, 72, 73, 191, 192, 193, 222])
def test_every_width_has_the_same_bits_on_any_threads(passes, columns):
    rng = np.random.default_rng(columns)
    X, y = as_data(normal(rng, 4001, columns) + normal(rng, 4001, 1), rng)
    Y = np.column_stack([y, X[:, 0] + normal(rng, 4001, 1)[:, 0]])[:, : 1 + (columns > 2)]
    fits = []
    for threads, order in (1, "C"), (2, "F"), (5, "C"):
        with fr.threads(threads):
            fits.append(fit := fr.ols(np.asarray(X, order=order), Y))
            assert_array_equal([fit.coef, fit.se], [fits[0].coef, fits[0].se])
    assert passes == ["all", "certified"] * 3
    reflected = by_reflections(X, Y)
    assert_allclose(fit.se, reflected.se, rtol=1e-13)
    assert_allclose(fit.coef / fit.se, reflected.coef / fit.se, atol=1e-8)
    assert_allclose(fit.resid, reflected.resid, atol=1e-10)


@pytest.mark.filterwarnings("ignore::fastreg.RankWarning", "ignore::fastreg.MissingDataWarning")
@pytest.mark.parametrize("unit", [1, 1e-170, 1e-90, 1e170])
@pytest.mark.parametrize("intercept", [True, False])
def test_dependence_gaps_and_units(passes, unit, intercept):
    X, y = as_data(normal(rng := np.random.default_rng(0), columns=12), rng)
    X[:, 3], X[:, 5], X[:, 7] = X[:, 0] - X[:, 1], 0, 0.1
    X[:, 9] *= unit
    X[3333, 2] = np.nan
    options = {"missing": "drop", "offset": X[:, 8], "intercept": intercept}
    fit, reflected = fr.ols(X, y, **options), by_reflections(X, y, **options)
    assert passes[-1] == "certified"
    for name in "coef", "se", "rank", "n_obs", "loglik":
        assert_allclose(getattr(fit, name), getattr(reflected, name), rtol=1e-11)
    with pytest.raises(ValueError, match="row 3333, column 2"):
        fr.ols(X, y)


def test_changed_data_are_noticed(passes):
    X, y = as_data(normal(rng := np.random.default_rng(0), 4001, 200), rng)
    fit = fr.ols(X, y)
    X[7, 7] += 1
    with pytest.raises(ValueError, match="changed"):
        _ = fit.resid


@pytest.mark.parametrize("count", [1, 3, 4, 5, 13, 31, 32, 33, 67, 301])
def test_cholesky_factor_its_inverse_and_its_certificate(count):
    A = np.random.default_rng(count).normal(size=(3 * count + 9, count))
    u = A.T @ A
    eliminate_all(count, count, u, np.zeros(count))
    assert_allclose(np.triu(u), np.linalg.cholesky(A.T @ A).T, atol=1e-12)
    inverse = invert_triangle(count, count, u, 1 / u.diagonal())
    assert_allclose(inverse @ np.triu(u), np.eye(count), atol=1e-13)
    squares = (A * A).sum(axis=0)
    loss = np.linalg.norm(np.sqrt(squares)[:, None] * inverse, 2) ** 2
    assert keeps_digits(A.T @ A, u, squares, 1.000001 * loss)
    assert not keeps_digits(A.T @ A, u, squares, 0.999999 * loss)


@pytest.mark.parametrize(("rows", "p"), [(300_000, 190), (300_000, 100), (10**6, 20), (10**7, 3)])
def test_long_pass_has_a_task_for_each_of_64_cores(rows, p):
    layout = plan(rows, p, 1, True, False, False, False, 1, 0)
    assert schedule.split_reduce(layout, qr_step(layout), rows)[0] >= 64

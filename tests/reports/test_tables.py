"""`tidy`, `glance` and `augment`, against statsmodels."""

import pickle

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import fastreg as fr

from ..helpers.optional import pl
from ..helpers.oracles import design, positive, problem

LIBRARIES = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
ADDED = [".fitted", ".resid", ".hat", ".sigma", ".cooksd", ".std_resid"]
COUNTS = np.arange(60) % 7
LABELS = np.array(list("abc") * 20)


def named(X):
    return dict(zip("abc", X.T, strict=True))


def test_tidy():
    X, y = problem()
    table, want = fr.ols(X, y).tidy(conf_int=True, level=0.9), sm.OLS(y, design(X)).fit()
    assert list(table.term) == ["Intercept", "x1", "x2", "x3"]
    columns = ["estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"]
    assert list(table.columns) == ["term", *columns]
    numbers = [want.params, want.bse, want.tvalues, want.pvalues, want.conf_int(0.1)]
    assert_allclose(table[columns], np.column_stack(numbers))


def test_exponentiating_leaves_the_standard_errors():
    X, _ = problem()
    table = fr.glm(X, COUNTS, "poisson").tidy(True, exponentiate=True)
    want = sm.GLM(COUNTS, design(X), sm.families.Poisson()).fit(tol=1e-13)
    assert_allclose(table.estimate, np.exp(want.params), rtol=1e-6)
    assert_allclose(table[["conf_low", "conf_high"]], np.exp(want.conf_int()), rtol=1e-6)
    assert_allclose(table.std_error, want.bse, rtol=1e-6)


def test_glance():
    X, y = problem()
    want = sm.OLS(y, design(X)).fit()
    expected = {
        "r_squared": want.rsquared,
        "adj_r_squared": want.rsquared_adj,
        "sigma": want.scale**0.5,
        "statistic": want.fvalue,
        "p_value": want.f_pvalue,
        "df": 3,
        "log_lik": want.llf,
        "aic": want.aic + 2,
        "bic": want.bic + np.log(60),
        "deviance": want.ssr,
        "df_residual": 56,
        "nobs": 60,
    }
    assert fr.ols(X, y).glance().to_dict("records") == [pytest.approx(expected, rel=1e-9, abs=0)]


def test_glance_follows_the_model():
    X, y = problem()
    (row,) = fr.glm(X, COUNTS, "poisson").glance().to_dict("records")
    want = sm.GLM(COUNTS, design(X), sm.families.Poisson()).fit()
    found = [row[name] for name in ("null_deviance", "df_null", "deviance", "aic", "converged")]
    assert found == pytest.approx([want.null_deviance, 59, want.deviance, want.aic, True])
    assert "theta" not in row and "r_squared" not in row
    lad, robust = fr.lad(X, y), fr.robust(X, y)
    assert_allclose(lad.glance().objective, abs(y - design(X) @ lad.coef).sum())
    assert_allclose(robust.glance().sigma, np.median(abs(robust.resid)) / 0.6745, rtol=1e-4)


def test_augment():
    X, y = problem()
    table, want = fr.ols(X, y).augment(), sm.OLS(y, design(X)).fit()
    influence = want.get_influence()
    assert list(table.columns) == ["y", "x1", "x2", "x3", *ADDED]
    numbers = [
        want.fittedvalues,
        want.resid,
        influence.hat_matrix_diag,
        influence.sigma2_not_obsi**0.5,
        influence.cooks_distance[0],
        influence.resid_studentized_internal,
    ]
    assert_allclose(table, np.column_stack([y, X, *numbers]))


def test_intervals_at_the_fits_own_rows_use_its_weights_and_offset():
    (X, y), w, offset = problem(), positive(60), positive(60, 2)
    table = fr.ols(X, y, weights=w, offset=offset).augment(interval="prediction", level=0.8)
    want = sm.WLS(y - offset, design(X), w).fit().get_prediction()
    assert_allclose(table[[".lower", ".upper"]], want.conf_int(True, 0.2) + offset[:, None])
    assert_allclose(
        table[[".se_fit", "(weights)", "(offset)"]], np.column_stack([want.se_mean, w, offset])
    )


def test_a_glm_is_augmented_on_either_scale():
    X, _ = problem()
    fit, want = fr.glm(X, COUNTS, "poisson"), sm.GLM(COUNTS, design(X), sm.families.Poisson()).fit()
    assert_allclose(fit.augment()[".fitted"], want.mu, rtol=1e-6)
    assert_allclose(fit.augment(scale="link")[".fitted"], np.log(want.mu), rtol=1e-6)


@pytest.mark.parametrize("interval", [None, "confidence"])
def test_rows_keep_their_index_and_dropped_ones_are_nan(interval):
    X, y = problem()
    y[3] = X[7, 1] = np.nan
    data = pd.DataFrame(named(X) | {"out": y}, index=np.arange(60)[::-1] // 2)
    with pytest.warns(fr.MissingDataWarning):
        table = fr.ols(data[list("abc")], data.out, missing="drop").augment(interval=interval)
    pd.testing.assert_frame_equal(table[data.columns], data)
    used = np.delete(np.arange(60), [3, 7])
    assert table.iloc[[3, 7], 4:].isna().all(axis=None)
    assert_allclose(table[".resid"].iloc[used], sm.OLS(y[used], design(X[used])).fit().resid)


@LIBRARIES
@pytest.mark.parametrize("model", [fr.ols, fr.robust, fr.lad, fr.multinomial])
def test_tables_come_in_the_callers_library(frame, model):
    X, y = problem()
    y = LABELS if model is fr.multinomial else y
    data = frame(named(X))
    fit, plain = model(data, y), model(pd.DataFrame(named(X)), y)
    small = pickle.loads(pickle.dumps(model(data, y).compact()))
    pairs = [
        (small.tidy(), plain.tidy()),
        (small.compact().glance(), plain.glance()),
        (fit.augment(), plain.augment()),
        (small.augment(X), plain.augment(X)),
        (plain.augment(data), plain.augment(X)),
    ]
    for table, want in pairs:
        assert type(table) is type(data)
        assert nw.from_native(table).to_dict(as_series=False) == want.to_dict("list")


def test_several_responses_are_stacked():
    X, Y = problem(k=2)
    fit = fr.ols(X, pd.DataFrame(Y, columns=["u", "v"]))
    tidy, glance, rows = fit.tidy(True), fit.glance().set_index("response"), fit.augment()
    for name, y in zip("uv", Y.T, strict=True):
        want = sm.OLS(y, design(X)).fit()
        assert_allclose(tidy.conf_high[tidy.response == name], want.conf_int()[:, 1])
        assert_allclose(glance.r_squared[name], want.rsquared)
        assert_allclose(rows[f".cooksd_{name}"], want.get_influence().cooks_distance[0])
        assert_allclose(rows[[name, f".resid_{name}"]], np.column_stack([y, want.resid]))


def test_classes_are_stacked():
    X, _ = problem()
    fit, want = fr.multinomial(X, LABELS), sm.MNLogit(np.arange(60) % 3, design(X)).fit(disp=0)
    tidy, rows = fit.tidy(), fit.augment()
    assert list(tidy.y_level) == list("bbbbcccc") and list(rows.y) == list(LABELS)
    assert_allclose(tidy.estimate, want.params.T.ravel(), rtol=1e-6)
    assert_allclose(rows[[f".fitted_{c}" for c in "abc"]], want.predict(), rtol=1e-6)


@LIBRARIES
def test_a_missing_class_stays_missing(frame):
    with pytest.warns(fr.MissingDataWarning):
        fit = fr.multinomial(frame(named(problem()[0])), [None, *LABELS[1:]], missing="drop")
    labels = nw.from_native(fit.augment())["y"]
    assert labels.is_null().arg_true().to_list() == [0] and labels[1] == "b"


@LIBRARIES
def test_new_rows_keep_their_columns_and_gain_residuals(frame):
    X, y = problem()
    fit = fr.ols(pd.DataFrame(named(X[:50])), pd.Series(y[:50], name="out"))
    new = frame({"note": list("qrstuvwxyz"), "out": y[50:]} | named(X[50:]))
    table = nw.from_native(fit.augment(new, interval="confidence"))
    want = sm.OLS(y[:50], design(X[:50])).fit().get_prediction(design(X[50:]))
    assert table["note"].to_list() == list("qrstuvwxyz") and new.shape == (10, 5)
    assert_allclose(table.select(".lower", ".upper").to_numpy(), want.conf_int())
    assert_allclose(table[".resid"].to_numpy(), y[50:] - want.predicted_mean)


def test_the_callers_columns_are_never_replaced():
    X, y = problem()
    fit = fr.ols(pd.DataFrame(X, columns=["y", ".hat", "c"]), y)
    table = fit.augment()
    assert list(table.columns) == ["y_2", "y", ".hat", "c", *(f"{name}_2" for name in ADDED)]
    assert_allclose(table.iloc[:, :4], np.column_stack([y, X]))
    again = fit.augment(data=table)
    assert list(again.columns) == [*table.columns, *(f"{name}_3" for name in ADDED)]


def test_tables_can_be_written_to():
    X, y = problem()
    fit, before = fr.ols(X, y), X.copy()
    tidy, rows = fit.tidy(), fit.augment()
    tidy.loc[0, "estimate"] = 0
    rows.iloc[0] = 0
    assert fit.coef[0] and fit.fitted[0] and (before == X).all()


def test_misuse_is_explained():
    X, y = problem()
    data = pd.DataFrame(named(X))
    fit = fr.ols(data, y)
    for error, words, call in [
        (ValueError, "compact", fit.compact().augment),
        (ValueError, "data has 5 rows", lambda: fit.augment(data=data[:5])),
        (ValueError, "indexes", lambda: fit.augment(data=data[::-1])),
        (TypeError, "data must be a data frame", lambda: fit.augment(data=X)),
        (ValueError, "not both", lambda: fit.augment(data, data=data)),
        (TypeError, "offset", lambda: fit.augment(offset=y)),
        (TypeError, "conf_int", lambda: fit.tidy(0.9)),
        (ValueError, "level", lambda: fit.tidy(True, level=95)),
    ]:
        with pytest.raises(error, match=words):
            call()
    fit.augment()
    y[0] += 1
    with pytest.raises(ValueError, match="changed"):
        fit.augment()

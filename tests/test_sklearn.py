"""The estimators, by scikit-learn's own checks and beside its own models."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytest.importorskip("sklearn")

from sklearn import linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks, get_tags

import fastreg.sklearn as ours

ESTIMATORS = [getattr(ours, name)() for name in ours.__all__]
ESTIMATORS += [ours.GLMRegressor("poisson"), ours.PCRegression(1), ours.PLSRegression(1)]


@pytest.mark.filterwarnings("ignore")  # The checks' data are often separated or collinear.
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_estimator_checks(estimator, monkeypatch):
    # scikit-learn 1.6 cuts y to two classes by its first row's, so the two orders of the rows in
    # its check of weights get different labels. Later versions go by the least class, as here.
    enforce = estimator_checks._enforce_estimator_tags_y

    def by_least_class(model, y):
        tags = get_tags(model).classifier_tags
        if tags and not tags.multi_class and y.size:
            return np.where(y == y.min(), y, y.min() + 1)
        return enforce(model, y)

    monkeypatch.setattr(estimator_checks, "_enforce_estimator_tags_y", by_least_class)
    estimator_checks.check_estimator(estimator)
    name = type(estimator).__name__
    estimator_checks.check_dataframe_column_names_consistency(name, estimator)


@pytest.mark.parametrize(("classes", "l2"), [(2, 0), (2, 5.0), (3, 0)])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.filterwarnings("ignore:'C' was deprecated")  # Older versions have nothing else.
def test_logistic_equals_scikit_learn(rng, classes, l2, intercept):
    X, w = rng.normal(size=(300, 3)), rng.uniform(0.5, 2, 300)
    y = np.array(list("cab"))[(X + rng.gumbel(size=X.shape))[:, :classes].argmax(1)]
    model = ours.LogisticRegression(l2=l2, fit_intercept=intercept).fit(X, y, w)
    peer = linear_model.LogisticRegression(
        C=1 / (l2 or 1e-14), fit_intercept=intercept, solver="newton-cg", tol=1e-11
    ).fit(X, y, w)
    assert_allclose(model.predict_proba(X), peer.predict_proba(X), 1e-6)
    assert_array_equal(model.predict(X), peer.predict(X))
    odds = X @ model.coef_.T + model.intercept_
    assert_allclose(model.decision_function(X), odds.squeeze(), atol=1e-12)


def test_search_over_a_pipeline_with_frames(rng):
    X = pd.DataFrame(rng.normal(size=(80, 4)), columns=list("abcd"))
    y = pd.Series(X.to_numpy() @ [1, 2, 3, 4], index=range(100, 180))
    steps = (
        StandardScaler().set_output(transform="pandas"),
        ours.PLSRegression(),
        ours.LinearRegression(),
    )
    search = GridSearchCV(make_pipeline(*steps), {"plsregression__n_components": [1, 4]}).fit(X, y)
    assert_allclose(search.predict(X), y)
    assert search.best_estimator_[1].result_.names == ("Intercept", *"abcd")


def test_a_subclass_may_add_parameters():
    class Labelled(ours.LinearRegression):
        def __init__(self, label="", fit_intercept=True):
            self.label, self.fit_intercept = label, fit_intercept

    assert_allclose(Labelled("a").fit([[1], [2]], [3, 5]).coef_, [2])


def test_missing_values_name_their_place(rng):
    X, y = rng.normal(size=(9, 2)), rng.normal(size=9)
    model = ours.LinearRegression().fit(X, y)
    X[4, 1] = np.nan
    for call in model.predict, lambda X: model.fit(X, y):
        with pytest.raises(ValueError, match="at row 4, column 1$"):
            call(X)


@pytest.mark.parametrize(("name", "options"), [("Lasso", {}), ("ElasticNet", {"l1_ratio": 0.3})])
def test_penalised_estimators_equal_scikit_learn(rng, name, options):
    X, w = rng.normal(size=(60, 8)), rng.uniform(0.5, 2, 60)
    y = X[:, 0] - X[:, 1] + rng.normal(size=60)
    model = getattr(ours, name)([0.3, 0.1], **options).fit(X, y, w)
    peer = getattr(linear_model, name)(model.alpha_, tol=1e-13, **options).fit(X, y, w)
    assert_allclose(model.coef_, peer.coef_, atol=1e-9)

"""Ridge, components, correlations and the scikit-learn estimators."""

from functools import partial

import numpy as np

import fastreg as fr

from .workloads import Workload, regression

ALPHAS = np.geomspace(1e-3, 1e4, 50)
COMPONENTS = 10


def _tall(n=500_000):
    return regression(n, 50)


def _ridge_cv(X, y):
    from sklearn.linear_model import RidgeCV

    return RidgeCV(ALPHAS).fit(X, y).coef_


def _pipeline_pcr(X, y):
    from sklearn.decomposition import PCA
    from sklearn.linear_model import LinearRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    steps = StandardScaler(), PCA(COMPONENTS), LinearRegression()
    return make_pipeline(*steps).fit(X, y).predict(X[:100])


def _nipals(X, y):
    from sklearn.cross_decomposition import PLSRegression

    return PLSRegression(COMPONENTS).fit(X, y).coef_.ravel()


def _cross_validated(model):
    """With all its components, either model is least squares."""
    return Workload(
        f"{model.__name__} 10-fold",
        _tall,
        {f"fr.{model.__name__}": lambda X, y: model(X, y).coef_path[-1]},
        {"fr.ols": lambda X, y: fr.ols(X, y).coef},
        {"fr.ols": 1 / 2},
    )


def _with_gaps(n=1_000_000):
    import pandas as pd

    X = regression(n, 50)[0]
    X.ravel()[np.random.default_rng(0).integers(X.size, size=X.size // 20)] = np.nan
    return (pd.DataFrame(X),)


def _labelled(n=500_000):
    X, y = regression(n, 50)
    noise = np.random.default_rng(0).logistic(size=len(y))
    return X, ((y - y.mean()) / y.std() > noise).astype(np.int64)


def _estimator(name, make, plain, *arguments):
    def fit(X, y):
        import fastreg.sklearn

        return getattr(fastreg.sklearn, name)(*arguments).fit(X, y)

    def fitted(n=500_000):
        X, y = make(n)
        return X, fit(X, y), plain(X, y)

    def labels_or_values(X, _, result):
        if name == "LogisticRegression":
            return (result.predict(X, scale="link") > 0).astype(np.int64)
        return result.predict(X)

    goals = {"plain call": 1 / 1.1}
    ours = {"estimator": lambda X, y: fit(X, y).coef_.ravel()}
    yield Workload(
        f"{name}.fit", make, ours, {"plain call": lambda X, y: plain(X, y).coef[1:]}, goals
    )
    ours = {"estimator": lambda X, model, _: model.predict(X)}
    yield Workload(f"{name}.predict", fitted, ours, {"plain call": labels_or_values}, goals)


WORKLOADS = [
    Workload(
        "ridge leave-one-out",
        _tall,
        {"fr.ridge": lambda X, y: fr.ridge(X, y, ALPHAS).coef[1:]},
        {"RidgeCV": _ridge_cv},
        {"RidgeCV": 30},
    ),
    Workload(
        "pcr",
        _tall,
        {"fr.pcr": lambda X, y: fr.pcr(X, y, COMPONENTS).predict(X[:100])},
        {"scikit-learn": _pipeline_pcr},
        {"scikit-learn": 5},
    ),
    Workload(
        "pls",
        _tall,
        {"fr.pls": lambda X, y: fr.pls(X, y, COMPONENTS).coef[1:]},
        {"scikit-learn": _nipals},
        {"scikit-learn": 30},
    ),
    _cross_validated(fr.pcr),
    _cross_validated(fr.pls),
    Workload(
        "cor",
        lambda n=1_000_000: regression(n, 50)[:1],
        {"fr.cor": fr.cor},
        {"corrcoef": partial(np.corrcoef, rowvar=False)},
        {"corrcoef": 5},
    ),
    Workload(
        "cor pairwise",
        _with_gaps,
        {"fr.cor": partial(fr.cor, missing="pairwise")},
        {"pandas": lambda frame: frame.corr().to_numpy()},
        {"pandas": 20},
    ),
    *_estimator("LinearRegression", _tall, fr.ols),
    *_estimator("LogisticRegression", _labelled, partial(fr.glm, family="binomial")),
    *_estimator("PLSRegression", _tall, partial(fr.pls, n_components=COMPONENTS), COMPONENTS),
]

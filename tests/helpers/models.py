"""The table of every public model, to which `tests/contract` applies each of its clauses."""

import inspect

import numpy as np

import fastreg as fr
import fastreg.sklearn

from .samples import Drawn, field, table

#: What a model may lack. A call that asks for one of these must be refused, in words.
REFUSED = {"missing", "weights", "formula", "chunks", "sparse"}
#: Invariances that a model may lack by its nature: to the unit or the origin of x or y, to the
#: weights' unit, to the order of the rows, and to repeating rows in place of whole weights.
INVARIANCES = {"x_unit", "y_unit", "w_unit", "x_origin", "y_origin", "order", "repeats"}


class Model:
    """A public function with arguments that it accepts, of which some are drawn from a sample.

    `lacks` lists the clauses that do not apply to it, and `most_rows` limits a costly one's sample.
    """

    def __init__(self, function, /, lacks="", most_rows=None, **arguments):
        self.function, self.arguments, self.most_rows = function, arguments, most_rows
        self.lacks = set(lacks.split())
        assert self.lacks <= REFUSED | INVARIANCES, self.lacks

    def but(self, lacks="", **arguments):
        lacks = " ".join([lacks, *self.lacks])
        return Model(self.function, lacks, self.most_rows, **self.arguments | arguments)

    def given(self, rows):
        drawn = {k: v.draw(rows) if type(v) is Drawn else v for k, v in self.arguments.items()}
        return {name: value for name, value in drawn.items() if value is not None}

    def reads(self, rows):
        """Return the names of the sample's fields that the call depends on."""
        self.given(watched := rows.but())
        return {name for name in watched.read if rows[name] is not None}

    def __call__(self, rows, **changes):
        return self.function(**self.given(rows) | changes)


def decay(x, a, b):
    return a * np.exp(-b * x)


def normal(rows):
    y = rows.y
    return lambda mean, sd: len(y) * np.log(sd) + (((y - mean) / sd) ** 2).sum() / 2


def residuals(rows):
    t, y = rows.t, rows.y
    return lambda p: decay(t, *p) - y


def with_holes(rows):
    return np.outer(rows.t, [1, 2, 3]) * np.where(rows.row[:, None] % 3 == [0, 1, 9], np.nan, 1)


def after(use, first):
    """Return a model that hands the fit of the `first` to a function that takes one."""
    own = inspect.signature(use).parameters

    def fit(**arguments):
        options = {name: arguments.pop(name) for name in own if name in arguments}
        return use(first.function(**arguments), **options)

    fit.__name__ = use.__name__
    return Model(fit, " ".join(first.lacks), **first.arguments)


def accumulate(X, y, weights=None, offset=None, **options):
    total = fr.Accumulator(**options)
    total.update(X, y, weights=weights, offset=offset)
    return total.fit()


def estimator(kind, response="y", lacks=""):
    def fit(X, y, **options):
        rows = {"sample_weight": options.pop("weights")} if "weights" in options else {}
        return kind(**options).fit(X, y, **rows)

    fit.options = list(inspect.signature(kind).parameters)
    weighted = {} if "weights" in lacks else {"weights": w}
    return Model(fit, f"missing formula chunks {lacks}", X=X, y=field(response), **weighted)


def in_units(value, x=0, y=0):
    """Return an argument whose units are those of x and y to some powers."""
    return Drawn(lambda rows: np.asarray(value) * (rows.y_unit**y * rows.x_unit**x))


def for_decay(a, b):
    return Drawn(lambda rows: np.array([a * rows.y_unit, b / rows.x_unit]))


def pair(first, second):
    return Drawn(lambda rows: (first.draw(rows), second.draw(rows)))


X, t, y, Y, w = map(field, ["X", "t", "y", "Y", "w"])
binary, counts, offset, exposure = map(field, ["binary", "counts", "offset", "exposure"])
groups, firms = field("groups"), field("firms")
XY, WEIGHTED = {"X": X, "y": y}, {"X": X, "y": y, "weights": w}
LINEAR = {**WEIGHTED, "offset": offset}
COUNTED = {"X": X, "y": counts, "weights": w, "offset": exposure}
BINARY = COUNTED | {"y": binary, "family": "binomial"}
CURVE = {"model": decay, "x": t, "y": y, "start": for_decay(1, 1), "weights": w}
BOUNDED = {**CURVE, "bounds": pair(for_decay(0, 0), for_decay(9, 9))}
FOLDS = {"folds": groups}
#: Two problems with a design each.
STACK = {
    "X": Drawn(lambda rows: np.stack([rows.X, rows.z])),
    "y": Drawn(lambda rows: rows.Y.T),
    "weights": Drawn(lambda rows: None if rows.w is None else np.stack([rows.w] * 2)),
}
ORIGINS = "x_origin y_origin"
#: What a function of bare arrays lacks.
BARE = "missing weights formula chunks"
#: What an estimator with a penalty of a fixed size lacks.
PENALISED = "x_unit y_unit"

#: Without a dispersion to estimate, heavier weights mean more information.
ols, glm = Model(fr.ols, **LINEAR), Model(fr.glm, "w_unit", **COUNTED, family="poisson")
positive = Model(fr.glm, "y_origin", **WEIGHTED, family="gamma")
robust = Model(fr.robust, "repeats", **LINEAR)
nls = Model(fr.nls, f"{ORIGINS} sparse", **CURVE)
stack = Model(fr.batch.ols, "formula", **STACK)
grouped = Model(fr.batch.ols, "chunks", **LINEAR, by=groups)
curves = Model(fr.batch.nls, f"{ORIGINS} sparse", **CURVE)
scan = Model(fr.batch.scan, "formula", G=X, y=y, covariates=t, weights=w, offset=offset)
rolling = Model(fr.batch.rolling, "chunks order", **LINEAR, window=9, min_periods=6)

#: A name is that of a public function, with any variant after a comma.
MODELS = {
    "ols": ols,
    "ols, several": ols.but(y=Y, offset=None),
    "ols, clustered": ols.but(cov="cluster", clusters=firms),
    "ols, HAC": ols.but("order", cov="HAC", lags=2),
    "ols, CR2": ols.but(cov="CR2", clusters=firms),
    "ols, Driscoll–Kraay": ols.but(cov="driscoll_kraay", time=firms, lags=1),
    "ols, absorbed": ols.but(absorb=groups),
    "ols, absorbed slopes": Model(
        fr.ols,
        "chunks",
        X="y ~ X0 | groups[t] + firms",
        y=table("y", "X", "t", "groups", "firms"),
        weights=w,
    ),
    "ols, frequencies": ols.but(frequencies=field("copies"), cov="HC3"),
    "ols, bounded": ols.but(bounds=pair(in_units([0.5, -9], -1, 1), in_units([9, 9], -1, 1))),
    "Accumulator": Model(accumulate, "formula chunks", **LINEAR),
    "iv": Model(fr.iv, formula="y ~ t + [X0 ~ z0 + z1]", data=table(*"ytXz"), weights=w),
    "iv, LIML": Model(
        fr.iv,
        formula="y ~ [X0 ~ z0 + z1] | groups",
        data=table(*"yXz", "groups"),
        method="liml",
        cov="HC1",
        weights=w,
    ),
    "gls": Model(
        fr.gls,
        "weights chunks",
        200,
        **XY,
        error_cov=Drawn(lambda rows: 0.5 ** abs(rows.row[:, None] - rows.row)),
        offset=offset,
    ),
    "gee": Model(fr.gee, "chunks repeats", **COUNTED, family="poisson", groups=firms),
    "gee, ar1": Model(
        fr.gee,
        "chunks repeats",
        **LINEAR,
        family="gaussian",
        groups=firms,
        time=groups,
        correlation="ar1",
    ),
    "glm": glm.but(start=np.zeros(3)),
    "glm, binomial": glm.but(**BINARY, link="probit", cov="HC1"),
    "glm, absorbed": glm.but(absorb=groups),
    "glm, bounded": glm.but(bounds=pair(in_units([0.5, -9], -1), in_units([9, 9], -1))),
    "glm, theta": glm.but(family="negative_binomial", theta=2.0),
    "glm, free theta": glm.but(family="negative_binomial", y=field("spread")),
    "glm, gamma": positive,
    "glm, power": positive.but(family="tweedie", power=1.5),
    "multinomial": Model(fr.multinomial, "chunks w_unit", X=X, y=field("classes"), weights=w),
    "robust": robust,
    "robust, MM": robust.but("chunks", method="mm"),
    "quantile": Model(fr.quantile, "chunks", **LINEAR, q=0.31),
    "quantile, several": Model(fr.quantile, "chunks", **LINEAR, q=[0.31, 0.77]),
    "lad": Model(fr.lad, "chunks", **LINEAR),
    "lp": Model(fr.lp, "chunks", **LINEAR, p=1.5),
    "lp, high": Model(fr.lp, "chunks", **LINEAR, p=4),
    "lp, minimax": Model(fr.lp, "chunks repeats", **LINEAR, p=np.inf),
    "bayes": Model(
        fr.bayes, "repeats", **LINEAR, prior=pair(in_units([0, 0]), in_units([1, 1], -1, 1))
    ),
    "bayes, binomial": Model(
        fr.bayes, "w_unit", **BINARY, prior=pair(in_units([0, 0]), in_units([1, 1], -1))
    ),
    "gaussian_process": Model(
        fr.gaussian_process,
        "weights chunks",
        200,
        **XY,
        length_scale=in_units([1, 1], 1),
        amplitude=in_units(1, y=1),
        noise=in_units(0.1, y=1),
    ),
    "gaussian_process, inducing": Model(
        fr.gaussian_process,
        "weights chunks order",
        2000,
        **XY,
        kernel="matern32",
        length_scale=in_units(2, 1),
        inducing=6,
    ),
    "nls": nls.but(**BOUNDED),
    "nls, robust": nls.but("repeats", loss="huber"),
    "nls, ready": nls.but(model=fr.curves.exponential, start=None),
    "odr": Model(
        fr.odr,
        f"{ORIGINS} chunks sparse w_unit repeats",
        **BOUNDED,
        x_weights=Drawn(lambda rows: np.full(len(rows.row), 99 * (rows.y_unit / rows.x_unit) ** 2)),
    ),
    "mle": Model(
        fr.mle,
        f"{BARE} sparse",
        neg_loglik=Drawn(normal),
        start=in_units([1, 1], y=1),
        bounds=pair(in_units([-np.inf, 0.01], y=1), in_units([np.inf, np.inf])),
    ),
    "ridge": Model(fr.ridge, **LINEAR, alpha=in_units([0.1, 1], 2), lacks="w_unit repeats"),
    "ridge, chosen": Model(fr.ridge, "repeats", **LINEAR),
    "lasso": Model(fr.lasso, **LINEAR, **FOLDS),
    "lasso, binomial": Model(fr.lasso, **BINARY, alpha=np.array([0.01, 0.1]), **FOLDS),
    "elastic_net": Model(
        fr.elastic_net,
        "order",
        **COUNTED,
        family="poisson",
        alpha=0.01,
        penalty_weights=2.0,
        bounds=pair(in_units([-9, -9], -1), in_units([9, 9], -1)),
    ),
    "pcr": Model(fr.pcr, "order repeats", **LINEAR),
    "pls": Model(fr.pls, **LINEAR, n_components=1),
    "step": after(fr.step, ols.but("chunks repeats", X=t)),
    "step, F": after(fr.step, glm.but("chunks repeats")).but(
        criterion="f", p_enter=0.98, p_remove=0.99
    ),
    "anova": after(fr.anova, ols.but("repeats")),
    "drop1": after(fr.drop1, glm.but("chunks repeats")),
    "bootstrap": after(fr.bootstrap, ols.but("chunks order repeats")).but(n_resamples=20, seed=1),
    "bootstrap, clustered": after(fr.bootstrap, robust.but("chunks order")).but(
        n_resamples=20, seed=1, clusters=firms
    ),
    "cor": Model(fr.cor, "weights formula", X=X),
    "cor, ranks": Model(fr.cor, "weights formula chunks", **XY, method="spearman"),
    "boxcox": Model(fr.boxcox, "chunks y_origin y_unit repeats", **WEIGHTED),
    "deming": Model(fr.deming, "chunks", x=t, y=y, weights=w, variance_ratio=in_units(1, -2, 2)),
    "tls": Model(fr.tls, "chunks sparse x_unit y_unit", **WEIGHTED),
    "segmented": Model(fr.segmented, "chunks", x=t, y=y, weights=w),
    "ar": Model(fr.ar, "weights formula chunks order", series=y, order=2),
    "geometric_median": Model(fr.geometric_median, "formula chunks", points=X, weights=w),
    "complete_matrix": Model(
        fr.complete_matrix,
        f"{BARE} {ORIGINS}",
        2000,
        M=Drawn(with_holes),
        rank=1,
    ),
    "sparse_recover": Model(
        fr.sparse_recover,
        f"{BARE} {ORIGINS}",
        2000,
        A=Drawn(lambda rows: rows.X.T),
        b=in_units([1, 2], y=1),
    ),
    "batch.ols": stack,
    "batch.ols, grouped": grouped,
    "batch.ols, clustered": grouped.but(cov="cluster", clusters=firms),
    "batch.ols, shared": stack.but(X=X, weights=w, mask=[True, False]),
    "batch.ols, responses": Model(
        fr.batch.ols, X="~ X0 + X1", y=table("X"), responses=STACK["y"], weights=w
    ),
    "batch.ols, bounded": grouped.but(bounds=(0, np.inf)),
    "batch.glm": Model(fr.batch.glm, "chunks w_unit", **BINARY, by=groups),
    "batch.glm, each": Model(
        fr.batch.glm,
        "formula y_origin",
        **STACK,
        family="tweedie",
        power=[1.25, 1.75],
        l2=[0.0, 0.0],
    ),
    "batch.robust": Model(fr.batch.robust, "chunks repeats", **LINEAR, by=groups),
    "batch.nls": curves.but("formula", **BOUNDED | {"y": STACK["y"]}),
    "batch.nls, grouped": curves.but("chunks", by=groups),
    "batch.nls, shared": curves.but("chunks", by=groups, shared=["b"]),
    "batch.scan": scan,
    "batch.scan, binomial": scan.but("w_unit", y=binary, family="binomial", offset=exposure),
    "batch.rolling": rolling.but(by=groups),
    "batch.rolling, many": rolling.but(y=Y, cov="HAC", lags=2),
    "batch.rolling, timed": rolling.but(
        window="9d", on=Drawn(lambda rows: rows.row.astype("M8[D]"))
    ),
    "batch.rolling, fading": rolling.but(window=None, half_life=20),
    "nnls": Model(fr.nnls, f"{BARE} {ORIGINS} sparse", A=Drawn(lambda rows: abs(rows.X)), b=y),
    "lstsq": Model(fr.lstsq, f"{BARE} {ORIGINS} sparse", a=X, b=y),
    "qr": Model(fr.qr, f"{BARE} {ORIGINS} sparse order", a=X),
    "curve_fit": Model(
        fr.curve_fit, f"{BARE} {ORIGINS} sparse", f=decay, xdata=t, ydata=y, p0=for_decay(1, 1)
    ),
    "least_squares": Model(
        fr.least_squares, f"{BARE} {ORIGINS} sparse", fun=Drawn(residuals), x0=for_decay(1, 1)
    ),
    "LinearRegression": estimator(fastreg.sklearn.LinearRegression),
    "GLMRegressor": estimator(fastreg.sklearn.GLMRegressor),
    "RobustRegressor": estimator(fastreg.sklearn.RobustRegressor, lacks="weights"),
    "QuantileRegressor": estimator(fastreg.sklearn.QuantileRegressor),
    "PCRegression": estimator(fastreg.sklearn.PCRegression, lacks="weights order"),
    "PLSRegression": estimator(fastreg.sklearn.PLSRegression, lacks="weights order"),
    "ElasticNet": estimator(fastreg.sklearn.ElasticNet, lacks=PENALISED),
    "Lasso": estimator(fastreg.sklearn.Lasso, lacks=PENALISED),
    "LogisticRegression": estimator(fastreg.sklearn.LogisticRegression, "binary", "w_unit"),
    "ElasticNetClassifier": estimator(fastreg.sklearn.ElasticNetClassifier, "binary", PENALISED),
}
#: They raise whatever the functions that they replace would.
DROP_INS = {"nnls", "lstsq", "qr", "curve_fit", "least_squares"}

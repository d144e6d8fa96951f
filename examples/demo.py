"""Fit a million rows, find the three that were spoiled, and time the same work in NumPy."""

import sys
import time

import numpy as np

import fastreg as fr

ROWS, COLUMNS, ROUNDS = 1_000_003, 12, 5
#: OpenBLAS's threads spin after a call, and would take a core from the next contestant.
PAUSE = 0.15


def make_data():
    """Correlated, off-centre columns of unequal scale. The last two have no effect on y."""
    rng = np.random.default_rng(1)
    centres, scales = rng.uniform(-3, 3, COLUMNS), 10 ** rng.uniform(-1, 1, COLUMNS)
    X = (rng.normal(size=(ROWS, COLUMNS)) + rng.normal(size=(ROWS, 1)) + centres) * scales
    slopes = rng.normal(size=COLUMNS) / scales
    slopes[-2:] = 0
    return X, 5 + X @ slopes + rng.normal(size=ROWS)


def spoil(X, y):
    """Plant three mistakes, and say where they are."""
    X[123_456, 0] *= 100
    X[500_000, [2, 3]] = X[500_000, [3, 2]]
    y[987_654] += 100
    return {123_456: "x1 in the wrong unit", 500_000: "x3 and x4 swapped", 987_654: "a wild y"}


def normal_equations(A, y):
    return np.linalg.solve(A.T @ A, A.T @ y)


def numpy_cooks_distance(A, y):
    """From a Cholesky factor, which is much faster than NumPy's QR."""
    n, p = A.shape
    gram = A.T @ A
    resid = y - A @ np.linalg.solve(gram, A.T @ y)
    white = A @ np.linalg.inv(np.linalg.cholesky(gram)).T
    leverage = np.einsum("ij,ij->i", white, white)
    return resid**2 * leverage / ((1 - leverage) ** 2 * (p * (resid @ resid) / (n - p)))


def race(title, calls):
    """Check that the answers agree, and print each call's best time. The first call is ours."""
    ours, *others = (call() for call in calls.values())
    if not all(np.abs(ours - other).max() <= 1e-7 * np.abs(other).max() for other in others):
        sys.exit(f"{title}: the answers differ")
    best = dict.fromkeys(calls, np.inf)
    for _ in range(ROUNDS):  # interleaved, so that noise is shared
        for name, call in calls.items():
            time.sleep(PAUSE)
            start = time.perf_counter()
            call()
            best[name] = min(best[name], time.perf_counter() - start)
    print(f"\n{title}")
    for place, (name, seconds) in enumerate(best.items()):
        ratio = f"{seconds / next(iter(best.values())):7.1f}× as long" if place else ""
        print(f"  {name:26}{seconds * 1e3:7.1f} ms{ratio}")


def compare(X, y, order):
    X = np.asarray(X, order=order)
    A = np.asarray(np.column_stack([np.ones(ROWS), X]), order=order)  # not counted against NumPy
    race(
        f"Coefficients, X in {order} order",
        {
            "fr.ols": lambda: fr.ols(X, y).coef,
            "numpy.linalg.lstsq": lambda: np.linalg.lstsq(A, y)[0],
            "NumPy, normal equations": lambda: normal_equations(A, y),
        },
    )
    race(
        f"Fit and Cook's distances, X in {order} order",
        {
            "fr.ols": lambda: fr.ols(X, y).influence().cooks_distance,
            "NumPy, Cholesky": lambda: numpy_cooks_distance(A, y),
        },
    )


def main():
    X, y = make_data()
    planted = spoil(X, y)

    print("The first run compiles kernels for this CPU, which takes some seconds.\n", flush=True)
    fit = fr.ols(X, y)
    print(fit.summary())

    top = fit.influence().top(5)
    top["planted"] = [planted.get(row, "") for row in top["row"]]
    print("\nThe most influential rows\n")
    print(top.to_string(index=False, float_format="{:.3g}".format))

    print(f"\nTimes: the best of {ROUNDS} calls, each checked to give the same answer")
    for order in "CF":
        compare(X, y, order)


if __name__ == "__main__":
    main()

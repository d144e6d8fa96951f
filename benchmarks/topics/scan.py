"""These workloads time scans of genotypes. Each call gives every column's slope and its error.

The peers in NumPy take blocks of columns on a thread for each core, with one BLAS thread each.
"""

import os
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from scipy.special import expit
from threadpoolctl import threadpool_limits

import fastreg as fr

from ..workload import BOTH, Workload

_FILES = {}


def genotypes(n, count, family, order="F", dtype=np.int8):
    """Return G, y and ten covariates. Allele frequencies run from 5% to 50%."""
    rng = np.random.default_rng(0)
    G = np.empty((n, count), dtype, order)
    for first in range(0, count, 500):
        size = min(500, count - first)
        limits = rng.integers(13, 128, (size, 1), np.uint8)
        alleles = rng.integers(0, 256, (2, size, n), np.uint8) < limits
        G[:, first : first + size] = alleles.sum(axis=0, dtype=np.int8).T
    Z = rng.normal(size=(n, 10)) @ (np.eye(10) + 0.2) * np.geomspace(0.1, 10, 10) + 3
    eta = 0.15 * (Z - 3) @ np.geomspace(10, 0.1, 10) / 2 + 0.2 * G[:, 0] - 1
    if family == "poisson":
        y = rng.poisson(np.exp(eta))
    else:
        y = eta + rng.normal(size=n) if family == "gaussian" else rng.logistic(size=n) < eta
    return G, 1.0 * y, Z


def ours(G, y, Z, family):
    fits = fr.batch.scan(G, y, family, covariates=Z)
    return fits.coef, fits.se


def in_blocks(fit, G, width):
    blocks = (G[:, first : first + width] for first in range(0, G.shape[1], width))
    with threadpool_limits(1), ThreadPoolExecutor(os.cpu_count()) as pool:
        return tuple(np.concatenate(list(pool.map(fit, blocks)), axis=1))


def numpy_linear(G, y, Z):
    Q, R = np.linalg.qr(np.column_stack([np.ones(len(y)), Z, y]))

    def fit(block):
        g = block.astype(float)
        products = Q.T @ g
        information = np.einsum("ij,ij->j", g, g) - (products[:-1] ** 2).sum(axis=0)
        slope = products[-1] * R[-1, -1] / information
        rss = R[-1, -1] ** 2 - slope**2 * information
        return slope, np.sqrt(rss / (len(y) - Q.shape[1]) / information)

    return in_blocks(fit, G, 64 if G.flags.f_contiguous else 128)


def numpy_newton(G, y, Z, family):
    """Take three full Newton steps from the null fit, with each block's Hessians as one product."""
    X = np.linalg.qr(np.column_stack([np.ones(len(y)), Z]))[0]
    p, upper = X.shape[1], np.triu_indices(X.shape[1])
    pairs, null = X[:, upper[0]] * X[:, upper[1]], np.zeros(p)

    def moments(eta):
        mean = expit(eta) if family == "binomial" else np.exp(eta)
        return y - mean, mean * (1 - mean) if family == "binomial" else mean

    for _ in range(10):
        score, w = moments(X @ null)
        null += np.linalg.solve(X.T * w @ X, score @ X)

    def fit(block):
        g = block.T.astype(float, order="C")
        coef, H = np.tile([*null, 0.0], (len(g), 1)), np.empty((len(g), p + 1, p + 1))
        for step in range(3):
            score, w = moments(coef[:, :p] @ X.T + coef[:, p:] * g if step else X @ null)
            H[:, upper[0], upper[1]] = H[:, upper[1], upper[0]] = w @ pairs
            H[:, p, :p] = H[:, :p, p] = (weighted := w * g) @ X
            H[:, p, p] = np.einsum("ij,ij->i", weighted, g)
            score, inverse = np.broadcast_to(score, g.shape), np.linalg.inv(H)
            gradient = np.column_stack([score @ X, np.einsum("ij,ij->i", score, g)])
            coef += np.einsum("ijk,ik->ij", inverse, gradient)
        return coef[:, p], np.sqrt(inverse[:, p, p])

    return in_blocks(fit, G, 32)


def write_for_plink(G, y, Z, family):
    """Return a folder that holds the data in PLINK's formats."""
    folder, (n, count) = tempfile.TemporaryDirectory(), G.shape
    with open(f"{folder.name}/G.bed", "wb") as bed:
        bed.write(b"\x6c\x1b\x01")
        for column in G.T:
            pairs = np.column_stack([column == 0, column < 2])
            bed.write(np.packbits(pairs, bitorder="little").tobytes())
    people = np.arange(1, n + 1)
    np.savetxt(
        f"{folder.name}/G.bim", np.arange(1, count + 1).repeat(2).reshape(-1, 2), "1 %d 0 %d A C"
    )
    np.savetxt(
        f"{folder.name}/G.fam", np.c_[people, y + (family == "binomial")], "0 %d 0 0 0 %.17g"
    )
    header = " ".join(["#IID", *(f"z{j}" for j in range(Z.shape[1]))])
    np.savetxt(f"{folder.name}/Z.txt", np.c_[people, Z], "%.17g", header=header, comments="")
    return folder


def plink(G, y, Z, family):
    """Run PLINK 2. Its files are written by the first call, which is not timed."""
    if not shutil.which("plink2"):
        raise ModuleNotFoundError(name="plink2")
    if (key := (G.shape, family)) not in _FILES:
        _FILES[key] = write_for_plink(G, y, Z, family)
    folder, kind = _FILES[key].name, "linear" if family == "gaussian" else "logistic"
    command = "plink2 --bfile G --covar Z.txt --glm hide-covar omit-ref no-firth cols=beta,se"
    subprocess.run(
        [*command.split(), "--memory", "4000"], cwd=folder, check=True, capture_output=True
    )
    return tuple(np.loadtxt(f"{folder}/plink2.PHENO1.glm.{kind}", usecols=(-2, -1)).T)


def workload(name, n, count, family, goal, plink_goal=None, **options):
    peer = numpy_linear if family == "gaussian" else partial(numpy_newton, family=family)
    return Workload(
        f"{name}, {n:,} x {count:,}",
        n * count,
        partial(genotypes, n, count, family, **options),
        {"fastreg": partial(ours, family=family)},
        {"NumPy": peer} | ({"PLINK 2": partial(plink, family=family)} if plink_goal else {}),
        {"NumPy": goal} | ({"PLINK 2": plink_goal} if plink_goal else {}),
        tolerance=1e-5 if family == "gaussian" else 1e-3,
        tags=BOTH if plink_goal else frozenset({"survey"}),
    )


WORKLOADS = [
    workload("linear", 10_000, 20_000, "gaussian", 5, 5),
    workload("logistic", 10_000, 20_000, "binomial", 4, 8),
    workload("linear, by rows", 10_000, 20_000, "gaussian", 5, order="C"),
    workload("linear, float32", 100_003, 503, "gaussian", 2, dtype=np.float32),
    workload("linear, float64 by rows", 10_000, 2_003, "gaussian", 2, order="C", dtype=np.float64),
    workload("linear", 503, 10_333, "gaussian", 2),
    workload("Poisson", 3_001, 2_003, "poisson", 4),
]

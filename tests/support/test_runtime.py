"""Importing, precompiling and choosing the number of threads."""

import ast
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

import fastreg as fr
from fastreg.support import progress
from fastreg_kernels.jit.compiler import OBSERVERS, REGISTRY

from ..helpers import calls, spoiling
from ..helpers.comparisons import (
    quietly,
)
from ..helpers.processes import finish, run, start


def test_importing_and_fitting_arrays_load_no_heavy_package():
    code = """
        import sys, fastreg as fr
        heavy = {"pandas", "formulaic", "matplotlib", "scipy.stats", "polars", "pyarrow"}
        print(sorted(heavy & set(sys.modules)))
        fit = fr.ols([0, 1, 2, 3], [1, 2, 2, 5])
        fit.summary(), fit.influence().cooks_distance
        print(sorted(heavy & set(sys.modules)))
    """
    assert run(code).split() == ["[]", "[]"]


def test_a_model_is_imported_when_it_is_first_used():
    code = """
        import sys, fastreg as fr
        fr.ols([0, 1, 2, 3], [1, 2, 2, 5])
        print("fastreg.batch" in sys.modules, "fastreg.models.nonlinear" in sys.modules)
        from fastreg import *
        print(batch.ols.__name__, nls is fr.nls, "glm" in dir(fr), hasattr(fr, "lm"))
    """
    assert run(code).split() == ["False", "False", "ols", "True", "True", "False"]


def test_type_checkers_see_the_same_names_as_programs():
    tree = ast.parse(Path(fr.__file__).read_text("utf-8"))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    declared = {alias.asname: node.module for node in imports for alias in node.names}
    del declared["_interrupts"]
    assert declared == {**fr._MODULE_OF, "batch": None, "curves": None}


def test_nothing_is_compiled_after_precompile():
    if fr.precompile().cache is None:
        pytest.skip("no cache folder can be written")
    code = """
        import sys, numpy as np, fastreg as fr
        X = np.random.default_rng(0).normal(size=(30_000, 4))
        for dtype, options in [
            (">f4", {"cov": "HC3", "weights": X[:, 0] ** 2 * 1e200}),
            ("i2", {"cov": "HAC"}),
            ("f8", {"cov": "cluster", "clusters": X[:, 0] > 0}),
        ]:
            fit = fr.ols(X[:, 1:].astype(dtype), X[:, 0], **options)
            fit.summary(), fit.press, fit.influence().top(), fit.influence().dfbetas
        fr.qr(X), fr.lstsq(X, X)
        print("fastreg_kernels.jit.translation" in sys.modules)
    """
    assert run(code) == "False"


@pytest.mark.parametrize(
    ("watched", "spells", "lines"),
    [
        (True, [(0, 1), (1.1, 1.9)], 0),
        (True, [(0, 1), (1.1, 2.1), (2.1, 3), (60, 70)], 1),
        (True, [(0, 1.5), (60, 61.5)], 0),
        (False, [(0, 4.9)], 0),
        (False, [(0, 3), (3, 5.1), (5.1, 9)], 1),
    ],
    ids=["short", "long", "far apart", "unwatched", "long and unwatched"],
)
def test_long_compiling_is_announced_once(watched, spells, lines, monkeypatch, capsys):
    assert [type(observer) for observer in OBSERVERS] == [progress._Notice]
    notice, ends = progress._Notice(), (end for _, end in spells)
    monkeypatch.setattr(progress, "_is_watched", lambda: watched)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=ends.__next__))
    for began, _ in spells:
        notice(began)
    assert capsys.readouterr().err.splitlines() == [progress._NOTICE] * lines


def test_precompile_knows_every_kernel_that_a_call_uses():
    """That includes whatever the tests before this one have used."""
    for made in calls.functions().values():
        spoiling.unusable(quietly(made))
    code = "import fastreg.runtime as r; r.declare_kernels(); print(*r.REGISTRY)"
    used = {name for name in REGISTRY if name.startswith(("fastreg.", "fastreg_kernels."))}
    assert used <= set(run(code).split())


@pytest.mark.parametrize("variable", ["NUMBA_NUM_THREADS", "OMP_NUM_THREADS"])
def test_the_command_reports_the_cpu_and_honours_the_environment(variable):
    report, runtime = finish(start("-m", "fastreg", **{variable: 1})), fr.precompile()
    assert fr.__version__ in report and runtime.cpu in report
    assert f"{runtime.vector_bits} bits" in report
    assert "Threads: 1 " in " ".join(report.split())


def test_thread_choices_nest_and_are_undone():
    default = fr.precompile().threads
    with fr.threads(5):
        with pytest.raises(KeyError), fr.threads(3):
            assert fr.precompile().threads == 3
            raise KeyError
        assert fr.precompile().threads == 5
    assert fr.precompile().threads == default


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_default_honours_affinity():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert fr.precompile().threads == 1
    finally:
        os.sched_setaffinity(0, allowed)

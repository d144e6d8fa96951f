"""The tests marked `kernels`, again for other CPUs and with bounds checking."""

import platform
import re
from pathlib import Path

import llvmlite.binding as llvm
import pytest

from fastreg_kernels.jit import target

from .helpers.processes import finish, run, start

x86 = pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="needs x86")
AVX2 = ["sse3", "ssse3", "sse4.1", "sse4.2", "avx", "avx2", "fma"]
#: Prove that the settings took effect, then run the tests in the same process.
RERUN = """
import sys, pytest
from fastreg_kernels.jit import target
assert eval(sys.argv[1], vars(target)), sys.argv[1]
options = ["-m", "kernels", "-q", "--tb=short", "-p", "no:cacheprovider"]
sys.exit(pytest.main(options + sys.argv[2:]))
"""


def rerun(condition, **variables):
    """Only files with marked tests are collected, since some others compile as they are read."""
    files = sorted(Path(__file__).parent.glob("**/test_*.py"))
    marked = [file for file in files if re.search(r"mark\.kernels", file.read_text("utf-8"))]
    own = {"PYTEST_ADDOPTS": None, "PYTEST_CURRENT_TEST": None}
    return finish(start("-c", RERUN, condition, *marked, **own, **variables))


@x86
@pytest.mark.parametrize(
    ("cpu", "features", "expected"),
    [
        ("x86-64", None, "2 False"),
        ("haswell", "", "4 True"),
        ("skylake-avx512", None, "8 True"),
        ("skylake-avx512", "-avx512f", "4 True"),
    ],
)
def test_a_named_cpu_implies_its_features(cpu, features, expected):
    code = "from fastreg_kernels.jit import target; print(target.WIDTH, target.HAS_FMA)"
    assert run(code, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES=features) == expected


@x86
@pytest.mark.long
@pytest.mark.parametrize(("features", "width"), [(AVX2, 4), ([], 2)], ids=["AVX2", "baseline"])
def test_narrower_vectors(features, width):
    host = llvm.get_host_cpu_features()
    if not all(host.get(feature) for feature in features):
        pytest.skip("this CPU lacks AVX2")
    if (width, "fma" in features) == (target.WIDTH, target.HAS_FMA):
        pytest.skip("the other tests run these very kernels")
    flags = ",".join(f"+{feature}" for feature in ["sse2", *features])
    assert "passed" in rerun(f"WIDTH == {width}", NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES=flags)


@pytest.mark.long
def test_bounds_checking():
    assert "passed" in rerun("BOUNDS_CHECK", NUMBA_BOUNDSCHECK=1)

import gc
import os
import sys

# The oracles' matrices are small, and idle BLAS threads would spin against the kernels' own.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

# No deadline, since the first example may compile kernels.
settings.register_profile(
    "fastreg",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("fastreg")
pytest.register_assert_rewrite("tests.helpers")


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "kernels: also run at narrower vector widths, and with bounds checking"
    )
    config.addinivalue_line("markers", "long: run first, lest the other workers end up waiting")
    # After `gc.freeze`, older versions of Hypothesis cannot see what holds their own generator.
    config.addinivalue_line("filterwarnings", "ignore:It looks like `register_random` was passed")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.get_closest_marker("long"))
    gc.freeze()  # Otherwise each full collection would walk through every test and library.


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture(autouse=True)
def small_sources_in_chunks(monkeypatch):
    """Let a small lazy table stand for a large one. tests/rows/test_small_sources.py undoes it."""
    monkeypatch.setattr("fastreg.rows.chunked.stream.SMALL", 0)

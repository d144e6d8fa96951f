"""Polars, which has no build for free-threaded Python. There, whatever uses it is skipped."""

import os
import sysconfig

import pytest


class Absent:
    """Anything made from a missing library. Collection may build on it, but a test is skipped."""

    def __call__(self, *args, **kwargs):
        if "PYTEST_CURRENT_TEST" in os.environ:
            pytest.skip("Polars is not installed")
        return self

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return self()

    __getitem__ = __call__

    @property
    def __class__(self):
        """Skip a test that hands this to a call, which starts by asking what it is."""
        return type(self())


try:
    import polars as pl
except ModuleNotFoundError:
    if not sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise
    pl = Absent()

"""The table of models is complete."""

import inspect

import fastreg as fr
import fastreg.sklearn

from ..helpers.models import MODELS

NOT_MODELS = {"load", "precompile", "table", "threads"}


def test_every_public_model_is_in_the_table():
    public = {"Accumulator", *fastreg.sklearn.__all__}
    for prefix, package in ("", fr), ("batch.", fr.batch):
        public |= {prefix + n for n in package.__all__ if inspect.isfunction(getattr(package, n))}
    listed = {name.partition(",")[0] for name in MODELS}
    assert public - NOT_MODELS == listed, "add it to tests/helpers/models.py"

"""Files that earlier releases wrote still load with the same answers, and cover the format."""

import importlib
import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import fastreg as fr
from fastreg.saving.curves import OPERANDS
from fastreg.support.saved import KINDS
from fastreg.tape.functions import PRIMITIVES

from ..helpers.saving import assert_same
from .fixtures import FOLDER, NAMES, TYPES, answers, opened

PACKAGE = Path(fr.__file__).parent


@pytest.mark.parametrize("name", NAMES)
def test_a_stored_file_gives_its_answers(name):
    fit, arguments, expected = opened(name)
    found = answers(fit, arguments)
    for member, values in expected.items():
        # Another processor may round sums differently.
        np.testing.assert_allclose(
            found[member], values, 0 if member == "coef" else 1e-9, 0, err_msg=member
        )
    assert len(fit.tidy()) and repr(fit)


def test_other_libraries_types_come_back():
    found = opened("types")[0]._spec.state.captured.values["TYPES"]
    assert repr(found) == repr(TYPES)
    assert_same(found[-2:], TYPES[-2:])


#: Each file is loaded in a process of its own, which has imported only what all models share.
ALONE = """
import os, sys, fastreg.models.fit, fastreg.formula.spec, scipy.special
load, functions = fastreg.load, {"squash": abs, "running": abs}
for path in sys.argv[1:]:
    if not os.fork():
        load(path, functions=functions)
        os._exit(0)
    assert not os.wait()[1], path
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_each_file_finds_the_classes_of_its_records():
    subprocess.run([sys.executable, "-c", ALONE, *FOLDER.glob("*.fit")], check=True)


def declared_kinds():
    for path in PACKAGE.rglob("*.py"):
        if "saved(" in path.read_text(encoding="utf-8"):
            importlib.import_module(
                ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
            )
    return set(KINDS)


def description(name):
    with zipfile.ZipFile(FOLDER / f"{name}.fit") as file:
        return file.read("fit.json").decode()


def test_each_kind_of_record_is_in_a_stored_file():
    stored = {kind for name in NAMES for kind in re.findall('"type":"(.*?)"', description(name))}
    assert not declared_kinds() - stored, "add a fit to tests/saving/fixtures.py, and run that"


def test_each_kind_of_record_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "format.md").read_text(encoding="utf-8")
    assert not {kind for kind in declared_kinds() if f"`{kind}`" not in page}


def test_the_format_has_each_operation_of_a_tape():
    stored = json.loads(description("operations"))["fit"]["curve"]["trace"]["operations"]
    assert set(PRIMITIVES) <= OPERANDS.keys() == {name for name, *_ in stored}

"""Files that earlier releases wrote still load, with the same estimates and predictions.

Never rewrite one. `python -m tests.saving.test_fixtures` adds a file for each new kind of result.
"""

import inspect
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastreg as fr
from fastreg.support.saved import declaration_of

from ..helpers import calls
from ..helpers.comparisons import quietly

FOLDER = Path(__file__).parent / "format1"


def answers(fit, arguments):
    """Return the numbers that a fit must keep. `arguments` are those of `predict`, as lists."""
    found = {name: getattr(fit, name) for name in ("coef", "se") if hasattr(fit, name)}
    if arguments:
        given = {k: v if isinstance(v, dict) else np.array(v) for k, v in arguments.items()}
        found["predict"] = fit.predict(**given)
        if "se" in found:
            try:
                found["upper"] = fit.predict(**given, interval="confidence").upper
            except ValueError:  # This model has no intervals.
                return found
    return found


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.fit")))
def test_a_stored_file_gives_its_answers(name):
    fit = fr.load(FOLDER / f"{name}.fit")
    expected = json.loads((FOLDER / f"{name}.json").read_text())
    found = answers(fit, expected.pop("arguments"))
    for member, values in expected.items():
        # Another processor may round sums differently.
        np.testing.assert_allclose(
            found[member], values, 0 if member == "coef" else 1e-11, 0, err_msg=member
        )
    assert len(fit.tidy())


@pytest.mark.parametrize("name", ["formula", "batch.nls"])
def test_a_file_loads_in_a_process_that_has_imported_no_model(name):
    program = "import sys, fastreg; fastreg.load(sys.argv[1]).summary()"
    subprocess.run([sys.executable, "-c", program, FOLDER / f"{name}.fit"], check=True)


def write(name, fit, arguments):
    if not (path := FOLDER / f"{name}.fit").exists():
        fit.save(path)
        given = {
            key: value.to_dict("list") if isinstance(value, pd.DataFrame) else value.tolist()
            for key, value in arguments.items()
        }
        found = {key: value.tolist() for key, value in answers(fit, given).items()}
        path.with_suffix(".json").write_text(json.dumps({"arguments": given} | found) + "\n")


def add_missing():
    table, rows = calls.TABLE, {"new": calls.TABLE[3:7]}
    formula = "log(y) ~ bs(t, df=4) + poly(a, 2) + C(g, Sum):np.sqrt(w) + I((w - w.mean())**2)"
    write("formula", fr.ols(formula, table, cov="cluster", clusters=np.arange(36) // 2), rows)
    write("aliased", quietly(fr.glm, "y ~ a + I(2 * a) + g", table, "gamma", link="log"), rows)
    write("curve-formula", fr.nls("y ~ c * exp(-k * t^p)", table, {"c": 1, "k": 1, "p": 1}), rows)
    write("groups", fr.batch.ols("y ~ ns(t, 2)", table, by="g", cov="HC1"), rows)
    write("quantile-several", fr.quantile("y ~ t", table, [0.25, 0.75]), rows)
    write("ols-absorbed", fr.ols("y ~ t | g", table), rows)
    write("glm-absorbed", fr.glm("y ~ t | g", table, "poisson"), rows)
    write("ols-bounded", fr.ols("y ~ t + a", table, bounds=({"t": 0}, None)), rows)
    write("batch.ols-bounded", fr.batch.ols("y ~ t", table, by="g", bounds=(0, None)), rows)
    for name, call in calls.functions().items():
        fit = quietly(call)
        if hasattr(fit, "save") and name != "load":
            arguments = {}
            if hasattr(fit, "predict"):
                names = inspect.signature(fit.predict).parameters
                needs = calls._needs(name, fit, "predict", names)
                arguments = {k: v[:4] for k, v in needs.items() if k in ("new", "by", "offset")}
            write(declaration_of(type(fit)).kind.replace(":", "-"), fit, arguments)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    add_missing()

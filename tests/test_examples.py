"""The examples run, print what R finds for the same data, and save their plots or tables."""

import runpy
from pathlib import Path

import matplotlib
import pytest

EXPECTED = {
    "body_weight": ["-105.011", " 1.018 ", "R-squared: 0.5145"],
    "anscombe": ["y1 = 3.0 + 0.50 x1, R² 0.67", "x4, R² 0.67; most leverage 1.00"],
    "claims": ["Residual deviance: 51.42003 on 54", "AIC: 388.7416"],
    "plate": ["IC50 (nM)", "Signal from 4"],
    "enzyme": ["212.68", "0.06412", "197.30"],
    "wages": ["0.08274***", "(0.00774)", "0.186", "predicted log wage: 1."],
}


@pytest.mark.parametrize("name", EXPECTED)
def test_example(name, tmp_path, monkeypatch, capsys):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))
    printed = capsys.readouterr().out
    assert [text for text in EXPECTED[name] if text not in printed] == []
    (saved,) = tmp_path.glob(f"{name}.*")
    assert saved.stat().st_size > {".png": 5000, ".tex": 500}[saved.suffix]

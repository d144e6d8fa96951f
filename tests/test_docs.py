"""The examples in the README and the manual run. Those on one page continue from one another."""

import re
from pathlib import Path

import matplotlib
import pytest

from .helpers.optional import pl

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (
        blocks := re.findall(
            r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
        )
    )
}


@pytest.mark.parametrize("page", PAGES)
@pytest.mark.filterwarnings("ignore::fastreg.MissingDataWarning")
def test_examples_run(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for block in PAGES[page]:
        if "import polars" in block:
            pl.DataFrame()  # This skips the page where Polars is absent.
        exec(compile(block, page, "exec"), names)
    assert any("fastreg" in block for block in PAGES[page])


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, heading in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if heading:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                assert heading in [
                    re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles
                ]

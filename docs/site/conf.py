"""Sphinx's settings for `make docs`, which turns the Markdown of docs/ into a site.

The pages are copied to Sphinx's source folder with their examples' results, beside a reference that
is written from the docstrings. The sidebar follows the headings and links of index.md.
"""

import json
import re
import shutil
import sys
from pathlib import Path

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.errors import ConfigError

import fastreg

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
sys.path.insert(0, str(HERE))

from reference import reference_pages  # noqa: E402
from results import with_results  # noqa: E402

project = "fastreg"
html_title = f"fastreg {fastreg.__version__}"
extensions = ["myst_parser"]
myst_enable_extensions = ["deflist"]
myst_heading_anchors = 4
highlight_language = "text"
maximum_signature_line_length = 88
toc_object_entries_show_parents = "hide"
python_display_short_literal_types = True
smartquotes = False
html_search_scorer = str(HERE / "scorer.js")
html_theme = "furo"
html_copy_source = html_use_index = html_domain_indices = False
html_static_path = ["static"]
html_css_files = ["manual.css"]
templates_path = ["templates"]
#: These use many names in passing, so the reference does not send readers to them.
NOT_GUIDES = {
    "index.md",
    "coming-from.md",
    "accuracy.md",
    "architecture.md",
    "developing.md",
    "benchmarks.md",
}


def navigation(front: str) -> str:
    """Return a sidebar section for each heading of the front page, with the pages that it links."""
    sections, listed = [], set()
    for section in front.split("\n## ")[1:]:
        links = dict.fromkeys(re.findall(r"\[([^]]+)\]\(([\w-]+)\.md\)", section))
        entries = [f"{title} <{page}>" for title, page in links if page not in listed]
        listed.update(page for _, page in links)
        sections.append((section.partition("\n")[0], entries))
    sections.insert(-1, ("Reference", ["All public names <reference/index>"]))
    return "".join(
        "\n".join(["\n```{toctree}", ":hidden:", f":caption: {caption}", *entries, "```\n"])
        for caption, entries in sections
    )


def tasks() -> dict[str, str]:
    """Return the task that the front page states for each page of the guide, in its order."""
    guide = (ROOT / "docs/index.md").read_text("utf-8").partition("\n## Internals")[0]
    rows = re.findall(r"^\| (.*?) \| (.*) \|$", guide, re.MULTILINE)
    return {name: task for task, links in rows for name in re.findall(r"([\w-]+)\.md", links)}


def search_words(task: str, text: str) -> str:
    """Return front matter by which search finds a page from its task, and in American spelling."""
    american = [f"{a}z{b}" for a, b in re.findall(r"\b(\w{3,}i)s(e|ed|es|ation)\b", task + text)]
    words = ", ".join(dict.fromkeys(re.findall(r"\w+", task) + american))
    return f"---\nmyst:\n  html_meta:\n    keywords: {words}\n---\n\n"


def write_sources(app: Sphinx) -> None:
    """Fill the source folder, which must be empty so that no original is overwritten."""
    source = Path(app.srcdir)
    if any(source.iterdir()):
        raise ConfigError(f"the source folder {source} is not empty; build with `make docs`")
    shutil.copytree(
        ROOT / "docs", source, ignore=shutil.ignore_patterns(HERE.name), dirs_exist_ok=True
    )
    shutil.copytree(ROOT / "examples", source.parent / "examples", dirs_exist_ok=True)
    pages = {
        page.name: with_results(page, source.parent / "results") for page in source.glob("*.md")
    }
    reference = reference_pages({name: pages[name] for name in pages.keys() - NOT_GUIDES})
    for name, task in tasks().items():
        pages[f"{name}.md"] = search_words(task, pages[f"{name}.md"]) + pages[f"{name}.md"]
    pages["CHANGELOG.md"] = (ROOT / "CHANGELOG.md").read_text("utf-8").replace("](docs/", "](")
    pages |= {f"reference/{name}.md": text for name, text in reference.items()}
    (source / "reference").mkdir()
    for name, text in pages.items():
        text = text.replace("](../CHANGELOG.md", "](CHANGELOG.md")
        if name == "index.md":
            text = text.replace("The reference", "[The reference](reference/index.md)", 1)
            text += navigation(text)
        (source / name).write_text(text, "utf-8")


def link_names(app: Sphinx, page: nodes.document) -> None:
    """Link code such as `fr.ols` or `LinearFit` to the reference, which must have the former."""
    for code in list(page.findall(nodes.literal)):
        dotted = re.fullmatch(r"(?:fr|fastreg)(\.[\w.]+)(\(.*\))?", code.astext())
        if (
            dotted or re.fullmatch(r"\w+(Fit|Warning)", code.astext())
        ) and code.parent.tagname == "paragraph":
            target = project + dotted[1] if dotted else code.astext()
            link = addnodes.pending_xref(
                refdomain="py", reftype="obj", reftarget=target, refwarn=bool(dotted)
            )
            code.parent.replace(code, link)
            link += code
    # A class is then found by its bare name from any module.
    for link in page.findall(addnodes.pending_xref):
        if link.get("refdomain") == "py" and link["reftarget"][:1].isupper():
            link["refspecific"] = True


def tell_scorer_the_tasks(app: Sphinx, page: str, *_: object) -> None:
    if page == "search":
        app.add_js_file(None, body=f"const TASKS = {json.dumps(tasks())};")


def setup(app: Sphinx) -> None:
    app.connect("builder-inited", write_sources)
    app.connect("doctree-read", link_names)
    app.connect("html-page-context", tell_scorer_the_tasks)

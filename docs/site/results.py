"""Run a page's examples, and put what each statement prints, returns or draws beneath it."""

import ast
import contextlib
import functools
import hashlib
import io
import re
import tempfile
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sphinx.util import logging

import fastreg
import fastreg_kernels

#: An example, and the copy of its output that may follow it for readers of the Markdown.
EXAMPLE = re.compile(
    r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE
)
LONG_NUMBER = re.compile(r"\d+\.\d{9,}(e[-+]\d+)?")
MOST_LINES = 40


def with_results(page: Path, store: Path) -> str:
    """Return the page with its results, which are kept in `store` until their code changes."""
    text = page.read_text("utf-8")
    examples = [match[1] for match in EXAMPLE.finditer(text)]
    key = hashlib.sha256(_library_digest() + repr(examples).encode()).hexdigest()[:16]
    folder = store / f"{page.stem}-{key}"
    files = [folder / f"{number}.md" for number in range(len(examples))]
    if not all(file.exists() for file in files):
        logging.getLogger(__name__).info("running the examples of %s", page.name)
        folder.mkdir(parents=True, exist_ok=True)
        names: dict[str, object] = {"__name__": "__main__"}
        with _like_a_notebook():
            for example, file in zip(examples, files, strict=True):
                file.write_text(_run(example, names, page.name, file), "utf-8")
    results = (file.read_text("utf-8") for file in files)

    def replace(example: re.Match[str]) -> str:
        result = next(results)
        if example[2] is not None and f"\n\n{example[2]}```" not in result:
            message = "%s has an outdated copy of what this prints:\n%s"
            logging.getLogger(__name__).warning(message, page.name, result)
        return result

    return EXAMPLE.sub(replace, text)


@functools.cache
def _library_digest() -> bytes:
    """Return a hash of the code that the results depend on, this file included."""
    packages = [Path(package.__file__).parent for package in (fastreg, fastreg_kernels)]
    files = [Path(__file__), *(file for root in packages for file in sorted(root.rglob("*.py")))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()


@contextlib.contextmanager
def _like_a_notebook():
    """Work in an empty folder with no screen, and print arrays and tables briefly."""
    plt.switch_backend("agg")
    with (
        tempfile.TemporaryDirectory() as empty,
        contextlib.chdir(empty),
        np.printoptions(precision=4, threshold=40, linewidth=96, legacy="1.25"),
        pd.option_context("display.max_rows", 14, "display.width", 96, "display.precision", 4),
        pd.option_context("display.max_columns", 12),
        warnings.catch_warnings(action="ignore", category=fastreg.MissingDataWarning),
    ):
        yield


def _run(example: str, names: dict[str, object], page: str, file: Path) -> str:
    """Return an example as Markdown, cut after each statement that has something to show."""
    lines, start, parts = example.splitlines(), 0, []
    for statement in ast.parse(example).body:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            if isinstance(statement, ast.Expr):
                value = eval(compile(ast.Expression(statement.value), page, "eval"), names)
                # What draws shows as its figure, and a line in angle brackets holds no result.
                if value is not None and not re.search(r"\A<.*>\Z|<Axes", repr(value)):
                    print(LONG_NUMBER.sub(lambda number: f"{float(number[0]):.5g}", repr(value)))
            else:
                exec(compile(ast.Module([statement], []), page, "exec"), names)
        shown = [_output(printed.getvalue())] if printed.getvalue().strip() else []
        for number in plt.get_fignums():
            image = file.with_name(f"{file.stem}-{statement.lineno}-{number}.png")
            plt.figure(number).savefig(image, dpi=110, bbox_inches="tight")
            shown.append(
                f"![The plot that this code draws](../results/{file.parent.name}/{image.name})\n"
            )
        plt.close("all")
        if shown:
            parts += [_code(lines[start : statement.end_lineno]), *shown]
            start = statement.end_lineno
    return "\n".join([*parts, _code(lines[start:])])


def _code(lines: list[str]) -> str:
    code = "\n".join(lines).strip("\n")
    return code and f"```python\n{code}\n```\n"


def _output(text: str) -> str:
    lines = [line.rstrip() for line in text.rstrip().splitlines()]
    if len(lines) > MOST_LINES:
        lines[MOST_LINES:] = ["…"]
    return "\n".join(["```{code-block} text", ":class: result", "", *lines, "```\n"])

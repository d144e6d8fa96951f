"""Write the reference as Markdown: a page for each public name, from its docstring."""

import importlib
import inspect
import re
import textwrap
from collections import Counter

from sphinx.pycode import ModuleAnalyzer

MODULES = ["fastreg", "fastreg.batch", "fastreg.curves", "fastreg.sklearn", "fastreg.nopython"]


def reference_pages(guide: dict[str, str]) -> dict[str, str]:
    """Return each page by its name, and an index. `guide` has the other pages by file name."""
    pages, index, contents = {}, ["# Reference"], []
    for module in map(importlib.import_module, MODULES):
        index += [f"## `{module.__name__}`", f"```{{py:module}} {module.__name__}\n```"]
        index.append(_markdown(module.__doc__))
        tables: dict[str, list[str]] = {"Function": [], "Class": []}
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.ismodule(value):
                continue
            path = f"{module.__name__}.{name}"
            kind = "Class" if inspect.isclass(value) else "Function"
            # Lasso and lasso may not share a file's name where the disk ignores case.
            page = f"{path}-class" if kind == "Class" else path
            title = path.replace("fastreg.", "fr.") if module.__name__ in MODULES[:3] else path
            pages[page] = f"# {title}\n\n```{{py:currentmodule}} {module.__name__}\n```\n\n"
            pages[page] += _mentions(title, guide) + _entry(kind.lower(), name, value)
            summary = " ".join(_docstring(value).partition("\n\n")[0].split()).replace("|", r"\|")
            tables[kind].append(f"| [`{name}`]({page}.md) | {_markdown(summary)} |")
            contents.append(page)
        for kind, rows in tables.items():
            if rows:
                index.append("\n".join([f"| {kind} | Summary |", "| --- | --- |", *rows]))
    contents.sort(key=lambda page: (page.count("."), page.endswith("-class"), page))
    index.append("\n".join(["```{toctree}", ":hidden:", *contents, "```\n"]))
    return pages | {"index": "\n\n".join(index)}


def _mentions(name: str, guide: dict[str, str]) -> str:
    """Return links to the three pages of the guide that use this name most."""
    uses = Counter(
        {file: len(re.findall(rf"{re.escape(name)}\b", guide[file])) for file in sorted(guide)}
    )
    links = [f"[](../{file})" for file, count in uses.most_common(3) if count]
    return f"In the guide: {' · '.join(links)}\n\n" if links else ""


def _entry(kind: str, name: str, value: object) -> str:
    """Return Sphinx's directive for a function, a class with its members, or one member."""
    value = getattr(value, "py_func", value)
    body, fence = _markdown(_docstring(value)), "````"
    if kind == "class":
        body += "".join(f"\n\n{_entry(*member)}" for member in _members(value))
        fence += "`"
    # Users get results from the models, and construct only the other classes.
    is_result = kind == "class" and not (name == "Accumulator" or hasattr(value, "get_params"))
    signature = "" if kind == "attribute" or is_result else _signature(value)
    return f"{fence}{{py:{kind}}} {name}{signature}\n\n{body}\n{fence}\n"


def _members(cls: type) -> list[tuple[str, str, object]]:
    """Return the attributes and then the methods that fastreg gives a class, inherited or not."""
    members: dict[str, object] = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("fastreg"):
            members = dict.fromkeys(inspect.get_annotations(base), "") | members
            members |= _commented(base)
            for name, value in vars(base).items():
                if inspect.isfunction(value) or isinstance(value, classmethod | staticmethod):
                    members[name] = getattr(cls, name)
                elif hasattr(value, "__get__") and name not in inspect.get_annotations(base):
                    members[name] = value.__doc__ or members.get(name, "")
    return sorted(
        ("method" if callable(value) else "attribute", name, value)
        for name, value in members.items()
        if not name.startswith("_") and not re.fullmatch(r"set_\w+_request", name)
    )


def _commented(cls: type) -> dict[str, str]:
    """Return the attributes of a class that have a `#:` comment, with its text."""
    analyser = ModuleAnalyzer.for_module(cls.__module__)
    comments = analyser.find_attr_docs().items()
    return {name: "\n".join(lines) for (owner, name), lines in comments if owner == cls.__name__}


def _docstring(value: object) -> str:
    return inspect.cleandoc(value) if isinstance(value, str) else inspect.getdoc(value) or ""


def _signature(function: object) -> str:
    """Return the parameters and defaults, and the result's class if it is fastreg's own."""
    signature = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    result = signature.return_annotation
    is_ours = inspect.isclass(result) and result.__module__.startswith("fastreg")
    return str(inspect.Signature(parameters)) + (f" -> {result.__name__}" if is_ours else "")


def _markdown(docstring: str) -> str:
    """Fence a docstring's examples, and turn NumPy's list of parameters into definitions."""
    paragraphs = []
    for text in inspect.cleandoc(docstring).split("\n\n"):
        if text.startswith(">>>"):
            paragraphs.append(f"```pycon\n{text}\n```")
            continue
        # Outside code, these are mathematics and not Markdown's emphasis or HTML.
        if not text.startswith("    "):
            text = re.sub(r"(`[^`]*`)|([*<])", lambda m: m[1] or "\\" + m[2], text)
        if heading := re.match(r"(\w+)\n-{3,}\n", text):
            paragraphs.append(f"```{{rubric}} {heading[1]}\n```")
            for item in re.split(r"\n(?=\S)", text[heading.end() :]):
                term, _, meaning = item.partition("\n")
                names, _, kind = term.partition(" : ")
                meaning = textwrap.indent(textwrap.dedent(meaning), "  ").lstrip()
                term = f"**{names}**" + (f" : {kind}" if kind else "")
                paragraphs.append(f"{term}\n: {meaning}" if meaning else term)
        else:
            paragraphs.append(text)
    return "\n\n".join(paragraphs)

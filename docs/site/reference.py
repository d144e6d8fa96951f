"""Write the reference as Markdown: a page for each public name, from its docstring."""

import ast
import importlib
import inspect
import pkgutil
import re
import sys
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

from sources import annotation, defining_module, definitions, signature
from sphinx.util import logging

import fastreg.models

MODULES = ["fastreg", "fastreg.batch", "fastreg.curves", "fastreg.sklearn", "fastreg.nopython"]
#: A member that several classes share is described once, on the first of these that has it.
FIRST = ["LinearFit", "GeneralisedFit", "NonlinearFit", "RidgeFit", "BatchFit", "LinearBatch"]
FIRST += ["AbsorbedLinearFit", "ChosenLinearFit", "LinearRegression", "LogisticRegression"]
#: A model whose arguments a docstring may borrow, as in "As for `ols`".
MODEL = re.compile(r"`(ols|glm|nls|robust|pcr|elastic_net|anova)`")


class Entry(NamedTuple):
    """A function or a class that has a page. `module` is "" if no module exports it."""

    module: str
    name: str
    value: object

    @property
    def path(self) -> str:
        return f"{self.module}.{self.name}".lstrip(".")

    @property
    def page(self) -> str:
        # Lasso and lasso may not share a file's name where the disk ignores case.
        return self.path + ("-class" if inspect.isclass(self.value) else "")


class Member(NamedTuple):
    """A "method" with its signature as `form`, or an "attribute" with its type."""

    kind: str
    name: str
    form: str
    text: str
    module: str


def reference_pages(guide: dict[str, str]) -> dict[str, str]:
    """Return each page by its name, and an index. `guide` has the other pages by file name."""
    entries = [
        Entry(module.__name__, name, getattr(value, "py_func", value))
        for module in map(importlib.import_module, MODULES)
        for name in module.__all__
        if not inspect.ismodule(value := getattr(module, name))
    ]
    entries += _unexported_results(entries)
    homes: dict[Member, Entry] = {}
    order = sorted(entries, key=lambda entry: [*FIRST, entry.name].index(entry.name))
    pages = {entry.page: _page(entry, guide, homes) for entry in order}
    pages["types"] = _types(entries, homes)
    # The index alone is in the sidebar, which the theme is slow to draw when it is long.
    orphans = {name: f"---\norphan: true\n---\n\n{text}" for name, text in pages.items()}
    return orphans | {"index": _index(entries)}


def _unexported_results(public: list[Entry]) -> list[Entry]:
    """Return the subclasses of the exported results, and the classes that calls return."""
    for module in pkgutil.walk_packages(fastreg.models.__path__, "fastreg.models."):
        importlib.import_module(module.name)
    exported = [entry.value for entry in public]
    found = exported.copy()
    for value in found:
        if inspect.isclass(value):
            more = value.__subclasses__()
        else:
            more = [inspect.signature(value).return_annotation]
        found += [cls for cls in more if _is_ours(cls) and cls not in found]
    bases = {base for value in exported for base in getattr(value, "__mro__", ())}
    return [
        Entry("", cls.__name__, cls)
        for cls in found[len(exported) :]
        if cls not in bases and Protocol not in cls.__bases__ and not cls.__name__.startswith("_")
    ]


def _is_ours(value: object) -> bool:
    return inspect.isclass(value) and value.__module__.startswith("fastreg")


def _index(entries: list[Entry]) -> str:
    """Return the reference's front page, with a table of each module's functions and classes."""
    parts = ["# Reference", "[Types](types.md) explains the names in signatures."]
    for module in [*MODULES, ""]:
        if module:
            parts += [f"## `{module}`", f"```{{py:module}} {module}\n```"]
            parts.append(_markdown(sys.modules[module].__doc__))
        else:
            parts += ["## Other results", "Calls return these, and you never need to import them."]
        for kind in ("Function", "Class"):
            own = [e for e in entries if e.module == module]
            own = sorted(e for e in own if inspect.isclass(e.value) == (kind == "Class"))
            rows = [f"| [`{e.name}`]({e.page}.md) | {_summary(e.value)} |" for e in own]
            parts += ["\n".join([f"| {kind} | Summary |", "| --- | --- |", *rows])] if rows else []
    return "\n\n".join(parts)


def _summary(value: object) -> str:
    first = inspect.getdoc(value).partition("\n\n")[0]
    return _markdown(" ".join(first.split()).replace("|", r"\|"))


def _page(entry: Entry, guide: dict[str, str], homes: dict[Member, Entry]) -> str:
    """Return the page of a function or a class. `homes` gains the members that it describes."""
    title = entry.path.replace("fastreg.", "fr.") if entry.module in MODULES[:3] else entry.path
    body = MODEL.sub(r"{py:obj}`~fastreg.\1`", _markdown(inspect.getdoc(entry.value)))
    if not inspect.isclass(entry.value):
        directive = f"{{py:function}} {entry.name}"
    else:
        directive = f"{{py:class}} {entry.name}"
        body = "\n\n".join([body, *_describe_members(entry, homes)])
    directive += signature(entry.value) if _is_called(entry) else ""
    module = f"```{{py:currentmodule}} {entry.module or None}\n```"
    return f"# {title}\n\n{module}\n\n{_mentions(title, guide)}`````{directive}\n\n{body}\n`````\n"


def _is_called(entry: Entry) -> bool:
    """Return whether users call it. They get results from the models, and never construct one."""
    is_result = inspect.isclass(entry.value) and not hasattr(entry.value, "get_params")
    return not is_result or entry.name == "Accumulator"


def _mentions(name: str, guide: dict[str, str]) -> str:
    """Return links to the three pages of the guide that use this name most."""
    uses = Counter(
        {file: len(re.findall(rf"{re.escape(name)}\b", guide[file])) for file in sorted(guide)}
    )
    links = [f"[](../{file})" for file, count in uses.most_common(3) if count]
    return f"In the guide: {' · '.join(links)}\n\n" if links else ""


def _describe_members(entry: Entry, homes: dict[Member, Entry]) -> Iterator[str]:
    """Yield links to the members that an earlier page describes, and then the others in full."""
    members = _members(entry.value)
    elsewhere: dict[str, list[str]] = {}
    for member in members:
        if (home := homes.setdefault(member, entry)) is not entry:
            link = f"{{py:obj}}`~{home.path}.{member.name}`"
            elsewhere.setdefault(home.path, []).append(link)
    for path, links in elsewhere.items():
        yield f"As in {{py:obj}}`~{path}`, it has {', '.join(links)}."
    for kind, name, form, text, _ in (member for member in members if homes[member] is entry):
        if not text:
            logging.getLogger(__name__).warning("%s.%s has no description", entry.path, name)
        head = name + form if kind == "method" else name + (form and f"\n:type: {form}")
        yield f"````{{py:{kind}}} {head}\n\n{_markdown(text)}\n````"


def _members(cls: type) -> list[Member]:
    """Return the attributes and then the methods that fastreg gives a class, inherited or not."""
    members: dict[str, Member] = {}
    for base in filter(_is_ours, reversed(cls.__mro__)):
        for name in {*inspect.get_annotations(base), *vars(base)}:
            value = vars(base).get(name)
            node, text = definitions(base.__module__).get(f"{base.__name__}.{name}", (None, ""))
            if name.startswith("_") or isinstance(value, classmethod | staticmethod):
                continue
            if name not in inspect.get_annotations(base):
                if not hasattr(value, "__get__") or re.fullmatch(r"set_\w+_request", name):
                    continue
                text = text or inspect.cleandoc(value.__doc__ or "")
            # An override may rely on the text of what it replaces.
            text = text or (members[name].text if name in members else "")
            if inspect.isfunction(value):
                members[name] = Member("method", name, signature(value), text, base.__module__)
            else:
                members[name] = Member("attribute", name, annotation(node), text, base.__module__)
    return sorted(members.values())


def _types(entries: list[Entry], members: Iterable[Member]) -> str:
    """Return a page for fastreg's own names in the signatures, and for the names in those."""
    callables = [entry.value for entry in entries if _is_called(entry)]
    uses = [(inspect.unwrap(value).__module__, signature(value)) for value in callables]
    uses += [(member.module, member.form) for member in members]
    described, texts = {entry.name for entry in entries}, {}
    for module, form in uses:
        for name in re.findall(r"\b[A-Z][a-z]\w*", form):
            home = None if name in described else defining_module(name, module)
            if not home:
                continue
            node, text = definitions(home)[name]
            if isinstance(node, ast.ClassDef):
                lines = [ast.unparse(part) for part in node.body if isinstance(part, ast.AnnAssign)]
            else:
                lines = [ast.unparse(node.value)]
            lines = [line for line in lines if not line.startswith("_")]
            code = ", ".join(f"`{line}`" for line in lines)
            texts[name] = _markdown(text.partition("\n\n")[0]) + f"\n\n{code}"
            described.add(name)
            uses += [(home, line) for line in lines]
    parts = ["# Types", "Signatures use these names. You do not need to import them."]
    parts += [f"```{{py:type}} {name}\n\n{text}\n```" for name, text in sorted(texts.items())]
    return "\n\n".join(parts)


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

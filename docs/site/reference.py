"""Write the reference as Markdown: a page for each public name, from its docstring."""

import ast
import importlib
import inspect
import pkgutil
import re
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from sources import annotation, definitions, signature
from sphinx.util import logging

import fastreg.models

MODULES = ["fastreg", "fastreg.batch", "fastreg.curves", "fastreg.sklearn", "fastreg.nopython"]
#: A member that several classes share is described once, on the first of these that has it.
FIRST = ["LinearFit", "GeneralisedFit", "NonlinearFit", "RidgeFit", "BatchFit", "LinearBatch"]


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
    return pages | {"types": _types(entries, pages), "index": _index(entries)}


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
    return [Entry("", cls.__name__, cls) for cls in found[len(exported) :]]


def _is_ours(value: object) -> bool:
    return inspect.isclass(value) and value.__module__.startswith("fastreg")


def _index(entries: list[Entry]) -> str:
    """Return the reference's front page, with a table of each module's functions and classes."""
    parts, contents = ["# Reference", "[Types](types.md) explains the names in signatures."], []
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
            contents += [entry.page for entry in own]
    return "\n\n".join(
        [*parts, "\n".join(["```{toctree}", ":hidden:", *contents, "types", "```\n"])]
    )


def _summary(value: object) -> str:
    first = inspect.getdoc(value).partition("\n\n")[0]
    return _markdown(" ".join(first.split()).replace("|", r"\|"))


def _page(entry: Entry, guide: dict[str, str], homes: dict[Member, Entry]) -> str:
    """Return the page of a function or a class. `homes` gains the members that it describes."""
    title = entry.path.replace("fastreg.", "fr.") if entry.module in MODULES[:3] else entry.path
    body = _markdown(inspect.getdoc(entry.value))
    if not inspect.isclass(entry.value):
        directive = f"{{py:function}} {entry.name}{signature(entry.value)}"
    else:
        # Users get results from the models, and construct only the other classes.
        is_built = entry.name == "Accumulator" or hasattr(entry.value, "get_params")
        directive = f"{{py:class}} {entry.name}{signature(entry.value) if is_built else ''}"
        body = "\n\n".join([body, *_describe_members(entry, homes)])
    module = f"```{{py:currentmodule}} {entry.module or None}\n```"
    return f"# {title}\n\n{module}\n\n{_mentions(title, guide)}`````{directive}\n\n{body}\n`````\n"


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
    for kind, name, form, text in (member for member in members if homes[member] is entry):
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
                members[name] = Member("method", name, signature(value), text)
            else:
                members[name] = Member("attribute", name, annotation(node), text)
    return sorted(members.values())


def _types(entries: list[Entry], pages: dict[str, str]) -> str:
    """Return a page for fastreg's own names in the signatures, and for the names in those."""
    known = {
        name: definition
        for module in sorted(sys.modules)
        if module.startswith("fastreg.")
        for name, definition in definitions(module).items()
        if re.fullmatch(r"[A-Z][a-z]\w*", name) and name not in {entry.name for entry in entries}
    }
    heads = re.findall(r"^(?:`+\{py:\w+\} \w+|:type:)(.*)", "".join(pages.values()), re.MULTILINE)
    names, forms = [" ".join(heads)], {}
    for text in names:
        for name in set(re.findall(r"\w+", text)) & known.keys() - forms.keys():
            node = known[name].node
            if isinstance(node, ast.ClassDef):
                fields = [
                    ast.unparse(part) for part in node.body if isinstance(part, ast.AnnAssign)
                ]
                forms[name] = [field for field in fields if not field.startswith("_")]
            else:
                forms[name] = [ast.unparse(node.value)]
            names += forms[name]
    parts = ["# Types", "Signatures use these names. You do not need to import them."]
    for name, form in sorted(forms.items()):
        summary = _markdown(known[name].text.partition("\n\n")[0])
        code = ", ".join(f"`{line}`" for line in form)
        parts.append(f"```{{py:type}} {name}\n:no-contents-entry:\n\n{summary}\n\n{code}\n```")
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

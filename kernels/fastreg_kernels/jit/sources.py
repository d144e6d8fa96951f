"""The code of every kernel module, wherever the package is installed, for the cache's digest."""

import marshal
import os
import sys
from collections.abc import Iterator
from importlib.resources import files
from importlib.resources.abc import Traversable
from importlib.util import find_spec
from pkgutil import walk_packages
from types import CodeType
from typing import Any

_PACKAGE = __name__.partition(".")[0]


def _read_files(folder: Traversable) -> Iterator[bytes]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith((".py", ".pyc")):
            yield entry.read_bytes()
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _read_files(entry)


def _without_slices(value: Any) -> Any:
    """Return code or a constant with text for each slice, which marshal's format 2 cannot hold."""
    if isinstance(value, CodeType):
        return value.replace(co_consts=_without_slices(value.co_consts))
    if isinstance(value, tuple):
        return tuple(map(_without_slices, value))
    return repr(value) if isinstance(value, slice) else value


def _read_bytecode() -> Iterator[bytes]:
    for module in walk_packages(sys.modules[_PACKAGE].__path__, f"{_PACKAGE}."):
        spec: Any = find_spec(module.name)
        # Later formats depend on reference counts, and so differ from run to run.
        yield marshal.dumps(_without_slices(spec.loader.get_code(module.name)), 2)


def read_sources() -> list[bytes]:
    """Return each module's file from a folder or a zip archive, or else its loader's bytecode.

    A frozen application has no files. If its modules cannot even be listed, the result is random,
    since compiling again is better than loading the kernels of another version.
    """
    folder = files(_PACKAGE)
    in_files = list(_read_files(folder)) if folder.is_dir() else []
    return in_files or list(_read_bytecode()) or [os.urandom(16)]

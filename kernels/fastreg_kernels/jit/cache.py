"""Compiled kernels on disk: one self-checking file each, named for all that went into it.

Numba's own cache does not serve here. It misses edits to a callee in another file, its index is
not locked against other processes, and it ignores a filled cache that it cannot write to.
"""

import hashlib
import os
import sys
from contextlib import suppress
from pathlib import Path

import llvmlite
import numba
from numba.core import config
from numba.misc.appdirs import user_cache_dir

from . import target

_PACKAGE = Path(__file__).parents[1]
_SEAL = hashlib.sha256().digest_size


def _digest() -> str:
    """Changes with any kernel source, the compiler, its settings or the CPU."""
    compiler = (sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, config.OPT)
    machine = (target.TRIPLE, target.CPU, target.FEATURES, target.BOUNDS_CHECK)
    digest = hashlib.sha256(repr((compiler, machine)).encode())
    for path in sorted(_PACKAGE.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:20]


_NAME = f"fastreg-{_digest()}"
_ROOTS = [_PACKAGE / "__pycache__", Path(user_cache_dir("numba", appauthor=False))]
#: Where kernels are looked for, in order. The first writable folder receives new ones.
FOLDERS = [Path(root, _NAME) for root in ([config.CACHE_DIR] if config.CACHE_DIR else _ROOTS)]


def _verified(path: Path) -> bytes | None:
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[_SEAL:]).digest() == stored[:_SEAL]:
            return stored[_SEAL:]
    return None


def read(name: str) -> bytes | None:
    """The stored bytes, unless there are none or they are damaged."""
    return next(filter(None, (_verified(folder / name) for folder in FOLDERS)), None)


def find(name: str) -> Path | None:
    """The folder that `read` takes them from."""
    return next((folder for folder in FOLDERS if _verified(folder / name)), None)


def write(name: str, content: bytes) -> None:
    """Store atomically. Where nothing is writable, the next process compiles again."""
    for folder in FOLDERS:
        draft = folder / f"{name}.{os.urandom(8).hex()}"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(hashlib.sha256(content).digest() + content)
            draft.replace(folder / name)
        except OSError:
            with suppress(OSError):
                draft.unlink()
        else:
            return

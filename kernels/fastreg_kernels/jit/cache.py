"""Compiled kernels on disk: one self-checking file each, named for all that went into it.

Numba's own cache does not serve here. It misses edits to a callee in another file, its index is
not locked against other processes, and it ignores a filled cache that it cannot write to.
"""

import hashlib
import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

import llvmlite
import numba
from numba.core import config
from numba.misc.appdirs import user_cache_dir

from . import interrupts, target
from .sources import read_sources

_PACKAGE = Path(__file__).parents[1]
_SEAL = hashlib.sha256().digest_size
#: Folders of other versions and CPUs that are kept, and the seconds for which each may lie unused.
_KEPT, _LIFETIME = 15, 90 * 86_400
#: Seconds to wait for another process, which may have been stopped, to compile a kernel.
_PATIENCE = 60.0


def _digest() -> str:
    """Return a hash that changes with any kernel source, the compiler, its settings or the CPU."""
    compiler = (sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, config.OPT)
    machine = (target.TRIPLE, target.CPU, target.FEATURES, target.WIDTH, target.HAS_FMA)
    digest = hashlib.sha256(repr((compiler, machine, target.BOUNDS_CHECK)).encode())
    for source in read_sources():
        digest.update(source)
    return digest.hexdigest()[:20]


_NAME = f"fastreg-{_digest()}"
_ROOTS = [_PACKAGE / "__pycache__", Path(user_cache_dir("numba", appauthor=False))]
#: Where kernels are looked for, in order. The first writable folder receives new ones.
FOLDERS = [Path(root, _NAME) for root in ([config.CACHE_DIR] if config.CACHE_DIR else _ROOTS)]


def _verified(path: Path) -> bytes | None:
    """Return a file's content if it matches the hash at its start, and otherwise None."""
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[_SEAL:]).digest() == stored[:_SEAL]:
            return stored[_SEAL:]
    return None


@cache
def _note_use() -> None:
    """Mark the folders as used now, so that they are not cleared away."""
    for folder in FOLDERS:
        with suppress(OSError):
            os.utime(folder)


def read(name: str) -> bytes | None:
    """Return a kernel's stored bytes, or None if there are none or they are damaged."""
    _note_use()
    return next(filter(None, (_verified(folder / name) for folder in FOLDERS)), None)


def find(name: str) -> Path | None:
    """Return the folder that `read` takes a kernel from, or None."""
    return next((folder for folder in FOLDERS if _verified(folder / name)), None)


def _make(folder: Path) -> None:
    """Make a cache folder, and delete those beside it that have lain unused the longest."""
    try:
        folder.mkdir(parents=True)
    except FileExistsError:
        return
    with suppress(OSError):  # Another process may be clearing them too.
        others = set(folder.parent.glob("fastreg-" + "[0-9a-f]" * 20)) - {folder}
        ages = sorted((time.time() - other.stat().st_mtime, other) for other in others)
        for place, (age, other) in enumerate(ages):
            if place >= _KEPT or age > _LIFETIME:
                shutil.rmtree(other, ignore_errors=True)


@contextmanager
def turn(name: str) -> Iterator[None]:
    """Wait while another process compiles this kernel, and have others wait in the block.

    That only saves work, so without a lock the block runs anyway. The system ends the turn of a
    process that dies.
    """
    with ExitStack() as stack:
        for folder in FOLDERS:
            with suppress(OSError, ImportError):
                _make(folder)
                stack.enter_context(_locked(folder / f"{name}.lock"))
                break
        yield


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Hold a lock on a file in the block, or go on without it after a long wait."""
    import fcntl

    with path.open("ab") as file:
        deadline = time.monotonic() + _PATIENCE
        try:
            while time.monotonic() < deadline:
                with suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                interrupts.deliver()
                time.sleep(0.02)
            yield
        finally:
            with suppress(OSError):
                path.unlink()


def write(name: str, content: bytes) -> None:
    """Store a kernel atomically. Where nothing is writable, the next process compiles again."""
    for folder in FOLDERS:
        draft = folder / f"{name}.{os.urandom(8).hex()}"
        try:
            _make(folder)
            draft.write_bytes(hashlib.sha256(content).digest() + content)
            draft.replace(folder / name)
        except OSError:
            with suppress(OSError):
                draft.unlink()
        else:
            return

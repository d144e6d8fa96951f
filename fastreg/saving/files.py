"""Saving a result to a path or an open file, and loading it again."""

import importlib
import io
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO, Any

from ..support.result import Result
from ..support.saved import FormatError
from ..support.types import FileLike
from . import archive, inference, plain, solutions  # noqa: F401  They declare their records.
from .functions import MissingFunctionError, supplying
from .values import Reader, Writer

#: A smaller file is on the disk before it replaces another. A larger one would wait seconds.
_SYNCED_BYTES = 1 << 24


def save(result: Result, path: FileLike) -> None:
    """Write a result that has no rows."""
    is_path, writer = _is_path(path, "write"), Writer()
    description = writer.describe(result)
    with _replacing(path) if is_path else _copying_to(path) as file:
        archive.write(file, description, writer.arrays)


def load(path: FileLike, *, functions: Mapping[str, object] | None = None) -> Any:
    """Return the fit or batch that `save` wrote to a path or a binary file. It is compact.

    Neither loading nor predicting runs code from the file, beyond arithmetic and a fixed list of
    mathematical functions. If a formula or a curve needs a function of your own, give it by name in
    `functions`; the error says which. A file that is damaged or edited, or has a later format than
    this release knows, raises ValueError. The checksum is no signature: a file that someone has
    edited and given a new one still runs no code, but may load and then give any numbers or errors.

    >>> import io, fastreg as fr
    >>> file = io.BytesIO()
    >>> fr.ols("y ~ I(x / 2)", {"x": [2, 4, 6], "y": [3, 5, 7]}).save(file)
    >>> fr.load(io.BytesIO(file.getvalue())).predict({"x": [8]}).round(9)
    array([9.])
    """
    functions = {} if functions is None else functions
    if not (isinstance(functions, Mapping) and all(isinstance(key, str) for key in functions)):
        raise TypeError(f"functions must be a dict of functions by name, not {functions!r:.60}")
    source: Any = path
    is_path = _is_path(path, "read")
    label = repr(os.fspath(source)) if is_path else "the file"
    with open(source, "rb") if is_path else io.BytesIO(source.read()) as file, supplying(functions):
        try:
            contents = archive.Contents(file)
            result = Reader(contents, _import_model).value(contents.description)
            if not isinstance(result, Result):
                raise ValueError("it holds no fit")
        except (FormatError, MissingFunctionError) as error:
            raise ValueError(f"cannot load {label}: {error}") from None
        except Exception as error:  # Each library that reads a part has errors of its own.
            cause = error if type(error) is ValueError else f"{type(error).__name__}: {error}"
            raise ValueError(f"cannot load {label}: it is damaged ({cause!s:.300})") from error
    return result


def _import_model(kind: str) -> None:
    """Import the public function that a kind of result is named after, and so declare its class."""
    found: Any = importlib.import_module("fastreg")
    for name in kind.partition(":")[0].split("."):
        found = getattr(found, name) if name in getattr(found, "__all__", ()) else None


def _is_path(path: Any, method: str) -> bool:
    """Return whether the argument is a path, or raise unless it is a binary file."""
    if isinstance(path, str | os.PathLike):
        return True
    if isinstance(path, io.TextIOBase) or not hasattr(path, method):
        raise TypeError(
            f"path must be a path or a file opened in binary mode, not {type(path).__name__}"
        )
    return False


@contextmanager
def _copying_to(target: Any) -> Iterator[IO[bytes]]:
    """Yield a buffer that goes to an open file once it is whole. That file need not seek."""
    with io.BytesIO() as buffer:
        yield buffer
        buffer.seek(0)
        shutil.copyfileobj(buffer, target)


@contextmanager
def _replacing(path: Any) -> Iterator[IO[bytes]]:
    """Yield a new file that takes the place of the path's, and its permissions, once whole."""
    target = os.path.realpath(path)
    if os.path.exists(path) and not os.path.isfile(path):  # A pipe or a device is not replaced.
        with open(path, "wb") as device, _copying_to(device) as buffer:
            yield buffer
        return
    partial = os.path.join(os.path.dirname(target), f".{uuid.uuid4().hex}.partial")
    try:
        with open(partial, "x+b") as file:
            with suppress(OSError):
                shutil.copymode(target, partial)
            yield file
            file.flush()
            if file.tell() < _SYNCED_BYTES:
                os.fsync(file.fileno())
        os.replace(partial, target)
    except OSError as error:
        raise (
            OSError(error.errno, error.strerror, os.fspath(path)) if error.errno else error
        ) from None
    finally:
        with suppress(OSError):
            os.remove(partial)

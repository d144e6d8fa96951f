"""Saying which operation of a model stopped its trace."""

import linecache
from functools import lru_cache
from itertools import islice
from types import CodeType

from .symbols import Untraceable

#: Packages whose code is not the model's own.
_LIBRARIES = ("numpy", "scipy", "pandas", "polars", "fastreg")
_LONGEST = 60


def explain(error: Exception, recorded: str | None) -> str:
    """Return why a trace failed, with the expression in the model's code that raised the error.

    The tape has `recorded` its own first refusal, if there was one.
    """
    if not isinstance(error, Untraceable):
        if recorded:  # The model may have caught the refusal, and failed elsewhere.
            return recorded
        cause = f"raises {type(error).__name__} on traced values"
    elif (cause := recorded or str(error)) != str(error):
        return cause
    step, own, called = error.__traceback__, None, None
    while step:
        frame = step.tb_frame
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in _LIBRARIES:
            own, called = (frame.f_code, step.tb_lasti), None
        elif package != "fastreg":
            called = called or f"{package}'s {frame.f_code.co_name}"
        step = step.tb_next
    place = (own and _expression(*own)) or called
    return f"{cause}, in {place}" if place else cause


@lru_cache(maxsize=256)
def _expression(code: CodeType, offset: int) -> str | None:
    """Return the quoted source of an instruction, if Python has it."""
    first, last, start, stop = next(islice(code.co_positions(), offset // 2, None))
    line = linecache.getline(code.co_filename, first or 0).encode()
    text = line[start : stop if first == last else None].decode(errors="replace").strip()
    if not text:
        return None
    return f"`{text[:_LONGEST]}{'...' * (first != last or len(text) > _LONGEST)}`"

"""Recognising numbers that were read as text, as one "?" in a file makes a whole column."""

import re
from collections.abc import Sequence
from typing import Any

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_FRACTION = re.compile(r"\.\d|[eE]-")
#: With a comma for the decimal point, or between thousands.
_WITH_COMMAS = re.compile(r"[-+]?\d+(\.\d{3})*(,\d+)+(\.\d+)?")
#: Such as "01", "10A" or "X". No measurement is written like that, and no marker of a gap.
_CODE = re.compile(r"0\d+|(?!NA$|ND$)[A-Z]{1,2}|[A-Za-z]+-?\d\w*|\d+[A-Za-z]\w*")
#: Fewer whole numbers than this beside a word are taken for a scale or a set of codes.
_MANY = 8


def _spelling(level: Any) -> str:
    return (level.decode(errors="replace") if isinstance(level, bytes) else str(level)).strip()


def first_non_number(levels: Sequence[Any]) -> Any:
    """Return the first of a column's distinct values that is not a number, or None."""
    return next((level for level in levels if not _NUMBER.fullmatch(_spelling(level))), None)


def describe_text(levels: Sequence[Any]) -> str:
    """Return words for a column that should have held numbers, with the value that shows why."""
    marker = first_non_number(levels)
    return "text or categories" + ("" if marker is None else f" such as {marker!r}")


def check_not_numbers(place: str, levels: Sequence[Any], name: str = "x") -> None:
    """Raise ValueError if a column's distinct values are decimals, or many numbers and a marker.

    Whole numbers alone, such as "01" or "2019", may well be codes, and pass.
    """
    numbers, others = list[str](), list[str]()
    for text in map(_spelling, levels):
        (numbers if _NUMBER.fullmatch(text) or _WITH_COMMAS.fullmatch(text) else others).append(
            text
        )
        if 2 * len(others) > len(levels):
            return
    marker = first_non_number(levels)
    many = marker is not None and len(numbers) >= max(_MANY, 2 * len(others))
    if any(map(_FRACTION.search, numbers)) or (
        many and not any(map(_CODE.fullmatch, (*numbers, *others)))
    ):
        cause = "" if marker is None else f", and the first that is not a number is {marker!r}"
        raise ValueError(
            f"{place} holds numbers as text, such as {numbers[0]!r}{cause}. Convert it to "
            f"numbers or, if each value is a level, write C({name})"
        )

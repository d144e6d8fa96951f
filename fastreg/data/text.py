"""Recognising numbers that were read as text, as one "?" in a file makes a whole column."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

_DIGITS = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
#: With a comma for the decimal point, or between thousands.
_WITH_COMMAS = r"\d+(?:\.\d{3})*(?:,\d+)+(?:\.\d+)?"
_SIGN, _CURRENCY = "[-+\N{MINUS SIGN}\N{EN DASH}]?", "[$¢£¥\N{EURO-CURRENCY SIGN}-\u20c0]"
_NUMBER = re.compile(rf"[-+]?{_DIGITS}")
#: A number as a report prints it, which may be a percentage or an amount of money.
_QUANTITY = re.compile(
    rf"{_SIGN}(?:{_CURRENCY}\s?{_SIGN})?(?:{_DIGITS}|{_WITH_COMMAS})(?:\s?(?:%|{_CURRENCY}))?"
)
_FRACTION = re.compile(r"\.\d|[eE]-")
#: Such as "01" or "01.1". No measurement is written like that.
_PADDED = re.compile(r"0\d[\d.]*")
#: Such as "10A", "B2" or "98101-4401", which is no marker of a gap.
_CODE = re.compile(r"[A-Za-z]+-?\d\w*|\d+[A-Za-z]\w*|\d+(?:[-.]\d+)+")
#: Such as "9+" or "1 and 2": a wider class at one end of a scale.
_WIDE_CLASS = re.compile(r"\d+\s?\+|[<>≤≥]=?\s?\d+|\d+ (?:and|or|to) \w+")
#: Such as "?", "-", "n/a" or "missing".
_GAP = re.compile(r"[\W_]*|#?n[./]?[ad]n?\.?|null|none|missing|unknown|#\S+", re.IGNORECASE)
#: Fewer numbers than this beside a word are taken for a scale or a set of codes.
_MANY = 8
#: As many numbers as this are no scale, and one odd value does not make them codes.
_VERY_MANY = 25
_YEAR = re.compile(r"(?:1[6-9]|20)\d\d")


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
        (numbers if _QUANTITY.fullmatch(text) else others).append(text)
        if 2 * len(others) > len(levels):
            return
    if numbers and _are_measurements(numbers, others):
        marker = first_non_number(levels)
        cause = "" if marker is None else f", and the first that is not a number is {marker!r}"
        raise ValueError(
            f"{place} holds numbers as text, such as {numbers[0]!r}{cause}. Convert it to "
            f"numbers or, if each value is a level, write C({name})"
        )


def _are_measurements(numbers: list[str], others: list[str]) -> bool:
    """Return whether some numbers, with the other values beside them, seem to be of a quantity."""
    count, gaps = len(numbers), [text for text in others if _GAP.fullmatch(text)]
    padded = sum(bool(_PADDED.fullmatch(text)) for text in numbers)
    if any(map(_FRACTION.search, numbers)):
        if _are_common(padded, count) or _are_versions(numbers):
            return False
        # A few doses beside "placebo", or with a percent sign, are labels.
        return count >= _MANY or (gaps == others and any(map(_NUMBER.fullmatch, numbers)))
    codes = padded + sum(bool(_CODE.fullmatch(text)) for text in others)
    if count < max(_MANY, 2 * len(others)) or _are_common(codes, count):
        return False
    if gaps or not all(map(_NUMBER.fullmatch, numbers)):
        return True
    if not others or all(map(_YEAR.fullmatch, numbers)):
        return False
    return count >= _VERY_MANY or not (codes or _is_scale(numbers, others))


def _are_common(codes: int, numbers: int) -> bool:
    """Return whether enough values are written as codes for the column to be one of codes."""
    return codes > 1 and 20 * codes >= numbers


def _are_versions(numbers: list[str]) -> bool:
    """Return whether a few numbers count on from such as "3.9" to "3.10"."""
    tenths = (text for text in numbers if text.endswith(".10"))
    return len(numbers) < _VERY_MANY and any(f"{text[:-2]}9" in numbers for text in tenths)


def _is_scale(numbers: list[str], others: list[str]) -> bool:
    """Return whether whole numbers are steps of a scale that ends in such as "9+" or "X"."""
    if all(map(_WIDE_CLASS.fullmatch, others)):
        return True
    values = list(map(float, numbers))
    has_letters = all(len(text) < 3 and text.isupper() for text in others)
    return has_letters and max(values) - min(values) < 1.5 * len(values)


def as_numbers(times: NDArray[Any]) -> NDArray[Any]:
    """Return times as numbers if they are text that spells distinct ones, or else unchanged."""
    if texts := as_texts(times):
        with suppress(ValueError):
            numbers = np.array([float(text) for text in texts])
            if len(np.unique(numbers[np.isfinite(numbers)])) == len(texts):
                return numbers
    return times


def as_texts(times: NDArray[Any]) -> list[str]:
    """Return the times as a list if all are text, or else an empty one."""
    texts = times.tolist() if times.dtype.kind in "UOT" else []
    return texts if set(map(type, texts)) == {str} else []

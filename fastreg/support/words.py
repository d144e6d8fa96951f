"""Counts and names as they appear in messages and summaries."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

_MOST_NAMES = 20


def count(n: int, noun: str) -> str:
    """Return a number with its noun, such as "1 row" or "2,000 rows"."""
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def label(name: str) -> str:
    """Return a form of the name that keeps to its line and cannot steer a terminal."""
    return name if name.isprintable() else repr(name)


def name_list(names: Sequence[str], chosen: Iterable[bool]) -> str:
    """Return the first few of the chosen names, and how many more there are."""
    labels = [label(name) for name, wanted in zip(names, chosen, strict=True) if wanted]
    return and_more(labels[:_MOST_NAMES], len(labels))


def and_more(shown: Sequence[str], total: int) -> str:
    """Return the first of so many items, with commas between them, and a count of the others."""
    return ", ".join(shown) + f" and {total - len(shown):,} more" * (total > len(shown))


def first_few(
    items: Sequence[Any], show: Callable[[Any], str] = str, most: int = _MOST_NAMES
) -> str:
    """Return the first items, with commas between them, and dots if there are more."""
    return ", ".join(map(show, items[:most])) + ", ..." * (len(items) > most)

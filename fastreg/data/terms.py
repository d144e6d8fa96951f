"""The terms of a model, each of which stands for one or more of its columns."""

from typing import NamedTuple


class Term(NamedTuple):
    """A term of a model, other than the intercept."""

    name: str
    #: What it is a product of. It is marginal to a term that has all these and more.
    factors: tuple[str, ...]
    #: Its positions in the fit's `names`.
    columns: range

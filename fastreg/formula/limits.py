"""What a term refuses: to be too wide, before anything is allocated for it, and unseen values."""

from ..support.resources import check_bytes

#: For each pair of columns, a fit holds R, R⁻¹, the covariance and a temporary.
_PAIR = 4 * 8
_ADVICE = "Is it an ID, or a column of numbers that was read as text?"
#: The end of the message for a new row that lies outside what the fit saw.
UNSEEN_ADVICE = 'Pass unseen="nan" to predict NaN for such rows'


def check_size(term: str, count: int, column_bytes: float = 0) -> None:
    """Raise ValueError if `count` columns, most of them from `term`, do not fit in memory."""
    subject = f"the term {term!r} makes too many columns ({count:,}): the fit"
    check_bytes(count * (column_bytes + _PAIR * count), subject, f". {_ADVICE}")


def check_identifier(term: str, levels: int, rows: int) -> None:
    """Raise ValueError if a factor has a level for nearly every row, or too many for the memory.

    Such a fit leaves nothing to estimate, and may take hours to say so.
    """
    if levels > 100 and levels > 0.9 * rows:
        raise ValueError(
            f"the term {term!r} makes too many columns: it has {levels:,} levels in {rows:,} rows. "
            + _ADVICE
        )
    check_size(term, levels)

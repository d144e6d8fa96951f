"""Formulas with instruments, such as "y ~ w + [x ~ z1 + z2]".

All their terms make one design: first the exogenous ones, then the excluded instruments, and last
the endogenous ones. Each stage is some of its columns.
"""

import re
from functools import lru_cache

from .expressions import Expression
from .grammar import ParsedFormula, outline, parse

#: Stands for the bracket while the rest is parsed.
_STAND_IN = "_instrumented_"

_Term = tuple[Expression, ...]


@lru_cache(maxsize=64)
def parse_instrumented(text: str, columns: tuple[str, ...]) -> ParsedFormula:
    """Return the expressions of a formula that has one bracket of instruments.

    A dot among the instruments or the exogenous terms leaves out what the bracket names before it.
    """
    response, start, tilde, end = _find_bracket(text)

    def part(own: str, *others: ParsedFormula) -> ParsedFormula:
        taken = {name for other in others for factor in other.factors for name in factor.names}
        try:
            return parse(own, [name for name in columns if name not in taken])
        except ValueError as error:
            raise ValueError(str(error).replace(repr(own), repr(text))) from None

    endogenous = part(f"{response}~ {text[start + 1 : tilde].strip() or 1}")
    excluded = part(f"{response}~ {text[tilde + 1 : end].strip() or 1}", endogenous)
    outer = part(text[:start] + _STAND_IN + text[end + 1 :], endogenous, excluded)
    for side in endogenous, excluded:
        if side.offsets or not (side.terms and side.intercept):
            raise ValueError(
                f"the bracket of the formula {text!r} needs terms on both sides, as in [x ~ z]. "
                "An offset, or a 0 for no intercept, goes outside it"
            )
    exogenous = [term for term in _terms(outer) if _STAND_IN not in _name(term)]
    if [_name(term) for term in _terms(outer) if term not in exogenous] != [_STAND_IN]:
        raise ValueError(
            f"the bracket of the formula {text!r} must be added to the other terms. Interactions "
            "go inside it, as in [x + x:w ~ z + z:w]"
        )
    known = [set(term) for term in exogenous]
    instruments = exogenous + [term for term in _terms(excluded) if set(term) not in known]
    for term in _terms(endogenous):
        if set(term) in map(set, instruments):
            raise ValueError(
                f"the formula {text!r} has {_name(term)!r} both as endogenous and as exogenous"
            )
    places: dict[Expression, int] = {}
    terms = [
        tuple(places.setdefault(factor, len(places)) for factor in term)
        for term in instruments + _terms(endogenous)
    ]
    stages = len(exogenous), len(instruments)
    return outer._replace(factors=tuple(places), terms=tuple(terms), stages=stages)


def _terms(parsed: ParsedFormula) -> list[_Term]:
    return [tuple(parsed.factors[i] for i in term) for term in parsed.terms]


def _name(term: _Term) -> str:
    return ":".join(factor.label for factor in term)


def _find_bracket(text: str) -> tuple[str, int, int, int]:
    """Return the text of the response, and the places of the bracket's [, ~ and ]."""
    outer, found = outline(text), []
    for bracket in re.finditer(r"\[_*\]", outer):
        start, end = bracket.start(), bracket.end() - 1
        tildes = re.finditer("~", outline(text[start + 1 : end]))
        found += [(start, start + 1 + tilde.start(), end) for tilde in tildes]
    if outer.count("~") != 1 or len(found) != 1 or found[0][0] < outer.index("~"):
        raise ValueError(
            f"the formula {text!r} needs a response, and one bracket with all the endogenous terms "
            'and their instruments, as in "y ~ w + [x1 + x2 ~ z1 + z2]"'
        )
    return text[: outer.index("~")], *found[0]

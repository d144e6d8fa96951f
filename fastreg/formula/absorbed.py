"""The part of a formula after "|": factors, their combinations, and slopes that vary with them."""

import re
from functools import lru_cache
from typing import NamedTuple

from .expressions import Expression
from .grammar import QUOTED, outline, parse


class AbsorbedTerm(NamedTuple):
    """The combinations of some keys, each of which has an intercept and perhaps slopes."""

    keys: tuple[Expression, ...]
    slopes: tuple[Expression, ...]

    @property
    def labels(self) -> tuple[str, ...]:
        """What its intercepts and then each of its slopes are called."""
        factor = ":".join(key.label for key in self.keys)
        return factor, *(f"{factor}[{slope.label}]" for slope in self.slopes)

    @property
    def names(self) -> list[str]:
        """The names that could be columns."""
        return [name for part in (*self.keys, *self.slopes) for name in part.names]


def _split(text: str, mark: str) -> list[str]:
    """Return the pieces of some text between the marks that are outside brackets and quotes."""
    cuts = [-1, *(place for place, shown in enumerate(outline(text)) if shown == mark)]
    return [text[a + 1 : b].strip() for a, b in zip(cuts, [*cuts[1:], len(text)], strict=True)]


@lru_cache(maxsize=64, typed=True)
def split_effects(formula: str) -> tuple[str, str | None]:
    """Return a formula without its absorbed effects, and the text of those or None."""
    model, *effects = _split(formula, "|")
    if len(effects) > 1 or (effects and "~" in QUOTED.sub("", effects[0])):
        raise ValueError(
            f"the formula {formula!r} may have one '|', which the absorbed effects follow; "
            'instruments go in brackets, as in fr.iv("y ~ w + [x ~ z] | firm", data)'
        )
    return (model, effects[0]) if effects else (formula, None)


@lru_cache(maxsize=64)
def parse_parts(
    model: str, effects: str, columns: tuple[str, ...]
) -> tuple[str, tuple[AbsorbedTerm, ...]]:
    """Return the formula to read for the text before "|", and the absorbed terms after it.

    The other terms are coded as if there were an intercept. A dot among them does not stand for the
    keys or the slopes.
    """
    terms = _parse_effects(effects, columns)
    named = {part.label for term in terms for part in (*term.keys, *term.slopes) if not part.code}
    dots = "".join(f" - `{name}`" for name in sorted(named))
    text = re.sub(r"(?<![\w.`'\"])\.(?![\w.])", lambda _: f"(.{dots})", model)
    return text if model.endswith("~") else f"{text} + 1", terms


def _parse_effects(text: str, columns: tuple[str, ...]) -> tuple[AbsorbedTerm, ...]:
    """Return the absorbed terms. Those of one factor are merged, as `firm + firm[t]` are."""

    def expression(piece: str) -> Expression:
        try:
            parsed = parse(f"_response ~ {piece}", columns) if piece else None
        except ValueError:
            parsed = None
        is_one = parsed and parsed.terms == ((0,),) and parsed.intercept and not parsed.offsets
        if not (parsed and is_one) or piece == ".":
            raise ValueError(
                f"the absorbed effects {text!r} have {piece!r}, which is not one variable; join "
                "factors by +, and write a:b for combinations and a[t] for slopes"
            )
        return parsed.factors[0]

    terms: dict[frozenset[Expression], AbsorbedTerm] = {}
    for term in _split(text, "+"):
        factor, *brackets = _split(term, "[")
        if len(brackets) > 1 or (brackets and not term.endswith("]")):
            raise ValueError(f"the absorbed term {term!r} must end with its slopes, as a:b[t] does")
        if brackets and brackets[0].startswith("["):
            raise ValueError(f"the absorbed term {term!r} cannot omit its intercepts; write a[t]")
        keys = tuple(dict.fromkeys(map(expression, _split(factor, ":"))))
        slopes = map(expression, _split(brackets[0][:-1], ",")) if brackets else ()
        earlier = terms.get(frozenset(keys), AbsorbedTerm(keys, ()))
        merged = tuple(dict.fromkeys([*earlier.slopes, *slopes]))
        terms[frozenset(keys)] = earlier._replace(slopes=merged)
    return tuple(terms.values())

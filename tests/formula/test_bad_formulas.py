"""Formulas and tables that must be refused, with a message that names the term."""

import numpy as np
import pandas as pd
import pytest

import fastreg as fr

from ..helpers.tables import each_library, make, to_polars


@pytest.mark.parametrize(
    ("formula", "error", "message"),
    [
        ("y ~ cuont", ValueError, "'cuont'.*did you mean 'count'"),
        ("y ~ log(Count)", ValueError, r"log\(Count\).*did you mean 'count'"),
        ("y ~ lgo(z)", ValueError, "calls 'lgo'"),
        ("y ~ x +", ValueError, "syntax"),
        ("y ~ (x", ValueError, "syntax"),
        ("y ~ I(x +)", ValueError, "syntax"),
        ("x + z", ValueError, "needs a response"),
        ("", ValueError, "needs a response"),
        ("y ~ 0", ValueError, "no terms"),
        ("y ~ y + x", ValueError, "both sides"),
        ("y ~ x | g | k", ValueError, "may have one"),
        ("y ~ x^2", ValueError, r"I\(x \*\* 2\)"),
        ("y ~ I(k^2)", ValueError, "not a power"),
        ("y - z ~ x", ValueError, "arithmetic"),
        ("y ~ 2:x", ValueError, "arithmetic"),
        ("y ~ x:offset(z)", ValueError, "offset"),
        ("y ~ offset(g)", TypeError, "offset.*text"),
        ("g ~ x", TypeError, "response 'g'.*text"),
        ("y ~ one", ValueError, "'one' has one level"),
        ("y ~ when", TypeError, r"'when'.*dates.*C\(day\)"),
        ("y ~ x + empty", ValueError, "no rows.*'empty' in 150"),
        ("y ~ center(empty)", ValueError, "no rows.*center"),
        ("y ~ C(x)", ValueError, r"'C\(x\)' makes too many columns"),
        ("y ~ C(g, Treatment('q'))", ValueError, "contrasts of.*'q'"),
        ("y ~ C(g, levels=['a', 'b'])", ValueError, "'c', not in its levels"),
        ("y ~ poly(k, 3)", ValueError, "poly.*distinct"),
        ("y ~ I(3)", ValueError, "each of 150 rows"),
        ("y ~ I(x.sort_values())", ValueError, "order"),
        ("y ~ log(k - 1)", ValueError, "infinite.*log"),
        ("y ~ huge:b", ValueError, "infinite"),
        ("y ~ x + huge:g", ValueError, "infinite"),
        ("y ~ I(huge - huge)", ValueError, "infinite"),
        ("y ~ center(huge)", ValueError, "infinite"),
    ],
)
@each_library
def test_bad_formulas(convert, formula, error, message):
    data = make().assign(one="a", when=pd.Timestamp("2020-01-01"), empty=np.nan, huge=np.inf)
    with pytest.raises(error, match=message):
        fr.ols(formula, convert(data))


def test_bad_tables_and_new_rows():
    data = make()
    for table, message in [(np.ones((3, 2)), "must be a pandas"), (to_polars(data).lazy(), "lazy")]:
        with pytest.raises(TypeError, match=message):
            fr.lad("y ~ x", table)
    with pytest.raises(ValueError, match="indexes"):
        fr.ols("y ~ x", data, weights=data.z[::-1])
    with pytest.raises(ValueError, match="'x'.* has 2 rows"):
        fr.ols("y ~ x", {"y": [1, 2, 3], "x": [1, 2]})
    fit = fr.ols("y ~ x + g + offset(z)", data)
    with pytest.raises(ValueError, match="'g' has the level 'd'"):
        fit.predict({"x": 1, "g": "d", "z": 0})
    with pytest.raises(TypeError, match="'x'.*text"):
        fit.predict({"x": "1", "g": "a", "z": 0})
    with pytest.raises(ValueError, match=r"offset\(z\).*'z'"):
        fit.predict({"x": 1, "g": "a"})
    with pytest.raises(ValueError, match="offset must not"):
        fit.predict(data, offset=data.z)


def test_a_term_too_wide_for_memory_is_refused():
    rows = np.arange(20_000)
    data = {"y": rows, "a": rows % 2000, "b": rows % 1999, "c": rows % 1997}
    with pytest.raises(ValueError, match=r"'C\(a\):C\(b\):C\(c\)' makes too many columns"):
        fr.ols("y ~ 0 + C(a):C(b):C(c)", data)

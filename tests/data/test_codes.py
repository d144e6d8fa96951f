"""Labels that are coded in their own buffers, against a dict."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fastreg as fr
from fastreg.data.codes import find_labels, group_codes, hash_values
from fastreg.data.groups import to_groups

from ..helpers.optional import pl


def chunked(kind):
    def make(values):
        whole, half = pa.array(["x", "y", "z", *values], kind), len(values) // 2
        return pa.chunked_array([whole[3 : 3 + half], whole[:0], whole[3 + half :]])

    return make


HOLDERS = {
    "string": chunked(pa.string()),
    "large string": chunked(pa.large_string()),
    "views": chunked(pa.string_view()),
    "dictionary": lambda values: chunked(pa.string())(values).dictionary_encode(),
    "pandas": lambda values: pd.Series(values, dtype="string"),
    "Polars": pl.Series,
    "Polars categorical": lambda values: pl.Series(values, dtype=pl.Categorical),
}


def words():
    """Of each length up to 40, with one for every place at which a byte can differ."""
    found = ["a" * at + "b" + "a" * (size - at - 1) for size in range(41) for at in range(size)]
    return [None, "é", "a\0", *found, *("a" * size for size in range(41))]


def draw(pool, n):
    return [pool[i] for i in np.random.default_rng(0).integers(len(pool), size=n)]


def decoded(labels):
    assert len(set(labels.levels)) == len(labels.levels)
    return np.array([*labels.levels, None], object)[labels.codes].tolist()


@pytest.mark.kernels
@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_text_of_any_length(hold):
    values = draw(words(), 5001)
    assert decoded(find_labels(hold(values))) == values


@pytest.mark.parametrize("levels", [127, 128, 129, 40_000])
def test_codes_widen_as_levels_appear(levels):
    values = np.arange(70_001) * levels // 70_001
    for column in (values - 5, values.astype(str)[::-1], values.astype("S5")):
        assert decoded(find_labels(column)) == column.tolist()
        assert np.array_equal(group_codes(column), pd.factorize(column)[0])


def test_equal_objects_at_different_addresses_are_one_level():
    values = draw([*words()[:40], *("".join(word) for word in words()[1:40])], 5001)
    assert decoded(find_labels(np.array(values, object))) == values


@pytest.mark.kernels
def test_two_keys_with_gaps():
    text, numbers = draw(["b", None, "a"], 999), np.arange(999, dtype=np.int8) % 5 - 2
    groups = to_groups([pl.Series(text), numbers])
    for key, start, stop in zip(
        groups.keys.tolist(), groups.starts, groups.starts[1:], strict=False
    ):
        rows = [i for i, pair in enumerate(zip(text, numbers, strict=True)) if pair == key]
        assert groups.order[start:stop].tolist() == rows
    assert len(groups.order) == 999 - text.count(None)


@pytest.mark.parametrize("holder", ["large string", "views", "pandas"])
def test_levels_that_first_appear_late_in_a_long_column(holder, rng):
    numbers = rng.integers(100, size=420_000)
    numbers[[70_000, 200_001, 419_999]] = 100, 101, 100
    numbers[300_000:300_200] = np.arange(102, 302)  # so that the codes must be widened
    names = np.array([f"a long name for level {i}" for i in range(302)], object)
    with fr.threads(3):
        found = find_labels(HOLDERS[holder](names[numbers].tolist()))
    codes, levels = pd.factorize(numbers)
    np.testing.assert_array_equal(found.codes, codes)
    assert found.levels == names[levels].tolist()


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("dtype", [np.int16, np.int64])
def test_long_column_of_integers_is_coded_and_sorted_on_threads(late, dtype, rng):
    values = (3 * rng.integers(-60, 60, size=400_003)).astype(dtype)
    if late:
        values[300_000:300_020] = 1 + 3 * np.arange(20)  # so that the codes must be widened
    with fr.threads(3):
        found, groups = find_labels(values), to_groups(values)
    codes, levels = pd.factorize(values)
    np.testing.assert_array_equal(found.codes, codes)
    assert found.levels == levels.tolist()
    np.testing.assert_array_equal(groups.order, np.argsort(values, kind="stable"))


@pytest.mark.parametrize("kind", ["string", "string_view"])
def test_threads_share_chunks_of_strings_with_gaps(kind, rng):
    import pyarrow as pa

    numbers = np.sort(rng.integers(40_000, size=300_001))
    text = pa.array([str(number) if number % 7 else None for number in numbers.tolist()], kind)
    column = pa.chunked_array([text[:0], text[:70_001], text[70_001:70_002], text[70_002:]])
    with fr.threads(4):
        found = find_labels(column)
    codes, levels = pd.factorize(np.where(numbers % 7, numbers, np.nan))
    np.testing.assert_array_equal(found.codes, codes)
    assert found.levels == levels.astype(int).astype(str).tolist()


@pytest.mark.parametrize("sort", [False, True])
@pytest.mark.parametrize(
    "levels",
    [
        np.array([0.0, -0.0, np.nan, -np.nan, 2.5, -1e300]),
        np.array(["2024-03-01", "NaT", "1999-01-01"], "M8[D]").astype("M8[s]"),
        np.array([2**62, -5, 7]),
        np.array(["ab", "".join("ab"), None, "a"], object),
    ],
)
def test_repeated_values_are_coded_as_pandas_codes_them(levels, sort, rng):
    values = rng.choice(levels, 140_001)
    for column in values, pd.Series(values, dtype=values.dtype):
        found, expected = hash_values(column, sort), pd.factorize(column, sort=sort)
        np.testing.assert_array_equal(found[0], expected[0])
        assert found[1].tolist() == expected[1].tolist()


def test_two_keys_with_too_many_pairs_to_list(rng):
    first, second = rng.integers(900, size=(2, 3001))
    groups = to_groups([np.where(first % 50, first, np.nan), second])
    kept = np.flatnonzero(first % 50)
    np.testing.assert_array_equal(groups.order, kept[np.lexsort((second[kept], first[kept]))])
    assert groups.keys.tolist() == sorted(set(zip(first[kept], second[kept], strict=True)))

"""The same numbers give the same result in any dtype, layout, container or storage."""

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

from ..helpers.comparisons import quietly
from ..helpers.models import DROP_INS, MODELS
from ..helpers.optional import pl
from ..helpers.samples import columns
from .answers import (
    CHIEF,
    ROWS,
    SAMPLES,
    N,
    assert_agree,
    dropping,
    each_model,
    fit,
    in_turn,
    models_with,
    numbers,
    usual,
)

WHOLE = SAMPLES["whole"]


def as_dtype(code):
    def convert(values):
        with np.errstate(all="ignore"):
            return cast if np.array_equal(cast := values.astype(code), values) else values

    return convert


def in_library(series, frame):
    def convert(values):
        if values.shape[0] != N or values.ndim > 2:
            return values
        if values.ndim == 1:
            return series(values)
        return frame({f"x{j + 1}": column for j, column in enumerate(values.T)})

    return convert


def read_only(values):
    return np.broadcast_to(values.copy(), values.shape)


FORMS = {
    **{code: as_dtype(code) for code in ("f4", "f2", "i1", "u1", "u8", ">f8", ">i2")},
    "Fortran": np.asfortranarray,
    "strided": lambda values: np.flip(np.flip(values).repeat(2, -1))[..., ::2],
    "read-only": read_only,
    "masked": lambda values: np.ma.array(values, mask=False),
    "list": np.ndarray.tolist,
    "nullable": in_library(
        lambda values: pd.Series(values).convert_dtypes(),
        lambda parts: pd.DataFrame(parts).convert_dtypes(),
    ),
    "Polars": in_library(pl.Series, pl.DataFrame),
    "Arrow": in_library(lambda values: pa.chunked_array([values[:7], values[7:]]), pa.table),
}


def converted(given, convert):
    """Return the arguments with each array of numbers converted."""
    return {
        name: convert(value)
        for name, value in given.items()
        if type(value) is np.ndarray and value.dtype.kind in "if" and value.ndim
    }


@each_model
def test_any_dtype_layout_or_container(name):
    cases = [(form, kind) for kind in ("whole", "whole, plain") for form in FORMS]
    for form, kind in in_turn(name, cases, 7 if "," in name else 2):
        if name in ("lstsq", "qr") and form in ("f2", "nullable"):
            continue  # NumPy refuses these.
        arrays = converted(MODELS[name].given(SAMPLES[kind]), FORMS[form])
        found = numbers(fit(name, SAMPLES[kind], **arrays), CHIEF)
        assert_agree(found, usual(name, kind, CHIEF), case=f"{form}, {kind}")


@each_model
def test_booleans_are_zeros_and_ones(name):
    rows = WHOLE.each(lambda v: 1.0 * (v > 0), ["X", "z"]).but(w=1.0 * (WHOLE.row % 11 > 0))
    flags = converted(MODELS[name].given(rows), as_dtype("?"))
    assert_agree(numbers(fit(name, rows, **flags), CHIEF), numbers(fit(name, rows), CHIEF))


GAPS = {
    "masked": lambda values: np.ma.masked_equal(np.nan_to_num(values, nan=-77).astype("i2"), -77),
    "nullable": FORMS["nullable"],
    "Polars": in_library(
        lambda values: pl.Series(values, nan_to_null=True),
        lambda parts: pl.DataFrame(parts, nan_to_null=True),
    ),
    "Arrow": in_library(
        lambda values: pa.array(values, from_pandas=True),
        lambda parts: pa.table(pd.DataFrame(parts)),
    ),
}


@models_with("missing")
def test_a_null_or_a_masked_entry_is_a_gap(name):
    rows = WHOLE.each(np.copy)
    for row, field in enumerate(["X", "t", "y", "Y", "w", "offset", "counts", "binary"]):
        rows[field][5 * row] = np.nan
    given = MODELS[name].given(rows)
    gappy = {k: v for k, v in given.items() if type(v) is np.ndarray and np.isnan(v).any()}
    expected = numbers(fit(name, rows, **dropping(name)), CHIEF)
    for form in in_turn(name, GAPS, 1 + ("," in name)):
        found = fit(name, rows, **dropping(name) | converted(gappy, GAPS[form]))
        assert_agree(numbers(found, CHIEF), expected, case=form)


def design_of(model):
    """Return the name of the argument that holds the predictors."""
    return next(name for name in model.arguments if name not in ("model", "f"))


def by_formula(model, rows, convert):
    """Call a model with a formula and a table, whose columns the other arguments name."""
    given = model.given(rows)
    names = {k: v.name for k, v in model.arguments.items() if k in given and getattr(v, "name", "")}
    if tables := [key for key, value in given.items() if isinstance(value, pd.DataFrame)]:
        table = given[tables[0]].assign(**columns(rows, names.values()))
        return model.function(**given | names | {tables[0]: convert(table)})
    design, response = design_of(model), names.get("y", "y")
    table = columns(rows, [*names.values(), response, "t"])
    terms = " + ".join(columns(rows, [names.get(design, "t")]))
    formula = f"{' + '.join(columns(rows, [response]))} ~ {terms}"
    if "absorb" in given:
        del given["absorb"]
        formula += f" | {names.pop('absorb')}"
    if "model" in given:
        del given["y"], names["y"]
        text = "a * exp(-b * t)" if "start" in given else "a * exp(-b * t) + c"
        start = dict(zip("abc", given.get("start", [2, 1, 0]), strict=False))
        first = {"model": f"y ~ {text}", "x": convert(table), "start": start}
    else:
        first = {design: formula} | ({"y": convert(table)} if "y" in given else {})
    return model.function(**given | names | first)


TABLES = {"pandas": lambda table: table, "Polars": pl.from_pandas, "Arrow": pa.Table.from_pandas}


@each_model
def test_a_formula_gives_the_fit_of_its_columns(name):
    model = MODELS[name]
    if "formula" in model.lacks:
        with pytest.raises((TypeError, ValueError)):
            fit(name, ROWS, **{design_of(model): "y ~ t"})
        return
    for library in in_turn(name, TABLES, 3):
        found = numbers(quietly(by_formula, model, ROWS, TABLES[library]))
        found = {member.replace(".groups.", ".f1."): values for member, values in found.items()}
        expected = {m.replace(".groups.", ".f1."): values for m, values in usual(name).items()}
        assert_agree(found, expected, case=library)


def from_dask(model):
    def is_tall(key, value):
        return np.shape(value)[:1] == (N,) and key != "error_cov"

    tall = {key: value for key, value in model.given(ROWS).items() if is_tall(key, value)}
    return model(ROWS, **converted(tall, lambda v: da.from_array(v, (50, -1)[: v.ndim])))


def from_lazy_frame(model):
    return by_formula(model, ROWS, lambda table: pl.from_pandas(table).lazy())


@each_model
def test_chunks_give_the_fit_in_memory(name):
    model = MODELS[name]
    design = model.given(ROWS)[design_of(model)]
    sources = [from_dask] * (np.shape(design)[:1] == (N,))
    sources += [from_lazy_frame] * ("formula" not in model.lacks and "responses" not in name)
    if "chunks" not in model.lacks:
        for source in in_turn(name, sources, len(sources) or 1):
            assert_agree(numbers(quietly(source, model), CHIEF), usual(name, members=CHIEF))
        return
    for source in sources:
        with pytest.raises((TypeError, ValueError), match="memory"):
            quietly(source, model)


@each_model
def test_a_sparse_matrix_gives_the_dense_fit(name):
    model, rows = MODELS[name], ROWS.each(lambda X: X * (abs(X) > 0.4), ["X"])
    if np.ndim(design := model.given(rows)[argument := design_of(model)]) != 2:
        return
    changes = {argument: sparse.csr_array(design)}
    if "sparse" in model.lacks:
        with pytest.raises((TypeError, ValueError), match=None if name in DROP_INS else "sparse"):
            fit(name, rows, **changes)
    else:
        assert_agree(numbers(fit(name, rows, **changes)), numbers(fit(name, rows)))


@each_model
def test_a_call_changes_no_input_and_later_changes_spoil_no_result(name):
    given = MODELS[name].given(ROWS)
    arrays = converted(given, np.copy)
    expected = numbers(fit(name, ROWS, **arrays))
    assert all(np.array_equal(values, given[key], True) for key, values in arrays.items())
    for key in in_turn(name, arrays, len(arrays) or 1):
        result = fit(name, ROWS, **{key: arrays[key]})
        numbers(result, ["resid"])  # One look at the rows must not vouch for them for ever.
        arrays[key][...] = np.flip(arrays[key]) + (arrays[key].dtype.kind == "f")
        found = numbers(result)  # Members that need the rows may now refuse.
        assert_agree(found, {member: expected[member] for member in found}, 0, key)


@pytest.mark.parametrize("name", [n for n in MODELS if n not in DROP_INS and n[0].islower()])
def test_indexes_that_disagree_raise(name):
    def labelled(values, index):
        return (pd.Series if values.ndim == 1 else pd.DataFrame)(values, index)

    arrays = converted(MODELS[name].given(ROWS), np.asarray)
    tall = [key for key, values in arrays.items() if len(values) == N and key != "error_cov"]
    for other in tall[1:]:
        indexes = {tall[0]: ROWS.row + 5, other: ROWS.row[::-1] + 5}
        with pytest.raises(ValueError, match="indexes|labels of the rows"):
            fit(name, ROWS, **{key: labelled(arrays[key], own) for key, own in indexes.items()})

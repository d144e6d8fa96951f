"""Saving is atomic, and a file that is damaged, edited or forged is refused and runs nothing."""

import io
import json
import os
import zipfile
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastreg as fr
from fastreg.saving import archive

from ..helpers.calls import TABLE, X, decay, t, y
from ..helpers.saving import reloaded, to_bytes
from . import fixtures


def stored(name):
    return (fixtures.FOLDER / f"{name}.fit").read_bytes()


def opened(data):
    """Return a file's description and its arrays."""
    with np.load(io.BytesIO(data)) as parts:
        arrays = {f"{name}.npy": parts[name] for name in parts if name != "fit.json"}
        return json.loads(parts["fit.json"])["fit"], arrays


def forged(description, arrays):
    """Return a file with a valid checksum, as anyone can make."""
    file = io.BytesIO()
    archive.write(file, description, arrays)
    return file


def zipped(parts, method=zipfile.ZIP_STORED, seal=False):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as made:
        made.comment = bytes(64 * seal)
        for name, data in parts.items():
            made.writestr(name, data)
    if seal:
        file.write(archive.seal_of(file, made))
    return file


def parts_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as made:
        return {name: made.read(name) for name in made.namelist()}


def load(file, **functions):
    return fr.load(
        io.BytesIO(file if isinstance(file, bytes) else file.getvalue()), functions=functions
    )


def test_paths_links_and_permissions(tmp_path):
    path, link = tmp_path / "model", tmp_path / "link"
    fr.ols(X, y).save(path)
    path.chmod(0o600)
    link.symlink_to(path)
    fr.ols(t, y).save(str(link))
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert len(fr.load(path).coef) == 2
    with open(path, "rb") as file:
        assert len(fr.load(file).coef) == 2
    assert sorted(os.listdir(tmp_path)) == ["link", "model"]


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch, failure):
    def fail(*_):
        raise failure

    fr.ols(X, y).save(path := tmp_path / "model")
    before = path.read_bytes()
    monkeypatch.setattr(archive, "seal_of", fail)
    with pytest.raises(type(failure)):
        fr.ols(t, y).save(path)
    assert path.read_bytes() == before and os.listdir(tmp_path) == ["model"]


def test_bad_arguments(tmp_path):
    fit = fr.ols(X, y)
    for action in fit.save, fr.load:
        for path in None, 3, b"bytes", io.StringIO():
            with pytest.raises(TypeError, match="path must be a path or a file opened in binary"):
                action(path)
        with pytest.raises(FileNotFoundError, match="absent.model"):
            action(tmp_path / "absent" / "model")
    with pytest.raises(TypeError, match="functions must be a dict"):
        fr.load(tmp_path, functions=[decay])


def test_what_the_format_cannot_hold_is_refused():
    class Level(str):
        pass

    with pytest.raises(TypeError, match="cannot save levels: .* no record for a Level"):
        to_bytes(fr.ols("y ~ g", TABLE.assign(g=pd.Series(map(Level, TABLE.g), dtype=object))))
    fit = fr.ols(X, y)
    vars(fit)["_new_field"] = 1
    with pytest.raises(TypeError, match="_new_field is not declared"):
        to_bytes(fit)


@settings(max_examples=200)
@given(st.data())
def test_any_changed_byte_or_cut_is_noticed(data):
    whole = bytearray(stored(data.draw(st.sampled_from(fixtures.NAMES))))
    at = data.draw(st.integers(0, len(whole) - 1))
    if data.draw(st.booleans()):
        whole[at] ^= data.draw(st.integers(1, 255))
    else:
        del whole[at : at + data.draw(st.integers(1, len(whole)))]
    with pytest.raises(ValueError, match="cannot load"):
        load(bytes(whole))


def test_damage_early_in_a_large_file_is_noticed():
    whole = bytearray(to_bytes(fr.batch.ols(t, y * np.ones((40_000, 1)))))
    whole[100_000] ^= 1
    with pytest.raises(ValueError, match="damaged"):
        load(bytes(whole))


def test_edits_later_formats_and_other_files():
    parts = parts_of(stored("formula"))
    text = parts["fit.json"]
    later = parts | {"fit.json": text.replace(b'"format":1', b'"format":2')}
    for file, cause in [
        (zipped(parts | {"fit.json": text.replace(b"Intercept", b"Constant")}), "edited"),
        (zipped(later), "format version 2, from a later release"),
        (zipped(later, zipfile.ZIP_DEFLATED), "format version 2"),
        (zipped(parts | {"fit.json": text.replace(b'"ols"', b'"gam"')}, seal=True), "'gam' record"),
        (zipped({"other": b""}), "not a saved fit"),
        (b"", "not a saved fit"),
        (forged([1, 2], {}), "holds no fit"),
    ]:
        with pytest.raises(ValueError, match=cause):
            load(file)


def test_claims_of_size_and_depth():
    parts = parts_of(stored("formula"))
    name = next(name for name in parts if "coef" in name)

    def with_header(**header):
        part = io.BytesIO()
        np.lib.format.write_array_header_2_0(
            part, {"descr": "<f8", "fortran_order": False} | header
        )
        return zipped(parts | {name: part.getvalue()}, seal=True)

    def span(kind, stop):
        return {"type": kind, "start": 0, "stop": stop, "step": 1}

    def nested(depth):
        text = '{"format":1,"fit":' + "[" * depth + "]" * depth + "}"
        return zipped({"fit.json": text}, seal=True)

    for file, cause in [
        (with_header(shape=(10**12,)), "claims the shape"),
        (with_header(shape=(10**12, 0)), "over the limit"),
        (with_header(shape=(0,), descr="|O"), "pickle"),
        (zipped({"fit.json": b" " * 10**7}, zipfile.ZIP_DEFLATED, True), "compressed"),
        (nested(70), "limit of 64"),
        (nested(100_000), "nested too deeply"),
        (forged({"type": "list", "items": span("range index", 10**12)}, {}), "over the limit"),
        (forged([{"type": "set", "items": span("range", 10**5)}] * 999, {}), "over the limit"),
        (forged([{"type": "array", "part": "a"}] * 999, {"a": np.zeros(10**5, bool)}), "limit"),
        (forged({"type": "dtype", "name": "S2000000000"}, {}), "limit"),
    ]:
        with pytest.raises(ValueError, match=cause):
            load(file)


def with_term(code, names=()):
    """Return a file whose one term has this code, and whose formula knows these `names`."""
    description, arrays = opened(to_bytes(fr.ols("y ~ np.log(t)", TABLE)))
    description["formula"]["parsed"]["factors"][0]["code"] = [code, []]
    description["formula"]["state"]["names"] += names
    return forged(description, arrays)


@pytest.mark.parametrize(
    "code",
    [
        "open('ran', 'w')",
        'eval(\'open("ran", "w")\')',
        "np.save('ran', t)",
        "t.to_csv('ran')",
        "t.values.tofile('ran')",
        "t.apply('to_csv', args=('ran',))",
        "t.transform('to_' + 'csv', 0, 'ran')",
        "(lambda f: t.apply(f, args=('ran',)))('to_csv')",
        "t.__class__",
        "[0 for open in open('ran', 'w')]",
        "(lambda: [lambda _getattr: 0, _getattr(t, 'to_csv')('ran')])()",
        "(_v0 := t)",
    ],
)
def test_a_forged_term_runs_nothing(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    builtin = [[name, "function", "built in"] for name in ("open", "eval")]
    listed = [["open", "function", {"type": "listed function", "name": "builtins.open"}]]
    for names in [], builtin, listed:
        with pytest.raises((ValueError, KeyError)):
            load(with_term(code, names), f=abs).predict(TABLE)
    assert not os.listdir()


def test_a_forged_curve_formula_is_refused():
    description, arrays = opened(to_bytes(fr.nls("y ~ c * t", TABLE, {"c": 1})))
    description["response"]["text"] = "y.tofile('ran')"
    with pytest.raises(ValueError, match="needs 'y.tofile'"):
        load(forged(description, arrays))


def test_a_file_cannot_replace_a_given_function_by_a_methods_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = with_term("t.apply(f, args=('ran',))", [["f", "value", ["to_csv"]]])
    load(file, f=lambda value, _: value).predict(TABLE)
    assert not os.listdir()


@pytest.mark.parametrize(
    ("operations", "cause"),
    [
        ([["input", 0], ["move", 0]], "operation 'move', perhaps from a later release"),
        ([["input", 0], ["add", 0]], "operations do not agree"),
        ([["input", 0], ["exp", 1]], "operations do not agree"),
        ([["input", 1]], "operations do not agree"),
        (
            [["parameter", j] for j in range(5000)] + [["add", j, 4999 + j] for j in range(5000)],
            "derivatives, over a saved fit's limit",
        ),
    ],
)
def test_a_forged_tape_is_refused(operations, cause):
    description, arrays = opened(stored("nls"))
    parameters = 2 if len(operations) < 9 else 5000
    description["curve"]["trace"] |= {
        "operations": operations,
        "result": len(operations) - 1,
        "parameters": parameters,
    }
    with pytest.raises(ValueError, match=cause):
        load(forged(description, arrays))


@pytest.mark.parametrize("name", ["batch.scan", "labelled"])
def test_a_status_is_known_by_its_word(name):
    description, arrays = opened(stored(name))
    words, codes = description["status"]
    words["keys"] = [code + 20 for code in words["keys"]]
    with pytest.raises(ValueError, match="unknown status"):
        load(forged(description, arrays))
    arrays["codes"], codes["part"] = arrays[codes["part"]] + 20, "codes"
    assert load(forged(description, arrays)).status.tolist() == load(stored(name)).status.tolist()


def test_an_honest_term_with_a_side_effect_is_not_run_again(tmp_path):
    path = str(tmp_path / "ran")
    fit = fr.ols("y ~ I(t + (open(path, 'w').close() is None))", TABLE)
    os.remove(path)
    with pytest.raises(ValueError, match="needs"):
        reloaded(fit)
    assert not os.path.exists(path)


def places(node):
    """Yield each container in a description, with each of its keys."""
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


JUNK = [None, True, -1, 0, 1, 3, 10**6, 2.5, "", "x", [], [0], {"type": "float", "value": "nan"}]
SPOILS = [
    lambda a: a[:-1],
    lambda a: a[..., :1],
    lambda a: np.concatenate([a, a]),
    lambda a: a[None],
    lambda a: a.T,
    lambda a: a.astype(np.int8),
    lambda a: np.full_like(a, 99),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", fixtures.NAMES)
def test_forged_records_never_crash(name):
    """Loading answers or raises ValueError, and what loads reads nothing out of bounds."""
    data, arguments = stored(name), fixtures.opened(name)[1]
    random = np.random.default_rng(list(name.encode()))
    for _ in range(int(os.environ.get("FASTREG_FORGERIES", 8))):
        description, arrays = opened(data)
        every = list(places(description))
        (node, key), (other, its_key) = (every[i] for i in random.integers(len(every), size=2))
        part = list(arrays)[random.integers(len(arrays))]
        match random.integers(4):
            case 0:
                node[key] = JUNK[random.integers(len(JUNK))]
            case 1:
                node[key] = json.loads(json.dumps(other[its_key]))
            case 2:
                del node[key]
            case 3:
                with suppress(IndexError, TypeError, ValueError):
                    arrays[part] = SPOILS[random.integers(len(SPOILS))](arrays[part]).copy()
        try:
            fit = load(forged(description, arrays), **fixtures.FUNCTIONS)
        except ValueError:
            continue
        for options in {}, {"interval": "confidence"}:
            with suppress(Exception):
                fixtures.predict(fit, arguments, **options)

"""The types of columns that are read as they lie."""

import pytest

from fastreg.data import frames


def test_arrow_type_ids_are_those_of_numpy_numbers():
    pa = pytest.importorskip("pyarrow")
    floats = {pa.float32().id, pa.float64().id}
    whole = {pa.from_numpy_dtype(f"{kind}{size}").id for kind in "iu" for size in (1, 2, 4, 8)}
    assert {kind for kind in frames.NATIVE_FLOATS if isinstance(kind, int)} == floats
    assert {kind for kind in frames.NATIVE_NUMBERS if isinstance(kind, int)} == floats | whole

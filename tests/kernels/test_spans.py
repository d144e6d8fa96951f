"""What the bounds-checking build catches in a kernel's arguments."""

import numpy as np
import pytest

from fastreg_kernels.engine.vectors import all_finite
from fastreg_kernels.jit.target import BOUNDS_CHECK


@pytest.mark.kernels
@pytest.mark.skipif(not BOUNDS_CHECK, reason="needs NUMBA_BOUNDSCHECK=1")
@pytest.mark.parametrize("dtype", ["i4", "f4", ">f8"])
def test_a_span_refuses_another_dtype(dtype):
    assert all_finite(4, np.ones(16))
    with pytest.raises(TypeError, match="an array of float64"):
        all_finite(4, np.ones(16, dtype))

"""The short way to a small meat's triangle gives what the general way does."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastreg.solvers.qr import copy_of_factor, triangular_factor


@pytest.mark.parametrize("rows", [34, 100, 511, 512])
@pytest.mark.parametrize("columns", [1, 3, 8, 32, 33])
def test_a_copy_of_the_factor_has_the_same_bits(rows, columns, rng):
    wide = rng.normal(size=(rows, 2 * columns))
    for matrix in wide[:, ::2], wide[:, :columns].copy("F"), np.full((rows, columns), np.nan):
        assert_array_equal(copy_of_factor(matrix), triangular_factor(matrix))

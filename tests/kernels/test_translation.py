"""Compiled functions compute what Python does."""

import itertools
import math

import numpy as np
import pytest

from fastreg_kernels.jit import Floats, kernel, routine, traced
from fastreg_kernels.jit.target import WIDTH


def arithmetic(x: float, y: float, i: int, out: Floats) -> None:
    out[0], out[1], out[2] = min(x, y), max(x, y, i), min(i, 2)
    out[3], out[4], out[5] = int(i / 2), int(x < y), math.hypot(x, y)
    out[6], out[7], out[8] = x**2, i**3, i // 2 + i % 3
    out[9] = math.frexp(i / 8)[1] + (x, i)[-1]


def control(count: int) -> float:
    """Variables change type, trade places and are set on some paths only."""
    a, b, total = 1, 2, 0
    for i in range(count, 0, -2):
        a, b = b, a
        if i == 3:
            continue
        if i % 2:
            odd = i / 2
        while total < i:
            total += 1.5
            if total > 6:
                break
        if i % 2:
            total += a * odd
    return total + 10 * b


def test_numbers_and_built_in_functions():
    compiled, values = kernel(arithmetic), [-1.5, 0.0, 2.0, math.inf, math.nan]
    for arguments in itertools.product(values, values, [-7, 0, 5]):
        found, expected = np.empty((2, 10))
        compiled(*arguments, found), arithmetic(*arguments, expected)
        np.testing.assert_array_equal(found, expected)


def test_loops_and_branches():
    assert list(map(kernel(control), range(12))) == list(map(control, range(12)))


@routine
def _count(step: int) -> int:
    total = 0
    for _ in range(0, 10, step):
        total += 1
    return total


@kernel
def count(step: int) -> int:
    return _count(step)


def test_errors_reach_python():
    assert count(3) == 4
    with pytest.raises(ValueError, match="must not be zero"):
        count(0)
    with pytest.raises(TypeError, match="takes 1 argument"):
        count(1, 2)
    with pytest.raises(TypeError):
        count(None)


@kernel
@traced
def copy_first(source: Floats, target: Floats, count: int) -> None:
    target.store(0, source.load(0), count)


@pytest.mark.kernels
@pytest.mark.parametrize("count", [0, 1, WIDTH - 1, WIDTH, WIDTH + 3])
def test_a_partial_store_leaves_the_rest(count):
    target = np.zeros(2 * WIDTH)
    copy_first(np.ones(WIDTH), target, count)
    assert target.tolist() == [float(i < min(count, WIDTH)) for i in range(2 * WIDTH)]

"""A bound kernel gets the very arrays that it was given."""

from typing import NamedTuple

import numpy as np
import pytest

from langevinfit.numerics.calls import Call, invoke, opened
from langevinfit.numerics.compiling import inner


class Named(NamedTuple):
    mask: np.ndarray
    factor: int


@inner
def add_rows(bound, start, stop):
    (x, total), (mask, factor), negated = opened(bound)
    for row in range(start, stop):
        for j in range(x.shape[2]):
            total[j] += mask[row] * factor * (1 - 2 * negated) * x[row, 1, j]
    return stop - start


@inner
def in_halves(bound, start, stop):
    (call,), middle = opened(bound), (start + stop) // 2
    return invoke(call, start, middle) + 100 * invoke(call, middle, stop)


def test_a_call_within_a_call_works_on_the_arrays_in_place(rng):
    x, total, mask = rng.normal(size=(9, 2, 3)), np.zeros(3), rng.random(9) < 0.6
    call = Call(in_halves, Call(add_rows, (x, total), Named(mask, 3), True))
    assert call(2, 9) == 403
    np.testing.assert_allclose(total, -3 * mask[2:] @ x[2:, 1])


def test_an_array_with_strides_is_refused():
    with pytest.raises(AssertionError):
        Call(add_rows, np.zeros((4, 4))[:, ::2])

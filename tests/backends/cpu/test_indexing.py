"""Native gather and scatter-add against NumPy's, bit for bit, on every instruction set."""

import numpy as np
import pytest

from fandhe.backends.cpu import kernels
from fandhe.core.ownership import overwrite
from fandhe.primitives.indexing import gather_p, scatter_p

# The shape of the array, and those of its indices.
CASES = [
    ((7,), [(1000,)]),
    ((50, 67), [(30, 100)]),
    ((50, 3), [(9000,)]),
    ((50, 600), [(900,)]),
    ((300, 200), [(300, 1, 1), (300, 9, 11)]),
    ((40, 30), [(70, 300), (1, 300)]),
    ((40, 30), [(5000, 2), (5000, 1)]),
    ((5, 6, 7, 2, 10), [(9, 1, 4), (1, 20, 4), (9, 20, 1)]),
    ((4, 5), [()]),
    ((4, 5), [(0, 30)]),
    ((4, 0), [(3,)]),
]


def operands(rng, dtype, shape, index_shapes):
    x = rng.standard_normal(shape).astype(dtype)
    indices = tuple(rng.integers(-n, n, each) for n, each in zip(shape, index_shapes, strict=False))
    return x, rng.standard_normal(x[indices].shape).astype(dtype), indices


def added(x, part, indices):
    total = x.copy()
    np.add.at(total, indices, part)
    return total


@pytest.mark.parametrize("threads", [1, 3])
def test_kernels_match_numpy(dtype, rng, set_threads, threads):
    set_threads(threads)
    for case in CASES:
        x, part, indices = operands(rng, dtype, *case)
        np.testing.assert_array_equal(kernels.gather(x, indices), x[indices], strict=True)
        expected = added(x, part, indices)
        kernels.scatter_add(x, part, indices)
        np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("case", CASES)
def test_primitives_take_any_layout_and_leave_their_operands(rng, case, order):
    x, part, indices = operands(rng, np.float32, *case)
    x, part, before = np.asarray(x, order=order), np.asarray(part, order=order), x.copy()
    indices = tuple(np.flip(index) for index in indices)
    np.testing.assert_array_equal(gather_p(x, *indices), x[indices])
    np.testing.assert_array_equal(
        scatter_p(x, part, *indices, add=True, unique=False), added(x, part, indices)
    )
    np.testing.assert_array_equal(x, before)


@pytest.mark.parametrize("order", "CF")
def test_scatter_updates_a_buffer_that_was_given_up_in_place(rng, order):
    class Holder:
        value = None

    x, part, indices = operands(rng, np.float64, *CASES[1])
    holder = Holder()
    holder.value = x.copy(order)
    out = overwrite(holder, "value", lambda value: scatter_p(value, part, *indices, add=True, unique=False))
    assert out is holder.value
    np.testing.assert_array_equal(out, added(x, part, indices))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("bad", [300, -301, 2**63 - 1, -(2**63)])
def test_an_index_out_of_range_is_refused(rng, axis, bad):
    x, part, indices = operands(rng, np.float32, (300, 300), [(300, 1), (300, 99)])
    indices[axis].flat[-1] = bad
    with pytest.raises(IndexError, match="gather: an index is out of bounds"):
        kernels.gather(x, indices)
    with pytest.raises(IndexError, match="scatter_add: an index is out of bounds"):
        kernels.scatter_add(x, part, indices)


def test_arrays_that_the_library_would_misread_are_refused():
    x, index = np.zeros((3, 4)), np.zeros(2, np.int64)
    for array, indices in [(x.T, [index]), (x.astype(int), [index]), (x, [index] * 3), (x, [index * 1.0])]:
        with pytest.raises(ValueError, match="gather: expected"):
            kernels.gather(array, indices)
    for array, part in [(x, np.zeros((2, 4), np.float32)), (np.broadcast_to(x, x.shape), x[:2])]:
        with pytest.raises(ValueError, match="scatter_add: expected"):
            kernels.scatter_add(array, part, [index])

"""Arrays that are huge, or too huge."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fandhe as fd
import fandhe.numpy as xp
from fandhe.core.errors import ShapeError

ONE = np.ones(1)
PAST = 2**31 + 5


@pytest.mark.parametrize("wrap", [lambda f: f, fd.jit], ids=["op by op", "compiled"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: xp.broadcast_to(x, (2**50,)) + 1,
        lambda x: xp.cumsum(xp.broadcast_to(x, (2**50,)))[-1],
        lambda x: xp.broadcast_to(x, (2**25, 1)) @ xp.broadcast_to(x, (1, 2**25)),
    ],
    ids=["result", "temporary", "product"],
)
def test_a_failed_allocation_is_a_memory_error(wrap, function):
    function = wrap(function)
    for _ in range(2):
        with pytest.raises(MemoryError):
            function(xp.asarray(ONE))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: xp.sum(xp.cumsum(xp.broadcast_to(x, (2**32, 2**32)), axis=0)),
        lambda x: xp.sum(xp.sin(xp.broadcast_to(x, (2**32, 2**32)))),
        lambda x: xp.tile(x, (2**61,)),
        lambda x: fd.nn.conv2d(xp.reshape(x, (1, 1, 1, 1)), np.ones((1, 1, 1, 1)), padding=2**31),
    ],
)
def test_a_size_that_overflows_is_refused(function):
    with pytest.raises(ValueError, match=r"too (big|large)"):
        function(xp.asarray(ONE))
    with pytest.raises(ShapeError, match="overflows 64 bits"):
        fd.jit(function)(ONE)


def test_a_count_of_steps_that_overflows_is_refused():
    with pytest.raises(ShapeError, match="overflows 64 bits"):
        fd.jit(lambda x: fd.scan(lambda c, _: (c + 1, None), x, length=2**64)[0])(ONE)


def test_compiled_code_reaches_past_2_to_the_31():
    def function(x, i):
        rows = xp.reshape(x, (-1, 2**16))
        return (
            x[i],
            x[::-1][2**16 - 6],
            rows[i // 2**16, i % 2**16],
            xp.sum(rows[:, 5]),
            xp.max(x),
            (x + 1).at[i].add(2),
        )

    x = np.zeros(2**31 + 2**16, np.uint8)  # Pages that are never written take no memory.
    x[PAST] = 7
    *reads, written = fd.jit(function)(x, PAST)
    assert reads == [7] * 5
    assert_array_equal(written[[5, PAST - 1, PAST, -1]], [1, 1, 10, 1])


def test_native_kernels_reach_past_2_to_the_31():
    table = np.zeros((2**15 + 1, 2**16), np.float32)
    table[-1] = np.arange(2**16)
    rows = np.array([0, 2**15] * 8)
    assert_array_equal(fd.vmap(lambda i, t: t[i], (0, None))(rows, table), table[rows])
    ends = table[:: 2**10]
    product = fd.vmap(lambda row, w: row @ w, (0, None))(ends, np.eye(2**16, 32, dtype=np.float32))
    assert_array_equal(product, ends[:, :32])

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe import lax
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError

X = np.arange(24.0).reshape(4, 6)
# A start, and where a slice of 2 along an axis of 6 then begins.
STARTS = {0: 0, 3: 3, 5: 4, 99: 4, -1: 4, -4: 2, -99: 0}


def read_and_write(x, i):
    new = xp.full((1, 2), -1.0)
    return lax.dynamic_slice(x, (1, i), (3, 2)), lax.dynamic_update_slice(x, new, (-1, i))


def test_a_start_wraps_and_is_then_clamped():
    compiled = fd.jit(read_and_write)
    batches = fd.vmap(read_and_write, (None, 0))(X, np.array(list(STARTS), np.int32))
    for (start, first), *batched in zip(STARTS.items(), *batches, strict=True):
        want = X.copy()
        want[3, first : first + 2] = -1
        for part, whole in (read_and_write(X, start), compiled(X, start), batched):
            np.testing.assert_array_equal(part, X[1:, first : first + 2])
            np.testing.assert_array_equal(whole, want)


def test_a_loop_of_updates_has_no_check_and_no_copy():
    def fill(cache, rows, first):
        def step(i, cache):
            return lax.dynamic_update_index_in_dim(cache, rows[i], first + i, axis=1)

        return fd.fori_loop(0, len(rows), step, cache)

    arguments = np.zeros((64, 500, 64)), np.ones((3, 64, 64)), 7
    tape, program = str(fd.make_tape(fill)(*arguments)), fd.jit(fill).lower(*arguments).program
    assert "check_range" not in tape
    assert program.arena_bytes < 64 * 64 * 8 * 2


def test_derivatives_go_to_the_clamped_block():
    def f(x, new):
        return xp.sum(lax.dynamic_update_slice_in_dim(x, new, 9, 0) * np.arange(1.0, 5))

    assert [g.tolist() for g in fd.grad(f, (0, 1))(np.zeros(4), np.zeros(2))] == [[1, 2, 0, 0], [3, 4]]


def test_static_slices():
    np.testing.assert_array_equal(lax.slice(X, (1, 0), (3, 6), (1, 2)), X[1:3, ::2])
    np.testing.assert_array_equal(lax.slice_in_dim(X, -3, None, axis=-1), X[:, -3:])
    np.testing.assert_array_equal(lax.index_in_dim(X, -1, keepdims=False), X[-1])
    np.testing.assert_array_equal(lax.dynamic_index_in_dim(X, 9, -1, keepdims=False), X[:, -1])


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (ShapeError, lambda: lax.dynamic_slice(X, (0,), (1, 1))),
        (ShapeError, lambda: lax.dynamic_slice(X, (0, 0), (5, 1))),
        (ShapeError, lambda: lax.dynamic_update_slice(X, X[0], (0, 0))),
        (DTypeError, lambda: lax.dynamic_slice_in_dim(X, 1.0, 1)),
        (ArgumentError, lambda: lax.dynamic_slice_in_dim(X, -1, 1, allow_negative_indices=False)),
        (ShapeError, lambda: lax.slice_in_dim(X, 0, 5)),
        (IndexError, lambda: lax.index_in_dim(X, 4)),
    ],
)
def test_bad_arguments(error, call):
    with pytest.raises(error, match=r"^\w*(slice|index)\w*: "):
        call()

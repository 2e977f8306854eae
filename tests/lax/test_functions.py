import itertools

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe import lax
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError

RNG = np.random.default_rng(0)
X = RNG.normal(size=(5, 3))


def test_integers_divide_as_in_c():
    for a, b in itertools.product((-128, -7, 0, 6), (-2, 1, 3)):
        quotient = int(a / b)
        assert (lax.div(np.int8(a), b), lax.rem(np.int8(a), b)) == (quotient, a - quotient * b)
    assert lax.shift_right_logical(np.int8(-1), 4) == 15
    assert lax.shift_right_arithmetic(np.uint8(128), 4) == 248
    assert [lax.clz(np.int32(n)) for n in (0, 5, -1)] == [32, 29, 0]


def test_results_of_python_scalars_are_weak():
    scale = lax.select(True, lax.rsqrt(4.0), lax.max(1, 2))
    assert (scale * xp.ones(2, xp.float32)).dtype == np.float32


def test_carries_and_branches_join_32_and_64_bits():
    def step(carry, row):
        token, total, _ = carry
        return (xp.argmax(row), total + row, lax.top_k(row, 1)[1]), token

    start = np.int32(9), np.zeros(3, np.float32), np.zeros(1, np.int64)
    carry, tokens = lax.scan(step, start, X)
    assert ([x.dtype for x in carry], tokens.tolist()) == (["i8", "f8", "i8"], [9, *X.argmax(1)[:-1]])
    np.testing.assert_allclose(carry[1], X.sum(0))
    chosen = fd.vmap(lambda x: lax.cond(x > 0, lambda: x, lambda: xp.float32(0)))(X[:, 0])
    np.testing.assert_array_equal(chosen, X[:, 0].clip(0), strict=True)
    assert lax.while_loop(lambda n: n < 5, lambda n: n + np.int64(2), np.int32(0)) == 6
    with pytest.raises(DTypeError, match="goes into the body as int32"):
        lax.fori_loop(0, 2, lambda _, n: n / 2, np.int32(1))


@pytest.mark.parametrize("length", [0, 1, 2, 3, 8, 13])
def test_associative_scan_keeps_the_order(length):
    matrices = RNG.normal(size=(length, 2, 2))
    for step in (1, -1):
        found = lax.associative_scan(lambda a, b: {"m": a["m"] @ b["m"]}, {"m": matrices}, reverse=step < 0)
        want = np.reshape(list(itertools.accumulate(matrices[::step], np.matmul)), matrices.shape)
        np.testing.assert_allclose(found["m"], want[::step])


@pytest.mark.parametrize("batch_size", [None, 0, 2, 5, 9])
def test_map(batch_size):
    sums, rows = lax.map(lambda pair: (pair[0] @ pair[1], pair[0]), (X, 2 * X), batch_size=batch_size)
    np.testing.assert_allclose(sums, 2 * (X**2).sum(1))
    np.testing.assert_array_equal(rows, X)


def test_products():
    a, b = RNG.normal(size=(2, 3, 4)), RNG.normal(size=(4, 5, 2))
    found = lax.dot_general(a, b, (((2,), (0,)), ((0,), (2,))), lax.Precision("highest"))
    np.testing.assert_allclose(found, np.einsum("bik,kjb->bij", a, b))
    v = np.full(3, 100, np.int8)
    for product in (lax.dot, xp.dot, xp.matmul, xp.inner, xp.vdot, xp.vecdot, xp.correlate):
        total = product(v, v, precision="highest", preferred_element_type=np.int32)
        assert (total.item(), total.dtype) == (30_000, np.int32)


def test_reduce_joins_in_order():
    def digits(a, b):
        return a[0] * b[1] + b[0], a[1] * b[1]

    assert lax.reduce((np.arange(1, 8), np.full(7, 10)), (0, 1), digits, (0,))[0] == 1234567


def test_collectives_pass_through_other_transforms():
    def normalized(x):
        centred = x - fd.jit(lambda x: lax.pmean(x, "batch"))(x)
        return fd.vmap(lambda y: y / lax.pmax(abs(y), "batch"))(centred)

    def whole(x):
        centred = x - x.mean(0)
        return centred / abs(centred).max(0)

    np.testing.assert_allclose(fd.vmap(normalized, axis_name="batch")(X), whole(X))
    # Each example's gradient is that of the sum of all their losses.
    slopes = fd.vmap(fd.grad(lambda x: lax.axis_index("i") * lax.psum(x, "i") ** 2), axis_name="i")(X[:, 0])
    np.testing.assert_allclose(slopes, np.full(5, 20 * X[:, 0].sum()))


def test_a_collective_needs_every_example():
    def branch(x):
        return lax.cond(x > 0, lambda: lax.psum(x, "i"), lambda: x)

    def loop(x):
        return lax.fori_loop(0, x, lambda _, y: lax.psum(y, "i"), x)

    for f in (branch, loop):
        with pytest.raises(UnsupportedError, match="needs every example"):
            fd.vmap(f, axis_name="i")(np.arange(3))


@pytest.mark.parametrize(
    ("error", "name", "args"),
    [
        (ArgumentError, "psum", (X, "i")),
        (ShapeError, "select", (X > 0, X, 0.0)),
        (DTypeError, "select_n", (X, X, X)),
        (DTypeError, "integer_pow", (X, 0.5)),
        (DTypeError, "clz", (X,)),
        (ShapeError, "dot", (X, X)),
        (ArgumentError, "dot_general", (X, X, ((0,), (0,)))),
        (ShapeError, "broadcast_in_dim", (X, (3, 5), (0, 1))),
        (ShapeError, "associative_scan", (lax.add, (X, X.T))),
        (ShapeError, "associative_scan", (lambda a, b: (a + b).sum(), X)),
        (ShapeError, "map", (abs, (X, X.T))),
        (ArgumentError, "top_k", (X, 4)),
        (ArgumentError, "sort", ((X, X), 0, True, 3)),
    ],
)
def test_bad_arguments(error, name, args):
    with pytest.raises(error, match=f"^{name}: "):
        getattr(lax, name)(*args)

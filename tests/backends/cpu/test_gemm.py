"""The native matrix product, on every instruction set that the machine can run."""

import itertools
import mmap

import cffi
import numpy as np
import pytest

from fandhe.backends.cpu import library
from fandhe.backends.cpu.kernels import matmul

# (m, k, n), chosen to reach every method, several slabs and slices, and the pool.
SHAPES = [
    (1, 1, 1),
    (3, 3, 3),
    (64, 256, 10),
    (67, 10, 259),
    (101, 530, 270),
    (2100, 19, 5),
    (2100, 40, 1),
    (1100, 130, 3),
    (1, 300, 2100),
    (1, 21, 9001),
    (9001, 21, 1),
    (3, 130, 1100),
    (8, 200, 37),
    (1, 70001, 1),
    (2, 9000, 2),
    (13, 5000, 21),
    (1400, 4200, 3),
]


def integers(rng, dtype, *shape):
    """Small whole numbers, whose products sum exactly in any order."""
    return rng.integers(-4, 5, shape, dtype=np.int8).astype(dtype)


def uniform(rng, dtype, *shape):
    return rng.random(shape, dtype) - 0.5


def transposed(x):
    return x.mT.copy().mT


def reversed_(x):
    return x[..., ::-1, ::-1].copy()[..., ::-1, ::-1]


def spaced(x):
    wide = np.full((*x.shape, 2), np.nan, x.dtype)
    wide[..., 0] = x
    return wide[..., 0]


def layouts(a, b):
    yield from itertools.product([a, transposed(a)], [b, transposed(b)])
    if a.size < 1e6:
        yield from [(reversed_(a), b), (a, reversed_(b)), (spaced(a), spaced(b)), (a, spaced(b))]


def assert_same(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if not np.array_equal(actual, expected):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(("m", "k", "n"), SHAPES)
def test_every_layout_with_bias_and_relu(rng, dtype, m, k, n):
    a, b, bias = integers(rng, dtype, m, k), integers(rng, dtype, k, n), integers(rng, dtype, n)
    expected = a @ b
    for x, y in layouts(a, b):
        assert_same(matmul(x, y), expected)
        assert_same(matmul(x, y, bias=bias, relu=True, zero_wins=True), np.maximum(expected + bias, 0))


def test_every_tile_and_tail(rng, dtype):
    for m, n in itertools.product([*range(1, 10), 15, 33, 50], range(1, 70)):
        k = rng.integers(1, 140)
        a, b = integers(rng, dtype, m, k), integers(rng, dtype, k, n)
        for x, y in [(a, b), (transposed(a), b), (a, transposed(b))]:
            assert_same(matmul(x, y), a @ b)


@pytest.mark.parametrize(("m", "k", "n"), [(20, 1100, 70), (50, 3000, 1), (1, 100000, 1)])
def test_rounding_error_is_small(rng, dtype, m, k, n):
    a, b = uniform(rng, dtype, m, k), uniform(rng, dtype, k, n)
    exact = a.astype(np.longdouble) @ b.astype(np.longdouble)
    assert np.all(abs(matmul(a, b) - exact) <= 4 * np.finfo(dtype).eps * (abs(a) @ abs(b)))


@pytest.mark.parametrize(
    ("m", "k", "n"), [(0, 3, 4), (3, 4, 0), (0, 0, 0), (5, 0, 70), (70, 0, 1), (1, 0, 1)]
)
def test_empty_axes(dtype, m, k, n):
    bias = np.arange(n, dtype=dtype)
    for a, b in layouts(np.ones((m, k), dtype), np.ones((k, n), dtype)):
        assert_same(matmul(a, b, bias=bias), np.zeros((m, n), dtype) + bias)
    assert matmul(np.ones((0, m, k), dtype), np.ones((1, k, n), dtype)).shape == (0, m, n)


def test_zero_strides(rng, dtype):
    for left, right in itertools.product([(1, 90), (40, 1), (1, 1)], [(1, 35), (90, 1), (90, 35)]):
        a = np.broadcast_to(integers(rng, dtype, *left), (40, 90))
        b = np.broadcast_to(integers(rng, dtype, *right), (90, 35))
        assert_same(matmul(a, b), a.copy() @ b.copy())


@pytest.mark.parametrize(("m", "k", "n"), [(3, 3, 3), (1, 40, 9), (17, 33, 20), (2, 4100, 3), (40, 20, 1)])
def test_batches_broadcast(rng, dtype, m, k, n):
    for left, right in [
        ((37,), (37,)),
        ((3, 5), (1, 1)),
        ((1, 5), (3, 1)),
        ((3, 1, 2), (3, 4, 1)),
        ((1,), (3,)),
    ]:
        a, b = integers(rng, dtype, *left, m, k), integers(rng, dtype, *right, k, n)
        for x, y in layouts(a, b):
            assert_same(matmul(x, y), a @ b)
        assert_same(matmul(a[::-1], b), a[::-1] @ b)


@pytest.mark.parametrize(
    ("m", "k", "n"), [(5, 4, 3), (20, 530, 70), (70, 100, 2), (2, 100, 70), (9, 9000, 8)]
)
def test_zero_wins(rng, dtype, m, k, n):
    a, b, bias = integers(rng, dtype, m, k), integers(rng, dtype, k, n), integers(rng, dtype, n)
    a[:, 0], b[0, ::2], b[0, 1] = 0, np.nan, np.inf
    b[-1], a[::3, -1], a[1, -1] = 0, -np.inf, np.nan
    a[0, 1], b[1, :3] = np.nan, [0, 1, 0][:n]
    a[-1, 2] = np.inf
    with np.errstate(invalid="ignore"):
        terms = a[:, :, None] * b
        plain = terms.sum(1)
        expected = np.where((a[:, :, None] == 0) | (b == 0), 0, terms).sum(1)
    assert np.isnan(expected).any() and np.isfinite(expected).any()
    for x, y in layouts(a, b):
        assert_same(matmul(x, y, relu=True), np.maximum(plain, 0))
        assert_same(matmul(x, y, zero_wins=True), expected)
        assert_same(matmul(x, y, zero_wins=True, bias=bias, relu=True), np.maximum(expected + bias, 0))


@pytest.mark.parametrize(("m", "k", "n"), SHAPES[2:-1])
def test_bits_do_not_depend_on_threads_or_alignment(rng, dtype, set_threads, m, k, n):
    a, b = uniform(rng, dtype, m, k), uniform(rng, dtype, k, n)

    def shifted(x, offset):
        return np.concatenate([np.zeros(offset, dtype), x.ravel("K")])[offset:].reshape(
            x.shape, order="C" if x.flags.c_contiguous else "F"
        )

    for x, y in itertools.product([a, transposed(a)], [b, transposed(b)]):
        results = set()
        for threads in (1, 2, 3, 8):
            set_threads(threads)
            results.add(matmul(shifted(x, threads), shifted(y, threads)).tobytes())
        assert len(results) == 1


@pytest.mark.parametrize(("m", "k", "n"), [(5, 0, 7), *SHAPES[:-1]])
def test_epilogue_owns_each_finished_element_once(rng, dtype, m, k, n):
    ffi, lib = library.load()
    a, b, bias = integers(rng, dtype, 3, m, k), integers(rng, dtype, k, n), integers(rng, dtype, n)
    c = np.empty((3, m, n), dtype)
    small = np.ones((9, 70), dtype)

    @ffi.callback("fd_epilogue")
    def epilogue(context, batch, row_start, row_end, col_start, col_end):
        matmul(small, small.T)  # must not disturb the packed operands of the outer product
        block = c[batch, row_start:row_end, col_start:col_end]
        block[...] = 2 * block + 1

    runtime = lib.fd_get_runtime()
    for x, y in [(a, b), (transposed(a), transposed(b)), (a, transposed(b))]:
        c[...] = np.nan
        problem = ffi.new("fd_gemm *", {"m": m, "n": n, "k": k, "batch_rank": 1, "epilogue": epilogue})
        problem.a, problem.b, problem.c, problem.bias = (
            ffi.cast("void *", z.ctypes.data) for z in (x, y, c, bias)
        )
        a_batch, problem.a_row, problem.a_col, problem.b_row, problem.b_col = (
            stride // c.itemsize for stride in x.strides + y.strides
        )
        batch = ffi.new("int64_t[]", [3, a_batch, 0])
        problem.batch_shape, problem.a_batch, problem.b_batch = batch, batch + 1, batch + 2
        assert (runtime.gemm_f32 if dtype is np.float32 else runtime.gemm_f64)(problem) == 0
        assert_same(c, 2 * (a @ b + bias) + 1)


def test_nothing_is_read_past_an_operand(rng, dtype):
    ffi = cffi.FFI()
    ffi.cdef("int mprotect(intptr_t address, size_t length, int protection);")
    size = 16 * mmap.PAGESIZE
    arenas = [np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8) for _ in range(3)]
    for arena in arenas:
        assert ffi.dlopen(None).mprotect(arena.ctypes.data + size, mmap.PAGESIZE, 0) == 0

    def before_guard(arena, x):
        view = arena[size - x.nbytes : size].view(dtype).reshape(x.shape)
        view[...] = x
        return view

    for m, k, n in itertools.product([1, 3, 67], [1, 5, 67], [1, 3, 67]):
        a, b, bias = integers(rng, dtype, m, k), integers(rng, dtype, k, n), integers(rng, dtype, n)
        for flip_a, flip_b in itertools.product([False, True], repeat=2):
            x = before_guard(arenas[0], a.T).T if flip_a else before_guard(arenas[0], a)
            y = before_guard(arenas[1], b.T).T if flip_b else before_guard(arenas[1], b)
            assert_same(matmul(x, y, bias=before_guard(arenas[2], bias)), a @ b + bias)


def test_result_is_fresh_and_operands_may_be_read_only():
    a = np.eye(3)
    a.flags.writeable = False
    c = matmul(a, a, bias=a[:, 1])
    assert c.flags.writeable and c.flags.owndata and c.flags.c_contiguous
    assert_same(c, a + a[:, 1])


@pytest.mark.parametrize(
    ("a", "b", "bias", "message"),
    [
        (np.ones((2, 3)), np.ones((4, 2)), None, "inner sizes"),
        (np.ones(3), np.ones(3), None, "ranks"),
        (np.ones((1, 2, 2)), np.ones((2, 2)), None, "ranks"),
        (np.ones((2, 2, 2)), np.ones((3, 2, 2)), None, "broadcast"),
        (np.ones((2, 2)), np.ones((2, 2), np.float32), None, "float32"),
        (np.ones((2, 2), int), np.ones((2, 2), int), None, "float32"),
        (np.ones((2, 2), np.dtype(float).newbyteorder()), np.ones((2, 2)), None, "float32"),
        (np.ones((2, 2)), np.ones((2, 2)), np.ones(3), "bias"),
        (np.ones((2, 2)), np.ones((2, 2)), np.ones(2, np.float32), "bias"),
    ],
)
def test_mismatches_are_refused(a, b, bias, message):
    with pytest.raises(ValueError, match=message):
        matmul(a, b, bias=bias)


def test_other_types_are_refused():
    with pytest.raises(TypeError, match="NumPy arrays"):
        matmul([[1.0]], np.ones((1, 1)))

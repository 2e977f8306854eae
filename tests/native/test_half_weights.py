"""Products that read float16 and bfloat16 weights as they are, against NumPy in float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn
from fandhe.backends.cpu import kernels, library
from fandhe.compiler import ir
from tests.compiler.helpers import normal, program_of, steps

each_half = pytest.mark.parametrize("half", [np.float16, xp.bfloat16], ids=["float16", "bfloat16"])


@pytest.fixture(params=library.variants())
def variant(request):
    library.use_variant(request.param)
    yield
    library.use_variant(library.variants()[0])


@each_half
def test_shapes_and_strides_on_either_side(variant, half):
    rng = np.random.default_rng(0)

    def operand(dtype, *shape):
        x = rng.normal(size=shape).astype(dtype)
        return [x, x.mT.copy().mT, np.repeat(x, 2, -1)[..., ::-1, ::2]][rng.choice(3, p=[0.4, 0.4, 0.2])]

    for _ in range(120):
        m, (k, n) = rng.choice([1, 1, 2, 3, 4, 5, 6, 19, 270]), rng.choice([1, 7, 32, 67, 210], 2)
        x, w = operand(np.float32, 2, m, k), operand(half, rng.integers(1, 3), k, n)
        a, b = (x, w) if rng.random() < 0.5 else (w.mT, x.mT)
        bias = normal(b.shape[-1], dtype=np.float32)
        wanted = np.maximum(a.astype(float) @ b.astype(float) + bias, 0)
        assert_allclose(kernels.matmul(a, b, bias=bias, relu=True), wanted, 1e-5, 1e-4)


@each_half
def test_a_long_sum_is_sliced_with_the_same_bits_on_any_threads(variant, half):
    x, w, threads = normal(3, 260, dtype=np.float32), normal(260, 333).astype(half), library.get_threads()
    x[:, 100], w[100] = 0, np.inf
    for a, b in (x, w), (w.T, x.T), (x, w.T.copy().T):
        bias, found = normal(b.shape[1], dtype=np.float32), []
        try:
            for count in 1, 3, 16:
                library.set_threads(count)
                found.append(kernels.matmul(a, b, zero_wins=True, bias=bias, relu=True))
        finally:
            library.set_threads(threads)
        wanted = np.delete(a, 100, 1).astype(float) @ np.delete(b, 100, 0).astype(float) + bias
        assert_allclose(found[0], np.maximum(wanted, 0), 1e-5, 1e-4)
        assert_array_equal(found[1:], found[:1] * 2)


@each_half
def test_attention_widens_keys_and_values_as_it_reads(variant, half):
    q, k, v = (
        normal(3, 2, 21, dtype=np.float32),
        normal(21, 300).astype(half),
        normal(300, 3, 10).astype(half),
    )
    seen = np.arange(300) < 280
    v[290] = np.nan
    weights = np.exp(q @ k[:, seen].astype(float) / 21**0.5)
    wanted = weights / weights.sum(-1, keepdims=True) @ v[seen].astype(float).swapaxes(0, 1)
    attend = fd.jit(lambda q, k, v, seen: nn.scaled_dot_product_attention(q, k.T, v.swapaxes(0, 1), seen))
    (call,) = steps(attend.lower(q, k, v, seen).program, ir.HostCall)
    assert [spec.dtype for _, spec in call.inputs[1:3]] == [half, half]
    assert_allclose(attend(q, k, v, seen), wanted, 1e-4, 1e-5)


@each_half
def test_every_value_is_widened_exactly(variant, half):
    w = np.arange(1 << 16, dtype=np.uint16).view(half)[None]
    with np.errstate(invalid="ignore"):
        assert_array_equal(kernels.matmul(np.ones((1, 1), np.float32), w), w.astype(np.float32))


@pytest.mark.parametrize("rows", [1, 9])
def test_zero_wins(rows):
    x, w = np.ones((rows, 40), np.float32), np.ones((40, 100), np.float16)
    x[:, 3], w[3], w[4, 70] = 0, np.nan, np.inf
    assert_array_equal(
        kernels.matmul(x, w, zero_wins=True), [np.where(np.arange(100) == 70, np.inf, 39)] * rows
    )


@each_half
def test_weights_are_never_widened_in_memory(half):
    x, w = normal(2, 96, dtype=np.float32), (normal(2, 96, 96) / 10).astype(half)

    def f(x, w):
        def step(h, _):
            return xp.tanh(nn.linear(h, w[0])) + (w[1] @ h.T).T, None

        return fd.scan(step, xp.sin(x @ w[1].T), None, length=3)[0]

    assert all(
        2 in (g.a.buffer.dtype.itemsize, g.b.buffer.dtype.itemsize)
        for g in steps(program_of(f, x, w), ir.Gemm)
    )
    wanted = np.sin(x @ w[1].astype(float).T)
    for _ in range(3):
        wanted = np.tanh(wanted @ w[0].astype(float)) + wanted @ w[1].astype(float).T
    for mode in (f, fd.jit(f)):
        assert_allclose(mode(xp.asarray(x), xp.asarray(w)), wanted, 1e-4, 1e-5)


@each_half
def test_the_result_of_two_halves_is_rounded_once(half):
    x, w = xp.asarray(normal(80).astype(half)), xp.asarray(normal(80, 70).astype(half))
    wanted = (np.asarray(x, float) @ np.asarray(w, float)).astype(half)
    for found in (x @ w, fd.jit(xp.matmul)(x, w)):
        assert_array_equal(np.asarray(found), wanted, strict=True)


@each_half
def test_conversions_op_by_op(half):
    """Every half-precision number, and the float32 ones at and beside each tie."""
    dtype = np.dtype(half)
    halves = np.arange(1 << 16, dtype=np.uint16).view(dtype).reshape(256, 256)
    tie = 1 << (12 if dtype == np.float16 else 15)
    with np.errstate(all="ignore"):
        singles = halves.astype(np.float32)
        ties = (singles[:, 1:] / 2 + singles[:, :-1] / 2).view(np.uint32), singles.view(np.uint32) + tie
        near = [(bits + step - 1).view(np.float32) for bits in ties for step in range(3)]
        for x in halves, halves.T, halves[::3], singles, singles.T, *near:
            target = np.float32 if x.dtype == dtype else dtype
            got, want = (np.asarray(y).astype(np.float32) for y in (xp.astype(x, target), x.astype(target)))
            assert_array_equal(got, want)
            assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))

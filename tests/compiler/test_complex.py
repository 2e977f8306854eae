"""Compiled complex arithmetic, against op by op, which runs NumPy's loops."""

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.compiler import ir
from fandhe.compiler.tape_passes.complex_formulas import Parts
from fandhe.compiler.tape_passes.complex_inverses import INVERSES
from fandhe.core.lowering import PythonCall
from fandhe.primitives.transcendental import power
from tests.compiler.helpers import assert_compiles_right, nests, normal, program_of, steps

UNARY = [
    "abs",
    "sqrt",
    "square",
    "exp",
    "expm1",
    "log",
    "log2",
    "log10",
    "log1p",
    "sin",
    "cos",
    "tan",
    "sinh",
    "cosh",
    "tanh",
    "round",
    "conj",
]
each_dtype = pytest.mark.parametrize("dtype", [np.complex64, np.complex128])


def gaussian(*shape, seed=0):
    return normal(*shape, seed=seed) + 1j * normal(*shape, seed=seed + 100)


def grid(parts, dtype):
    """Every number whose parts are among `parts` and their negatives."""
    parts = np.concatenate([parts, np.negative(parts)])
    out = np.empty((len(parts), len(parts)), dtype)
    out.real, out.imag = parts[:, None], parts
    return out.ravel()


def assert_same_parts(name, z, got, want, ulps=8):
    """Each part is close, and has the same special value. A zero's sign counts unless NaN is involved."""
    info = np.finfo(z.dtype)
    for a, b in ((got.real, want.real), (got.imag, want.imag)):
        close = np.isclose(a, b, rtol=ulps * info.eps, atol=4 * info.smallest_subnormal, equal_nan=True)
        signed = (b != 0) | ~np.isfinite(z) | (np.signbit(a) == np.signbit(b))
        wrong = ~(close & signed)
        assert not wrong.any(), (name, z[wrong][:4], got[wrong][:4], want[wrong][:4])


def assert_no_python_calls(function, *args):
    calls = steps(program_of(function, *args), ir.HostCall)
    assert [call.primitive for call in calls if isinstance(call.lowering, PythonCall)] == []


@each_dtype
@np.errstate(all="ignore")
def test_the_formulas_that_a_gpu_uses_for_inverses_and_powers(dtype):
    """They are compositions, so they run here op by op."""
    info = np.finfo(dtype)
    z = grid([0, 1e-30, 1e-9, 0.3, 1, 1.001, 2.5, 3e9, np.inf, np.nan, info.tiny, info.max / 1.2], dtype)
    for primitive, formula in INVERSES.items():
        if primitive is not power:
            got = np.empty_like(z)
            got.real, got.imag = formula(Parts(z.real, z.imag))
            want = primitive.reference(z.astype(complex)).astype(dtype)
            # Beside NaN, the standard leaves the sign of an infinity open.
            got, want = (np.where(np.isnan(z), parts_abs(x), x) for x in (got, want))
            assert_same_parts(primitive, z, got, want)
    z = grid([0, 0.3, 1, 1.25], dtype)[:, None]
    w = np.array([0, 1, -1, 2, 7, -12, 99, 100, 0.5, -2.5, 1j, 2 - 3j], dtype)
    real, imag = INVERSES[power](Parts(z.real, z.imag), Parts(w.real, w.imag))
    want = z**w
    kept = (abs(want) < 1e30) & (abs(want) > 1e-30)
    np.testing.assert_allclose((real + 1j * imag)[kept], want[kept], rtol=500 * info.eps)
    np.testing.assert_array_equal(np.where(z == 0, real, 0), np.where(z == 0, want.real, 0))


def parts_abs(z):
    return abs(z.view(z.real.dtype)).view(z.dtype)


@each_dtype
@np.errstate(all="ignore")
def test_functions_have_numpys_digits_branch_cuts_and_special_values(dtype):
    info = np.finfo(dtype)
    edge = np.log(info.max)
    extremes = [info.smallest_subnormal * 1024, info.tiny, edge + 0.25, info.max / 1.2]
    z = grid([0, 1e-9, 0.3, 1, 2.5, 30, 50, np.inf, np.nan, *extremes], dtype)

    def functions(z):
        return {name: getattr(xp, name)(z) for name in UNARY}

    assert_no_python_calls(functions, z)
    for name, got in fd.jit(functions)(z).items():
        want, kept = np.asarray(getattr(xp, name)(z)), np.ones(z.shape, bool)
        if name == "log1p":
            want = np.log(z - dtype(-1))  # NumPy's own loses the digits of a small real part.
        if name in ("square", "expm1"):
            # These cancel, and NumPy's `square` may fuse its products.
            kept = (abs(z.real) != abs(z.imag)) & ~np.isin(abs(z.real), z.real.dtype.type(extremes[-1]))
        assert_same_parts(name, z[kept], got[kept], want[kept])


@each_dtype
@np.errstate(all="ignore")
def test_quotients_are_numpys(dtype):
    z = grid([0, np.finfo(dtype).tiny, 0.3, 7, np.finfo(dtype).max / 3, np.inf, np.nan], dtype)
    got, want = fd.jit(lambda z: z[:, None] / z)(z), z[:, None] / z
    assert_same_parts("divide", np.tile(z, len(z)), got.ravel(), want.ravel(), ulps=2)


@np.errstate(all="ignore")
def test_whole_powers_are_multiplied_out():
    z, exponents = grid([0, 0.3, 1.7], complex), (-5, -1, 0, 1, 2, 3, 11)

    def powers(z):
        return [xp.pow(z, k) for k in exponents]

    assert not steps(program_of(powers, z), ir.HostCall)
    for k, got in zip(exponents, fd.jit(powers)(z), strict=True):
        np.testing.assert_allclose(got, np.power(z, k), rtol=1e-14)


def test_arithmetic_fuses_with_a_reduction():
    def energy(z, x):
        return xp.sum(xp.abs(z * xp.exp(1j * x) + xp.conj(z) / 3))

    args = gaussian(500), normal(500)
    assert len(nests(program_of(energy, *args))) == 1
    assert_compiles_right(energy, *args)


def test_reductions_products_and_writes():
    def work(a, b, x, places):
        def loss(a, b):
            products = [a @ b, a @ b[:, 0], b[0] @ a, x @ b, a[:3, :3] @ b[:3, :2], (a @ x)[places]]
            return sum(xp.sum(xp.abs(each) ** 2) for each in products) + xp.real(xp.prod(a[:2, :3]))

        running = xp.cumsum(a, axis=0), xp.cumprod(a, axis=1), xp.cumprod(a[:, :3], axis=0)
        return fd.value_and_grad(loss, (0, 1))(a, b), running, xp.prod(a, axis=0), a == b, a.astype(bool)

    args = gaussian(20, 20), gaussian(20, 20, seed=1), normal(20, 20), np.array([3, 3, 0])
    assert_no_python_calls(work, *args)
    assert_compiles_right(work, *args)


def test_a_complex64_sum_accumulates_in_double_precision():
    z = np.full(1 << 20, 0.1 + 0.3j, np.complex64)
    assert fd.jit(xp.sum)(z) == z[0] * len(z)


def test_loops_and_branches_carry_parts():
    def orbit(c, kicks):
        def step(state, kick):
            z, total = state
            z = fd.cond(xp.abs(z) > 1, lambda z: 1 / z, lambda z: z * z + c, z) + kick
            return (z, total + xp.imag(z)), z

        (z, total), path = fd.scan(step, (c, xp.real(c)), kicks)
        return total + xp.sum(xp.abs(path)) + xp.real(z)

    def work(c, kicks):
        escaped = fd.while_loop(lambda z: xp.abs(z) < 100, lambda z: z * z + c, 2 + c)
        return fd.value_and_grad(orbit, (0, 1))(c, kicks), escaped

    args = np.complex128(0.3 + 0.5j), gaussian(12)
    assert_no_python_calls(work, *args)
    assert_compiles_right(work, *args)


def test_zero_beats_nan_in_a_complex_gradient():
    def loss(z):
        return xp.sum(xp.real(xp.where(z == 0, 0, 1 / z)))

    np.testing.assert_allclose(fd.jit(fd.grad(loss))(np.array([0, 2j])), [0, 0.25])


@each_dtype
@np.errstate(all="ignore")
def test_the_c_library_gives_inverse_functions_and_other_powers(dtype):
    z, exponents = grid([0, 0.3, 1, 2.5, np.inf], dtype), np.array([0, 3, -2, 0.5, 1 - 1j], dtype)
    names = ("asin", "acos", "atan", "asinh", "acosh", "atanh")

    def functions(z, exponents):
        return [getattr(xp, name)(z) for name in names], xp.pow(z[:4, None], exponents)

    assert_no_python_calls(functions, z, exponents)
    inverses, powers = fd.jit(functions)(z, exponents)
    for name, got in zip(names, inverses, strict=True):
        assert_same_parts(name, z, got, getattr(np, name)(z))
    np.testing.assert_allclose(powers, np.power(z[:4, None], exponents), rtol=8 * np.finfo(dtype).eps)

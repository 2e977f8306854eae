"""native/metal, through jit, against NumPy and SciPy in double precision."""

import math
import shutil
import subprocess

import numpy as np
import pytest
from scipy import special

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn, optim, random
from fandhe.backends.gpu.device import Address
from fandhe.backends.gpu.executable import Executable, read, store
from fandhe.core.devices import open_gpu
from tests.gpu import emulator
from tests.gpu.comparing import assert_close, check_compiled, normal, single
from tests.gpu.metal import shaders
from tests.gpu.test_programs import MODELS, training
from tests.gpu.test_table import with_gradient
from tests.primitives.table import all_rows

pytestmark = pytest.mark.usefixtures("on_metal")
SPECIAL = [0.0, -0.0, 1, -1, 0.5, -2.5, 2.5, 3, -3, np.inf, -np.inf, np.nan]


def on_gpu(function, *args):
    return fd.tree.map(np.asarray, fd.jit(function)(*fd.device_put(args, "metal")))


def spread(count, decades, seed):
    rng = np.random.default_rng(seed)
    return rng.standard_normal(count) * 10 ** rng.uniform(-decades, decades, count)


def pairs(count, decades):
    edges = np.meshgrid(SPECIAL, SPECIAL)
    return [
        np.concatenate([edge.ravel(), spread(count, 1, seed), spread(count, decades, seed + 2)])
        for seed, edge in enumerate(edges)
    ]


def test_functions_that_metal_lacks():
    x, y = (each.astype(np.float32) for each in pairs(2000, 30))
    names = {"log1p": 1, "expm1": 1, "cbrt": 1, "hypot": 2, "erf": 1, "erfc": 1}

    def run(x, y, plain=xp, other=xp.special):
        return {n: getattr(other if "erf" in n else plain, n)(*(x, y)[:k]) for n, k in names.items()}

    got, after = on_gpu(lambda x, y: (run(x, y), xp.nextafter(x, y)), x, y)
    with np.errstate(all="ignore"):
        for name, want in run(x.astype(float), y.astype(float), np, special).items():
            np.testing.assert_allclose(got[name], want.astype(np.float32), 6e-7, 2e-38, err_msg=name)
        np.testing.assert_array_equal(after, np.nextafter(x, y))


WIDE = {
    **dict.fromkeys(["add", "subtract", "multiply", "divide", "pow", "less", "less_equal", "equal"], 2),
    **dict.fromkeys(["maximum", "copysign", "logaddexp"], 2),
    **dict.fromkeys(["negative", "abs", "sign", "sqrt", "exp", "expm1", "log", "log1p", "sin", "cos"], 1),
    **dict.fromkeys(["floor", "ceil", "trunc", "round", "log2", "log10"], 1),
}


def in_wide(function, *args):
    """Goes beneath the layer that refuses float64."""
    device, tape = open_gpu("test", "metal").device, fd.jit(function).lower(*args).tape
    with device.active():
        results = Executable(tape, device, generic=False)([store(device, x) for x in args])
        return [read(device, Address(each), var) for each, var in zip(results, tape.outputs, strict=True)]


def test_compensated_arithmetic_has_the_range_of_float64_and_48_of_its_bits():
    fractions, exponents = np.frexp(pairs(500, 300))
    x, y = np.ldexp(np.round(fractions * 2.0**47) / 2.0**47, exponents)
    got = in_wide(lambda *xs: [getattr(xp, name)(*xs[:count]) for name, count in WIDE.items()], x, y)
    with np.errstate(all="ignore"):
        for (name, count), result in zip(WIDE.items(), got, strict=True):
            want = getattr(np, name)(*(x, y)[:count])
            # What the rounding of the operands alone would do to the result.
            slack = {
                **dict.fromkeys(["add", "subtract", "logaddexp"], abs(x) + abs(y)),
                **dict.fromkeys(["exp", "expm1"], abs(want * x)),
                **dict.fromkeys(["sin", "cos"], abs(x)),
                "pow": abs(want * y * np.log(abs(x))),
            }.get(name, 0)
            want = np.where(abs(x) < 1.1e12, want, np.nan) if name in ("sin", "cos") else want
            near = abs(result * 1.0 - want) <= 2.0**-44 * (abs(want * 1.0) + slack) + 1e-322
            same = (near & np.isfinite(want)) | (result == want) | (np.isnan(result) & np.isnan(want))
            assert same.all(), (name, x[~same][:3], y[~same][:3], result[~same][:3], want[~same][:3])


def test_compensated_erfc():
    x = np.concatenate([SPECIAL, np.arange(-6 * 64, 27 * 64) / 64, [1e-20, 1e200]])
    (got,), want = in_wide(lambda x: [xp.special.erfc(x)], x), special.erfc(x)
    # The square in its exponent is rounded to 48 bits, and near 0 the result is a difference.
    np.testing.assert_allclose(got, want, rtol=2.0**-37, atol=1e-300)


def test_conversions_to_and_from_float64():
    whole = np.array([0, 1, -1, 2**24 + 1, -(2**31), 2**47 - 1, -(2**62), 2**63 - 2**20, -(2**63)])
    real = np.array([0.9, -0.9, 2**24 + 1.5, -(2**40) - 0.5, 3 - 2.0**-40, 2.0**62, 1e-300])
    casts = [(whole, float), (whole[:5].astype(np.int32), float), (whole[1:2].astype(np.uint64) << 63, float)]
    casts += [(real, np.int64), (real, np.float32), (real, bool), (real[:2], np.float16), (real > 0, float)]
    got = in_wide(
        lambda *xs: [xp.astype(x, c[1]) for x, c in zip(xs, casts, strict=True)], *(c[0] for c in casts)
    )
    for result, (x, dtype) in zip(got, casts, strict=True):
        np.testing.assert_array_equal(result, x.astype(dtype), strict=True)


def test_sums_are_compensated():
    cancelling, tenths = np.float32([1e8, 1, -1e8]), np.full(300_000, 0.1, np.float32)
    extreme = np.float32([[3e38, 3e38, -3e38], [3e-30, 4e-30, 0], [np.inf, 1, 2], [np.inf, -np.inf, 0]])
    got = on_gpu(
        lambda x, y, z: (x.sum(), xp.cumsum(x), y.sum(), z.sum(1), xp.linalg.vector_norm(z[1])),
        *(cancelling, tenths, extreme),
    )
    want = 1, [1e8, 1e8, 1], math.fsum(tenths), [3e38, 7e-30, np.inf, np.nan], 5e-30
    for result, value in zip(got, want, strict=True):
        np.testing.assert_allclose(result, value, rtol=1e-7)


def test_products_of_every_layout_and_edge():
    shapes = [(64, 16, 64), (65, 17, 63), (130, 50, 9), (9, 300, 129), (1, 200, 70), (70, 200, 1)]
    operands = [(normal(2, m, k), normal(k, n, seed=1), normal(n, seed=2)) for m, k, n in shapes]
    operands = [(a, b / 8, a.mT.copy(), b.T / 8, bias) for a, b, bias in operands]

    def products(a, b, a_t, b_t, bias):
        return nn.relu(a[1] @ b + bias), xp.tanh(a_t.mT @ b), a[:, :, 1:] @ b_t.T[1:], a_t[0].T @ b_t.T

    check_compiled("metal", lambda operands: [products(*each) for each in operands], operands)


def test_a_long_sum_with_a_small_result_is_split_among_threadgroups():
    def products(x, g, w):
        spoilt = fd.grad(lambda w: xp.sum((xp.where(x > 0.3, np.inf, x) @ w)[xp.argmin(xp.max(x, axis=1))]))
        pair = xp.reshape(x[:4096], (2, 2048, 20))
        return x.T @ g, xp.tanh(x[:4096].T @ g[:4096] + w), pair.mT @ pair, g[:, 0] @ x, spoilt(w)

    x, g, w = normal(4200, 20) / 8, normal(4200, 70) / 8, normal(20, 70)
    steps = fd.jit(lambda x, g: x.T @ g).lower(x[:4096], g[:4096], device="metal").program.steps
    assert (steps[0].shape, steps[0].depth) == ((16, 20, 70), 256)
    assert {steps[0].a.buffer.role, steps[0].b.buffer.role} == {"input"}
    assert (x > 0.3).any()
    check_compiled("metal", products, x, g, w)


def test_the_epilogue_is_in_the_kernel_of_the_product():
    step = fd.jit(lambda w, x, g: w - 0.1 * xp.tanh(x.T @ g))
    source = step.lower(normal(70, 80), normal(90, 70), normal(90, 80), device="metal").source
    assert source.count("kernel void") == 1


def test_the_library_may_use_float64_inside():
    rate = optim.warmup_cosine_decay_schedule(0.0, 1.0, 10, 100)
    decay = optim.exponential_decay(1.0, 7, 0.5)

    def inside(key, count, x):
        drawn = random.bernoulli(key, 0.3, (50,)), random.categorical(key, x), nn.dropout(x, key=key)
        drawn += tuple(random.truncated_normal(key, *ends, (50,), x.dtype) for ends in [(-2, 2), (9, np.inf)])
        return drawn, rate(count), decay(count), nn.avg_pool1d(x[None], 3, 2), optim.clip_grad_norm(x, 1.0)

    args = random.key(1), np.int32(37), normal(5, 9)
    got, want = fd.jit(inside)(*fd.device_put(args, "metal")), inside(*args)
    assert_close(*fd.tree.map(lambda y: single(np.asarray(y)), (got, want)))


def test_op_by_op_too():
    x = normal(5, 9)
    assert_close(optim.clip_grad_norm(fd.device_put(x, "metal"), 1.0), optim.clip_grad_norm(x, 1.0))


@pytest.mark.skipif(not shutil.which("clang++"), reason="only clang has address spaces in C++")
def test_address_spaces():
    optimizer = optim.adamw(1e-2)
    steps = [training(name, optimizer) for name in MODELS]
    # Metal copies a struct between address spaces, but clang's C++ cannot, so complex values are left out.
    tapes = [(row, fd.make_tape(row.function)(*row.draw())) for row in all_rows()[::4]]
    rows = [row for row, tape in tapes if "complex" not in str(tape)]

    def everything(models, operands):
        trained = [step(*args) for (step, _, _), args in zip(steps, models, strict=True)]
        x = xp.zeros((1, 2, 2100, 4), xp.float32) + fd.tree.leaves(models)[0].sum()
        attended = fd.grad(
            lambda x: xp.sum(nn.scaled_dot_product_attention(x, x, x, x[..., 0, 0, None, None] > 0))
        )(x)
        return (
            trained,
            xp.sort(attended, axis=2),
            fd.tree.map(single, list(map(with_gradient, rows, operands))),
        )

    models = [(params, optimizer.init(params), *batch) for _, params, batch in steps]
    source = (
        fd.jit(everything).lower(models, [list(map(single, r.draw())) for r in rows], device="metal").source
    )
    flags = ["-std=c++14", "-fsyntax-only", "-w", "-DCHECK_SPACES", f"-I{emulator.HERE}", *shaders.FLAGS]

    def problems(text):
        return subprocess.run(
            ["clang++", *flags, "-xc++", "-"], input=text, capture_output=True, text=True
        ).stderr

    assert not problems(source)
    assert "cannot initialize" in problems(source.replace("const device float *start", "const float *start"))

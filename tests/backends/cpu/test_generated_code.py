"""Generated C against NumPy where C's own arithmetic differs, or is undefined."""

import os
import shutil
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.backends.cpu import library
from fandhe.compiler import ir


def check(listed, *args, rtol=0):
    names = listed.split()
    results = fd.jit(lambda *xs: [getattr(xp, name)(*xs) for name in names])(*args)
    for name, got in zip(names, results, strict=True):
        with np.errstate(all="ignore"):
            want = getattr(np, name)(*args)
        assert got.dtype == want.dtype, name
        if rtol and want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=rtol, atol=np.finfo(want.dtype).tiny, err_msg=name)
        else:
            np.testing.assert_array_equal(got, want, err_msg=name)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.int64, np.uint64])
def test_integers_wrap_and_never_trap(dtype):
    limits = np.iinfo(dtype)
    small = [n for n in (-7, -1, 0, 1, 2, 7, 8, 31, 32, 63, 64, 65) if n >= limits.min]
    x = np.array([limits.min, limits.min + 1, limits.max - 1, limits.max, *small], dtype)
    binary = "add subtract multiply floor_divide remainder left_shift right_shift maximum less"
    check(binary, x[:, None], x)
    check("negative abs square sign sum prod max min cumsum", x)


def special_values(dtype):
    info = np.finfo(dtype)
    sizes = [
        0,
        info.smallest_subnormal,
        1e-10,
        0.1,
        0.5,
        1,
        1.5,
        2.5,
        3,
        30,
        100,
        800,
        1e7,
        1e22,
        info.max,
        np.inf,
    ]
    return np.array([*sizes, *(-float(size) for size in sizes), np.nan], dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats_at_special_values(dtype):
    x, rtol = special_values(dtype), 6 * np.finfo(dtype).eps
    check("abs sign signbit floor ceil trunc round sqrt isnan isinf isfinite", x)
    check("exp expm1 log log1p log2 sin cos tan tanh sinh asinh atan", x, rtol=rtol)
    check("add divide maximum minimum copysign nextafter remainder", x[:, None], x)
    # For an infinite operand the standard and NumPy differ, and fandhe follows the standard.
    check("floor_divide", x[~np.isinf(x), None], x[~np.isinf(x)])
    check("pow hypot atan2", x[:, None], x, rtol=rtol)
    check("logaddexp", x[:, None], x, rtol=4 * rtol)


def test_a_far_angle_changes_nothing_else():
    function = fd.jit(lambda x: xp.sin(x) + fd.scan(lambda c, y: (c, xp.cos(y)), 0.0, x)[1])
    x = np.linspace(-9, 9, 101)
    near = function(x)
    x[50] = 1e300
    far = function(x)
    np.testing.assert_allclose(far, np.sin(x) + np.cos(x), atol=1e-15)
    np.testing.assert_array_equal(np.delete(far, 50), np.delete(near, 50))


def test_extrema_keep_nan_wherever_it_is():
    x = np.where(np.eye(67, 70, dtype=bool), np.nan, np.arange(70.0))
    results = fd.jit(
        lambda x: [f(x, axis=axis) for f in (xp.max, xp.min, xp.argmax) for axis in (0, 1, None)]
    )(x)
    wanted = [f(x, axis=axis) for f in (np.max, np.min, np.argmax) for axis in (0, 1, None)]
    for got, want in zip(results, wanted, strict=True):
        np.testing.assert_array_equal(got, want)


def test_float32_sums_are_taken_in_float64():
    short = np.float32([1e8, 1, -1e8])
    x = np.tile(short, (40, 7))
    results = fd.jit(lambda s, x: (xp.sum(s), xp.sum(x), xp.sum(x, 1), xp.mean(x.T, 0), xp.cumsum(s)))(
        short, x
    )
    for got, want in zip(results, (1, 280, 7, np.float32(1 / 3), [1e8, 1e8, 1]), strict=True):
        assert got.dtype == np.float32
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_every_half_precision_value_converts_as_in_numpy(half):
    with np.errstate(all="ignore"):
        values = np.arange(2**16, dtype=np.uint16).view(half)
        wide = values.astype(np.float32)
        ties = wide[:-1] / 2 + wide[1:] / 2
        probes = np.concatenate([wide, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
        wanted = probes.astype(half).astype(np.float32)
        up, down = fd.jit(lambda h, x: (xp.astype(h, np.float32), xp.astype(x, half)))(values, probes)
        np.testing.assert_array_equal(up, wide)
        np.testing.assert_array_equal(down.astype(np.float32), wanted)


def test_results_are_the_same_bits_at_any_thread_count_and_alignment():
    def function(x, w):
        return fd.value_and_grad(lambda x, w: xp.sum(xp.tanh(x @ w) * xp.sum(x, 0)[:67]), (0, 1))(x, w)

    rng, compiled, lib = np.random.default_rng(0), fd.jit(function), library.load()[1]
    x, w, before = rng.standard_normal((2003, 301)), rng.standard_normal((301, 67)), lib.fd_get_threads()
    results = set()
    try:
        for threads in (1, 2, 5):
            lib.fd_set_threads(threads)
            shifted = np.empty(x.size + threads)[threads:].reshape(x.shape)
            shifted[...] = x
            results.add(b"".join(leaf.tobytes() for leaf in fd.tree.leaves(compiled(shifted, w))))
    finally:
        lib.fd_set_threads(before)
    assert len(results) == 1


def test_lowered_source_compiles_on_its_own_without_warnings(tmp_path):
    def function(w, x, i):
        return fd.grad(lambda w: xp.sum(xp.sin(x @ w)[i]) + xp.max(w))(w)

    source = fd.jit(function).lower(np.ones((30, 20)), np.ones((40, 30)), np.array([1, 2])).source
    (tmp_path / "kernel.c").write_text(source)
    flags = [
        "-Wall",
        "-Wextra",
        "-Werror",
        "-Wno-unused-parameter",
        "-Wno-tautological-compare",
        "-fopenmp-simd",
        "-c",
        "kernel.c",
    ]
    done = subprocess.run([shutil.which("cc"), *flags], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.fixture(params=[name for name in ("gcc", "clang") if shutil.which(name)])
def each_compiler(request, monkeypatch):
    monkeypatch.setenv("CC", request.param)


def test_running_sums_along_short_rows(each_compiler):
    xs = [np.arange(65 * n, dtype=dtype).reshape(65, n) for n in (4, 6, 7, 8) for dtype in (float, np.int32)]
    sums = fd.jit(lambda xs: [xp.cumulative_sum(x, axis=1, dtype=x.dtype) for x in xs])(xs)
    for got, x in zip(sums, xs, strict=True):
        np.testing.assert_array_equal(got, np.cumsum(x, 1))


def test_extremes_of_infinite_rows_are_infinite(each_compiler):
    function = fd.jit(lambda x: (xp.max(x, 1), xp.min(-xp.astype(x, xp.float64), 1), xp.argmax(x, 1)))
    got = function(np.full((2, 100), -np.inf, np.float32))
    assert [y.tolist() for y in got] == [[-np.inf] * 2, [np.inf] * 2, [0, 0]]


def test_extremes_of_rows_with_either_sign_of_nan_match_numpy(each_compiler):
    x = np.random.default_rng(0).standard_normal((6, 37))
    x[0], x[1], x[2, 5], x[3, 36], x[4, :2] = -abs(x[0]), abs(x[1]), np.nan, -np.nan, (np.inf, -np.inf)
    xs = [x, x.astype(np.float32)]
    got = fd.jit(lambda xs: [(xp.max(x, 1), xp.min(x, 1), xp.max(x[:2]), xp.min(x)) for x in xs])(xs)
    for results, x in zip(got, xs, strict=True):
        np.testing.assert_equal(results, (x.max(1), x.min(1), x[:2].max(), x.min()))


def test_source_is_the_same_in_every_process():
    script = (
        "import fandhe as fd, numpy as np, hashlib; from tests.compiler.test_structure import train_step;"
        "x = np.ones((40, 40)); source = fd.jit(train_step).lower([x, x[0], x], x, x).source;"
        "print(hashlib.sha256(source.encode()).hexdigest())"
    )
    runs = [os.environ | {"PYTHONHASHSEED": seed} for seed in "12"]
    assert len({subprocess.check_output([sys.executable, "-c", script], env=env) for env in runs}) == 1


def test_running_products_and_scattered_extrema_are_loops():
    def function(x, places, part):
        edits = x.at[places].max(part), x.at[places].min(part)
        return [xp.cumulative_prod(x, axis=axis, dtype=x.dtype) for axis in (0, 1)] + list(edits)

    rng = np.random.default_rng(0)
    places, cases = rng.integers(0, 33, 70), []
    for dtype in (bool, np.int8, np.uint64, np.float32, np.float64):
        x, part = (rng.uniform(0, 3, (rows, 5)).astype(dtype) for rows in (33, 70))
        if x.dtype.kind == "f":
            x[3, 1], part[9, 2], part[20, 0] = np.nan, np.nan, np.inf
        cases.append((x, places, part))
    compiled = fd.jit(lambda cases: [function(*case) for case in cases])
    assert not any(isinstance(step, ir.HostCall) for step in compiled.lower(cases).program.all_steps())
    for results, (x, _, part) in zip(compiled(cases), cases, strict=True):
        wanted = [*(np.cumprod(x, axis, x.dtype) for axis in (0, 1)), x.copy(), x.copy()]
        with np.errstate(invalid="ignore"):
            np.maximum.at(wanted[2], places, part)
            np.minimum.at(wanted[3], places, part)
        for got, want in zip(results, wanted, strict=True):
            np.testing.assert_array_equal(got, want, strict=True)

"""`default_float`, `disable_jit`, `config`, and the everyday names beside them."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe import random
from fandhe.core import errors

INTEGERS, DOUBLES = np.arange(1, 5), np.array([0.1, 0.2, 0.3, 0.4])
NAMES = {"np": np, "fd": fd, "xp": xp, "nn": fd.nn, "random": random}
NAMES |= {name: getattr(fd.scipy, name) for name in ("linalg", "optimize", "special", "stats")}
# Each is in the default float, or the complex dtype made of it.
FOLLOWERS = """
    xp.zeros(2); xp.ones(2); xp.empty(2); xp.eye(2); xp.full(2, 0.5); xp.arange(0.5, 3); xp.linspace(0, 1, 3)
    xp.logspace(0, 1, 3); xp.tri(2); xp.array([1, 2.5]); xp.asarray(1j); xp.asarray([i[0], 0.5])
    xp.zeros(2, float); i.astype(float); i.astype(complex); xp.zeros_like(d); xp.asarray(d); xp.sin(d)
    i / i; i * 0.5; i * 1j; xp.sqrt(i); xp.mean(i); xp.std(i); xp.median(i); s * i; s @ i; s * d; d * s; s @ d
    s * np.sqrt(2); xp.where(i > 1, 1.0, 0); xp.concat([s, i]); xp.clip(i, 0.5, 2); xp.einsum("i,i", s, i)
    xp.cov(i); xp.interp(s, i, i); xp.histogram(i)[1]; xp.quantile(i, 0.3); xp.polyfit(i, i, 1); xp.cumsum(d)
    xp.fft.fft(i); xp.fft.fftfreq(4); xp.linalg.norm(i); xp.linalg.inv([[2]]); nn.softmax(i); nn.gelu(d)
    random.normal(key, (2,)); random.uniform(key); fd.device_put(d); fd.optim.linear_schedule(1, 0, 9)(3)
    special.gammaln(i); special.logsumexp(d); stats.norm.logpdf(s, 0, 2); stats.norm(1, 2).cdf(0.5)
    stats.multivariate_normal.logpdf(s, d, np.eye(4)); linalg.expm(np.eye(2)); linalg.solve([[2]], [1])
    optimize.minimize(lambda x: xp.sum((x - 1) ** 2), xp.zeros(2)).x; xp.hanning(3); xp.sin(1)
    fd.grad(xp.sin)(1.0); fd.grad(xp.sum)(d); fd.vmap(xp.sin)(d); fd.jvp(xp.sin, (d,), (d,))[1]
    fd.scan(lambda c, x: (c + x, c), 0.0, d)[0]; fd.while_loop(lambda x: x < 2, lambda x: x * 1.5, 1.0)
    fd.cond(True, lambda: 1.0, lambda: 2.0); fd.eval_shape(lambda x: x, d); fd.hessian(lambda x: x @ x)(d)
"""


@pytest.mark.parametrize("line", FOLLOWERS.strip().splitlines(), ids=lambda line: line.split("(")[0].strip())
def test_what_follows_the_default_float(line):
    for source in line.split(";"):
        results = []
        for name in ("float32", "float64"):
            with fd.default_float(name):
                given = {"i": xp.asarray(INTEGERS), "s": xp.arange(4.0), "d": DOUBLES, "key": random.key(0)}
                results.append(eval(source.strip(), NAMES | given))
                assert xp.finfo(results[-1].dtype).dtype == name, source
        if not source.strip().startswith(("random", "fd.eval_shape")):
            np.testing.assert_allclose(*results, rtol=1e-5, atol=1e-6, err_msg=source)


def test_double_precision_that_is_asked_for_stays_exact():
    with fd.default_float(xp.float32):
        x = xp.asarray(DOUBLES, dtype=xp.float64)
        filled = xp.zeros(4, xp.float64)
        filled[:] = DOUBLES
        same = (
            filled,
            xp.astype(DOUBLES, "float64"),
            x * 0 + DOUBLES,
            x * 0 + list(DOUBLES),
            fd.vmap(abs)(x),
        )
        for found in (*same, xp.concat([x[:0], DOUBLES]), xp.interp(x, DOUBLES, DOUBLES)):
            assert found.dtype == np.float64 and found.tolist() == DOUBLES.tolist()
        assert xp.linspace(0, 0.1, 2, dtype=xp.float64)[1] == 0.1
        assert random.normal(random.key(0), (2,), xp.float64).dtype == np.float64
        assert (xp.ones(2, xp.float16) * xp.arange(2)).dtype == np.float16
        defaults = xp.__array_namespace_info__().default_dtypes()
        assert (defaults["real floating"], defaults["complex floating"]) == (np.float32, np.complex64)


def test_the_default_is_part_of_a_compiled_signature():
    f = fd.jit(lambda n, x: (n / 2, x))
    for name in ("float64", "float32", "float64"):
        with fd.default_float(name):
            assert [x.dtype for x in f(INTEGERS, DOUBLES)] == [name, name]


def test_adapted_code_keeps_numpy_s_meaning():
    f = fd.adapt(lambda x: np.sum(x * np.arange(4) / 3 + np.zeros(4)))
    with fd.default_float("float32"):
        for slope in (
            fd.grad(f)(DOUBLES),
            fd.jit(fd.grad(f))(DOUBLES),
            fd.vjp(f, DOUBLES)[1](np.ones(()))[0],
        ):
            np.testing.assert_allclose(slope, np.arange(4) / 3, rtol=1e-15)
        assert xp.ones(1).dtype == np.float32


def test_a_statement_sets_the_process_and_a_block_one_thread():
    with ThreadPoolExecutor(1) as pool:

        def both():
            return fd.default_float(), pool.submit(fd.default_float).result()

        block = fd.default_float("float32")
        assert both() == (np.float32, np.float64)
        with block:
            assert both() == (np.float32, np.float64)
        del block
        assert both() == (np.float64, np.float64)
        try:
            fd.default_float("float32")
            assert both() == (np.float32, np.float32) and not fd.config.jax_enable_x64
            with fd.enable_x64():
                assert both() == (np.float64, np.float32)
        finally:
            thread = threading.Thread(target=fd.config.update, args=("jax_enable_x64", True))
            thread.start(), thread.join()
        assert both() == (np.float64, np.float64)


def test_bad_settings():
    for bad in ("float16", "single precision", None, int, 32):
        with pytest.raises(errors.DTypeError, match="default_float: the default float must be"):
            fd.default_float(bad)
    with pytest.raises(errors.UnsupportedError, match="no flag 'jax_enable_pgle'"):
        fd.config.update("jax_enable_pgle", True)
    with pytest.raises(errors.UnsupportedError, match="not on 'tpu'"):
        fd.config.update("jax_platform_name", "tpu")
    with pytest.raises(errors.ArgumentError, match="expected True or False"):
        fd.disable_jit("no")


def test_the_environment_variable_and_einops_imported_first():
    code = "import einops, fandhe.numpy as xp; print(einops.repeat(xp.ones(1), 'a -> a 2').dtype)"
    for value, expected in (("float32", "float32\n"), ("half", "FANDHE_DEFAULT_FLOAT must be float32 or")):
        environment = os.environ | {"FANDHE_DEFAULT_FLOAT": value}
        done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
        assert expected in done.stdout + done.stderr


def test_disable_jit_runs_python():
    seen = []

    @fd.jit(static_argnames="name")
    def f(x, name):
        def step(c, row):
            seen.append(float(fd.stop_gradient(row)))
            return (c * row if row > 1 else c + row), c

        c, ys = fd.scan(step, 1.0, x.at[0].set(1), reverse=True)
        return fd.checkpoint(lambda c: fd.fori_loop(0, 2, lambda i, c: c * [2, len(name)][i], c))(c) + ys[0]

    x = np.array([0.0, 2.0, 3.0], np.float32)
    with fd.disable_jit():
        value, slope = fd.value_and_grad(f)(x, "abc")
        assert (value, slope.tolist(), slope.dtype, seen) == (48, [0, 21, 14], np.float32, [3, 2, 1])
        assert type(f(x, "abc")) is np.ndarray
        assert fd.grad(lambda x: (x, str(x)), has_aux=True)(2.5)[1] == "Array(float64[] traced by grad: 2.5)"
        with fd.disable_jit(disable=False), pytest.raises(errors.TracerConversionError):
            f(x, "abc")
        with pytest.raises(errors.ShapeError, match="scan: the carry"):
            fd.scan(lambda c, _: (xp.ones(2), None), 0.0, length=1)


def test_everyday_names():
    tree = {"a": xp.ones(2), "b": [np.ones(1), "text", None]}
    assert fd.block_until_ready(tree) is tree
    fetched = fd.device_get(tree)
    fetched["a"][0] = 5
    assert type(fetched["a"]) is np.ndarray and tree["a"][0] == 1 and fetched["b"][1] == "text"
    assert all(isinstance(x, fd.Array) for x in fd.device_put((np.ones(2), 1.5)))
    assert (fd.default_backend(), fd.device_count(), fd.devices("cpu")) == ("cpu", 1, ["cpu"])
    assert isinstance(1.0, fd.typing.ArrayLike) and not isinstance([1.0], fd.typing.ArrayLike)
    with pytest.raises(errors.DeviceError, match="devices: there is no 'tpu'"):
        fd.devices("tpu")
    with pytest.raises(errors.ShapeError) as caught:
        fd.named_call(xp.add, name="layer")(xp.ones(2), xp.ones(3))
    assert caught.value.__notes__ == ["in the scope 'layer'"]
    with pytest.raises(TypeError, match="static_argnum"):
        fd.jit(static_argnum=1)


def test_clear_caches():
    traces = []
    f = fd.jit(lambda: traces.append(None))
    f(), f(), fd.clear_caches(), f()
    assert len(traces) == 2


def test_custom_gradient():
    f = fd.custom_gradient(lambda x, y: (x * y, lambda g: (g * y**2, g * xp.sin(x))))
    slopes = fd.grad(f, (0, 1))
    np.testing.assert_allclose(slopes(2.0, 3.0), (9, np.sin(2)))
    np.testing.assert_allclose(fd.vmap(slopes)(DOUBLES, DOUBLES), (DOUBLES**2, np.sin(DOUBLES)))
    np.testing.assert_allclose(
        fd.grad(lambda x: xp.sum(fd.vmap(f)(x, x)))(DOUBLES), DOUBLES**2 + np.sin(DOUBLES)
    )
    np.testing.assert_allclose(fd.grad(lambda y: slopes(2.0, y)[0])(3.0), 6)

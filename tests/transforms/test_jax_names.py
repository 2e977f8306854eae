"""Small names that programs written for JAX import."""

import importlib
import math

import numpy as np
import pytest
import scipy.stats

import fandhe as fd
import fandhe.numpy as xp
from fandhe import errors
from fandhe.experimental import io_callback
from fandhe.test_util import check_grads


def test_check_grads_finds_a_wrong_rule():
    @fd.custom_vjp
    def square(x):
        return x * x

    square.defvjp(lambda x: (x * x, x), lambda x, g: (2.1 * x * g,))
    check_grads(lambda p: xp.sin(p["w"]) * p["n"], ({"w": np.float32([1, 2]), "n": 3},), order=2)
    with pytest.raises(AssertionError, match="reverse mode differs"):
        check_grads(square, (1.0,), 1, modes=["rev"])
    check_grads(square, (1.0,), 1, modes="rev", rtol=0.1)
    with pytest.raises(errors.ArgumentError, match=r"^check_grads: mode"):
        check_grads(square, (1.0,), 1, modes=["backward"])


def test_io_callback_runs_at_every_step_and_returns_nothing():
    seen = []
    fd.scan(lambda c, x: (c + x, io_callback(seen.append, None, c, ordered=True)), 0, xp.arange(1, 4))
    assert list(map(int, seen)) == [0, 1, 3]
    with pytest.raises(errors.UnsupportedError, match=r"^io_callback: .*pure_callback"):
        io_callback(np.sin, xp.zeros(2), xp.zeros(2))


def test_typeof():
    seen = []
    fd.vmap(lambda x: seen.append(fd.typeof(x)) or x)(np.zeros((2, 3), np.int8))
    assert seen == [fd.ShapeDtypeStruct((3,), np.int8)] == [fd.ShapeDtypeStruct.like(seen[0])]
    with pytest.raises(errors.DTypeError, match=r"^typeof"):
        fd.typeof("text")


@pytest.mark.parametrize(
    ("name", "f"),
    [
        ("ConcretizationTypeError", float),
        ("TracerBoolConversionError", bool),
        ("TracerArrayConversionError", np.asarray),
        ("TracerIntegerConversionError", range),
    ],
)
def test_errors_are_caught_by_jaxs_names(name, f):
    with pytest.raises(getattr(errors, name)):
        fd.jit(lambda x: f(x))(1)


def test_a_device_has_a_platform():
    cpu = fd.devices("cpu")[0]
    assert (cpu, cpu.platform, cpu.id) == ("cpu", "cpu", 0)
    assert fd.device_put(xp.ones(1), cpu).devices() == {cpu}
    assert (type(cpu)("cuda:2").platform, type(cpu)("cuda:2").id) == ("gpu", 2)


def test_a_distribution_imports_as_a_module():
    import fandhe.scipy.stats.norm as norm
    from fandhe.scipy.stats.poisson import logpmf

    assert norm is fd.scipy.stats.norm
    assert float(logpmf(0, 2.0)) == pytest.approx(-2)
    assert float(norm.pdf(0.0)) == pytest.approx((2 * math.pi) ** -0.5)


@pytest.mark.parametrize("package", fd.scipy.__all__)
def test_no_module_has_the_name_of_a_missing_function_of_scipys(package):
    ours, theirs = (importlib.import_module(f"{root}.{package}") for root in ("fandhe.scipy", "scipy"))
    clashes = (name for name, each in vars(ours).items() if name in theirs.__all__ and not callable(each))
    assert not [name for name in clashes if callable(getattr(theirs, name))]


def test_logsumexp_of_scipy_takes_every_axis_and_a_mask():
    x, logsumexp = np.log([[1.0, 2.0], [3.0, 4.0]]), fd.scipy.special.logsumexp
    assert float(logsumexp(x)) == pytest.approx(math.log(10))
    mask = np.array([True, False])
    np.testing.assert_allclose(fd.grad(lambda x: logsumexp(x, where=mask))(x), [[0.25, 0], [0.75, 0]])


def test_map_coordinates_at_one_point():
    image, at = np.array([[0.0, 1.0], [2.0, 3.0]]), fd.scipy.ndimage.map_coordinates
    value, slope = fd.value_and_grad(lambda y: at(image, [y, 0.25], order=1, mode="nearest"))(0.5)
    assert (value.shape, float(value), float(slope)) == ((), 1.25, 2)


def test_clipping_integer_gradients():
    total, count = fd.optim.per_example_global_norm_clip([xp.asarray([[3, 4], [0, 1]])], 2.5)
    assert (total[0].tolist(), int(count)) == ([1.5, 3], 1)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_shapes_of_results_are_those_of_the_operations(padding):
    lax, layouts, strides = fd.lax, ("HWCN", "OIHW", "NHWC"), (2, 3)
    x, w = np.ones((7, 8, 2, 5)), np.ones((4, 2, 3, 2))
    for shape_of, conv in (
        (lax.conv_general_shape_tuple, lax.conv_general_dilated),
        (lax.conv_transpose_shape_tuple, lax.conv_transpose),
    ):
        want = conv(x, w, strides, padding, dimension_numbers=layouts).shape
        assert shape_of(x.shape, w.shape, strides, padding, layouts) == want
        assert shape_of((7, 8, 2, -1), w.shape, strides, padding, layouts) == (-1, *want[1:])
    pads = lax.padtype_to_pads((-1, 8), (1, 3), (1, 2), padding)
    assert pads == [(0, 0), (0, int(padding == "SAME"))]
    assert lax.reduce_window_shape_tuple((-1, 8), (1, 3), (1, 2), pads) == (-1, 3 + (padding == "SAME"))


def test_a_solver_that_calls_back_keeps_its_precision_when_it_runs():
    def nearest(target):
        return fd.scipy.optimize.minimize(lambda x: xp.sum((x - target) ** 2), 0 * target, method="BFGS").x

    with fd.default_float("float32"):
        found = fd.jit(nearest)(xp.asarray([1.0, 2.0]))
    np.testing.assert_allclose(np.asarray(found), np.float32([1, 2]), rtol=1e-6, strict=True)


def test_batches_of_normal_distributions():
    rng, logpdf = np.random.default_rng(0), fd.scipy.stats.multivariate_normal.logpdf
    x, means, roots = rng.normal(size=(4, 2)), rng.normal(size=(3, 2)), rng.normal(size=(3, 2, 2))
    covs, one = roots @ roots.mT + np.eye(2), scipy.stats.multivariate_normal.logpdf
    np.testing.assert_allclose(logpdf(x[:, None], means, covs).T, [*map(one, [x] * 3, means, covs)])
    np.testing.assert_allclose(logpdf(x[0], means, 2.0), one(means, x[0], 2.0))
    with pytest.raises(errors.ShapeError, match=r"^multivariate_normal"):
        logpdf(x[0], means, np.eye(3))


def test_dirichlet_allows_for_the_rounding_of_float32():
    logpdf = fd.scipy.stats.dirichlet.logpdf
    assert float(logpdf(np.float32([1, 2, 3]) / 6, np.ones(3))) == pytest.approx(math.log(2))
    with pytest.raises(errors.ArgumentError, match="sum to 1"):
        logpdf(np.float32([0.5, 0.501]), np.ones(2))


def test_flatten_shows_an_optimiser_one_vector():
    from fandhe.optim.transforms import flatten

    params = {"a": xp.asarray([[3.0]]), "b": xp.asarray([4.0])}
    opt = flatten(fd.optim.chain(fd.optim.add_decayed_weights(1), fd.optim.clip_by_block_rms(1)))
    updates = opt.update(params, opt.init(params), params)[0]
    np.testing.assert_allclose([updates["a"][0, 0], updates["b"][0]], np.array([6, 8]) / 50**0.5)

"""Small names that programs written for JAX import."""

import importlib
import math

import numpy as np
import pytest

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

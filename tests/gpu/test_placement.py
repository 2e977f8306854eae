"""Which device arrays say that they are on, and what a GPU refuses."""

import operator

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn
from fandhe.core.errors import DeviceError, UnsupportedError
from tests.gpu.comparing import assert_close, normal, on_cpu


def in_scan(f):
    return lambda *xs: fd.scan(lambda carry, _: (carry, f(*carry)), xs, length=1)[1][0]


def in_cond(f):
    return fd.jit(lambda *xs: fd.cond(xp.sum(xs[0]) > 0, f, f, *xs))


# Each makes a function of arrays into one with the same arguments.
TRANSFORMS = {
    "jit": fd.jit,
    "grad": lambda f: fd.grad(lambda *xs: xp.sum(f(*xs))),
    "jvp": lambda f: lambda *xs: fd.jvp(f, xs, xs)[1],
    "vjp": lambda f: lambda *xs: fd.vjp(f, *xs)[0],
    "linearize": lambda f: lambda *xs: fd.linearize(f, *xs)[1](*xs),
    "jacfwd": fd.jacfwd,
    "vmap": fd.vmap,
    "checkpoint": fd.checkpoint,
    "grad of checkpoint": lambda f: fd.grad(lambda *xs: xp.sum(fd.checkpoint(f)(*xs))),
    "scan": in_scan,
    "cond": in_cond,
    "jit of grad": lambda f: fd.jit(fd.grad(lambda *xs: xp.sum(f(*xs)))),
    "grad of jit": lambda f: fd.grad(lambda *xs: xp.sum(fd.jit(f)(*xs))),
}
each_transform = pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)


@pytest.fixture
def x(device):
    return fd.device_put(normal(6, 7), device)


def left_behind(device):
    return pytest.raises(DeviceError, match=rf"on {device}, and a float32\[.*\] is on cpu")


def test_an_operation_refuses_floats_that_were_left_behind(device, x):
    y = xp.asarray(normal(6, 7))
    mixers = [operator.add, lambda x, y: y * x, np.hypot, lambda x, y: x @ y.T, lambda *xs: xp.stack(xs)]
    mixers += [nn.mse_loss, lambda x, y: x.copy().__setitem__(..., y), lambda x, y: xp.where(x > 0, x, y)]
    mixers += [lambda x, y: xp.einsum("ij,ij", x, y), lambda x, y: fd.grad(lambda x: xp.sum(x * y))(x)]
    # Where the call comes from makes no difference.
    mixers += [
        lambda x, y: fd.tree.map(operator.add, [x], [y]),
        lambda x, y: fd.optim.apply_updates([x], [y]),
    ]
    for call in mixers:
        with left_behind(device):
            call(x, y)


def test_what_an_operation_copies_in(device, x):
    others = [2.0, normal(7), normal(7).astype("f2"), xp.arange(7, dtype=xp.int8), xp.arange(7) > 2]
    for y in [*others, xp.asarray(2, xp.float32), xp.full(7, 2, xp.float32)]:
        assert (x * y).device == device
        assert_close(x * y, xp.multiply(normal(6, 7), y))


@each_transform
def test_every_transform_treats_its_arguments_alike(device, x, transform):
    seen = []

    def f(x, y):
        seen.extend([x.device, y.device, xp.sin(y).device])
        return x * xp.sin(y)

    with left_behind(device):
        transform(f)(x, xp.asarray(normal(6, 7)))
    got = transform(f)(x, normal(6, 7))
    assert {got.device, *seen} == {device}
    assert_close(got, on_cpu(transform(f), normal(6, 7), normal(6, 7)))


def test_a_transform_inside_another_checks_its_arguments_too(device, x):
    y = xp.asarray(normal(6, 7))
    for inner in (fd.jit(xp.add), fd.vmap(xp.add)):
        with left_behind(device):
            fd.grad(lambda x, inner=inner: xp.sum(inner(x, y)))(x)


@pytest.mark.parametrize("transform", [fd.jit, in_scan])
def test_a_recorded_function_takes_its_constants_along(device, x, transform):
    y = xp.asarray(normal(6, 7))
    got = transform(lambda x: x * y + xp.eye(6, 7, dtype=x.dtype))(x)
    assert got.device == device
    assert_close(got, normal(6, 7) ** 2 + np.eye(6, 7, dtype="f4"))


def portable(x):
    steps = xp.arange(7, dtype=x.dtype, device=x.device)
    made = [steps, steps[steps > 4], xp.zeros(7, x.dtype, device=x.device), xp.ones_like(x), x + steps]
    assert {y.device for y in made} == {x.device}
    made[2][int(steps[3])] = x[..., 0].sum()
    return (x.to_device(x.device) + made[2]) * steps * made[3] + made[1][0]


@each_transform
def test_arrays_are_made_on_the_device_of_a_traced_one(device, x, transform):
    got = transform(portable)(x)
    assert got.device == device
    assert_close(got, on_cpu(transform(portable), normal(6, 7)))


def test_a_constant_that_was_made_while_tracing_can_be_kept(device, x):
    kept = []
    fd.jit(lambda x: kept.append(xp.arange(7, dtype=x.dtype, device=x.device) + 1) or x)(x)
    got = [kept[0], -kept[0], fd.jit(xp.negative)(kept[0]), (kept[0] * x)[0]]
    assert {y.device for y in got} == {device}
    steps = np.arange(1, 8, dtype="f4")
    assert_close(got, [steps, -steps, -steps, steps * normal(6, 7)[0]])


def test_jit_traces_once_for_each_device(device, x):
    seen = []
    f = fd.jit(lambda x: seen.append(x.device) or -x)
    assert [f(y).device for y in (x, x.to_device("cpu"), x, x.to_device("cpu"))] == [device, "cpu"] * 2
    assert seen == [device, "cpu"]
    with pytest.raises(UnsupportedError, match="cannot be moved to cpu"):
        fd.jit(lambda x: x.to_device("cpu"))(x)


@each_transform
def test_python_floats_and_our_own_sums_need_no_float64(device, x, transform):
    def f(x):
        return nn.layer_norm(x) * 0.1 + xp.std(x, axis=-1, keepdims=True) * xp.linalg.vector_norm(x)

    assert_close(transform(f)(x), on_cpu(transform(f), normal(6, 7)))


def test_single_numbers_may_be_float64(device, x):
    def f(x, rate):
        return x * (rate**2 / 3), xp.mean(x > 0).astype(x.dtype)

    assert_close(fd.jit(f)(x, 0.3), on_cpu(f, normal(6, 7), 0.3))

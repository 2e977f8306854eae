import threading

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.core.errors import NaNError
from fandhe.core.primitive import Primitive
from tests.transforms.comparing import assert_close, forward, second_derivatives

WRAPPERS = {
    "plain": lambda f: f,
    "jit": fd.jit,
    "vmap": lambda f: lambda x: fd.vmap(f)(xp.stack([x + 5, x]))[1],
    "scan": lambda f: lambda x: fd.scan(lambda c, _: (f(c), None), x, length=1)[0],
    "cond": lambda f: fd.jit(lambda x: fd.cond(x < 9, f, xp.negative, x)),
    "checkpoint": fd.checkpoint,
}
each_wrapper = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)


def bad_value(x):
    y = x - 1
    z = xp.log(y)
    return z * 2


def bad_slope(x):
    y = xp.exp(x) - 3
    z = y**y
    return z + 1


def zero_against_infinity(x):
    root = xp.sqrt(x)
    return xp.cos(root)


@each_wrapper
@pytest.mark.parametrize("mode", [lambda f: f, fd.grad, forward])
def test_a_nan_value_names_its_line(wrap, mode):
    with fd.debug_nans(), pytest.raises(NaNError, match=r"^log: this operation made a NaN") as caught:
        mode(wrap(bad_value))(0.0)
    line = bad_value.__code__.co_firstlineno + 2
    assert f'File "{__file__}", line {line}, in bad_value\n    z = xp.log(y)' in str(caught.value)
    assert isinstance(caught.value, FloatingPointError)


@each_wrapper
@pytest.mark.parametrize(("mode", "words"), [(fd.grad, "backward pass"), (forward, "forward mode")])
def test_a_nan_derivative_names_the_line_of_the_operation(wrap, mode, words):
    with fd.debug_nans():
        assert_close(wrap(bad_slope)(0.0), 1.25)
        for f in (mode(wrap(bad_slope)), wrap(mode(bad_slope))):
            with pytest.raises(NaNError, match=rf"(?s)^pow: .*{words}.*z = y\*\*y"):
                f(0.0)


@each_wrapper
@pytest.mark.parametrize("mode", [fd.grad, forward])
def test_strict_raises_where_a_zero_beat_infinity(wrap, mode):
    f = mode(wrap(zero_against_infinity))
    with fd.debug_nans():
        assert f(0.0) == 0
    with fd.debug_nans(strict=True):
        assert_close(f(1.0), -np.sin(1) / 2)
        line = "root = xp.sqrt" if mode is fd.grad else "return xp.cos"
        with pytest.raises(NaNError, match=f"(?s)a zero beat an infinite or NaN slope.*{line}"):
            f(0.0)


def test_a_nan_that_came_in_as_data_is_no_fault_until_strict():
    data = np.array([[1, 2], [np.nan, 0]])
    slope = fd.grad(lambda w: xp.sum(xp.where(np.array([True, False]), xp.sin(data @ w), 0)))
    masked = fd.grad(lambda w: (data @ w)[0])
    with fd.debug_nans():
        assert_close((slope(np.zeros(2)), masked(np.zeros(2))), ([1, 2], [1, 2]))
    with fd.debug_nans(strict=True), pytest.raises(NaNError, match=r"^matmul: a zero beat"):
        masked(np.zeros(2))


def test_reductions_sums_of_cotangents_and_custom_rules():
    f = fd.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), lambda _, g: (xp.sqrt(-g),))
    with fd.debug_nans():
        with pytest.raises(NaNError, match=r"^sum: "):
            xp.sum(np.array([np.inf, -np.inf]))
        with pytest.raises(NaNError, match=r"^a sum of cotangents: "):
            fd.grad(lambda x: xp.sqrt(x) - xp.sqrt(x))(0.0)
        with pytest.raises(NaNError, match=r"(?s)^sqrt: .*xp.sqrt\(-g\)"):
            fd.grad(f)(1.0)


def test_sound_programs_run_as_they_do_without_it():
    f = fd.custom_jvp(xp.sqrt)
    f.defjvps(lambda t, out, x: t / (2 * out))

    def g(x):
        y = xp.zeros(2)
        y[0] = fd.cond(x > 0, f, xp.abs, x)
        return fd.while_loop(lambda s: s < 5, lambda s: s * 2 + xp.hypot(s, x), xp.sum(y), max_steps=4)

    everything, xs = fd.vmap(lambda x: second_derivatives(g, x)), np.array([2.0, -1.0])
    with fd.debug_nans():
        watched = everything(xs)
    assert_close(watched, everything(xs))


def test_idle_lanes_are_not_reported():
    f = fd.vmap(fd.value_and_grad(lambda x: fd.cond(x > 0, xp.log, xp.negative, x)))
    with fd.debug_nans():
        assert_close(f(np.array([-2.0, 1.0])), ([2, 0], [-1, 1]))


def test_it_leaves_nothing_behind_and_other_threads_alone():
    f, call, seen = fd.jit(bad_value), Primitive.__call__, []
    assert np.isnan(f(np.zeros(())))
    with pytest.raises(NaNError), fd.debug_nans():
        thread = threading.Thread(target=lambda: seen.append(bad_value(xp.asarray(0.0))))
        thread.start()
        thread.join()
        with fd.debug_nans(False):
            seen.append(f(np.zeros(())))
        assert type(f(np.full(2, 2.0))) is np.ndarray
        f(np.zeros(()))
    assert len(seen) == 2 and all(np.isnan(x) for x in seen)
    assert Primitive.__call__ is call
    assert np.isnan(f(np.zeros(2))).all()

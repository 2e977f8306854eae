import numpy as np
import pytest
import scipy.special

import fandhe as fd
import fandhe.numpy as xp
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError, TreeError, UnsupportedError
from tests.transforms.comparing import assert_close, both_ways, forward, second_derivatives


@both_ways
def test_pytrees_of_numpy_arrays_that_the_callback_may_keep_and_change(run):
    kept = []

    def callback(pair, *, shift):
        assert all(type(x) is np.ndarray for x in (*pair, shift))
        pair[0].sort()
        kept.append(pair[0])
        return {"sorted": pair[0] + shift, "count": 3}

    def f(x):
        y, like = 2 * x, {"sorted": x, "count": fd.ShapeDtypeStruct((), np.int8)}
        return fd.pure_callback(callback, like, (y, x), shift=1.0), y

    compiled = run(f)
    assert_close(compiled(xp.asarray([2.0, 1.0])), (3, [3, 5], [4, 2]))
    assert compiled(xp.zeros(2))[0]["count"].dtype == np.int8
    assert_close(kept[0], [2, 4])


@both_ways
@pytest.mark.parametrize("error", [KeyError, ValueError])
def test_its_exception_reaches_the_caller_from_inside_a_loop(run, error):
    def callback(x):
        if x > 2:
            raise error("too large")
        return x + 1

    f = run(lambda x: fd.fori_loop(0, 3, lambda _, x: fd.pure_callback(callback, x, x), x))
    with pytest.raises(error, match="too large"):
        f(1.0)
    assert f(0.0) == 3


@pytest.mark.parametrize(
    ("method", "shapes"),
    [
        ("sequential", [((2,), (2,))] * 3),
        ("sequential_unrolled", [((2,), (2,))] * 3),
        ("expand_dims", [((3, 2), (1, 2))]),
        ("broadcast_all", [((3, 2), (3, 2))]),
    ],
)
def test_vmap_methods(method, shapes):
    seen = []

    def callback(x, y):
        seen.append((x.shape, y.shape))
        return x + y

    f = fd.vmap(lambda x, y: fd.pure_callback(callback, x, x, y, vmap_method=method), (1, None))
    x, y = np.arange(6.0).reshape(2, 3), np.array([10.0, 20.0])
    assert_close(f(x, y), x.T + y)
    assert seen == shapes
    assert_close(fd.vmap(f, (None, 0))(x, np.stack([y, -y])), np.stack([x.T + y, x.T - y]))


@both_ways
def test_with_a_custom_rule_it_has_derivatives_of_any_order(run):
    @fd.custom_jvp
    def bessel(n, x):
        return fd.pure_callback(scipy.special.jv, x, n, x, vmap_method="broadcast_all")

    bessel.defjvps(None, lambda t, _, n, x: t * (bessel(n - 1, x) - bessel(n + 1, x)) / 2)
    xs = np.array([0.5, 2.0])
    found = run(fd.vmap(lambda x: second_derivatives(lambda x: bessel(1, x), x)))(xs)
    assert_close(found, (scipy.special.jvp(1, xs, 2),) * 4)


def test_without_one_a_derivative_is_an_error():
    def f(x):
        return fd.pure_callback(np.sin, x, x)

    for mode in (fd.grad, forward):
        with pytest.raises(UnsupportedError, match=r"pure_callback: sin has no derivative.*custom_jvp"):
            mode(f)(1.0)
        assert_close(mode(lambda x: x * f(fd.stop_gradient(x)))(1.0), np.sin(1))
        assert mode(lambda x: x * fd.pure_callback(np.int64, np.int64(0), x))(2.5) == 2


@pytest.mark.parametrize(
    ("callback", "error", "message"),
    [
        (lambda x: x[:1], ShapeError, r"float64\[1\] stands against float64\[2\]"),
        (lambda x: x.astype(np.float32), DTypeError, r"float32\[2\] stands against float64\[2\]"),
        (lambda x: None, TreeError, "structure"),
        (lambda x: "x", DTypeError, "must be an array"),
    ],
)
def test_results_are_checked(callback, error, message):
    with pytest.raises(error, match=f"^pure_callback: .*{message}"):
        fd.jit(lambda x: fd.pure_callback(callback, x, x))(np.ones(2))


def test_bad_input():
    with pytest.raises(UnsupportedError, match="vmap_method"):
        fd.vmap(lambda x: fd.pure_callback(np.sin, x, x))(np.ones(2))
    with pytest.raises(ArgumentError, match="vmap_method must be one of"):
        fd.pure_callback(np.sin, np.ones(2), np.ones(2), vmap_method="parallel")
    with pytest.raises(DTypeError, match="ShapeDtypeStruct"):
        fd.pure_callback(np.sin, (2,), np.ones(2))

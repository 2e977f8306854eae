"""User code may reuse the buffers that it hands back, and write to the arrays that it is handed."""

import collections
import dataclasses
import functools
from types import SimpleNamespace

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp

X = np.array([1.0, 2.0])
# Ways to hand back a NumPy buffer.
KINDS = {"numpy": lambda b: b, "view": lambda b: b[::-1][::-1], "shared": lambda b: xp.asarray(b, copy=False)}


@pytest.fixture(params=[*KINDS, "own", "lent"])
def reuse(request):
    """The identity, which always answers in the same memory."""
    buffer = np.empty(2) if request.param in KINDS else xp.empty(2)
    target = np.from_dlpack(buffer) if request.param == "lent" else buffer

    def store(x):
        target[...] = np.asarray(x)
        return KINDS.get(request.param, KINDS["numpy"])(buffer)

    return store


def test_results_residuals_and_cotangents(reuse):
    def backward(saved, g):
        reuse(np.zeros(2))
        return ({"x": reuse(2 * saved[0] * g["y"])},)

    square = fd.custom_vjp(lambda p: {"y": reuse(p["x"] ** 2)})
    square.defvjp(lambda p: (square(p), [p["x"]]), backward)
    same = fd.custom_vjp(lambda x: x)
    same.defvjp(lambda x: (x, reuse(np.ones(2))), lambda ones, g: (reuse(0 * X), g * ones)[1:])

    def f(x):
        a, b = square({"x": x})["y"], square({"x": 3 * x})["y"]
        return xp.sum(same(a) * b)

    value, slope = fd.value_and_grad(f)(X)
    np.testing.assert_allclose(value, 9 * np.sum(X**4))
    np.testing.assert_allclose(slope, 36 * X**3)
    np.testing.assert_allclose([fd.jacfwd(same)(X), fd.jacrev(same)(X)], [np.eye(2)] * 2)
    if isinstance(reuse(X), np.ndarray):  # A traced function may not write to an outer fd.Array.
        np.testing.assert_allclose(fd.jit(fd.jacrev(same))(X), np.eye(2))


@pytest.mark.parametrize("kind", [fd.custom_jvp, fd.custom_vjp])
def test_a_function_called_on_constants(reuse, kind):
    square = kind(lambda x: {"y": reuse(x * x)})
    np.testing.assert_allclose([square(X)["y"], square(2 * X)["y"]], [X**2, 4 * X**2])
    slope = fd.grad(lambda w: xp.sum(w * (square(X)["y"] + square(2 * X)["y"])))
    np.testing.assert_allclose(slope(X), 5 * X**2)


def test_tangents(reuse):
    double = fd.custom_jvp(lambda x: 2 * x)
    double.defjvp(lambda xs, ts: (2 * xs[0], reuse(2 * ts[0])))
    np.testing.assert_allclose(fd.jvp(lambda x: double(x) + double(5 * x), (X,), (X,))[1], 12 * X)


def test_terms_of_defjvps(reuse):
    def first(t, out, x, y):
        out *= 0
        x *= 0
        return reuse(t * y)

    product = fd.custom_jvp(lambda x, y: x * y)
    product.defjvps(first, lambda t, out, x, y: reuse(t * x))
    np.testing.assert_allclose(fd.jvp(product, (X, 3 * X), (X, X)), [3 * X**2, 4 * X**2])


def test_a_rule_that_writes_to_its_arguments():
    def backward(scale, x, g):
        scale *= 2
        x *= scale
        g *= x
        return (g,)

    f = fd.custom_vjp(lambda scale, x: scale * x * x, nondiff_argnums=0)
    f.defvjp(lambda scale, x: (f(scale, x), x), backward)
    scale, x, g = X.copy(), X.copy(), X.copy()
    pullback = fd.vjp(lambda x: f(scale, x) + x, x)[1]
    for _ in range(2):
        np.testing.assert_allclose(pullback(g)[0], 2 * X**3 + X)
    np.testing.assert_array_equal([scale, x, g], [X] * 3)


def test_the_carry_of_a_while_loop(reuse):
    def step(state):
        count, last, _ = state
        return count + 1, reuse(last + 1), last

    _, last, before = fd.while_loop(lambda state: state[0] < 3, step, (0, X, X))
    np.testing.assert_allclose([last, before], [X + 3, X + 2])


def test_constants_of_traced_bodies_and_of_closures(reuse):
    choose = fd.jit(lambda p: fd.cond(p, lambda: reuse(X), lambda: reuse(2 * X)))
    if isinstance(reuse(X), np.ndarray):  # A traced function may not write to an outer fd.Array.
        np.testing.assert_allclose([choose(True), choose(False)], [X, 2 * X])
    pullback, slope = (each(lambda x: x * reuse(X), X)[1] for each in (fd.vjp, fd.linearize))
    reuse(0 * X)
    np.testing.assert_allclose([pullback(X)[0], slope(X)], [X * X] * 2)


def test_callbacks(reuse):
    def f(x):
        return fd.pure_callback(reuse, x, x) + fd.pure_callback(reuse, x, 2 * x)

    np.testing.assert_allclose([f(X), fd.jit(f)(X)], [3 * X] * 2)


def test_an_auxiliary_result_outlives_the_backward_pass(reuse):
    f = fd.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), lambda _, g: (reuse(g),))
    aux = fd.grad(lambda x: (xp.sum(f(x)), {"seen": xp.asarray(reuse(X))}), has_aux=True)(X)[1]
    np.testing.assert_allclose(aux["seen"], X)


def test_an_auxiliary_result_outlives_the_next_call(reuse):
    def f(x):
        return xp.sum(x), [reuse(fd.stop_gradient(x))]

    for run in (fd.grad(f, has_aux=True), fd.jacfwd(f, has_aux=True), lambda x: fd.vjp(f, x, has_aux=True)):
        first, second = run(X)[-1], run(2 * X)[-1]
        np.testing.assert_allclose([first[0], second[0]], [X, 2 * X])


@dataclasses.dataclass(frozen=True, slots=True)
class Context:
    slope: object

    def get(self):
        return self.slope


SHARED = SimpleNamespace()
SHARED.itself = SHARED
# Ways to hold an array in something that is not a pytree, and to read it.
HOLDERS = {
    "dataclass": (Context, Context.get),
    "nested": (lambda x: SimpleNamespace(all={"a": [Context(x)]}), lambda s: s.all["a"][0].slope),
    "deque": (lambda x: Context(collections.deque([x])), lambda s: s.slope[0]),
    "memoryview": (lambda x: np.asarray(x).data, np.asarray),
    "closure": (lambda x: lambda: x, lambda f: f()),
    "default": (lambda x: lambda y=x: y, lambda f: f()),
    "partial": (lambda x: functools.partial(np.add, x), lambda f: f(0)),
    "method": (lambda x: Context(x).get, lambda f: f()),
    "reassigned": (lambda x: setattr(SHARED, "slope", x.copy()) or SHARED, lambda s: s.slope),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_arrays_inside_residual_objects(reuse, name):
    hold, read = HOLDERS[name]
    square = fd.custom_vjp(lambda x: x * x)
    square.defvjp(lambda x: (x * x, hold(reuse(2 * x))), lambda held, g: (g * read(held),))
    np.testing.assert_allclose(fd.grad(lambda x: xp.sum(square(square(x))))(X), 4 * X**3)


def test_a_residual_object_whose_arrays_are_unchanged_is_not_copied():
    state = SimpleNamespace(slope=2 * X, calls=0)

    def backward(held, g):
        held.calls += 1
        return (g * held.slope,)

    f = fd.custom_vjp(lambda x: 2 * X * x)
    f.defvjp(lambda x: (f(x), state), backward)
    np.testing.assert_allclose(fd.grad(lambda x: xp.sum(f(f(x))))(X), 4 * X * X)
    assert state.calls == 2


def test_the_result_of_a_checkpoint(reuse):
    f = fd.checkpoint(lambda x: reuse(x))
    np.testing.assert_array_equal([f(X), f(2 * X)], [X, 2 * X])


def test_gradcheck(reuse):
    def square(slope):
        f = fd.custom_vjp(lambda x: reuse(x * x))
        f.defvjp(lambda x: (x * x, x), lambda x, g: (slope * x * g,))
        return f

    fd.gradcheck(square(2), (X,), order=1)
    with pytest.raises(AssertionError, match="differs"):
        fd.gradcheck(square(0), (X,), order=1)

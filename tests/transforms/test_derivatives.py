"""grad, vjp, jvp and linearize, and the second-order products."""

import itertools
import math
from collections import namedtuple

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from benchmarks.checkpoint_memory import peak_bytes
from fandhe.core.errors import (
    ArgumentError,
    DTypeError,
    NonScalarError,
    ShapeError,
    TreeError,
    UnsupportedError,
)
from tests.transforms.comparing import assert_close, forward, normal

Point = namedtuple("Point", "x y")


def product(a, b, c=1.0, *, label="none"):
    return a * b**2 * c**3


@pytest.mark.parametrize(
    ("argnums", "wanted"),
    [(0, 72), (-1, 216), ((1,), (96,)), ([2, 0], (216, 72)), (np.int64(1), 96), ((), ())],
)
def test_argnums(argnums, wanted):
    for transform in (fd.grad, fd.jacfwd, fd.jacrev):
        found = transform(product, argnums)(2.0, 3.0, 2.0, label="any")
        assert fd.tree.structure(found) == fd.tree.structure(wanted)
        assert_close(found, wanted)


def test_pytrees_and_unused_leaves():
    def f(p):
        return p["point"].x * xp.sum(p["list"][0])

    p = {"point": Point(2.0, 5.0), "list": [np.ones(2, np.float32), None]}
    found = fd.grad(f)(p)
    assert list(found) == ["point", "list"] and type(found["point"]) is Point and found["list"][1] is None
    assert found["list"][0].dtype == np.float32
    assert_close(found, ([2, 2], 2, 0))


def test_has_aux():
    def f(x):
        return x**2, {"name": "square", "cube": x**3, "count": 1}

    auxes = [
        fd.grad(f, has_aux=True)(2.0)[1],
        fd.value_and_grad(f, has_aux=True)(2.0)[0][1],
        fd.jvp(f, (2.0,), (1.0,), has_aux=True)[2],
        fd.vjp(f, 2.0, has_aux=True)[2],
        fd.linearize(f, 2.0, has_aux=True)[2],
        *(mode(f, has_aux=True)(2.0)[1] for mode in (fd.jacfwd, fd.jacrev, fd.jacobian, fd.hessian)),
    ]
    assert [(aux["name"], float(aux["cube"]), aux["count"]) for aux in auxes] == [("square", 8, 1)] * 9
    assert fd.grad(lambda x: fd.grad(f, has_aux=True)(x)[1]["cube"])(2.0) == 12


def by_vjp(f):
    return lambda x: fd.vjp(f, x)[1](1.0)[0]


def by_linearize(f):
    return lambda x: fd.linearize(f, x)[1](1.0)


def by_graph(f):
    return lambda x: fd.jvp_create_graph(f, (x,), (1.0,))[1]


def batched(f):
    return lambda x: fd.vmap(f)(xp.stack([-x, x]))[1]


def replayed(f):
    return lambda x: fd.fori_loop(0, 1, lambda _, y: f(y), x)


MODES = [fd.grad, forward, by_vjp, by_linearize, by_graph, fd.jacfwd, fd.jacrev]


def nth_derivative(n, x):
    """Of x * exp(2 * x)."""
    return (2**n * x + n * 2.0 ** (n - 1)) * math.exp(2 * x)


@pytest.mark.parametrize("outer", [*MODES, batched, replayed])
def test_every_nesting_of_three(outer):
    for nest in itertools.product([outer], *[[*MODES, batched, replayed]] * 2):

        def f(x):
            return x * xp.exp(2 * x)

        for transform in nest[::-1]:
            f = transform(f)
        assert_close(f(0.3), nth_derivative(sum(each in MODES for each in nest), 0.3))


def test_eighth_order():
    def f(x):
        return x * xp.exp(2 * x)

    for transform in [fd.grad, forward, batched] * 4:
        f = transform(f)
    assert_close(f(0.3), nth_derivative(8, 0.3))


@pytest.mark.parametrize(("outer", "inner"), list(itertools.product(MODES, repeat=2)))
def test_perturbations_are_not_confused(outer, inner):
    assert outer(lambda x: x * inner(lambda y: x + y)(1.0))(1.0) == 1
    assert outer(lambda x: x * inner(lambda y: x * y)(x))(3.0) == 6
    assert outer(lambda x: x * inner(lambda y: x)(x))(3.0) == 0
    assert outer(lambda x: inner(lambda y: fd.stop_gradient(x * y) * y * x)(x))(3.0) == 9


def test_pullbacks_and_linear_maps_are_differentiable_and_reusable():
    calls = []

    def f(x):
        calls.append(x)
        return xp.sin(x) if x[0] > 0 else x

    x = np.array([1.0, 2.0])
    pullback = fd.vjp(f, x)[1]
    for linear in (fd.linearize(f, x)[1], lambda v: pullback(v)[0]):
        assert_close((linear(x), linear(2 * x)), (x * np.cos(x), 2 * x * np.cos(x)))
        for whole in (fd.vmap(linear)(np.eye(2)), fd.jacrev(linear)(x), fd.jacfwd(fd.jit(linear))(x)):
            assert_close(whole, np.diag(np.cos(x)))
    assert len(calls) == 2


def test_linearize_through_a_compiled_function():
    y, linear = fd.linearize(lambda x: float(fd.stop_gradient(y := fd.jit(xp.square)(x))) * y, 3.0)
    assert_close((y, linear(1.0)), (81, 54))


@pytest.mark.parametrize("mode", MODES)
def test_python_control_flow_masks_and_assignment(mode):
    def f(x):
        y = x * xp.asarray([1.0, -1.0, 2.0])
        while y[0] < 10:
            y *= x
        y[0] = y[int(x)] if x > 0 else 0
        return xp.sum(y[y > 0])

    assert_close((mode(f)(2.0), mode(mode(f))(2.0)), (4 * 32, 4 * 48))


def test_a_long_chain_needs_no_recursion():
    def f(x):
        for _ in range(5000):
            x = x + 1
        return x

    assert (fd.grad(f)(0.0), by_linearize(f)(0.0)) == (1, 1)


def test_the_backward_pass_saves_only_what_it_reads():
    def f(x):
        for _ in range(50):
            x = (2 * x + 1)[::-1]
        return xp.sum(x)

    assert peak_bytes(fd.grad(f), np.ones(10_000)) < 6 * 80_000


def test_integer_and_constant_results():
    def f(x):
        return xp.argmax(x), xp.astype(x, xp.int32), 2.0, x > 0

    x = np.array([1.0, 2.0])
    ys, slopes = fd.jvp(f, (x,), (x,))
    assert not any(np.any(slope) for slope in slopes)
    assert_close((fd.vjp(f, x)[1](ys), fd.grad(lambda x: 2.0)(x)), ([0, 0], [0, 0]))
    assert_close(fd.grad(product, (0, 1), allow_int=True)(2.0, 3), (9, 0))


def test_holomorphic():
    z = 1 + 2j
    for transform in (fd.grad, fd.jacfwd, fd.jacrev, fd.jacobian):
        assert_close(transform(lambda z: z**3, holomorphic=True)(z), 3 * z**2)
        with pytest.raises(DTypeError, match="must be complex"):
            transform(abs, holomorphic=True)(z)
    assert_close(fd.hessian(lambda z: z**3, holomorphic=True)(z), 6 * z)


def test_hvp():
    a, x, v = normal(3, 3), normal(3), normal(3, seed=1)
    found = fd.hvp(lambda x, s: s["s"] * x @ a @ x, (x, {"s": 2.0}), (v, {"s": 0.5}))
    assert type(found) is tuple and type(found[0]) is np.ndarray
    assert_close(found, ((a + a.T) @ (2 * v + 0.5 * x), x @ (a + a.T) @ v))


def test_jvp_create_graph():
    calls = []

    def f(x, s):
        calls.append(x)
        return s * x**2

    x, v, u = normal(3), normal(3, seed=1), normal(3, seed=2)
    wanted = (2 * 3 * v * u + 2 * x * u, np.sum(2 * x * v * u))
    y, jv = result = fd.jvp_create_graph(f, (x, 3.0), (v, 1.0))
    assert_close((y, jv, result[1]), (3 * x**2, 6 * x * v + x**2, jv))
    x[:], v[:], jv[:] = 0, 0, 0
    assert_close((result.vjp(u), result.vjp(u)), (wanted, wanted))
    assert len(calls) == 1


def test_jvp_create_graph_under_other_transforms():
    def f(x, v):
        result = fd.jvp_create_graph(lambda x: x**4, (x,), (v,))
        return result[0] + result[1] + result.vjp(x)[0]

    wanted = (4 * 8 + 12 * 4 * 3 + 36 * 4 * 3, 4 * 8 + 12 * 8)
    assert_close(fd.jit(fd.grad(f, (0, 1)))(2.0, 3.0), wanted)
    assert_close(fd.jacfwd(f, (0, 1))(2.0, 3.0), wanted)
    left = fd.vmap(lambda x: fd.jvp_create_graph(xp.square, (x,), (x,)))(np.ones(2))
    assert_close(tuple(left), ([1, 1], [2, 2]))
    with pytest.raises(UnsupportedError, match="the graph stays behind"):
        left.vjp(np.ones(2))


X = np.ones(2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fd.grad(xp.sin)(X), NonScalarError, r"^grad: .* not float64\[2\]"),
        (lambda: fd.grad(xp.sin)(X[:1]), NonScalarError, r"float64\[1\]"),
        (lambda: fd.grad(lambda x: (x, x))(1.0), NonScalarError, "has_aux=True"),
        (lambda: fd.grad(lambda x: None)(1.0), NonScalarError, "not None"),
        (lambda: fd.grad(lambda x: "a")(1.0), DTypeError, "result must be an array"),
        (lambda: fd.grad(lambda x: x > 0)(1.0), DTypeError, r"not bool\[\]"),
        (lambda: fd.grad(lambda x: x * 1j)(1.0), DTypeError, "xp.real"),
        (lambda: fd.grad(xp.sin)(1), DTypeError, "Pass 1.0 rather than 1"),
        (lambda: fd.grad(xp.sin)({"a": [1.0, 2]}), DTypeError, r"at \['a'\]\[1\] is int64"),
        (lambda: fd.grad(xp.sin)(object()), DTypeError, "register_node"),
        (lambda: fd.grad(xp.sin, has_aux=True)(1.0), DTypeError, "must return a pair"),
        (lambda: fd.grad(xp.sin, 1)(1.0), ArgumentError, "argnums=1 does not fit"),
        (lambda: fd.grad(product)(a=1.0, b=1.0), ArgumentError, "by position"),
        (lambda: fd.grad(product, (0, -2))(1.0, 1.0), ArgumentError, "twice"),
        (lambda: fd.grad(X), DTypeError, r"Write grad\(f\)\(x\)"),
        (lambda: fd.jvp(xp.sin, X, X), DTypeError, r"write \(x,\)"),
        (lambda: fd.jvp(xp.sin, (X,), (1.0,)), ShapeError, "Nothing is broadcast"),
        (lambda: fd.jvp(xp.sin, (X,), (X.astype(np.float32),)), DTypeError, "float32.* against float64"),
        (lambda: fd.jvp(xp.sin, (1.0,), (1j,)), DTypeError, "complex128"),
        (lambda: fd.jvp(xp.sin, (X,), (X, X)), TreeError, "structure of the primals"),
        (lambda: fd.jvp(xp.sin, (1,), (1,)), DTypeError, "^jvp: .* int64"),
        (lambda: fd.vjp(xp.sin, X)[1](np.ones(3)), ShapeError, "^vjp: the cotangent"),
        (lambda: fd.vjp(xp.sin, X)[1]([X]), TreeError, "^vjp: the cotangent"),
        (lambda: fd.linearize(xp.sin, X)[1](1.0), ShapeError, "^linearize: the tangents"),
        (lambda: fd.hvp(xp.sin, (X,), (X,)), NonScalarError, "^hvp: "),
        (lambda: fd.jvp_create_graph(xp.sin, (X,), (X,)).vjp(1.0), ShapeError, "^jvp_create_graph: "),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()

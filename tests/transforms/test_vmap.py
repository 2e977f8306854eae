import itertools

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.core.errors import ArgumentError, AxisError, DTypeError, ShapeError, TracerBoolError, TreeError
from tests.transforms.comparing import assert_close, normal


@pytest.mark.parametrize(("a_axis", "b_axis"), list(itertools.product([0, 1, -1, None], repeat=2)))
def test_axes(a_axis, b_axis):
    a, b = normal(5, 2, 3), normal(5, 3, 4)
    a, b = (x if axis is not None else x[0] for x, axis in ((a, a_axis), (b, b_axis)))
    args = [x if axis is None else np.moveaxis(x, 0, axis) for x, axis in ((a, a_axis), (b, b_axis))]
    for out_axis in (0, 1, -1):
        found = fd.vmap(xp.matmul, [a_axis, b_axis], out_axis, axis_size=5)(*args)
        assert_close(found, np.moveaxis(np.broadcast_to(a @ b, (5, 2, 4)), 0, out_axis))


def test_pytrees_of_axes_keywords_and_other_objects():
    def f(p, name, *, shift):
        return {"sum": p["x"] + p["rest"][0] + shift, "same": (p["rest"][1], len(name))}

    x, shift = normal(2, 3), normal(3)
    mapped = fd.vmap(f, ({"x": 1, "rest": None}, None), {"sum": 1, "same": (0, None)})
    assert_close(mapped({"x": x, "rest": [1.0, 2.0]}, "ab", shift=shift), ([2, 2, 2], 2, x + 1 + shift))


def test_nesting_closures_and_one_call():
    calls, x, y = [], normal(2), normal(3)

    def row(a):
        calls.append(a)
        return fd.vmap(lambda b: fd.vmap(lambda c: (a * b + c, a))(x))(y)

    total, same = fd.vmap(row)(x)
    assert_close((total, same), (np.outer(x, y)[..., None] + x, np.broadcast_to(x[:, None, None], (2, 3, 2))))
    assert len(calls) == 1


def test_per_example_gradients_and_the_gradient_of_a_batch():
    def loss(w, x):
        return xp.sin(w @ x)

    w, xs = normal(3), normal(4, 3)
    rows = np.cos(xs @ w)[:, None] * xs
    assert_close(fd.vmap(fd.grad(loss), (None, 0))(w, xs), rows)
    assert_close(fd.grad(lambda w: xp.sum(fd.vmap(loss, (None, 0))(w, xs)))(w), rows.sum(0))


def test_assignment_to_an_unbatched_array_stays_inside():
    def one_hot(i, blank):
        blank[i] = 1
        return blank

    blank = xp.zeros(3)
    assert_close(
        (fd.vmap(one_hot, (0, None))(np.array([2, 0]), blank), blank), (np.eye(3)[[2, 0]], [0, 0, 0])
    )


@pytest.mark.parametrize("size", [0, 1])
def test_small_batches(size):
    found = fd.vmap(fd.value_and_grad(lambda x: xp.max(x[1:] @ xp.ones((2, 2)))))(np.ones((size, 3)))
    assert_close(found, (np.full(size, 2), np.tile([0, 1, 1], (size, 1))))


def test_results_that_were_broadcast_can_be_written():
    for x in (np.ones(2), xp.ones(2)):
        out = fd.vmap(lambda x: 1.0)(x)
        out[0] = 5
        assert_close(out, [5, 1])


X = np.ones((2, 3))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fd.vmap(xp.add)(X, {"a": X.T}), ShapeError, r"argument 0 has 2, argument 1\['a'\] has 3"),
        (lambda: fd.vmap(xp.sin, axis_size=4)(X), ShapeError, "axis_size has 4"),
        (lambda: fd.vmap(xp.sin, None, axis_size=-1)(X), ArgumentError, "axis_size must be"),
        (lambda: fd.vmap(xp.sin, None)(X), ArgumentError, "no argument is mapped"),
        (lambda: fd.vmap(xp.sin, 2)(X), AxisError, r"^vmap: .*argument 0.*float64\[2,3\]"),
        (lambda: fd.vmap(xp.add)(X, 1.0), AxisError, r"^vmap: .*argument 1.*in_axes=None"),
        (lambda: fd.vmap(xp.add)(X, "a"), DTypeError, r"^vmap: .*argument 1.*in_axes=None"),
        (lambda: fd.vmap(xp.sin, 0.5)(X), DTypeError, "integer"),
        (lambda: fd.vmap(xp.sin, 0, 2)(X), AxisError, "out_axes"),
        (lambda: fd.vmap(xp.sin, 0, None)(X), ArgumentError, "depends on a mapped argument"),
        (lambda: fd.vmap(xp.sin, (0, 0))(X), TreeError, "in_axes"),
        (lambda: fd.vmap(xp.sin, 0, (0, 0))(X), TreeError, "out_axes"),
        (lambda: fd.vmap(lambda x: x + xp.ones(2))(X), ShapeError, r"shapes \(3,\) and \(2,\)"),
        (lambda: fd.vmap(lambda x: x.reshape(2))(X), ShapeError, r"float64\[3\]"),
        (lambda: fd.vmap(lambda x: x @ xp.ones(2))(X), ShapeError, "3"),
        (lambda: fd.vmap(lambda x: x if x[0] else -x)(X), TracerBoolError, "differ from one example"),
        (lambda: fd.vmap(lambda x, i: x[i])(X, np.array([0, 3])), IndexError, "index 3"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()

"""Derivatives where other libraries give NaN or a wrong number, and the conventions at kinks."""

import math

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from tests.transforms.comparing import assert_close, forward, second_derivatives


def inverse_distances(points):
    r = xp.sqrt(xp.sum((points[:, None] - points) ** 2, axis=-1))
    return xp.sum(xp.where(xp.eye(2) == 0, 1 / r, 0))


def masked_product(w):
    data = xp.asarray([[1, 2], [math.nan, 0], [3, 4]])
    return xp.sum(xp.where(xp.asarray([True, False, True]), data @ w, 0))


def first_derivatives(f):
    return lambda x: (fd.jacrev(f)(x), fd.jacfwd(f)(x))


def curvatures(f):
    return lambda x: second_derivatives(f, x)


def hessians(f):
    return lambda x: tuple(
        outer(inner(f))(x) for outer in (fd.jacfwd, fd.jacrev) for inner in (fd.jacfwd, fd.jacrev)
    )


def first_rows(x):
    return tuple(
        rows[0] for rows in first_derivatives(lambda x: xp.stack([3 * x[0] * x[1], xp.sqrt(x[1])]))(x)
    )


def polynomial(x):
    return xp.sum(xp.asarray([5, 3, 4]) * x ** xp.asarray([0.0, 1.0, 2.0]))


# A function that gives the derivative in several modes, the point, and the right value.
CASES = {
    "not selected": (
        first_derivatives(inverse_distances),
        [[0, 0], [3, 4]],
        [[0.048, 0.064], [-0.048, -0.064]],
    ),
    "masked data": (first_derivatives(masked_product), [1, 1], [4, 6]),
    "another output": (first_rows, [2, -1], [-3, 6]),
    "not indexed": (first_derivatives(lambda x: xp.log(x)[0]), [2, 0, -1], [0.5, 0, 0]),
    "overwritten": (first_derivatives(lambda x: xp.sum((1 / x).at[0].set(0))), [0, 2], [0, -0.25]),
    "clipped away": (first_derivatives(lambda x: xp.clip(xp.log(x), -5, 5)), 0, 0),
    "not selected, twice": (curvatures(lambda x: xp.where(x > 0, xp.sqrt(x), x * x)), -1, 2),
    "a zero factor, twice": (curvatures(lambda x: xp.sin(x) * xp.sin(x)), 0, 2),
    "the price": (first_derivatives(lambda x: xp.cos(xp.sqrt(x))), 0, 0),
    "norm at the origin": (first_derivatives(lambda x: xp.linalg.vector_norm(x) ** 2), [0, 0], [0, 0]),
    "zeros in a running product": (
        curvatures(lambda t: xp.sum(xp.cumulative_prod(xp.stack([2 + t, t, 3 + t])))),
        0,
        12,
    ),
    "zeros in a product": (hessians(xp.prod), [0, 0, 3], [[0, 3, 0], [3, 0, 0], [0, 0, 0]]),
    "powers at zero": (curvatures(polynomial), 0, 8),
    "an exponent of zero": (
        hessians(lambda v: v[0] ** v[1]),
        [4, 0],
        [[0, 1 / 4], [1 / 4, math.log(4) ** 2]],
    ),
    "a base of zero": (hessians(lambda v: v[0] ** v[1]), [0, 2], [[2, 0], [0, 0]]),
    "zero to the zero": (first_derivatives(lambda v: v[0] ** v[1]), [0, 0], [0, 0]),
    "a negative base": (curvatures(lambda x: x**3.0), -2, -12),
    "cancellation": (first_derivatives(xp.tanh), 22, 1 / math.cosh(22) ** 2),
    "overflow": (first_derivatives(lambda t: xp.asinh(xp.exp(t))), 400, 1),
    "overflow, twice": (curvatures(lambda t: t * t + xp.logaddexp(t, 0)), -900, 2),
    "both terms absent": (first_derivatives(lambda v: xp.logaddexp(*v)), [-math.inf] * 2, [0.5, 0.5]),
    "a constant function": (first_derivatives(lambda x: xp.clip(x, 2, 2)), 2, 0),
    "clip at its bounds": (first_derivatives(lambda x: xp.sum(xp.clip(x, 1, 2))), [0, 1, 2, 3], [0, 1, 1, 0]),
    "clip in its bounds": (first_derivatives(lambda v: xp.clip(v[0], v[1], v[2])), [0, 1, 2], [0, 1, 0]),
    "relu": (first_derivatives(fd.nn.relu), 0, 0),
    "abs": (first_derivatives(abs), 0, 0),
    "complex abs": (first_derivatives(lambda x: abs(x * 1j)), 0, 0),
    "hypot": (first_derivatives(lambda v: xp.hypot(*v)), [0, 0], [0, 0]),
    "atan2": (first_derivatives(lambda v: xp.atan2(*v)), [0, 0], [0, 0]),
    "std": (first_derivatives(xp.std), [3, 3], [0, 0]),
    "ties in max": (first_derivatives(xp.max), [2, 1, 2, 2], [1 / 3, 0, 1 / 3, 1 / 3]),
    "ties in maximum": (first_derivatives(lambda v: xp.maximum(*v)), [2, 2], [0.5, 0.5]),
    "ties in minimum": (first_derivatives(lambda x: xp.minimum(x, x)), 2, 1),
    "remainder": (first_derivatives(lambda v: v[0] % v[1]), [-7, 2], [1, 4]),
    "copysign": (first_derivatives(lambda v: xp.copysign(*v)), [3, -0.0], [-1, 0]),
}


def check(name, found):
    assert_close(found, (CASES[name][2],) * len(found), atol=0)


@pytest.mark.parametrize("name", CASES)
def test_op_by_op(name):
    derivatives, point, _ = CASES[name]
    check(name, derivatives(xp.asarray(point, dtype=float)))


def test_compiled():
    points = {name: np.array(point, float) for name, (_, point, _) in CASES.items()}
    everything = fd.jit(lambda xs: {name: CASES[name][0](x) for name, x in xs.items()})
    for name, found in everything(points).items():
        check(name, found)


def test_the_gradient_in_a_complex_argument_points_uphill():
    def f(z):
        return abs(z - 1j) ** 2

    assert_close(fd.grad(f)(3 + 5j), 6 + 8j)
    assert_close(forward(lambda t: f(3 + 5j + t * (6 + 8j)))(0.0), 100)

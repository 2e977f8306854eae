import numpy as np

import fandhe as fd
import fandhe.numpy as xp
from fandhe.control.call import barrier_p
from fandhe.control.curvature.rarely import rarely
from fandhe.control.for_loop import for_values
from fandhe.control.scratch import scratch_p
from fandhe.control.side_effects import progress_p
from fandhe.primitives.arithmetic import surrogate, with_square
from fandhe.primitives.checks import forbid_derivative_p
from fandhe.primitives.transcendental import sin
from fandhe.transforms.debugging import probe_p
from tests.primitives.table import Row, integers, real


def cell(w, h, x):
    return np.tanh(h * w + x), h * x


def scanned(w, h, xs):
    return fd.scan(lambda h, x: cell(w, h, x), h, xs)


def looped(w, h, xs):
    ys = []
    for x in xs:
        h, y = cell(w, h, x)
        ys.append(y)
    return h, np.stack(ys)


def grown(x, rate):
    return fd.while_loop(lambda x: x.sum() < 9, lambda x: x * rate + 0.5, x, max_steps=12)


def grown_in_python(x, rate):
    while x.sum() < 9:
        x = x * rate + 0.5
    return x


def counted(x, rate):
    x, rate = (xp.asarray(each)._value for each in (x, rate))

    def step(k, carry):
        return [(xp.sin(fd.Array(carry[0]) * fd.Array(rate)) + xp.astype(fd.Array(k), x.dtype))._value]

    return fd.Array(for_values(step, 3, [x], reverse=True)[0])


def counted_with_slopes(x, rate):
    value, slopes = fd.value_and_grad(lambda *xs: xp.sum(counted(*xs) ** 2), (0, 1))(x, rate)
    return value, *slopes


def slopes_in_python(x, rate):
    in_x, in_rate = np.ones_like(x), np.zeros_like(x)
    for k in (2, 1, 0):
        slope = np.cos(x * rate)
        x, in_x, in_rate = np.sin(x * rate) + k, slope * rate * in_x, slope * (x + rate * in_rate)
    return np.sum(x * x), 2 * x * in_x, np.sum(2 * x * in_rate)


def counted_in_python(x, rate):
    for k in (2, 1, 0):
        x = np.sin(x * rate) + k
    return x


def square_root(a):
    return fd.custom_root(
        lambda x: x * x - a, a, lambda f, x: xp.sqrt(x), lambda g, y: y / g(xp.ones_like(y))
    )


def divided(a, b):
    return fd.custom_linear_solve(lambda x: a * x, b, lambda f, b: b / a, symmetric=True)


@fd.custom_jvp
def scaled_sine(x, y):
    return np.sin(x) * y


scaled_sine.defjvps(lambda t, _, x, y: t * np.cos(x) * y, lambda t, _, x, y: t * np.sin(x))


@fd.custom_vjp
def scaled_exp(x, y):
    return np.exp(x) * y


scaled_exp.defvjp(
    lambda x, y: (scaled_exp(x, y), (np.exp(x), y)), lambda r, g: (g * r[0] * r[1], np.sum(g * r[0]))
)


def on_values(primitive, **params):
    return lambda *xs: fd.tree.map(fd.Array, primitive(*(xp.asarray(x)._value for x in xs), **params))


def called_back(x):
    return fd.pure_callback(lambda x: np.sort(x, -1), x, x, vmap_method="expand_dims")


def with_effects(x):
    fd.debug.callback(lambda x: None, x)
    progress_p(np.int64(0), host=lambda values: None)
    return 2 * x


def slope_of_springs(x):
    return fd.grad(lambda x: xp.sum((abs(x) - 1) ** 2))(x)


def rarely_taken(x, y):
    x, y = (xp.asarray(each)._value for each in (x, y))
    return fd.Array(rarely(y == y, lambda x, y: [sin(x) * y], [x, y], [x])[0])


BRANCHES = [lambda x, y: x * y, lambda x, y: np.sin(x), lambda x, y: x[::-1] + y * y]

ROWS = [
    Row("custom_jvp", scaled_sine, lambda x, y: np.sin(x) * y, (real(3), real())),
    Row("custom_vjp", scaled_exp, lambda x, y: np.exp(x) * y, (real(3), real())),
    Row("checkpoint", fd.checkpoint(cell), cell, (real(), real(2), real(2))),
    Row("barrier", on_values(barrier_p), lambda *xs: xs, (real(2), real(3), integers(2))),
    Row("scratch", on_values(scratch_p, shape=(2,), dtype=np.dtype(float)), lambda _: np.zeros(2), (real(),)),
    Row("probe", on_values(probe_p, place="", result=True), lambda x: x, (real(3),)),
    Row(
        "forbid_derivative",
        on_values(forbid_derivative_p, order=2, error=ValueError, message=""),
        lambda x, _: x,
        (real(3), lambda _: np.ones(3) < 0),
    ),
    Row("surrogate", lambda x: on_values(surrogate)(x * x, x**2), np.square, (real(3),)),
    Row("with_square", lambda x: on_values(with_square)(x, x * x), lambda x: x, (real(3),)),
    Row("first_derivative", slope_of_springs, lambda x: 2 * (x - np.sign(x)), (real(3),)),
    Row("rarely", rarely_taken, lambda x, y: np.sin(x) * y, (real(3), real())),
    Row("pure_callback", called_back, np.sort, (integers(5),)),
    *(Row(name, with_effects, lambda x: 2 * x, (real(2),)) for name in ("debug_callback", "progress")),
    Row("scan", scanned, looped, (real(), real(2), real(3, 2))),
    Row("for", counted, counted_in_python, (real(2), real())),
    *(
        Row(name, counted_with_slopes, slopes_in_python, (real(2), real()))
        for name in ("reversible", "reverse_loop")
    ),
    Row("implicit_root", square_root, np.sqrt, (real(2, low=0.5),)),
    Row("linear_solve", divided, lambda a, b: b / a, (real(2, low=0.5), real(2))),
    Row("while", grown, grown_in_python, (real(2, low=0.1), real(low=1.3))),
    Row(
        "cond",
        lambda k, x, y: fd.switch(k, BRANCHES, x, y),
        lambda k, x, y: BRANCHES[k](x, y),
        (integers(low=0, high=3), real(3), real()),
    ),
]

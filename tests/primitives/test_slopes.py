"""Each smooth elementwise rule against closed forms in mpmath, from tiny to infinite arguments."""

import functools
import itertools

import mpmath as mp
import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.core.primitive import PRIMITIVES
from fandhe.primitives import arithmetic, transcendental
from fandhe.primitives.elementwise import Elementwise

RTOL = {"float64": 1e-9, "float32": 1e-5}
MIDDLE = [1e-8, 0.3, 1, 2.5, 22]
# By the number of arguments and their dtype.
SIZES = {
    (1, "float64"): [
        *(1e-300, 1e-200, 1e-160, 1e-100, 1e-20, *MIDDLE, 1 - 1e-10, 1 + 1e-10),
        *(300, 400, 700, 900, 1e20, 1e100, 1e160, 1e200, 1e300, np.inf),
    ],
    (2, "float64"): [1e-200, 1e-100, 1e-20, 0.3, 1, 3, 40, 900, 1e20, 1e100, 1e200, np.inf],
    (1, "float32"): [1e-36, 1e-20, *MIDDLE, 1 - 1e-6, 1 + 1e-6, 80, 1e10, 1e20, 1e36, np.inf],
    (2, "float32"): [1e-25, 1e-8, 0.25, 1, 3, 40, 1e10, 1e25, np.inf],
}


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def bell(x):
    return sigmoid(x) * sigmoid(-x)


def power_slopes(x, y):
    if x <= 0:
        raise ValueError
    log, power = mp.log(x), mp.exp(y * mp.log(x))
    return y * power / x, power * log, y * (y - 1) * power / x**2, power / x * (1 + y * log), power * log**2


def hypot_slopes(x, y):
    r = mp.hypot(x, y)
    return x / r, y / r, y * y / r**3, -x * y / r**3, x * x / r**3


def atan2_slopes(x, y):
    s = x * x + y * y
    return y / s, -x / s, -2 * x * y / s**2, (x * x - y * y) / s**2, 2 * x * y / s**2


# The first derivatives and then the second: f', f'', or f_x, f_y, f_xx, f_xy, f_yy.
SLOPES = {
    "square": lambda x: (2 * x, 2),
    "sqrt": lambda x: (1 / (2 * mp.sqrt(x)), -1 / (4 * x * mp.sqrt(x))),
    "exp": lambda x: (mp.exp(x), mp.exp(x)),
    "expm1": lambda x: (mp.exp(x), mp.exp(x)),
    "log": lambda x: (1 / x, -1 / x**2),
    "log1p": lambda x: (1 / (1 + x), -1 / (1 + x) ** 2),
    "log2": lambda x: (1 / (x * mp.log(2)), -1 / (x * x * mp.log(2))),
    "log10": lambda x: (1 / (x * mp.log(10)), -1 / (x * x * mp.log(10))),
    "sigmoid": lambda x: (bell(x), -bell(x) * mp.tanh(x / 2)),
    "sin": lambda x: (mp.cos(x), -mp.sin(x)),
    "cos": lambda x: (-mp.sin(x), -mp.cos(x)),
    "tan": lambda x: (mp.sec(x) ** 2, 2 * mp.tan(x) * mp.sec(x) ** 2),
    "asin": lambda x: ((1 - x * x) ** -0.5, x * (1 - x * x) ** -1.5),
    "acos": lambda x: (-((1 - x * x) ** -0.5), -x * (1 - x * x) ** -1.5),
    "atan": lambda x: (1 / (1 + x * x), -2 * x / (1 + x * x) ** 2),
    "sinh": lambda x: (mp.cosh(x), mp.sinh(x)),
    "cosh": lambda x: (mp.sinh(x), mp.cosh(x)),
    "tanh": lambda x: (4 * bell(2 * x), -8 * bell(2 * x) * mp.tanh(x)),
    "sech2": lambda x: (-8 * bell(2 * x) * mp.tanh(x), 16 * bell(2 * x) * (1 - 6 * bell(2 * x))),
    "asinh": lambda x: ((1 + x * x) ** -0.5, -x * (1 + x * x) ** -1.5),
    "acosh": lambda x: ((x * x - 1) ** -0.5, -x * (x * x - 1) ** -1.5),
    "atanh": lambda x: (1 / (1 - x * x), 2 * x / (1 - x * x) ** 2),
    "multiply": lambda x, y: (y, x, 0, 1, 0),
    "divide": lambda x, y: (1 / y, -x / y**2, 0, -1 / y**2, 2 * x / y**3),
    "pow": power_slopes,
    "hypot": hypot_slopes,
    "atan2": atan2_slopes,
    "logaddexp": lambda x, y: (sigmoid(x - y), sigmoid(y - x), bell(x - y), -bell(x - y), bell(x - y)),
}


def forward(f, i):
    return lambda *xs: fd.jvp(f, xs, [xp.full_like(x, j == i) for j, x in enumerate(xs)])[1]


def reverse(f, i):
    return fd.grad(lambda *xs: xp.sum(f(*xs)), i)


def all_slopes(name, *xs, modes=(forward, reverse)):
    """By the position in `SLOPES`, and then by the modes and arguments."""

    def f(*xs):
        return fd.Array(PRIMITIVES[name](*(x._value for x in xs)))

    count, found = len(xs), {}
    for i, inner in itertools.product(range(count), modes):
        found[i, f"{inner.__name__} {i}"] = inner(f, i)(*xs)
        for j, outer in itertools.product(range(count), modes):
            found[count + i + j, f"{outer.__name__} {j} of {inner.__name__} {i}"] = outer(inner(f, i), j)(*xs)
    return found


def exact(name, point):
    """The slopes, or None where they do not exist. At infinity they are limits, if there are any."""
    found = []
    for far in ("1e4000", "1e8000") if np.isinf(point).any() else ("0",):
        try:
            with mp.workdps(40):
                args = [mp.mpf(far) * np.sign(x) if np.isinf(x) else mp.mpf(float(x)) for x in point]
                found.append([float(slope) for slope in SLOPES[name](*args)])
        except (ZeroDivisionError, ValueError):
            return None
    return found[0] if found[0] == found[-1] else None


@functools.cache
def cases(name, dtype):
    """The points where the function is real and has slopes, an array for each argument, and the slopes."""
    count = SLOPES[name].__code__.co_argcount
    sizes = SIZES[count, dtype]
    grid = np.array(list(itertools.product([0, *sizes, *(-x for x in sizes)], repeat=count)), dtype)
    grid = grid[(np.isinf(grid).sum(1) < 2) & ~np.isnan(PRIMITIVES[name](*grid.T))]
    known = [(point, slopes) for point in grid if (slopes := exact(name, point))]
    points, slopes = zip(*known, strict=True)
    with np.errstate(over="ignore"):
        return list(np.array(points).T.copy()), np.array(slopes).T.astype(dtype)


def check(name, dtype, found):
    points, wanted = cases(name, dtype)
    assert len(points[0]) > 6
    for (k, mode), got in found.items():
        got = np.asarray(got)
        wrong = ~np.isclose(got, wanted[k], rtol=RTOL[dtype], atol=1000 * np.finfo(dtype).tiny)
        if name == "pow" and k == 2:
            # A known limit: y * (y - 1) * x**(y - 2) is infinite wherever the power alone overflows.
            with np.errstate(all="ignore"):
                wrong &= np.isfinite(points[0] ** (points[1] - 2))
        report = np.stack([*points, got, wanted[k]], 1)[wrong]
        assert not report.size, f"{name}, {mode}: arguments, result and right value\n{report}"


@pytest.mark.parametrize("dtype", RTOL)
@pytest.mark.parametrize("name", SLOPES)
def test_op_by_op(name, dtype):
    check(name, dtype, all_slopes(name, *map(xp.asarray, cases(name, dtype)[0])))


def test_compiled():
    def everything(points):
        return {name: all_slopes(name, *xs, modes=[reverse]) for name, xs in points.items()}

    for name, found in fd.jit(everything)({name: cases(name, "float64")[0] for name in SLOPES}).items():
        check(name, "float64", found)


def test_every_smooth_rule_is_swept():
    piecewise_linear = {"subtract", "abs", "copysign", "nextafter", "remainder", "maximum", "minimum"}
    piecewise_linear |= {"relu", "clip", "where", "chain", "complex", "surrogate", "with_square"}
    slopes_of_others = {"over_radius", "over_square"}
    swept_with_special_functions = {"cbrt", "xlogy"}  # In tests/numpy/special/test_accuracy.py.
    rows = [row for module in (arithmetic, transcendental) for row in vars(module).values()]
    names = {row.name for row in rows if isinstance(row, Elementwise) and row.differentiable}
    assert names - piecewise_linear - slopes_of_others - swept_with_special_functions == set(SLOPES)

"""The counterparts of NumPy, `math` and `cmath`."""

import cmath
import math
import warnings

import numpy as np
import pytest

from tests.adapt.checks import check, check_batched, programs

pytestmark = pytest.mark.filterwarnings("ignore:Setting the shape:DeprecationWarning")

T = np.linspace(0.1, 1, 4)


def parts(*numbers):
    return [part for z in numbers for part in (z.real, z.imag)]


def batched_opening_example(p):
    t = np.asarray(T, dtype=float)
    y = np.zeros(len(t))
    for i in range(len(t)):
        y[i] = float(p[0]) * math.exp(-p[1] * t[i])
    return np.array([y.sum(), y.max()])


def batched_constructors(p):
    made = [
        np.array([[p[0], 1], (2.0, p[1])], ndmin=3),
        np.asarray([p, 2 * p], order="F"),
        np.asanyarray(a=p[0]),
        np.ascontiguousarray(p[::-1]),
        np.asfortranarray(p[0]),
        np.full((2, 2), p[0]),
        np.full_like(T, p[1]),
        np.float64(p[2]),
        np.fromiter((x * x for x in p), float),
        np.fromfunction(lambda i, j: p[0] * i + j, (2, 2)),
        np.linspace(p[0], p[1], 3),
        np.require(p, float, "C"),
        np.diag([p[0], p[1]]),
        *np.atleast_2d(p[0], T, [p[1]]),
        *np.meshgrid([p[0], 1.0], T),
    ]
    return np.concatenate([x.ravel() for x in made])


def batched_lists_as_operands(p):
    a, b, c = p.tolist()
    return np.hstack(
        [np.sum([a, b]), np.sin([a, c]), T[:2] * [a, b], np.dot([a, b], [c, 1]), T[:2].dot([a, b]), [a, 2]]
    )


def batched_changes_of_shape_in_place(p):
    longer, shorter, column, filled = p * 1, p * 2, p * 3, np.zeros(4)
    longer.resize(2, 3)
    shorter.resize(2)
    column.resize((3, 1))
    filled[:3], tail = p, filled[2:]
    filled.shape = 2, 2
    filled[1, 1] = p[0] * p[1]
    return np.r_[longer.ravel(), shorter, column[:, 0], (filled @ filled).ravel(), tail]


def batched_unary_at_and_raw_qr(p):
    x = p * 1
    np.exp.at(x, [0, 2, 0])
    np.negative.at(x, 1)
    h, tau = np.linalg.qr(np.vander(T, 3) * p + 1j * p[::-1], "raw")
    return np.r_[x, *parts(h.ravel(), tau)]


def batched_nditer_that_allocates(p):
    with np.nditer([p, T[:, None], None], ["external_loop", "buffered"]) as iterator:
        for x, y, out in iterator:
            out[...] = x * y
        return iterator.operands[2]


def batched_arrays_of_objects(p):
    arrays = np.empty(1, object)
    arrays[0] = p
    (only,) = np.nditer(arrays, ["refs_ok"])
    return np.r_[np.array([p[0], None])[0], np.array([p, p[:2]], object)[1] * 2, only.item()]


def batched_more_samplers(p):
    rng = np.random.default_rng(0)
    draws = [draw(p, p[0]) for draw in (rng.laplace, rng.logistic, rng.gumbel)]
    return np.r_[*draws, rng.rayleigh(p), rng.permutation(p), rng.choice(p, 4), rng.choice([p, 2 * p])]


def batched_index_tricks(p):
    return np.r_[p[0], 0, p, [p[1], 1.0], np.c_[p, 2 * p].ravel(), np.r_["0,2", p, p][1]]


def batched_vectorize(p):
    def pair(x, y, power=1):
        return math.sin(x) * y**power, math.cos(x)

    first, second = np.vectorize(pair, excluded={"power"})(p[:, None], T, power=2)
    closed = np.vectorize(lambda t: math.exp(p[0] * t), otypes=[float])(T)
    rows = np.vectorize(lambda v: math.hypot(*v), signature="(n)->()")(np.outer(T, p))
    return np.r_[first.ravel(), second.ravel(), closed, rows]


def batched_callbacks(p):
    rows = np.apply_along_axis(lambda row: math.hypot(*row, p[0]), 1, np.outer(T, T))
    return np.r_[rows, np.piecewise(T, [T < 0.5], [lambda t: p[0] * t, p[1]])]


def batched_math(p):
    x, y = p[0] / 4, p[1]
    names = "acos asin asinh atan atanh cbrt cos cosh degrees erf erfc exp exp2 expm1 fabs gamma lgamma log"
    names += " log10 log1p log2 radians sin sinh sqrt tan tanh"
    values = [getattr(math, name)(x) for name in names.split()]
    values += [
        getattr(math, name)(y, x)
        for name in ["atan2", "copysign", "fmod", "hypot", "log", "pow", "remainder"]
    ]
    values += [math.acosh(y), math.gamma(-x), math.ldexp(x, 3), *math.modf(y), math.floor(y) * x]
    return [*values, math.fsum([1e16, x, -1e16]), math.prod(p), math.dist(p, T[:3]), math.isnan(x) + x]


def batched_cmath(p):
    z = complex(p[0], imag=p[1])
    names = "acos acosh asin asinh atan atanh cos cosh exp log log10 phase sin sinh sqrt tan tanh"
    values = [getattr(cmath, name)(z) for name in names.split()]
    return parts(*values, *cmath.polar(z), cmath.rect(p[0], p[2]), cmath.sqrt(-p[0]), z.conjugate(), abs(z))


def batched_python_numbers(p):
    x = p[0].item()
    return x, p.item(1), p[None].item(0, 2), *divmod(x, 0.3), pow(x, 2), round(x, 1) * x, round(x) * x


def batched_tables(p):
    i = (p * 1.4).astype(int)
    return np.r_[T[i] * p, T[i[0]], T.take(i), np.outer(T, T)[i[1], 1:], np.take(T, i)]


def branching_polynomials(p):
    series = np.polynomial.Polynomial(p, domain=[0, 2])
    return np.r_[np.poly1d(p)(T), np.polynomial.legendre.legval(T, p), np.polyval([p[0], 1], T), series(T)]


def batched_object_arrays(p):
    boxes = np.empty(2, object)
    boxes[0], boxes[1] = p[0], p[1] ** 2
    sines = np.frompyfunc(math.sin, 1, 1)(p).astype(float)
    return np.r_[sines, (2 * boxes).astype(float), np.array(np.array([p[2], 1], dtype=object), float)]


def branching_emath(p):
    return parts(np.emath.sqrt(-p[0]), np.emath.log(p[1]), *np.emath.arccos(p), np.emath.power(-p[0], 0.5))


def branching_steps(p):
    x = float(p[1])
    steps = np.arange(p[0], 2.0, p[1] / 3.5)
    return [*steps, int(x) * x, math.frexp(x)[0], x.is_integer(), math.isclose(x, 1) + x, math.ceil(x) * x]


def branching_masks_and_indices_are_plain(p):
    table = {np.argmax(p): p[0], int(np.searchsorted(T, p[0])) + 7: p[1]}
    mask = p > 1
    return np.r_[
        table[2], p[mask], len(mask.tobytes()), p[np.where(mask)[0]], [1.0, p[1], 2.0][mask.sum() - 1]
    ]


def branching_layout(p):
    a = np.outer(p, p)
    row, b = a[1], a.T
    a.shape = (9,)
    a[4] = p[0]
    row.shape = 3, 1
    return np.r_[a, row[:, 0], b[1], b.flags.c_contiguous, b.flags["F"], b.strides]


def branching_floating_point_errors(p):
    results = []
    for attempt in (lambda: np.log(-p), lambda: p / 0):
        try:
            with np.errstate(all="raise"):
                results.append(attempt())
        except FloatingPointError:
            results.append(2 * p)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            return [*results, np.sqrt(-p)]
        except RuntimeWarning:
            return [*results, 3 * p]


def batched_samples(p):
    rows = []
    for rng in (np.random.default_rng(0), np.random.RandomState(0)):
        rows += [rng.normal(p[0], p[1], 3), rng.uniform(high=p), rng.exponential(p), rng.lognormal(p, 0.1)]
    return rows


def batched_nditer(p):
    y, a = np.zeros(3), np.outer(p, T).T
    for i, x in enumerate(np.nditer(y, op_flags=["readwrite"])):
        x[...] = p[i]
    with np.nditer([a, p], ["multi_index"]) as pairs:
        return np.r_[y, [u * v + pairs.multi_index[0] for u, v in pairs]]


def branching_iterators(p):
    pairs = [a * b for a, b in np.broadcast(p[:, None], T)]
    return [*pairs, *(x * i for (i,), x in np.ndenumerate(p)), *reversed(p), *p.flat]


@pytest.mark.parametrize("function", programs(globals(), ("batched_", "branching_")))
def test_values_and_derivatives(function):
    check(function)


@pytest.mark.parametrize("function", programs(globals(), "batched_"))
def test_under_vmap(function):
    check_batched(function)

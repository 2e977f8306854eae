"""Dtypes: promotion with weak scalars, half precision, and accumulation."""

import itertools
import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fandhe as fd
import fandhe.numpy as xp
from tests.numpy.support import assert_same, replayed, seeded

DTYPES = [np.dtype(code) for code in "?bhilBHILefdFD"]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod]
OPERATORS = [*COMPARISONS, *ARITHMETIC, operator.pow, operator.and_, operator.lshift]
FUNCTIONS = [
    np.maximum,
    np.copysign,
    lambda a, b: np.where([True, False], a, b),
    lambda a, b: np.clip(a, b, 3),
]
SCALARS = [True, 1, 3, 2.5, 1 + 2j]


def array(dtype):
    return np.array([1, 3]).astype(dtype)


def outcome(function, *args):
    try:
        return function(*args)
    except (TypeError, OverflowError):
        return None


def ours(x):
    return xp.asarray(x) if isinstance(x, (np.ndarray, np.generic)) else x


def traced(function, *args):
    """With Python scalars traced too, as `jit` traces them."""
    return replayed(function, *args)[0]


arrays = st.sampled_from(DTYPES).map(array)
operands = arrays | st.sampled_from(SCALARS) | st.sampled_from(DTYPES).map(lambda dtype: dtype.type(3))


@seeded(1200)
@given(st.sampled_from(OPERATORS + FUNCTIONS), arrays, operands, st.booleans())
def test_against_numpy_and_under_tracing(function, a, b, swap):
    args = (b, a) if swap else (a, b)
    want, got = outcome(function, *args), outcome(function, *map(ours, args))
    if np.result_type(a, b).kind == "c" and function in [*COMPARISONS[2:], FUNCTIONS[0], FUNCTIONS[3]]:
        assert got is None
        return
    assert (got is None) == (want is None)
    if want is not None:
        if function is np.copysign and np.result_type(a, b).kind in "biu":
            # NumPy computes small integers in float16 or float32.
            want = want.astype(float)
        assert_same(got, want, 1e-3 if want.dtype == np.float16 else 1e-6)
        assert_same(traced(function, *args), got)


def test_compiled_with_weak_arguments():
    def function(arrays, scalars):
        return [
            f(a, b) for a in arrays for b in scalars for f in (operator.mul, operator.truediv, operator.lt)
        ]

    arrays, scalars = list(map(array, "?bLef")), [True, 3, 2.5]
    assert_same(fd.jit(function)(arrays, scalars), function(arrays, scalars))


@pytest.mark.parametrize("function", [*ARITHMETIC, operator.pow, operator.lt])
def test_arithmetic_on_python_scalars_stays_weak(function):
    def scaled(x, a, b):
        return x * function(abs(a), -b if function is not operator.pow else b)

    for a, b in itertools.product([True, 3, 2.5], repeat=2):
        assert_same(traced(scaled, array("f"), a, b), scaled(array("f"), a, b), 1e-6)


def test_a_python_integer_must_fit():
    for run in (lambda f, *args: f(*map(ours, args)), traced):
        for dtype, number in [("b", 128), ("B", -1), ("L", -1)]:
            with pytest.raises(OverflowError, match=str(number)):
                run(operator.add, array(dtype), number)
        assert_same(run(np.clip, array("b"), -1000, 1000), array("b"))


@pytest.mark.parametrize("compare", COMPARISONS)
def test_integers_compare_by_value(compare):
    signed, unsigned = (
        np.array([-1, 0, 2**63 - 1, 2**62 + 1]),
        np.array([2**64 - 1, 0, 2**63, 2**62], np.uint64),
    )
    pairs = [(signed, unsigned), (unsigned, -1), (unsigned, 2**62 + 1), (array("b"), 257), (array("B"), -255)]
    for a, b in pairs + [pair[::-1] for pair in pairs]:
        assert_same([compare(ours(a), ours(b)), traced(compare, a, b)], [compare(a, b)] * 2)
    for huge in (2**63, -(2**63) - 1, 2**80):
        assert_same(compare(ours(signed), huge), compare(signed, huge))


def test_dtype_functions():
    for a, b in itertools.product(DTYPES, repeat=2):
        assert (xp.result_type(array(a), b), xp.can_cast(a, b)) == (np.result_type(a, b), np.can_cast(a, b))
    info = xp.__array_namespace_info__()
    for kind in ("bool", "integral", "real floating", "numeric", ("unsigned integer", "complex floating")):
        assert [xp.isdtype(dtype, kind) for dtype in DTYPES] == [np.isdtype(dtype, kind) for dtype in DTYPES]
        assert info.dtypes(kind=kind) == np.__array_namespace_info__().dtypes(kind=kind)
    assert (xp.finfo(array("F")).eps, xp.finfo(xp.bfloat16).eps, xp.iinfo(xp.int8).min) == (
        2**-23,
        2**-7,
        -128,
    )
    assert (xp.ones(1, xp.float16) * xp.finfo(xp.float32).eps).dtype == xp.float16


def test_bfloat16_promotes_like_float16():
    brain = xp.ones(1, xp.bfloat16)
    assert xp.isdtype(brain.dtype, "real floating")
    for other, want in [
        (2, xp.bfloat16),
        (2.5, xp.bfloat16),
        (1j, "F"),
        *((array(a), b) for a, b in ("ef", "hf", "dd")),
    ]:
        assert (brain * other).dtype == want
    assert (brain * array("b")).dtype == xp.bfloat16


HALF_FUNCTIONS = [
    lambda x: xp.sum(x, 0),
    xp.mean,
    xp.std,
    xp.max,
    xp.cumsum,
    xp.sort,
    xp.exp,
    xp.round,
    lambda x: xp.prod(x[:3], 0),
    lambda x: xp.cumprod(x[:4], 0),
    lambda x: x.T @ x,
    lambda x: xp.vecdot(x, x, axis=0),
    lambda x: xp.clip(x, 0.75, 1.25),
    lambda x: xp.where(x > 1, x, -x)[[0, 0, 5]],
    lambda x: xp.tril(x).at[0].set(2),
]


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_half_precision_is_float32_rounded_once(name):
    dtype = getattr(xp, name)
    x = xp.asarray(np.random.default_rng(0).uniform(0.5, 1.5, (3000, 2))).astype(dtype)

    def everything(x):
        return [function(x) for function in HALF_FUNCTIONS]

    want = [y.astype(dtype).astype(float) for y in everything(x.astype(xp.float32))]
    for got in (everything(x), fd.jit(everything)(x)):
        assert {y.dtype for y in got} == {np.dtype(dtype)}
        assert_same([y.astype(float) for y in got], want)


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_half_precision_gradients(name):
    dtype = getattr(xp, name)
    slope = fd.grad(lambda x: (x.astype(dtype) ** 2).astype(xp.float32).sum())
    assert_same(slope(np.float32([0.5, 3])), np.float32([1, 6]))

    def shared(w):
        """Each term is 4096 ones: a count that neither dtype reaches one step at a time."""
        return (w * xp.ones(4096, dtype)).sum() + w[np.zeros(4096, int)].sum()

    for gradient in (fd.grad(shared), fd.jit(fd.grad(shared))):
        found = gradient(xp.ones(1, dtype))
        assert (found.dtype, found.astype(float).tolist()) == (dtype, [8192])
    assert xp.zeros(1, dtype).at[np.zeros(4096, int)].add(1).astype(float).tolist() == [4096]


def test_float32_accumulates_in_float64():
    def everything(x, y):
        sums = [x.sum(), xp.mean(x) * 3, xp.cumsum(x)[-1], xp.vecdot(x, xp.ones_like(x)), xp.add.reduce(x)]
        sums += [xp.sum(x[:2], initial=x[2]), xp.tile(x, (5, 1)).T.sum(0)[0], xp.real(xp.sum(x + 0j))]
        return [*sums, xp.var(y), xp.std(y), fd.grad(lambda w: (w * x).sum())(x[1])]

    x, y = np.float32([1e8, 1, -1e8]), np.float32([2**24 - 1, 2**24 - 3] * 500)
    for got in (everything(ours(x), ours(y)), fd.jit(everything)(x, y)):
        assert_same(got, [np.float32(1)] * 11)


def test_infinities_and_nans_are_made_silently():
    x = xp.asarray([0.0, np.inf, np.nan, -1e308])
    functions = [xp.log, xp.sum, xp.std, xp.cumprod, xp.sort, xp.diff, xp.reciprocal, xp.modf, xp.unique_all]
    functions += [
        lambda x: xp.linspace(x, -x),
        lambda x: x // x[::-1],
        lambda x: xp.sign(x * 1j),
        xp.gradient,
    ]
    for function in functions:
        fd.jvp(lambda x, f=function: fd.tree.leaves(f(x))[0], (x,), (x,))
    assert xp.isnan(xp.mean(x[:0]))
    assert xp.isnan(xp.var(x[:1], ddof=1))


def test_special_cases_where_the_standard_is_not_numpy():
    a, b = xp.asarray([np.inf, -1.0]), xp.asarray([2.0, np.inf])
    assert_same([a // b, np.floor_divide(a, b)], [np.array([np.inf, -0.0]), np.array([np.nan, -1])])
    assert xp.expm1(xp.asarray([complex(-np.inf, np.inf), np.inf])).tolist() == [-1, np.inf]
    assert xp.signbit(xp.tanh(xp.asarray([complex(np.inf, 2), complex(np.inf, -2)])).imag).tolist() == [
        False,
        True,
    ]


def test_no_nan_is_made_on_the_way_to_a_result_without_one():
    x = xp.asarray([np.inf, 2.5])
    with fd.debug_nans():
        assert_same(xp.modf(x), np.modf([np.inf, 2.5]))
        assert (x // 2).tolist() == [np.inf, 1]
        assert xp.linspace(3, 4, 1).tolist() == [3]
        assert xp.expm1(xp.astype(-x[:1], complex)).tolist() == [-1]

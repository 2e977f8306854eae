"""`ufunc.at`, the folds, in-place operators and `out=` cast as NumPy does."""

import itertools
import operator
import warnings

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.core.errors import DTypeError, UnsupportedError
from tests.numpy.support import assert_same, central_differences, replayed

DTYPES = ["bool", "int8", "uint8", "uint32", "int64", "uint64", "float16", "float32", "float64", "complex64"]
OPERANDS = [True, 3, -2, 2.5, *(np.array([2.5, 3, 1]).astype(dtype) for dtype in DTYPES)]


def outcome(program, x):
    """The result, or None for what NumPy refuses or warns of."""
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="error"):
            return program(x)
    except (TypeError, OverflowError, ValueError, np.exceptions.ComplexWarning):
        return None


def check(program, dtype, label, shape=(3,), drops_derivative=False):
    x = np.resize([10, 7, 0, 101], shape).astype(dtype)
    want = outcome(program, x.copy())
    results = [outcome(lambda x: program(xp.asarray(x)), x)]
    if drops_derivative:
        with pytest.raises(DTypeError, match="derivative"):
            replayed(program, x)
    else:
        results.append(outcome(lambda x: replayed(program, x)[0], x))
    for got in results:
        if want is None or got is None:
            assert got is want, (label, dtype)
        else:
            assert got.dtype == want.dtype, (label, dtype)
            rtol = 2 * np.finfo(want.dtype).eps if want.dtype.kind in "fc" else 0
            np.testing.assert_allclose(np.asarray(got), want, rtol, err_msg=f"{label} {dtype}")


def ordered_only(ufunc, *operands):
    return ufunc in (np.maximum, np.minimum, np.fmax) and any(map(np.iscomplexobj, operands))


@pytest.mark.parametrize("ufunc", [np.add, np.subtract, np.multiply, np.divide, np.maximum, np.bitwise_or])
@pytest.mark.parametrize("index", [[0, 1, 0], slice(None)])
def test_at(ufunc, index):
    for dtype, b in itertools.product(DTYPES, OPERANDS):
        # C leaves open what a negative float becomes in an unsigned integer.
        undefined = (
            dtype[0] == "u" and np.result_type(dtype, np.asarray(b)).kind == "f" and np.any(np.real(b) < 0)
        )
        undefined |= (
            dtype[0] == "u" and ufunc in (np.subtract, np.divide) and np.asarray(b).dtype.kind in "if"
        )
        if not undefined and not ordered_only(ufunc, np.zeros((), dtype), b):
            check(lambda x, b=b: ufunc.at(x, index, b) or x, dtype, b)


def test_at_with_traced_indices():
    def program(x, index, b):
        x = x.copy()
        np.subtract.at(x, index, b)
        return x

    index = np.array([0, 0, 1])
    for x, b in ((np.array([1, 9], np.uint32), np.uint8(2)), (np.ones(2, np.float32), np.full(3, 0.5))):
        assert_same(fd.jit(program)(x, index, b), program(x, index, b))
    with pytest.raises(UnsupportedError, match="indices cannot be traced"):
        fd.jit(lambda x, index: program(x, index, 0.5))(np.arange(2), index)
    with pytest.raises(DTypeError, match="derivative"):
        fd.grad(lambda b: program(xp.arange(2), index, b).sum() * 1.0)(0.5)


def test_at_is_differentiated_through_repeated_positions():
    def program(x):
        y = x * 1
        np.power.at(y, ([0, 1, 0], 1), x[0, :3])
        return y

    x = np.linspace(1, 2, 6).reshape(2, 3)
    assert_same(fd.jacrev(program)(x), central_differences(program, x), 1e-6)


@pytest.mark.parametrize("name", ["iadd", "isub", "imul", "itruediv", "ipow", "iand", "ilshift"])
def test_in_place_operators(name):
    for dtype, b in itertools.product(DTYPES, OPERANDS):
        check(lambda x, b=b: getattr(operator, name)(x, b), dtype, b)


FOLDED = [np.add, np.multiply, np.subtract, np.divide, np.maximum, np.logical_xor, np.bitwise_and, np.hypot]


@pytest.mark.parametrize("ufunc", FOLDED)
def test_folds(ufunc):
    for dtype in DTYPES:
        # Where NumPy would give small integers float16 or float32, fandhe gives float64.
        if not ordered_only(ufunc, np.zeros((), dtype)) and not (ufunc is np.hypot and dtype in DTYPES[:3]):
            check(ufunc.reduce, dtype, "reduce", (2, 3))
            check(ufunc.accumulate, dtype, "accumulate", (2, 3))


WRITERS = {
    "add": lambda x, out: np.add(x, x, out=out),
    "unsafe": lambda x, out: np.add(x, 0.5, out=out, casting="unsafe"),
    "where": lambda x, out: np.multiply(x, x, out=out, where=[True, False, True]),
    "compare": lambda x, out: np.equal(x, 7, out=out),
    "clip": lambda x, out: np.clip(x, x[0], x[0], out=out),
    "matmul": lambda x, out: np.matmul(x, x, out=out),
    "sum": lambda x, out: np.sum(np.stack([x, x]), 0, out=out),
    "prod": lambda x, out: np.prod(np.stack([x, x]), 0, out=out),
    "mean": lambda x, out: np.mean(np.stack([x, x]), 0, out=out),
    "max": lambda x, out: np.stack([x, x]).max(0, out=out),
    "cumsum": lambda x, out: np.cumsum(x, 0, out=out),
    "reduce": lambda x, out: np.add.reduce(np.stack([x, x]), out=out),
    "accumulate": lambda x, out: np.multiply.accumulate(x, out=out),
    "concatenate": lambda x, out: np.concatenate([x[:1], x[1:]], out=out),
}
# These round floats into an integer `out`, which the others refuse.
REDUCTIONS = ("sum", "prod", "max", "cumsum", "reduce", "accumulate")


@pytest.mark.parametrize("name", WRITERS)
def test_out(name):
    for dtype, target in itertools.product(DTYPES[:-1], repeat=2):
        if name == "mean" and np.dtype(target).kind != "f":
            with pytest.raises(DTypeError, match="cannot be stored"):
                WRITERS[name](xp.ones(3, dtype), xp.ones(3, target))
            continue
        rounds = name in REDUCTIONS and dtype.startswith("float") and "int" in target
        check(lambda x, to=target: WRITERS[name](x, np.ones_like(x, to)), dtype, target, (3, 3), rounds)

"""The units of pint and Astropy, and the labels of pandas and xarray, are kept, or else refused."""

import contextlib
import inspect
import operator
import warnings

import astropy.units
import numpy as np
import pandas as pd
import pint
import pytest
import xarray as xr
from fandhe.errors import DTypeError

import fandhe as fd
import fandhe.numpy as xp

X, Y = np.array([1.0, 2.0]), np.array([3.0, 5.0])
UNITS = pint.UnitRegistry()
QUANTITIES = [Y * UNITS.km, Y * astropy.units.km]
SERIES = pd.Series(Y, index=["b", "a"])
TIMED = xr.DataArray(Y, coords={"time": [10, 20]})
LABELLED = [SERIES, pd.DataFrame({"u": Y, "v": X}), TIMED]


@pytest.mark.parametrize("other", QUANTITIES + LABELLED, ids=lambda x: type(x).__module__)
@pytest.mark.parametrize("call", [operator.mul, operator.truediv, lambda x, y: y / x, np.multiply])
def test_arithmetic_gives_what_it_does_with_numpy(call, other):
    got, want = call(xp.asarray(X), other), call(X, other)
    assert type(got) is type(want)
    if isinstance(want, pint.Quantity):
        assert (got.units, got.magnitude.tolist()) == (want.units, want.magnitude.tolist())
    elif isinstance(want, xr.DataArray):
        assert got.as_numpy().identical(want)
    else:
        assert repr(got) == repr(want)


def test_units_are_checked():
    for quantity, error in zip(QUANTITIES, (pint.DimensionalityError, astropy.units.UnitsError), strict=True):
        for call in (operator.add, operator.lt, np.maximum, lambda x, y: np.concatenate([x, y])):
            with pytest.raises(error):
                call(xp.asarray(X), quantity)


@pytest.mark.parametrize("quantity", QUANTITIES, ids=["pint", "astropy"])
def test_a_unit_is_never_dropped(quantity):
    def assign(y):
        xp.zeros(2)[:] = y

    for call in (xp.asarray, xp.sum, xp.exp, assign, lambda y: xp.stack([X, y]), lambda y: xp.full(2, y[0])):
        with pytest.raises(DTypeError, match="would lose its unit"):
            call(quantity)
    for transform in (fd.jit, fd.vmap, fd.grad):
        with pytest.raises(DTypeError, match="Quantity"):
            transform(lambda x: x.sum())(quantity)
        with pytest.raises(DTypeError, match="Quantity"):
            transform(lambda x: (x * quantity).sum())(X)


@pytest.mark.parametrize("run", [lambda f: f, fd.jit])
def test_pint_and_xarray_carry_traced_values(run):
    length = fd.grad(lambda x: (x * QUANTITIES[0] + x * UNITS.m).sum().m_as("m"))
    np.testing.assert_allclose(run(length)(X), 1000 * Y + 1, 1e-15)
    aligned = fd.grad(lambda x: ((x * TIMED) * TIMED[::-1]).sum())
    assert run(aligned)(X).tolist() == (Y * Y).tolist()
    assert run(fd.grad(lambda x: xp.sum(x * TIMED) + x @ TIMED.data))(X).tolist() == (2 * Y).tolist()
    for product in operator.matmul, np.matmul, xp.matmul, xp.vecdot:
        with pytest.raises(DTypeError, match="DataArray would lose its labels"):
            run(fd.grad(lambda x, product=product: product(x, TIMED)))(X)


def test_pandas_aligns_or_refuses():
    with pytest.raises(DTypeError, match="matmul: this Series would lose its labels"):
        xp.matmul(SERIES, SERIES[::-1])
    assert (xp.asarray(X) * SERIES + SERIES[::-1]).to_dict() == {"a": 15, "b": 6}
    for call in (operator.mul, operator.imul, lambda x, y: y - x, np.maximum):
        with pytest.raises(DTypeError, match="Series would lose its labels"):
            fd.grad(lambda x, call=call: call(x, SERIES).sum())(X)


def test_columns_with_the_default_index_are_plain_data():
    table = pd.DataFrame({"x": X, "y": Y, "group": [1, 0]})
    slope = fd.grad(lambda w: xp.sum((table.y - w[table.group] * table.x) ** 2))
    assert fd.jit(slope)(np.zeros(2)).tolist() == [-20, -6]
    assert fd.grad(lambda w: np.dot(table[["x", "y"]], w).sum())(X).tolist() == [3, 8]


@pytest.mark.parametrize("labelled", LABELLED, ids=lambda x: type(x).__name__)
def test_no_function_drops_labels_that_numpy_keeps(labelled):
    dropped = set()
    for name, function in inspect.getmembers(xp, inspect.isfunction):
        for rest in ((), (0,), (X,), (0, 1)):
            with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
                kept = getattr(np, name)(given := labelled.copy(), *rest)
                if (
                    isinstance(kept, (pd.Series, pd.DataFrame, xr.DataArray))
                    and kept.ndim
                    and kept is not given
                ):
                    function(labelled.copy(), *rest)
                    dropped.add(name)
    assert dropped == set()
    assert xp.asarray(labelled).tolist() == np.asarray(labelled).tolist()
    assert xp.sum(labelled).item() == np.asarray(labelled).sum()


def test_a_traced_python_float_meets_a_series_as_an_array_does():
    plain, labelled = pd.Series([1.0, 2.0]), pd.Series([1.0, 2.0], ["a", "b"])
    assert fd.jit(fd.adapt(lambda x: plain * x + x / plain + (plain < x)))(2.0).tolist() == [5, 5]
    for function in (lambda x: labelled * x, lambda x: x - labelled, lambda x: labelled > x):
        with pytest.raises(DTypeError, match="would lose its labels"):
            fd.jit(fd.adapt(function))(2.0)

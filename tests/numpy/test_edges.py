"""Small integer dtypes, NaN in data, and which function an error names."""

import math

import numpy as np
import pytest
import scipy.special

import fandhe as fd
import fandhe.numpy as xp
from fandhe import errors
from tests.numpy.support import assert_same, replayed

BYTES = np.uint8([0, 3, 200])
V, M = np.arange(3.0), np.arange(8.0).reshape(2, 4)


def assert_gives(function, x, want):
    """Op by op, and from a tape."""
    assert_same([function(xp.asarray(x)), *replayed(function, x)], [want, want], 1e-14)


@pytest.mark.parametrize("number", [-1, 3, 300])
@pytest.mark.parametrize("name", ["isclose", "isin", "searchsorted", "polyval"])
def test_a_python_integer_need_not_fit_the_array_beside_it(name, number):
    want = getattr(np, name)(BYTES.astype(np.int64), number)
    assert_gives(lambda x: getattr(xp, name)(x, number), BYTES, want)


def test_nor_in_a_function_of_floats():
    wide = BYTES.astype(float)
    assert_gives(lambda x: xp.digitize(300, x), BYTES, np.digitize(300, BYTES))
    assert_gives(lambda x: xp.heaviside(x, -1), BYTES, np.heaviside(wide, -1))
    assert_gives(lambda x: xp.logaddexp2(x, -1), BYTES, np.logaddexp2(wide, -1))
    assert_gives(lambda x: xp.special.xlogy(x, 300), BYTES, scipy.special.xlogy(wide, 300))


def test_isin_compares_signed_with_unsigned_exactly():
    signed, unsigned = np.int64([2**62 + 1, -1, 7]), np.uint64([2**62, 2**64 - 1, 7])
    for x, table in ((signed, unsigned), (unsigned, signed)):
        assert_gives(lambda x, table=table: xp.isin(x, table), x, np.array([False, False, True]))


@pytest.mark.parametrize("points", [BYTES[::-1], np.int8([-100, 100, 120])])
def test_steps_between_integer_coordinates_do_not_wrap(points):
    y, exact = np.array([1.0, 5.0, 2.0]), points.astype(float)
    assert_gives(lambda x: xp.gradient(y, x), points, np.gradient(y, exact))
    assert_gives(lambda x: xp.trapezoid(y, x), points, np.trapezoid(y, exact))
    want = np.histogram(y, np.sort(exact), density=True)[0]
    assert_gives(lambda x: xp.histogram(y, x, density=True)[0], np.sort(points), want)


def test_integer_coordinates_are_subtracted_before_they_are_rounded():
    assert xp.gradient([0.0, 2.0], np.array([2**62, 2**62 + 1])).tolist() == [2, 2]


@pytest.mark.parametrize("middle", [np.nan, 1e20])
def test_a_central_difference_ignores_the_middle_sample(middle):
    y = np.array([0, 1, middle, 2, 5])
    assert_gives(lambda y: xp.gradient(y, 0.5), y, np.gradient(y, 0.5))


def test_nanvar_is_nan_with_no_degrees_of_freedom():
    x = np.array([[1, np.nan, 3], [1, 2, 3]])
    assert_gives(lambda x: xp.nanvar(x, 1, ddof=2), x, np.array([np.nan, 2]))
    assert_gives(lambda x: xp.nanstd(x, 1, ddof=2), x, np.array([np.nan, math.sqrt(2)]))


def test_a_fraction_of_zero_has_the_sign_of_its_number_and_a_slope():
    x = np.array([-np.inf, -2, -0.0, 0, 2, -2.5])
    assert_same(xp.signbit(xp.modf(x)[0]), np.signbit(np.modf(x)[0]))
    assert fd.grad(lambda x: xp.sum(xp.modf(x)[0]))(x[1:]).tolist() == [1] * 5


@pytest.mark.parametrize(
    ("places", "want"), [([True, False, True], [9, 0, 1, 9, 2]), (np.uint8([0, 1]), [9, 0, 9, 1, 2])]
)
def test_insert_takes_a_mask_or_small_integers(places, want):
    assert xp.insert(V, places, 9).tolist() == want


def test_polygamma_of_a_high_order_overflows_to_infinity():
    x = np.array([0.5, 3.0])
    assert_same(xp.special.polygamma(300, x), scipy.special.polygamma(300, x))


@pytest.mark.parametrize(
    ("name", "args"),
    [
        *((name, ([V, M],)) for name in ["block", "column_stack", "dstack", "hstack", "vstack"]),
        *((name, (V, M)) for name in ["allclose", "corrcoef", "correlate", "cov", "cross", "divmod"]),
        *((name, (V, M)) for name in ["float_power", "floor_divide", "fmax", "fmin", "fmod", "heaviside"]),
        *((name, (V, M)) for name in ["greater", "greater_equal", "logaddexp2", "logical_and", "trapezoid"]),
        *((name, (V, 1)) for name in ["count_nonzero", "nanmax", "nanmean", "nanstd", "nansum", "ptp"]),
        *((name, (V, [1, 2])) for name in ["diag", "kthvalue", "topk", "vander"]),
        *((name, (M, [1, 2])) for name in ["diagonal", "rot90"]),
        *((name, ("text",)) for name in ["angle", "flipud", "isreal", "reciprocal"]),
        ("append", (V, M, 0)),
        ("fliplr", (V,)),
        ("hsplit", (M, 3)),
        ("insert", (V, [0, 1], V)),
        ("insert", (V, [[0]], 1)),
        ("scatter", (V, [0, 1], V)),
        ("vsplit", (V, 3)),
        ("fft.fftn", (M, 4)),
        ("fft.rfft2", (M, None, 0)),
        ("fft.stft", (V, None)),
        ("linalg.multi_dot", ([M, M],)),
    ],
)
def test_an_error_begins_with_the_function_that_was_called(name, args):
    package, _, name = name.rpartition(".")
    with pytest.raises(errors.FandheError, match=f"^{name}: "):
        getattr(getattr(xp, package, xp), name)(*args)


def test_percentile_states_its_own_range():
    with pytest.raises(errors.ArgumentError, match="percentile: q must be from 0 to 100"):
        xp.percentile(V, 150)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        *(
            (name, ["text"])
            for name in ("array", "copy", "empty", "identity", "tri", "ndim", "size", "arange")
        ),
        *((name, [2.5]) for name in ("diag_indices", "tril_indices", "triu_indices")),
        *((name, [[1, 2], [1, 2, 3]]) for name in ("linspace", "logspace", "geomspace", "arange")),
        ("full", [(2,), [1, 2, 3]]),
    ],
)
def test_an_error_in_making_an_array_names_the_function(name, args):
    with pytest.raises((TypeError, ValueError), match=f"^{name}: "):
        getattr(xp, name)(*args)


def test_linspace_takes_an_end_beyond_the_dtype_of_the_other():
    np.testing.assert_array_equal(xp.linspace(np.uint8([0, 100]), 300, 3), [[0, 100], [150, 200], [300, 300]])


def test_arange_reaches_the_top_of_uint64():
    assert xp.arange(2**63, 2**63 + 2, dtype=xp.uint64).tolist() == [2**63, 2**63 + 1]

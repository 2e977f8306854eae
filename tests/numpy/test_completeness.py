"""Walks NumPy's public names. Each must be fandhe's own, or be listed here with the reason why it is not."""

import functools

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp

MODULES = """
    linalg fft emath lib.stride_tricks polynomial polynomial.polyutils polynomial.polynomial
    polynomial.chebyshev polynomial.legendre polynomial.hermite polynomial.hermite_e polynomial.laguerre
""".split()  # noqa: SIM905
PREFIXES = ("poly", "cheb", "leg", "herm", "herme", "lag")
REASONS = {
    "takes integers only": """
        gcd lcm bitwise_count packbits unpackbits binary_repr base_repr mask_indices ndindex s_ index_exp
    """,
    "gives constants, for a degree": " ".join(
        ["chebpts1 chebpts2", *(p + end for p in PREFIXES for end in ("zero", "one", "x", "domain", "gauss"))]
    ),
    "is for dates or text": """
        busday_count busday_offset busdaycalendar is_busday isnat datetime64 timedelta64 datetime_as_string
        datetime_data char strings str_ bytes_ character
    """,
    "prints, or reads or writes bytes": """
        array2string array_repr array_str format_float format_float_positional format_float_scientific
        frombuffer fromfile fromregex fromstring genfromtxt load loadtxt save savetxt savez savez_compressed
    """,
    "is a dtype that fandhe lacks": """
        longdouble clongdouble float96 float128 complex192 complex256 object_ void flexible frompyfunc
    """,
    "is about dtypes": """
        dtype dtypes generic number integer signedinteger unsignedinteger inexact floating complexfloating
        ScalarType sctypeDict typecodes typename mintypecode min_scalar_type typing
    """,
    "is another class of array": "matrix asmatrix bmat ma memmap rec recarray record",
    "walks over raw memory": "nditer nested_iters flatiter ctypeslib",
    "is a setting, or about NumPy itself": """
        errstate seterr geterr seterrcall geterrcall setbufsize getbufsize printoptions set_printoptions
        get_printoptions set_default_printstyle get_include info show_config show_runtime test testing f2py
        core exceptions ufunc little_endian __version__ LinAlgError
    """,
    "works on traced values as it is": "iterable mapparms",
    "has fandhe.random in its place": "random",
    "is a constant": "euler_gamma newaxis True_ False_",
}
ATTRIBUTE_REASONS = {
    "exposes raw memory": "base byteswap ctypes data dump dumps getfield setfield tofile tostring",
    "changes what views of the array rely on": "resize setflags",
    "NumPy 2 only keeps to raise an error": "itemset newbyteorder ptp",
}


def listed(reasons):
    return {name for names in reasons.values() for name in names.split()}


def uncovered(path):
    ours, theirs = (functools.reduce(getattr, filter(None, path.split(".")), lib) for lib in (xp, np))
    names = getattr(theirs, "__all__", None) or [name for name in dir(theirs) if name[0] != "_"]
    return {name for name in names if getattr(ours, name, each := getattr(theirs, name)) is each}


@pytest.mark.parametrize("path", ["", *MODULES])
def test_every_name_is_covered_or_has_a_reason(path):
    assert uncovered(path) - listed(REASONS) == set()


def test_no_reason_is_out_of_date():
    assert listed(REASONS) & set(np.__all__) <= uncovered("")


def test_arrays_and_ufuncs_have_numpys_attributes():
    missing = {name for name in dir(np.ndarray) if name[0] != "_" and not hasattr(xp.ndarray, name)}
    assert missing <= listed(ATTRIBUTE_REASONS)
    assert all(hasattr(xp.add, name) for name in ("accumulate", "at", "outer", "reduce", "reduceat"))


def test_a_function_that_is_passed_on_takes_our_arrays():
    x = xp.asarray([12, 18])
    assert (xp.gcd(x, 8).tolist(), xp.array_str(x), xp.iterable(x[0])) == ([4, 2], "[12 18]", False)


def test_functions_that_only_later_versions_of_numpy_have():
    x = np.array([[3.0, np.nan, -1, 7], [2, 8, 5, 6]])
    values, places = xp.top_k(x, 3)
    assert (values.tolist(), places.tolist()) == ([[7, 3, -1], [8, 6, 5]], [[3, 0, 2], [1, 3, 2]])
    assert xp.top_k(x, 2, axis=None, mode="smallest")[1].tolist() == [2, 4]
    assert xp.top_k(np.array([0, 255, 7], np.uint8), 2)[0].tolist() == [255, 7]
    assert fd.grad(lambda y: xp.top_k(y, 2)[0] @ np.array([2.0, 3]))(x[1]).tolist() == [0, 2, 0, 3]
    assert [y.tolist() for y in xp.minmax(x[:, 2:], 1, initial=(0, 6.5))] == [[-1, 0], [7, 6.5]]
    points, c = np.linspace(0, 1, 6).reshape(3, 2), np.arange(24.0).reshape(2, 3, 4)
    want = np.polynomial.chebyshev.chebval3d(*points, c)
    np.testing.assert_allclose(xp.polynomial.chebyshev.chebvalnd(points, c), want)

"""What happens at the edge of NumPy's protocols: the idioms that bypass them, and functions that we lack."""

import math

import numpy as np
import pytest
import scipy.special

import fandhe as fd
import fandhe.numpy as xp
from fandhe.core.errors import DTypeError, TracerConversionError, UnsupportedError
from tests.numpy.support import assert_same, central_differences

X = np.array([0.7, 0.2, 0.4])
TRANSFORMS = {
    "jacfwd": fd.jacfwd,
    "jacrev": fd.jacrev,
    "jit": fd.jit,
    "vmap": lambda f: lambda x: fd.vmap(f)(x[None]),
}
each_transform = pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)


def from_elements(np, x):
    return np.array([x[0], x[1] * x[2]])


def into_zeros(np, x):
    out = np.zeros(3)
    out[0] = x[1] ** 2
    return out


def into_a_slice_of_zeros(np, x):
    out = np.zeros(3)
    out[1:] = x[:2]
    return out


def onto_zeros(np, x):
    out = np.zeros(3)
    out += x
    return out


def from_a_table(np, x):
    return np.array([5.0, 6.0, 7.0])[np.argsort(x)] * x


def causes(error):
    return [] if error is None else [error, *causes(error.__cause__)]


@each_transform
@pytest.mark.parametrize("idiom", [from_elements, into_zeros, into_a_slice_of_zeros, onto_zeros])
def test_idioms_that_bypass_the_protocols_fail_loudly(idiom, transform):
    with pytest.raises((TracerConversionError, ValueError)) as caught:
        transform(lambda x: idiom(np, x))(X)
    assert any(isinstance(error, TracerConversionError) for error in causes(caught.value))


def test_a_numpy_table_takes_only_an_index_whose_elements_are_known():
    for name in ("jit", "vmap"):
        with pytest.raises(TracerConversionError, match=r"xp\.asarray\(table\)\[index\]"):
            TRANSFORMS[name](lambda x: from_a_table(np, x))(X)
    assert_same(fd.jacrev(lambda x: from_a_table(np, x))(X), np.diag([6.0, 7, 5]))


def test_the_idioms_work_with_our_namespace():
    def function(library):
        idioms = (from_elements, into_zeros, into_a_slice_of_zeros, onto_zeros, from_a_table)
        return lambda x: np.concatenate([idiom(library, x) for idiom in idioms])

    want = central_differences(function(np), X)
    assert_same([fd.jacfwd(function(xp))(X), fd.jit(fd.jacrev(function(xp)))(X)], [want, want], 1e-8)


@pytest.mark.parametrize(
    "lose",
    [
        np.asarray,
        np.float64,
        np.vectorize(math.sin),
        lambda x: math.sin(x[0]),
        lambda x: x.tolist(),
        np.from_dlpack,
    ],
)
def test_conversions_do_not_drop_a_derivative(lose):
    with pytest.raises(TracerConversionError, match="would drop the derivative"):
        fd.jacrev(lose)(X)


LACKING = {
    r"numpy\.array2string: fandhe has no such function": lambda x: len(np.array2string(x)),
    r"numpy\.divmod\.outer": lambda x: np.divmod.outer(x, x),
    r"scipy\.special\.ber": scipy.special.ber,
    r"numpy\.sin: fandhe does not support signature=": lambda x: np.sin(x, signature="d->d"),
    r"ravel: order='K'": lambda x: np.ravel(x, order="K"),
    r"sin \(vectorized\)": lambda x: np.frompyfunc(math.sin, 1, 1)(x).astype(float),
}


@pytest.mark.parametrize("message", LACKING)
def test_what_we_lack_is_named_if_traced_and_otherwise_left_to_numpy(message):
    function = LACKING[message]
    assert_same(function(xp.asarray(X)), function(X))
    for transform in TRANSFORMS.values():
        with pytest.raises(UnsupportedError, match=message):
            transform(function)(X)


def test_numpy_gives_real_eigenvalues_a_real_dtype():
    def largest(a):
        return np.real(np.linalg.eigvals(a)).max()

    a, rotation = np.array([[2.0, 1], [0.5, 3]]), np.array([[0.0, 1], [-1, 0]])
    for matrix in (a, rotation, a + 0j):
        assert [x.dtype for x in np.linalg.eig(xp.asarray(matrix))] == [
            x.dtype for x in np.linalg.eig(matrix)
        ]
    assert_same(fd.grad(largest)(a), central_differences(largest, a), 1e-8)
    assert fd.eval_shape(np.linalg.eigvals, a).dtype == np.complex128


def test_casting_rules_are_honoured():
    x = xp.asarray(X)
    for attempt in (lambda: np.add(x, 1, dtype=int), lambda: x.astype(np.float32, casting="safe")):
        with pytest.raises(DTypeError, match="casting="):
            attempt()
    assert_same(np.add(x > 0.3, 1, dtype=np.uint8), np.add(X > 0.3, 1, dtype=np.uint8))


def test_numpy_can_write_to_an_array_that_is_not_traced():
    x = xp.asarray(X)
    tail, before = x[1:], x.copy()
    np.place(tail, [True, False], 9)
    assert np.spacing(1.0, out=x[:1]).tolist() == [2**-52]
    assert (x.tolist(), before.tolist()) == ([2**-52, 9, 0.4], X.tolist())
    with pytest.raises(ValueError, match="read-only"):
        np.lib.stride_tricks.as_strided(x, (2,), (8,))[0] = 1


def test_a_numpy_array_can_take_a_result_that_is_not_traced():
    total = alias = np.ones(3)
    total += xp.asarray(X)
    np.add.at(total, [0, 0], xp.ones(2))
    assert total is alias
    assert_same(total, X + np.array([3, 1, 1]))


@pytest.mark.parametrize(
    "name", ["erf", "expit", "gammaln", "psi", "ndtri", "log1p", "cbrt", "xlogy", "betaln"]
)
def test_scipy_ufuncs_are_differentiated(name):
    ufunc = getattr(scipy.special, name)

    def function(x):
        return ufunc(*[x, x[::-1]][: ufunc.nin])

    assert_same(fd.jacrev(function)(X), central_differences(function, X), 1e-7)

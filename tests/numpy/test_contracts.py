"""Aliasing, awkward derivatives, and bad arguments."""

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe import errors
from tests.numpy.checks import assert_same

V, M = np.arange(3.0), np.arange(6.0).reshape(2, 3)


@pytest.mark.parametrize(
    "function",
    [
        lambda np, x: np.split(x, 3, axis=1)[1],
        lambda np, x: np.rot90(x),
        lambda np, x: np.rot90(x, 0),
        lambda np, x: np.atleast_2d(x[0]),
        lambda np, x: np.einsum("ij->ji", x),
        lambda np, x: np.einsum("ii->i", x[:, 1:]),
        lambda np, x: np.einsum("ij,->ij", x, 1.0),
        lambda np, x: np.pad(x, 0),
        lambda np, x: np.nan_to_num(x),
        lambda np, x: np.nan_to_num(x, copy=False),
        lambda np, x: np.median(x[:1], 0),
        lambda np, x: np.polyval(x[:1], x[1]),
        lambda np, x: np.vstack([x]),
    ],
)
def test_a_write_reaches_what_it_would_in_numpy(function):
    def written(module, x):
        function(module, x)[...] = -1
        return x

    assert_same(written(xp, xp.asarray(M)), written(np, M.copy()))


def test_a_diagonal_is_a_read_only_view():
    x = xp.asarray(M)
    diagonal = xp.diag(x)
    x[1, 1] = 9
    assert diagonal.tolist() == [0, 9]
    with pytest.raises(errors.AliasingError, match="read-only"):
        diagonal[0] = 1


@pytest.mark.parametrize(
    "function",
    [lambda x: xp.pad(x, 0), xp.nan_to_num, xp.logcumsumexp, lambda x: xp.histogram([0.0], x)[1], xp.median],
)
def test_results_do_not_borrow_a_numpy_buffer(function):
    x = np.ones(1)
    result = function(x)
    x[0] = 5
    assert result.item() == 1


def test_interp_takes_the_slope_after_a_knot_except_the_last():
    slopes = fd.vmap(fd.grad(lambda x: xp.interp(x, [0, 1, 2], [0, 2, 5])))(np.array([-1.0, 0, 1, 2, 3]))
    assert slopes.tolist() == [0, 2, 3, 3, 0]


def test_nan_gets_no_gradient():
    x = np.array([[1, np.nan, 3], [np.nan] * 3])
    assert fd.grad(lambda x: xp.nansum(xp.nanmean(x * x, 1)))(x).tolist() == [[1, 0, 3], [0, 0, 0]]


def test_einsum_plans_its_order():
    tape = fd.make_tape(lambda a, b, x: xp.einsum("ij,jk,k", a, b, x))(np.eye(9), np.eye(9), np.ones(9))
    products = [e.outputs[0].shape for e in tape.equations if e.primitive.name == "matmul"]
    assert list(map(np.prod, products)) == [9, 9]


def test_bincount_compiles_with_a_length():
    count = fd.jit(lambda x: xp.bincount(x, length=3))
    assert count(np.array([2, 0, 2])).tolist() == [1, 0, 2]
    with pytest.raises(errors.ArgumentError, match="bincount: 3 has no bin"):
        count(np.array([2, 3, 2]))


@pytest.mark.parametrize(
    ("name", "args", "options", "error"),
    [
        ("average", (M,), {"weights": V}, errors.ShapeError),
        ("average", (V,), {"weights": V - 1}, ZeroDivisionError),
        ("bincount", (V,), {}, errors.DTypeError),
        ("bincount", ([-1],), {}, errors.ArgumentError),
        ("bincount", ([1], V), {}, errors.ShapeError),
        ("cdist", (M, M.T), {}, errors.ShapeError),
        ("cdist", (M, M, -1), {}, errors.ArgumentError),
        ("convolve", (V, []), {}, errors.ShapeError),
        ("convolve", (V, V, "half"), {}, errors.ArgumentError),
        ("cov", (M,), {"fweights": V / 2}, errors.ArgumentError),
        ("cov", (M,), {"aweights": [1]}, errors.ShapeError),
        ("cross", (np.ones(4), np.ones(4)), {}, errors.ShapeError),
        ("cummax", (V + 1j,), {}, errors.DTypeError),
        ("diag", (M[None],), {}, errors.ShapeError),
        ("digitize", (V, [0, 2, 1]), {}, errors.ArgumentError),
        ("dot", (M, M), {}, errors.ShapeError),
        ("einsum", ("ij,jk", M, M), {}, errors.ShapeError),
        ("einsum", ("ii", M), {}, errors.ShapeError),
        ("einsum", ("i", M), {}, errors.ShapeError),
        ("einsum", ("...ijk", V), {}, errors.ShapeError),
        ("einsum", ("...i->i", M), {}, errors.ShapeError),
        ("einsum", ("i->ii", V), {}, errors.ArgumentError),
        ("einsum", ("i->j", V), {}, errors.ArgumentError),
        ("einsum", ("i,i", V), {}, errors.ArgumentError),
        ("einsum", ("i.", V), {}, errors.ArgumentError),
        ("einsum", ("i,i,i", V, V, V), {"optimize": ["einsum_path", (0, 1)]}, errors.ArgumentError),
        ("histogram", ([np.nan],), {}, errors.ArgumentError),
        ("histogram", (V, 0), {}, errors.ArgumentError),
        ("histogram", (V, [1, 0]), {}, errors.ArgumentError),
        ("histogram", (V, "nice"), {}, errors.ArgumentError),
        ("interp", (V, V[::-1], V), {}, errors.ArgumentError),
        ("interp", (V, V, M), {}, errors.ShapeError),
        ("kthvalue", (V, 0), {}, errors.ArgumentError),
        ("median", ([],), {}, errors.ShapeError),
        ("nan_to_num", (V,), {"copy": False}, errors.AliasingError),
        ("pad", (V, -1), {}, errors.ArgumentError),
        ("pad", (V, 1.5), {}, errors.DTypeError),
        ("pad", (M, [1, 2, 3]), {}, errors.ShapeError),
        ("pad", (V, 1, "mode"), {}, errors.ArgumentError),
        ("pad", (V, 1, "edge"), {"constant_values": 1}, errors.ArgumentError),
        ("pad", ([], 1, "wrap"), {}, errors.ShapeError),
        ("quantile", (V, 50), {}, errors.ArgumentError),
        ("scatter", (M, [[0, 0]], 1), {}, errors.ShapeError),
        ("scatter", (V, [0.0], 1), {}, errors.DTypeError),
        ("scatter", (V, [0], 1), {"reduce": "amax"}, errors.ArgumentError),
        ("split", (V, 2), {}, errors.ShapeError),
        ("topk", (V, 4), {}, errors.ArgumentError),
        ("trace", (V,), {}, errors.ShapeError),
        ("trapezoid", (M, V[:2]), {}, errors.ShapeError),
        ("vdot", (M, V), {}, errors.ShapeError),
    ],
)
def test_bad_arguments(name, args, options, error):
    with pytest.raises(error, match=f"^{name}: "):
        getattr(xp, name)(*args, **options)


@pytest.mark.parametrize("name", ["bincount", "unique", "unique_consecutive"])
def test_a_shape_that_depends_on_data_is_refused_by_jit(name):
    with pytest.raises(errors.TracerConversionError, match=f"^{name}"):
        fd.jit(getattr(xp, name))(np.arange(3))

import pickle

import numpy as np
import pytest
from fandhe.errors import TracerBoolError
from numpy.testing import assert_allclose
from scipy import optimize, sparse

import fandhe as fd
import fandhe.numpy as xp

X = np.linspace(1, 2, 40)


def arrow(x):
    return xp.concat([xp.sum(x**2)[None], x[1:] * x[0]])


def test_both_modes_at_once_give_a_matrix_that_scipy_may_change():
    jacobian = pickle.loads(pickle.dumps(fd.sparse_jacobian(arrow)))
    first = jacobian(0 * X)
    assert type(first) is sparse.csr_array and first.has_canonical_format
    first.eliminate_zeros()
    assert_allclose(jacobian(X).toarray(), fd.jacfwd(arrow)(X))


def test_pytrees_several_arguments_and_aux():
    def f(p, scale, q, power=2):
        return {"b": p["y"] * q, "a": scale * p["x"] ** power}, {"note": q + 1}

    p = {"y": np.float32([3, 4]), "x": 5.0}
    (in_p, in_q), aux = fd.sparse_jacobian(f, (0, 2), has_aux=True)(p, 0.5, 7.0, power=3)
    assert_allclose(in_p.toarray(), [[37.5, 0, 0], [0, 7, 0], [0, 0, 7]])
    assert_allclose(in_q.toarray(), [[0], [3], [4]])
    assert aux == {"note": 8}


def test_indices_and_matrices_that_are_passed_may_change():
    jacobian = fd.sparse_jacobian(lambda x, index, matrix: matrix @ x[index] ** 2)
    index = np.array([0, 5])
    for matrix in (np.eye(2), [[0, 2.0], [3, 0]]):
        index[1] += 1
        found = jacobian(X, index, sparse.csr_array(matrix))
        assert found.nnz == 2
        assert_allclose(found.toarray(), matrix @ np.diag(2 * X)[index])


@pytest.mark.parametrize(
    ("slope", "first", "second"),
    [
        (lambda k: 2 if k is True else 3, True, 1),
        (lambda k: k - 2, np.ones(40, int), np.ones(40, np.uint8)),
        (lambda p: next(iter(p.values())), {"a": 2.0, "b": 3.0}, {"b": 3.0, "a": 2.0}),
        (lambda p: len(str(*p)), {1: None}, {1.0: None}),
    ],
)
def test_equal_arguments_that_trace_differently_do_not_share_a_program(slope, first, second):
    jacobian = fd.sparse_jacobian(lambda x, other: slope(other) * x)
    for other in (first, second):
        assert_allclose(jacobian(X, other).diagonal(), slope(other))


def test_an_argument_keeps_its_order_in_memory():
    def f(x, weights, counts):
        return x.ravel("K") * weights.ravel("K") * counts.ravel("K")

    jacobian, grid = fd.sparse_jacobian(fd.adapt(f)), np.arange(1, 7).reshape(2, 3)
    arrays = 1.0 * grid, grid / 2, grid
    for orders in ("CCC", "FCC", "CFC", "CCF"):
        x, *rest = (np.array(each, order=order) for each, order in zip(arrays, orders, strict=True))
        assert_allclose(jacobian(x, *rest) @ x.ravel(), f(x, *rest))


@pytest.mark.parametrize(("dtype", "penalty"), [(np.float64, 1e30), (np.float32, 1e8)])
def test_a_penalty_row_does_not_hide_a_wrong_pattern(dtype, penalty):
    def f(x):
        return xp.concat([penalty * x[:1], xp.diff(x)])

    x = X.astype(dtype)
    assert fd.sparse_jacobian(f, sparsity=np.eye(40) + np.eye(40, k=-1))(x)[1, 0] == -1
    with pytest.raises(ValueError, match="outside the pattern"):
        fd.sparse_jacobian(f, sparsity=np.eye(40))(x)


def test_masks_slices_and_ufuncs_as_arguments():
    jacobian = fd.sparse_jacobian(fd.adapt(lambda x, free, law: law(x[free])))
    for free, law, slope in [
        (X > 1.5, np.exp, np.exp),
        (X < 1.5, np.exp, np.exp),
        (slice(3), np.sin, np.cos),
    ]:
        assert_allclose(jacobian(X, free, law).toarray(), np.diag(slope(X))[free])


def test_a_mask_that_sets_no_shape_changes_without_a_new_trace():
    traces = []

    def f(x, active):
        traces.append(x.shape)
        return xp.where(active, x, 0)

    jacobian = fd.sparse_jacobian(f)
    for active in (X > 1.5, X > 1.2):
        assert_allclose(jacobian(X, active).diagonal(), active)
    assert len(traces) == 1


def test_inside_other_transforms():
    def curvature(a):
        hessian = fd.sparse_hessian(lambda x: xp.sum(xp.exp(a * xp.diff(x))))(X)
        assert isinstance(hessian, fd.scipy.sparse.csr_array)
        return X**2 @ (hessian @ X**2)

    wanted = np.sum(np.diff(X**2) ** 2 * np.exp(2 * np.diff(X)) * (4 + 4 * np.diff(X)))
    assert_allclose(fd.grad(curvature)(2.0), wanted)
    assert_allclose(fd.jit(fd.vmap(fd.grad(curvature)))(np.array([2.0])), [wanted])


def test_a_given_pattern_is_checked_at_every_call():
    def f(x):
        return x**2 + xp.where(x[0] > 5, 1e-6 * xp.roll(x, 1), 0)

    jacobian = fd.sparse_jacobian(f, sparsity=np.eye(40))
    assert_allclose(jacobian(X).diagonal(), 2 * X)
    with pytest.raises(ValueError, match="outside the pattern"):
        jacobian(9 * X)
    with pytest.raises(ValueError, match=r"\(3, 3\), not \(40, 40\)"):
        fd.sparse_jacobian(f, sparsity=np.eye(3))(X)


def test_scipy_takes_the_hessian_of_its_own_function():
    rosen = fd.adapt(optimize.rosen)
    assert_allclose(fd.sparse_hessian(rosen)(X).toarray(), optimize.rosen_hess(X))


def test_nothing_to_find():
    assert fd.sparse_hessian(xp.sum)(X).nnz == 0
    assert fd.sparse_jacobian(lambda x: x[:0])(X).shape == (0, 40)


def test_bad_input():
    with pytest.raises(TracerBoolError):
        fd.sparse_jacobian(lambda x: x if x[0] > 0 else x[::-1])(X)
    with pytest.raises(TypeError, match="must return a scalar"):
        fd.sparse_hessian(xp.sin)(X)
    with pytest.raises(TypeError, match="complex"):
        fd.sparse_jacobian(xp.fft.fft)(X)
    with pytest.raises(TypeError, match="floating-point"):
        fd.sparse_jacobian(xp.sin)(np.arange(3))

"""Each operation in SciPy's own spelling under `fd.adapt`, against SciPy: type, shape, value and slope."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg as sla

import fandhe as fd

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")

RNG = np.random.default_rng(0)
ROWS, COLS = np.array([0, 1, 2, 3, 0, 3, 1, 0, 2]), np.array([0, 1, 2, 3, 2, 1, 0, 2, 3])
DATA = RNG.uniform(1, 2, 9) * np.where(ROWS == COLS, 4, 1)
DENSE = RNG.uniform(1, 2, (4, 4))
CONSTANT = sp.csr_array(np.triu(DENSE, -1))


def written(a, index, value):
    a = a.copy()
    a[index] = value
    return a


def added(a, index, value):
    a = a.copy()
    a[index] += value
    return a


def with_diagonal(a, values, k):
    a = a.copy()
    a.setdiag(values, k)
    return a


def scaled_in_place(a, x):
    a = a.copy()
    a *= x[0]
    a /= x[1]
    a += a
    return [a]


# Each takes a matrix and a vector of four, one or both of which are traced.
ANY_FORMAT = {
    "products": lambda a, x: (
        a @ x,
        x @ a,
        a.dot(x),
        a @ (x * DENSE),
        (x * DENSE)[:3] @ a,
        a.T @ x,
        a * x,
        x * a,
    ),
    "sparse products": lambda a, x: (
        a @ (x[0] * a),
        CONSTANT @ (a * x[1]),
        (a / x[2]) @ CONSTANT,
        (x[0] * a) ** 2,
    ),
    "sums": lambda a, x: (
        a + x[0] * a.T,
        CONSTANT - x[0] * a,
        -(a * x[0]) + CONSTANT,
        sum([a * x[0], a]),
        a + x,
        x - a,
    ),
    "multiply": lambda a, x: (
        a.multiply(x),
        a.multiply(x[:, None]),
        (a * x[0]).multiply(CONSTANT),
        a / x,
        (a * x[0]).multiply(CONSTANT[[1]]),
    ),
    "reductions": lambda a, x: (
        (b := a * x[0]).sum(),
        b.sum(0),
        b.sum(axis=1),
        b.mean(),
        b.mean(axis=0),
        b.trace(),
        b.diagonal(2),
        b.diagonal(-1),
    ),
    "conversions": lambda a, x: (
        (b := a * x[0]).toarray(),
        b.todense(),
        b.tocsc(),
        b.todia(),
        b.tolil(),
        b.todok(),
        b.astype(complex).conj(),
        b.reshape(2, 8),
        b.reshape((8, -1), order="F"),
    ),
    "blocks": lambda a, x: (
        sp.kron(a * x[0], CONSTANT),
        sp.kronsum(a, a * x[0]),
        sp.bmat([[a * x[0], None], [a, a]]),
        sp.hstack([a, x[:, None]]),
        sp.vstack([a, a * x[0]]),
        sp.block_diag([a, x[:2, None]]),
        sp.block_array([[a * x[0]]]),
        sp.tril(a * x[0], -1),
        sp.triu(a * x[0]),
    ),
    "setdiag": lambda a, x: (
        with_diagonal(a, x, 0),
        with_diagonal(a, x[0], -2),
        with_diagonal(a * x[0], [5.0], 1),
    ),
    "in place": scaled_in_place,
    "solves": lambda a, x: (
        sla.spsolve(a, x),
        sla.spsolve(a, x * DENSE, "NATURAL"),
        sla.splu(a).solve(x, "T"),
        sla.factorized(a)(x),
        sla.inv((a * x[0]).tocsc()),
    ),
    "norms": lambda a, x: [
        sla.norm(a * x[0], *args) for args in ((), (1,), (np.inf,), (None, 0), (1, 1), (np.inf, 0))
    ],
}
COMPRESSED = {
    "parts": lambda a, x: (
        (b := a * x[0]).data,
        b.indices,
        b.indptr,
        b.nnz,
        type(a)((b.data, b.indices, b.indptr)),
        *b.nonzero(),
        *sp.find(b),
    ),
    "elementwise": lambda a, x: (
        (b := a * x[0]).power(3),
        abs(-b),
        b.sqrt(),
        b.maximum(CONSTANT),
        b.minimum(0),
        b > 2,
        b != 0,
        b.max(),
        b.min(),
        b.max(axis=1),
        b.max(axis=0),
    ),
    "triangular": lambda a, x: (
        sla.spsolve_triangular(sp.tril(a, format="csr"), x),
        sla.spsolve_triangular(sp.triu(a, format="csr"), x * DENSE, False, unit_diagonal=True),
    ),
}
INDEXED = {
    "reads": lambda a, x: [
        (a * x[0])[key]
        for key in (
            (0, 2),
            (-1, 0),
            1,
            np.s_[:, 2],
            np.s_[1:, ::2],
            np.s_[[3, 0, 3]],
            np.ix_([2, 0], [2, 2, 1]),
            np.s_[:, COLS[:4] > 0],
            ([0, 3], [2, 2]),
        )
    ],
    "rows": lambda a, x: (
        a[0] @ x,
        (a * x[0])[1, :].toarray(),
        (a * x[0])[:, 1].sum(),
        *(row.sum() for row in a * x[0]),
    ),
    "writes": lambda a, x: [
        written(a, *pair)
        for pair in (
            ((0, 1), x[0]),
            (1, x),
            (np.s_[:, 2], x[0]),
            (np.s_[:2, 2:], x.reshape(2, 2)),
            (([0, 3], [3, 3]), x[:2]),
            (np.s_[2:, :], (a * x[0])[:2]),
        )
    ],
    "clears": lambda a, x: [
        written(a * x[0], *pair)
        for pair in ((np.s_[0, :], 0), (np.s_[:, [1, 2]], 0.0), ((3, 3), 0), ((2, 0), 1))
    ],
    "adds": lambda a, x: (
        added(a, (0, 2), x[0]),
        added(added(a, (1, 3), x[0]), np.ix_([1, 0], [3, 2]), x.reshape(2, 2)),
    ),
}


def described(results):
    """The kind of each result, and its dense value."""
    kinds = [(sp.issparse(y), sp.isspmatrix(y), isinstance(y, np.matrix)) for y in results]
    return kinds, [np.asarray(y.toarray() if sp.issparse(y) else y) * 1.0 for y in results]


def assert_like_scipy(function, *args):
    kinds = []

    def dense(*args):
        found = described(function(*args))
        kinds.append(found[0])
        return found[1]

    directions = [np.cos(np.arange(x.size)) for x in args]
    values, slopes = fd.jvp(fd.adapt(dense), args, directions)
    wanted, ahead, behind = (
        dense(*(x + h * v for x, v in zip(args, directions, strict=True))) for h in (0, 1e-6, -1e-6)
    )
    assert kinds[0] == kinds[1]
    for value, slope, want, up, down in zip(values, slopes, wanted, ahead, behind, strict=True):
        np.testing.assert_allclose(value, want, rtol=1e-12, atol=1e-14, strict=True)
        np.testing.assert_allclose(slope, (up - down) / 2e-6, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("is_traced", [False, True], ids=["constant", "traced"])
@pytest.mark.parametrize(
    ("name", "format"),
    [
        *((name, format) for name in ANY_FORMAT for format in ("coo", "csr", "dia")),
        *((name, format) for name in COMPRESSED for format in ("csr", "csc")),
        *((name, format) for name in INDEXED for format in ("csc", "lil", "dok")),
    ],
)
def test_operations(name, format, is_traced, kind):
    def function(data, x):
        a = getattr(sp, f"coo_{kind}")((data if is_traced else DATA, (ROWS, COLS)), shape=(4, 4))
        return (ANY_FORMAT | COMPRESSED | INDEXED)[name](a.asformat(format), x)

    assert_like_scipy(function, DATA, DENSE[0])


def test_constructors():
    def function(x):
        return (
            *(sp.diags(x), sp.diags([x[1:], -2 * x[0], x[:3]], [-1, 0, 2], shape=(4, 5), format="csc")),
            *(sp.diags_array([x, x], offsets=[0, 1], shape=(3, 4)), sp.spdiags([x, 2 * x], [-1, 1], 4, 4)),
            *(sp.dia_array((x[None], [1]), shape=(3, 5)), sp.csr_matrix(x * DENSE), sp.coo_array(x)),
            *(sp.csc_matrix(([x[0], 1.0, x[1]], ([0, 0, 0], [1, 2, 1]))), x[0] * sp.eye(3, k=1)),
            *(sp.csr_array((x, [1, 0, 0, 0], [0, 2, 4])), sp.identity(4) - sp.lil_matrix(sp.diags(x))),
        )

    assert_like_scipy(function, DENSE[0])


@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_dense_results_of_matrices_behave_as_numpy_matrices():
    def function(x):
        a = sp.csr_matrix(CONSTANT) * x[0]
        total, whole = a.sum(axis=1), a.todense()
        return (
            *(
                scipy.linalg.solve(whole, x),
                scipy.linalg.solve(sp.csr_matrix(CONSTANT).todense(), x),
                total.A1,
                np.asarray(total).ravel(),
                np.array(total).flatten(),
                total.ravel(),
                np.squeeze(total),
            ),
            *(
                whole * total,
                DENSE * whole,
                whole**2,
                np.sqrt(total),
                1 / total,
                np.linalg.inv(whole) * whole,
            ),
            *(whole[1], whole[:, 1], whole[1, 2], whole.sum(0), np.diag(whole), a * total, a.multiply(total)),
        )

    assert_like_scipy(function, DENSE[0])


def test_large_writes():
    n = 2100

    def function(x):
        a = sp.diags([1.0, 2.0, 3.0], [-1, 0, 1], (n, n), "lil")
        a[np.arange(n), np.arange(n) // 2] = x[0] * np.arange(n)
        a[5, :], a[:, 7] = 0, 0
        a[:60, :60] = x[1] * sp.eye(60)
        return [a @ np.sin(np.arange(n))]

    assert_like_scipy(function, DENSE[0])


def test_writes_to_the_data_of_a_matrix_of_scipy():
    def function(x):
        a, b, c, d = CONSTANT.copy(), CONSTANT.copy(), CONSTANT.todia(), CONSTANT * x[0]
        a.data[:4] = x
        b.data = b.data * x[0]
        c.data[1] *= x
        d.data[2] = x[1]
        return a @ np.ones(4), a.T, b + CONSTANT, c.tocsr(), d + a, sla.spsolve(a, np.ones(4))

    assert_like_scipy(function, DENSE[0])


def test_data_are_shared_where_scipy_shares_them():
    def function(x):
        data = 2 * x
        a = sp.csr_array((data, [0, 1, 0, 1], [0, 2, 4]))
        others = a.T, sp.csr_matrix(a), a.copy(), a.tocsc()
        data[0] = 7
        a *= x[1]
        return a, data, *others

    assert_like_scipy(function, DENSE[0])


@pytest.mark.parametrize("format", ["csr", "lil", "dok"])
def test_a_matrix_that_outlives_the_transform_is_scipys_again(format):
    kept = CONSTANT.asformat(format, copy=True)

    def function(x):
        kept[0, 0] = x * x
        return kept.sum()

    assert fd.grad(fd.grad(fd.adapt(function)))(3.0) == 2
    fd.make_tape(fd.adapt(function))(5.0)
    assert type(kept) is getattr(sp, f"{format}_array")
    np.testing.assert_array_equal(kept.toarray(), written(CONSTANT, (0, 0), 9).toarray())

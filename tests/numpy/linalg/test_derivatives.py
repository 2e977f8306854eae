"""Derivatives at ordinary points: against finite differences, in batches, and over forty decades of scale."""

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from tests.numpy.linalg.samples import assert_close, dagger, draw, with_singular_values

la = xp.linalg
SQUARE, TALL, WIDE = (3, 3), (4, 2), (2, 4)


def shifted(function):
    """At a matrix that is not Hermitian, but is positive definite by either triangle, on any scale."""
    return lambda a: function(a + 4 * la.matrix_norm(a, keepdims=True) * np.eye(3, dtype=a.dtype))


def lstsq(a, rcond=None):
    x, residuals, _, s = la.lstsq(a, a[..., ::-1, :1] * np.arange(a.shape[-2], dtype=a.dtype)[:, None], rcond)
    return x, xp.sqrt(residuals), s


# Each function, the shapes to try, and for each result the power of the scale of `a` that it grows with.
CASES = {
    "cholesky": (shifted(la.cholesky), [SQUARE], [0.5]),
    "cholesky upper": (shifted(lambda a: la.cholesky(a, upper=True)), [SQUARE], [0.5]),
    "qr": (la.qr, [SQUARE, TALL, WIDE], [0, 1]),
    "qr complete": (lambda a: la.qr(a, "complete"), [TALL], [0, 1]),
    "qr r": (lambda a: la.qr(a, "r"), [TALL], [1]),
    "eigh": (la.eigh, [SQUARE], [1, 0]),
    "eigh vectors": (lambda a: la.eigh(a, "U").eigenvectors, [SQUARE], [0]),
    "eigvalsh": (la.eigvalsh, [SQUARE], [1]),
    "eig": (la.eig, [SQUARE], [1, 0]),
    "eigvals": (la.eigvals, [SQUARE], [1]),
    "svd": (la.svd, [SQUARE, TALL, WIDE], [0, 1, 0]),
    "svd vectors": (lambda a: la.svd(a, full_matrices=False)[::2], [TALL], [0, 0]),
    "svdvals": (la.svdvals, [SQUARE, WIDE], [1]),
    "pinv": (la.pinv, [SQUARE, TALL, WIDE], [-1]),
    "pinv truncated": (lambda a: la.pinv(a, rtol=0.999), [TALL], [-1]),
    "lstsq": (lstsq, [TALL, WIDE], [0, 1, 1]),
    "inv": (la.inv, [SQUARE], [-1]),
    "solve": (lambda a: la.solve(a, a.mT[..., :2]), [SQUARE], [0]),
    "solve_triangular": (shifted(lambda a: la.solve_triangular(a, a.mT, "C", True)), [SQUARE], [0]),
    "det": (la.det, [SQUARE, (1, 1)], None),
    "slogdet": (la.slogdet, [SQUARE], None),
    "expm": (la.expm, [SQUARE], None),
    "norms": (lambda a: [la.matrix_norm(a, ord=p) for p in ("fro", "nuc", 2, 1)], [TALL], [1] * 4),
    "vector norms": (lambda a: [la.vector_norm(a, axis=-1, ord=p) for p in (3, 4, -1)], [WIDE], [1] * 3),
}
ALL = [(name, shape) for name, (_, shapes, _) in CASES.items() for shape in shapes]
each_case = pytest.mark.parametrize(("name", "shape"), ALL, ids=str)
each_dtype = pytest.mark.parametrize("dtype", [np.float64, np.complex128])


def along_a_curve(function, a):
    """Of one real number, which keeps the finite differences few. The curve bends, to mix directions."""
    first, second = (draw(*a.shape, dtype=a.dtype, seed=seed) for seed in (1, 2))
    return lambda t: function(a + t * first + (t + 0.3) ** 2 * second)


def derivatives(function, a, v):
    """The first and second derivatives along `v`, forward, and the same two in reverse, on unit weights."""

    def slope(a):
        return fd.tree.leaves(fd.jvp(function, (a,), (v,))[1])

    def gradients(a):
        outs, pullback = fd.vjp(lambda a: fd.tree.leaves(function(a)), a)
        weights = [draw(*y.shape, dtype=y.dtype) for y in outs]
        return [pullback([w * (i == j) for j, w in enumerate(weights)])[0] for i in range(len(outs))]

    return [*fd.jvp(slope, (a,), (v,)), *fd.jvp(gradients, (a,), (v,))]


@each_dtype
@each_case
def test_second_order_in_a_batch(name, shape, dtype):
    fd.gradcheck(along_a_curve(CASES[name][0], draw(2, *shape, dtype=dtype)), (0.1,), order=2)


@pytest.mark.parametrize("name", ["cholesky", "qr", "eigh", "eigvalsh", "svd", "eig", "pinv", "det", "expm"])
def test_third_order(name):
    function, shapes, _ = CASES[name]
    fd.gradcheck(along_a_curve(function, draw(*shapes[-1], dtype=complex)), (0.0,), order=3)


@each_case
def test_vmap_of_derivatives(name, shape):
    function, a, v = CASES[name][0], draw(2, *shape, dtype=complex), draw(2, *shape, dtype=complex, seed=1)
    for axes, pairs in (((0, 0), zip(a, v, strict=True)), ((None, 0), [(a[0], each) for each in v])):
        want = fd.tree.map(lambda *xs: np.stack(xs), *(derivatives(function, *pair) for pair in pairs))
        got = fd.vmap(lambda a, v: derivatives(function, a, v), axes)(a[0] if axes[0] is None else a, v)
        assert_close(got, want)


@each_case
def test_derivatives_of_empty_stacks_and_matrices(name, shape):
    function = CASES[name][0]
    empty = [(0, *shape)]
    if not name.startswith(("cholesky", "solve_t", "lstsq", "vector")):
        empty.append((0, 0) if shape[0] == shape[1] else (shape[0], 0))
    for size in empty:
        a = np.zeros(size, np.complex64)
        *_, gradients, curvatures = derivatives(function, a, a)
        assert {(x.shape, x.dtype) for x in gradients + curvatures} == {(size, a.dtype)}


@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-9), ("c16", 1e-9), ("f4", 2e-3)])
@pytest.mark.parametrize(("name", "shape"), [case for case in ALL if CASES[case[0]][2]], ids=str)
def test_scales_from_tiny_to_huge(name, shape, dtype, tolerance):
    function, _, degrees = CASES[name]
    a, v = draw(*shape, dtype=dtype), draw(*shape, dtype=dtype, seed=1)
    want = derivatives(function, a, v)
    # At 1e20 a sum of squared residuals is itself beyond float32, as is the gradient of an inverse at 1e-20.
    reach = 10 if dtype == "f4" and (min(degrees) < 0 or name == "lstsq") else 20
    for scale in (10.0**-reach, 1e-7, 10.0**reach):
        got = derivatives(function, a * scale, v * scale)
        for results, wanted, lowered in zip(got, want, (0, 0, 1, 1), strict=True):
            assert {x.real.dtype for x in results} == {a.real.dtype}
            for x, y, degree in zip(results, wanted, degrees, strict=True):
                assert_close(x.astype(complex) / scale ** (degree - lowered), y, tolerance)


@pytest.mark.parametrize("scale", [1e-20, 1e20])
@pytest.mark.parametrize("values", [(3, 2, 1), (3, 2, 0), (3, 0, 0)])
def test_scales_of_determinants(values, scale):
    a, v = with_singular_values(values, 3, 3), draw(3, 3)
    got = fd.jvp(fd.grad(la.det), (a * scale,), (v * scale,))
    rolled = [[np.roll(x, -shift, 0) for shift in (1, 2)] for x in (a, v)]
    (a1, a2), (v1, v2) = rolled
    want = np.cross(a1, a2), np.cross(a1, v2) + np.cross(v1, a2)
    np.testing.assert_allclose(np.stack(got) / scale**2, want, atol=1e-13)


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_scales_of_log_determinants_and_exponentials(scale):
    a, v = draw(3, 3), draw(3, 3, seed=1)
    inverse = np.linalg.inv(a)
    got = fd.jvp(fd.grad(lambda a: la.slogdet(a).logabsdet), (a * scale,), (v * scale,))
    assert_close(got, (inverse.T / scale, -(inverse @ v @ inverse).T / scale))
    assert_close(fd.jvp(la.expm, (a,), (a * scale,))[1] / scale, a @ la.expm(a))
    slope, curvature, *_ = derivatives(la.expm, a * 1e-20, v * scale)
    assert_close((slope, curvature), (v * scale, v @ v * scale**2))


def test_a_determinant_may_underflow_where_its_gradient_does_not():
    assert_close(fd.grad(la.det)(np.diag([1e-120, 2e-120, 3e-120])), np.diag([6e-240, 3e-240, 2e-240]))


@each_dtype
def test_pinv_among_matrices_of_one_rank(dtype):
    def low_rank(b):
        return b[:, :2] @ dagger(b[:3, 2:])

    b = draw(4, 4, dtype=dtype)
    fd.gradcheck(along_a_curve(lambda b: la.pinv(low_rank(b), rtol=1e-10), b), (0.0,), order=2)


def test_complex_phases_when_the_first_element_is_zero():
    fd.gradcheck(lambda t: la.eigh(np.diag([1, 2, 4]) + 1e-3 * t * draw(3, 3, dtype=complex)), (1.0,))
    fd.gradcheck(lambda t: la.svd(np.diag([1, 2, 4]) + 1e-3 * t * draw(3, 3, dtype=complex)), (1.0,))


def test_a_tall_pinv_needs_no_square_of_its_height():
    tape = fd.make_tape(lambda a: derivatives(la.pinv, a, a))(draw(50, 2))
    assert max(var.size for equation in tape.equations for var in equation.outputs) < 50 * 50


@each_case
def test_no_false_alarm_from_debug_nans(name, shape):
    a = draw(*shape)
    with fd.debug_nans(strict=True):
        results = derivatives(CASES[name][0], a, a[::-1])
    assert all(np.isfinite(x).all() for x in fd.tree.leaves(results))


def test_compiled_against_op_by_op():
    def everything(a, v):
        names = ["cholesky", "qr", "svd", "pinv"]
        return [derivatives(CASES[name][0], a, v) for name in names]

    a, v = draw(3, 3), draw(3, 3, seed=1)
    assert_close(fd.jit(everything)(a, v), everything(a, v))

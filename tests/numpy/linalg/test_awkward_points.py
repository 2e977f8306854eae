"""Derivatives at the origin, at singular matrices and at repeated values: right, or else NaN."""

import math

import numpy as np
import pytest
import scipy.linalg

import fandhe as fd
import fandhe.numpy as xp
from tests.numpy.linalg.samples import (
    assert_close,
    dagger,
    draw,
    every_mode,
    with_eigenvalues,
    with_singular_values,
)

la = xp.linalg
COUPLING = np.array([[0.0, 0, 1], [0, 0, 0], [1, 0, 0]])
each_dtype = pytest.mark.parametrize("dtype", [np.float64, np.complex128])


def corners(v):
    return xp.real(v[0] * xp.conj(v[2]))


def tied(t):
    return np.diag([2.0, 2, 7]) + t * COUPLING


def top_of_eig(a):
    w, v = la.eig(a)
    return v[:, xp.argmax(xp.real(w))]


def diagonal(*entries):
    return xp.diag(xp.asarray(entries))


# A function of one number, the point, the order of the derivative, and its value.
KNOWN = {
    "squared norm": (lambda t: la.vector_norm(t * np.ones(3)) ** 2, 0, 1, 0),
    "norms": (lambda t: sum(la.norm(t * np.ones(3), p) for p in (1, 2, 3, 4, math.inf)), 0, 1, 0),
    "matrix norms": (lambda t: sum(la.norm(t * np.eye(2), p) for p in ("fro", "nuc", 2, 1)), 0, 1, 0),
    "complex norm with a zero": (lambda t: la.norm(xp.asarray([2, t * 1j])), 0, 2, 0.5),
    "top eigenvector": (lambda t: corners(la.eigh(tied(t)).eigenvectors[:, -1]), 0, 1, 0.2),
    "top singular vector": (lambda t: corners(la.svd(tied(t)).Vh[0]), 0, 1, 0.2),
    "top of eig": (lambda t: corners(top_of_eig(tied(t))), 0, 1, 0.2),
    "top eigenvalue": (lambda t: la.eigvalsh(tied(t))[-1], 0, 2, 0.4),
    "singular det": (lambda t: la.det(diagonal(t, t, 2.0, 3.0)), 0, 2, 12),
    "saved factor": (lambda t: la.slogdet(xp.asarray([[4 + t, 1], [1, 2]])).logabsdet, 1, 2, -4 / 81),
    "log of det": (lambda t: xp.log(abs(la.det(xp.asarray([[4 + t, 1], [1, 2]])))), 1, 2, -4 / 81),
}


@pytest.mark.parametrize("compiled", [False, True])
def test_known_values(compiled):
    def run(zero):
        return {name: every_mode(f, order)(zero + t) for name, (f, t, order, _) in KNOWN.items()}

    for name, modes in (fd.jit(run) if compiled else run)(0.0).items():
        for mode, got in modes.items():
            assert float(got) == pytest.approx(KNOWN[name][3], rel=1e-9, abs=0), (name, mode)


@each_dtype
@pytest.mark.parametrize("rank", range(5))
def test_det_at_every_rank_to_fifth_order(rank, dtype):
    """Whole numbers make the matrix exactly singular, and `det(a + t * v)` a polynomial in t."""
    factor, v = (np.round(2 * draw(4, 4, dtype=dtype, seed=seed)) for seed in (0, 1))
    a = factor[:, :rank] @ factor[:rank]
    coefficients = np.linalg.det(v) * np.poly(-np.linalg.solve(v, a))[::-1]
    noise = 1e-11 * np.abs(coefficients).max()

    def f(t):
        return xp.real(la.det(a + t * v))

    for order in (1, 2, 3):
        for got in every_mode(f, order)(0.0).values():
            assert float(got) == pytest.approx(coefficients[order].real * math.factorial(order), abs=noise)
    fourth = fd.grad(fd.jacfwd(fd.grad(fd.grad(f))))
    assert fd.value_and_grad(fourth)(0.0) == pytest.approx((24 * coefficients[4].real, 0), abs=24 * noise)


def test_det_of_a_graded_singular_matrix():
    a = np.diag([0, 1e-30, 1, 1e30]) @ np.triu(np.ones((4, 4)))
    assert_close(fd.grad(la.det)(a), np.diag([1.0, 0, 0, 0]))


def curve(a, symmetric=False):
    first, second = (draw(*a.shape, dtype=a.dtype, seed=seed) for seed in (1, 2))
    if symmetric:
        first, second = first + dagger(first), second + dagger(second)
    return lambda t: a + t * first / 4 + t * t * second / 4


@each_dtype
def test_a_simple_eigenpair_beside_a_tie_to_third_order(dtype):
    def top(t):
        w, v = la.eigh(curve(with_eigenvalues([2, 2, 2, 7], dtype))(t))
        return w[-1] * v[:, -1:] * xp.conj(v[:, -1])

    fd.gradcheck(top, (0.0,), order=3)


@each_dtype
@pytest.mark.parametrize("values", [(7, 2, 2), (7, 0, 0), (7, 2, 0)])
@pytest.mark.parametrize("shape", [(3, 3), (5, 3), (3, 4)])
def test_a_simple_singular_triple_beside_a_tie(values, shape, dtype):
    def top(t):
        u, s, vh = la.svd(curve(with_singular_values(values, *shape, dtype))(t))
        return s[0] * u[:, :1] * vh[0]

    fd.gradcheck(top, (0.0,), order=2)


@each_dtype
def test_what_needs_no_singular_vectors_is_smooth_at_ties(dtype):
    def results(t):
        a = curve(np.eye(2, 4, dtype=dtype))(t)
        null = la.svd(a).Vh[2:]
        return la.pinv(a), la.lstsq(a.T, np.arange(4.0))[:2], dagger(null) @ null

    fd.gradcheck(results, (0.0,), order=2)


def test_the_null_vector_of_a_tall_matrix():
    def null(t):
        v = la.svd(curve(with_singular_values((3, 1, 0), 5, 3))(t)).Vh[-1]
        return v[:, None] * v

    fd.gradcheck(null, (0.0,), order=1)


def hermitian_part(a):
    return (a + dagger(a)) / 2


def squared_size(a):
    return xp.sum(xp.real(a * xp.conj(a)))


# Smooth functions of a spectrum, each with a twin that needs no spectrum.
SPECTRAL = {
    "logdet": (
        lambda a: xp.sum(xp.log(la.eigvalsh(hermitian_part(a)))),
        lambda a: la.slogdet(hermitian_part(a)).logabsdet,
    ),
    "at its minimum": (
        lambda a: xp.sum((la.eigh(hermitian_part(a)).eigenvalues - 1) ** 2),
        lambda a: squared_size(hermitian_part(a) - np.eye(4)),
    ),
    "product": (lambda a: xp.prod(la.svdvals(a)), lambda a: abs(la.det(a))),
    "strain": (
        lambda a: xp.sum((la.svd(a[:, :3]).S ** 2 - 1) ** 2),
        lambda a: squared_size(dagger(a[:, :3]) @ a[:, :3] - np.eye(3)),
    ),
}


@each_dtype
@pytest.mark.parametrize("name", SPECTRAL)
def test_spectral_functions_at_ties(name, dtype):
    """Gradients and Hessians are right. Any other nesting is right or NaN."""
    spectral, twin = SPECTRAL[name]
    points = [
        np.eye(4),
        np.diag([1.0, 3, 1, 3]),
        *(with_eigenvalues(w, dtype) for w in ([1] * 4, [1, 2, 2, 2])),
    ]
    swap = np.eye(4)[[1, 0, 3, 2]]
    for a in points:
        for path in (curve(a.astype(dtype)), lambda t, a=a: a + t * swap):
            for order in (1, 2, 3):
                want = float(every_mode(lambda t, path=path: twin(path(t)), order)(0.0).popitem()[1])
                for mode, got in every_mode(lambda t, path=path: spectral(path(t)), order)(0.0).items():
                    if order == 1 or mode == "forward of grad" or not math.isnan(got):
                        assert float(got) == pytest.approx(want, rel=1e-9, abs=1e-11), mode


def test_hessians_at_ties_compiled():
    def hessians(a):
        return [[fd.hessian(f)(a) for f in SPECTRAL[name]] for name in ("at its minimum", "product")]

    for got, want in fd.jit(hessians)(np.eye(4)):
        assert_close(got, want)


def test_the_hessian_of_one_of_two_tied_eigenvalues_is_nan():
    assert np.isnan(fd.hessian(lambda a: la.eigvalsh(a)[0])(np.eye(2))).any()


@each_dtype
def test_gradients_of_what_depends_only_on_a_tied_subspace(dtype):
    weights = draw(3, 3, dtype=dtype, seed=3)

    def projector(a):
        v = la.eigh(a).eigenvectors[:, :2]
        return v @ dagger(v)

    def rotation(a):
        u, _, vh = la.svd(a)
        return u @ vh

    for function in (projector, rotation):
        for a in (np.diag([2, 2, 7]).astype(dtype), with_eigenvalues([2, 2, 7], dtype)):

            def f(t, function=function, a=a):
                return xp.sum(xp.real(weights * function(curve(a)(t))))

            samples = [float(f(t)) for t in (-1e-4, 0, 1e-4)]
            assert float(fd.grad(f)(0.0)) == pytest.approx((samples[2] - samples[0]) / 2e-4, rel=1e-6)
            for got in every_mode(f, 2)(0.0).values():
                assert math.isnan(got) or float(got) == pytest.approx(np.diff(samples, 2)[0] / 1e-8, rel=1e-4)


def square_root(a):
    w, v = la.eigh(a)
    return (v * xp.sqrt(w)) @ v.T


def general_square_root(a):
    w, v = la.eig(a)
    return xp.real((v * xp.sqrt(w)) @ la.inv(v))


@pytest.mark.parametrize("a", [np.diag([2.0, 2, 7]), with_eigenvalues([2, 2, 7])], ids=["exact", "rounded"])
@pytest.mark.parametrize(
    "function",
    [
        lambda a: la.eigh(a).eigenvectors[:, 0].sum(),
        lambda a: la.svd(a).U[:, 2].sum(),
        lambda a: square_root(a)[0, 1],
        lambda a: general_square_root(a)[0, 1],
    ],
)
def test_tied_vectors_give_nan(function, a):
    assert all(map(math.isnan, every_mode(lambda t: function(curve(a, True)(t)), 1)(0.0).values()))


@pytest.mark.parametrize(
    ("function", "a"),
    [
        (lambda a: la.slogdet(a).logabsdet, [[1.0, 2], [2, 4]]),
        (lambda a: la.qr(a).Q.sum(), [[0.0, 1], [0, 2], [0, 3]]),
        (lambda a: la.svd(a).U[:, 1].sum(), [[1.0, 0], [2, 0], [3, 0]]),
        (lambda a: la.svd(a).U[:, 2].sum(), [[1.0, 0], [2, 0], [3, 0]]),
        (lambda a: xp.real(la.eigvals(a)).sum(), [[1.0, 1], [0, 1]]),
    ],
)
def test_where_no_derivative_can_be_had_it_is_nan(function, a):
    assert all(map(math.isnan, every_mode(lambda t: function(curve(np.array(a))(t)), 1)(0.0).values()))


def test_ties_far_from_normal_are_found():
    for seed in range(20):
        basis = draw(3, 3, seed=seed) @ np.diag([1, 1, 1e-3]) @ draw(3, 3, seed=seed + 1)
        a = basis @ np.diag([2, 2, 7]) @ np.linalg.inv(basis)
        assert np.isnan(fd.grad(lambda a: general_square_root(a)[0, 1])(a)).any()


def test_pinv_at_ties_compiled_and_through_a_loop():
    def f(t):
        def step(total, a):
            return total + la.pinv(a * t).sum() + la.eigvalsh(a.T @ a * t).sum(), None

        return fd.scan(step, 0.0, np.stack([np.eye(3, 2), np.zeros((3, 2))]))[0]

    assert_close(fd.jit(lambda t: fd.jvp(fd.grad(f), (t,), (1.0,)))(2.0), (2 - 2 / 4, 4 / 8))


def test_a_matrix_that_is_not_selected_leaks_no_nan():
    stack = np.stack([np.zeros((2, 2)), np.full((2, 2), np.nan), np.diag([1.0, 2.0])])

    def f(t):
        a = t * stack
        each = la.slogdet(a).logabsdet + la.det(a) + la.eigvalsh(a)[:, 0] + la.qr(a).R[:, 0, 0]
        return xp.sum(xp.where(np.array([False, False, True]), each, 0))

    assert [float(x) for x in every_mode(f, 1)(1.0).values()] == pytest.approx([8, 8])


def test_expm_where_it_cannot_be_diagonalised():
    a, v = np.array([[1.0, 1], [0, 1]]), draw(2, 2)
    assert_close(fd.jvp(la.expm, (a,), (v,)), scipy.linalg.expm_frechet(a, v))


def test_eig_at_a_tie():
    def top(t):
        return corners(top_of_eig(curve(with_eigenvalues([2, 2, 7]))(t)))

    def product(t):
        return xp.real(xp.prod(la.eigvals(curve(np.eye(3))(t))))

    for function in (top, product):
        fd.gradcheck(function, (0.0,), order=1)
        assert all(map(math.isnan, every_mode(function, 2)(0.0).values()))


def logarithm(a):
    w, v = la.eigh(a)
    return (v * xp.log(w)) @ v.T


def stretch(a):
    u, s, vh = la.svd(a, full_matrices=False)
    return (u * (s - 1)) @ vh


def rebuilt(a):
    u, s, vh = la.svd(a, full_matrices=False)
    return (u * s) @ vh


def general_logarithm(a):
    w, v = la.eig(a)
    return xp.real((v * xp.log(w)) @ la.inv(v))


@pytest.mark.parametrize("f", [logarithm, stretch, general_logarithm])
def test_a_function_that_vanishes_at_a_tie_is_loud_in_reverse(f):
    for a in (np.eye(3), np.diag([1.0, 1, 7])):
        assert np.isnan(fd.grad(lambda a: xp.sum(f(a) * draw(3, 3)))(a)).any()


def test_a_series_chosen_by_where_stands_in_at_a_tie():
    def guarded(a):
        return xp.where(xp.all(a == np.eye(2)), a - np.eye(2), logarithm(a))

    for jacobian in (fd.jacfwd, fd.jacrev):
        assert_close(jacobian(guarded)(np.eye(2)), np.eye(4).reshape(2, 2, 2, 2))


def test_a_function_that_vanishes_at_a_tie_is_loud_compiled():
    assert np.isnan(fd.jit(fd.jacrev(logarithm))(np.eye(2))).any()


def test_strict_debugging_finds_a_function_that_vanishes_at_a_tie_in_forward_mode():
    with pytest.raises(fd.errors.NaNError), fd.debug_nans(strict=True):
        fd.jvp(logarithm, (np.eye(2),), (np.eye(2)[::-1],))


@pytest.mark.parametrize("values", [lambda a: la.eigh(a).eigenvalues, lambda a: la.svd(a).S])
def test_unread_vectors_do_no_harm_to_gradients_and_hessians_at_ties(values):
    def energy(t):
        return xp.sum(values(np.eye(2) + t * np.array([[1, 2], [2, 0]])) ** 2)

    assert_close(fd.jvp(fd.grad(energy), (0.0,), (1.0,)), (2, 18))


def test_a_function_that_vanishes_at_a_singular_value_of_zero_is_right_or_loud_in_reverse():
    for a in (np.diag([2.0, 0]), np.diag([2.0, 0, 0]), np.diag([2.0, 0, 0])[:, :2]):
        weights = np.arange(1.0, a.size + 1).reshape(a.shape)
        (got,) = fd.vjp(rebuilt, a)[1](weights)
        assert np.allclose(got, weights) or (a.size > 4 and np.isnan(got).any())


def test_a_tie_does_no_harm_to_another_value_times_its_vector():
    def top(t):
        w, v = la.eigh(tied(t) + t * np.eye(3)[[1, 0, 2]])
        return w[-1] * corners(v[:, -1])

    for mode, slope in every_mode(top, 1)(0.0).items():
        assert float(slope) == pytest.approx(1.4), mode

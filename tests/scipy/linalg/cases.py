"""Calls that are written once, for `scipy.linalg` and for ours. Each takes the module, then arrays."""

import zlib

import numpy as np


def draw(name, kinds, is_complex):
    """An array for each word of `kinds`: a shape such as `5x3`, and `+` to make it diagonally dominant."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))

    def one(kind):
        shape = tuple(map(int, kind.rstrip("+").split("x")))
        x = rng.uniform(-1, 1, shape) + (1j * rng.uniform(-1, 1, shape) if is_complex else 0)
        return x + (6 + np.arange(shape[-1])) * np.eye(*shape[-2:]) if kind.endswith("+") else x

    return [one(kind) for kind in kinds.split()]


def dagger(a):
    return a.conj().swapaxes(-1, -2)


def gram(a):
    return a @ dagger(a)


def strong(band, row):
    return band + 9 * (np.arange(band.shape[-2]) == row)[:, None]


def projectors(v):
    return v[..., :, None, :] * v.conj()[..., None, :, :]


def pairs(found):
    return found[0], *map(projectors, found[1:])


def by_real_part(found):
    order = np.argsort(found[0].real + 1e-3 * found[0].imag)
    return found[0][order] + 0j, *(projectors(v[:, order]) + 0j for v in found[1:])


def assuming(structure, **options):
    return lambda la, a, b: la.solve(a, b, assume_a=structure, **options)


def with_real_diagonal(a):
    return a - 1j * a.imag * np.eye(a.shape[-1]) if a.dtype.kind == "c" else a


def riccati(name, general):
    def call(la, a, b, q, r, e, s):
        return getattr(la, name)(a, b, gram(q), gram(r), *((e / 6, s) if general else ()))

    return call, "3x3 3x2 3x3+ 2x2+ 3x3+ 3x2"


CASES = {
    "solve": (lambda la, a, b: la.solve(a, b), "2x5x5+ 5"),
    "solve transposed": (lambda la, a, b: la.solve(a.real, b.real, transposed=True), "5x5+ 5x2"),
    "solve sym": (assuming("sym"), "5x5+ 5"),
    "solve her": (lambda la, a, b: assuming("her", lower=True)(la, with_real_diagonal(a), b), "5x5+ 5"),
    "solve pos": (lambda la, a, b: assuming("pos")(la, with_real_diagonal(a), b), "2x5x5+ 5"),
    "solve diagonal": (assuming("diagonal"), "5x5+ 5"),
    "solve tridiagonal": (
        lambda la, a, b: assuming("tridiagonal")(la, np.triu(np.tril(a, 1), -1), b),
        "5x5 5x2",
    ),
    "solve lower": (assuming("lower triangular"), "5x5+ 5"),
    "solve_triangular": (lambda la, a, b: la.solve_triangular(a, b, "C", True, True), "5x5 5"),
    "inv": (lambda la, a: (la.inv(a), la.inv(gram(a), assume_a="pos"), la.det(a / 8), la.norm(a, 1)), "5x5+"),
    "lstsq": (lambda la, a, b: la.lstsq(a, b), "5x3 5"),
    "lstsq wide": (lambda la, a, b: la.lstsq(a, b)[::3], "3x5 3x2"),
    "pinv": (lambda la, a: la.pinv(a, atol=1e-3, return_rank=True)[0], "5x3"),
    "pinvh": (lambda la, a: la.pinvh(gram(a), rtol=1e-9), "5x3"),
    "lu": (lambda la, a: la.lu(a), "2x4x4"),
    "lu tall": (lambda la, a: la.lu(a, permute_l=True), "5x3"),
    "lu wide": (lambda la, a: la.lu(a, p_indices=True), "3x5"),
    "lu_solve": (
        lambda la, a, b: (*(f := la.lu_factor(a)), *(la.lu_solve(f, b, k) for k in range(3))),
        "5x5 5",
    ),
    "cholesky": (lambda la, a: (la.cholesky(gram(a)), la.cholesky(gram(a), lower=True)), "5x5+"),
    "cho_solve": (lambda la, a, b: ((f := la.cho_factor(gram(a)))[0], la.cho_solve(f, b)), "5x5+ 5x2"),
    "qr": (lambda la, a: (*la.qr(a), *la.qr(a, mode="r"), *la.qr(a, mode="economic", pivoting=True)), "5x3"),
    "qr raw": (lambda la, a: la.qr(a, mode="raw"), "4x3"),
    "rq": (lambda la, a: (*la.rq(a), *la.rq(a.T), *la.rq(a, mode="economic")), "3x5"),
    "svd": (lambda la, a: (projectors(la.svd(a, False)[0]), la.diagsvd(la.svdvals(a), 5, 3)), "5x3"),
    "null_space": (lambda la, a: (gram(la.null_space(a)), gram(la.orth(a.T))), "3x5"),
    "eig": (lambda la, a: by_real_part(la.eig(a, left=True)), "4x4"),
    "eig generalised": (lambda la, a, b: by_real_part(la.eig(a, b))[0], "4x4 4x4+"),
    "eigh": (lambda la, a: pairs(la.eigh(a, lower=False, subset_by_index=(1, 2))), "5x5"),
    **{
        f"eigh type {k}": (lambda la, a, b, k=k: pairs(la.eigh(gram(a), gram(b / 6), type=k)), "4x4 4x4+")
        for k in (1, 2, 3)
    },
    "eigvalsh": (lambda la, a, b: la.eigvalsh(gram(a), gram(b), subset_by_index=(0, 1)), "2x4x4 4x4+"),
    "eigh_tridiagonal": (lambda la, d, e: pairs(la.eigh_tridiagonal(d.real, e.real)), "5 4"),
    "eigh_tridiagonal part": (
        lambda la, d, e: la.eigh_tridiagonal(d.real, e.real, select="i", select_range=(1, 2)),
        "2x6 5",
    ),
    "eigvalsh_tridiagonal": (lambda la, d, e: la.eigvalsh_tridiagonal(d.real, e.real), "5 4"),
    "eig_banded": (lambda la, a: (*pairs(la.eig_banded(a)), la.eigvals_banded(a[:2], lower=True)), "3x5"),
    "expm": (lambda la, a, e: (la.expm(a), *la.expm_frechet(a, e)), "3x3 3x3"),
    "trigonometric": (
        lambda la, a: [getattr(la, f"{name}m")(a) for name in ("cos", "sin", "tan", "cosh", "sinh", "tanh")],
        "3x3",
    ),
    "sqrtm": (lambda la, a: la.sqrtm(a + 2 * np.eye(4)), "2x4x4"),
    "logm": (lambda la, a: la.logm(a + 2 * np.eye(4)), "4x4"),
    "power": (lambda la, a: [la.fractional_matrix_power(a, t) + 0j for t in (0.3, -1.5, 2)], "3x3+"),
    "signm": (lambda la, a: la.signm(a * np.array([1, -1, 1])), "3x3+"),
    "polar": (lambda la, a: (*la.polar(a), *la.polar(a.T, "left"), *la.polar(a[:3])), "4x3"),
    "procrustes": (lambda la, a, b: la.orthogonal_procrustes(a, b), "5x3 5x3"),
    "sylvester": (lambda la, a, b, q: la.solve_sylvester(a, b, q), "4x4 3x3+ 4x3"),
    "lyapunov": (lambda la, a, q: la.solve_continuous_lyapunov(a - 2 * np.eye(4), q), "4x4 4x4"),
    "stein": (
        lambda la, a, q: [la.solve_discrete_lyapunov(a / 3, q, method) for method in (None, "bilinear")],
        "3x3 3x3",
    ),
    "care": riccati("solve_continuous_are", False),
    "care general": riccati("solve_continuous_are", True),
    "dare": riccati("solve_discrete_are", False),
    "dare general": riccati("solve_discrete_are", True),
    "solve_banded": (lambda la, a, b: la.solve_banded((2, 1), a, b), "4x7 2x7x2"),
    "solve_banded batch": (lambda la, a, b: la.solve_banded((1, 1), a, b), "2x3x6 6"),
    "solve_banded wide": (lambda la, a, b: la.solve_banded((4, 0), strong(a, 0), b), "5x3 3"),
    "solveh_banded": (lambda la, a, b: la.solveh_banded(strong(a, 2), b), "3x6 6"),
    "solveh_banded lower": (lambda la, a, b: la.solveh_banded(strong(a, 0), b, lower=True), "3x6 6x2"),
    **{
        f"cholesky_banded {lower}": (
            lambda la, a, b, lower=lower: (
                c := la.cholesky_banded(strong(a, 0 if lower else 2), lower=lower),
                la.cho_solve_banded((c, lower), b),
            ),
            "3x6 6",
        )
        for lower in (False, True)
    },
    "solve_toeplitz": (
        lambda la, c, r, b: (la.solve_toeplitz((c, r), b), la.solve_toeplitz(c, r)),
        "5 5 5x2",
    ),
    "matmul_toeplitz": (lambda la, c, r, x: la.matmul_toeplitz((c, r), x), "5 3 3x2"),
    "solve_circulant": (lambda la, c, b: la.solve_circulant(c, b), "5 5x2"),
    "constructors": (
        lambda la, c, r: [
            *(la.toeplitz(c), la.toeplitz(c, r), la.hankel(c), la.hankel(c, r), la.circulant(c)),
            *(la.companion(c), la.leslie(c, r), la.block_diag(c, [[1]], r[:, None])),
            *(la.convolution_matrix(c, n, mode) for n in (3, 6) for mode in ("full", "same", "valid")),
        ],
        "4 3",
    ),
    "khatri_rao": (lambda la, a, b: la.khatri_rao(a, b), "2x3 4x3"),
}

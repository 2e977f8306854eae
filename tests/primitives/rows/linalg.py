import numpy as np
import scipy.linalg

import fandhe as fd
import fandhe.numpy as xp
from tests.primitives.table import Row, complex_, real


def row(name, function, *operands, label=""):
    return Row(name, function, function, operands, label)


def dominant(draw):
    """Well conditioned, and positive definite whichever triangle is read."""
    return lambda rng: (x := draw(rng)) + 7 * np.eye(x.shape[-1])


def spread(draw):
    """Eigenvalues and singular values well apart."""
    return lambda rng: (x := draw(rng)) / 4 + np.eye(*x.shape[-2:]) * 2 * np.arange(1, 1 + x.shape[-1])


def slopes(name, function, operand, label=""):
    """A primitive that only rules use: the derivative of `function` along a second operand."""

    def complex_step(x, direction):
        return function(x + 1e-30j * direction).imag / 1e-30

    return Row(name, lambda x, v: fd.jvp(function, (x,), (v,))[1], complex_step, (operand, operand), label)


def top_eigenvector(a):
    """The reference is the power method, which a complex step can pass through."""
    if isinstance(a, fd.Array):
        v = np.linalg.eigh(a + a.T).eigenvectors[:, -1]
    else:
        v = np.linalg.matrix_power((a + a.T) / 16, 400)[:, -1]
    return v / v[-1]


def top_right_vector(a):
    v = np.linalg.svd(a).Vh[0] if isinstance(a, fd.Array) else np.linalg.matrix_power(a.T @ a / 16, 200)[-1]
    return v / v[-1]


def expanded_det(a):
    return np.linalg.det(a) if isinstance(a, fd.Array) else a[0] @ np.cross(a[1], a[2])


def cubes(a):
    """Its gradient is the square of `a + a.T`."""
    return (np.linalg.eigvalsh(a + a.T) ** 3).sum() / 6


def cubes_gradient(a):
    return fd.grad(cubes)(a) if isinstance(a, fd.Array) else (a + a.T) @ (a + a.T)


ROWS = [
    row("length", lambda x: np.linalg.vector_norm(x, axis=1), real(2, 3)),
    row("fourier", lambda x: np.fft.fft(x, axis=0), complex_(3, 2)),
    row("fourier", lambda x: np.fft.irfft(np.fft.rfft(x) ** 2), real(4), label="real"),
    row("checked_solve", np.linalg.solve, dominant(real(2, 2, 2)), real(2, 1)),
    slopes("solve", np.linalg.inv, dominant(real(2, 2))),
    row("pseudoinverse", np.linalg.pinv, spread(real(3, 2))),
    row("det", np.linalg.det, real(3, 3)),
    slopes("cofactors", expanded_det, real(3, 3)),
    row("slogdet", lambda a: tuple(np.linalg.slogdet(a)), dominant(complex_(2, 2))),
    row("cholesky", np.linalg.cholesky, dominant(real(3, 3))),
    row("qr", lambda a: tuple(np.linalg.qr(a, "complete")), real(3, 2)),
    row("eigh", lambda a: tuple(np.linalg.eigh(a)), spread(real(3, 3))),
    slopes("resolvent", top_eigenvector, spread(real(2, 2)), "eigh"),
    row("svd", lambda a: tuple(np.linalg.svd(a, full_matrices=False)), spread(real(3, 2))),
    slopes("resolvent", top_right_vector, spread(real(3, 2)), "svd"),
    row("spectral_gradient", cubes_gradient, spread(real(2, 2))),
    slopes("aligned", cubes_gradient, spread(real(2, 2))),
    row("eig", lambda a: tuple(np.linalg.eig(a)), spread(complex_(2, 2))),
    Row("expm", xp.linalg.expm, scipy.linalg.expm, (real(2, 2),)),
]

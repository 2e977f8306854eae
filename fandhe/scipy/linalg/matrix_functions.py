"""Functions of matrices. None uses eigenvectors, so all derivatives hold at repeated eigenvalues."""

from __future__ import annotations

from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ShapeError
from fandhe.core.spec import describe
from fandhe.numpy import linalg
from fandhe.numpy.compaction import known_elements
from fandhe.numpy.operands import check_choice
from fandhe.primitives.checks import require
from fandhe.primitives.linalg.matrices import LinAlgError
from fandhe.primitives.linalg.schur_forms import triangular_root_p
from fandhe.primitives.linalg.solve import solve
from fandhe.scipy.linalg.operands import (
    arrays,
    dagger,
    hermitian_part,
    identity,
    largest,
    like,
    matrices,
    same_batch,
)
from fandhe.scipy.linalg.schur_basis import in_basis, schur_form, sylvester
from fandhe.transforms.control.loops import while_loop
from fandhe.transforms.custom import custom_jvp
from fandhe.transforms.forward import jvp
from fandhe.transforms.stop_gradient import stop_gradient

__all__ = [
    *("coshm", "cosm", "expm", "expm_frechet", "fractional_matrix_power", "logm", "orthogonal_procrustes"),
    *("polar", "signm", "sinhm", "sinm", "sqrtm", "tanhm", "tanm"),
]

# Gauss-Legendre quadrature of `x / (1 + t x)` is the Padé approximant of `log1p(x)`. Seven nodes are exact in
# float64 up to this norm (Higham, 2008, table 11.1). The other three are for the derivatives.
_NODES, _LOG_REACH = 10, 0.25
# Enough square roots to bring any finite matrix near the identity.
_MOST_ROOTS = 1100


def _square(operation: str, a: ArrayLike, finite: bool = False) -> Array:
    (x,) = arrays(operation, a)
    return matrices(operation, xp.reshape(x, (1, 1)) if x.size == 1 and x.ndim < 2 else x, finite=finite)[0]


def expm(A: ArrayLike) -> Array:
    """The matrix exponential."""
    return linalg.expm(_square("expm", A))


def expm_frechet(
    A: ArrayLike,
    E: ArrayLike,
    method: str | None = None,
    compute_expm: bool = True,
    check_finite: bool = True,
) -> Any:
    """`expm(A)` and its derivative along `E`, or without `compute_expm` only the derivative."""
    check_choice("expm_frechet", "method", method, (None, "SPS", "blockEnlarge"))
    a, e = same_batch("expm_frechet", *matrices("expm_frechet", A, E, finite=check_finite))
    if a.shape != e.shape:
        raise ShapeError(f"expm_frechet: {describe(a)} and {describe(e)} must have one shape.")
    value, slope = jvp(linalg.expm, (a,), (e,))
    return (value, slope) if compute_expm else slope


def _circular(operation: str, A: ArrayLike) -> tuple[Array, Array]:
    """The cosine and the sine."""
    a = _square(operation, A)
    turn = linalg.expm(1j * a)
    if a.dtype.kind == "f":
        return like(turn, a), like(xp.imag(turn), a)
    back = linalg.expm(-1j * a)
    return (turn + back) / 2, (turn - back) / 2j


def _hyperbolic(operation: str, A: ArrayLike) -> tuple[Array, Array]:
    a = _square(operation, A)
    up, down = linalg.expm(a), linalg.expm(-a)
    return (up + down) / 2, (up - down) / 2


def cosm(A: ArrayLike) -> Array:
    """The matrix cosine."""
    return _circular("cosm", A)[0]


def sinm(A: ArrayLike) -> Array:
    """The matrix sine."""
    return _circular("sinm", A)[1]


def tanm(A: ArrayLike) -> Array:
    """The matrix tangent."""
    return linalg.solve(*_circular("tanm", A))


def coshm(A: ArrayLike) -> Array:
    """The hyperbolic matrix cosine."""
    return _hyperbolic("coshm", A)[0]


def sinhm(A: ArrayLike) -> Array:
    """The hyperbolic matrix sine."""
    return _hyperbolic("sinhm", A)[1]


def tanhm(A: ArrayLike) -> Array:
    """The hyperbolic matrix tangent."""
    return linalg.solve(*_hyperbolic("tanhm", A))


def _on_principal_branch(operation: str, a: Array, t: Array, u: Array, of_t: Array) -> Array:
    """The function of `a` from that of its Schur form. A real `a` keeps its dtype where it can."""
    x, w = u @ of_t @ dagger(u), linalg.diagonal(stop_gradient(t))
    if a.dtype.kind == "f":
        on_cut = (xp.imag(w) == 0) & (xp.real(w) < 0)
        known = known_elements(on_cut._value)
        if known is None:
            # Rounding may have made a zero eigenvalue negative. The real part is then the result.
            noise = float(np.finfo(a.dtype).eps) * 16 * a.shape[-1] * largest(stop_gradient(t))[..., None]
            advice = (
                "the matrix has a negative eigenvalue, so the result is complex, and under jit or vmap its "
                "dtype cannot depend on that. Pass a complex matrix: a + 0j."
            )
            require(operation, (~(on_cut & (abs(w) > noise)))._value, advice, LinAlgError)
        if known is None or not known.any():
            return like(x, a)
    return xp.astype(x, np.promote_types(a.dtype, np.complex64))


def _root(t: Array) -> Array:
    return Array(triangular_root_p(t._value))


def sqrtm(A: ArrayLike, disp: bool = True, blocksize: int = 64) -> Any:
    """The principal square root. It needs SciPy.

    A real matrix with a negative eigenvalue has a complex root, so under `jit` or `vmap` it raises unless its
    dtype is complex. A singular matrix gives no warning, and has no finite derivative.

    >>> import fandhe as fd
    >>> fd.grad(lambda a: sqrtm(a)[0, 1])(np.eye(2))
    array([[0. , 0.5],
           [0. , 0. ]])
    """
    a = _square("sqrtm", A)
    t, u = schur_form(a)
    root = _on_principal_branch("sqrtm", a, t, u, _root(t))
    return root if disp else (root, linalg.matrix_norm(root @ root - a) ** 2 / linalg.matrix_norm(a))


def _norm_1(x: Array) -> Array:
    return xp.max(xp.sum(abs(x), axis=-2), axis=-1, initial=0)


def _logarithm(t: Array, zero: float) -> Array:
    """By inverse scaling and squaring. An eigenvalue of 0 is taken to be `zero`."""
    one = identity(t)
    t = t + xp.where((one != 0) & (t == 0), zero, 0.0)

    def is_far(state: tuple[Array, ...]) -> Array:
        return (_norm_1(stop_gradient(state[1])) > _LOG_REACH) & (state[2] < _MOST_ROOTS)

    def take_root(state: tuple[Array, ...]) -> tuple[Array, ...]:
        # The distance from the identity is carried along, because `root - one` would cancel.
        root, far = _root(state[0]), is_far(state)
        offset = Array(solve((one + root)._value, state[1]._value))
        return *(
            xp.where(far[..., None, None], *pair) for pair in zip((root, offset), state, strict=False)
        ), (state[2] + far)

    start = t, t - one, xp.zeros(t.shape[:-2], xp.int64)
    _, offset, roots = while_loop(lambda state: xp.any(is_far(state)), take_root, start)
    nodes, weights = (x.reshape(-1, *(1,) * t.ndim) for x in np.polynomial.legendre.leggauss(_NODES))
    left, right = same_batch("logm", one + (nodes + 1) / 2 * offset, offset)
    terms = Array(solve(left._value, right._value))
    return xp.sum(weights / 2 * terms, axis=0) * (2.0 ** xp.astype(roots, xp.float64))[..., None, None]


def logm(A: ArrayLike, disp: bool = True) -> Any:
    """The principal logarithm. It needs SciPy, and its dtype is as for `sqrtm`.

    As in SciPy, an eigenvalue of exactly 0 counts as 1e-20. It gives no warning.
    """
    a = _square("logm", A)
    t, u = schur_form(a)
    log = _on_principal_branch("logm", a, t, u, _logarithm(t, 1e-20))
    return log if disp else (log, _norm_1(linalg.expm(log) - a) / _norm_1(a))


def fractional_matrix_power(A: ArrayLike, t: ArrayLike) -> Array:
    """`A` to the real power `t`, differentiable in both. It needs SciPy, and its dtype is as for `sqrtm`."""
    a = _square("fractional_matrix_power", A)
    is_static = isinstance(t, (int, float, np.integer, np.floating))
    if is_static and t % 1 == 0:
        return xp.copy(linalg.matrix_power(a, int(t)))
    if xp.ndim(t) or xp.iscomplexobj(t):
        raise ShapeError(
            f"fractional_matrix_power: t must be one real number, not {describe(xp.asarray(t))}."
        )
    form, u = schur_form(a)
    if is_static and t % 0.5 == 0:
        power = linalg.matrix_power(_root(form), int(2 * t))
    else:
        power = linalg.expm(_logarithm(form, 1e-200) * t)
    return _on_principal_branch("fractional_matrix_power", a, form, u, power)


def signm(A: ArrayLike, disp: bool = True) -> Any:
    """The matrix sign function, for a matrix with no eigenvalue on the imaginary axis. It needs SciPy."""
    a = _square("signm", A)
    t, u = schur_form(a)
    sign = like(u @ linalg.solve(_root(t @ t), t) @ dagger(u), a)
    return sign if disp else (sign, _norm_1(sign @ sign - identity(a)))


@custom_jvp
def _polar_factor(a: Array) -> tuple[Array, Array, Array]:
    """The unitary factor of a matrix that is not wide. Its singular values and right vectors are constant."""
    u, s, vh = linalg.svd(a, full_matrices=False)
    return u @ vh, s, dagger(vh)


@_polar_factor.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> Any:
    (a,), (da,) = primals, tangents
    u, s, v = _polar_factor(a)
    # One singular value of zero leaves the rotation well defined, if it does not make 0 / 0 of its own term.
    floored = xp.maximum(s, float(np.finfo(s.dtype).eps) * s[..., :1])
    stretch = in_basis(dagger(u) @ a, v, floored[..., None] * identity(v)), v
    inside = dagger(u) @ da
    turn = sylvester(stretch, stretch, inside - dagger(inside))
    du = u @ (turn - dagger(turn)) / 2
    if a.shape[-2] > a.shape[-1]:
        du = du + (da - u @ inside) @ v @ Array(solve(stretch[0]._value, dagger(v)._value))
    return (u, s, v), (du, xp.zeros_like(s), xp.zeros_like(v))


def _unitary_factor(a: Array) -> Array:
    u: Array = _polar_factor(a if a.shape[-2] >= a.shape[-1] else dagger(a))[0]
    return u if a.shape[-2] >= a.shape[-1] else dagger(u)


def polar(a: ArrayLike, side: str = "right") -> tuple[Array, Array]:
    """`(u, p)` with `u @ p == a`, or `p @ u == a` on the left side. `p` is positive semidefinite.

    `u` has orthonormal columns or rows. The derivatives need full rank, and hold at equal singular values.
    """
    check_choice("polar", "side", side, ("right", "left"))
    (matrix,) = matrices("polar", a, finite=True, square=False)
    u = _unitary_factor(matrix)
    return u, hermitian_part(dagger(u) @ matrix if side == "right" else matrix @ dagger(u))


def orthogonal_procrustes(A: ArrayLike, B: ArrayLike, check_finite: bool = True) -> tuple[Array, Array]:
    """The unitary `R` that minimises `norm(A @ R - B)`, and the sum of the singular values of `A.T @ B`."""
    a, b = matrices("orthogonal_procrustes", A, B, finite=check_finite, square=False)
    if a.shape[-2:] != b.shape[-2:]:
        raise ShapeError(f"orthogonal_procrustes: {describe(a)} and {describe(b)} must have one shape.")
    cross = dagger(a) @ b
    rotation = _unitary_factor(cross)
    return rotation, xp.real(xp.sum(xp.conj(rotation) * cross, axis=(-2, -1)))

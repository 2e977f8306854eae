"""Sparse direct solvers. A solve and all its derivatives share one factorisation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ShapeError, UnsupportedError
from fandhe.core.lowering import PythonCall
from fandhe.core.spec import Value, describe
from fandhe.numpy.operands import check_choice
from fandhe.primitives import layout
from fandhe.primitives.checks import require
from fandhe.primitives.elementwise import chain, conj, constant, convert
from fandhe.primitives.linalg import matrices as m
from fandhe.primitives.linalg import structured
from fandhe.primitives.linalg.structured_solve import Structure, structured_solve_p
from fandhe.primitives.linalg.unrolled import raise_if
from fandhe.primitives.reduction import total
from fandhe.scipy.linalg.banded import Band
from fandhe.scipy.linalg.operands import arrays
from fandhe.scipy.sparse.constructors import eye_array
from fandhe.scipy.sparse.linalg import superlu
from fandhe.scipy.sparse.storage import as_sparse, dense, issparse, triplets_of
from fandhe.scipy.sparse.triplets import Triplets, gathered, summed
from fandhe.transforms.vmap import vmap

__all__ = ["SuperLU", "factorized", "inv", "spilu", "splu", "spsolve", "spsolve_triangular"]

# A band is factorised as one if a row of it takes at most this many steps, and it is at most this many times
# as large as the entries or is small. SuperLU then spends longer on its ordering alone.
_BAND_STEPS, _BAND_FILL, _SMALL_BAND = 2048, 24, 1 << 16
_ORDERINGS = (None, "NATURAL", "MMD_ATA", "MMD_AT_PLUS_A", "COLAMD")
_SUPERLU = PythonCall("SciPy's SuperLU has no C interface")


def _for_each(function: Callable[..., Array], batch_axes: int, *args: Value) -> Value:
    for _ in range(batch_axes):
        function = vmap(function)
    return function(*map(Array, args))._value


class _Sparse(Structure):
    """The first two extras are the rows and the columns of the entries."""

    def product(self, entries: Value, x: Value, *extras: Value, adjoint: bool) -> Value:
        def one(entries: Array, x: Array, rows: Array, cols: Array) -> Array:
            terms = chain(m.as_column(entries._value), gathered(x, cols._value)._value)
            return summed(x.shape, Array(terms), rows._value)

        rows, cols = extras[:2]
        operands = (conj(entries), x, cols, rows) if adjoint else (entries, x, rows, cols)
        return _for_each(one, x.ndim - 2, *operands)

    def outer(self, y: Value, x: Value, *extras: Value) -> Value:
        def one(y: Array, x: Array, rows: Array, cols: Array) -> Array:
            return Array(total(chain(gathered(y, rows._value)._value, gathered(x, cols._value)._value), (1,)))

        return _for_each(one, x.ndim - 2, y, conj(x), *extras[:2])


@dataclass(frozen=True)
class Narrow(_Sparse):
    """Entries near the diagonal. The last two extras are the factors of that band."""

    band: Band

    def solve(self, entries: Value, b: Value, *extras: Value, adjoint: bool) -> Value:
        return self.band.solve(entries, b, convert(extras[2], b.dtype), extras[3], adjoint=adjoint)


@dataclass(frozen=True)
class Triangle(_Sparse):
    """A canonical pattern that includes the whole diagonal."""

    upper: bool

    def solve(self, entries: Value, b: Value, *extras: Value, adjoint: bool) -> Value:
        return structured.sparse_substitute(entries, b, *extras, upper=self.upper, adjoint=adjoint)[0]


@dataclass(frozen=True)
class General(_Sparse):
    """Any pattern, with the keywords for SciPy's `function`."""

    options: tuple[tuple[str, Any], ...]
    function = "splu"
    python_call = _SUPERLU

    def solve(self, entries: Value, b: Value, *extras: Value, adjoint: bool) -> Value:
        x = np.empty(b.shape, b.dtype)
        for at in np.ndindex(b.shape[:-2]):
            matrix = (each[at] for each in (entries, *extras))
            factors = superlu.factorise(self.function, self.options, b.shape[-2], *matrix)
            x[at] = superlu.substitute(factors, b[at], adjoint)
        return x


@dataclass(frozen=True)
class Incomplete(General):
    function = "spilu"

    def product(self, entries: Value, x: Value, *extras: Value, adjoint: bool) -> Value:
        return _refused(super().product(entries, x, *extras, adjoint=adjoint))

    def outer(self, y: Value, x: Value, *extras: Value) -> Value:
        return _refused(super().outer(y, x, *extras))


def _refused(term: Value) -> Value:
    """Only a term of zero passes, as when a `LinearOperator` solves for zeros to learn its dtype."""
    advice = (
        "incomplete factors have no derivative in the matrix. Use them as the preconditioner of an iterative "
        "solver, or use splu."
    )
    require("spilu", term == 0, advice, UnsupportedError)
    return chain(term, constant(np.nan, term))


@dataclass(frozen=True)
class Factored(Structure):
    """A constant matrix that SciPy has factorised. It has no entries to differentiate."""

    factors: Any
    dtype: np.dtype[Any]
    python_call = _SUPERLU

    def solve(self, entries: Value, b: Value, *extras: Value, adjoint: bool) -> Value:
        def real_or_complex(b: Value) -> Value:
            return superlu.substitute(self.factors, b.astype(self.dtype, copy=False), adjoint)

        def columns(b: Value) -> Value:
            if b.dtype.kind == self.dtype.kind:
                return real_or_complex(b)
            return real_or_complex(b.real) + 1j * real_or_complex(b.imag)

        return np.ascontiguousarray(m.as_columns(columns, b, b.ndim - 2))


class SuperLU:
    """The result of `splu` or `spilu`. It has `shape` and `solve`, but does not show its factors."""

    def __init__(self, size: int, structure: Structure, entries: Array, *extras: Value) -> None:
        self.shape = size, size
        self._structure, self._entries, self._extras = structure, entries, extras

    def solve(self, rhs: ArrayLike, trans: str = "N") -> Array:
        """The solution for a vector or for columns. `trans` of "T" transposes, and "H" also conjugates."""
        check_choice("solve", "trans", trans, ("N", "T", "H"))
        entries, b = arrays("solve", self._entries, dense("solve", rhs))
        if b.ndim not in (1, 2) or b.shape[0] != self.shape[0]:
            raise ShapeError(f"solve: {describe(b)} must be a vector or matrix with {self.shape[0]} rows.")
        turn = conj if trans == "T" else lambda x: x
        columns = turn(b._value if b.ndim == 2 else m.as_column(b._value))
        x = structured_solve_p(
            entries._value, columns, *self._extras, structure=self._structure, adjoint=trans != "N"
        )
        return Array(layout.reshape(turn(x), b.shape))


def from_scipy(factors: Any) -> SuperLU:
    """Ours for SciPy's `SuperLU`, so that it can solve for a traced right-hand side."""
    # It shows its dtype only in what it returns.
    dtype = factors.solve(np.zeros((factors.shape[0], 0), np.float32)).dtype
    return SuperLU(factors.shape[0], Factored(factors, dtype), xp.zeros(1, dtype))


def square_matrix(operation: str, A: Any) -> Triplets:
    whole = triplets_of(operation, A)
    if whole.shape[0] != whole.shape[1]:
        raise ShapeError(f"{operation}: the matrix must be square, not of shape {whole.shape}.")
    return whole.holding(*arrays(operation, whole.data))


def _general(kind: type[General], whole: Triplets, **given: Any) -> SuperLU:
    check_choice(kind.function, "permc_spec", given.get("permc_spec"), _ORDERINGS)
    given["options"] = tuple(given["options"].items()) if given.get("options") else None
    options = tuple((name, x) for name, x in given.items() if x is not None)
    return SuperLU(whole.shape[0], kind(options), whole.data, whole.pattern.rows, whole.pattern.cols)


def factorise(whole: Triplets, **options: Any) -> SuperLU:
    (pattern, data), n = whole, whole.shape[0]
    if pattern.is_static and len(pattern) and all(x is None for x in options.values()):
        below = pattern.rows - pattern.cols
        lower, upper = int(below.max(initial=0)), int(-below.min(initial=0))
        is_dense_enough = n * (2 * lower + upper + 1) <= max(_BAND_FILL * len(pattern), _SMALL_BAND)
        if is_dense_enough and lower * (lower + upper) <= _BAND_STEPS:
            band = Band(lower, upper)
            factors = band.factorise(summed((lower + upper + 1, n), data, upper + below, pattern.cols)._value)
            return SuperLU(n, Narrow(band), data, pattern.rows, pattern.cols, *factors[:2])
    return _general(General, whole, **options)


def splu(
    A: Any,
    permc_spec: str | None = None,
    diag_pivot_thresh: float | None = None,
    relax: int | None = None,
    panel_size: int | None = None,
    options: dict[str, Any] | None = None,
) -> SuperLU:
    """The LU factors of `A`, whose `solve` is as `spsolve`. A singular matrix gives NaN there."""
    tuning = {"diag_pivot_thresh": diag_pivot_thresh, "relax": relax, "panel_size": panel_size}
    return factorise(square_matrix("splu", A), permc_spec=permc_spec, options=options, **tuning)


def spilu(
    A: Any,
    drop_tol: float | None = None,
    fill_factor: float | None = None,
    drop_rule: str | None = None,
    permc_spec: str | None = None,
    diag_pivot_thresh: float | None = None,
    relax: int | None = None,
    panel_size: int | None = None,
    options: dict[str, Any] | None = None,
) -> SuperLU:
    """SuperLU's incomplete factors, for a preconditioner. Their `solve` has no derivative in `A`."""
    dropping = {"drop_tol": drop_tol, "fill_factor": fill_factor, "drop_rule": drop_rule}
    tuning = {"diag_pivot_thresh": diag_pivot_thresh, "relax": relax, "panel_size": panel_size}
    return _general(
        Incomplete, square_matrix("spilu", A), permc_spec=permc_spec, options=options, **dropping, **tuning
    )


def factorized(A: Any) -> Callable[[ArrayLike], Array]:
    """The function `splu(A).solve`."""
    return splu(A).solve


def spsolve(A: Any, b: Any, permc_spec: str | None = None, use_umfpack: bool = True) -> Any:
    """The `x` with `A @ x == b`. A singular matrix gives NaN, and no warning.

    A narrow band is solved natively. Any other matrix needs SciPy's SuperLU, which compiled code calls with
    the GIL. For a sparse `b` of several columns, every element of the result is stored.

    >>> spsolve([[2.0, 0.0], [1.0, 1.0]], [2.0, 4.0])
    Array([1., 3.], dtype=float64)
    """
    sides = as_sparse("spsolve", b).toarray() if issparse(b) else dense("spsolve", b)
    x = factorise(square_matrix("spsolve", A), permc_spec=permc_spec).solve(sides)
    if x.shape[1:] in ((), (1,)):
        return xp.ravel(x)
    return as_sparse("spsolve", A)._like(Triplets.from_dense(x), "csc") if issparse(b) else x


def inv(A: Any) -> Any:
    """The inverse, with every element stored."""
    matrix = as_sparse("inv", A)
    return matrix._like(
        Triplets.from_dense(splu(A).solve(xp.eye(matrix.shape[0], dtype=matrix.dtype))), "csc"
    )


def spsolve_triangular(
    A: Any,
    b: ArrayLike,
    lower: bool = True,
    overwrite_A: bool = False,
    overwrite_b: bool = False,
    unit_diagonal: bool = False,
) -> Array:
    """`spsolve` for the `lower` or upper triangle of `A`, natively. A zero on the diagonal raises."""
    whole = square_matrix("spsolve_triangular", A)
    (rows, cols), n = whole.pattern.known(), whole.shape[0]
    diagonal = xp.ones(n, whole.data.dtype) if unit_diagonal else whole.diagonal(0)
    raise_if((diagonal == 0)._value, "spsolve_triangular: A is singular: zero entry on diagonal.")
    parts = whole.where(rows > cols if lower else rows < cols), eye_array(n)._triplets.holding(diagonal)
    pattern, data = Triplets.joined(whole.shape, parts).canonical()
    return SuperLU(n, Triangle(not lower), data, pattern.rows, pattern.cols).solve(b)

"""SciPy's sparse matrices under `fd.adapt`.

They stay SciPy's, and run its code as it is, until they meet a traced value. The result is then one of
`fandhe.scipy.sparse`. A matrix that is written to becomes one in place, until the transform returns.
"""

from __future__ import annotations

import functools
import weakref
from types import FunctionType
from typing import Any

import numpy as np
import scipy.sparse as theirs
import scipy.sparse.linalg as their_solvers

from fandhe.adapt import calls, escapes, shadows, staging
from fandhe.adapt.calls import ANY_METHOD, TABLE, Function
from fandhe.adapt.transform import adapt
from fandhe.adapt.values import ATOMS, holds_traced, is_traced, reaches
from fandhe.core.array import Array
from fandhe.core.errors import UnsupportedError
from fandhe.core.trace import Tracer
from fandhe.scipy import sparse as ours
from fandhe.scipy.dense_matrix import Matrix
from fandhe.scipy.sparse import storage
from fandhe.scipy.sparse.linalg import direct
from fandhe.scipy.sparse.storage import Storage, as_sparse

_WRITES = frozenset({
    *("__iadd__", "__imul__", "__isub__", "__itruediv__", "__setitem__"),
    *("eliminate_zeros", "resize", "setdiag", "sort_indices", "sum_duplicates"),
})  # fmt: skip
# These read no entries, or are no operations.
_NEVER_TRACED = frozenset({
    *("__class_getitem__", "__getattr__", "__init__", "__len__", "__new__", "__reduce__", "__repr__"),
    *("__str__", "col", "format", "get_shape", "getformat", "getnnz", "ndim", "nnz", "row", "shape", "size"),
    *("has_canonical_format", "has_sorted_indices"),
})  # fmt: skip
_is_plain_instance = TABLE[id(isinstance)]
_KRYLOV = ("bicgstab", "cg", "gmres")


def _needs_ours(x: Any) -> bool:
    """Whether an operand is traced. It is quick, since assembly asks once for each entry."""
    if type(x) in ATOMS:
        return False
    if isinstance(x, (Storage, Matrix)):
        return True
    if theirs.issparse(x):
        x = vars(x).get("data")
        return isinstance(x, Array) or shadows.has_shadow(x)
    return holds_traced(shadows.all_live(x))


class _Replaced:
    """A matrix of SciPy's that has taken the class and the state of one of ours."""

    def __init__(self, matrix: Any, new: Any) -> None:
        self.owner, self.before = weakref.ref(matrix), (matrix.__class__, vars(matrix))
        matrix.__class__ = _laid_out_as(self.before[0], new.__class__)
        matrix.__dict__ = vars(new)

    def restore(self, may_wait: bool) -> bool:
        if (matrix := self.owner()) is None:
            return True
        is_known = True

        def unwrap(value: Any) -> Any:
            nonlocal is_known
            value = escapes.without_closed(value)
            is_known &= not isinstance(value, Tracer)
            return value

        matrix._replace_values(unwrap)
        if not is_known and may_wait:
            return False
        # As for a NumPy array, a write whose values were never computed is undone.
        matrix.__class__, matrix.__dict__ = (
            self.before[0],
            vars(matrix.to_scipy()) if is_known else self.before[1],
        )
        return True


@functools.cache
def _laid_out_as(old: Any, new: Any) -> Any:
    """`new`, or a subclass of it. An object can only change to a class that extends the same base."""
    while old.__dictoffset__:
        old = old.__base__
    if old is object:
        return new
    bases = (new, dict) if old is dict else (type("Layout", (old,), {}), new)
    return type(new.__name__, bases, {"__module__": new.__module__})


def _noted(result: Any, source: Any = None) -> Any:
    """A loop may write to a matrix that its body has made."""
    if result is not source and theirs.issparse(result):
        staging.note_new(result)
    return result


def _method(name: str, function: Function, is_property: bool) -> Function:
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if name in _WRITES and (attempt := staging.thread.attempt) is not None and not attempt.made(self):
            staging.side_effect("changes a sparse matrix from outside it")
        if not any(map(_needs_ours, (self, *args, *kwargs.values()))):
            return _noted(function(self, *args, **kwargs), self)
        matrix = as_sparse(name, self)
        if not hasattr(type(matrix), name):
            raise UnsupportedError(f"{name}: a sparse matrix with traced entries has no such method.")
        if is_property:
            return getattr(matrix, name)
        result = calls.callee(getattr(matrix, name))(*args, **kwargs)
        if name in _WRITES and result is not NotImplemented and matrix is not self:
            escapes.note_changed(_Replaced(self, matrix))
        return self if result is matrix else result

    return call


def _function(their_function: Any, our_function: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        if reaches((args, kwargs), lambda x: isinstance(x, (Storage, Matrix))) or shadows.reaches_traced(
            args, kwargs
        ):
            return calls.callee(our_function)(*args, **kwargs)
        return _noted(their_function(*args, **kwargs))

    return call


def _followed(x: Any) -> Any:
    """One of SciPy's linear operators as one of ours, with the user's code in it adapted."""
    if not isinstance(x, their_solvers.LinearOperator):
        return x
    return ours.linalg.LinearOperator(x.shape, adapt(x.matvec), dtype=x.dtype if x.dtype != np.int8 else None)


def _krylov(their_function: Any, our_function: Function) -> Function:
    plain = _function(calls.ordinary(their_function), our_function)

    def call(A: Any, b: Any, *args: Any, **kwargs: Any) -> Any:
        operator, options = _followed(A), {name: _followed(x) for name, x in kwargs.items()}
        if operator is A:
            is_ours = any(map(_needs_ours, (A, b, *args, *kwargs.values())))
        else:  # A product shows what no search of a closure could.
            is_ours = _needs_ours(b) or is_traced(operator.matvec(np.zeros(A.shape[1])))
        return (
            calls.callee(our_function)(operator, b, *args, **options)
            if is_ours
            else plain(A, b, *args, **kwargs)
        )

    return call


def _of_superlu(method: Function, factors: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not any(map(_needs_ours, (*args, *kwargs.values()))):
        return method(*args, **kwargs)
    return calls.callee(direct.from_scipy(factors).solve)(*args, **kwargs)


def _is_instance(x: Any, classes: Any) -> bool:
    if isinstance(x, Storage):
        return isinstance(x, classes) or issubclass(getattr(theirs, type(x).__name__, type(x)), classes)
    return (
        isinstance(x, classes) or issubclass(np.matrix, classes)
        if isinstance(x, Matrix)
        else _is_plain_instance(x, classes)
    )


def _install() -> None:
    classes = [
        getattr(theirs, f"{format}_{kind}")
        for format in (*storage.FORMATS, "bsr")
        for kind in ("array", "matrix")
    ]
    for base in {base for cls in classes for base in cls.__mro__ if calls.package_of(base) == "scipy"}:
        for name, member in vars(base).items():
            function = member.fget if isinstance(member, property) else member
            is_public = not name.startswith("_") or name.endswith("__")
            if type(function) is FunctionType and is_public and name not in _NEVER_TRACED:
                calls.replace(function, _method(name, function, function is not member))
    for module, counterparts in (theirs, ours), (their_solvers, ours.linalg):
        for name in counterparts.__all__:
            thing = getattr(module, name)
            if name in ("LinearOperator", "aslinearoperator", "SuperLU", "sparray", "spmatrix"):
                calls.replace(thing, calls.ordinary(thing))
            else:
                calls.replace(
                    thing, (_krylov if name in _KRYLOV else _function)(thing, getattr(counterparts, name))
                )
    calls.replace(theirs.issparse, ours.issparse)
    calls.replace(isinstance, _is_instance)
    ANY_METHOD[their_solvers.SuperLU] = _of_superlu
    staging.UNCHANGING.add(their_solvers.SuperLU)
    storage.READERS.append(shadows.live)


_install()

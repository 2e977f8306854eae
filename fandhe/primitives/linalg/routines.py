"""The routines of native/cpu/linalg/linalg.c, as primitives for lowerings. abi.h says what each does.

Those that take the same matrix are common subexpressions, so compiled code factorises it once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.lowering import Lowering, NativeCall, NativeComposition
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Spec, Value, spec_of
from fandhe.primitives.elementwise import convert
from fandhe.primitives.linalg.matrices import MatrixPrimitive

ROUTINES: list[Routine] = []


class Routine(MatrixPrimitive):
    """It takes float64 or complex128, and is never differentiated. The CPU back end gives it a kernel."""

    multiple = True

    def __init__(self, name: str, results: Callable[..., Sequence[Spec]]) -> None:
        super().__init__(f"native_{name}")
        self._number, self._results = len(ROUTINES), results
        ROUTINES.append(self)

    def infer(self, *args: Spec, **params: bool) -> list[Spec]:
        return list(self._results(*map(spec_of, args), **params))

    def lower(self, *args: Spec, **params: bool) -> Lowering:
        *batch, rows, cols = args[:2][-1].shape
        arrays = (*"abc"[: len(args)], *"xyzw"[: len(self.infer(*args, **params))])
        sizes = {"count": math.prod(batch), "rows": rows, "cols": cols}
        flags = {name: int(flag) for name, flag in params.items() if name != "vectors"}
        kind = {"routine": self._number, "is_complex": int(args[0].dtype.kind == "c")}
        return NativeCall("linalg", "fd_linalg", arrays, kind | sizes | flags)


def _lu(a: Spec) -> list[Spec]:
    order, pivots = (Spec(a.shape[:-1], dtype) for dtype in (dtypes.INT64, dtypes.FLOAT64))
    return [a, order, pivots, Spec(a.shape[:-2], a.dtype)]


def _eigh(a: Spec, *, vectors: bool, **_: bool) -> list[Spec]:
    return [Spec(a.shape[:-1], dtypes.FLOAT64), a][: 1 + vectors]


def _svd(a: Spec, *, vectors: bool, **_: bool) -> list[Spec]:
    *batch, m, n = a.shape
    return [Spec((*batch, min(m, n)), dtypes.FLOAT64), Spec((*batch, m + n, min(m, n)), a.dtype)][
        : 1 + vectors
    ]


def _eig(a: Spec, *, vectors: bool) -> list[Spec]:
    return [Spec(shape, dtypes.complex_dtype(a.dtype)) for shape in (a.shape[:-1], a.shape)][: 1 + vectors]


def _qr(a: Spec) -> list[Spec]:
    side = (*a.shape[:-2], a.shape[-1])
    return [a, Spec((*side, a.shape[-1]), a.dtype), Spec(side, dtypes.BOOL)]


# In the order of abi.h.
lu = Routine("lu", _lu)
substitute = Routine("substitute", lambda a, b, *order, **_: [b])
cholesky = Routine("cholesky", lambda a: [a, Spec(a.shape[:-2], dtypes.BOOL)])
cofactors = Routine("cofactors", lambda a, b, along: [a])
expm = Routine("expm", lambda a: [a])
eigh = Routine("eigh", _eigh)
svd = Routine("svd", _svd)
eig = Routine("eig", _eig)
qr = Routine("qr", _qr)


def widened(x: Value) -> Value:
    """As in NumPy, single precision is factorised in double."""
    return convert(x, np.promote_types(x.dtype, dtypes.FLOAT64))


def by_routines(primitive: Primitive, function: Callable[..., Any]) -> Lowering:
    """The lowering to `function`, whose results are then narrowed. It never gets an empty operand."""

    def compose(*args: Value, **params: Any) -> Any:
        if not all(x.size for x in args):
            return primitive.evaluate(*(np.zeros(x.shape, x.dtype) for x in args), **params)
        out, specs = function(*args, **params), primitive.infer(*args, **params)
        if not primitive.multiple:
            return convert(out, specs.dtype)
        return [convert(x, spec.dtype) for x, spec in zip(out, specs, strict=True)]

    return NativeComposition(compose)

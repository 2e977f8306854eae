"""The routines of native/cpu/linalg/structured.c, without derivatives. abi.h says what each does."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from fandhe.core import dtypes
from fandhe.core.dtypes import BOOL, INT64
from fandhe.core.lowering import Lowering, NativeCall
from fandhe.core.spec import Shape, Spec, spec_of
from fandhe.primitives.linalg.matrices import MatrixPrimitive

# The results, and the batch axes followed by the `rows` and `cols` of the problem.
Problem = tuple[Sequence[Spec], Shape]

STRUCTURED: list[Structured] = []
_FIELDS = ("adjoint", "definite", "lower", "upper")


class Structured(MatrixPrimitive):
    """It takes float64 or complex128, and nothing empty. The CPU back end gives it a kernel."""

    multiple = True

    def __init__(self, name: str, problem: Callable[..., Problem]) -> None:
        super().__init__(f"native_{name}")
        self._number, self._problem = len(STRUCTURED), problem
        STRUCTURED.append(self)

    def infer(self, *args: Spec, **params: int) -> list[Spec]:
        return list(self._problem(*map(spec_of, args), **params)[0])

    def lower(self, *args: Spec, **params: int) -> Lowering:
        results, (*batch, rows, cols) = self._problem(*map(spec_of, args), **params)
        sizes = {"count": math.prod(batch), "rows": rows, "cols": cols, "entries": args[0].shape[-1]}
        options = {name: int(value) for name, value in params.items() if name in _FIELDS}
        kind = {"routine": self._number, "is_complex": int(args[0].dtype.kind == "c")}
        arrays = (*"abcd"[: len(args)], *"xyz"[: len(results)])
        return NativeCall("structured", "fd_structured", arrays, kind | sizes | options)


def _band_lu(band: Spec, *, lower: int, **_: int) -> Problem:
    *batch, height, n = band.shape
    results = [
        Spec((*batch, n, height + lower), band.dtype),
        Spec((*batch, n), INT64),
        Spec(tuple(batch), BOOL),
    ]
    return results, (*batch, n, height)


def _packed_lu(a: Spec) -> Problem:
    return [a, Spec((*a.shape[:-2], min(a.shape[-2:])), INT64)], a.shape


def _order_of_swaps(swaps: Spec, *, rows: int) -> Problem:
    *batch, count = swaps.shape
    return [Spec((*batch, rows), INT64)], (*batch, rows, count)


def _tridiagonal_eigh(a: Spec, *, lower: int, count: int, vectors: int) -> Problem:
    *batch, _, n = a.shape
    return [Spec((*batch, count), a.dtype), Spec((*batch, count, n), a.dtype)][: 1 + vectors], (
        *batch,
        n,
        count,
    )


# In the order of abi.h.
band_lu = Structured("band_lu", _band_lu)
band_substitute = Structured("band_substitute", lambda factors, b, swaps, **_: ([b], b.shape))
sparse_substitute = Structured("sparse_substitute", lambda data, b, rows, cols, **_: ([b], b.shape))
levinson = Structured("levinson", lambda a, b: ([b, Spec(b.shape[:-2], BOOL)], b.shape))
sylvester = Structured("sylvester", lambda a, b, c: ([c], c.shape))
triangular_root = Structured("triangular_root", lambda a: ([a], a.shape))
order_of_swaps = Structured("order_of_swaps", _order_of_swaps)
recurrence = Structured("recurrence", lambda a, b, **_: ([b], b.shape))
FIRST_FROM_SCIPY = len(STRUCTURED)
schur = Structured("schur", lambda a: ([Spec(a.shape, dtypes.complex_dtype(a.dtype))] * 2, a.shape))
packed_lu = Structured("packed_lu", _packed_lu)
qr_order = Structured("qr_order", lambda a: ([Spec((*a.shape[:-2], a.shape[-1]), INT64)], a.shape))
tridiagonal_eigh = Structured("tridiagonal_eigh", _tridiagonal_eigh)

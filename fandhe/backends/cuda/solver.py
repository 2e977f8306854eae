"""Factorisations of large matrices, by cuSOLVER: see `gpu/routines/lapack.py`."""

from __future__ import annotations

from typing import Any

from fandhe.backends.cuda.allocator import Pool
from fandhe.backends.cuda.libraries import cublas, cusolver, ffi
from fandhe.compiler import ir

_COMPLEX_NAMES = {"orgqr": "ungqr", "syevd": "heevd"}


def each_matrix(call: ir.DeviceCall, pointers: list[int]) -> list[list[Any]]:
    """For each matrix of the batch, where its part of each operand and result starts."""
    count = call.inputs[0][1].shape[0]
    steps = [buffer.nbytes // count for buffer, _ in (*call.inputs, *call.outputs)]
    pairs = list(zip(pointers, steps, strict=True))
    return [[ffi().cast("void *", start + i * step) for start, step in pairs] for i in range(count)]


def _arguments(call: ir.DeviceCall, arrays: list[Any]) -> tuple[list[Any], list[Any]]:
    """What a routine takes to size its work area, and what it takes before that area."""
    _, n, m = call.inputs[0][1].shape
    a, *others = arrays[len(call.inputs) : -1]
    upper = cublas().raw.CUBLAS_FILL_MODE_UPPER
    match call.params["function"]:
        case "getrf":
            return [m, n, a, m], [m, n, a, m]
        case "potrf":
            return [upper, n, a, n], [upper, n, a, n]
        case "geqrf":
            return [m, n, a, m], [m, n, a, m, *others]
        case "orgqr":
            both = [m, n, n, a, m, arrays[1]]
            return both, both
        case "syevd":
            job = getattr(cusolver().raw, f"CUSOLVER_EIG_MODE_{'' if call.params['vectors'] else 'NO'}VECTOR")
            both = [job, upper, n, a, n, *others]
            return both, both
    values, *sides = others
    job, (u, vh) = ord("S" if sides else "N"), sides or [ffi().NULL] * 2
    return [m, n], [job, job, m, n, a, m, values, u, m, vh, n]


class Solver:
    def __init__(self, stream: Any, pool: Pool) -> None:
        self._pool = pool
        self._handle = cusolver().get("cusolverDnCreate", "cusolverDnHandle_t")
        cusolver().cusolverDnSetStream(self._handle, stream)

    def factorise(self, call: ir.DeviceCall, pointers: list[int]) -> None:
        """Works in the first result, which must have a copy of the first operand."""
        function, dtype = call.params["function"], call.inputs[0][1].dtype
        name = f"Z{_COMPLEX_NAMES.get(function, function)}" if dtype.kind == "c" else f"D{function}"
        matrices, size = each_matrix(call, pointers), ffi().new("int *")
        getattr(cusolver(), f"cusolverDn{name}_bufferSize")(
            self._handle, *_arguments(call, matrices[0])[0], size
        )
        block = self._pool.allocate(size[0] * dtype.itemsize)
        work = ffi().cast("void *", block.pointer)
        for arrays in matrices:
            after = {"getrf": [arrays[-2]], "gesvd": [size[0], ffi().NULL]}.get(function, [size[0]])
            before = _arguments(call, arrays)[1]
            getattr(cusolver(), f"cusolverDn{name}")(self._handle, *before, work, *after, arrays[-1])

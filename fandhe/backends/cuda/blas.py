"""Matrix products and triangular solves, by cuBLAS."""

from __future__ import annotations

import os
from typing import Any

from fandhe.backends.cuda.allocator import Pool
from fandhe.backends.cuda.libraries import cublas, ffi
from fandhe.backends.cuda.solver import each_matrix
from fandhe.backends.gpu.gemm_layout import GemmLayout, MatrixLayout
from fandhe.compiler import ir
from fandhe.core.dtypes import FLOAT32, FLOAT64
from fandhe.core.errors import ArgumentError

_TYPES = {
    "float16": "CUDA_R_16F",
    "bfloat16": "CUDA_R_16BF",
    "float32": "CUDA_R_32F",
    "float64": "CUDA_R_64F",
}
# With a workspace of its own, cuBLAS allocates nothing while a graph is recorded.
_WORKSPACE_BYTES = 32 << 20


def _tf32_is_wanted() -> bool:
    text = os.environ.get("FANDHE_CUDA_TF32") or "0"
    if text not in ("0", "1"):
        raise ArgumentError(f"FANDHE_CUDA_TF32 must be 0 or 1, not {text!r}.")
    return text == "1"


class Blas:
    def __init__(self, stream: Any, pool: Pool) -> None:
        self._tf32 = _tf32_is_wanted()
        self._workspace = pool.allocate(_WORKSPACE_BYTES)
        self._handle = cublas().get("cublasCreate_v2", "cublasHandle_t")
        # In this order, since setting the stream resets the workspace.
        cublas().cublasSetStream_v2(self._handle, stream)
        cublas().cublasSetWorkspace_v2(
            self._handle, ffi().cast("void *", self._workspace.pointer), _WORKSPACE_BYTES
        )

    def gemm(self, product: GemmLayout, a: int, b: int, c: int) -> None:
        """cuBLAS stores by columns, so it is asked for the transpose: `b.T @ a.T`."""
        names, cast = cublas().raw, ffi().cast
        kind, result = (getattr(names, _TYPES[dtype.name]) for dtype in (product.dtype, product.result))
        compute = names.CUBLAS_COMPUTE_64F if product.dtype == FLOAT64 else names.CUBLAS_COMPUTE_32F
        if self._tf32 and product.dtype == FLOAT32:
            compute = names.CUBLAS_COMPUTE_32F_FAST_TF32
        scales = ffi().new("double[]" if product.dtype == FLOAT64 else "float[]", [1, 0])

        def operand(address: int, matrix: MatrixLayout) -> tuple[Any, ...]:
            return cast("void *", address), kind, max(matrix.row, matrix.column), matrix.batch

        cublas().cublasGemmStridedBatchedEx(
            self._handle,
            *(
                names.CUBLAS_OP_N if each.column == 1 else names.CUBLAS_OP_T
                for each in (product.b, product.a)
            ),
            *(product.n, product.m, product.k),
            *(scales, *operand(b, product.b), *operand(a, product.a)),
            *(scales + 1, cast("void *", c), result, product.n, product.m * product.n),
            *(product.batches, compute, names.CUBLAS_GEMM_DEFAULT),
        )

    def trsm(self, call: ir.DeviceCall, pointers: list[int]) -> None:
        """Works in the result, which must have a copy of `b`. By columns, `a @ x` is `x.T @ a.T`."""
        names, flags, spec = cublas().raw, call.params, call.outputs[0][1]
        solve = cublas().cublasZtrsm_v2 if spec.dtype.kind == "c" else cublas().cublasDtrsm_v2
        adjoint = names.CUBLAS_OP_C if spec.dtype.kind == "c" else names.CUBLAS_OP_T
        form = (
            names.CUBLAS_SIDE_RIGHT,
            names.CUBLAS_FILL_MODE_UPPER if flags["lower"] else names.CUBLAS_FILL_MODE_LOWER,
            adjoint if flags["adjoint"] else names.CUBLAS_OP_N,
            names.CUBLAS_DIAG_UNIT if flags["unit"] else names.CUBLAS_DIAG_NON_UNIT,
        )
        (_, n, columns), one = spec.shape, ffi().new("double[]", [1, 0])
        for a, _, x in each_matrix(call, pointers):
            solve(self._handle, *form, columns, n, ffi().cast("void *", one), a, n, x, columns)

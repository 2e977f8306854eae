"""CUDA C++."""

from __future__ import annotations

import numpy as np

from fandhe.backends.cuda import gemm_kernels, libraries
from fandhe.backends.gpu.dialect import THREADS, GpuDialect
from fandhe.backends.gpu.gemm_layout import GemmLayout
from fandhe.backends.gpu.thread_statements import Body, KernelFrame
from fandhe.backends.headers import header
from fandhe.backends.renderer.dialect import block
from fandhe.core.dtypes import FLOAT32, FLOAT64
from fandhe.core.errors import DeviceError


class CudaDialect(GpuDialect):
    prelude = "\n".join([header("cuda", "prelude.h"), header("gpu", "scalar.h"), header("cuda", "double.h")])
    atomic = frozenset(map(np.dtype, ("float32", "float64", "int32", "int64", "uint32", "uint64")))
    half_gemm = True
    floats = frozenset({FLOAT32, FLOAT64})
    vector_bytes = 16

    def has_library(self, name: str) -> bool:
        try:
            {"cufft": libraries.cufft, "cusolver": libraries.cusolver}[name]()
        except DeviceError:
            return False
        return True

    def fuses(self, product: GemmLayout, *, generic: bool, plain: bool) -> bool:
        return not generic and not plain and gemm_kernels.is_small(product)

    def gemm_kernel(
        self, product: GemmLayout, frame: KernelFrame, a: str, b: str, epilogue: list[str]
    ) -> tuple[list[str], int]:
        return gemm_kernels.tiled(product, frame, a, b, epilogue)

    def kernel(self, name: str, body: Body) -> str:
        # A written buffer is not restricted, since other threads' writes must be seen after a barrier.
        parameters = [
            f"{self.storage_type(dtype)} *b{i}"
            if written
            else f"const {self.storage_type(dtype)} *__restrict__ b{i}"
            for i, (dtype, written) in enumerate(body.buffers)
        ]
        parameters += [f"int64_t n{i}" for i in range(body.numbers)]
        lines = [
            *(
                f"__shared__ __align__(16) {self.storage_type(dtype)} s{i}[{n}];"
                for i, (dtype, n) in enumerate(body.shared)
            ),
            "const uint32_t fd_block = blockIdx.x, fd_thread = threadIdx.x;",
            *body.lines,
        ]
        head = f'extern "C" __global__ void __launch_bounds__({THREADS}) {name}({", ".join(parameters)})'
        return "\n".join([*block(head, lines), ""])

"""The C++ that CUDA and Metal share, and what each of them must add."""

from __future__ import annotations

import abc
from collections.abc import Sequence

from fandhe.backends.gpu.gemm_layout import GemmLayout
from fandhe.backends.gpu.thread_statements import Body, KernelFrame
from fandhe.backends.headers import header
from fandhe.backends.renderer.dialect import Dialect
from fandhe.core import dtypes
from fandhe.core.spec import Shape

# Every kernel runs on a line of blocks of this many threads, in warps of 32.
THREADS = 256
WARP = 32


class GpuDialect(Dialect):
    """A GPU's C++. Its `prelude` defines the fixed-width integers, overloads of libm's functions, and these:

    - `FD_FUNCTION`, which starts a function that kernels call, and `FD_INLINE`, which also inlines it;
    - `FD_DEVICE` and `FD_THREAD`, the address spaces of buffers and of variables;
    - `fd_vector<N, T>`, with elements `at`, and `fd_load<N, T>(pointer)` and `fd_store(pointer, vector)`;
    - `FD_INFINITY` and `FD_NAN`, as floats, and `fd_bits(float)` with its inverse `fd_float(uint32_t)`;
    - `fd_barrier()`, after which a block's threads see each other's writes, to any memory;
    - `fd_shuffle_xor(value, mask)`, for any variable, which all of a warp call together;
    - `fd_atomic_add`, `fd_atomic_maximum` and `fd_atomic_minimum`, of `(pointer, value)`, for `atomic`.

    It ends with `native/gpu/scalar.h`.
    """

    boolean_type = "bool"
    prelude: str
    # The dtypes that have atomic operations.
    atomic: frozenset[dtypes.DType]
    # Whether products take half-precision operands as they are.
    half_gemm: bool = False
    # The dtypes that its hardware computes in.
    floats: frozenset[dtypes.DType]
    # The widest load that generated kernels should use, or 0 if they gain nothing from vectors.
    vector_bytes: int = 0

    @abc.abstractmethod
    def kernel(self, name: str, body: Body) -> str:
        """The whole kernel. It declares what `Body` names, and the unsigned `fd_block` and `fd_thread`."""

    def source(self, bodies: Sequence[Body]) -> tuple[str, list[str]]:
        """A whole source, and the names of its kernels."""
        names = [f"kernel{number}" for number in range(len(bodies))]
        headers = dict.fromkeys(header(*name.split("/")) for body in bodies for name in body.headers)
        return "\n".join([self.prelude, *headers, *map(self.kernel, names, bodies)]), names

    def has_library(self, name: str) -> bool:
        """Whether `Device.call` can run the routines of this library."""
        return False

    def fuses(self, product: GemmLayout, *, generic: bool, plain: bool) -> bool:
        """Whether `gemm_kernel` takes a product, rather than `Device.gemm`. A `plain` one has no epilogue."""
        return True

    @abc.abstractmethod
    def gemm_kernel(
        self, product: GemmLayout, frame: KernelFrame, a: str, b: str, epilogue: list[str]
    ) -> tuple[list[str], int]:
        """The lines and the blocks of a kernel that multiplies the buffers `a` and `b`.

        It runs `epilogue` for each element of the result, in a scope of its own. There the variable `product`
        has the element, and the int64 `element` its flat position. `epilogue` stores it.
        """

    def split_k(self, shape: Shape, depth: int) -> int:
        """Into how many parts to split the depth of a product with a result of `shape`, to fill the GPU."""
        return 1

    def complex_type(self, dtype: dtypes.DType) -> str:
        return f"fd_{dtype.name}"

    def complex_part(self, z: str, part: str) -> str:
        return f"{z}.{part}"

    def complex_literal(self, real: str, imag: str, dtype: dtypes.DType) -> str:
        return f"{self.complex_type(dtype)}{{{real}, {imag}}}"

    def non_finite(self, dtype: dtypes.DType, *, nan: bool) -> str:
        return f"({self.variable_type(dtype)})({'FD_NAN' if nan else 'FD_INFINITY'})"

    def convert(self, x: str, source: dtypes.DType, target: dtypes.DType) -> str:
        wide = f"from_{source.name}({x})" if dtypes.is_half(source) else x
        if dtypes.is_half(target):
            return f"to_{target.name}({wide if source == dtypes.FLOAT64 else f'(float){wide}'})"
        return f"{wide} != 0" if target.kind == "b" else f"({self.variable_type(target)}){wide}"

"""The C++ that CUDA and Metal share, and what each of them must add."""

from __future__ import annotations

import abc
from collections.abc import Sequence

from fandhe.backends.gpu.gemm_layout import GemmLayout
from fandhe.backends.gpu.thread_statements import Body, KernelFrame
from fandhe.backends.renderer.dialect import Dialect
from fandhe.core import dtypes
from fandhe.core.spec import Shape

# Every kernel runs on a line of blocks of this many threads, in warps of 32.
THREADS = 256
WARP = 32


class GpuDialect(Dialect):
    """A GPU's C++. Its `prelude` defines the fixed-width integers, overloads of libm's functions, and these:

    - `FD_FUNCTION`, which starts a function that kernels call;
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

    @abc.abstractmethod
    def kernel(self, name: str, body: Body) -> str:
        """The whole kernel. It declares what `Body` names, and the unsigned `fd_block` and `fd_thread`."""

    def source(self, bodies: Sequence[Body]) -> tuple[str, list[str]]:
        """A whole source, and the names of its kernels."""
        names = [f"kernel{number}" for number in range(len(bodies))]
        return "\n".join([self.prelude, *map(self.kernel, names, bodies)]), names

    def gemm_kernel(
        self, product: GemmLayout, frame: KernelFrame, a: str, b: str, epilogue: list[str]
    ) -> tuple[list[str], int] | None:
        """The lines and the blocks of a kernel that multiplies the buffers `a` and `b`, or None for `gemm`.

        It runs `epilogue` for each element of the result, in a scope of its own. There the variable `product`
        has the element, and the int64 `element` its flat position. `epilogue` stores it.
        """
        return None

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

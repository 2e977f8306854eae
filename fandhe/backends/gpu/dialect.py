"""The C++ that kernels are written in, and the parts of it that differ between GPUs."""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from fandhe.backends.cpu import dialect as c
from fandhe.core import dtypes
from fandhe.core.dtypes import DType
from fandhe.core.spec import Shape
from fandhe.primitives.elementwise import Elementwise

# Every kernel runs on a line of blocks of this many threads, in warps of 32.
THREADS = 256
WARP = 32


class Body(NamedTuple):
    """A kernel without its heading. Equal bodies are compiled once."""

    # The dtype of each of `b0`, `b1`, ..., and whether the kernel writes to it. A written one aliases none.
    buffers: tuple[tuple[DType, bool], ...]
    # How many int64 arguments `n0`, `n1`, ... follow them.
    numbers: int
    # The dtype and length of each of the block's arrays `s0`, `s1`, ...
    shared: tuple[tuple[DType, int], ...]
    lines: tuple[str, ...]


class Matrix(NamedTuple):
    """Where a batch of matrices lies in its buffer, in elements. `row` or `column` is 1, none negative."""

    offset: int
    batch: int
    row: int
    column: int


class Product(NamedTuple):
    """`batches` products of `m` by `k` and `k` by `n` matrices of `dtype`. The result is contiguous."""

    batches: int
    m: int
    n: int
    k: int
    a: Matrix
    b: Matrix
    dtype: DType
    # The same, but float32 for half precision.
    result: DType


class Frame:
    """Collects the arguments of one kernel. In a `generic` one, sizes are arguments rather than literals."""

    def __init__(self, generic: bool) -> None:
        self.generic = generic
        self.numbers: list[int] = []
        self.arrays: list[tuple[DType, int]] = []

    def argument(self, number: int) -> str:
        self.numbers.append(number)
        return f"n{len(self.numbers) - 1}"

    def number(self, number: int, kind: str = "int64_t") -> str:
        return f"({kind}){self.argument(number)}" if self.generic else str(number)

    def shared(self, dtype: DType, length: int) -> str:
        self.arrays.append((dtype, length))
        return f"s{len(self.arrays) - 1}"


class Dialect(abc.ABC):
    """Beside the fixed-width integers and libm's functions, overloaded, its `prelude` defines these:

    - `FD_FUNCTION`, which starts a function that kernels call;
    - `FD_INFINITY` and `FD_NAN`, as floats, and `fd_bits(float)` with its inverse `fd_float(uint32_t)`;
    - `fd_barrier()`, after which a block's threads see each other's writes, to any memory;
    - `fd_shuffle_xor(value, mask)`, for any variable, which all of a warp call together;
    - `fd_atomic_add`, `fd_atomic_maximum` and `fd_atomic_minimum`, of `(pointer, value)`, for `atomic`.

    It ends with `native/gpu/scalar.h`.
    """

    prelude: str
    atomic: frozenset[DType]
    # Whether products take half-precision operands as they are.
    half_products: bool = False

    @abc.abstractmethod
    def kernel(self, name: str, body: Body) -> str:
        """The whole kernel. It declares what `Body` names, and the unsigned `fd_block` and `fd_thread`."""

    def source(self, bodies: Sequence[Body]) -> tuple[str, list[str]]:
        """A whole source, and the names of its kernels."""
        names = [f"kernel{number}" for number in range(len(bodies))]
        return "\n".join([self.prelude, *map(self.kernel, names, bodies)]), names

    def product(
        self, product: Product, frame: Frame, a: str, b: str, finish: list[str]
    ) -> tuple[list[str], int] | None:
        """The lines and the blocks of a kernel that multiplies the buffers `a` and `b`, or None for `gemm`.

        For each element of the result it runs `finish` in a scope of its own, with the variable `product`,
        which that may change and will store, and its flat position in the int64 `element`.
        """
        return None

    def depth_parts(self, shape: Shape, depth: int) -> int:
        """Into how many products to split the sum of one whose result has `shape`, to keep the GPU busy."""
        return 1

    def storage_type(self, dtype: DType) -> str:
        return f"fd_{dtype.name}" if dtype.kind == "c" else c.storage_type(dtype)

    def variable_type(self, dtype: DType) -> str:
        return "bool" if dtype.kind == "b" else self.storage_type(dtype)

    def literal(self, number: Any, dtype: DType) -> str:
        kind = self.variable_type(dtype)
        if dtype.kind == "b":
            return "true" if number else "false"
        if dtype.kind == "c":
            part = dtypes.real_dtype(dtype)
            return f"{kind}{{{self.literal(number.real, part)}, {self.literal(number.imag, part)}}}"
        if dtype.kind == "f" and not dtypes.is_half(dtype) and not math.isfinite(number):
            sign = "-" * (math.copysign(1, number) < 0)
            return f"({kind})({sign}{'FD_NAN' if math.isnan(number) else 'FD_INFINITY'})"
        return c.literal(number, dtype)

    def call(self, primitive: Elementwise, dtype: DType, *args: str) -> str:
        """An elementwise primitive on variables or literals of `dtype`."""
        return c.call(primitive, dtype, *args)

    def convert(self, x: str, source: DType, target: DType) -> str:
        wide = f"from_{source.name}({x})" if dtypes.is_half(source) else x
        if dtypes.is_half(target):
            return f"to_{target.name}({wide if source == dtypes.FLOAT64 else f'(float){wide}'})"
        return f"{wide} != 0" if target.kind == "b" else f"({self.variable_type(target)}){wide}"

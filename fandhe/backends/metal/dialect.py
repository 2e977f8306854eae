"""Metal Shading Language."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from fandhe.backends.gpu.dialect import THREADS, GpuDialect
from fandhe.backends.gpu.gemm_layout import GemmLayout
from fandhe.backends.gpu.thread_statements import Body, KernelFrame
from fandhe.backends.headers import header
from fandhe.backends.metal import gemm_kernels
from fandhe.backends.renderer.dialect import block
from fandhe.core.dtypes import FLOAT32, FLOAT64, DType
from fandhe.core.errors import UnsupportedError
from fandhe.core.spec import Shape
from fandhe.primitives.elementwise import Elementwise

_HEADERS = ("metal/prelude.h", "metal/math.h", "metal/wide.h", "gpu/scalar.h", "metal/gemm.h")
# What wide.h defines, and the templates of scalar.h that need no more than that.
_WIDE_FUNCTIONS = {
    *("ceil", "copysign", "cos", "exp", "expm1", "fabs", "floor", "log", "log1p", "pow", "rint", "sign_bit"),
    *("log2", "log10", "sin", "sqrt", "trunc", "chain", "clip", "logaddexp", "sech2", "sigmoid", "erfc"),
}


def _bits(number: float) -> str:
    return f"0x{np.float64(number).view(np.uint64):X}ul"


def _indexable(name: str, pointer: str, dtype: DType) -> str:
    return f"const auto {name} = {f'fd_wides({pointer})' if dtype == FLOAT64 else pointer};"


class MetalDialect(GpuDialect):
    """A kernel's arguments are one struct of addresses and numbers, since Metal binds only 31 buffers."""

    atomic = frozenset({FLOAT32, np.dtype(np.int32), np.dtype(np.uint32)})
    floats = frozenset({FLOAT32})

    def __init__(self) -> None:
        self.prelude = "\n".join(header(*path.split("/")) for path in _HEADERS)

    def kernel(self, name: str, body: Body) -> str:
        # A large grid is run in several dispatches. The last field is the number of this one's first block.
        fields, lines = [], ["const uint32_t fd_block = fd_group + (uint32_t)arguments.first;"]
        for i, (dtype, written) in enumerate(body.buffers):
            fields.append(f"{'' if written else 'const '}device {self.storage_type(dtype)} *b{i};")
            lines.append(_indexable(f"b{i}", f"arguments.b{i}", dtype))
        for i in range(body.numbers):
            fields.append(f"int64_t n{i};")
            lines.append(f"const int64_t n{i} = arguments.n{i};")
        for i, (dtype, length) in enumerate(body.shared):
            lines.append(f"threadgroup {self.storage_type(dtype)} shared{i}[{length}];")
            lines.append(_indexable(f"s{i}", f"&shared{i}[0]", dtype))
        heading = (
            f"[[max_total_threads_per_threadgroup({THREADS})]] kernel void {name}(\n"
            f"    constant {name}_arguments &arguments [[buffer(0)]],\n"
            "    uint32_t fd_group [[threadgroup_position_in_grid]],\n"
            "    uint32_t fd_thread [[thread_position_in_threadgroup]])"
        )
        struct = "\n".join(block(f"struct {name}_arguments", [*fields, "int64_t first;"]))
        return "\n".join([f"{struct};", *block(heading, [*lines, *body.lines]), ""])

    def gemm_kernel(
        self, product: GemmLayout, frame: KernelFrame, a: str, b: str, epilogue: list[str]
    ) -> tuple[list[str], int]:
        write = gemm_kernels.tiled if product.dtype == FLOAT32 else gemm_kernels.compensated
        return write(product, frame, a, b, epilogue)

    def split_k(self, shape: Shape, depth: int) -> int:
        return gemm_kernels.split_k(shape, depth)

    def storage_type(self, dtype: DType) -> str:
        return "uint64_t" if dtype == FLOAT64 else super().storage_type(dtype)

    def variable_type(self, dtype: DType) -> str:
        return "fd_wide" if dtype == FLOAT64 else super().variable_type(dtype)

    def complex_literal(self, real: str, imag: str, dtype: DType) -> str:
        parts = (f"fd_pack({x})" if dtype == np.complex128 else x for x in (real, imag))
        return f"{self.complex_type(dtype)}{{{', '.join(parts)}}}"

    def assign(self, place: str, value: str, dtype: DType) -> str:
        if dtype.kind != "c":
            return super().assign(place, value, dtype)
        # A struct's own assignment is a method, which C++ declares for one address space alone.
        return f"{{ const auto z = {value}; {place}.real = z.real; {place}.imag = z.imag; }}"

    def complex_part(self, z: str, part: str) -> str:
        return f"fd_part({super().complex_part(z, part)})"

    def literal(self, number: Any, dtype: DType) -> str:
        if dtype == np.complex128:
            return f"fd_complex128{{{_bits(number.real)}, {_bits(number.imag)}}}"
        return f"fd_unpack({_bits(number)})" if dtype == FLOAT64 else super().literal(number, dtype)

    def call(self, primitive: Elementwise, dtype: DType, *args: str) -> str:
        if dtype == FLOAT64:
            names = re.findall(r"(\w+)\(", super().call(primitive, dtype, *"xyz"[: len(args)]))
            if not _WIDE_FUNCTIONS.issuperset(names):
                raise UnsupportedError(
                    f"{primitive.name}: Metal has no float64. Convert the operand with "
                    "xp.astype(x, xp.float32); a Python float counts as float64 here."
                )
        return super().call(primitive, dtype, *args)

    def convert(self, x: str, source: DType, target: DType) -> str:
        if source != FLOAT64 or target.kind == "b":
            return super().convert(x, source, target)
        if target.kind in "iu":
            return f"({self.variable_type(target)})fd_whole({x})"
        return super().convert(f"fd_narrow({x})", FLOAT32, target)

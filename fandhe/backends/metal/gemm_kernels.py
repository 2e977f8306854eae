"""Kernels for matrix products, with the epilogue fused: see `GpuDialect.gemm_kernel`."""

from __future__ import annotations

import math

from fandhe.backends.gpu.dialect import THREADS
from fandhe.backends.gpu.gemm_layout import GemmLayout, MatrixLayout
from fandhe.backends.gpu.thread_statements import KernelFrame
from fandhe.backends.renderer.dialect import block
from fandhe.core.dtypes import FLOAT32
from fandhe.core.spec import Shape

TILE = 64  # FD_TILE in gemm.h
# About how many tiles keep a GPU busy, and the least depth that is worth a tile of its own.
_BUSY, _SHALLOWEST = 128, 256


def split_k(shape: Shape, depth: int) -> int:
    """The number of parts. Fewer than four would not pay for the pass that adds them up."""
    tiles = math.prod(shape[:-2]) * -(-shape[-2] // TILE) * -(-shape[-1] // TILE)
    parts = min(_BUSY // tiles, depth // _SHALLOWEST)
    return parts if parts >= 4 else 1


def _sizes(product: GemmLayout, frame: KernelFrame) -> str:
    m, n, depth = map(frame.number, (product.m, product.n, product.k))
    return f"const int64_t m = {m}, n = {n}, depth = {depth};"


def _index(frame: KernelFrame, matrix: MatrixLayout, row: str, column: str) -> str:
    offset, *strides = map(frame.number, matrix)
    return " + ".join([offset, *map("{} * {}".format, ("batch", row, column), strides)])


def tiled(
    product: GemmLayout, frame: KernelFrame, a: str, b: str, epilogue: list[str]
) -> tuple[list[str], int]:
    down, across = -(-product.m // TILE), -(-product.n // TILE)
    tile = frame.shared(FLOAT32, TILE * TILE)

    def part(name: str, matrix: MatrixLayout, corner: tuple[str, str], size: str) -> str:
        strides = f"{frame.number(matrix.row)}, {frame.number(matrix.column)}"
        return f"fd_matrix{{{name} + {_index(frame, matrix, *corner)}, {size}, {strides}}}"

    each = [
        f"const int64_t row = top + place / {TILE}, column = left + place % {TILE};",
        "if (row >= m || column >= n) continue;",
        "const int64_t element = (batch * m + row) * n + column;",
        f"float product = {tile}[place];",
        *epilogue,
    ]
    lines = [
        _sizes(product, frame),
        f"const uint32_t down = {frame.number(down)}, across = {frame.number(across)};",
        "const int64_t batch = fd_block / across / down;",
        f"const int64_t top = int64_t(fd_block / across % down) * {TILE};",
        f"const int64_t left = int64_t(fd_block % across) * {TILE};",
        f"const fd_matrix a = {part(a, product.a, ('top', '0'), 'm - top, depth')};",
        f"const fd_matrix b = {part(b, product.b, ('0', 'left'), 'depth, n - left')};",
        f"fd_multiply_tile({tile}, a, b, fd_thread);",
        *block(f"for (uint32_t place = fd_thread; place < {TILE * TILE}; place += {THREADS})", each),
    ]
    return lines, product.batches * down * across


def compensated(
    product: GemmLayout, frame: KernelFrame, a: str, b: str, epilogue: list[str]
) -> tuple[list[str], int]:
    """A product in emulated float64, which average pooling sums in. Each element has a thread."""
    term = f"{a}[{_index(frame, product.a, 'row', 'k')}] * {b}[{_index(frame, product.b, 'k', 'column')}]"
    lines = [
        _sizes(product, frame),
        f"const int64_t element = int64_t(fd_block) * {THREADS} + fd_thread;",
        "const int64_t batch = element / n / m, row = element / n % m, column = element % n;",
        f"if (batch >= {frame.number(product.batches)}) return;",
        "fd_wide product = 0.0f;",
        f"for (int64_t k = 0; k < depth; k++) product = product + {term};",
        *epilogue,
    ]
    return lines, -(-product.batches * product.m * product.n // THREADS)

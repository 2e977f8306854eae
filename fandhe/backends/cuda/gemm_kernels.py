"""A kernel for small matrix products, with the epilogue fused: see `GpuDialect.gemm_kernel`.

cuBLAS takes the others. After it, an epilogue is a second launch and a second pass over the result.
"""

from __future__ import annotations

from fandhe.backends.gpu.dialect import THREADS
from fandhe.backends.gpu.gemm_layout import GemmLayout
from fandhe.backends.gpu.thread_statements import KernelFrame
from fandhe.backends.gpu.tiling import TILES, Tile
from fandhe.backends.renderer.dialect import block, listed
from fandhe.core.dtypes import FLOAT32

# Past this `Tile.cost`, which is some ten microseconds, cuBLAS should gain more than the second launch loses.
_MOST_COST = 8000


def _cost(product: GemmLayout, tile: Tile) -> float:
    return tile.cost(product.batches * tile.blocks(product.m, product.n), product.k)


def _tile(product: GemmLayout) -> Tile:
    return min(TILES, key=lambda tile: _cost(product, tile))


def is_small(product: GemmLayout) -> bool:
    a, b = product.a, product.b
    reach = max(product.m * a.row + product.k * a.column, product.k * b.row + product.n * b.column)
    return product.dtype == FLOAT32 and reach < 2**31 and _cost(product, _tile(product)) <= _MOST_COST


def tiled(
    product: GemmLayout, frame: KernelFrame, a: str, b: str, epilogue: list[str]
) -> tuple[list[str], int]:
    frame.include("gpu/tile.h")
    (batches, m, n, depth, left, right, *_), tile = product, _tile(product)
    size, across, each = tile.rows * tile.columns, -(-n // tile.columns), tile.blocks(m, n)
    shared = frame.shared(FLOAT32, tile.shared)
    starts = (f"{name} + {x.offset} + batch * {x.batch}" for name, x in ((a, left), (b, right)))
    problem = listed([*starts, m, n, depth, left.row, left.column, right.row, right.column])
    deep = f"{left.column == 1}, {right.column != 1}".lower()
    element = [
        f"const uint32_t place = {THREADS} * turn + fd_thread;",
        f"const uint32_t row = top + place / {tile.columns}, column = left + place % {tile.columns};",
        *[f"if (row >= {m} || column >= {n}) continue;"] * bool(m % tile.rows or n % tile.columns),
        f"const int64_t element = (batch * {m} + row) * {n} + column;",
        f"float product = fd_tile_element<float, {size}>({shared}, place);",
        *epilogue,
    ]
    lines = [
        f"const int64_t batch = fd_block / {each};",
        f"const uint32_t top = fd_block % {each} / {across} * {tile.rows};",
        f"const uint32_t left = fd_block % {across} * {tile.columns};",
        f"const fd_matrices<float> problem = {problem};",
        f"fd_tile_product<float, {tile}, {deep}>(problem, {shared}, top, left, 0, {depth}, fd_thread);",
        "#pragma unroll 4",
        *block(f"for (uint32_t turn = 0; turn < {size // THREADS}; turn++)", element),
    ]
    return lines, batches * each

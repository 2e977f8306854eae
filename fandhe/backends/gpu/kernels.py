"""The bodies of GPU kernels: a `Grid`'s loops and reductions, and a matrix product's epilogue."""

from __future__ import annotations

import math

from fandhe.backends.gpu.dialect import THREADS, WARP
from fandhe.backends.gpu.gemm_layout import GemmLayout
from fandhe.backends.gpu.schedule import Grid, Loops
from fandhe.backends.gpu.thread_statements import KernelFrame, ThreadStatements, combined, integer_type
from fandhe.backends.renderer.dialect import block
from fandhe.compiler import ir
from fandhe.primitives.arithmetic import relu
from fandhe.primitives.elementwise import chain


def _reduce_lanes(frame: KernelFrame, totals: dict[ir.Store, str], lanes: int) -> list[str]:
    """Leaves in each row's first thread the totals of all its threads: by shuffles, then in shared memory."""
    dialect, lines = frame.dialect, []
    if lanes > 1 or frame.generic:
        swaps = [combined(dialect, s, total, f"fd_shuffle_xor({total}, step)") for s, total in totals.items()]
        lines += block(f"for (uint32_t step = (lanes < {WARP} ? lanes : {WARP}) / 2; step; step /= 2)", swaps)
    if lanes > WARP or frame.generic:
        own = f"fd_thread / {WARP}"
        warps = {store: frame.shared(store.buffer.dtype, THREADS // WARP) for store in totals}
        writes = [f"{warps[store]}[{own}] = {total};" for store, total in totals.items()]
        reads = [combined(dialect, s, total, f"{warps[s]}[{own} + warp]") for s, total in totals.items()]
        lines += block(
            f"if (lanes > {WARP})",
            [
                *block(f"if (fd_thread % {WARP} == 0)", writes),
                "fd_barrier();",
                *block(f"for (uint32_t warp = 1; lane == 0 && warp < lanes / {WARP}; warp++)", reads),
            ],
        )
    return lines


def _nest(frame: KernelFrame, grid: Grid, nest: ir.Nest, outer: Loops, kind: str) -> list[str]:
    """One nest of a kernel. Threads that have no row still reach each barrier and shuffle."""
    dialect = frame.dialect
    inner = [loop for loop in range(len(nest.extents)) if loop not in outer]
    totals = {store: f"total{i}" for i, store in enumerate(nest.reductions)}
    frame.variables = {}
    lines = frame.unravel("row", kind, outer, nest.extents)
    last = ThreadStatements(frame)
    for store, total in totals.items():
        assert store.combine is not None
        start = dialect.identity(store.combine, store.buffer.dtype)
        lines.append(f"{dialect.variable_type(store.buffer.dtype)} {total} = {start};")
    body = frame.unravel("step", kind, inner, nest.extents)
    step = ThreadStatements(frame, totals, atomic=grid.atomic)
    step.add_stores(nest)
    body += step.lines
    if inner:
        length = frame.number(math.prod(nest.extents[loop] for loop in inner), kind)
        body = block(f"for ({kind} step = part * lanes + lane; step < {length}; step += parts * lanes)", body)
    lines += block("if (active)" if inner else "if (active && lane == 0)", body)
    if totals:
        for store, total in totals.items():
            index = f"part * {frame.number(store.buffer.size, kind)} + {last.index(store.index)}"
            place = frame.element(grid.partials.get(store.buffer, store.buffer), index, write=True)
            last.lines.append(f"{place} = {total};")
        lines += _reduce_lanes(frame, totals, grid.lanes) + block("if (active && lane == 0)", last.lines)
    return block("", lines)


def grid_lines(frame: KernelFrame, grid: Grid) -> list[str]:
    kind = f"u{integer_type(max(grid.tasks * THREADS, *(nest.size for nest in grid.nests)))}"
    for buffer, length in grid.local.items():
        frame.keep_in_shared_memory(buffer, grid.tile * length)
    reduces = any(nest.reductions for nest in grid.nests)
    lanes, parts = (frame.number(n, "uint32_t") if reduces else "1" for n in (grid.lanes, grid.parts))
    lines = [
        f"const uint32_t lanes = {lanes}, parts = {parts}, lane = fd_thread % lanes;",
        f"const {kind} rows = {frame.number(grid.rows, kind)};",
        f"const {kind} team = ({kind})fd_block * ({THREADS} / lanes) + fd_thread / lanes;",
        f"const {kind} part = parts > 1 ? team / rows : 0, row = team - part * rows;",
        "const bool active = team < parts * rows;",
    ]
    for i, (nest, outer) in enumerate(zip(grid.nests, grid.outer, strict=True)):
        lines += ["fd_barrier();"] * (i > 0) + _nest(frame, grid, nest, outer, kind)
    return lines


def _recompute_nan(frame: KernelFrame, gemm: ir.Gemm, product: GemmLayout) -> list[str]:
    """Computes an element again if it came out NaN, counting zero times anything as zero."""
    dialect, number = frame.dialect, frame.number
    m, n, kind = number(product.m), number(product.n), dialect.variable_type(product.result)
    terms = []
    for name, operand, matrix, row, column in (
        ("x", gemm.a, product.a, f"element / {n} % {m}", "k"),
        ("y", gemm.b, product.b, "k", f"element % {n}"),
    ):
        index = f"{number(matrix.offset)} + element / {n} / {m} * {number(matrix.batch)}"
        index += f" + {row} * {number(matrix.row)} + {column} * {number(matrix.column)}"
        value = dialect.convert(frame.element(operand.buffer, index), product.dtype, product.result)
        terms.append(f"const {kind} {name} = {value};")
    terms.append(f"product = product + {dialect.call(chain, product.result, 'x', 'y')};")
    loop = block(f"for (int64_t k = 0; k < {number(product.k)}; k++)", terms)
    return block("if (product != product)", ["product = 0;", *loop])


def epilogue_lines(frame: KernelFrame, gemm: ir.Gemm, product: GemmLayout) -> list[str]:
    """The statements that take one element of a product through bias, activation and the fused nest."""
    lines = _recompute_nan(frame, gemm, product) if gemm.zero_wins else []
    kind = f"u{integer_type(gemm.c.size)}"
    if gemm.bias is not None:
        start = ThreadStatements(frame)
        index = f"{start.index(gemm.bias.offset)} + ({kind})element % {frame.number(product.n, kind)}"
        lines += block("", [*start.lines, f"product = product + {frame.element(gemm.bias.buffer, index)};"])
    if gemm.relu:
        lines.append(f"product = {frame.dialect.call(relu, product.result, 'product')};")
    lines.append(f"{frame.element(gemm.c, 'element', write=True)} = product;")
    if gemm.epilogue is not None:
        extents = gemm.epilogue.extents
        loops = frame.unravel(f"({kind})element", kind, range(len(extents)), extents)
        step = ThreadStatements(frame)
        step.add_stores(gemm.epilogue)
        lines += block("", loops + step.lines)
    return lines


def epilogue_kernel(frame: KernelFrame, gemm: ir.Gemm, epilogue: list[str]) -> tuple[list[str], int]:
    """The lines and the blocks of a kernel that runs `epilogue` on what `Device.gemm` has stored."""
    start = f"{frame.dialect.variable_type(gemm.c.dtype)} product = {frame.element(gemm.c, 'element')};"
    lines = [
        f"const int64_t element = (int64_t)fd_block * {THREADS} + fd_thread;",
        *block(f"if (element < {frame.number(gemm.c.size)})", [start, *epilogue]),
    ]
    return lines, -(-gemm.c.size // THREADS)

"""The bodies of GPU kernels: a `Grid`'s loops and reductions, and a matrix product's epilogue."""

from __future__ import annotations

import math

from fandhe.backends.gpu.dialect import THREADS, WARP
from fandhe.backends.gpu.gemm_layout import GemmLayout
from fandhe.backends.gpu.schedule import Grid, Loops
from fandhe.backends.gpu.thread_statements import KernelFrame, ThreadStatements, combined, integer_type
from fandhe.backends.gpu.vectors import vector_lines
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


def _reduce_across(frame: KernelFrame, totals: dict[ir.Store, str], lanes: int) -> list[str]:
    """The same for threads that lie a block's rows apart: as a tree, in shared memory."""
    if lanes == 1 and not frame.generic:
        return []
    arrays = {dtype: frame.shared(dtype, THREADS) for dtype in dict.fromkeys(s.buffer.dtype for s in totals)}
    lines: list[str] = []
    for store, total in totals.items():
        shared = arrays[store.buffer.dtype]
        # A thread writes its own place only once it has stopped reading, so one barrier is enough.
        level = [
            f"if (lane >= gap && lane < 2 * gap) {shared}[fd_thread] = {total};",
            "fd_barrier();",
            f"if (lane < gap) {combined(frame.dialect, store, total, f'{shared}[fd_thread + gap * tile]')}",
        ]
        lines += ["fd_barrier();"] * bool(lines) + block(
            "for (uint32_t gap = lanes / 2; gap; gap /= 2)", level
        )
    return lines


def _nest(frame: KernelFrame, grid: Grid, nest: ir.Nest, outer: Loops, width: int, kind: str) -> list[str]:
    """One nest of a kernel. Threads that have no row still reach each barrier and shuffle."""
    dialect = frame.dialect
    inner = [loop for loop in range(len(nest.extents)) if loop not in outer]
    totals = {store: f"total{i}" for i, store in enumerate(nest.reductions)}
    frame.variables = {}
    scaled = f" * {width}" * (width > 1)
    lines = frame.unravel("row" if inner else f"row{scaled}", kind, outer, nest.extents)
    last = ThreadStatements(frame)
    for store, total in totals.items():
        assert store.combine is not None
        start = dialect.identity(store.combine, store.buffer.dtype)
        lines.append(f"{dialect.variable_type(store.buffer.dtype)} {total} = {start};")
    body = frame.unravel(f"step{scaled}", kind, inner, nest.extents)
    if width > 1:
        body += vector_lines(frame, nest, totals, width)
    else:
        step = ThreadStatements(frame, totals, atomic=grid.atomic)
        step.add_stores(nest)
        body += step.lines
    if inner:
        length = frame.number(math.prod(nest.extents[loop] for loop in inner) // width, kind)
        body = block(f"for ({kind} step = part * lanes + lane; step < {length}; step += parts * lanes)", body)
    lines += block("if (active)" if inner else "if (active && lane == 0)", body)
    if totals:
        for store, total in totals.items():
            index = f"part * {frame.number(store.buffer.size, kind)} + {last.index(store.index)}"
            place = frame.element(grid.partials.get(store.buffer, store.buffer), index, write=True)
            last.lines.append(f"{place} = {total};")
        lines += (_reduce_across if grid.across else _reduce_lanes)(frame, totals, grid.lanes)
        lines += block("if (active && lane == 0)", last.lines)
    return block("", lines)


def grid_lines(frame: KernelFrame, grid: Grid) -> list[str]:
    kind = f"u{integer_type(max(grid.tasks * THREADS, *(nest.size for nest in grid.nests)))}"
    for buffer, length in grid.local.items():
        frame.keep_in_shared_memory(buffer, grid.tile * length)
    reduces = any(nest.reductions for nest in grid.nests)
    lanes, parts = (frame.number(n, "uint32_t") if reduces else "1" for n in (grid.lanes, grid.parts))
    lane, own = ("/ tile", "% tile") if grid.across else ("% lanes", "/ lanes")
    lines = [
        f"const uint32_t lanes = {lanes}, parts = {parts}, tile = {THREADS} / lanes;",
        f"const uint32_t lane = fd_thread {lane};",
        f"const {kind} rows = {frame.number(grid.rows, kind)};",
        f"const {kind} team = ({kind})fd_block * tile + fd_thread {own};",
        f"const {kind} part = parts > 1 ? team / rows : 0, row = team - part * rows;",
        "const bool active = team < parts * rows;",
    ]
    for i, (nest, outer, width) in enumerate(zip(grid.nests, grid.outer, grid.widths, strict=True)):
        lines += ["fd_barrier();"] * (i > 0) + _nest(frame, grid, nest, outer, width, kind)
    return lines


def _recompute(frame: KernelFrame, gemm: ir.Gemm, product: GemmLayout) -> list[str]:
    """Computes an element again, counting zero times anything as zero."""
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
    return ["product = 0;", "#pragma unroll 1", *loop]


def epilogue_lines(
    frame: KernelFrame, gemm: ir.Gemm, product: GemmLayout, *, stored: bool, needed: bool
) -> list[str]:
    """The statements that take one element of a product through bias, activation and the fused nest.

    It is `stored` if a library has written it, and `needed` if a later step reads its buffer. It is written
    only if it is needed, has changed, and is not overwritten by the nest.
    """
    overwritten = gemm.epilogue is not None and any(x.root is gemm.c.root for x in gemm.epilogue.writes())
    write = (
        [f"{frame.element(gemm.c, 'element', write=True)} = product;"] if needed and not overwritten else []
    )
    unchanged = stored and gemm.bias is None
    lines = []
    if gemm.zero_wins:
        lines += block("if (product != product)", _recompute(frame, gemm, product) + write * unchanged)
    kind = f"u{integer_type(gemm.c.size)}"
    if gemm.bias is not None:
        start = ThreadStatements(frame)
        index = f"{start.index(gemm.bias.offset)} + ({kind})element % {frame.number(product.n, kind)}"
        lines += block("", [*start.lines, f"product = product + {frame.element(gemm.bias.buffer, index)};"])
    if gemm.relu:
        lines.append(f"product = {frame.dialect.call(relu, product.result, 'product')};")
    lines += write * (not unchanged)
    if gemm.epilogue is not None:
        extents = gemm.epilogue.extents
        loops = frame.unravel(f"({kind})element", kind, range(len(extents)), extents)
        step = ThreadStatements(frame)
        for load in gemm.epilogue.loads:
            if load.data.root is gemm.c.root:
                step.forward(load, "product")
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

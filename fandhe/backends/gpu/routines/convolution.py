"""Convolution and its gradients, by `native/gpu/convolution.h`."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from fandhe.backends.gpu.dialect import THREADS
from fandhe.backends.gpu.routines.primitives import MOST_ELEMENTS, KernelPrimitive, Operand
from fandhe.backends.gpu.thread_statements import KernelFrame
from fandhe.backends.gpu.tiling import PROCESSORS, TILES, Tile
from fandhe.backends.renderer.dialect import listed
from fandhe.core.spec import Shape, Spec, Value
from fandhe.primitives import layout, reduction
from fandhe.primitives.spatial.convolution import Convolution
from fandhe.primitives.spatial.pooling import native_windows

# With no more rows than this in a group, each element gets a thread.
_FEW_ROWS = 3
# A part of a split sum takes at least this many turns. Adding up the parts costs about so many instructions.
_LEAST_TURNS, _SECOND_LAUNCH = 4, 2500


class _Product(NamedTuple):
    rows: int
    columns: int
    depth: int
    groups: int


def _product(gives: str, x: Shape, w: Shape, y: Shape, groups: int) -> _Product:
    outputs, filters, places = w[0] // groups, math.prod(w[1:]), y[0] * math.prod(y[2:])
    if gives == "x":
        return _Product(w[1], x[0] * math.prod(x[2:]), outputs * math.prod(w[2:]), groups)
    return _Product(outputs, *((places, filters) if gives == "y" else (filters, places)), groups)


def _parts(product: _Product, tile: Tile) -> int:
    """Into how many parts the depth must be cut to fill the GPU."""
    blocks = product.groups * tile.blocks(product.rows, product.columns)
    return max(1, min(2 * PROCESSORS // blocks, tile.turns(product.depth) // _LEAST_TURNS))


def _choose(product: _Product, gives: str, generic: bool) -> tuple[Tile | None, int]:
    """The tile and the number of parts. A `generic` kernel depends on the channels alone."""
    if product.rows <= _FEW_ROWS and gives != "w":
        return None, 1
    if generic:
        tile = TILES[(product.rows <= 32) + (product.rows <= 16)]
        return tile, max(2, _parts(product, tile)) if gives == "w" else 1

    def cost(choice: tuple[Tile, int]) -> float:
        tile, parts = choice
        blocks = parts * product.groups * tile.blocks(product.rows, product.columns)
        return tile.cost(blocks, -(-product.depth // parts)) + _SECOND_LAUNCH * (parts > 1)

    return min(((tile, parts) for tile in TILES for parts in (1, _parts(product, tile))), key=cost)


def _write(
    frame: KernelFrame,
    first: Operand,
    second: Operand,
    out: Operand,
    *,
    gives: str,
    tile: Tile | None,
    groups: int,
    zero_wins: bool,
    **geometry: Shape,
) -> tuple[list[str], int]:
    def numbers(*sizes: int) -> list[str]:
        return [frame.number(size, "uint32_t") for size in sizes]

    frame.include("gpu/tile.h", "gpu/convolution.h")
    shapes = dict(zip("xwy".replace(gives, ""), (first.shape, second.shape), strict=True))
    x, w, y = (shapes.get(role, out.shape[1:]) for role in "xwy")
    product, parts = _product(gives, x, w, y, groups), out.shape[0]
    axes = (
        listed([*numbers(*window[:4]), frame.number(window[4], "int32_t"), *numbers(window[5])])
        for window in native_windows(x[2:], w[2:], y[2:], **geometry)
    )
    fields = [
        *(each.pointer for each in ((first, second) if gives == "x" else (second, first))),
        *numbers(*product, w[1], w[0] // groups, *(math.prod(each[2:]) for each in (x, w, y))),
        listed(axes),
        0,
    ]
    kind = f"fd_convolution<{frame.dialect.storage_type(out.dtype)}, '{gives}', {len(x) - 2}>"
    problem, wins = f"const {kind} problem = {listed(fields)};", frame.number(int(zero_wins), "bool")
    if tile is None:
        call = f"fd_convolve_elements(problem, {out.pointer}, {wins}, fd_block * {THREADS} + fd_thread);"
        return [problem, call], -(-math.prod(out.shape) // THREADS)
    each = frame.number(-(-tile.turns(product.depth) // parts) * tile.depth, "uint32_t")
    shared = frame.shared(out.dtype, tile.shared)
    call = (
        f"fd_convolve_tiles<{tile}>(problem, {out.pointer}, {shared}, {each}, {wins}, fd_block, fd_thread);"
    )
    return [problem, call], parts * groups * tile.blocks(product.rows, product.columns)


convolution_p = KernelPrimitive("convolution", _write)


def convolve(member: Convolution, generic: bool, a: Value, b: Value, *, size: Shape, **params: Any) -> Any:
    out = member.infer(a, b, size=size, **params)
    shapes = dict(zip(member.takes, (a.shape, b.shape), strict=True))
    x, w, y = (shapes.get(role, out.shape) for role in "xwy")
    windows = native_windows(x[2:], w[2:], y[2:], **{k: params[k] for k in ("stride", "padding", "dilation")})
    reaches = (n + count * step + taps * gap + abs(before) for n, taps, count, step, before, gap in windows)
    if max(a.size, b.size, out.size, *reaches) > MOST_ELEMENTS:
        return NotImplemented
    tile, parts = _choose(_product(member.gives, x, w, y, params["groups"]), member.gives, generic)
    results = (Spec((parts, *out.shape), out.dtype),)
    (sums,) = convolution_p(a, b, results=results, gives=member.gives, tile=tile, **params)
    return layout.reshape(
        reduction.total(layout.reshape(sums, (parts, out.size)), (0,)) if parts > 1 else sums, out.shape
    )

"""Attention and its gradient, by `native/gpu/attention.h`. The scores are never stored."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from fandhe.backends.gpu.routines.primitives import MOST_ELEMENTS, KernelPrimitive, Operand, Target
from fandhe.backends.gpu.thread_statements import KernelFrame
from fandhe.backends.gpu.tiling import PROCESSORS
from fandhe.backends.renderer.dialect import listed
from fandhe.core.dtypes import BOOL, FLOAT32
from fandhe.core.spec import Shape, Spec, Value
from fandhe.primitives import layout, reduction
from fandhe.primitives.attention import batch_shape, split_options
from fandhe.primitives.elementwise import chain

# A thread keeps the features of its rows in registers: at most so many bytes, unless it has one row.
_MOST_FEATURES, _REGISTER_BYTES = 512, 128
# The scores of so few queries are smaller than the keys, and products share them among more blocks.
_FEW_QUERIES = 3


def _chunks(features: int) -> int:
    """How many features of a row each thread has."""
    return 2 * -(-features // 32)


def _rows_per_thread(heads: int, rows: int, held_bytes: int, most: int, generic: bool) -> int:
    count = most
    while count > 1 and count * held_bytes > _REGISTER_BYTES:
        count //= 2
    while (
        count > 1
        and not generic
        and (2 * heads * -(-rows // (16 * count)) <= PROCESSORS or rows <= 8 * count)
    ):
        count //= 2
    return count


def _write(
    frame: KernelFrame, *arrays: Operand, gives: str, scale: float, causal: bool, turned: bool
) -> tuple[list[str], int]:
    """`gives` is "out", "dq" or "dkv". The results are `turned` if their rows come before their heads."""
    frame.include("gpu/attention.h")
    dialect, count, taken = frame.dialect, 1 if gives == "dq" else 2, 3 if gives == "out" else 6
    given, options, results = arrays[:taken], arrays[taken:-count], arrays[-count:]
    (q, k, v, *_), batch = given, batch_shape(arrays[:-count])
    mask, dropout = split_options(options)
    columns = 4 if q.dtype == FLOAT32 else 2
    depth, width, rows = _chunks(q.shape[-1]), _chunks(v.shape[-1]), (k if gives == "dkv" else q).shape[-2]
    held = {"out": width, "dq": depth, "dkv": depth + width}[gives] * q.dtype.itemsize
    heads = math.prod(batch)
    each = _rows_per_thread(heads, rows, held, columns, frame.generic)
    tiles = -(-rows // (16 * each))

    position = frame.unravel("number", "uint32_t", range(len(batch)), batch)

    def start(x: Operand) -> str:
        steps = (frame.number(step * (size > 1)) for size, step in zip(x.shape[:-2], x.strides, strict=False))
        return " + ".join(
            [x.pointer, *(f"(int64_t){frame.variables[i]} * {step}" for i, step in enumerate(steps))]
        )

    def view(x: Operand | None) -> str:
        if x is None:
            return "{}"
        steps = (frame.number(x.strides[i] * (x.shape[i] > 1)) for i in (-2, -1))
        return listed([start(x), *steps])

    def result(x: Operand) -> str:
        order = (0, *range(2, len(x.shape) - 1), 1, -1) if turned else range(len(x.shape))
        shape, strides = (tuple(sizes[i] for i in order) for sizes in (x.shape, x.strides))
        return f"fd_view<{kind}>{view(x._replace(shape=shape, strides=strides))}"

    kind, is_boolean = dialect.storage_type(q.dtype), mask is not None and mask.dtype == BOOL
    sizes = (frame.number(n, "int32_t") for n in (q.shape[-2], k.shape[-2], q.shape[-1], v.shape[-1]))
    flags = (causal, is_boolean, mask is not None and not is_boolean, bool(dropout))
    fields = [
        *sizes,
        dialect.literal(q.dtype.type(scale), q.dtype),
        *(str(flag).lower() for flag in flags),
        *map(view, (*given, *[None] * (6 - taken), *((None, mask) if is_boolean else (mask, None)))),
        *([f"*({start(x)})" for x in dropout] or "000"),
    ]
    total, last = frame.number(heads, "uint32_t"), frame.number(tiles - 1, "uint32_t")
    shared = frame.shared(q.dtype, 16 * columns * 36 + 16 * each * (16 * columns + 4))
    function = f"fd_attend_back<{str(gives == 'dkv').lower()}, {each}, {columns}, {depth}, {width}>"
    if gives == "out":
        function = f"fd_attend<{each}, {columns}, {width}>"
    # Under a causal mask, the tiles with the most work start first.
    tile = f"fd_block / {total}" if gives == "dkv" else f"{last} - fd_block / {total}"
    lines = [
        f"const uint32_t number = fd_block % {total};",
        *position,
        f"const fd_head<{kind}> head = {listed(fields)};",
        f"{function}(head, {result(results[0])}, {result(results[-1])}, &{shared}[0], {tile}, fd_thread);",
    ]
    return lines, heads * tiles


attention_p = KernelPrimitive("attention", _write, strided=True)


def _run(args: Sequence[Value], shapes: Sequence[Shape], generic: bool, **params: Any) -> list[Value]:
    """Results have their rows before their heads, which is how the product after them usually wants them."""
    batch = batch_shape(args)
    turned = len(batch) > 1 and not generic
    laid_out = ((batch[0], n, *batch[1:], m) if turned else (*batch, n, m) for n, m in shapes)
    results = tuple(Spec(shape, args[0].dtype) for shape in laid_out)
    outs = attention_p(*args, results=results, turned=turned, **params)
    return [layout.move_axis(out, 1, len(batch)) if turned else out for out in outs]


def _fits(q: Value, k: Value, v: Value, *others: Value) -> bool:
    rows = math.prod(batch_shape((q, k, v, *others))) * max(q.shape[-2], k.shape[-2])
    features = max(q.shape[-1], v.shape[-1])
    return bool(q.shape[-2] > _FEW_QUERIES and features <= _MOST_FEATURES and rows <= MOST_ELEMENTS)


def attend(target: Target, *args: Value, **params: Any) -> Any:
    if not _fits(*args):
        return NotImplemented
    queries, width = args[0].shape[-2], args[2].shape[-1]
    return _run(args, [(queries, width), (queries, 2)], target.generic, gives="out", **params)


def attend_back(target: Target, *args: Value, **params: Any) -> Any:
    if not _fits(*args):
        return NotImplemented
    q, k, v, cotangent, out, softmax, *options = args
    terms = chain(cotangent, out)
    means = layout.reshape(reduction.total(terms, (terms.ndim - 1,)), (*terms.shape[:-1], 1))
    operands = q, k, v, cotangent, softmax, means, *options
    return [
        *_run(operands, [q.shape[-2:]], target.generic, gives="dq", **params),
        *_run(operands, [k.shape[-2:], v.shape[-2:]], target.generic, gives="dkv", **params),
    ]

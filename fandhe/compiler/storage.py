"""Decides which values get a buffer. The rest are recomputed inside the loops that read them."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Literal

from fandhe.compiler.unrolling import Unrolling
from fandhe.core import dtypes
from fandhe.core.spec import Shape
from fandhe.core.tape import Equation, Tape, Var
from fandhe.primitives import contraction, indexing, layout, reduction
from fandhe.primitives.elementwise import Elementwise, convert_p, where

# A value is stored once recomputing it would waste more than this many instructions for each element,
_CHEAP = 6
# or once its expression is this large or this deep. Fusion can still keep it in a register.
_LARGEST = 256
_DEEPEST = 32

_VIEWS = (layout.reshape_p, layout.transpose_p, layout.broadcast_p, indexing.slice_p)
_WRITES = (indexing.update_p, indexing.scatter_p)

# "view" and "formula" can be evaluated at any index. "loops" need a buffer, and "opaque" ones also need
# their operands in buffers.
Kind = Literal["view", "formula", "loops", "opaque"]


def _within_unrolled(window: indexing.Window, shape: Shape, short: range) -> bool:
    return all(
        (isinstance(entry, int) or entry.step == 1) if axis in short else entry == range(size)
        for axis, (entry, size) in enumerate(zip(window, shape, strict=True))
    )


def kind_of(equation: Equation, unrolled: Unrolling) -> Kind:
    primitive, params = equation.primitive, equation.params
    if primitive.multiple:
        return "opaque"
    if primitive in _VIEWS:
        return "view"
    (out,) = equation.outputs
    # Complex and half-precision elements can be moved, but C has no arithmetic for them that we trust.
    computable = not any(x.dtype.kind == "c" or dtypes.is_half(x.dtype) for x in (*equation.inputs, out))
    if primitive in (where, indexing.gather_p, indexing.check_range_p):
        return "formula" if all(x.size for x in equation.inputs) else "opaque"
    if primitive is layout.concat_p:
        return "formula" if params["axis"] in unrolled(out.shape) else "loops"
    if primitive is convert_p:
        return "opaque" if "c" in (out.dtype.kind, equation.inputs[0].dtype.kind) else "formula"
    if primitive in _WRITES and (computable or not params["add"]):
        inline = primitive is indexing.update_p and _within_unrolled(
            params["window"], out.shape, unrolled(out.shape)
        )
        return "formula" if inline else "loops"
    if not computable:
        return "opaque"
    if isinstance(primitive, Elementwise):
        return "formula" if equation.inputs[-1].dtype.kind in primitive.c else "opaque"
    if isinstance(primitive, (reduction.Reduction, reduction.Sum)):
        return "formula" if equation.inputs[0].size <= unrolled.short * out.size else "loops"
    return "loops" if primitive in (reduction.cumsum_p, contraction.matmul_p) else "opaque"


def _demands(tape: Tape, kinds: list[Kind]) -> tuple[dict[Var, float], set[Var]]:
    """How often each element of a value is read, and the values that have to be in a buffer."""
    reads: dict[Var, float] = defaultdict(float)
    whole, strided, overwritten = set(tape.outputs), set[Var](), set[Var]()
    for equation, kind in zip(reversed(tape.equations), reversed(kinds), strict=True):
        primitive, inputs = equation.primitive, equation.inputs
        if kind == "opaque":
            whole.update(inputs)
            continue
        out = equation.outputs[0]
        if primitive is layout.reshape_p and out in whole:
            whole.add(inputs[0])
        elif primitive is contraction.matmul_p:
            strided.update(inputs)
        elif primitive is indexing.gather_p or (kind == "view" and out in strided):
            strided.add(inputs[0])
        elif primitive in _WRITES and kind == "loops":
            overwritten.add(inputs[0])
        if primitive in (indexing.slice_p, indexing.gather_p) and inputs[0] in overwritten:
            # Read later, as a view would be, it would stop the write from happening in place.
            whole.add(out)
        for x in inputs:
            if kind == "view":
                reads[x] += (reads[out] + (out in whole)) * out.size / x.size
            else:
                spreads = isinstance(primitive, Elementwise) or (
                    primitive is indexing.gather_p and x is not inputs[0]
                )
                reads[x] += out.size / x.size if spreads else 1
    views = {
        equation.outputs[0] for equation, kind in zip(tape.equations, kinds, strict=True) if kind == "view"
    }
    return reads, whole | (strided - views)


def choose_stored(tape: Tape, kinds: list[Kind]) -> set[Var]:
    """The results of views and formulas that should be in a buffer."""
    reads, stored = _demands(tape, kinds)
    costs: dict[Var, float] = {}
    depths: dict[Var, int] = {}
    for equation, kind in zip(tape.equations, kinds, strict=True):
        if kind not in ("view", "formula"):
            continue
        (out,), inputs = equation.outputs, dict.fromkeys(equation.inputs)
        # A load from an array as large as the result costs memory traffic; one from a smaller array does not.
        operands = [costs.get(x, float(x.size >= out.size)) for x in inputs]
        if kind == "view":
            cost = operands[0]
        elif "axes" in equation.params:
            cost = math.ceil(equation.inputs[0].size / out.size) * (operands[0] + 1)
        else:
            cost = sum(operands) + getattr(equation.primitive, "cost", 1)
        depth = 1 + max(depths.get(x, 0) for x in inputs)
        wasteful = kind == "formula" and (reads[out] - 1) * cost > _CHEAP
        if out in stored or wasteful or cost > _LARGEST or depth > _DEEPEST:
            stored.add(out)
        else:
            costs[out], depths[out] = cost, depth
    return stored

"""Turns into loops and products the host calls that are quicker than a copy to the host and back."""

from __future__ import annotations

from collections.abc import Callable

from fandhe.compiler import indices, ir
from fandhe.compiler.expressions import load
from fandhe.compiler.indices import Index
from fandhe.compiler.nests import build_nest
from fandhe.core import dtypes
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Shape
from fandhe.primitives import arithmetic
from fandhe.primitives.contraction import matmul_p
from fandhe.primitives.elementwise import multiply
from fandhe.primitives.recurrence import cumprod_p
from fandhe.primitives.scatter_extremum import scatter_extremum_p


def _patched(call: ir.HostCall, shape: Shape, axis: int, store: Callable[[Index], ir.Store]) -> list[ir.Step]:
    """The call's result as a copy of its first operand, with stores that run in order along `axis`."""
    (source, _), (target, _) = call.inputs[0], call.outputs[0]
    if dtypes.is_half(target.dtype):
        return [call]
    target.patched = True
    if 0 in shape:
        return [ir.Copy(target, source)]
    nest = build_nest(shape, range(len(shape), len(shape)), store, patch=True, ordered=range(axis, axis + 1))
    return [ir.Copy(target, source), nest]


def _cumprod(call: ir.HostCall) -> list[ir.Step]:
    ((target, spec),), axis = call.outputs, call.params["axis"]

    def store(index: Index) -> ir.Store:
        before = indices.ravel(index, spec.shape)
        after = indices.shift(before, indices.strides(spec.shape)[axis])
        return ir.Store(target, after, load(target, before), multiply)

    return _patched(call, tuple(size - (i == axis) for i, size in enumerate(spec.shape)), axis, store)


def _scatter_extremum(call: ir.HostCall) -> list[ir.Step]:
    (_, part, places), (target,) = call.reads(), call.writes()
    combine = arithmetic.maximum if call.params["largest"] else arithmetic.minimum

    def store(index: Index) -> ir.Store:
        return ir.Store(target, indices.clamp(load(places, *index), target.size), load(part, *index), combine)

    return _patched(call, (part.size,), 0, store)


def _half_product(call: ir.HostCall) -> list[ir.Step]:
    a, b = (
        ir.Strided(
            buffer,
            indices.fixed(0),
            tuple(
                step * (size > 1) for size, step in zip(spec.shape, indices.strides(spec.shape), strict=True)
            ),
        )
        for buffer, spec in call.inputs
    )
    ((c, spec),) = call.outputs
    return [ir.Gemm(a, b, c, spec.shape, call.inputs[0][1].shape[-1], call.params["zero_wins"])]


_INLINED: dict[Primitive, Callable[[ir.HostCall], list[ir.Step]]] = {
    cumprod_p: _cumprod,
    scatter_extremum_p: _scatter_extremum,
    matmul_p: _half_product,
}


def _inlined(step: ir.Step) -> list[ir.Step]:
    if isinstance(step, ir.HostCall) and step.primitive in _INLINED and step.outputs[0][1].dtype.kind != "c":
        return _INLINED[step.primitive](step)
    return [step]


def inline_calls(program: ir.Program) -> ir.Program:
    for block in program.all_blocks():
        block[:] = [each for step in block for each in _inlined(step)]
    return program

"""Splits each complex value into two real ones, which the other passes then fuse and vectorise.

The parts are joined again only for the tape's outputs, and for primitives with a complex kernel of their
own, such as FFTs and factorisations.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from fandhe.compiler.tape_passes import complex_formulas
from fandhe.compiler.tape_passes.complex_formulas import FORMULAS, Parts
from fandhe.compiler.tape_passes.complex_inverses import INVERSES, LARGEST_POWER
from fandhe.compiler.tape_passes.rewriter import uniform_element
from fandhe.compiler.tape_passes.simplify import Native, Simplifier, simplify
from fandhe.control.call import barrier_p
from fandhe.control.for_loop import for_p
from fandhe.control.scan import scan_p
from fandhe.control.switch import cond_p
from fandhe.control.while_loop import while_p
from fandhe.core import dtypes
from fandhe.core.dtypes import DType
from fandhe.core.primitive import QUIET, Primitive
from fandhe.core.spec import Shape, Spec, Value
from fandhe.core.tape import Equation, Tape, TapeTrace, Var, tapes_in
from fandhe.core.trace import Tracer
from fandhe.primitives import arithmetic, casts, elementwise, indexing, layout, reduction, transcendental
from fandhe.primitives.concatenation import concat_p
from fandhe.primitives.contraction import matmul_p
from fandhe.primitives.cumulative import cumprod_p, cumsum_p
from fandhe.primitives.sort import along, argsort_p
from fandhe.primitives.spatial.convolution import conv_input_p, conv_p, conv_weight_p
from fandhe.primitives.windows import gather_window_p, scatter_window_p

# These act on the real parts and on the imaginary parts separately.
_PARTWISE = {
    *(layout.reshape_p, layout.transpose_p, layout.broadcast_p, concat_p, cumsum_p),
    *(indexing.slice_p, indexing.update_p, indexing.gather_p, indexing.scatter_p),
    *(gather_window_p, scatter_window_p),
    *(elementwise.add, elementwise.negative, elementwise.where, arithmetic.subtract, arithmetic.rint),
}


def _is_complex(x: Value) -> bool:
    return bool(x.dtype.kind == "c")


def has_complex(tape: Tape) -> bool:
    """Whether the tape, or one inside it, computes with complex numbers."""
    return any(
        any(map(_is_complex, equation.inputs + equation.outputs))
        or any(map(has_complex, tapes_in(equation.params)))
        for equation in tape.equations
    )


def _split(x: Value) -> Parts | Value:
    if isinstance(x, Parts) or not _is_complex(x):
        return x
    if isinstance(x, Tracer):
        return Parts(casts.convert(x, dtypes.real_dtype(x.dtype)), arithmetic.imag(x))
    return Parts(x.real, x.imag)


def _join(x: Parts | Value) -> Value:
    return arithmetic.complex_p(*x) if isinstance(x, Parts) else x


def _flatten(values: Iterable[Parts | Value]) -> list[Value]:
    return [part for x in values for part in (x if isinstance(x, Parts) else (x,))]


def _unflatten(values: Iterable[Value], like: Iterable[Var]) -> list[Parts | Value]:
    rest = iter(values)
    return [Parts(next(rest), next(rest)) if _is_complex(var) else next(rest) for var in like]


def _number(x: Value) -> Value | None:
    """The number that fills `x`, if it is such a constant."""
    return None if isinstance(x, Tracer) else uniform_element(x)


def _convert(x: Parts | Value, *, dtype: DType) -> Parts | Value:
    if dtype.kind == "c":
        parts = x if isinstance(x, Parts) else (x, layout.zeros(x))
        return Parts(*(casts.convert(part, dtypes.real_dtype(dtype)) for part in parts))
    return (x.real != 0) | (x.imag != 0) if dtype.kind == "b" else casts.convert(x.real, dtype)


def _sum(z: Parts, *, axes: Shape, dtype: DType) -> Parts:
    return Parts(*(layout.sum_p(part, axes=axes, dtype=dtypes.real_dtype(dtype)) for part in z))


def _product(z: Parts, *, axes: Shape) -> Parts | Value:
    """The last of the running products."""
    shape = z.real.shape
    order, kept = (*axes, *(i for i in range(len(shape)) if i not in axes)), layout.reduced_shape(shape, axes)
    count = math.prod(shape[axis] for axis in axes)
    rows = Parts(*(layout.reshape(layout.transpose(part, order), (count, *kept)) for part in z))
    return Parts(*(indexing.cut(part, 0, count - 1) for part in _split(cumprod_p(_join(rows), axis=0))))


def _bilinear(primitive: Primitive) -> Callable[..., Parts]:
    """Four real products, or two if one operand was converted from real numbers."""

    def rule(x: Parts, y: Parts, **params: Any) -> Parts:
        def times(a: Value, b: Value) -> Value:
            return primitive(a, b, **params)

        if _number(x.imag) == 0:
            return Parts(times(x.real, y.real), times(x.real, y.imag))
        if _number(y.imag) == 0:
            return Parts(times(x.real, y.real), times(x.imag, y.real))
        real = times(x.real, y.real) - times(x.imag, y.imag)
        return Parts(real, times(x.real, y.imag) + times(x.imag, y.real))

    return rule


def _matmul(a: Parts, b: Parts, *, zero_wins: bool) -> Parts:
    """A product with a vector is bound by memory, so it is a loop that reads the matrix once."""
    left, right = a.real.shape, b.real.shape
    if left[-2] > 1 and right[-1] > 1:
        return _bilinear(matmul_p)(a, b, zero_wins=zero_wins)
    rows = Parts(*(layout.reshape(part, (*left, 1)) for part in a))
    columns = Parts(*(layout.reshape(part, (*right[:-2], 1, *right[-2:])) for part in b))
    terms = (complex_formulas.chain if zero_wins else complex_formulas.multiply)(rows, columns)
    return Parts(*(reduction.total(part, (len(left) - 1,)) for part in terms))


def _power(z: Parts, exponent: Parts, *, native: Native) -> Parts | Value:
    real, imag = map(_number, exponent)
    if real is None or imag != 0 or not abs(real) < LARGEST_POWER or real % 1:
        power = transcendental.power
        return power(_join(z), _join(exponent)) if native is True else INVERSES[power](z, exponent)
    return complex_formulas.integer_power(z, int(real))


def _argsort(z: Parts, *, axis: int, descending: bool, count: int) -> Value:
    """NumPy orders by which parts are NaN, then by the real part. Stable sorts take the keys in reverse."""
    real_nan, imag_nan = (casts.convert(part != part, dtypes.INT64) for part in z)
    sort, length = partial(argsort_p, axis=axis, descending=descending), z.real.shape[axis]
    order = sort(z.imag, count=length)
    for key, kept in ((z.real, length), (2 * real_nan + imag_nan, count)):
        order = along(order, sort(along(key, order, axis), count=kept), axis)
    return order


_RULES: dict[Primitive, Callable[..., Parts | Value]] = {
    **FORMULAS,
    **{each: _bilinear(each) for each in (conv_p, conv_input_p, conv_weight_p)},
    casts.convert_p: _convert,
    casts.conj_p: lambda z: Parts(z.real, -z.imag),
    arithmetic.imag: lambda z: z.imag,
    arithmetic.imaginary: lambda x: Parts(layout.zeros(x), x),
    arithmetic.complex_p: Parts,
    layout.sum_p: _sum,
    reduction.prod_p: _product,
    matmul_p: _matmul,
    argsort_p: _argsort,
}


def _control_flow(equation: Equation, args: Sequence[Parts | Value], native: Native) -> list[Parts | Value]:
    """A loop or a branch takes and gives each part as a value of its own."""
    params = dict(equation.params)
    for name in params.keys() & {"body", "cond"}:
        params[name] = _split_signature(params[name], native)
    if "branches" in params:
        params["branches"] = tuple(_split_signature(branch, native) for branch in params["branches"])
    consts, carry = params.get("num_consts", 0), params.get("num_carry", 0)
    counts = {"num_consts": args[:consts], "num_carry": args[consts : consts + carry]}
    params |= {name: len(_flatten(group)) for name, group in counts.items() if name in params}
    return _unflatten(replace(equation, params=params).apply(*_flatten(args)), equation.outputs)


def _apply(equation: Equation, args: Sequence[Parts | Value], native: Native) -> Sequence[Parts | Value]:
    primitive = equation.primitive
    if primitive in (scan_p, for_p, while_p, cond_p, barrier_p):
        return _control_flow(equation, args, native)
    if not any(map(_is_complex, equation.inputs + equation.outputs)):
        return equation.apply(*args)
    if primitive in _PARTWISE:
        sides = ([x[side] if isinstance(x, Parts) else x for x in args] for side in (0, 1))
        return [Parts(*(equation.apply(*operands)[0] for operands in sides))]
    rule = _RULES.get(primitive) or (None if native is True else INVERSES.get(primitive))
    if primitive is transcendental.power:
        rule = partial(_power, native=native)
    if rule is None:
        return equation.apply(*map(_join, args))
    out, shape = rule(*args, **equation.params), equation.outputs[0].shape
    if isinstance(out, Parts):
        return [Parts(*(layout.broadcast(part, shape) for part in out))]
    return [out]


def _replay(tape: Tape, args: Iterable[Parts | Value], native: Native) -> list[Parts | Value]:
    given = tape.constants | dict(zip(tape.inputs, args, strict=True))
    values = {var: _split(value) for var, value in given.items()}
    for equation in tape.equations:
        results = _apply(equation, [values[var] for var in equation.inputs], native)
        values.update(zip(equation.outputs, map(_split, results), strict=True))
    return [values[var] for var in tape.outputs]


def record(function: Callable[[list[Value]], Iterable[Value]], inputs: Iterable[Value]) -> Tape:
    with TapeTrace("jit", capture=False) as trace:
        tape = trace.finish(QUIET.copy().run(function, list(map(trace.new_input, inputs))))[0]
    return tape.pruned(tape.outputs)


def _split_signature(tape: Tape, native: Native) -> Tape:
    """The body of a loop or a branch, with two inputs or outputs in the place of each complex one."""
    tape = simplify(tape, partial(Simplifier, native))
    specs = [
        spec
        for var in tape.inputs
        for spec in ([Spec(var.shape, dtypes.real_dtype(var.dtype))] * 2 if _is_complex(var) else [var])
    ]
    return record(lambda args: _flatten(_replay(tape, _unflatten(args, tape.inputs), native)), specs)


def split_complex(tape: Tape, native: Native = True) -> Tape:
    """A tape with the same inputs and outputs, whose arithmetic is real. It needs simplifying again.

    `native` is as for `Simplifier`.
    """
    tape = simplify(tape, partial(Simplifier, native))
    return record(lambda args: list(map(_join, _replay(tape, args, native))), tape.inputs)

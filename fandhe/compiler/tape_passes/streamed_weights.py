"""Passes for large matrices that meet only a few vectors, so that a product's time goes to reading them."""

from __future__ import annotations

import numpy as np

from fandhe.compiler.tape_passes.equations import emit, invariant_operands, producers, starting_with
from fandhe.core import dtypes
from fandhe.core.spec import Value
from fandhe.core.tape import Equation, Tape, Var, tapes_in
from fandhe.primitives.casts import convert_p
from fandhe.primitives.contraction import matmul_p
from fandhe.primitives.indexing import slice_p
from fandhe.primitives.layout import inverse_permutation, reshape_p, transpose_p

_LARGE = 1 << 16
# Up to this many vectors, the kernels are as fast on a matrix as on its transpose.
_FEW_VECTORS, _FEW_VECTORS_IN_HALF = 8, 32


def _keeps_strides(equation: Equation) -> bool:
    if equation.primitive is reshape_p:
        old, new = (
            [size for size in var.shape if size != 1] for var in (*equation.inputs, *equation.outputs)
        )
        return old == new
    return equation.primitive in (transpose_p, slice_p)


def _most_vectors(tape: Tape) -> dict[Var, float]:
    """The most vectors that each value is multiplied by, or infinity if it has any other use."""
    most: dict[Var, float] = dict.fromkeys(tape.outputs, np.inf)
    for equation in reversed(tape.equations):
        inputs, found = equation.inputs, dict[int, float]()
        if equation.primitive is matmul_p:
            found = {0: inputs[1].shape[-1], 1: inputs[0].shape[-2]}
        elif _keeps_strides(equation) or (
            equation.primitive is convert_p and dtypes.is_half(inputs[0].dtype)
        ):
            found = {0: most.get(equation.outputs[0], 0)}
        elif positions := invariant_operands(equation):
            found = _most_in_loop(equation, positions)
        for i, var in enumerate(inputs):
            most[var] = max(most.get(var, 0), found.get(i, np.inf))
    return most


def _most_in_loop(loop: Equation, positions: range) -> dict[int, float]:
    tapes = [(tape, _most_vectors(tape)) for tape in tapes_in(loop.params)]
    return {i: max(most.get(tape.inputs[i], 0) for tape, most in tapes) for i in positions}


def sink_views(tape: Tape) -> Tape:
    """Moves transposes and slices of such matrices into the loops that read them, where they cost nothing.

    Before a loop, they would be copies.
    """
    made, equations = producers(tape), list(tape.equations)
    for number, loop in enumerate(equations):
        chains: dict[int, list[Equation]] = {}
        for i in invariant_operands(loop):
            var = loop.inputs[i]
            while var.size >= _LARGE and var in made and _keeps_strides(made[var]):
                chains.setdefault(i, []).insert(0, made[var])
                var = made[var].inputs[0]
        for i, most in _most_in_loop(loop, invariant_operands(loop)).items() if chains else ():
            if most > (_FEW_VECTORS_IN_HALF if dtypes.is_half(loop.inputs[i].dtype) else _FEW_VECTORS):
                chains.pop(i, None)
        if chains:
            equations[number] = starting_with(loop, chains)
    if equations == tape.equations:
        return tape
    return Tape(tape.inputs, tape.constants, equations, tape.outputs).pruned(tape.outputs)


def _in_half_precision(x: Value) -> Value | None:
    """The contiguous float32 array `x` in bfloat16 or float16, if that loses nothing."""
    flat = x.reshape(-1)
    # The first elements spare most programs the import of ml_dtypes.
    may_be_brain = not (flat[:_LARGE].view(np.uint32) & 0xFFFF).any()
    for dtype in [dtypes.ml_dtypes().bfloat16, np.float16] if may_be_brain else [np.float16]:
        narrow = np.empty(flat.shape, dtype)
        for start in range(0, flat.size, _LARGE):
            part, own = flat[start : start + _LARGE], narrow[start : start + _LARGE]
            with np.errstate(all="ignore"):
                own[...] = part
            if (own.astype(x.dtype).view(np.uint32) != part.view(np.uint32)).any():
                break
        else:
            return narrow.reshape(x.shape)
    return None


def narrow_constants(tape: Tape) -> Tape:
    """Stores such a matrix in half precision if it is a constant that fits.

    Weights that a function closes over are widened while it is traced, before any tape sees them.
    """
    large = {
        var: x for var, x in tape.constants.items() if var.dtype == dtypes.FLOAT32 and var.size >= _LARGE
    }
    if not large:
        return tape
    most, constants, first = _most_vectors(tape), dict(tape.constants), list[Equation]()
    for var, value in large.items():
        order = tuple(sorted(range(var.ndim), key=lambda axis: -value.strides[axis]))
        stored = value.transpose(order)
        if most.get(var, 0) > _FEW_VECTORS_IN_HALF or not stored.flags.c_contiguous:
            continue
        if (narrow := _in_half_precision(stored)) is not None:
            source = Var(narrow)
            constants[source] = narrow
            del constants[var]
            turned = emit(first, transpose_p, source, axes=inverse_permutation(order))
            first.append(Equation(convert_p, (turned,), (var,), {"dtype": var.dtype}))
    return Tape(tape.inputs, constants, [*first, *tape.equations], tape.outputs)

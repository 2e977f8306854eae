"""In the body of a scan, distributes a matmul over a concatenation, so that part of it can be hoisted.

    concat([x, h]) @ w  ->  x @ w[:n] + h @ w[n:]

It applies to either operand, at any rank, when some piece does not depend on the carry. If none does,
as in a backward pass, splitting saves stacking the concatenation, and the forward pass's product is reused.
"""

from __future__ import annotations

import itertools
import math
from functools import reduce

from fandhe.compiler.tape_passes.equations import emit, producers
from fandhe.compiler.tape_passes.hoist import can_stack, hoistable
from fandhe.core.lowering import ForLoop
from fandhe.core.tape import Equation, Tape, Var
from fandhe.primitives.concatenation import concat_p
from fandhe.primitives.contraction import matmul_p
from fandhe.primitives.elementwise import add, convert_p
from fandhe.primitives.indexing import slice_p
from fandhe.primitives.layout import reshape_p, transpose_p

# Each hoisted product takes a stack of its own. With more pieces than this, neighbours share one.
_MOST_PRODUCTS = 3
# How many views and nested concatenations are looked through.
_DEEPEST = 8


def _operand_axis(equation: Equation, axis: int) -> int | None:
    """The axis of the operand that becomes `axis`, if the equation commutes with a concatenation along it."""
    if equation.primitive is transpose_p:
        return int(equation.params["axes"][axis])
    if equation.primitive is reshape_p:
        old, new = equation.inputs[0].shape, equation.outputs[0].shape
        place = new[axis], math.prod(new[:axis])
        return next((i for i, size in enumerate(old) if (size, math.prod(old[:i])) == place), None)
    return axis if equation.primitive is convert_p else None


class _Splitter:
    def __init__(self, body: Tape, loop: ForLoop) -> None:
        self.made, self.length = producers(body), loop.length
        self.invariant, varying = hoistable(body, loop)
        self.hoistable = self.invariant | varying
        self.equations: list[Equation] = []

    def _runs(self, var: Var, axis: int, depth: int = 0) -> list[tuple[Var, bool]]:
        """Parts whose concatenation along `axis` is `var`, each with whether it can be hoisted."""
        equation = self.made.get(var)
        if equation is None or var in self.invariant or depth == _DEEPEST:
            return [(var, var in self.hoistable)]
        if equation.primitive is concat_p and equation.params["axis"] == axis:
            pieces = [run for piece in equation.inputs for run in self._runs(piece, axis, depth + 1)]
            apart = sum(flag for _, flag in pieces) <= _MOST_PRODUCTS
            runs = []
            for flag, group in itertools.groupby(pieces, key=lambda run: run[1]):
                parts = [part for part, _ in group]
                if len(parts) > 1 and not (flag and apart):
                    parts = [emit(self.equations, concat_p, *parts, axis=axis)]
                runs += [(part, flag) for part in parts]
            return runs
        inner = _operand_axis(equation, axis)
        if inner is None:
            return [(var, var in self.hoistable)]
        runs = []
        for part, flag in self._runs(equation.inputs[0], inner, depth + 1):
            shape = (*var.shape[:axis], part.shape[inner], *var.shape[axis + 1 :])
            params = {"shape": shape} if equation.primitive is reshape_p else equation.params
            runs.append((emit(self.equations, equation.primitive, part, **params), flag))
        return runs

    def split(self, product: Equation) -> Equation:
        """The equation that takes the place of a matmul. What it needs is appended to `equations`."""
        (out,) = product.outputs
        for side, (joined, other) in enumerate([product.inputs, product.inputs[::-1]]):
            if other not in self.hoistable or not can_stack(out, self.length):
                continue
            axis, other_axis = out.ndim - 1 - side, out.ndim - 2 + side
            runs = self._runs(joined, axis)
            if not 0 < sum(flag for _, flag in runs) <= _MOST_PRODUCTS or len(runs) == 1:
                continue
            window, start, terms = list(map(range, other.shape)), 0, []
            for part, _ in runs:
                window[other_axis] = range(start, start + part.shape[axis])
                start += part.shape[axis]
                band = emit(self.equations, slice_p, other, window=tuple(window))
                factors = (band, part) if side else (part, band)
                terms.append(emit(self.equations, matmul_p, *factors, **product.params))
            total = reduce(lambda x, y: emit(self.equations, add, x, y), terms[:-1])
            return Equation(add, (total, terms[-1]), product.outputs, {})
        return product


def split_matmuls(body: Tape, loop: ForLoop) -> Tape:
    splitter = _Splitter(body, loop)
    for equation in body.equations:
        splitter.equations.append(splitter.split(equation) if equation.primitive is matmul_p else equation)
    return Tape(body.inputs, body.constants, splitter.equations, body.outputs).pruned(body.outputs)

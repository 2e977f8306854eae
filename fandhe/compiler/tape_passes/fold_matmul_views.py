"""Moves a slice or a transpose of a matrix product onto its factors, where it costs nothing."""

from __future__ import annotations

from fandhe.compiler.tape_passes.equations import count_uses, emit
from fandhe.core.tape import Equation, Tape, Var
from fandhe.core.trace import Params
from fandhe.primitives.contraction import matmul_p
from fandhe.primitives.indexing import slice_p
from fandhe.primitives.layout import transpose_p


def _factor_views(view: Equation, a: Var, b: Var) -> list[tuple[Var, Params]] | None:
    """Each factor of the new product, with the parameters of its view. None if the view cannot move."""
    rank = a.ndim
    if view.primitive is transpose_p:
        swaps = view.params["axes"] == (*range(rank - 2), rank - 1, rank - 2)
        return [(b, view.params), (a, view.params)] if swaps else None
    if view.outputs[0].ndim < rank:
        return None
    (*batch, rows, columns), depth = view.params["window"], range(a.shape[-1])

    def window(x: Var, *matrix: range) -> Params:
        own = (range(1) if size == 1 else entry for size, entry in zip(x.shape, batch, strict=False))
        return {"window": (*own, *matrix)}

    return [(a, window(a, rows, depth)), (b, window(b, depth, columns))]


def fold_matmul_views(tape: Tape) -> Tape:
    """Only a view that is the product's one reader is moved, so nothing is computed twice."""
    uses = count_uses(tape)
    products: dict[Var, Equation] = {}
    equations: list[Equation] = []
    replaced = set()
    for equation in tape.equations:
        product = products.get(equation.inputs[0]) if equation.primitive in (slice_p, transpose_p) else None
        if product and (views := _factor_views(equation, *product.inputs)):
            factors = tuple(emit(equations, equation.primitive, x, **params) for x, params in views)
            equation = Equation(matmul_p, factors, equation.outputs, product.params)
            replaced.add(product)
        if equation.primitive is matmul_p and uses[equation.outputs[0]] == 1:
            products[equation.outputs[0]] = equation
        equations.append(equation)
    return Tape(tape.inputs, tape.constants, [e for e in equations if e not in replaced], tape.outputs)

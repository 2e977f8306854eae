"""Moves a slice or a transpose of a matrix product onto its factors, where it costs nothing."""

from __future__ import annotations

from fandhe.compiler.tape_passes.equations import count_uses, emit
from fandhe.core.tape import Equation, Tape, Var
from fandhe.core.trace import Params
from fandhe.primitives.contraction import matmul_p
from fandhe.primitives.indexing import slice_p
from fandhe.primitives.layout import transpose_p


def _factor_views(view: Equation, a: Var, b: Var) -> list[tuple[Var, Params]]:
    if view.primitive is transpose_p:
        return [(b, view.params), (a, view.params)]
    (rows, columns), depth = view.params["window"], range(a.shape[1])
    return [(a, {"window": (rows, depth)}), (b, {"window": (depth, columns)})]


def absorb_views(tape: Tape) -> Tape:
    """The tape with each view moved that is its product's one reader, so that nothing is computed twice."""
    uses = count_uses(tape)
    products: dict[Var, Equation] = {}
    equations: list[Equation] = []
    replaced = set()
    for equation in tape.equations:
        is_view = equation.primitive in (slice_p, transpose_p) and equation.outputs[0].ndim == 2
        product = products.get(equation.inputs[0]) if is_view else None
        if product is not None:
            factors = tuple(
                emit(equations, equation.primitive, factor, **params)
                for factor, params in _factor_views(equation, *product.inputs)
            )
            equation = Equation(matmul_p, factors, equation.outputs, product.params)
            replaced.add(product)
        if (
            equation.primitive is matmul_p
            and equation.outputs[0].ndim == 2
            and uses[equation.outputs[0]] == 1
        ):
            products[equation.outputs[0]] = equation
        equations.append(equation)
    return Tape(tape.inputs, tape.constants, [e for e in equations if e not in replaced], tape.outputs)

"""Whole Jacobians and Hessians: one batched pass of forward or reverse mode over a basis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fandhe.core import pytree
from fandhe.core.array import Array
from fandhe.core.errors import DTypeError
from fandhe.core.pytree import Tree
from fandhe.core.spec import Value, describe
from fandhe.primitives import indexing, layout
from fandhe.transforms import boundary
from fandhe.transforms.batching import BatchTrace, with_batch_axis
from fandhe.transforms.boundary import Call, Flat
from fandhe.transforms.forward import TO_FLOAT, ForwardTrace
from fandhe.transforms.reverse import Linearization

Argnums = int | Sequence[int]
# From a function of one pytree, that pytree and has_aux, to the Jacobian and the auxiliary result.
Mode = Callable[[str, Callable[[Any], Any], Tree, bool], tuple[Tree, Tree]]


def _spans(likes: Sequence[Value]) -> list[range]:
    """Where each leaf's elements lie among those of all."""
    ends = np.cumsum([0, *(like.size for like in likes)]).tolist()
    return list(map(range, ends, ends[1:]))


def _over_basis(
    operation: str, linear: Callable[..., Sequence[Value]], likes: Sequence[Value]
) -> list[list[Value]]:
    """For each result of `linear` and each leaf of its argument, the images of that leaf's unit vectors."""
    spans = _spans(likes)
    count = sum(map(len, spans))
    basis = [
        np.eye(count, len(span), -span.start, like.dtype).reshape(count, *like.shape)
        for like, span in zip(likes, spans, strict=True)
    ]
    images, batched = BatchTrace(operation).run(linear, basis, [True] * len(basis))
    images = [with_batch_axis(image, flag, count) for image, flag in zip(images, batched, strict=True)]
    return [[indexing.cut(image, 0, span) for span in spans] for image in images]


def _assemble(out: Flat, arguments: Flat, block: Callable[[int, int], Value]) -> Tree:
    def row(i: int) -> Tree:
        return arguments.structure.unflatten(
            Array(layout.reshape(block(i, j), out.values[i].shape + x.shape))
            for j, x in enumerate(arguments.values)
        )

    return out.structure.unflatten(map(row, range(len(out.values))))


def _check_real(flat: Flat, alternative: str) -> None:
    for i, value in enumerate(flat.values):
        if value.dtype.kind == "c":
            raise DTypeError(
                f"{flat.operation}: the {flat.name}{pytree.path_of(flat.structure, i)} is {describe(value)}, "
                f"and one pass would miss its imaginary part. Split it in two, or use {alternative}."
            )


def _forward(
    operation: str, function: Callable[[Any], Any], argument: Tree, has_aux: bool
) -> tuple[Tree, Tree]:
    arguments = Flat.of(operation, "argument", argument)
    arguments.check_inexact(TO_FLOAT)
    _check_real(arguments, "fd.jvp")
    call, aux = Call(function, arguments, has_aux), []

    def linear(*tangents: Value) -> list[Value]:
        trace = ForwardTrace(operation)
        outs, slopes = trace.run(call, arguments.values, tangents)
        aux.append(boundary.map_arrays(trace.primal, call.aux))
        return list(map(layout.or_zeros, slopes, outs))

    images = _over_basis(operation, linear, arguments.values)
    return _assemble(
        call.out, arguments, lambda i, j: layout.move_axis(images[i][j], 0, images[i][j].ndim - 1)
    ), aux[0]


def _rows(run: Linearization) -> tuple[Tree, Tree]:
    run.out.check_inexact("Return it as an auxiliary result, with has_aux=True.")
    _check_real(run.out, "fd.vjp")

    def linear(*cotangents: Value) -> list[Value]:
        return list(map(layout.or_zeros, run.backward(cotangents, last=True), run.arguments.values))

    images = _over_basis(run.out.operation, linear, run.out.values)
    return _assemble(run.out, run.arguments, lambda i, j: images[j][i]), run.take_results()[1]


def _reverse(
    operation: str, function: Callable[[Any], Any], argument: Tree, has_aux: bool
) -> tuple[Tree, Tree]:
    return _rows(Linearization(function, Flat.of(operation, "argument", argument), has_aux))


def _second(
    operation: str, function: Callable[[Any], Any], argument: Tree, has_aux: bool
) -> tuple[Tree, Tree]:
    return _forward(operation, lambda x: _reverse(operation, function, x, has_aux), argument, True)


def _transform(
    operation: str, mode: Mode, fun: Callable[..., Any], argnums: Argnums, has_aux: bool
) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        matrix, aux = mode(operation, *boundary.partial_at(operation, fun, argnums, args, kwargs), has_aux)
        return (matrix, aux) if has_aux else matrix

    return boundary.wraps(operation, fun, boundary.outermost(operation, run))


def jacfwd(fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that returns the Jacobian of `fun` by forward mode: best for few inputs.

    It has the structure of the result, with that of the argument inside. Each block has the axes of a
    result and then those of an argument.

    >>> jacfwd(lambda x: x[0] * x)(np.array([2.0, 3.0]))
    array([[4., 0.],
           [3., 2.]])
    """
    return _transform("jacfwd", _forward, fun, argnums, has_aux)


def jacrev(fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """`jacfwd` by reverse mode: best for few outputs."""
    return _transform("jacrev", _reverse, fun, argnums, has_aux)


def jacobian(fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that returns the Jacobian of `fun`, laid out as by `jacfwd`."""
    return _transform("jacobian", _reverse, fun, argnums, has_aux)


def hessian(fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that returns the Hessian of `fun`, by forward mode over reverse mode.

    >>> hessian(lambda x: x[0] ** 2 * x[1])(np.array([2.0, 3.0]))
    array([[6., 4.],
           [4., 0.]])
    """
    return _transform("hessian", _second, fun, argnums, has_aux)

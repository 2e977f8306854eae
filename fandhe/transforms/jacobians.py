"""`jacfwd`, `jacrev`, `jacobian` and `hessian`: forward or reverse mode, batched over unit vectors."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fandhe.control.curvature.marks import run_forward
from fandhe.control.scan import scan_values
from fandhe.core import pytree
from fandhe.core.array import Array
from fandhe.core.errors import DTypeError, UnsupportedError
from fandhe.core.pytree import Tree
from fandhe.core.spec import Value, describe
from fandhe.interpreters.batch import BatchTrace, with_batch_axis
from fandhe.interpreters.flags import Values
from fandhe.interpreters.jvp import ForwardTrace, recording
from fandhe.primitives import concatenation, indexing, layout
from fandhe.primitives.elementwise import conj, convert
from fandhe.transforms import boundary, forward
from fandhe.transforms.boundary import Call, Flat, P
from fandhe.transforms.options import Argnums, as_count, partial_at
from fandhe.transforms.reverse import Linearization
from fandhe.transforms.wrappers import transform

Function = Callable[[Any], Any]


class _Options(NamedTuple):
    operation: str
    has_aux: bool
    holomorphic: bool
    allow_int: bool
    chunk_size: int | None


def _leaf_ranges(likes: Values) -> list[range]:
    """The range of each leaf's elements in the concatenation of all the leaves."""
    ends = np.cumsum([0, *(like.size for like in likes)]).tolist()
    return list(map(range, ends, ends[1:]))


def _size(flat: Flat) -> int:
    return sum(value.size for value in flat.values)


def _apply_to_basis(options: _Options, linear: Callable[..., Values], flat: Flat) -> list[list[Value]]:
    """Applies `linear` to every unit vector. Entry `[i][j]` stacks result `i` for those of leaf `j`."""
    likes, count = flat.values, _size(flat)
    spans, chunk = _leaf_ranges(likes), max(min(options.chunk_size or count, count), 1)

    def images_of(rows: Value) -> list[Value]:
        size, column = rows.shape[0], layout.reshape(rows, (*rows.shape, 1))
        basis = [
            layout.reshape(convert(column == np.arange(span.start, span.stop), x.dtype), (size, *x.shape))
            for x, span in zip(likes, spans, strict=True)
        ]
        if size == 1:
            images, batched = linear(*(indexing.cut(x, 0, 0) for x in basis)), None
        else:
            images, batched = BatchTrace(options.operation).run(linear, basis, [True] * len(basis))
        return [with_batch_axis(image, bool(batched and batched[i]), size) for i, image in enumerate(images)]

    first = count % chunk or min(chunk, count)
    parts, rest = [images_of(np.arange(first))], np.arange(first, count).reshape(-1, chunk)
    if len(rest) > 1 and recording():
        # The indices are carried. As `xs`, they would let the compiler batch all the chunks again.
        _, *stacks = scan_values(
            lambda _, rows, __: [rows[0] + chunk, *images_of(rows[0])], (), [rest[0]], (), len(rest)
        )
        parts.append([layout.reshape(stack, (rest.size, *stack.shape[2:])) for stack in stacks])
    else:
        parts += map(images_of, rest)
    images = [concatenation.concat(each, 0) for each in zip(*parts, strict=True)] if len(rest) else parts[0]
    return [[indexing.cut(image, 0, span) for span in spans] for image in images]


def _assemble(out: Flat, arguments: Flat, block: Callable[[int, int], Value]) -> Tree:
    def row(i: int) -> Tree:
        return arguments.structure.unflatten(
            Array(layout.reshape(block(i, j), out.values[i].shape + x.shape))
            for j, x in enumerate(arguments.values)
        )

    return out.structure.unflatten(map(row, range(len(out.values))))


def _is_real(flat: Flat) -> bool:
    return all(value.dtype.kind != "c" for value in flat.values)


def _check_basis(options: _Options, flat: Flat, alternative: str) -> None:
    """Raises if `flat` is complex without `holomorphic`, as real unit vectors would not be a basis."""
    if options.holomorphic:
        return flat.check_complex()
    for i, value in enumerate(flat.values):
        if value.dtype.kind == "c":
            raise DTypeError(
                f"{flat.operation}: the {flat.name}{pytree.path_of(flat.structure, i)} is {describe(value)}, "
                f"and one pass would miss its imaginary part. Split it in two, use {alternative}, or pass "
                "holomorphic=True."
            )


def _jacfwd(
    options: _Options, function: Function, argument: Tree, as_input: bool = False
) -> tuple[Tree, Tree]:
    """With `as_input`, a real block has the dtype of its argument, as it would in reverse mode."""
    arguments = Flat.of(options.operation, "argument", argument)
    arguments.check_inexact(forward.TO_FLOAT)
    _check_basis(options, arguments, "fd.jvp")
    call = Call(function, arguments, options.has_aux)
    aux: list[Tree] = []

    def linear(*tangents: Value) -> list[Value]:
        trace = ForwardTrace(options.operation)
        outs, slopes = run_forward(trace, call, arguments.values, tangents)
        if not aux:
            aux.append(boundary.map_arrays(trace.primal, call.aux))
        return list(map(layout.or_zeros, slopes, outs))

    def block(i: int, j: int) -> Value:
        image = layout.move_axis(images[i][j], 0, images[i][j].ndim - 1)
        return convert(image, arguments.values[j].dtype) if as_input and image.dtype.kind != "c" else image

    images = _apply_to_basis(options, linear, arguments)
    if options.holomorphic:
        call.out.check_complex()
    return _assemble(call.out, arguments, block), aux[0]


def _linearized(options: _Options, function: Function, argument: Tree) -> Linearization:
    arguments = Flat.of(options.operation, "argument", argument)
    run = Linearization(function, arguments, options.has_aux, options.allow_int)
    run.out.check_inexact("Return it as an auxiliary result, with has_aux=True.")
    return run


def _jacobian_rows(options: _Options, run: Linearization) -> tuple[Tree, Tree]:
    _check_basis(options, run.out, "fd.vjp")
    if options.holomorphic:
        run.arguments.check_complex()

    def linear(*cotangents: Value) -> list[Value]:
        gradients = run.backward(cotangents, last=options.chunk_size is None)
        rows = map(layout.or_zeros, gradients, run.arguments.values)
        return list(map(conj, rows) if options.holomorphic else rows)

    images = _apply_to_basis(options, linear, run.out)
    return _assemble(run.out, run.arguments, lambda i, j: images[j][i]), run.take_results()[1]


def _jacrev(options: _Options, function: Function, argument: Tree) -> tuple[Tree, Tree]:
    return _jacobian_rows(options, _linearized(options, function, argument))


def _cheaper_mode(options: _Options, function: Function, argument: Tree) -> tuple[Tree, Tree]:
    run = _linearized(options, function, argument)
    can_push = not options.allow_int and (options.holomorphic or _is_real(run.arguments))
    can_pull = options.holomorphic or _is_real(run.out)
    if not can_push or (can_pull and _size(run.out) <= _size(run.arguments)):
        return _jacobian_rows(options, run)
    del run
    # A custom_vjp may have no forward mode.
    with contextlib.suppress(*[UnsupportedError] * can_pull):
        return _jacfwd(options, function, argument, as_input=True)
    return _jacrev(options, function, argument)


def _hessian(options: _Options, function: Function, argument: Tree) -> tuple[Tree, Tree]:
    return _jacfwd(options._replace(has_aux=True), lambda x: _jacrev(options, function, x), argument)


def _transform(
    mode: Callable[..., tuple[Tree, Tree]], options: _Options, fun: Callable[..., Any], argnums: Argnums
) -> Callable[..., Any]:
    operation = options.operation
    if options.chunk_size is not None:
        options = options._replace(chunk_size=as_count(operation, "chunk_size", options.chunk_size, 1))

    def run(*args: Any, **kwargs: Any) -> Any:
        matrix, aux = mode(options, *partial_at(operation, fun, argnums, args, kwargs))
        return (matrix, aux) if options.has_aux else matrix

    return boundary.outermost(operation, run)


@transform
def jacfwd(
    fun: Callable[P, Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    *,
    chunk_size: int | None = None,
) -> Callable[P, Any]:
    """A function that returns the Jacobian of `fun` by forward mode: best for few inputs.

    It has the structure of the result, with that of the argument inside. Each block has the axes of a
    result and then those of an argument. `chunk_size` bounds memory by taking that many columns at a time.

    >>> jacfwd(lambda x: x[0] * x)(np.array([2.0, 3.0]))
    array([[4., 0.],
           [3., 2.]])
    """
    return _transform(_jacfwd, _Options("jacfwd", has_aux, holomorphic, False, chunk_size), fun, argnums)


@transform
def jacrev(
    fun: Callable[P, Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
    *,
    chunk_size: int | None = None,
) -> Callable[P, Any]:
    """`jacfwd` by reverse mode: best for few outputs. `chunk_size` counts rows.

    >>> jacrev(lambda x: x[0] * x[1])(np.array([2.0, 3.0]))
    array([3., 2.])
    """
    return _transform(_jacrev, _Options("jacrev", has_aux, holomorphic, allow_int, chunk_size), fun, argnums)


@transform
def jacobian(
    fun: Callable[P, Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
    *,
    chunk_size: int | None = None,
) -> Callable[P, Any]:
    """`jacfwd` if `fun` has more outputs than inputs, which takes one more call to find, or else `jacrev`.

    >>> jacobian(lambda t: t * np.array([1.0, 2.0]))(np.array(3.0))
    array([1., 2.])
    """
    options = _Options("jacobian", has_aux, holomorphic, allow_int, chunk_size)
    return _transform(_cheaper_mode, options, fun, argnums)


@transform
def hessian(
    fun: Callable[P, Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    *,
    chunk_size: int | None = None,
) -> Callable[P, Any]:
    """A function that returns the Hessian of `fun`, by forward mode over reverse mode.

    `chunk_size` bounds memory by taking that many columns at a time.

    >>> hessian(lambda x: x[0] ** 2 * x[1])(np.array([2.0, 3.0]))
    array([[6., 4.],
           [4., 0.]])
    """
    return _transform(_hessian, _Options("hessian", has_aux, holomorphic, False, chunk_size), fun, argnums)

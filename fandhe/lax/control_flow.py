"""Loops and branches. Unlike fandhe's own, they let a carry or a result be 32 bits wide here and 64 there."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from typing import Any

from fandhe.core import pytree
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError, TreeError
from fandhe.core.pytree import Tree
from fandhe.core.spec import describe
from fandhe.interpreters.flags import Values
from fandhe.numpy.operands import normalize_axis
from fandhe.primitives import concatenation, indexing, layout
from fandhe.primitives.casts import convert
from fandhe.transforms import boundary
from fandhe.transforms.boundary import Flat
from fandhe.transforms.control import branches as _branches
from fandhe.transforms.control import loops
from fandhe.transforms.control.branches import Widening
from fandhe.transforms.implicit import custom_linear_solve, custom_root
from fandhe.transforms.options import as_count
from fandhe.transforms.stop_gradient import stop_gradient
from fandhe.transforms.vmap import vmap

__all__ = [
    "associative_scan", "cond", "custom_linear_solve", "custom_root", "fori_loop", "map", "scan",
    "stop_gradient", "switch", "while_loop",
]  # fmt: skip

_NO_OPERAND: Any = object()


def _widening(operation: str, function: Callable[..., Any]) -> Widening:
    boundary.check_callable(operation, function)
    return Widening(function)


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Tree,
    xs: Tree = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    *,
    progress: bool | str = False,
) -> tuple[Any, Any]:
    """`fd.scan`. A carry that has 32 bits on one side of the body and 64 on the other gets 64."""
    return loops.scan(_widening("scan", f), init, xs, length, reverse, unroll, progress=progress)


def fori_loop(
    lower: Any, upper: Any, body_fun: Callable[[Any, Any], Any], init_val: Tree, **options: Any
) -> Any:
    """`fd.fori_loop`, with its options, such as `unroll`. The carry widens as in `scan`."""
    return loops.fori_loop(lower, upper, _widening("fori_loop", body_fun), init_val, **options)


def while_loop(
    cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Tree, **options: Any
) -> Any:
    """`fd.while_loop`, with its options. The carry widens as in `scan`."""
    return loops.while_loop(cond_fun, _widening("while_loop", body_fun), init_val, **options)


def _operands(operation: str, operands: tuple[Tree, ...], operand: Tree) -> tuple[Tree, ...]:
    if operand is not _NO_OPERAND and operands:
        raise ArgumentError(f"{operation}: give the operands by position or as operand=, not both.")
    return operands if operand is _NO_OPERAND else (operand,)


def cond(
    pred: Any,
    true_fun: Callable[..., Any],
    false_fun: Callable[..., Any],
    *operands: Tree,
    operand: Tree = _NO_OPERAND,
) -> Any:
    """`fd.cond`. A single operand may be given as `operand`. Results widen as a carry does in `scan`."""
    return _branches.cond(pred, _widening("cond", true_fun), false_fun, *_operands("cond", operands, operand))


def switch(
    index: Any, branches: Sequence[Callable[..., Any]], *operands: Tree, operand: Tree = _NO_OPERAND
) -> Any:
    """`fd.switch`. It takes `operand` and widens as `cond` does."""
    if isinstance(branches, Sequence):
        branches = [_widening("switch", branch) for branch in branches]
    return _branches.switch(index, branches, *_operands("switch", operands, operand))


def _common_length(operation: str, values: Values, axis: int) -> int:
    lengths = {x.shape[normalize_axis(operation, axis, x.ndim)] for x in values}
    if len(lengths) != 1:
        found = list(builtins.map(describe, values))
        raise ShapeError(f"{operation}: needs arrays of one size along axis {axis}, not {found}.")
    length: int = lengths.pop()
    return length


def map(f: Callable[[Any], Any], xs: Tree, *, batch_size: int | None = None) -> Any:
    """The stacked results of `f` on each row of `xs`, in a loop that stays a loop when compiled.

    With `batch_size`, each step takes that many rows by `vmap`, and 0 means all of them.

    >>> import fandhe.numpy as xp
    >>> map(lambda x: x * x, xp.arange(5), batch_size=2)
    Array([ 0,  1,  4,  9, 16], dtype=int64)
    """
    boundary.check_callable("map", f)

    def each(function: Callable[[Any], Any], rows: Tree) -> Tree:
        return scan(lambda _, x: (None, function(x)), None, rows)[1]

    def run(xs: Tree) -> Tree:
        rows = Flat.of("map", "xs", xs)
        length = _common_length("map", rows.values, 0)
        if batch_size is None:
            return each(f, xs)
        size = as_count("map", "batch_size", batch_size)
        if not 0 < size < length:
            return vmap(f)(xs)
        done = length - length % size
        blocks = (indexing.cut(x, 0, range(done)) for x in rows.values)
        stacked = each(
            vmap(f), rows.rebuild(layout.reshape(x, (done // size, size, *x.shape[1:])) for x in blocks)
        )
        out = Flat.of("map", "result", stacked)
        ys = [layout.reshape(y, (done, *y.shape[2:])) for y in out.values]
        if done < length:
            rest = vmap(f)(rows.rebuild(indexing.cut(x, 0, range(done, length)) for x in rows.values))
            pairs = zip(ys, Flat.of("map", "result", rest).values, strict=True)
            ys = [concatenation.concat(pair, 0) for pair in pairs]
        return out.rebuild(ys)

    return boundary.outermost("map", run)(xs)


def _prefixes(join: Callable[[Values, Values], Values], xs: Values, axis: int) -> Values:
    """Merges neighbours, and recurses on the pairs (Blelloch, 1990): linear work in log(n) steps."""
    count = xs[0].shape[axis]
    if count < 2:
        return xs
    odd, even = range(1, count, 2), range(2, count, 2)

    def at(values: Values, places: range) -> Values:
        return [indexing.cut(x, axis, places) for x in values]

    pairs = _prefixes(join, join(at(xs, range(0, count - 1, 2)), at(xs, odd)), axis)
    rest = join(at(pairs, range(len(even))), at(xs, even)) if even else at(xs, even)
    rows = zip(xs, pairs, rest, strict=True)
    return [indexing.paste(indexing.paste(x, axis, odd, a), axis, even, b) for x, a, b in rows]


def associative_scan(fn: Callable[[Any, Any], Any], elems: Tree, reverse: bool = False, axis: int = 0) -> Any:
    """The running results of the associative `fn` along `axis` of a pytree: `a, fn(a, b), fn(fn(a, b), c)`...

    `fn` gets many elements at once along `axis`, and must treat each by itself.

    >>> import fandhe.numpy as xp
    >>> associative_scan(xp.add, xp.arange(4), reverse=True)
    Array([6, 6, 5, 3], dtype=int64)
    """
    name = "associative_scan"
    boundary.check_callable(name, fn)

    def run(elems: Tree) -> Tree:
        given = Flat.of(name, "elements", elems)
        order = range(_common_length(name, given.values, axis))[:: -1 if reverse else 1]
        along = normalize_axis(name, axis, given.values[0].ndim)

        def join(left: Values, right: Values) -> Values:
            result = fn(given.rebuild(left), given.rebuild(right))
            # As in JAX, a list may stand for a tuple.
            values = Flat.of(name, "result", result).values
            if len(values) != len(right):
                raise TreeError(f"{name}: the function must return {pytree.show(given.structure)}.")
            pytree.check_alike(
                name, "function's result", values, "arguments", right, given.structure, dtypes=False
            )
            for value, x in zip(values, right, strict=True):
                if value.dtype != x.dtype and not Widening.joins(value.dtype, x.dtype):
                    raise DTypeError(f"{name}: the function turns {describe(x)} into {describe(value)}.")
            return [convert(value, x.dtype) for value, x in zip(values, right, strict=True)]

        found = _prefixes(join, [indexing.cut(x, along, order) for x in given.values], along)
        return given.rebuild(indexing.cut(x, along, order) for x in found)

    return boundary.outermost(name, run)(elems)

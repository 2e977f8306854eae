"""`vmap`: batching on pytrees, along any axes."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from fandhe.core import pytree
from fandhe.core.errors import ArgumentError, AxisError, DTypeError, ShapeError
from fandhe.core.spec import Value, describe
from fandhe.interpreters.batch import BatchTrace, NamedAxis, with_batch_axis
from fandhe.numpy.operands import normalize_axis
from fandhe.primitives import layout
from fandhe.transforms import boundary, options
from fandhe.transforms.boundary import Call, Flat, P, R
from fandhe.transforms.wrappers import transform


def _check_mappable(leaf: Any, axis: Any, structure: pytree.Structure, i: int) -> Any:
    """Returns a leaf of the arguments as an `Array`, or raises if it does not have the axis."""
    fix = "Give an argument that all examples share in_axes=None, and pass it by position."
    if not boundary.is_array(leaf):
        name = boundary.argument_name(structure, i)
        raise DTypeError(f"vmap: {name} is a {type(leaf).__name__}, which cannot be mapped. {fix}")
    handle = boundary.as_handle("vmap", "argument", leaf)
    if isinstance(axis, int) and not -handle.ndim <= axis < handle.ndim:
        name = boundary.argument_name(structure, i)
        raise AxisError(f"vmap: {name} is {describe(handle)}, with no axis {axis} to map. {fix}")
    return handle


def _batch_size(values: dict[str, Value], axis_size: int | None) -> int:
    sizes = {name: value.shape[0] for name, value in values.items()}
    if axis_size is not None:
        sizes["axis_size"] = options.as_count("vmap", "axis_size", axis_size)
    if not sizes:
        raise ArgumentError("vmap: no argument is mapped. Give one an axis in in_axes, or pass axis_size=.")
    if len(set(sizes.values())) > 1:
        raise ShapeError(
            f"vmap: the mapped axes differ in size: {', '.join(f'{k} has {v}' for k, v in sizes.items())}. "
            "Give an argument that all examples share in_axes=None."
        )
    size: int = sizes.popitem()[1]
    return size


def _move_batch_axis(out: Flat, i: int, value: Value, batched: bool, axis: int | None, size: int) -> Value:
    if axis is not None:
        value = with_batch_axis(value, batched, size)
        return layout.move_axis(value, 0, normalize_axis("vmap out_axes", axis, value.ndim))
    if batched:
        raise ArgumentError(
            f"vmap: out_axes is None for the result{pytree.path_of(out.structure, i)}, "
            f"{describe(out.values[i])}, but it depends on a mapped argument. Give it an axis."
        )
    return value


@transform
def vmap(
    fun: Callable[P, R],
    in_axes: Any = 0,
    out_axes: Any = 0,
    axis_name: Hashable = None,
    axis_size: int | None = None,
) -> Callable[P, R]:
    """A function that applies `fun` to each example along an axis, with whole-array operations.

    `in_axes` and `out_axes` give the axis for each argument and result: an integer, None for one that is
    not mapped, or a pytree of those. Keyword arguments are mapped along their first axis. With an
    `axis_name`, `fun` can reduce over the examples, as with `lax.psum`.

    >>> import numpy as np
    >>> vmap(lambda row, v: row @ v, in_axes=(0, None))(np.eye(2), np.array([3.0, 4.0]))
    array([3., 4.])
    """
    axes_tree = tuple(in_axes) if isinstance(in_axes, list) else in_axes

    def run(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = pytree.flatten((args, kwargs))
        axes = pytree.broadcast_prefix("vmap", "in_axes", axes_tree, args)
        axes += [0] * (len(leaves) - len(axes))
        places = [i for i, axis in enumerate(axes) if axis is not None]
        handles = [_check_mappable(leaves[i], axes[i], structure, i) for i in places]
        mapped = Flat.of("vmap", "argument", handles)
        values = [
            layout.move_axis(value, normalize_axis("vmap in_axes", axes[i], value.ndim), 0)
            for i, value in zip(places, mapped.values, strict=True)
        ]
        sizes = {value.shape[0] for value in values}
        if len(sizes) == 1 and axis_size is None:
            size = sizes.pop()
        else:
            names = [boundary.argument_name(structure, i) for i in places]
            size = _batch_size(dict(zip(names, values, strict=True)), axis_size)

        def apply(examples: list[Any]) -> Any:
            for i, example in zip(places, examples, strict=True):
                leaves[i] = example
            own_args, own_kwargs = structure.unflatten(leaves)
            return fun(*own_args, **own_kwargs)

        for i, order in mapped.orders.items():
            gone = axes[places[i]] % len(order)
            mapped.orders[i] = tuple(axis - (axis > gone) for axis in order if axis != gone)
        call, trace = Call(apply, mapped), BatchTrace("vmap")
        if axis_name is not None:
            trace.axis = NamedAxis(axis_name, size, trace.wrap(layout.iota((size,), 0), True))
        outs, batched = trace.run(call, values, [True] * len(values))
        targets = pytree.broadcast_prefix("vmap", "out_axes", out_axes, call.out.rebuild(outs))
        results = enumerate(zip(outs, batched, targets, strict=True))
        return call.out.rebuild(_move_batch_axis(call.out, i, *result, size) for i, result in results)

    return boundary.outermost("vmap", run)

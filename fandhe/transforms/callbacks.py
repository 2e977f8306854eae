"""`pure_callback`: a call of Python code that cannot be traced."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NoReturn

import numpy as np

from fandhe.core import dtypes, pytree
from fandhe.core.array import Array, WeakScalar
from fandhe.core.errors import ArgumentError, DTypeError, UnsupportedError
from fandhe.core.primitive import Flags, Primitive
from fandhe.core.pytree import Tree
from fandhe.core.spec import Spec, Value
from fandhe.core.trace import concrete
from fandhe.numpy.operands import as_shape, cast
from fandhe.primitives import indexing, layout
from fandhe.transforms import boundary, derived
from fandhe.transforms.batching import with_batch_axis
from fandhe.transforms.boundary import Flat
from fandhe.transforms.control.carry import holds_weak
from fandhe.transforms.control.scan_primitive import scan_values
from fandhe.transforms.surgery import Values

_METHODS = ("sequential", "sequential_unrolled", "expand_dims", "broadcast_all")


class _Host:
    """A callback as a function of flat values."""

    def __init__(
        self, callback: Callable[..., Any], given: pytree.Structure, wanted: pytree.Structure
    ) -> None:
        self.callback, self.given, self.wanted = callback, given, wanted

    def __repr__(self) -> str:
        return str(getattr(self.callback, "__name__", "callback"))

    def __call__(self, values: Values, specs: Sequence[Spec]) -> list[Value]:
        # Copies both ways: the callback may keep or change its arrays, and compiled code reuses its own.
        given: Tree = self.given.unflatten(np.array(value) for value in values)
        args, kwargs = given
        name, other = f"result of {self}", "result_shape_dtypes"
        leaves = pytree.leaves_like("pure_callback", name, self.callback(*args, **kwargs), other, self.wanted)
        found, outs = Flat("pure_callback", name, leaves, self.wanted), []
        for value, kind, spec in zip(found.values, found.kinds, specs, strict=True):
            if kind is WeakScalar and holds_weak(spec.dtype, value.dtype):
                value = cast("pure_callback", WeakScalar(value), spec.dtype)
            outs.append(np.array(concrete(value, "pure_callback")))
        pytree.check_alike("pure_callback", name, outs, other, specs, self.wanted)
        return outs


class Callback(Primitive):
    multiple = True

    def evaluate(self, *args: Value, host: _Host, results: tuple[Spec, ...], **params: Any) -> list[Value]:
        return host(args, results)

    def infer(self, *args: Spec, results: tuple[Spec, ...], **params: Any) -> list[Spec]:
        return list(results)

    def jvp(self, *args: Any, host: _Host, results: tuple[Spec, ...], **params: Any) -> list[None]:
        if any(dtypes.is_inexact(spec.dtype) for spec in results):
            self.vjp(host=host)
        return [None] * len(results)

    def saves(self, needs: Flags) -> Flags:
        return (False,) * (1 + len(needs))

    def vjp(self, *args: Any, host: _Host, **params: Any) -> NoReturn:
        raise UnsupportedError(
            f"pure_callback: {host} has no derivative. Wrap the call in fd.custom_jvp or fd.custom_vjp, or "
            "pass its arguments through fd.stop_gradient."
        )

    def batch(
        self, batched: Flags, *args: Value, host: _Host, results: tuple[Spec, ...], method: str | None
    ) -> tuple[list[Value], Flags]:
        size, flags = layout.batch_size(batched, args), (True,) * len(results)
        if method is None:
            raise UnsupportedError(
                f'pure_callback: to be batched, {host} needs a vmap_method: "sequential" calls it for each '
                'example, and "expand_dims" or "broadcast_all" calls it once, with a leading batch axis.'
            )

        def step(_: Values, state: Values, rows: Values) -> list[Value]:
            return list(self(*derived.merged(batched, rows, args), host=host, results=results, method=method))

        xs = list(compress(args, batched))
        if method == "sequential" or (method == "sequential_unrolled" and not size):
            return scan_values(step, (), (), xs, size), flags
        if method == "sequential_unrolled":
            calls = [step((), (), [indexing.cut(x, 0, i) for x in xs]) for i in range(size)]
            return [layout.stack(column, 0) for column in zip(*calls, strict=True)], flags
        rows = size if method == "broadcast_all" else 1
        whole = [with_batch_axis(x, flag, rows) for x, flag in zip(args, batched, strict=True)]
        stacked = tuple(Spec((size, *spec.shape), spec.dtype) for spec in results)
        return self(*whole, host=host, results=stacked, method=method), flags


callback_p = Callback("pure_callback")


def _declared(leaf: Any) -> Spec:
    if not (hasattr(leaf, "shape") and hasattr(leaf, "dtype")):
        raise DTypeError(
            "pure_callback: result_shape_dtypes must hold arrays or fd.ShapeDtypeStruct(shape, dtype), not "
            f"{type(leaf).__name__}."
        )
    like = boundary.adopt("pure_callback", leaf)
    return Spec(as_shape("pure_callback", like.shape), dtypes.as_dtype("pure_callback", like.dtype))


def pure_callback(
    callback: Callable[..., Any],
    result_shape_dtypes: Tree,
    *args: Any,
    vmap_method: str | None = None,
    **kwargs: Any,
) -> Tree:
    """`callback(*args, **kwargs)`, called on NumPy arrays, even from compiled code.

    Its result must match `result_shape_dtypes`, a pytree of arrays or `ShapeDtypeStruct`. It must be pure:
    a call may be repeated or left out. Under `vmap` it needs a `vmap_method`: "sequential" or
    "sequential_unrolled" for a loop, and "expand_dims" or "broadcast_all" for one call in which an
    unbatched argument has a leading axis of size 1, or of the batch's size.

    >>> x = np.array([3.0, 1.0, 2.0])
    >>> pure_callback(np.sort, x, x)
    array([1., 2., 3.])
    """
    boundary.check_callable("pure_callback", callback)
    if vmap_method is not None and vmap_method not in _METHODS:
        raise ArgumentError(f"pure_callback: vmap_method must be one of {_METHODS}, not {vmap_method!r}.")
    declared, structure = pytree.flatten(result_shape_dtypes)
    results = tuple(map(_declared, declared))

    def run(given: Tree) -> Tree:
        flat = Flat.of("pure_callback", "argument", given)
        host = _Host(callback, flat.structure, structure)
        return structure.unflatten(
            map(Array, callback_p(*flat.values, host=host, results=results, method=vmap_method))
        )

    return boundary.outermost("pure_callback", run)((args, kwargs))

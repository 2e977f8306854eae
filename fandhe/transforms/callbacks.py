"""`pure_callback`: a call of Python code that cannot be traced."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fandhe.control.callback import callback_p
from fandhe.core import dtypes, pytree
from fandhe.core.array import Array, WeakScalar
from fandhe.core.errors import ArgumentError, DTypeError
from fandhe.core.pytree import Structure, Tree
from fandhe.core.settings import overriding, settings
from fandhe.core.spec import Spec, Value
from fandhe.core.trace import concrete
from fandhe.interpreters.flags import Values
from fandhe.numpy.operands import as_shape, cast
from fandhe.transforms import boundary
from fandhe.transforms.boundary import Flat

_METHODS = ("sequential", "sequential_unrolled", "expand_dims", "broadcast_all")


class _FlatCallback:
    """A callback as a function of flat values."""

    def __init__(self, callback: Callable[..., Any], given: Structure, wanted: Structure) -> None:
        self.callback, self.given, self.wanted = callback, given, wanted
        # It runs later, when the default float may no longer be that of the code around it.
        self.single = settings.single

    def __repr__(self) -> str:
        return str(getattr(self.callback, "__name__", "callback"))

    def __call__(self, values: Values, specs: Sequence[Spec]) -> list[Value]:
        if settings.single != self.single:
            with overriding("single", self.single):
                return self(values, specs)
        # Copies both ways: the callback may keep or change its arrays, and compiled code reuses its own.
        given: Tree = self.given.unflatten(np.array(value) for value in values)
        args, kwargs = given
        name, other = f"result of {self}", "result_shape_dtypes"
        leaves = pytree.leaves_like("pure_callback", name, self.callback(*args, **kwargs), other, self.wanted)
        found, outs = Flat("pure_callback", name, leaves, self.wanted), []
        for value, kind, spec in zip(found.values, found.kinds, specs, strict=True):
            if kind is WeakScalar and dtypes.holds_weak(spec.dtype, value.dtype):
                value = cast("pure_callback", WeakScalar(value), spec.dtype)
            outs.append(np.array(concrete(value, "pure_callback")))
        pytree.check_alike("pure_callback", name, outs, other, specs, self.wanted)
        return outs


def _result_spec(leaf: Any) -> Spec:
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
    results = tuple(map(_result_spec, declared))

    def run(given: Tree) -> Tree:
        flat = Flat.of("pure_callback", "argument", given)
        host = _FlatCallback(callback, flat.structure, structure)
        outs = callback_p(*flat.values, host=host, results=results, method=vmap_method)
        return structure.unflatten(map(Array, outs))

    return boundary.outermost("pure_callback", run)((args, kwargs))

"""The device that a transform's call runs on: that of its arguments, or of the tape that it is part of."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fandhe.backends.devices import move
from fandhe.core import admission, pytree
from fandhe.core.array import Array, fresh
from fandhe.core.devices import CPU, GPUS, common_device, recorder, running_on
from fandhe.core.pytree import Tree
from fandhe.core.spec import Value
from fandhe.core.trace import Tracer


def device_for(operation: str, arguments: Sequence[Value]) -> str:
    """Raises if the arguments may not all go there."""
    device = common_device(arguments)
    if device == CPU and (enclosing := recorder()) is not None:
        return enclosing.location
    if device != CPU:
        admission.check_together(operation, device, arguments)
        admission.check_dtypes(operation, device, arguments)
    return device


def _brought(operation: str, tree: Tree, device: str, *, scalars: bool) -> Tree:
    def bring(leaf: Any) -> Any:
        stays = not isinstance(leaf, Array) or isinstance(leaf._value, Tracer) or not (scalars or leaf.shape)
        return leaf if stays else fresh(leaf, move(operation, leaf._value, device))

    return pytree.map_leaves(bring, tree)


def together(operation: str, arguments: Tree) -> Tree:
    """A tree of `Array`s, with all but single numbers copied to the GPU that any is on."""
    values = admission.values_in(arguments)
    if common_device(values) == CPU:
        return arguments
    return _brought(operation, arguments, device_for(operation, values), scalars=False)


def run_beside(operation: str, arguments: Tree, compute: Callable[[], Tree]) -> Tree:
    """The results of a transform, with those that came out constant, like a sum's gradient, on its GPU."""
    values = admission.values_in(arguments)
    with running_on(device_for(operation, values)):
        results = compute()
    device = common_device([*values, *admission.values_in(results)])
    admission.check_dtypes(operation, device, admission.values_in(results))
    return results if device == CPU else _brought(operation, results, device, scalars=True)


def copied_in(tree: Tree) -> Tree:
    """`tree` with NumPy arrays in place of those that a GPU would refuse as left behind."""

    def as_batch(leaf: Any) -> Any:
        return np.asarray(leaf) if isinstance(leaf, Array) and admission.is_left_behind(leaf._value) else leaf

    return pytree.map_leaves(as_batch, tree) if GPUS else tree

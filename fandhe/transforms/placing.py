"""The device that a transform's call runs on."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from fandhe.backends.mixing import is_cpu_data
from fandhe.core import pytree
from fandhe.core.array import Array, fresh
from fandhe.core.devices import OPENED, Residence, Resident
from fandhe.core.errors import DeviceError
from fandhe.core.pytree import Tree
from fandhe.core.spec import describe
from fandhe.core.trace import Tracer, open_traces

# These take whole models. An array left on the CPU is most likely a parameter, to be copied at every call.
_STRICT = ("jit", "grad", "value_and_grad")


def common_gpu(operation: str, leaves: Iterable[Any]) -> Residence | None:
    """The GPU of the outermost transform's arguments, if any is on one."""
    if not OPENED or open_traces():
        return None
    arrays = [leaf for leaf in leaves if isinstance(leaf, Array)]
    gpu = next((x._value.trace for x in arrays if type(x._value) is Resident), None)
    if gpu is None:
        return None
    for x in arrays:
        if (
            x._value.trace is not gpu
            if type(x._value) is Resident
            else operation in _STRICT and is_cpu_data(x)
        ):
            raise DeviceError(
                f"{operation}: one argument is on {gpu.name}, and a {describe(x)} is on {x.device}. "
                f'Move it with fd.device_put(x, "{gpu.name}"). A batch may be passed as a NumPy array.'
            )
    return gpu


def copied_in(tree: Tree) -> Tree:
    """`tree` with NumPy arrays in place of those that `common_gpu` would refuse."""
    return pytree.map_leaves(lambda x: np.asarray(x) if is_cpu_data(x) else x, tree) if OPENED else tree


def settled(operation: str, tree: Tree, gpu: Residence) -> Tree:
    """The results, with those that came out constant, such as the gradient of a sum, on the GPU too."""

    def settle(leaf: Any) -> Any:
        is_constant = isinstance(leaf, Array) and not isinstance(leaf._value, Tracer)
        return fresh(leaf, gpu.put(operation, leaf._value)) if is_constant else leaf

    return pytree.map_leaves(settle, tree)

"""The device that a transform's call runs on."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from fandhe.core import dtypes, pytree
from fandhe.core.array import Array, fresh
from fandhe.core.devices import OPENED, Residence, Resident
from fandhe.core.errors import DeviceError
from fandhe.core.ownership import compact
from fandhe.core.pytree import Tree
from fandhe.core.spec import describe
from fandhe.core.trace import Tracer, open_traces


def common_gpu(operation: str, leaves: Iterable[Any]) -> Residence | None:
    """The GPU of the outermost transform's arguments, if any. Floating-point `Array`s must all be on it.

    One that was left on the CPU is most likely a parameter, which would be copied in at every call.
    """
    if not OPENED or open_traces():
        return None
    values = [leaf._value for leaf in leaves if isinstance(leaf, Array)]
    found = next((value.trace for value in values if type(value) is Resident), None)
    for value in values if found else ():
        if type(value) is Resident:
            place = None if value.trace is found else value.trace.name
        else:
            is_data = type(value) is np.ndarray and dtypes.is_inexact(value.dtype) and compact(value).size > 1
            place = "cpu" if is_data else None
        if found and place:
            raise DeviceError(
                f"{operation}: one argument is on {found.name}, and a {describe(value)} is on {place}. "
                f'Move it with fd.device_put(x, "{found.name}"). A batch may be passed as a NumPy array.'
            )
    return found


def settled(operation: str, tree: Tree, gpu: Residence) -> Tree:
    """The results, with those that came out constant, such as the gradient of a sum, on the GPU too."""

    def settle(leaf: Any) -> Any:
        if not isinstance(leaf, Array) or isinstance(leaf._value, Tracer):
            return leaf
        return (
            fresh(leaf, gpu.put(operation, leaf._value))
            if leaf.shape or leaf.dtype != dtypes.FLOAT64
            else leaf
        )

    return pytree.map_leaves(settle, tree)

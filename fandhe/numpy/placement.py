"""Which device arrays are on."""

from __future__ import annotations

from typing import Any

from fandhe.backends.devices import full_name, gpu, is_traced_for, move
from fandhe.core import foreign, pytree
from fandhe.core.array import Array, ArrayLike, WeakScalar, new_array
from fandhe.core.devices import CPU, OPENED, Resident, device_of
from fandhe.core.ownership import snapshot
from fandhe.core.pytree import Tree
from fandhe.core.spec import Value


def check_device(operation: str, device: object) -> None:
    """Raises unless `device` is None, or one that works here."""
    if device is not None and (name := full_name(operation, device)) != CPU and not is_traced_for(name):
        gpu(operation, name)


def placed(operation: str, x: Array, device: object) -> Array:
    """`x` if `device` is None or its own, and otherwise a copy there."""
    if device is None:
        return x
    value = move(operation, x._value, device)
    return x if value is x._value else new_array(value)


def device_put(tree: Tree, device: str) -> Tree:
    """A pytree like `tree`, with a copy of each array on `device`. Other leaves, numbers included, pass.

    `device` is `"cpu"`, `"cuda"`, `"cuda:1"` and so on, or `"metal"`.

    >>> import numpy as np
    >>> device_put({"w": np.ones(2), "name": "layer"}, "cpu")["w"].device
    'cpu'
    """
    check_device("device_put", full_name("device_put", device))

    def put(leaf: Any) -> Any:
        if not isinstance(leaf, Array) and not foreign.is_foreign(leaf):
            return leaf
        value = leaf._value if isinstance(leaf, Array) else foreign.borrow("device_put", leaf)
        return (WeakScalar if type(leaf) is WeakScalar else Array)(
            snapshot(move("device_put", value, device))
        )

    return pytree.map_leaves(put, tree)


def block_until_ready(x: Array, /) -> Array:
    """`x`, once its device has done all the work that was queued."""
    residence = OPENED.get(device_of(x._value))
    if residence is not None:
        residence.wait()
    return x


def beside(x: ArrayLike, device: object) -> object:
    """`device`, or by default the GPU that `x` is on."""
    return x.device if device is None and isinstance(x, Array) and x.device != CPU else device


def found_in(x: ArrayLike, result: Value) -> Array:
    """Positions or counts that NumPy worked out from the elements of `x`, on its device."""
    return placed("indexing", Array(result), beside(x, None))


def dlpack_device(name: str) -> tuple[int, int]:
    kind, _, index = name.partition(":")
    kinds = {CPU: foreign.DLPACK_CPU, "cuda": foreign.DLPACK_CUDA, "metal": foreign.DLPACK_METAL}
    return kinds[kind], int(index or 0)


def export(x: Resident, stream: Any, max_version: Any, dl_device: Any, copy: bool | None) -> Any:
    """`__dlpack__` on a GPU."""
    own = dlpack_device(x.trace.location)
    wanted = own if dl_device is None else tuple(dl_device)
    if wanted == dlpack_device(CPU) and copy is not False:
        return foreign.producer(x.trace.fetch(x)).__dlpack__(stream=stream, max_version=max_version)
    if wanted != own or own[0] != foreign.DLPACK_CUDA:
        raise BufferError(
            f"__dlpack__: an array on {x.trace.location} cannot go to DLPack's device {wanted} like this. "
            'Move it with x.to_device("cpu").'
        )
    from fandhe.backends.cuda import dlpack

    return dlpack.export(x, stream=stream, max_version=max_version, share=copy is False)


def from_cuda(x: Any, copy: bool | None) -> Array | None:
    """A copy of another library's array, if that is on an NVIDIA GPU."""
    try:
        kind, index = x.__dlpack_device__()
    except (AttributeError, ValueError):
        return None  # It has no such method, or a device that DLPack lacks. The CPU's path says which.
    if kind != foreign.DLPACK_CUDA:
        return None
    if copy is False:
        raise BufferError("from_dlpack: an array on a GPU is always copied, but copy=False. Pass copy=None.")
    from fandhe.backends.cuda import dlpack

    return new_array(dlpack.take(gpu("from_dlpack", f"cuda:{index}"), x))

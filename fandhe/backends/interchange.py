"""DLPack for arrays on a GPU."""

from __future__ import annotations

from typing import Any

from fandhe.core import foreign
from fandhe.core.array import Array, new_array
from fandhe.core.devices import CPU, open_gpu


def dlpack_device(name: str) -> tuple[int, int]:
    kind, _, index = name.partition(":")
    kinds = {CPU: foreign.DLPACK_CPU, "cuda": foreign.DLPACK_CUDA, "metal": foreign.DLPACK_METAL}
    return kinds[kind], int(index or 0)


def export(x: Array, stream: Any, max_version: Any, dl_device: Any, copy: bool | None) -> Any:
    """`__dlpack__` on a GPU."""
    own = dlpack_device(x.device)
    wanted = own if dl_device is None else tuple(dl_device)
    if wanted == dlpack_device(CPU) and copy is not False:
        producer = foreign.producer(x._value.trace.fetch(x._value))
        return foreign.as_copy(producer.__dlpack__(stream=stream, max_version=max_version))
    if wanted != own or own[0] != foreign.DLPACK_CUDA:
        raise BufferError(
            f"__dlpack__: an array on {x.device} cannot go to DLPack's device {wanted} like this. "
            'Move it with x.to_device("cpu").'
        )
    from fandhe.backends.cuda import dlpack

    return dlpack.export(x, stream=stream, max_version=max_version, copy=copy)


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

    return new_array(dlpack.take(open_gpu("from_dlpack", f"cuda:{index}"), x))

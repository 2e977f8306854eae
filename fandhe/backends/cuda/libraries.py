"""Finds and loads NVIDIA's libraries, and turns their return codes into errors."""

from __future__ import annotations

import functools
import importlib.util
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fandhe.backends.headers import header
from fandhe.core.errors import DeviceError

_MAJOR = 13
DRIVER, NVRTC, CUBLAS = "libcuda.so.1", f"libnvrtc.so.{_MAJOR}", f"libcublas.so.{_MAJOR}"
_EXTRA = "Install it with pip install 'fandhe[cuda]'."


def locate(name: str) -> str:
    """The path of a library in NVIDIA's wheels, or else its name, for the system to look for."""
    wheels = importlib.util.find_spec("nvidia")
    folders = (wheels and wheels.submodule_search_locations) or ()
    paths = (Path(folder, f"cu{_MAJOR}", "lib", name) for folder in folders)
    return next((str(path) for path in paths if path.is_file()), name)


@functools.cache
def ffi() -> Any:
    import cffi

    declared = cffi.FFI()
    for name in ("driver.h", "compiler.h", "blas.h"):
        declared.cdef(header("cuda", name))
    return declared


def _load(name: str, advice: str) -> Any:
    try:
        return ffi().dlopen(locate(name), os.RTLD_NOW | os.RTLD_NODELETE)
    except OSError:
        raise DeviceError(f"{name} cannot be loaded. {advice}") from None


class Library:
    """Its attributes are the library's functions, which raise if they fail. `raw` is the library itself."""

    def __init__(self, raw: Any, explain: Callable[[int], Any], out_of_memory: int) -> None:
        self.raw, self._explain, self._out_of_memory = raw, explain, out_of_memory

    def check(self, name: str, code: int) -> None:
        if code:
            text = self._explain(code)
            reason = ffi().string(text).decode() if text else "unknown error"
            kind = MemoryError if code == self._out_of_memory else DeviceError
            raise kind(f"{name} failed with code {code}: {reason}.")

    def __getattr__(self, name: str) -> Callable[..., None]:
        function = getattr(self.raw, name)

        def checked(*args: Any) -> None:
            if code := function(*args):
                self.check(name, code)

        setattr(self, name, checked)
        return checked

    def get(self, name: str, kind: str, *args: Any) -> Any:
        """What a function returns through its first parameter, which points to a `kind`."""
        result = ffi().new(f"{kind} *")
        getattr(self, name)(result, *args)
        return result[0]


@functools.cache
def driver() -> Library:
    raw = _load(DRIVER, "It is part of NVIDIA's driver, which needs Linux and an NVIDIA GPU.")

    def explain(code: int) -> Any:
        text = ffi().new("const char **")
        return None if raw.cuGetErrorString(code, text) else text[0]

    library = Library(raw, explain, raw.CUDA_ERROR_OUT_OF_MEMORY)
    library.cuInit(0)
    version = library.get("cuDriverGetVersion", "int") // 1000
    if version < _MAJOR:
        raise DeviceError(f"NVIDIA's driver supports CUDA {version}, and {_MAJOR} is needed. Update it.")
    return library


@functools.cache
def nvrtc() -> Library:
    raw = _load(NVRTC, _EXTRA)
    return Library(raw, raw.nvrtcGetErrorString, raw.NVRTC_ERROR_OUT_OF_MEMORY)


@functools.cache
def cublas() -> Library:
    raw = _load(CUBLAS, _EXTRA)
    return Library(raw, raw.cublasGetStatusString, raw.CUBLAS_STATUS_ALLOC_FAILED)


def usable_devices() -> int:
    """Raises if a library is missing."""
    found: int = driver().get("cuDeviceGetCount", "int")
    nvrtc()
    cublas()
    return found

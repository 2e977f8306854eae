"""Finds and loads NVIDIA's libraries, and turns their return codes into errors."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from fandhe.backends.headers import header
from fandhe.core.errors import DeviceError

DRIVER, NVRTC, CUBLAS = "libcuda.so.1", "libnvrtc.so.13", "libcublas.so.13"
# The versions of CUDA that work, newest first, and the oldest compute capability that each is used for.
OLDEST_GPU = {13: 75, 12: 60}
_EXTRAS = {13: "cuda", 12: "cuda12"}
# The number in the names of these is one less than CUDA's.
_LAGGING = ("cufft", "cusolver")
# What a library opens by name. Some wheels, such as NVRTC 13.0, do not tell the loader where to look.
_COMPANIONS = {
    "nvrtc": ("libnvrtc-builtins.so.{cuda}.*",),
    "cublas": ("libcublasLt.so.{cuda}",),
    "cufft": ("libnvJitLink.so.{cuda}",),
    "cusolver": ("libnvJitLink.so.{cuda}", "libcublasLt.so.{cuda}", "libcublas.so.{cuda}"),
}
# The driver's errors after which, by cuda.h, the process must be started again.
_STICKY = frozenset({226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911})
_FORKED = 'A forked process cannot use CUDA if its parent did. Use the "spawn" start method.'


class _Process:
    is_forked = False


def _in_wheels(pattern: str) -> Iterator[Path]:
    """CUDA 13's wheels share the folder `cu13`, and each of CUDA 12's has its own."""
    wheels = importlib.util.find_spec("nvidia")
    for folder in (wheels and wheels.submodule_search_locations) or ():
        yield from sorted(Path(folder).glob(f"*/lib/{pattern}"))


def locate(name: str) -> str:
    """The path of a library in NVIDIA's wheels, or else its name, for the system to look for."""
    return str(next(_in_wheels(name), name))


@functools.cache
def ffi() -> Any:
    import cffi

    declared = cffi.FFI()
    for name in ("driver.h", "compiler.h", "blas.h", "fft.h", "solver.h"):
        declared.cdef(header("cuda", name))
    return declared


def _open(path: str) -> Any:
    return ffi().dlopen(path, os.RTLD_NOW | os.RTLD_NODELETE)


def _versions() -> list[int]:
    """The versions of CUDA that suit the driver and a GPU. With no driver, NVRTC can still compile."""
    try:
        newest, best = driver().get("cuDriverGetVersion", "int") // 1000, max(capabilities(), default=0)
    except DeviceError:
        return list(OLDEST_GPU)
    return [cuda for cuda, oldest in OLDEST_GPU.items() if cuda <= newest and oldest <= best] or [12]


def load(stem: str) -> Any:
    """The newest library, such as "nvrtc" or "cufft", that the driver and the GPU support."""
    versions, reasons = _versions(), []
    for cuda in versions:
        name = f"lib{stem}.so.{cuda - (stem in _LAGGING)}"
        path = locate(name)
        for pattern in _COMPANIONS.get(stem, ()) if path != name else ():
            for companion in Path(path).parents[2].glob(f"*/lib/{pattern.format(cuda=cuda)}"):
                with contextlib.suppress(OSError):  # The library itself will say what it lacks.
                    _open(str(companion))
        try:
            return _open(path)
        except OSError as error:
            reasons.append(f"\n  CUDA {cuda}: {_reason(error)}")
    extra = _EXTRAS[versions[0]]
    raise DeviceError(
        f"lib{stem} cannot be loaded. Install it with pip install 'fandhe[{extra}]'.{''.join(reasons)}"
    )


def _reason(error: OSError) -> str:
    """The loader's own words, without what cffi adds about another way that it tried."""
    return str(error).partition(".  Additionally")[0]


class Library:
    """Its attributes are the library's functions, which raise if they fail. `raw` is the library itself."""

    def __init__(
        self,
        raw: Any,
        explain: Callable[[int], Any],
        out_of_memory: int,
        advice: dict[int, str] | None = None,
    ) -> None:
        self.raw, self._explain, self._out_of_memory, self._advice = raw, explain, out_of_memory, advice or {}

    def check(self, name: str, code: int) -> None:
        if code:
            text = self._explain(code)
            reason = ffi().string(text).decode() if text else "unknown error"
            kind = MemoryError if code == self._out_of_memory else DeviceError
            raise kind(f"{name} failed with code {code}: {reason}. {self._advice.get(code, '')}".rstrip())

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


def refuse_if_forked() -> None:
    if _Process.is_forked:
        raise DeviceError(_FORKED)


@functools.cache
def driver() -> Library:
    try:
        raw = _open(locate(DRIVER))
    except OSError as error:
        raise DeviceError(
            f"{DRIVER} cannot be loaded. It is part of NVIDIA's driver, which needs Linux and an NVIDIA "
            f"GPU.\n  {_reason(error)}"
        ) from None

    def explain(code: int) -> Any:
        text = ffi().new("const char **")
        return None if raw.cuGetErrorString(code, text) else text[0]

    advice = dict.fromkeys(_STICKY, "Earlier work may be the cause. Start the process again to use the GPU.")
    advice[raw.CUDA_ERROR_NOT_INITIALIZED] = _FORKED
    library = Library(raw, explain, raw.CUDA_ERROR_OUT_OF_MEMORY, advice)
    library.cuInit(0)
    os.register_at_fork(after_in_child=functools.partial(setattr, _Process, "is_forked", True))
    version, oldest = library.get("cuDriverGetVersion", "int") // 1000, min(OLDEST_GPU)
    if version < oldest:
        raise DeviceError(f"NVIDIA's driver supports CUDA {version}, and {oldest} is needed. Update it.")
    return library


@functools.cache
def nvrtc() -> Library:
    raw = load("nvrtc")
    return Library(raw, raw.nvrtcGetErrorString, raw.NVRTC_ERROR_OUT_OF_MEMORY)


@functools.cache
def cublas() -> Library:
    raw = load("cublas")
    return Library(raw, raw.cublasGetStatusString, raw.CUBLAS_STATUS_ALLOC_FAILED)


def _named_codes(kind: str) -> Callable[[int], Any]:
    """For a library that has no text for its errors."""
    return lambda code: ffi().new("char[]", ffi().string(ffi().cast(kind, code)).encode())


@functools.cache
def cufft() -> Library:
    raw = load("cufft")
    return Library(raw, _named_codes("cufftResult"), raw.CUFFT_ALLOC_FAILED)


@functools.cache
def cusolver() -> Library:
    raw = load("cusolver")
    return Library(raw, _named_codes("cusolverStatus_t"), raw.CUSOLVER_STATUS_ALLOC_FAILED)


def capabilities() -> list[int]:
    """The compute capability of each GPU, as in 90 for 9.0."""
    refuse_if_forked()
    cu, found = driver(), []
    for index in range(cu.get("cuDeviceGetCount", "int")):
        device = cu.get("cuDeviceGet", "CUdevice", index)
        major, minor = (
            cu.get("cuDeviceGetAttribute", "int", attribute, device)
            for attribute in (
                cu.raw.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                cu.raw.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        found.append(10 * major + minor)
    return found


def usable_devices() -> int:
    """Raises if a library is missing."""
    found = len(capabilities())
    nvrtc()
    cublas()
    return found

"""Puts the stand-ins in place of NVIDIA's driver, cuBLAS, cuFFT and cuSOLVER. NVRTC is the real one.

Each source is compiled by NVRTC for sm_80 and sm_90, and by the C++ compiler for the emulator.
"""

import contextlib
import ctypes
import functools
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fandhe.backends.cuda import compiler, libraries
from tests.gpu import emulator

HERE = Path(__file__).parent
ARCHITECTURES = ("sm_80", "sm_90")


def headers():
    """The folder of NVIDIA's headers, from its wheels."""
    folder = Path(libraries.locate(libraries.NVRTC)).parent.parent / "include"
    assert (folder / "cuda.h").is_file(), "NVIDIA's wheels are missing: pip install -e '.[test-gpu]'"
    return folder


@functools.cache
def _path():
    return str(
        emulator.build((HERE / "driver.cpp").read_text(), "-O1", f"-I{HERE}", f"-I{headers()}", "-ldl")
    )


@functools.cache
def controls():
    library = ctypes.CDLL(_path())
    library.standin_count.restype = ctypes.c_longlong
    library.standin_register.argtypes = [
        ctypes.c_char_p,
        ctypes.c_size_t,
        ctypes.c_char_p,
        *[ctypes.c_int] * 2,
    ]
    library.standin_leave_room.argtypes = [ctypes.c_size_t]
    library.standin_set.argtypes = [ctypes.c_char_p, ctypes.c_longlong]
    library.standin_set.restype = ctypes.c_longlong
    return library


def _lend_lapack():
    """Gives the stand-in for cuSOLVER the addresses of SciPy's routines."""
    from scipy.linalg import cython_blas, cython_lapack

    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    opener = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    open_capsule = opener(("PyCapsule_GetPointer", ctypes.pythonapi))
    for name, capsule in (cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__).items():
        controls().standin_lend(name.encode(), ctypes.c_void_p(open_capsule(capsule, name_of(capsule))))


def count(kind):
    """How many "launches", "replays", "modules" and so on there have been, or how many bytes "uploaded"."""
    return controls().standin_count(kind.encode())


@contextlib.contextmanager
def setting(name, value):
    """Changes one of the `settings` of driver.cpp for a block."""
    before = controls().standin_set(name.encode(), value)
    try:
        yield
    finally:
        controls().standin_set(name.encode(), before)


def _emulated(source):
    described = "".join(f"DESCRIBE({name})\n" for name in re.findall(r"__global__ void \S+ (\w+)\(", source))
    source = emulator.spoiling(source, "__shared__")
    return emulator.build_kernels(f'#include "language.h"\n{source}\n{described}', f"-I{HERE}")


def _hollow(source):
    """Empty kernels of the same names. The one that copies stays, as the driver sees reports through it."""
    names = re.findall(r"__global__ void \S+ (\w+)\(", source)
    empty = (f'extern "C" __global__ void __launch_bounds__(256) {name}(char *) {{}}' for name in names)
    return source if names == ["stage"] else "\n".join(empty)


def _cubin(real, emulate, source, architecture):
    with ThreadPoolExecutor(1) as pool:
        library = pool.submit(_emulated, source if emulate else _hollow(source))
        image = {each: real(source, each) for each in {*ARCHITECTURES * emulate, architecture}}[architecture]
    kind, _, capability = architecture.partition("_")
    controls().standin_register(image, len(image), bytes(library.result()), int(capability), kind != "sm")
    return image


@contextlib.contextmanager
def installed(emulate=True):
    """Without `emulate`, kernels are compiled only by NVRTC, and have no effect."""
    locate, path = libraries.locate, _path()
    if emulate:
        _lend_lapack()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(libraries, "locate", lambda name: locate(name) if "nvrtc" in name else path)
        patch.setattr(compiler, "cubin", functools.partial(_cubin, compiler.cubin, emulate))
        # A real GPU that was found earlier must not be used, nor the stand-in later.
        for name in ("driver", "cublas", "cufft", "cusolver"):
            getattr(libraries, name).cache_clear()
        yield
        for name in ("driver", "cublas", "cufft", "cusolver"):
            getattr(libraries, name).cache_clear()

"""Hands the native library the C loops of ufuncs, through which it calls LAPACK, and routines of SciPy's."""

import ctypes
import functools
import importlib
import threading

from fandhe.backends.cpu.library import load
from fandhe.core import dispatch
from fandhe.core.errors import UnsupportedError
from fandhe.core.lowering import NativeCall
from fandhe.primitives.linalg import structured

# In the order of FD_LOOP_* in abi.h.
_GUFUNCS = (
    *("eigh_lo", "eigh_up", "eigvalsh_lo", "eigvalsh_up", "eig", "eigvals"),
    *("svd_s", "svd", "qr_r_raw", "qr_reduced", "slogdet"),
)
_LOCK = threading.Lock()
# In the order of abi.h.
_FROM_SCIPY = ("dgees", "zgees", "dgetrf", "zgetrf", "dgeqp3", "zgeqp3", "dstevd", "dstevx")


def prepare(call: NativeCall) -> None:
    """Must come before a call is first made."""
    if call.function == "linalg":
        _install()
    if call.loop is not None:
        ffi, lib = load()
        address, data = dispatch.loop_address(*call.loop)
        with _LOCK:
            lib.fd_set_ufunc_loop(
                call.numbers["key"], ffi.cast("fd_lapack_loop", address), ffi.cast("void *", data)
            )
    if call.function == "structured" and call.numbers["routine"] >= structured.FIRST_FROM_SCIPY:
        _install_from_scipy()


@functools.cache
def _install_from_scipy() -> None:
    ffi, lib = load()
    try:
        capsules = importlib.import_module("scipy.linalg.cython_lapack").__pyx_capi__
    except ImportError:
        raise UnsupportedError(
            "fandhe.scipy.linalg: this function needs SciPy's LAPACK. Install scipy."
        ) from None
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    for number, capsule in enumerate(map(capsules.get, _FROM_SCIPY)):
        lib.fd_set_scipy_lapack(number, ffi.cast("void *", address_of(capsule, name_of(capsule))))


@functools.cache
def _install() -> None:
    ffi, lib = load()
    gufuncs = importlib.import_module("numpy.linalg._umath_linalg")
    for number, name in enumerate(_GUFUNCS):
        gufunc = getattr(gufuncs, name)
        for is_complex, letter in enumerate("dD"):
            address, _ = dispatch.loop_address(gufunc, [types[0] for types in gufunc.types].index(letter))
            lib.fd_set_lapack_loop(number, is_complex, ffi.cast("fd_lapack_loop", address))

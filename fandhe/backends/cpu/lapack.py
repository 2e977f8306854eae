"""Hands the native library the C loops of ufuncs: NumPy's, through which it calls LAPACK, and SciPy's."""

import functools
import importlib
import threading

from fandhe.backends.cpu.library import load
from fandhe.core import dispatch
from fandhe.core.lowering import NativeCall

# In the order of FD_LOOP_* in abi.h.
_GUFUNCS = (
    *("eigh_lo", "eigh_up", "eigvalsh_lo", "eigvalsh_up", "eig", "eigvals"),
    *("svd_s", "svd", "qr_r_raw", "qr_reduced", "slogdet"),
)
_LOCK = threading.Lock()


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


@functools.cache
def _install() -> None:
    ffi, lib = load()
    gufuncs = importlib.import_module("numpy.linalg._umath_linalg")
    for number, name in enumerate(_GUFUNCS):
        gufunc = getattr(gufuncs, name)
        for is_complex, letter in enumerate("dD"):
            address, _ = dispatch.loop_address(gufunc, [types[0] for types in gufunc.types].index(letter))
            lib.fd_set_lapack_loop(number, is_complex, ffi.cast("fd_lapack_loop", address))

"""The size of this thread's C stack. Python counts frames, and so misses that a small one is full."""

from __future__ import annotations

import ctypes
import math
import sys
import threading

from fandhe.core import dispatch


class ThreadStack(threading.local):
    """`size` is in bytes. It is infinite on the main thread, and wherever it cannot be found."""

    def __init__(self) -> None:
        self.size, self._end = math.inf, 0
        if sys.platform == "linux" and threading.current_thread() is not threading.main_thread():
            libc, attributes = ctypes.CDLL(None), (ctypes.c_long * 32)()
            end, size = ctypes.c_size_t(), ctypes.c_size_t()
            if libc.pthread_getattr_np(ctypes.c_ulong(threading.get_ident()), attributes) == 0:
                libc.pthread_attr_getstack(attributes, ctypes.byref(end), ctypes.byref(size))
                libc.pthread_attr_destroy(attributes)
                self.size, self._end = size.value, end.value

    def room(self) -> float:
        """The bytes that are left."""
        return dispatch.stack_address() - self._end if self._end else math.inf


stack = ThreadStack()

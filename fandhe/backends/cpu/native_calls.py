"""Host calls that compiled code can make straight to the native library, without Python."""

from __future__ import annotations

from collections.abc import Callable

from fandhe.compiler import ir


def native_call(call: ir.HostCall, address: Callable[[ir.Buffer], str]) -> str | None:
    """A C expression that does the call and is nonzero if memory ran out, or None if there is no kernel."""
    return None

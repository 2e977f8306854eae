"""Host calls that compiled code can make straight to the native library, without Python."""

from __future__ import annotations

from collections.abc import Callable

from fandhe.compiler import ir
from fandhe.core.lowering import NativeCall


def native_call(call: ir.HostCall, address: Callable[[ir.Buffer], str]) -> str | None:
    """A C expression that does the call and is nonzero if memory ran out, or None if there is no kernel."""
    problem = call.lowering
    if not isinstance(problem, NativeCall):
        return None
    windows = ", ".join("{" + ", ".join(map(str, window)) + "}" for window in problem.windows)
    fields: dict[str, object] = {**problem.numbers, "windows": f"(fd_window[]){{{windows}}}"}
    for name, buffer in zip(problem.arrays, (*call.reads(), *call.writes()), strict=True):
        fields[name] = address(buffer)
    listed = ", ".join(f".{name} = {value}" for name, value in fields.items())
    return f"runtime->{problem.function}(&({problem.struct}){{{listed}}})"

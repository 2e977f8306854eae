"""Source to machine code, with NVRTC. It needs no GPU."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from fandhe.backends import cache
from fandhe.backends.cuda.libraries import ffi, nvrtc
from fandhe.core.errors import CompileError

# Were products fused into sums, a value that two kernels compute might not equal itself.
OPTIONS = ("--std=c++17", "--fmad=false")


def _fetch(program: Any, what: str) -> bytes:
    size = ffi().new("size_t *")
    getattr(nvrtc(), f"nvrtcGet{what}Size")(program, size)
    text = ffi().new("char[]", size[0])
    getattr(nvrtc(), f"nvrtcGet{what}")(program, text)
    return bytes(ffi().buffer(text))


def build(source: str, architecture: str) -> bytes:
    """The cubin for an architecture such as `sm_90`."""
    library, null = nvrtc(), ffi().NULL
    program = library.get("nvrtcCreateProgram", "nvrtcProgram", source.encode(), b"fandhe.cu", 0, null, null)
    try:
        options = [ffi().new("char[]", each.encode()) for each in (*OPTIONS, f"-arch={architecture}")]
        code = library.raw.nvrtcCompileProgram(program, len(options), options)
        if code and code != library.raw.NVRTC_ERROR_OUT_OF_MEMORY:
            log = _fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise CompileError(f"jit: NVRTC could not compile for {architecture}:\n{log[:4000]}")
        library.check("nvrtcCompileProgram", code)
        return _fetch(program, "CUBIN")
    finally:
        library.nvrtcDestroyProgram(ffi().new("nvrtcProgram *", program))


def cubin(source: str, architecture: str) -> bytes:
    """`build`, through the cache on disk."""
    version = ffi().new("int[2]")
    nvrtc().nvrtcVersion(version, version + 1)

    def write(path: Path) -> None:
        path.write_bytes(build(source, architecture))

    return cache.load_or_build(
        f"nvrtc {list(version)} {OPTIONS} {architecture}\n{source}", write, Path.read_bytes
    )

"""Source to machine code, with NVRTC. It needs no GPU."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from fandhe.backends import cache
from fandhe.backends.cuda.libraries import OLDEST_GPU, ffi, nvrtc
from fandhe.core.errors import CompileError, DeviceError

# Were products fused into sums, a value that two kernels compute might not equal itself.
OPTIONS = ("--std=c++17", "--fmad=false")


def version() -> list[int]:
    """NVRTC's major and minor version."""
    parts = ffi().new("int[2]")
    nvrtc().nvrtcVersion(parts, parts + 1)
    return list(parts)


def architecture_for(capability: int) -> str:
    """What to compile for a GPU. Raises if it is too old.

    Machine code also runs on the later minor versions of its own major one. For a GPU that is newer still,
    the driver compiles PTX.
    """
    known = ffi().new("int[]", nvrtc().get("nvrtcGetNumSupportedArchs", "int"))
    nvrtc().nvrtcGetSupportedArchs(known)
    oldest = max(min(known), min(OLDEST_GPU.values()))
    if capability < oldest:
        advice = " For CUDA 12, install only 'fandhe[cuda12]'." if capability >= OLDEST_GPU[12] else ""
        raise DeviceError(
            f"Its compute capability is {capability / 10}, and with CUDA {version()[0]} the oldest that "
            f"works is {oldest / 10}.{advice}"
        )
    if exact := [each for each in (capability, capability // 10 * 10) if each in known]:
        return f"sm_{exact[0]}"
    return f"compute_{max(each for each in known if each < capability)}"


def _fetch(program: Any, what: str) -> bytes:
    size = ffi().new("size_t *")
    getattr(nvrtc(), f"nvrtcGet{what}Size")(program, size)
    text = ffi().new("char[]", size[0])
    getattr(nvrtc(), f"nvrtcGet{what}")(program, text)
    return bytes(ffi().buffer(text))


def build(source: str, architecture: str) -> bytes:
    """The cubin for an architecture such as `sm_90`, or the PTX for one such as `compute_90`."""
    library, null = nvrtc(), ffi().NULL
    program = library.get("nvrtcCreateProgram", "nvrtcProgram", source.encode(), b"fandhe.cu", 0, null, null)
    try:
        # Without textures and the device runtime, which no kernel uses, a small one compiles a fifth sooner.
        # The first releases of CUDA 12 lack the option.
        chosen = (*OPTIONS, f"-arch={architecture}", *["--minimal"] * (version()[0] >= 13))
        options = [ffi().new("char[]", each.encode()) for each in chosen]
        code = library.raw.nvrtcCompileProgram(program, len(options), options)
        if code and code != library.raw.NVRTC_ERROR_OUT_OF_MEMORY:
            log = _fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise CompileError(f"jit: NVRTC could not compile for {architecture}:\n{log[:4000]}")
        library.check("nvrtcCompileProgram", code)
        return _fetch(program, "CUBIN" if architecture.startswith("sm_") else "PTX")
    finally:
        library.nvrtcDestroyProgram(ffi().new("nvrtcProgram *", program))


def cubin(source: str, architecture: str) -> bytes:
    """`build`, through the cache on disk."""

    def write(path: Path) -> None:
        path.write_bytes(build(source, architecture))

    return cache.load_or_build(
        f"nvrtc {version()} {OPTIONS} {architecture}\n{source}", write, Path.read_bytes
    )

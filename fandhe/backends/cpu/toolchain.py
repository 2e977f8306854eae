"""Finds the C compiler, and builds generated source with it."""

from __future__ import annotations

import errno
import functools
import itertools
import os
import platform
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fandhe.core.errors import CompileError

# No fast-math and no contraction: arithmetic is IEEE's, as in NumPy. Buffers of different types share the
# arena, so type-based alias analysis is off.
_FLAGS = (
    *("-std=gnu11", "-O2", "-fPIC", "-w", "-fopenmp-simd", "-fno-strict-aliasing"),
    *("-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off"),
)
_X86_FLAGS = ("-march=native", "-mprefer-vector-width=512")
_GCC_FLAGS = (
    # Peeling a loop to align it would make the order of a sum depend on an address.
    "--param=vect-max-peeling-for-alignment=0",
    # These passes turn selections into branches that the vectoriser cannot always undo.
    *("-fno-thread-jumps", "-fno-tree-sink", "-fno-tree-pre"),
    # Vectorising straight-line code gains nothing here, and is slow on long stretches of it.
    "-fno-tree-slp-vectorize",
)


@functools.cache
def _processor() -> str:
    try:
        with open("/proc/cpuinfo", encoding="utf-8") as file:
            first = iter(file.readline, "\n")
            wanted = ("model", "cpu family", "flags", "Features", "CPU part")
            return "".join(line for line in itertools.takewhile(bool, first) if line.startswith(wanted))
    except OSError:
        return f"{platform.platform()} {platform.node()}"


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]

    @property
    def flags(self) -> tuple[str, ...]:
        return _FLAGS + (_X86_FLAGS if platform.machine().lower() in ("x86_64", "amd64") else ())

    @property
    def identity(self) -> str:
        """Everything but the source that the machine code depends on. It runs no process."""
        status = os.stat(self.command[0])
        return repr((self.command, status.st_size, status.st_mtime_ns, self.flags, _GCC_FLAGS, _processor()))

    def build(self, parts: Sequence[str], target: Path) -> None:
        """Makes a shared library of some C files, which are compiled at once."""
        flags = [*self.flags, *(_GCC_FLAGS if _is_gcc(self.command) else ()), "-pipe", "-x", "c", "-"]
        link = ["-shared", "-o", str(target), "-lm"]
        if len(parts) == 1:
            self._run([*flags, *link], parts[0])
            return
        objects = [f"{target}.{i}.o" for i in range(len(parts))]
        # Importing this takes a fifth of a first call that finds its code in the cache.
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(len(parts)) as pool:
            list(pool.map(self._run, ([*flags, "-c", "-o", name] for name in objects), parts))
        self._run([*objects, *link], "")

    def _run(self, options: list[str], source: str) -> None:
        command = [*self.command, *options]
        done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
        if done.returncode:
            for code in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
                if os.strerror(code) in done.stderr:
                    raise OSError(code, os.strerror(code))
            raise CompileError(
                f"jit: {shlex.join(self.command)} failed with status {done.returncode}. Set CC to a working "
                f"gcc or clang. It said:\n{done.stderr[-2000:]}"
            )


@functools.cache
def _is_gcc(command: tuple[str, ...]) -> bool:
    version = subprocess.run([*command, "--version"], capture_output=True, text=True, check=False)
    return "Free Software Foundation" in version.stdout


def find_compiler() -> Compiler | None:
    """The one that `CC` names, or else the first of the usual ones on the path."""
    chosen = shlex.split(os.environ.get("CC", ""))
    for name, *options in [chosen] if chosen else [["cc"], ["gcc"], ["clang"]]:
        if path := shutil.which(name):
            return Compiler((path, *options))
    return None

"""Finds the C compiler, and builds generated source with it."""

from __future__ import annotations

import atexit
import contextlib
import errno
import functools
import itertools
import os
import platform
import shlex
import shutil
import signal
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fandhe.backends.signals import defer_interrupts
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
_CLANG_FLAGS = (
    # Unrolled four times over, a vector loop would leave up to 63 steps, often all of them, to scalar code.
    "-fno-unroll-loops",
    "-fno-slp-vectorize",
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
        """The part of a cache key that is not the source: the compiler, its flags and the processor."""
        # A launcher, as in "ccache gcc", stays the same when the compiler behind it changes.
        programs = [os.stat(path) for path in map(shutil.which, self.command) if path]
        versions = [(status.st_size, status.st_mtime_ns) for status in programs]
        return repr((self.command, versions, self.flags, _GCC_FLAGS, _CLANG_FLAGS, _processor()))

    def build(self, parts: Sequence[str], target: Path) -> None:
        """Makes a shared library of some C files, compiled at once. Every file goes in `target`'s folder."""
        flags = [*self.flags, *_own_flags(self), "-pipe"]
        link = ["-shared", "-o", str(target), "-lm"]
        sources = [target.with_name(f"part{i}.c") for i in range(len(parts))]
        for source, part in zip(sources, parts, strict=True):
            source.write_text(part, encoding="utf-8")
        if len(parts) == 1:
            self._compile([[*flags, str(sources[0]), *link]], target.parent)
        else:
            self._compile([[*flags, "-c", str(each), "-o", f"{each}.o"] for each in sources], target.parent)
            self._compile([[*(f"{each}.o" for each in sources), *link]], target.parent)
        if not target.is_file():
            raise self.error("reported success, but wrote no library")

    def error(self, problem: str, output: str = "") -> CompileError:
        chosen = os.environ.get("CC", "").strip()
        return _error(f"CC={chosen!r}" if chosen else shlex.join(self.command), problem, output)

    def _compile(self, jobs: list[list[str]], folder: Path) -> None:
        # A compiler that is killed cannot remove its temporary files, so they go where ours do.
        for status, output in self.run(jobs, os.environ | {"TMPDIR": str(folder)}):
            if status:
                for code in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
                    if os.strerror(code) in output:
                        raise OSError(code, os.strerror(code))
                raise self.error(f"failed with status {status}", output)

    def run(self, jobs: list[list[str]], environment: dict[str, str] | None = None) -> list[tuple[int, str]]:
        """The status and output of a process for each list of options. They run at once, and none is left.

        It starts no thread, since Python refuses to once the main one has ended.
        """
        processes: list[subprocess.Popen[str]] = []
        stop = functools.partial(_stop, processes)
        try:
            with defer_interrupts():
                atexit.register(stop)  # A daemon thread never reaches its `finally`.
                for options in jobs:
                    processes.append(self._start(options, environment))
            outputs = list(map(_output, processes))
            return [(process.wait(), output) for process, output in zip(processes, outputs, strict=True)]
        finally:
            with defer_interrupts():
                stop()
                atexit.unregister(stop)

    def _start(self, options: list[str], environment: dict[str, str] | None) -> subprocess.Popen[str]:
        try:
            return subprocess.Popen(
                [*self.command, *options],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                env=environment,
                start_new_session=True,  # One signal then reaches the cc1, as and ld that it starts.
            )
        except OSError as error:
            if error.filename is None:
                raise  # The system has no room for a process, which is no fault of the compiler's.
            raise self.error(f"cannot be started ({error.strerror})") from None


def _output(process: subprocess.Popen[str]) -> str:
    """Wakes now and then to look for Ctrl-C: a signal that another thread takes interrupts no wait here."""
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=0.1)[0]


def _stop(processes: list[subprocess.Popen[str]]) -> None:
    for process in processes:
        if process.poll() is None:
            with contextlib.suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGKILL)
                # The pipe closes when the last of the group has died, and so can write no more files.
                process.communicate(timeout=1)
        if process.stdout:
            process.stdout.close()


def _error(compiler: str, problem: str, output: str = "") -> CompileError:
    said = f" It said:\n{output[-2000:]}" if output.strip() else ""
    return CompileError(f"jit: the C compiler {compiler} {problem}. Set CC to a working gcc or clang.{said}")


@functools.cache
def _own_flags(compiler: Compiler) -> tuple[str, ...]:
    ((_, version),) = compiler.run([["--version"]])
    return _GCC_FLAGS if "Free Software Foundation" in version else _CLANG_FLAGS if "clang" in version else ()


def find_compiler() -> Compiler | None:
    """The one that `CC` names, or else the first of the usual ones on the path. None if it is missing."""
    chosen = os.environ.get("CC", "").strip()
    if not chosen:
        path = shutil.which("cc") or shutil.which("gcc") or shutil.which("clang")
        return Compiler((path,)) if path else None
    try:
        name, *options = shlex.split(chosen)
    except ValueError as error:
        raise _error(f"CC={chosen!r}", f"is not a command ({str(error).lower()})") from None
    if path := shutil.which(name):
        return Compiler((path, *options))
    if os.sep in name and os.path.exists(name):
        raise _error(f"CC={chosen!r}", "is a directory" if os.path.isdir(name) else "is not executable")
    return None

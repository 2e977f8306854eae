"""A tape, compiled and ready to run in one call."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fandhe.backends import cache
from fandhe.backends.cpu import library
from fandhe.backends.cpu.interrupts import POLL
from fandhe.backends.cpu.passes import cpu_program
from fandhe.backends.cpu.source import Source, render
from fandhe.backends.cpu.status import REPORT_HEAD, Status
from fandhe.backends.cpu.toolchain import Compiler
from fandhe.backends.cpu.workspace import Workspace
from fandhe.compiler import ir
from fandhe.control.reverse_loop import BUDGET
from fandhe.core import dispatch
from fandhe.core.foreign import NDArray
from fandhe.core.spec import Value
from fandhe.core.tape import SideEffect, Tape
from fandhe.core.tracebacks import add_line

# A larger arena goes back to the system after each call.
_LARGEST_KEPT_ARENA = 1 << 28
# What `dlopen`, which gives no error number, says when the fault is not in the file, as on a noexec mount.
_SYSTEM_REFUSALS = ("failed to map", "not permitted", "Permission denied", "allocate memory", "open files")
# What a program is built again with, once it has met a value that its quick vector code cannot take.
_CAREFUL: dict[int, str] = {Status.FAR_ANGLE: "FD_FAR_ANGLES", Status.NAN_PRODUCT: "FD_ZERO_WINS"}


@functools.cache
def _bindings() -> tuple[Any, Any, Any]:
    """cffi, the native runtime, and the C function for host calls."""
    ffi, lib = library.load()
    return (
        ffi,
        lib.fd_get_runtime(),
        ffi.cast("int (*)(void *, int64_t, void *const *)", dispatch.host_entry()),
    )


def _call_host(ffi: Any, calls: Sequence[ir.HostCall], number: int, table: int) -> None:
    """Runs a call on the buffers whose addresses are in `table`."""
    if number == POLL:
        return
    call, addresses = calls[number], ffi.cast("void **", table)
    arrays: list[NDArray] = [
        np.ndarray(spec.shape, spec.dtype, ffi.buffer(addresses[i], spec.size * spec.dtype.itemsize))
        for i, (_, spec) in enumerate(call.inputs + call.outputs)
    ]
    for operand in arrays[: len(call.inputs)]:
        operand.setflags(write=False)
    try:
        results = call.primitive(*arrays[: len(call.inputs)], **call.params)
    except Exception as error:
        add_line(error, call.line)
        raise
    for target, result in zip(
        arrays[len(call.inputs) :], results if call.primitive.multiple else [results], strict=True
    ):
        target[...] = result


def _host_error() -> BaseException:
    # Only the handler of a second signal can have taken the error already.
    error = dispatch.take_host_error() or KeyboardInterrupt()
    # The frames refer to memory that is about to be reused.
    traceback.clear_frames(error.__traceback__)
    return error


class _Restartable:
    """The host calls of a run that may start again, which must then skip the side effects that it has had."""

    def __init__(self, ffi: Any, calls: Sequence[ir.HostCall], skipped: int) -> None:
        self._ffi, self._calls, self._skipped, self._seen = ffi, calls, skipped, 0

    @property
    def done(self) -> int:
        return max(self._seen, self._skipped)

    def __call__(self, number: int, table: int) -> None:
        if number != POLL and isinstance(self._calls[number].primitive, SideEffect):
            self._seen += 1
            if self._seen <= self._skipped:
                return
        _call_host(self._ffi, self._calls, number, table)


class Executable:
    """Call it with NumPy values. It returns new arrays, except that it overwrites the `reused` inputs.

    Those are among the `donated` ones. They must be writeable, in C order, and apart from all other inputs.
    """

    def __init__(
        self,
        tape: Tape,
        compiler: Compiler,
        *,
        timing: bool = False,
        budget: int | None = None,
        donated: Sequence[int] = (),
    ) -> None:
        program = cpu_program(tape, budget, donated)
        self.reused = program.reused
        self._source: Source = render(program, timing=timing)
        self._compiler = compiler
        self._ffi, self._runtime, self._host = _bindings()
        self._callee = functools.partial(_call_host, self._ffi, self._source.host_calls)
        self._calls = self._ffi.cast("void *", id(self._callee))
        self._acts = tape.has_side_effects
        self._constants = [self._ffi.from_buffer(value) for value in program.constants.values()]
        self._arena_bytes, reused = program.arena_bytes, set(self.reused.values())
        self._outputs = [var for i, var in enumerate(tape.outputs) if i not in reused]
        self._in_place = sorted((j, i, tape.outputs[j].shape) for i, j in self.reused.items())
        self._idle: list[tuple[Workspace, Any, Any]] = []
        # A program with stacks saves every step, until a call passes the budget. Then it is built again.
        self._tape = tape if self._source.stacks and budget is None else None
        self._checkpointed: dict[int, Executable] = {}
        self._libraries: list[Any] = []  # kept loaded, since another thread may still be in the first
        self._careful: frozenset[str] = frozenset()
        self._build()

    def _build(self) -> None:
        definitions = "".join(f"#define {name}\n" for name in sorted(self._careful))

        def build(target: Path) -> None:
            parts = self._source.parts(library.get_threads())
            self._compiler.build([definitions + part for part in parts], target)

        key = self._compiler.identity + definitions + self._source.text
        loaded, self._run = cache.load_or_build(key, build, self._load)
        self._libraries.append(loaded)

    def _load(self, path: Path) -> tuple[Any, Any]:
        """The library and its entry point."""
        try:
            loaded = self._ffi.dlopen(str(path))
            return loaded, loaded.fd_run
        except (OSError, AttributeError) as error:
            if isinstance(error, TimeoutError) or any(words in str(error) for words in _SYSTEM_REFUSALS):
                raise
            raise self._compiler.error(f"wrote a library that cannot be used ({error})") from None

    def _new_workspace(self) -> tuple[Workspace, Any, Any]:
        workspace = Workspace(self._arena_bytes, self._outputs, self._source.stacks)
        return (
            workspace,
            self._ffi.from_buffer(workspace.arena),
            self._ffi.new("int64_t[]", REPORT_HEAD + 2 * len(self._source.timed)),
        )

    def __call__(
        self, args: Sequence[Value], done: int = 0, on_intact: Callable[[], None] | None = None
    ) -> list[Value]:
        """`done` counts the side effects of an earlier start.

        If it fails before it has written to an input, it calls `on_intact`.
        """
        if self._checkpointed and (checkpointed := self._checkpointed.get(BUDGET.nbytes)):
            return checkpointed(args, done)
        ffi = self._ffi
        address = ffi.from_buffer
        try:
            arrays = list(map(address, args))
        except (ValueError, TypeError):
            arrays = [address(np.asarray(arg, order="C")) for arg in args]
        try:
            workspace, arena, report = idle = self._idle.pop()
        except IndexError:
            workspace, arena, report = idle = self._new_workspace()
        outs = workspace.outputs()
        for j, i, shape in self._in_place:
            outs.insert(j, args[i] if args[i].shape == shape else args[i].reshape(shape))
        arrays += self._constants
        arrays += map(address, outs)
        stacks = workspace.stacks
        if stacks:
            arrays.append(stacks.within(BUDGET.nbytes))
        if self._acts or done:
            callee = _Restartable(ffi, self._source.host_calls, done)
            status = self._run(
                arrays, arena, self._runtime, report, self._host, ffi.cast("void *", id(callee))
            )
            done = callee.done
        else:
            status = self._run(arrays, arena, self._runtime, report, self._host, self._calls)
        if status and status == Status.STACK_FULL and self._tape and not self._tape.has_collectives:
            del workspace, idle, stacks, arrays
            budget = BUDGET.nbytes
            self._checkpointed = {budget: Executable(self._tape, self._compiler, budget=budget)}
            return self(args, done)
        if status and status in _CAREFUL:
            self._careful |= {_CAREFUL[status]}
            self._build()
            return self(args, done, on_intact)
        if status:
            if on_intact and status == Status.CHECK_FAILED and report[0] < self._source.early_checks:
                on_intact()
            self._fail(Status(status), report)
        if self._arena_bytes + (stacks.nbytes if stacks else 0) <= _LARGEST_KEPT_ARENA:
            self._idle.append(idle)
        return outs

    def time_steps(self, args: Sequence[Value]) -> list[tuple[ir.Step, float, int]]:
        """For one that was built with `timing`: the seconds that each step took in a call, and its runs."""
        if not self._idle:
            self._idle.append(self._new_workspace())
        report = self._idle[-1][2]
        report[0 : len(report)] = [0] * len(report)
        self(args)
        numbers = list(report)[REPORT_HEAD:]
        return list(zip(self._source.timed, (ns / 1e9 for ns in numbers[::2]), numbers[1::2], strict=True))

    def _fail(self, status: Status, report: Any) -> None:
        if status == Status.CHECK_FAILED:
            self._source.checks[report[0]].fail(np.array([report[1], report[2]]))
        if status == Status.HOST_FAILED:
            raise _host_error()
        if status == Status.STACK_FULL:
            raise MemoryError(
                "jit: there is no memory for what a loop saves for its gradient. Lower fd.set_memory_budget."
            )
        raise MemoryError("jit: there is no working memory for a native kernel.")

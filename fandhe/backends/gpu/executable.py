"""A tape, compiled for a GPU. The host interprets its control flow, and queues its kernels."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fandhe.backends.gpu.device import Address, Device, Mailbox, Memory, Signature
from fandhe.backends.gpu.plan import Plan
from fandhe.backends.gpu.segments import LONGEST_RECORDING, Recordings, length_of, segments_of
from fandhe.backends.gpu.thread_statements import Body
from fandhe.backends.gpu.verdicts import Report, verdicts_of
from fandhe.compiler import ir
from fandhe.compiler.loop_passes.plan_memory import ALIGNMENT
from fandhe.core.foreign import NDArray
from fandhe.core.primitive import unwatched
from fandhe.core.spec import Shaped, Spec, Value
from fandhe.core.tape import Tape, users_line
from fandhe.core.tracebacks import add_line

# A replay takes three launches of its own.
_SHORTEST_RECORDING = 4
# Recording costs as much as a few runs, so a loop takes this many steps before it is recorded for one call.
_PATIENCE = 16


def _bytes(value: Value) -> NDArray:
    return np.asarray(value).ravel().view(np.uint8)


def write(device: Device, target: Address, value: Value) -> None:
    if value.size:
        device.upload(target, _bytes(value))


def store(device: Device, value: Value) -> Memory:
    """New memory with the elements of a NumPy value."""
    return device.put(_bytes(value))


def read(device: Device, source: Address, spec: Shaped) -> NDArray:
    value = np.empty(spec.shape, spec.dtype)
    if value.size:
        device.download(value.reshape(-1).view(np.uint8), source)
    return value


@functools.lru_cache(maxsize=1024)
def _kernels(device: Device, bodies: tuple[Body, ...]) -> list[Any]:
    return device.compile(*device.dialect.source(bodies)) if bodies else []


def _generic_kernels(device: Device, bodies: tuple[Body, ...]) -> list[Any]:
    """Primitives share many kernels, and their number is bounded, so each is cached separately."""
    loaded = device.generic_kernels
    if missing := [body for body in bodies if body not in loaded]:
        loaded.update(zip(missing, device.compile(*device.dialect.source(missing)), strict=True))
    return [loaded[body] for body in bodies]


class Executable:
    """Make it and call it within `device.active()`. A result has new memory, or a donated input's."""

    def __init__(self, tape: Tape, device: Device, *, generic: bool, donated: Sequence[int] = ()) -> None:
        self.device, self._verdicts = device, verdicts_of(device)
        self.plan = plan = Plan(tape, device.dialect, generic=generic, donated=donated)
        self.kernels = (_generic_kernels if generic else _kernels)(device, tuple(plan.bodies))
        program = plan.program
        self._constants = [Address(store(device, value)) for value in program.constants.values()]
        report = -(-program.arena_bytes // ALIGNMENT) * ALIGNMENT
        self._arena_bytes = report + plan.report.nbytes if plan.checks else program.arena_bytes
        self.places = {buffer: (0, offset) for buffer, offset in program.offsets.items()}
        self.places[plan.report] = 0, report
        for slot, buffer in enumerate([*program.inputs, *program.outputs, *program.constants], 1):
            self.places[buffer] = slot, 0
        inputs, outputs = ([x.nbytes for x in each] for each in (program.inputs, program.outputs))
        # Each result that takes over an input's memory, and that input.
        self._reused = sorted((result, i) for i, result in program.reused.items())
        updated = frozenset(program.reused.values())
        inputs = [0 if i in program.reused else nbytes for i, nbytes in enumerate(inputs)]
        self._allocate = device.allocator([n for i, n in enumerate(outputs) if i not in updated])
        length = length_of(program.steps)
        self._reads_values = length == np.inf
        # Programs catch errors such as LinAlgError around the call, so only a bad index is reported late.
        self.defers = not self._reads_values and all(x.params["error"] is IndexError for x in plan.checks)
        self._lacks_line = any(check.line is None for check in plan.checks)
        # The segments of each block, by its identity.
        self.segments = {id(steps): segments_of(steps) for steps in program.all_blocks()}
        self._replayer = None
        if not generic:
            whole, each = length <= LONGEST_RECORDING, itertools.chain(*self.segments.values())
            steps = int(length if whole else sum(x.length for x in each if x.is_worth_recording))
            if steps >= _SHORTEST_RECORDING:
                place = report if plan.checks else None
                signature = Signature(inputs, outputs, self._arena_bytes, place, steps, updated, whole)
                self._replayer = device.replayer(signature)

    def __call__(self, inputs: list[Memory], on_start: Callable[[], None] | None = None) -> list[Memory]:
        """`on_start` is called before any input is overwritten."""
        device, verdicts, checks = self.device, self._verdicts, self.plan.checks
        if self._reads_values:
            verdicts.require(inputs)  # A callback or a branch must not act on the results of a failed call.
        pending = verdicts.pending_for(inputs)
        outputs, mailbox = self._allocate(), device.mailbox() if checks else None
        if on_start is not None:
            on_start()
        for result, i in self._reused:
            outputs.insert(result, device.reuse(inputs[i]))
        if self._replayer is None:
            self._queue(device.allocate(self._arena_bytes), list(map(Address, inputs + outputs)), mailbox)
        else:
            self._replayer(self._queue, inputs + outputs, mailbox)
        if mailbox is not None:
            report = Report(mailbox, checks, users_line() if self._lacks_line else None)
            verdict = verdicts.attach(outputs, pending, report)
            if not self.defers:
                verdicts.wait_for(verdict)
        elif pending:
            verdicts.attach(outputs, pending, None)
        return outputs

    def _queue(
        self,
        arena: Memory,
        arrays: Sequence[Address],
        mailbox: Mailbox | None,
        recordings: Recordings | None = None,
    ) -> None:
        run = _Run(self, [Address(arena), *arrays, *self._constants], recordings or Recordings(_PATIENCE))
        run.start()
        if mailbox is not None:
            mailbox.fill(run.address(self.plan.report))


class _Run:
    """One call. The executable's `places` give each buffer's position in `starts`, and its offset there."""

    def __init__(self, code: Executable, starts: list[Address], recordings: Recordings) -> None:
        self.device, self.plan, self.kernels = code.device, code.plan, code.kernels
        self.places, self.starts = code.places, starts
        self.segments, self.recordings = code.segments, recordings

    def address(self, buffer: ir.Buffer, element: int = 0) -> Address:
        slot, offset = self.places[buffer.root]
        memory, start = self.starts[slot]
        return Address(memory, start + offset + element * buffer.dtype.itemsize)

    def set(self, buffer: ir.Buffer, number: int) -> None:
        self.device.launch(self.kernels[self.plan.setter], 1, [self.address(buffer)], [number])

    def read(self, buffer: ir.Buffer) -> NDArray:
        return read(self.device, self.address(buffer), Spec((buffer.size,), buffer.dtype))

    def raise_if_failed(self) -> None:
        if self.plan.checks and (report := self.read(self.plan.report))[0] >= 0:
            self.plan.checks[report[0]].fail(report[1:])

    def start(self) -> None:
        if self.plan.checks:
            self.set(self.plan.report, -1)
        self.block(self.plan.program.steps)

    def block(self, steps: list[ir.Step]) -> None:
        for segment in self.segments[id(steps)]:
            if segment.is_worth_recording and not self.device.is_capturing:
                self.recordings.run(self.device, segment, self.queue)
            else:
                self.queue(segment.steps)

    def queue(self, steps: list[ir.Step]) -> None:
        for step in steps:
            self.step(step)
            launch = self.plan.launches.get(step)
            if launch is not None:
                buffers = list(map(self.address, launch.buffers))
                self.device.launch(self.kernels[launch.kernel], launch.blocks, buffers, launch.numbers)

    def step(self, step: ir.Step) -> None:
        match step:
            case ir.Gemm(a, b, c) if step in self.plan.library_gemms:
                product = self.plan.library_gemms[step]
                factors = self.address(a.buffer, product.a.offset), self.address(b.buffer, product.b.offset)
                self.device.gemm(product, *factors, self.address(c))
            case ir.Copy(target, source) if target.size:
                self.device.copy(self.address(target), self.address(source), target.nbytes)
            case ir.For(counter, length, reverse):
                if isinstance(length, ir.Buffer):
                    self.raise_if_failed()
                    length = int(self.read(length)[0])
                for number in reversed(range(length)) if reverse else range(length):
                    self.set(counter, number)
                    self.block(step.body)
            case ir.While():
                while self.holds(step):
                    self.block(step.body)
            case ir.Switch(selector, branches):
                self.raise_if_failed()
                self.block(branches[int(self.read(selector)[0])])
            case ir.DeviceCall() if step not in self.plan.launches:
                operands, results = (
                    [self.address(x) for x, _ in each] for each in (step.inputs, step.outputs)
                )
                self.device.call(step, operands, results)
            case ir.HostCall():
                self.host_call(step)

    def holds(self, loop: ir.While) -> bool:
        self.block(loop.test)
        self.raise_if_failed()
        return bool(self.read(loop.flag)[0])

    def host_call(self, call: ir.HostCall) -> None:
        self.raise_if_failed()
        operands = [read(self.device, self.address(buffer), spec) for buffer, spec in call.inputs]
        try:
            # Nested, since a callback may change the thread's current CUDA context.
            with self.device.active():
                results = unwatched(call.primitive, *operands, **call.params)
        except Exception as error:
            add_line(error, call.line)
            raise
        for (buffer, spec), result in zip(
            call.outputs, results if call.primitive.multiple else [results], strict=True
        ):
            write(
                self.device, self.address(buffer), np.broadcast_to(np.asarray(result, spec.dtype), spec.shape)
            )

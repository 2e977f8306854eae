"""A tape, compiled for a GPU. The host interprets its control flow, and queues its kernels."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fandhe.backends.gpu.device import Address, Device, Memory
from fandhe.backends.gpu.plan import Plan
from fandhe.backends.gpu.thread_statements import Body
from fandhe.compiler import ir
from fandhe.core.foreign import NDArray
from fandhe.core.primitive import unwatched
from fandhe.core.spec import Shaped, Spec, Value
from fandhe.core.tape import Tape
from fandhe.core.tracebacks import add_line

# Past this many launches, a recording would take more memory than it is worth.
_LONGEST_RECORDING = 1 << 14


def write(device: Device, target: Address, value: Value) -> None:
    if value.size:
        device.upload(target, np.ascontiguousarray(value).reshape(-1).view(np.uint8))


def store(device: Device, value: Value) -> Memory:
    """New memory with the elements of a NumPy value."""
    memory = device.allocate(value.nbytes)
    write(device, Address(memory), value)
    return memory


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


def _length(steps: list[ir.Step]) -> float:
    """How many steps run, or infinity if the host has to look at a value on the way."""
    total = 0.0
    for step in steps:
        match step:
            case ir.For(_, int(length)):
                total += length * (1 + _length(step.body))
            case ir.For() | ir.While() | ir.Switch() | ir.HostCall():
                return np.inf
            case _:
                total += 1
    return total


class Executable:
    """Make it and call it within `device.active()`. It returns new memory for each result."""

    def __init__(self, tape: Tape, device: Device, *, generic: bool) -> None:
        self.device = device
        self.plan = plan = Plan(tape, device.dialect, generic=generic)
        self.kernels = (_generic_kernels if generic else _kernels)(device, tuple(plan.bodies))
        program = plan.program
        self._constants = [store(device, value) for value in program.constants.values()]
        self._made = [*program.outputs, *[plan.report] * bool(plan.checks)]
        self._places = {buffer: (0, offset) for buffer, offset in program.offsets.items()}
        for slot, buffer in enumerate([*program.inputs, *self._made, *program.constants], 1):
            self._places[buffer] = slot, 0
        self._repeats = not generic and 1 < _length(program.steps) <= _LONGEST_RECORDING
        self._graphs: dict[Any, Any] = {}
        # A graph is replayed only for the same addresses. A caller that keeps each loss gets a new address
        # every time, so scalars are copied through fixed ones.
        self._scalars = [
            (slot, device.allocate(buffer.nbytes), buffer)
            for slot, buffer in enumerate([*program.inputs, *program.outputs], 1)
            if buffer.size == 1 and self._repeats and device.replays
        ]

    def __call__(self, inputs: Sequence[Memory]) -> list[Memory]:
        device, program = self.device, self.plan.program
        arena = device.allocate(program.arena_bytes)
        made = [device.allocate(buffer.nbytes) for buffer in self._made]
        memories = [arena, *inputs, *made, *self._constants]
        for slot, fixed, buffer in self._scalars:
            if buffer.role == "input":
                device.copy(Address(fixed), Address(memories[slot]), buffer.nbytes)
            memories[slot] = fixed
        run = _Run(self, self._places, memories)
        if self._repeats:
            device.repeat(run.start, run.memories, self._graphs)
        else:
            run.start()
        for slot, fixed, buffer in self._scalars:
            if buffer.role == "output":
                device.copy(Address(made[slot - 1 - len(inputs)]), Address(fixed), buffer.nbytes)
        run.raise_if_failed()
        return made[: len(program.outputs)]


class _Run:
    """One call. `places` gives each buffer's position in `memories`, and its offset there."""

    def __init__(self, code: Executable, places: dict[ir.Buffer, tuple[int, int]], memories: list[Memory]):
        self.device, self.plan, self.kernels = code.device, code.plan, code.kernels
        self.places, self.memories = places, memories

    def address(self, buffer: ir.Buffer, element: int = 0) -> Address:
        slot, offset = self.places[buffer.root]
        return Address(self.memories[slot], offset + element * buffer.dtype.itemsize)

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
                operands = self.address(a.buffer, product.a.offset), self.address(b.buffer, product.b.offset)
                self.device.gemm(product, *operands, self.address(c))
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

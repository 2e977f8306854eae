"""The `Device` for an Apple GPU."""

from __future__ import annotations

import contextlib
import os
import struct
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fandhe.backends.gpu.device import Address, Device, Mailbox, Replayer, Signature
from fandhe.backends.gpu.dialect import THREADS, GpuDialect
from fandhe.backends.gpu.thread_statements import Body
from fandhe.backends.metal import commands
from fandhe.backends.metal.allocator import Buffers, Lease
from fandhe.backends.metal.commands import Commands, Outcome
from fandhe.backends.metal.objc import CONSTANTS, Runtime
from fandhe.backends.metal.recording import Dispatch, Recording
from fandhe.core.errors import CompileError, DeviceError
from fandhe.core.foreign import NDArray

_READ_WRITE = CONSTANTS["MTLResourceUsageRead"] | CONSTANTS["MTLResourceUsageWrite"]
_COPY = (f"const int64_t i = int64_t(fd_block) * {THREADS} + fd_thread;", "if (i < n0) b0[i] = b1[i];")


class Pipeline:
    def __init__(self, handle: Any, unused: deque[Any]) -> None:
        self.handle = handle
        weakref.finalize(self, unused.append, handle)


class _SharedMailbox(Mailbox):
    def __init__(self, device: Device, queue: Commands) -> None:
        self._device, self._commands, self._lease = device, queue, device.allocate(self.BYTES)

    def fill(self, source: Address) -> None:
        self._device.copy(Address(self._lease), source, self.BYTES)

    def peek(self) -> Sequence[int] | None:
        if not self._commands.has_finished(self._lease.buffer.used):
            return None
        if self._lease.outcome.failure:
            return -1, 0, 0  # The call's results are lost too, and say so themselves.
        return struct.unpack("3q", b"".join(self._lease.buffer.contents[0 : self.BYTES]))

    def recycle(self) -> None:
        del self._lease


class MetalDevice(Device):
    """Each outermost `active()` is one call: it commits its last command buffer, and has one `Outcome`."""

    name = "metal"

    def __init__(self, runtime: Runtime, gpu: Any, dialect: GpuDialect) -> None:
        self.dialect, self.runtime, self._gpu = dialect, runtime, gpu
        with runtime.pool():
            self._commands = Commands(runtime, gpu, self.counts)
            self._buffers = Buffers(runtime, gpu, self._commands)
        self._lock, self._entered, self._process = threading.RLock(), False, os.getpid()
        self._unused_pipelines: deque[Any] = deque()
        self._copiers: dict[int, Pipeline] = {}
        self._recorded: list[Dispatch] | None = None

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        if os.getpid() != self._process:
            raise DeviceError('metal: a forked process cannot use the GPU. Use the "spawn" start method.')
        with self._lock:
            if self._entered:
                yield
                return
            with self.runtime.pool():
                if self._commands.is_broken:
                    self._commands.renew()
                    self._buffers.release_spare()
                try:
                    self._entered, self._commands.outcome = True, Outcome()
                    yield
                finally:
                    self._entered = False
                    self._commands.commit()

    def allocate(self, nbytes: int) -> Lease:
        return self._buffers.take(nbytes)

    def reuse(self, memory: Lease) -> Lease:
        self._commands.check(memory.outcome)
        memory.outcome = self._commands.outcome
        return memory

    def put(self, source: NDArray) -> Lease:
        self.counts["uploaded"] += source.nbytes
        return self._staged(source, source.nbytes)

    def mailbox(self) -> Mailbox:
        self.counts["downloaded"] += Mailbox.BYTES
        return _SharedMailbox(self, self._commands)

    def upload(self, target: Address, source: NDArray) -> None:
        self.counts["uploaded"] += source.nbytes
        buffer = target.memory.buffer
        if self._commands.has_finished(buffer.used):
            self.runtime.ffi.memmove(buffer.contents + target.offset, source, source.nbytes)
        else:
            self.copy(target, Address(self._staged(source, source.nbytes)), source.nbytes)

    def _staged(self, source: Any, nbytes: int) -> Lease:
        lease = self._buffers.take(nbytes, idle=True)
        self.runtime.ffi.memmove(lease.buffer.contents, source, nbytes)
        return lease

    def download(self, target: NDArray, source: Address) -> None:
        self.counts["downloaded"] += target.nbytes
        buffer = source.memory.buffer
        self._commands.wait_for(buffer.used)
        self._commands.check(source.memory.outcome)
        self.runtime.ffi.memmove(target, buffer.contents + source.offset, target.nbytes)

    def synchronize(self) -> None:
        self._commands.wait_for(self._commands.current)
        self._commands.check()

    def copy(self, target: Address, source: Address, nbytes: int) -> None:
        """Copies with a kernel, since a blit would need an encoder of its own."""
        width = 1 if (target.offset | source.offset | nbytes) % 4 else 4
        if width not in self._copiers:
            word = np.dtype(f"u{width}")
            kernel = self.dialect.kernel("copy_words", Body(((word, True), (word, False)), 1, (), _COPY))
            (self._copiers[width],) = self.compile(f"#include <metal_stdlib>\n{kernel}", ["copy_words"])
        count = nbytes // width
        self.counts["copies"] += 1
        self._dispatch(self._copiers[width], -(-count // THREADS), [target, source], [count])

    def compile(self, source: str, names: Sequence[str]) -> list[Pipeline]:
        runtime = self.runtime
        while self._unused_pipelines:
            runtime.send(self._unused_pipelines.popleft(), "release")
        with runtime.pool(), runtime.releasing(runtime.new("MTLCompileOptions")) as options:
            runtime.send(options, "setFastMathEnabled:", False)
            runtime.send(options, "setLanguageVersion:", CONSTANTS["MTLLanguageVersion3_0"])
            library = self._build("newLibraryWithSource:options:error:", runtime.string(source), options)
            self.counts["modules"] += 1
            with runtime.releasing(library):
                return [self._pipeline(library, name) for name in names]

    def _build(self, selector: str, *arguments: Any) -> Any:
        """A result may come with an error object too, which then holds only warnings."""
        error = self.runtime.ffi.new("id *")
        built = self.runtime.send(self._gpu, selector, *arguments, error)
        if not built:
            raise CompileError(f"jit: Metal refused generated code:\n{self.runtime.reason(error[0])}")
        return built

    def _pipeline(self, library: Any, name: str) -> Pipeline:
        runtime = self.runtime
        function = runtime.send(library, "newFunctionWithName:", runtime.string(name))
        if not function:
            raise CompileError(f"jit: Metal found no kernel {name} in generated code.")
        with runtime.releasing(function):
            handle = self._build("newComputePipelineStateWithFunction:error:", function)
        pipeline = Pipeline(handle, self._unused_pipelines)
        if runtime.send(handle, "maxTotalThreadsPerThreadgroup") < THREADS:
            raise CompileError(f"jit: {name} needs too many registers to run {THREADS} threads on this GPU.")
        return pipeline

    def launch(self, kernel: Any, blocks: int, buffers: Sequence[Address], numbers: Sequence[int]) -> None:
        self.counts["launches"] += 1
        self._dispatch(kernel, blocks, buffers, numbers)

    def _dispatch(self, kernel: Any, blocks: int, buffers: Sequence[Address], numbers: Sequence[int]) -> None:
        for first in range(0, blocks, commands.MOST_BLOCKS):
            part = Dispatch(kernel, min(commands.MOST_BLOCKS, blocks - first), buffers, [*numbers, first])
            if self._recorded is None:
                self._encode(*part)
            else:
                self._recorded.append(part)

    def _encode(self, kernel: Any, blocks: int, buffers: Sequence[Address], numbers: Sequence[int]) -> None:
        send, leases = self.runtime.send, [lease for lease, _ in buffers]
        addresses = [lease.buffer.address + offset for lease, offset in buffers]
        arguments = struct.pack(f"{len(addresses)}Q{len(numbers)}q", *addresses, *numbers)
        # Taking a buffer can commit, so it comes before the encoder is fetched.
        spilled = [self._staged(arguments, len(arguments))] if len(arguments) > commands.INLINE_BYTES else []
        encoder = self.encoder_for(1, blocks, leases + spilled)
        send(encoder, "setComputePipelineState:", kernel.handle)
        if spilled:
            send(encoder, "setBuffer:offset:atIndex:", spilled[0].buffer.handle, 0, 0)
        else:
            send(encoder, "setBytes:length:atIndex:", arguments, len(arguments), 0)
        send(encoder, "dispatchThreadgroups:threadsPerThreadgroup:", (blocks, 1, 1), (THREADS, 1, 1))

    def encoder_for(self, launches: int, blocks: int, leases: Sequence[Lease]) -> Any:
        """An encoder with room for so much work, on these buffers.

        Metal cannot see which buffers the addresses lead to. It must map them, and order their users.
        """
        encoder, send = self._commands.encoder(launches, blocks), self.runtime.send
        current = self._commands.current
        for lease in leases:
            if lease.outcome.failure:
                self._commands.check(lease.outcome)
            if lease.buffer.used != current:
                lease.buffer.used = current
                send(encoder, "useResource:usage:", lease.buffer.handle, _READ_WRITE)
        return encoder

    def replayer(self, signature: Signature) -> Replayer | None:
        return Recording(self, signature) if signature.whole else None

    def record(self, work: Callable[[], None]) -> tuple[list[Dispatch], dict[str, int]]:
        """The dispatches that `work` would queue, and their counts."""
        try:
            self._recorded = dispatches = list[Dispatch]()
            with self.counting_apart() as counts:
                work()
            return dispatches, counts
        finally:
            self._recorded = None

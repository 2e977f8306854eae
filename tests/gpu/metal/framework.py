"""Stands in for Metal. Committed work runs as late as it may: only when the host waits for it."""

import ctypes
import mmap
import struct
from collections import Counter

from tests.gpu.metal import shaders
from tests.gpu.metal.objects import NSError, NSObject, NSString, Size, message

NOT_ENQUEUED, COMMITTED, COMPLETED, FAILED = 0, 2, 4, 5


class MTLCompileOptions(NSObject):
    @message("init")
    def init(self):
        self.fast_math, self.version = True, None
        return self

    @message("setFastMathEnabled:", bool)
    def set_fast_math(self, enabled):
        self.fast_math = enabled

    @message("setLanguageVersion:", int)
    def set_version(self, version):
        self.version = version


class MTLFunction(NSObject):
    entry = signature = None


class MTLLibrary(NSObject):
    code = functions = None

    @message("newFunctionWithName:", NSString)
    def function(self, name):
        if name.text not in self.functions:
            return None
        function = MTLFunction(self.system)
        function.entry, function.signature = self.code[f"run_{name.text}"], self.functions[name.text]
        return function


class MTLComputePipelineState(NSObject):
    entry = signature = None

    @message("maxTotalThreadsPerThreadgroup")
    def most_threads(self):
        return self.signature.most_threads


class MTLBuffer(NSObject):
    def __init__(self, gpu, length):
        super().__init__(gpu.system)
        self.gpu, self.length = gpu, length
        self.mapped = ctypes.c_long(-(-length // mmap.PAGESIZE) * mmap.PAGESIZE)
        self.mappings = ctypes.c_void_p(), ctypes.c_void_p()
        self.system.library.standin_map(self.mapped, *map(ctypes.byref, self.mappings))
        gpu.allocated += length

    def _start(self, mapping):
        return mapping.value + (self.mapped.value - self.length) // 256 * 256

    @message("contents")
    def contents(self):
        return self._start(self.mappings[0])

    @message("gpuAddress")
    def address(self):
        return self._start(self.mappings[1])

    def deallocate(self):
        self.gpu.allocated -= self.length
        self.system.library.standin_unmap(self.mapped, *self.mappings)


class MTLComputeCommandEncoder(NSObject):
    def __init__(self, commands):
        super().__init__(commands.system)
        self._commands, self.pipeline, self.arguments, self.resident = commands, None, None, {}

    @property
    def commands(self):
        assert self._commands.encoder is self, "the encoder has ended"
        return self._commands

    @message("setComputePipelineState:", MTLComputePipelineState)
    def set_pipeline(self, pipeline):
        self.commands.retained.append(pipeline.retain())
        self.pipeline = pipeline

    @message("setBytes:length:atIndex:", int, int, int)
    def set_bytes(self, start, length, index):
        assert 0 < length <= 4096 and index == 0, "setBytes takes at most 4096 bytes"
        self.arguments = ctypes.string_at(start, length)

    @message("setBuffer:offset:atIndex:", MTLBuffer, int, int)
    def set_buffer(self, buffer, offset, index):
        assert offset < buffer.length and index == 0
        self.commands.retained.append(buffer.retain())
        self.arguments = (ctypes.c_char * (buffer.length - offset)).from_address(buffer.contents() + offset)

    @message("useResource:usage:", MTLBuffer, int)
    def use(self, buffer, usage):
        assert usage == 3, "kernels may read and write any buffer"
        self.resident[buffer] = range(buffer.address(), buffer.address() + buffer.length + 1)

    @message("dispatchThreadgroups:threadsPerThreadgroup:", Size, Size)
    def dispatch(self, grid, group):
        assert self.pipeline and self.arguments is not None, "nothing is bound"
        assert grid[1:] == group[1:] == (1, 1) and 0 < grid[0] < 2**32, f"a grid of {grid} is past the limits"
        assert 0 < group[0] <= self.pipeline.most_threads(), f"a threadgroup of {group} is past the limits"
        fields, used = self.pipeline.signature.fields, []
        for alignment, word in zip(
            fields, struct.unpack_from(f"{len(fields)}Q", self.arguments), strict=True
        ):
            if alignment:
                owner = next((b for b in reversed(self.resident) if word in self.resident[b]), None)
                assert owner, f"{word:#x} is not the GPU's address of a buffer that this encoder uses"
                assert word % alignment == 0, f"{word:#x} is not aligned"
                used.append(owner)
        self.commands.queue.gpu.counts["launches"] += 1
        self.commands.work.append((self.pipeline.entry, grid[0], group[0], self.arguments, used))

    @message("endEncoding")
    def end(self):
        self.commands.encoder = None

    def deallocate(self):
        assert self._commands.encoder is not self, "an encoder was freed without endEncoding"


class MTLCommandBuffer(NSObject):
    def __init__(self, queue):
        super().__init__(queue.system)
        self.queue, self.state, self.encoder, self.failure = queue, NOT_ENQUEUED, None, None
        self.work, self.retained = [], []

    @message("computeCommandEncoder")
    def new_encoder(self):
        assert self.state == NOT_ENQUEUED and not self.encoder, "the command buffer takes no new encoder"
        self.encoder = MTLComputeCommandEncoder(self)
        return self.encoder.autorelease()

    @message("commit")
    def commit(self):
        assert self.state == NOT_ENQUEUED and not self.encoder, "committed twice, or with an open encoder"
        self.state = COMMITTED
        self.queue.pending.append(self.retain())
        self.queue.gpu.counts["commits"] += 1

    @message("waitUntilCompleted")
    def wait(self):
        assert self.state != NOT_ENQUEUED, "a wait for work that was never committed would hang"
        while self.state == COMMITTED:
            self.queue.pending.pop(0).run()

    def run(self):
        queue = self.queue
        self.state, self.failure = FAILED, queue.gpu.failure
        if queue.is_ignored:
            self.failure = 4, "Ignored (for causing prior/excessive GPU errors)"
        elif sum(blocks for _, blocks, *_ in self.work) > queue.gpu.patience:
            self.failure = 2, "Caused GPU Timeout Error"
        queue.is_ignored = bool(self.failure)
        for entry, blocks, threads, arguments, used in () if self.failure else self.work:
            assert all(buffer.references for buffer in used), "a buffer was freed while queued work used it"
            problem = self.system.library.standin_run(blocks, threads, entry, arguments)
            assert not problem, problem.decode()
        self.state = FAILED if self.failure else COMPLETED
        self.release()

    @message("status")
    def status(self):
        return self.state

    @message("error")
    def error(self):
        return self.failure and NSError(self.system, *self.failure).autorelease()

    def deallocate(self):
        for each in self.retained:
            each.release()


class MTLCommandQueue(NSObject):
    def __init__(self, gpu):
        super().__init__(gpu.system)
        self.gpu, self.pending, self.is_ignored = gpu, [], False

    @message("commandBuffer")
    def command_buffer(self):
        assert len(self.pending) < 64, "a full queue would block"
        return MTLCommandBuffer(self).autorelease()


class MTLDevice(NSObject):
    """Tests may set `families`, `capacity`, `failure` and `patience`.

    `failure` is the code and text of an NSError. `patience` is the most threadgroups in a command buffer.
    """

    families, capacity, failure, patience = (1007, 5001), 1 << 32, None, 1 << 15

    def __init__(self, system):
        super().__init__(system)
        self.allocated, self.counts = 0, Counter()

    @message("supportsFamily:", int)
    def supports(self, family):
        return family in self.families

    @message("maxBufferLength")
    def longest(self):
        return 1 << 31

    @message("recommendedMaxWorkingSetSize")
    def working_set(self):
        return self.capacity

    @message("newCommandQueue")
    def new_queue(self):
        return MTLCommandQueue(self)

    @message("newBufferWithLength:options:", int, int)
    def new_buffer(self, length, options):
        assert 0 < length <= self.longest() and options == 0, f"no shared buffer has {length} bytes"
        return MTLBuffer(self, length) if self.allocated + length <= self.capacity else None

    @message("newLibraryWithSource:options:error:", NSString, MTLCompileOptions, int)
    def new_library(self, source, options, error):
        assert not options.fast_math, "fast-math is on"
        assert options.version == 3 << 16, "metal_stdlib stands in for version 3.0"
        try:
            path, functions = shaders.build(source.text)
        except AssertionError as refusal:
            report = NSError(self.system, 3, str(refusal)).autorelease()
            ctypes.c_ulong.from_address(error).value = report.handle
            return None
        self.counts["modules"] += 1
        library = MTLLibrary(self.system)
        library.code, library.functions = ctypes.CDLL(path), functions
        return library

    @message("newComputePipelineStateWithFunction:error:", MTLFunction, int)
    def new_pipeline(self, function, error):
        pipeline = MTLComputePipelineState(self.system)
        pipeline.entry, pipeline.signature = function.entry, function.signature
        return pipeline

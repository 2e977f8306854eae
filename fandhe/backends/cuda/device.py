"""One GPU: its primary context, which other libraries share, and a stream of our own."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fandhe.backends.cuda import compiler
from fandhe.backends.cuda.allocator import Block, Pool
from fandhe.backends.cuda.blas import Blas
from fandhe.backends.cuda.dialect import CudaDialect
from fandhe.backends.cuda.libraries import driver, ffi
from fandhe.backends.gpu.device import Address, Device
from fandhe.backends.gpu.dialect import THREADS
from fandhe.backends.gpu.gemm_layout import GemmLayout
from fandhe.core.foreign import NDArray

# For each compiled function, the sets of addresses that are remembered.
_MOST_GRAPHS = 16


def _pointer(address: Address) -> int:
    return int(address.memory.pointer + address.offset)


class _Owned:
    """A handle, and the name of the driver's function that destroys it once this is gone."""

    def __init__(self, handle: Any, destroy: str, garbage: deque[tuple[str, Any]]) -> None:
        self.handle = handle
        weakref.finalize(self, garbage.append, (destroy, handle))


class CudaDevice(Device):
    replays = True

    def __init__(self, index: int) -> None:
        self.name, self.index, self.dialect = f"cuda:{index}", index, CudaDialect()
        self._cu = cu = driver()
        device = cu.get("cuDeviceGet", "CUdevice", index)
        major, minor = (
            cu.get("cuDeviceGetAttribute", "int", attribute, device)
            for attribute in (
                cu.raw.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                cu.raw.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        self._architecture = f"sm_{major}{minor}"
        self._context = cu.get("cuDevicePrimaryCtxRetain", "CUcontext", device)
        self._lock = threading.RLock()
        self._garbage: deque[tuple[str, Any]] = deque()
        self._pool = Pool(self.name, self.synchronize)
        with self.active():
            self.stream = cu.get("cuStreamCreate", "CUstream", cu.raw.CU_STREAM_NON_BLOCKING)
            self._event = cu.get("cuEventCreate", "CUevent", cu.raw.CU_EVENT_DISABLE_TIMING)
            self._blas = Blas(self.stream, self._pool)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with self._lock:
            self._cu.cuCtxPushCurrent_v2(self._context)
            try:
                yield
            finally:
                self._cu.get("cuCtxPopCurrent_v2", "CUcontext")

    def allocate(self, nbytes: int) -> Block:
        return self._pool.allocate(nbytes)

    def upload(self, target: Address, source: NDArray) -> None:
        self.counts["uploaded"] += source.nbytes
        self._cu.cuMemcpyHtoDAsync_v2(_pointer(target), ffi().from_buffer(source), source.nbytes, self.stream)
        # The driver has by now staged ordinary memory. Memory that it knows is pinned, and is read later.
        raw, kind = self._cu.raw, ffi().new("unsigned int *")
        code = raw.cuPointerGetAttribute(kind, raw.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, source.ctypes.data)
        if code != raw.CUDA_ERROR_INVALID_VALUE:
            self._cu.check("cuPointerGetAttribute", code)
            self.synchronize()

    def download(self, target: NDArray, source: Address) -> None:
        self.counts["downloaded"] += target.nbytes
        self._cu.cuMemcpyDtoHAsync_v2(ffi().from_buffer(target), _pointer(source), target.nbytes, self.stream)
        self.synchronize()

    def copy(self, target: Address, source: Address, nbytes: int) -> None:
        self.counts["copies"] += 1
        self._cu.cuMemcpyDtoDAsync_v2(_pointer(target), _pointer(source), nbytes, self.stream)

    def synchronize(self) -> None:
        # What died before this wait is no longer queued after it, so it can be destroyed.
        dead = len(self._garbage)
        self.counts["waits"] += 1
        self._cu.cuStreamSynchronize(self.stream)
        for _ in range(dead):
            destroy, handle = self._garbage.popleft()
            getattr(self._cu, destroy)(handle)

    def make_stream_wait(self, stream: int) -> None:
        """Makes another library's stream wait for the work that is queued on ours."""
        self._cu.cuEventRecord(self._event, self.stream)
        self._cu.cuStreamWaitEvent(ffi().cast("CUstream", stream), self._event, 0)

    def compile(self, source: str, names: Sequence[str]) -> list[Any]:
        self.counts["modules"] += 1
        image = compiler.cubin(source, self._architecture)
        module = _Owned(self._cu.get("cuModuleLoadData", "CUmodule", image), "cuModuleUnload", self._garbage)
        return [
            (self._cu.get("cuModuleGetFunction", "CUfunction", module.handle, name.encode()), module)
            for name in names
        ]

    def launch(self, kernel: Any, blocks: int, buffers: Sequence[Address], numbers: Sequence[int]) -> None:
        self.counts["launches"] += 1
        words = ffi().new("int64_t[]", [*map(_pointer, buffers), *numbers])
        arguments = [words + i for i in range(len(words))]
        self._cu.cuLaunchKernel(kernel[0], blocks, 1, 1, THREADS, 1, 1, 0, self.stream, arguments, ffi().NULL)

    def gemm(self, product: GemmLayout, a: Address, b: Address, c: Address) -> None:
        self.counts["library_calls"] += 1
        self._blas.gemm(product, _pointer(a), _pointer(b), _pointer(c))

    def repeat(self, work: Callable[[], None], memories: Sequence[Block], graphs: dict[Any, Any]) -> None:
        """A graph holds addresses, so one is recorded for each set of them that comes a second time."""
        key = (self._pool.releases, *[memory.pointer for memory in memories])
        if key not in graphs:
            if len(graphs) == _MOST_GRAPHS:
                del graphs[next(iter(graphs))]
            graphs[key] = None
            return work()
        graph = graphs[key] = graphs.pop(key) or self._record(work)
        self.counts["replays"] += 1
        self._cu.cuGraphLaunch(graph.handle, self.stream)

    def _record(self, work: Callable[[], None]) -> _Owned:
        cu, graph = self._cu, ffi().new("CUgraph *")
        cu.cuStreamBeginCapture_v2(self.stream, cu.raw.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        try:
            try:
                work()
            finally:
                cu.cuStreamEndCapture(self.stream, graph)
            ready = cu.get("cuGraphInstantiateWithFlags", "CUgraphExec", graph[0], 0)
            return _Owned(ready, "cuGraphExecDestroy", self._garbage)
        finally:
            if graph[0]:
                cu.cuGraphDestroy(graph[0])

"""One GPU: its primary context, which other libraries share, and a stream of our own."""

from __future__ import annotations

import functools
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from fandhe.backends.cuda import compiler, libraries
from fandhe.backends.cuda.allocator import Block, Pool
from fandhe.backends.cuda.blas import Blas
from fandhe.backends.cuda.dialect import CudaDialect
from fandhe.backends.cuda.fft import Fourier
from fandhe.backends.cuda.graphs import Graphs
from fandhe.backends.cuda.libraries import Library, driver, ffi
from fandhe.backends.cuda.pinned import Mailboxes, UploadRing
from fandhe.backends.cuda.solver import Solver
from fandhe.backends.gpu.device import Address, Device, Mailbox, Replayer, Signature
from fandhe.backends.gpu.dialect import THREADS
from fandhe.backends.gpu.gemm_layout import GemmLayout
from fandhe.backends.gpu.routines.fourier import fft_p
from fandhe.backends.gpu.routines.lapack import trsm_p
from fandhe.backends.headers import header
from fandhe.compiler import ir
from fandhe.core.errors import DeviceError
from fandhe.core.foreign import NDArray

# cuBLAS multiplies bfloat16 from this compute capability on.
_HALF_PRODUCTS = 80
# Dead graphs are destroyed at the next wait. A program that never waits is made to, once it has so many.
_MOST_GARBAGE = 256


def _pointer(address: Address) -> int:
    return int(address.memory.pointer + address.offset)


class _Owned:
    """A handle, and the name of the driver's function that destroys it once this is gone."""

    def __init__(self, handle: Any, destroy: str, garbage: deque[tuple[str, Any]]) -> None:
        self.handle = handle
        weakref.finalize(self, garbage.append, (destroy, handle))


class _Current:
    """Holds the device's lock and makes its context current. It then restores the thread's own context."""

    def __init__(self, cu: Library, context: Any) -> None:
        self._cu, self._context = cu, context
        self._lock, self._popped = threading.RLock(), ffi().new("CUcontext *")

    def __enter__(self) -> None:
        libraries.refuse_if_forked()
        self._lock.acquire()
        try:
            self._cu.cuCtxPushCurrent_v2(self._context)
        except BaseException:
            self._lock.release()
            raise

    def __exit__(self, *error: object) -> None:
        try:
            self._cu.cuCtxPopCurrent_v2(self._popped)
        finally:
            self._lock.release()


class CudaDevice(Device):
    def __init__(self, index: int) -> None:
        self.name, self.index, self.dialect = f"cuda:{index}", index, CudaDialect()
        self._cu = cu = driver()
        capability = libraries.capabilities()[index]
        self.architecture = compiler.architecture_for(capability)
        self.dialect.half_gemm = capability >= _HALF_PRODUCTS
        context = cu.get("cuDevicePrimaryCtxRetain", "CUcontext", cu.get("cuDeviceGet", "CUdevice", index))
        self._current = _Current(cu, context)
        self._garbage: deque[tuple[str, Any]] = deque()
        self.pool = Pool(self.name, self.synchronize, self.counts)
        with self.active():
            self.stream = cu.get("cuStreamCreate", "CUstream", cu.raw.CU_STREAM_NON_BLOCKING)
            self._event = cu.get("cuEventCreate", "CUevent", cu.raw.CU_EVENT_DISABLE_TIMING)
            self._blas = Blas(self.stream, self.pool)
            (self._stager,) = self.compile(header("cuda", "staging.h"), ["stage"])
        self._uploads, self._mailboxes = UploadRing(cu, self.stream, self.counts), Mailboxes(cu, self.stream)

    def active(self) -> _Current:
        return self._current

    # Memory.

    def allocate(self, nbytes: int) -> Block:
        return self.pool.allocate(nbytes)

    def allocator(self, sizes: Sequence[int]) -> Callable[[], list[Block]]:
        return self.pool.allocator(sizes)

    def upload(self, target: Address, source: NDArray) -> None:
        self.counts["uploaded"] += source.nbytes
        self._uploads.upload(_pointer(target), source)

    def download(self, target: NDArray, source: Address) -> None:
        self.counts["downloaded"] += target.nbytes
        self._cu.cuMemcpyDtoHAsync_v2(ffi().from_buffer(target), _pointer(source), target.nbytes, self.stream)
        self.synchronize()

    def copy(self, target: Address, source: Address, nbytes: int) -> None:
        self.counts["copies"] += 1
        self._cu.cuMemcpyDtoDAsync_v2(_pointer(target), _pointer(source), nbytes, self.stream)

    def mailbox(self) -> Mailbox:
        self.counts["downloaded"] += Mailbox.BYTES
        return self._mailboxes.take()

    # Order.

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

    # Kernels.

    def with_room(self, request: Callable[..., Any], *args: Any) -> Any:
        """`request(*args)`, for a call in which the driver or a library may allocate memory of its own."""
        return request(*args) if self.is_capturing else self.pool.retry(request, *args)

    def compile(self, source: str, names: Sequence[str]) -> list[Any]:
        get, image = self._cu.get, compiler.cubin(source, self.architecture)
        handle = self.with_room(get, "cuModuleLoadData", "CUmodule", image)
        module = _Owned(handle, "cuModuleUnload", self._garbage)
        self.counts["modules"] += 1
        # With lazy loading, which is the default, it is this that puts a kernel on the GPU.
        return [
            (self.with_room(get, "cuModuleGetFunction", "CUfunction", handle, name.encode()), module)
            for name in names
        ]

    def _launch(self, kernel: Any, blocks: int, arguments: Any) -> None:
        launch, null = self._cu.cuLaunchKernel, ffi().NULL
        self.with_room(launch, kernel[0], blocks, 1, 1, THREADS, 1, 1, 0, self.stream, arguments, null)

    def launch(self, kernel: Any, blocks: int, buffers: Sequence[Address], numbers: Sequence[int]) -> None:
        self.counts["launches"] += 1
        words = ffi().new("int64_t[]", [*map(_pointer, buffers), *numbers])
        self._launch(kernel, blocks, [words + i for i in range(len(words))])

    def gemm(self, product: GemmLayout, a: Address, b: Address, c: Address) -> None:
        self.counts["library_calls"] += 1
        self.with_room(self._blas.gemm, product, _pointer(a), _pointer(b), _pointer(c))

    @functools.cached_property
    def _fourier(self) -> Fourier:
        return Fourier(self.stream, self.pool, self.synchronize)

    @functools.cached_property
    def _solver(self) -> Solver:
        return Solver(self.stream, self.pool)

    def call(self, call: ir.DeviceCall, operands: Sequence[Address], results: Sequence[Address]) -> None:
        self.counts["library_calls"] += 1
        pointers = list(map(_pointer, (*operands, *results)))
        if call.primitive is fft_p:
            if len(results) > 1:
                self.copy(results[1], operands[0], call.inputs[0][0].nbytes)
            source = pointers[-1] if len(results) > 1 else pointers[0]
            self.with_room(self._fourier.transform, call, source, pointers[1])
            return

        def in_place() -> None:
            is_trsm = call.primitive is trsm_p
            self.copy(results[0], operands[is_trsm], call.outputs[0][0].nbytes)
            (self._blas.trsm if is_trsm else self._solver.factorise)(call, pointers)

        self.with_room(in_place)

    # Graphs.

    def replayer(self, signature: Signature) -> Replayer:
        return Graphs(self, signature)

    def stage(self, blocks: int, arguments: Any) -> None:
        """Launches staging.h."""
        self.counts["copies"] += 1
        self._launch(self._stager, blocks, arguments)

    def capture(self, work: Callable[[], None]) -> Callable[[], None] | None:
        if len(self._garbage) > _MOST_GARBAGE:
            self.synchronize()
        try:
            with self.counting_apart() as added:
                graph = _Owned(self._instantiate(work), "cuGraphExecDestroy", self._garbage)
        except (DeviceError, MemoryError):
            # Nothing has run. A fault that has nothing to do with graphs will come again without one.
            self.counts["failed_graphs"] += 1
            return None
        self.counts["graphs"] += 1
        return functools.partial(self._replay, graph, [*added.items(), ("replays", 1)])

    def _instantiate(self, work: Callable[[], None]) -> Any:
        cu, graph = self._cu, ffi().new("CUgraph *")
        # In the other modes, a destructor of another library's that the collector ran here would fail.
        cu.cuStreamBeginCapture_v2(self.stream, cu.raw.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            try:
                self.is_capturing = True
                work()
            finally:
                self.is_capturing = False
                code = cu.raw.cuStreamEndCapture(self.stream, graph)
            cu.check("cuStreamEndCapture", code)
            return self.with_room(cu.get, "cuGraphInstantiateWithFlags", "CUgraphExec", graph[0], 0)
        finally:
            if graph[0]:
                cu.cuGraphDestroy(graph[0])

    def _replay(self, graph: _Owned, added: list[tuple[str, int]]) -> None:
        self.with_room(self._cu.cuGraphLaunch, graph.handle, self.stream)
        counts = self.counts
        for kind, count in added:
            counts[kind] += count

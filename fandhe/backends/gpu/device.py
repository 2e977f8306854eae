"""The interface of a GPU back end: memory, a compiler, and one queue that runs work in order."""

from __future__ import annotations

import abc
import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

from fandhe.backends.gpu.dialect import GpuDialect
from fandhe.backends.gpu.gemm_layout import GemmLayout
from fandhe.backends.gpu.thread_statements import Body
from fandhe.compiler import ir
from fandhe.core.foreign import NDArray

# A back end's own object. Dropping it gives the memory back, which must be safe while queued work uses it.
# Its `verdict` starts as None (see `verdicts`), and `lent` says whether another library can write to it.
Memory = Any
# The counts that a recording adds each time it is replayed.
QUEUED = ("launches", "library_calls", "copies")


class Address(NamedTuple):
    memory: Memory
    offset: int = 0  # in bytes


class Mailbox(abc.ABC):
    """Three int64s that come back from the GPU without the host waiting. The first is at least -1."""

    BYTES: ClassVar[int] = 24

    @abc.abstractmethod
    def fill(self, source: Address) -> None:
        """Queues the copy."""

    @abc.abstractmethod
    def peek(self) -> Sequence[int] | None:
        """The words, once the first has come. The others are there after `Device.synchronize`."""

    @abc.abstractmethod
    def recycle(self) -> None:
        """Gives it back, once the words have come."""


class Queue(Protocol):
    def __call__(
        self, arena: Memory, arrays: Sequence[Address], mailbox: Mailbox | None, recordings: Any = None
    ) -> None:
        """Queues a whole call. `recordings` are the `Recordings` of earlier calls with these addresses."""


class Signature(NamedTuple):
    """The bytes that a compiled function uses, where its report is in the arena, and how much it queues."""

    inputs: list[int]
    outputs: list[int]
    arena: int
    report: int | None
    steps: int
    # The results that start with the elements of a donated argument, which then counts as 0 bytes.
    updated: frozenset[int]
    # Whether one recording can hold it all. If not, it is too long, or the host looks at values on the way.
    whole: bool


class Replayer(abc.ABC):
    """Runs one compiled function, from a recording where it can."""

    @abc.abstractmethod
    def __call__(self, queue: Queue, memories: list[Memory], mailbox: Mailbox | None) -> None:
        """Does what `queue` does with a new arena and the starts of `memories`."""


class Device(abc.ABC):
    """One GPU. Its methods are called within `active()`. No copy or launch is empty."""

    name: str
    dialect: GpuDialect
    is_capturing = False

    @functools.cached_property
    def counts(self) -> Counter[str]:
        """What the device has been asked to do so far: see `backends.devices.counters`."""
        return Counter()

    @functools.cached_property
    def generic_kernels(self) -> dict[Body, Any]:
        """The kernels that have been compiled for single primitives."""
        return {}

    @abc.abstractmethod
    def active(self) -> contextlib.AbstractContextManager[object]:
        """Gives this thread the device to itself. It nests. Its end submits all queued work."""

    @abc.abstractmethod
    def allocate(self, nbytes: int) -> Memory:
        """Memory of any size, even 0, with any contents. Raises MemoryError."""

    def allocator(self, sizes: Sequence[int]) -> Callable[[], list[Memory]]:
        """A function that allocates each of these sizes."""
        return lambda: list(map(self.allocate, sizes))

    def reuse(self, memory: Memory) -> Memory:
        """The memory of a donated array, which this call is about to write."""
        return memory

    def put(self, source: NDArray) -> Memory:
        """New memory with a copy of contiguous bytes, of which there may be none."""
        memory = self.allocate(source.nbytes)
        if source.nbytes:
            self.upload(Address(memory), source)
        return memory

    @abc.abstractmethod
    def mailbox(self) -> Mailbox:
        """One that is empty."""

    @abc.abstractmethod
    def upload(self, target: Address, source: NDArray) -> None:
        """Queues a copy of contiguous bytes. `source` may change as soon as this returns."""

    @abc.abstractmethod
    def download(self, target: NDArray, source: Address) -> None:
        """Waits for queued work, and fills contiguous bytes."""

    @abc.abstractmethod
    def copy(self, target: Address, source: Address, nbytes: int) -> None:
        """Queues a copy."""

    @abc.abstractmethod
    def compile(self, source: str, names: Sequence[str]) -> list[Any]:
        """The kernels of these names, for `launch`. Each keeps its own code loaded."""

    @abc.abstractmethod
    def launch(self, kernel: Any, blocks: int, buffers: Sequence[Address], numbers: Sequence[int]) -> None:
        """Queues a kernel on `blocks` blocks of `THREADS` threads."""

    @abc.abstractmethod
    def synchronize(self) -> None:
        """Waits for queued work."""

    def gemm(self, product: GemmLayout, a: Address, b: Address, c: Address) -> None:
        """Queues `c = a @ b`. Needed only if the dialect has no `gemm_kernel`.

        The addresses include the layout's offsets.
        """
        raise NotImplementedError

    @contextlib.contextmanager
    def counting_apart(self) -> Iterator[dict[str, int]]:
        """For a block that only records work. Its `QUEUED` counts go to the dict instead."""
        apart = {kind: -self.counts[kind] for kind in QUEUED}
        try:
            yield apart
        finally:
            for kind in QUEUED:
                apart[kind] += self.counts[kind]
            self.counts.subtract(apart)

    def call(self, call: ir.DeviceCall, operands: Sequence[Address], results: Sequence[Address]) -> None:
        """Queues a routine of a library. Needed only if the dialect `has_library`."""
        raise NotImplementedError

    def capture(self, work: Callable[[], None]) -> Callable[[], None] | None:
        """A function that queues as one graph what `work` would queue, or None if the device cannot."""
        return None

    def replayer(self, signature: Signature) -> Replayer | None:
        """None if the device cannot record work and replay it."""
        return None

"""The interface of a GPU back end: memory, a compiler, and one queue that runs work in order."""

from __future__ import annotations

import abc
import functools
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from fandhe.backends.gpu.dialect import GpuDialect
from fandhe.backends.gpu.gemm_layout import GemmLayout
from fandhe.backends.gpu.thread_statements import Body
from fandhe.core.foreign import NDArray

# A back end's own object. Dropping it gives the memory back, which must be safe while queued work uses it.
Memory = Any


class Address(NamedTuple):
    memory: Memory
    offset: int = 0  # in bytes


class Device(abc.ABC):
    """One GPU. Its methods are called within `active()`. No copy or launch is empty."""

    name: str
    dialect: GpuDialect
    # Whether `repeat` is quicker for memories that it has met before.
    replays: bool = False

    @functools.cached_property
    def counts(self) -> Counter[str]:
        """What the device has been asked to do so far: see `backends.devices.counters`."""
        return Counter()

    @functools.cached_property
    def generic_kernels(self) -> dict[Body, Any]:
        """The kernels that have been compiled for single primitives."""
        return {}

    @abc.abstractmethod
    def active(self) -> AbstractContextManager[object]:
        """Gives this thread the device to itself. It nests. Its end submits all queued work."""

    @abc.abstractmethod
    def allocate(self, nbytes: int) -> Memory:
        """Memory of any size, even 0, with any contents. Raises MemoryError."""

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

    def repeat(self, work: Callable[[], None], memories: Sequence[Memory], graphs: dict[Any, Any]) -> None:
        """Does `work`, which only queues kernels, products and copies, and always the same for `memories`.

        A device that can record work and replay it keeps its recordings in `graphs`.
        """
        work()

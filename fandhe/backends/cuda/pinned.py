"""Page-locked host memory. A copy to or from any other kind may make the host wait for the stream."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from fandhe.backends.cuda.libraries import Library, ffi
from fandhe.backends.gpu.device import Address, Mailbox
from fandhe.core.foreign import NDArray

# CU_MEMHOSTALLOC_DEVICEMAP, which is a macro.
_MAPPED = 2
_SEGMENT_BYTES = 4 << 20
# With so many still to be read, the host is far enough ahead of the GPU, and waits.
_MOST_SEGMENTS = 32
_ALIGNMENT = 256
_MAILBOX_BYTES, _MAILBOXES_AT_ONCE = 32, 512
_EMPTY = -2


def _allocate(cu: Library, nbytes: int) -> Any:
    return ffi().cast("char *", cu.get("cuMemHostAlloc", "void *", nbytes, _MAPPED))


class _Segment(NamedTuple):
    start: Any
    # Recorded after the last copy from it.
    event: Any


class UploadRing:
    """Uploads go through a ring of segments. One is written again only once the GPU has read all of it."""

    def __init__(self, cu: Library, stream: Any, counts: Counter[str]) -> None:
        self._cu, self._stream, self._counts, self._ffi = cu, stream, counts, ffi()
        self._full: deque[_Segment] = deque()
        self._current: _Segment | None = None
        self._used = 0

    def upload(self, target: int, source: NDArray) -> None:
        data, length = self._ffi.from_buffer(source), source.nbytes
        for start in range(0, length, _SEGMENT_BYTES):
            nbytes = min(_SEGMENT_BYTES, length - start)
            place = self._reserve(nbytes)
            self._ffi.memmove(place, data + start, nbytes)
            self._cu.cuMemcpyHtoDAsync_v2(target + start, place, nbytes, self._stream)

    def _reserve(self, nbytes: int) -> Any:
        if self._current is not None and self._used + nbytes > _SEGMENT_BYTES:
            full, self._current = self._current, None
            self._cu.cuEventRecord(full.event, self._stream)
            self._full.append(full)
        if self._current is None:
            self._current, self._used = self._idle_segment(), 0
        place = self._current.start + self._used
        self._used += -(-nbytes // _ALIGNMENT) * _ALIGNMENT
        return place

    def _idle_segment(self) -> _Segment:
        cu = self._cu
        if self._full and (code := cu.raw.cuEventQuery(self._full[0].event)) != cu.raw.CUDA_ERROR_NOT_READY:
            cu.check("cuEventQuery", code)
            return self._full.popleft()
        if len(self._full) < _MOST_SEGMENTS:
            try:
                start = _allocate(cu, _SEGMENT_BYTES)
                return _Segment(start, cu.get("cuEventCreate", "CUevent", cu.raw.CU_EVENT_DISABLE_TIMING))
            except MemoryError:
                if not self._full:
                    raise
        self._counts["waits"] += 1
        cu.cuEventSynchronize(self._full[0].event)
        return self._full.popleft()


class PinnedMailbox(Mailbox):
    """Words that the GPU writes at `pointer`. The host sees them arrive without calling the driver."""

    def __init__(self, owner: Mailboxes, words: Any, pointer: int) -> None:
        self._owner, self.words, self.pointer = owner, words, pointer

    def fill(self, source: Address) -> None:
        owner, start = self._owner, source.memory.pointer + source.offset
        owner.cu.cuMemcpyDtoHAsync_v2(self.words, start, self.BYTES, owner.stream)

    def peek(self) -> Sequence[int] | None:
        return None if self.words[0] == _EMPTY else self.words

    def recycle(self) -> None:
        self._owner.spare.append(self)


class Mailboxes:
    def __init__(self, cu: Library, stream: Any) -> None:
        self.cu, self.stream = cu, stream
        self.spare: list[PinnedMailbox] = []

    def take(self) -> PinnedMailbox:
        if not self.spare:
            length = _MAILBOXES_AT_ONCE * _MAILBOX_BYTES
            start = _allocate(self.cu, length)
            pointer = self.cu.get("cuMemHostGetDevicePointer_v2", "CUdeviceptr", start, 0)
            for at in range(0, length, _MAILBOX_BYTES):
                self.spare.append(PinnedMailbox(self, ffi().cast("int64_t *", start + at), pointer + at))
        mailbox = self.spare.pop()
        mailbox.words[0] = _EMPTY
        return mailbox

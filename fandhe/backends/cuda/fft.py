"""Fourier transforms, by cuFFT."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from fandhe.backends.cuda.allocator import Block, Pool
from fandhe.backends.cuda.libraries import cufft, ffi
from fandhe.compiler import ir

_TYPES = {
    ("complex64", "complex64"): "C2C",
    ("float32", "complex64"): "R2C",
    ("complex64", "float32"): "C2R",
    ("complex128", "complex128"): "Z2Z",
    ("float64", "complex128"): "D2Z",
    ("complex128", "float64"): "Z2D",
}
_DIRECTIONS = {"fft": [-1], "ifft": [1], "rfft": [], "irfft": []}
# A plan holds tables on the GPU. This many are kept beyond those of compiled functions.
_RECENT_PLANS = 16


class _Plan:
    def __init__(self, stream: Any, dead: deque[int], kind: str, n: int, outer: int, inner: int) -> None:
        library, work = cufft(), ffi().new("size_t *")
        self.handle = library.get("cufftCreate", "cufftHandle")
        weakref.finalize(self, dead.append, self.handle)
        library.cufftSetAutoAllocation(self.handle, 0)
        sizes = ffi().new("long long[]", [n])
        # Without the sizes of the arrays, cuFFT ignores the strides, and takes each signal to be contiguous.
        layout = (sizes, inner, 1) if inner > 1 else (ffi().NULL, 1, 0)
        code = getattr(library.raw, f"CUFFT_{kind}")
        library.cufftMakePlanMany64(self.handle, 1, sizes, *layout, *layout, code, outer * inner, work)
        library.cufftSetStream(self.handle, stream)
        self.work_bytes = int(work[0])


class Fourier:
    def __init__(self, stream: Any, pool: Pool, synchronize: Callable[[], None]) -> None:
        self._stream, self._pool, self._synchronize = stream, pool, synchronize
        self._recent: dict[tuple[str, int, int, int], _Plan] = {}
        # A graph holds the addresses of a plan's tables and of its work area.
        self._lasting: weakref.WeakKeyDictionary[ir.DeviceCall, tuple[_Plan, Block]] = (
            weakref.WeakKeyDictionary()
        )
        self._dead: deque[int] = deque()

    def _plan(self, key: tuple[str, int, int, int]) -> _Plan:
        if key not in self._recent and len(self._dead) >= _RECENT_PLANS // 4:
            count = len(self._dead)
            self._synchronize()
            for _ in range(count):
                cufft().cufftDestroy(self._dead.popleft())
        plan = self._recent.pop(key) if key in self._recent else _Plan(self._stream, self._dead, *key)
        self._recent[key] = plan
        if len(self._recent) > _RECENT_PLANS:
            del self._recent[next(iter(self._recent))]
        return plan

    def transform(self, call: ir.DeviceCall, x: int, out: int) -> None:
        given, made = call.inputs[0][1], call.outputs[0][1]
        kind = _TYPES[given.dtype.name, made.dtype.name]
        if call in self._lasting:
            plan, work = self._lasting[call]
        else:
            plan = self._plan((kind, call.params["n"], given.shape[0], given.shape[2]))
            # Transforms run one at a time, so those of one plan share an area.
            areas = (area for other, area in self._lasting.values() if other is plan)
            work = next(areas, None) or self._pool.allocate(plan.work_bytes)
            if call.params["lasting"]:
                self._lasting[call] = plan, work
        area, *arrays = (ffi().cast("void *", pointer) for pointer in (work.pointer, x, out))
        cufft().cufftSetWorkArea(plan.handle, area)
        getattr(cufft(), f"cufftExec{kind}")(plan.handle, *arrays, *_DIRECTIONS[call.params["kind"]])

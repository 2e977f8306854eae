"""The primitives that only a GPU's last tape pass records. They have no rules, and no reference."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fandhe.backends.gpu.dialect import GpuDialect
from fandhe.backends.gpu.thread_statements import KernelFrame, ThreadStatements
from fandhe.compiler import ir
from fandhe.compiler.ir import indices
from fandhe.core.dtypes import DType
from fandhe.core.lowering import Lowering, NativeCall
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Shape, Spec

# Kernels count elements in 32 bits, and some step past the end by a tile or two.
MOST_ELEMENTS = (1 << 31) - (1 << 16)


class Target(NamedTuple):
    """What a rule compiles for. The kernels of a `generic` plan take their sizes as arguments."""

    dialect: GpuDialect
    generic: bool


class Operand(NamedTuple):
    """An operand or a result, as a kernel sees it. Strides count elements."""

    pointer: str
    shape: Shape
    strides: Shape
    dtype: DType


class DevicePrimitive(Primitive):
    """One call of a library. The parameter `results` has the specs of its results and its scratch arrays."""

    multiple = True

    def __init__(self, name: str, *, strided: bool = False, replays: bool = False) -> None:
        super().__init__(f"device_{name}")
        # Whether it only queues work, and so can be part of a graph.
        self.replays = replays
        self._lowering = NativeCall(name, "", (), {}, strided=strided)

    def infer(self, *args: Spec, results: Sequence[Spec], **params: Any) -> list[Spec]:
        return list(results)

    def lower(self, *args: Spec, **params: Any) -> Lowering:
        return self._lowering


class KernelPrimitive(DevicePrimitive):
    """One launch. `write(frame, *operands, *results, **params)` gives the kernel's lines and its blocks."""

    def __init__(
        self, name: str, write: Callable[..., tuple[list[str], int]], *, strided: bool = False
    ) -> None:
        super().__init__(name, strided=strided, replays=True)
        self._write = write

    def render(self, frame: KernelFrame, call: ir.DeviceCall) -> tuple[list[str], int]:
        def whole(buffer: ir.Buffer, spec: Spec, write: bool) -> Operand:
            strides = tuple(indices.strides(spec.shape))
            return Operand(frame.pointer(buffer, write=write), spec.shape, strides, spec.dtype)

        starts = ThreadStatements(frame)
        operands = [whole(*each, False) for each in call.inputs]
        for i, view in enumerate(call.views):
            pointer = f"{operands[i].pointer} + {starts.index(view.offset)}"
            operands[i] = operands[i]._replace(pointer=pointer, strides=view.strides)
        params = {name: value for name, value in call.params.items() if name != "results"}
        lines, blocks = self._write(frame, *operands, *(whole(*x, True) for x in call.outputs), **params)
        return [*starts.lines, *lines], blocks


def mark_device_calls(program: ir.Program) -> ir.Program:
    """The program, changed in place, with a `DeviceCall` for each `DevicePrimitive`."""
    for block in program.all_blocks():
        for i, step in enumerate(block):
            if isinstance(step, ir.HostCall) and isinstance(step.primitive, DevicePrimitive):
                block[i] = ir.DeviceCall(**vars(step))
    return program

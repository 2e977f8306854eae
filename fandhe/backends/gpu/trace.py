"""Runs primitives and tapes on the values that live on a GPU."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fandhe.backends.gpu.device import Address, Device, Memory
from fandhe.backends.gpu.executable import Executable, read, store
from fandhe.backends.gpu.host_checks import HostChecks
from fandhe.backends.gpu.verdicts import verdicts_of
from fandhe.control.call import barrier_p, call_p, checkpoint_p
from fandhe.control.custom import custom_jvp_p, custom_vjp_p
from fandhe.control.fused_attention import attention_gradient_p, attention_p
from fandhe.core import dtypes, placement
from fandhe.core.devices import DeviceTrace, DeviceValue, Donation, device_values
from fandhe.core.foreign import NDArray
from fandhe.core.ownership import compact
from fandhe.core.primitive import Flags, Primitive, watching
from fandhe.core.spec import Shape, Spec, Value, spec_of
from fandhe.core.tape import Equation, SideEffect, Tape, Var, acts
from fandhe.core.trace import Params, concrete
from fandhe.interpreters.jvp import recording
from fandhe.primitives import arithmetic, layout
from fandhe.primitives.contraction import matmul_p
from fandhe.primitives.elementwise import Elementwise, convert_p
from fandhe.primitives.linalg.matrices import MatrixPrimitive
from fandhe.primitives.spatial.convolution import Convolution
from fandhe.primitives.spatial.pooling import max_pool_p

# These matter only to derivatives. Op by op they run the function that they hold, which may be any Python.
_WRAPPERS = (custom_jvp_p, custom_vjp_p, checkpoint_p, barrier_p)


def _swapped(shape: Shape) -> Shape:
    return (*shape[:-2], *shape[:-3:-1])


def _tape_of(
    primitive: Primitive, stored: tuple[Spec, ...], specs: tuple[Spec, ...], turns: Flags, **params: Any
) -> Tape:
    """A tape that transposes, widens or broadcasts its inputs to `specs`, and applies a primitive."""
    inputs, equations, operands = list(map(Var, stored)), [], []
    for var, spec, turned in zip(inputs, specs, turns, strict=True):
        if turned:
            source, var = var, Var(Spec(spec.shape, var.dtype))
            equations.append(
                Equation(layout.transpose_p, (source,), (var,), {"axes": _swapped(tuple(range(var.ndim)))})
            )
        operands.append(var if spec_of(var) == spec else Var(spec))
        if var.dtype != spec.dtype:
            equations.append(Equation(convert_p, (var,), (operands[-1],), {"dtype": spec.dtype}))
        elif var.shape != spec.shape:
            equations.append(Equation(layout.broadcast_p, (var,), (operands[-1],), {"shape": spec.shape}))
    results = primitive.infer(*specs, **params)
    outputs = list(map(Var, results if primitive.multiple else [results]))
    return Tape(
        inputs, {}, [*equations, Equation(primitive, tuple(operands), tuple(outputs), params)], outputs
    )


_cached_tape_of = functools.lru_cache(maxsize=4096, typed=True)(_tape_of)


def _is_cacheable(primitive: Primitive, params: Params) -> bool:
    """Control flow and callbacks bring new parameters at each call, which a cache would keep alive."""
    try:
        hash(tuple(params.values()))
    except TypeError:
        return False
    plain = primitive in (max_pool_p, attention_p, attention_gradient_p) or isinstance(
        primitive, MatrixPrimitive
    )
    return plain or not primitive.multiple


def _flattened(gpu: GpuTrace, args: tuple[Value, ...], shape: Shape) -> tuple[Value, ...]:
    """The operands of an elementwise primitive as vectors, if none is broadcast: one loop for every rank."""
    if any(x.shape and (type(x) is not DeviceValue or x.shape != shape) for x in args):
        return args
    return tuple(DeviceValue(gpu, gpu.memory_of(x), Spec((x.size,), x.dtype)) if x.shape else x for x in args)


def _half_operands(*operands: Value) -> list[Value]:
    """What both operands of a product were widened from, if that has one dtype. Otherwise nothing."""
    a, b = (x.narrow if type(x) is DeviceValue else None for x in operands)
    return [a, b] if a is not None and b is not None and a.dtype == b.dtype else []


class GpuTrace(DeviceTrace):
    """Op by op, each primitive becomes a one-equation tape, compiled with its sizes as arguments."""

    def __init__(self, device: Device) -> None:
        super().__init__(device.name)
        self.device, self.half_gemm = device, device.dialect.half_gemm

    def memory_of(self, x: DeviceValue) -> Memory:
        """The memory of `x`. A lazily widened or transposed value is computed first."""
        if (source := x.turned) is not None:
            axes = _swapped(tuple(range(x.ndim)))
            x.memory, x.turned = self._apply(layout.transpose_p, (source,), {"axes": axes})[0].memory, None
        elif x.memory is None:
            flat = _flattened(self, (x.narrow,), x.shape)
            x.memory = self._apply(convert_p, flat, {"dtype": x.dtype})[0].memory
        return x.memory

    def put(self, value: Value) -> Value:
        with self.device.active():
            return DeviceValue(self, store(self.device, value), value)

    def fetch(self, value: DeviceValue) -> NDArray:
        with self.device.active():
            memory = self.memory_of(value)
            elements = read(self.device, Address(memory), value)
            verdicts_of(self.device).require([memory])
            return elements

    def snapshot(self, value: DeviceValue) -> DeviceValue:
        return self.duplicate(value) if getattr(value.memory, "lent", False) else value

    def duplicate(self, value: DeviceValue) -> DeviceValue:
        """A copy in memory of its own."""
        with self.device.active():
            source, nbytes = self.memory_of(value), value.size * value.dtype.itemsize
            memory = self.device.allocate(nbytes)
            if nbytes:
                self.device.copy(Address(memory), Address(source), nbytes)
            memory.verdict = source.verdict
        return DeviceValue(self, memory, value)

    def wait(self) -> None:
        with self.device.active():
            self.device.synchronize()
            verdicts_of(self.device).pending_for(())

    def call(self, tape: Tape, args: Sequence[Value]) -> list[Value]:
        return self._run(tape, args, generic=False)

    def process(self, primitive: Primitive, args: tuple[Value, ...], params: Params) -> Any:
        if primitive.multiple:
            if (trace := recording()) is not None and acts(primitive, params):
                return trace.handle(primitive, args, params)
            if isinstance(primitive, SideEffect):
                return primitive(*(concrete(x, primitive.name) for x in args), **params)
            # A transform has checked its arguments, and the other operands are constants of its tapes.
            placement.check_together(
                primitive.name, self.location, (x for x in args if type(x) is DeviceValue)
            )
            if primitive is call_p:
                return self.call(params["tape"], args)
            if primitive in _WRAPPERS:
                return primitive.evaluate(*args, **params)
            return self._apply(primitive, args, params)
        placement.check_together(primitive.name, self.location, args)
        spec, first = primitive.infer(*args, **params), args[0]
        placement.check_step(self.location, primitive, args, spec)
        if self.half_gemm and (narrow := self._narrow_result(primitive, first, params)) is not None:
            return DeviceValue(self, first.memory if primitive is layout.reshape_p else None, spec, narrow)
        if (source := self._turned_result(primitive, first, spec, params)) is not None:
            lazy = DeviceValue(self, None, spec)
            lazy.turned = source
            return lazy
        if primitive in (layout.reshape_p, arithmetic.stop_gradient):
            return DeviceValue(self, self.memory_of(first), spec)
        if isinstance(primitive, Elementwise) or primitive is convert_p:
            args = _flattened(self, args, spec.shape)
        return DeviceValue(self, self._apply(primitive, args, params)[0].memory, spec)

    def _narrow_result(self, primitive: Primitive, x: Value, params: Params) -> DeviceValue | None:
        """The half-precision value that the result is widened from. A product may need no more than that."""
        if primitive is convert_p and dtypes.is_half(x.dtype) and params["dtype"] == dtypes.FLOAT32:
            narrow = self.snapshot(x)
        elif primitive in (layout.reshape_p, layout.transpose_p) and x.narrow is not None:
            narrow = self.process(primitive, (x.narrow,), params)
        else:
            return None
        return narrow

    def _turned_result(
        self, primitive: Primitive, x: Value, spec: Spec, params: Params
    ) -> DeviceValue | None:
        """The floats whose matrices the result transposes. A product reads those where they lie."""
        if primitive is layout.transpose_p and params["axes"] == _swapped(tuple(range(x.ndim))):
            return self.snapshot(x) if dtypes.kind(x.dtype) == "f" and x.size and x.turned is None else None
        if (
            primitive is layout.reshape_p
            and (source := x.turned) is not None
            and spec.shape[-2:] == x.shape[-2:]
        ):
            return DeviceValue(self, self.memory_of(source), Spec(_swapped(spec.shape), spec.dtype))
        return None

    def _apply(self, primitive: Primitive, args: Sequence[Value], params: Params) -> list[Value]:
        stored = [x if type(x) is DeviceValue else compact(np.asarray(x)) for x in args]
        if primitive is matmul_p or isinstance(primitive, Convolution):
            stored = _half_operands(*args) or stored
        turns: Flags = (False,) * len(args)
        if primitive is matmul_p:
            sources = [x.turned if type(x) is DeviceValue else None for x in stored]
            turns = tuple(source is not None for source in sources)
            stored = [x if source is None else source for x, source in zip(stored, sources, strict=True)]
        signature = primitive, tuple(map(spec_of, stored)), tuple(map(spec_of, args)), turns
        generic = _is_cacheable(primitive, params)
        tape = (_cached_tape_of if generic else _tape_of)(*signature, **params)
        return self._run(tape, stored, generic=generic)

    def call_donating(self, tape: Tape, args: Sequence[Value], donation: Donation) -> list[Value]:
        with self.device.active():
            code = self._code(tape, (self, Donation), generic=False, donated=donation.positions)
            memories = self._memories(code, tape, args)
            for i in code.plan.program.reused.keys() - donation.owned:
                if type(args[i]) is DeviceValue:
                    memories[i] = self.duplicate(args[i]).memory
            results = code(memories, donation.take)
        return device_values(self, results, tape.outputs)

    def _run(self, tape: Tape, args: Sequence[Value], *, generic: bool) -> list[Value]:
        with self.device.active():
            code = self._code(tape, self, generic=generic)
            results = code(self._memories(code, tape, args))
        return device_values(self, results, tape.outputs)

    def _code(self, tape: Tape, key: object, *, generic: bool, donated: Sequence[int] = ()) -> Executable:
        code: Executable | None = tape.derived.get(key)
        if code is None:
            with watching(None), placement.internal_steps():
                code = tape.derived[key] = Executable(tape, self.device, generic=generic, donated=donated)
        return code

    def _memories(self, code: Executable, tape: Tape, args: Sequence[Value]) -> list[Memory]:
        """The memory of each argument. Those from the host are first checked there."""
        positions = tuple([i for i, x in enumerate(args) if type(x) is not DeviceValue])
        if positions and code.defers and code.plan.checks:
            if (checks := tape.derived.get((HostChecks, positions))) is None:
                checks = tape.derived[HostChecks, positions] = HostChecks(tape, positions)
            checks(args)
        device, memory_of = self.device, self.memory_of
        return [(x.memory or memory_of(x)) if type(x) is DeviceValue else store(device, x) for x in args]

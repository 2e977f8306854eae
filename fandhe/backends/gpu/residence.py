"""Values that live on a GPU, and how primitives and tapes run on them."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fandhe.backends.gpu.device import Address, Device
from fandhe.backends.gpu.executable import Executable, read, store
from fandhe.backends.mixing import check_not_mixed
from fandhe.core.devices import Residence, Resident
from fandhe.core.errors import DeviceError
from fandhe.core.foreign import NDArray
from fandhe.core.ownership import compact
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Spec, Value, describe, spec_of
from fandhe.core.tape import Equation, Tape, Var
from fandhe.core.trace import Params
from fandhe.core.watching import watching
from fandhe.primitives import arithmetic, layout
from fandhe.primitives.elementwise import Elementwise
from fandhe.primitives.pooling import max_pool_p


def _one_operation(
    primitive: Primitive, stored: tuple[Spec, ...], specs: tuple[Spec, ...], **params: Any
) -> Tape:
    """A tape that broadcasts its inputs to `specs`, and applies a primitive."""
    inputs, equations, operands = list(map(Var, stored)), [], []
    for var, spec in zip(inputs, specs, strict=True):
        operands.append(var if var.shape == spec.shape else Var(spec))
        if operands[-1] is not var:
            equations.append(Equation(layout.broadcast_p, (var,), (operands[-1],), {"shape": spec.shape}))
    results = primitive.infer(*specs, **params)
    outputs = list(map(Var, results if primitive.multiple else [results]))
    return Tape(
        inputs, {}, [*equations, Equation(primitive, tuple(operands), tuple(outputs), params)], outputs
    )


_remembered = functools.lru_cache(maxsize=4096, typed=True)(_one_operation)


def _recurs(primitive: Primitive, params: Params) -> bool:
    """Control flow and callbacks bring new parameters at each call, which a cache would keep alive."""
    try:
        hash(tuple(params.values()))
    except TypeError:
        return False
    return not primitive.multiple or primitive is max_pool_p


class Gpu(Residence):
    def __init__(self, device: Device) -> None:
        super().__init__(device.name)
        self.device = device

    def put(self, operation: str, value: Value) -> Value:
        self._check_dtypes(operation, [value])
        with self.device.active():
            return Resident(self, store(self.device, value), value)

    def _check_dtypes(self, operation: str, values: Iterable[Value]) -> None:
        """Scalars pass, since Python's floats are float64."""
        for value in values:
            if value.shape and type(value) is not Resident:
                self.device.check_dtype(operation, value.dtype)

    def fetch(self, value: Resident) -> NDArray:
        with self.device.active():
            return read(self.device, Address(value.memory), value)

    def wait(self) -> None:
        with self.device.active():
            self.device.synchronize()

    def process(self, primitive: Primitive, args: tuple[Value, ...], params: Params) -> Any:
        if primitive.name == "call":
            return self._run("jit", params["tape"], args, generic=False)
        if primitive in (layout.reshape_p, arithmetic.stop_gradient):
            return Resident(self, args[0].memory, primitive.infer(*args, **params))
        self._check_devices(primitive.name, args)
        if any(type(x) is np.ndarray and x.size > 1 for x in args):
            check_not_mixed(primitive.name, self.name)
        shape = primitive.infer(*args).shape if isinstance(primitive, Elementwise) else ()
        if len(shape) > 1 and all(not x.shape or (type(x) is Resident and x.shape == shape) for x in args):
            # One loop serves every rank.
            flat = (Resident(self, x.memory, Spec((x.size,), x.dtype)) if x.shape else x for x in args)
            result = self.process(primitive, tuple(flat), params)
            return Resident(self, result.memory, Spec(shape, result.dtype))
        stored = [x if type(x) is Resident else compact(np.asarray(x)) for x in args]
        signature = primitive, tuple(map(spec_of, stored)), tuple(map(spec_of, args))
        tape = (_remembered if _recurs(primitive, params) else _one_operation)(*signature, **params)
        results = self._run(primitive.name, tape, stored, generic=True)
        return results if primitive.multiple else results[0]

    def _check_devices(self, operation: str, args: Sequence[Value]) -> None:
        for x in args:
            if type(x) is Resident and x.trace is not self:
                raise DeviceError(
                    f"{operation}: one operand is on {self.name}, and a {describe(x)} is on {x.trace.name}. "
                    f'Move one with x.to_device("{self.name}").'
                )

    def _run(self, operation: str, tape: Tape, args: Sequence[Value], *, generic: bool) -> list[Value]:
        self._check_devices(operation, args)
        self._check_dtypes(operation, args)
        device = self.device
        with device.active():
            code = tape.derived.get(self)
            if code is None:
                # Op by op, a result may be a step inside one of our own functions, which work in float64.
                self._check_dtypes(operation, () if generic else tape.outputs)
                with watching(None):
                    code = tape.derived[self] = Executable(tape, device, generic=generic)
            results = code([x.memory if type(x) is Resident else store(device, x) for x in args])
        return [Resident(self, memory, var) for memory, var in zip(results, tape.outputs, strict=True)]

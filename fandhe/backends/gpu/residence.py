"""Values that live on a GPU, and how primitives and tapes run on them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fandhe.backends.gpu.device import Address, Device
from fandhe.backends.gpu.executable import Executable, read, store
from fandhe.core import admission
from fandhe.core.devices import Residence, Resident
from fandhe.core.foreign import NDArray
from fandhe.core.ownership import compact
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Shape, Spec, Value, spec_of
from fandhe.core.tape import Equation, Tape, Var
from fandhe.core.trace import Params
from fandhe.core.watching import watching
from fandhe.primitives import arithmetic, layout
from fandhe.primitives.elementwise import Elementwise, convert_p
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


def _flattened(args: tuple[Value, ...], shape: Shape) -> tuple[Value, ...]:
    """The operands of an elementwise primitive as vectors, if none is broadcast: one loop for every rank."""
    if any(x.shape not in ((), shape) for x in args):
        return args
    return tuple(layout.reshape(x, (x.size,)) if x.shape else x for x in args)


class Gpu(Residence):
    def __init__(self, device: Device) -> None:
        super().__init__(device.name)
        self.device = device

    def put(self, value: Value) -> Value:
        with self.device.active():
            return Resident(self, store(self.device, value), value)

    def fetch(self, value: Resident) -> NDArray:
        with self.device.active():
            return read(self.device, Address(value.memory), value)

    def wait(self) -> None:
        with self.device.active():
            self.device.synchronize()

    def process(self, primitive: Primitive, args: tuple[Value, ...], params: Params) -> Any:
        if primitive.multiple and primitive is not max_pool_p:
            # A transform has checked its arguments, and the rest are constants of its tapes.
            admission.check_together(primitive.name, self.location, (x for x in args if type(x) is Resident))
        else:
            admission.check_together(primitive.name, self.location, args)
        if primitive.name == "call":
            return self._run(params["tape"], args, generic=False)
        if primitive.multiple:
            return self._apply(primitive, args, params)
        spec = primitive.infer(*args, **params)
        admission.check_step(self.location, primitive, args, spec)
        if primitive in (layout.reshape_p, arithmetic.stop_gradient):
            return Resident(self, args[0].memory, spec)
        if isinstance(primitive, Elementwise) or primitive is convert_p:
            args = _flattened(args, spec.shape)
        return Resident(self, self._apply(primitive, args, params)[0].memory, spec)

    def _apply(self, primitive: Primitive, args: Sequence[Value], params: Params) -> list[Value]:
        stored = [x if type(x) is Resident else compact(np.asarray(x)) for x in args]
        signature = primitive, tuple(map(spec_of, stored)), tuple(map(spec_of, args))
        tape = (_remembered if _recurs(primitive, params) else _one_operation)(*signature, **params)
        return self._run(tape, stored, generic=True)

    def _run(self, tape: Tape, args: Sequence[Value], *, generic: bool) -> list[Value]:
        device = self.device
        with device.active():
            code = tape.derived.get(self)
            if code is None:
                with watching(None), admission.our_steps():
                    code = tape.derived[self] = Executable(tape, device, generic=generic)
            results = code([x.memory if type(x) is Resident else store(device, x) for x in args])
        return [Resident(self, memory, var) for memory, var in zip(results, tape.outputs, strict=True)]

"""The tape: a straight-line record of primitives, and the trace that writes one."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import FrameType
from typing import Any, NamedTuple, Self

import numpy as np

from fandhe.core import placement
from fandhe.core.array import start_epoch
from fandhe.core.devices import CPU, DeviceConstant, LocatedTrace, device_of, gpu_in_use
from fandhe.core.ownership import Snapshots, overwrite
from fandhe.core.primitive import Linear, Primitive
from fandhe.core.spec import Shaped, Value, describe
from fandhe.core.trace import Params, Tracer, check_live, open_traces, unknown_value
from fandhe.core.tracebacks import SourceLine, add_line, is_library


class Var(Shaped):
    """A name on a tape."""

    __slots__ = ()

    def __init__(self, like: Value) -> None:
        self.shape = like.shape
        self.dtype = like.dtype


@dataclass(slots=True, eq=False)
class Equation:
    primitive: Primitive
    inputs: tuple[Var, ...]
    outputs: tuple[Var, ...]
    params: Params
    # The user's line, for a primitive that `can_fail`. As it is no parameter, it changes no generated code.
    line: SourceLine | None = None

    def apply(self, *args: Value) -> Sequence[Value]:
        try:
            out = self.primitive(*args, **self.params)
        except Exception as error:
            add_line(error, self.line)
            raise
        return out if self.primitive.multiple else (out,)


class LoopNote(NamedTuple):
    """What `fd.adapt` made of one of Python's loops."""

    line: SourceLine
    rolled: bool
    reason: str = ""
    is_costly: bool = False

    def __repr__(self) -> str:
        verdict = f"rolled {self.reason}".strip() if self.rolled else f"unrolled, since {self.reason}"
        return f"line {self.line.number} of {self.line.function}: {verdict}"


@dataclass(eq=False, repr=False)
class Tape:
    """A pure function of values. Calling it replays it, under whatever traces its arguments have."""

    inputs: list[Var]
    constants: dict[Var, Value]
    equations: list[Equation]
    outputs: list[Var]
    # What transforms and back ends have derived from this tape, under keys of their choosing.
    derived: dict[Any, Any] = field(default_factory=dict)
    reusable: bool = True  # See `Trace.reusable`.
    loops: tuple[LoopNote, ...] = ()

    def __call__(self, *args: Value) -> list[Value]:
        return self.replay(args, Equation.apply)

    def replay(self, args: Sequence[Value], apply: Callable[..., Sequence[Value]]) -> list[Value]:
        """Runs `apply(equation, *operands)` for each equation, and frees values at their last use."""
        if not gpu_in_use():
            return self._replay(args, apply)
        with placement.internal_steps():
            return self._replay(args, apply)

    def _replay(self, args: Sequence[Value], apply: Callable[..., Sequence[Value]]) -> list[Value]:
        values = self.constants | dict(zip(self.inputs, args, strict=True))
        for equation, dead in zip(self.equations, self._dead, strict=True):
            step = _Step(apply, equation, [values[var] for var in equation.inputs])
            for var in dead:
                values.pop(var, None)
            values.update(zip(equation.outputs, step.run(), strict=True))
            for var in equation.outputs:
                if var in dead:
                    del values[var]
        return [values[var] for var in self.outputs]

    @cached_property
    def _dead(self) -> list[list[Var]]:
        """For each equation, the variables that nothing after it reads."""
        live = set(self.outputs)
        dead = []
        for equation in reversed(self.equations):
            dead.append([var for var in (*equation.outputs, *equation.inputs) if var not in live])
            live.update(equation.inputs)
        return dead[::-1]

    def pruned(self, outputs: Sequence[Var]) -> Tape:
        """A tape with the same inputs and effects that computes only `outputs`."""
        live, equations = set(outputs), []
        for equation in reversed(self.equations):
            if not live.isdisjoint(equation.outputs) or is_effectful(equation):
                live.update(equation.inputs)
                equations.append(equation)
        constants = {var: value for var, value in self.constants.items() if var in live}
        return Tape(self.inputs, constants, equations[::-1], list(outputs))

    @cached_property
    def effectful(self) -> bool:
        return any(map(is_effectful, self.equations))

    @cached_property
    def has_collectives(self) -> bool:
        return any(communicates(each.primitive, each.params) for each in self.equations)

    @cached_property
    def has_side_effects(self) -> bool:
        return any(acts(each.primitive, each.params) for each in self.equations)

    @property
    def silenced(self) -> Tape:
        """The tape with no `SideEffect`, for work that has been done before."""
        if self.has_side_effects and "silenced" not in self.derived:
            self.derived["silenced"] = replace(self, equations=silenced_equations(self.equations), derived={})
        found: Tape = self.derived.get("silenced", self)
        return found

    def __repr__(self) -> str:
        names: dict[Var, str] = {}

        def declare(variables: Iterable[Var]) -> str:
            for var in variables:
                names[var] = f"v{len(names)}"
            return ", ".join(f"{names[var]}: {describe(var)}" for var in variables)

        lines = [f"tape({declare(self.inputs)}):"]
        for var, value in self.constants.items():
            if value.ndim:
                lines.append(f"  {declare([var])} = constant")
            else:
                names[var] = str(value)
        for equation in self.equations:
            parts = [names[var] for var in equation.inputs]
            parts += [f"{key}={value}".replace("\n", "\n    ") for key, value in equation.params.items()]
            lines.append(f"  {declare(equation.outputs)} = {equation.primitive}({', '.join(parts)})")
        return "\n".join([*lines, f"  return {', '.join(names[var] for var in self.outputs)}"])


class _Step:
    """One equation about to be replayed. It holds the operands, so that a dead one can be given up."""

    __slots__ = ("apply", "equation", "operands", "target")

    def __init__(self, apply: Callable[..., Sequence[Value]], equation: Equation, operands: list[Value]):
        self.apply, self.equation, self.operands = apply, equation, operands

    def run(self) -> Any:
        if not self.equation.primitive.updates:
            return self.apply(self.equation, *self.operands)
        self.target = self.operands.pop(0)
        return overwrite(self, "target", lambda target: self.apply(self.equation, target, *self.operands))


def tapes_in(params: Params) -> list[Tape]:
    """The tapes among the parameters of a primitive."""
    found = []
    for value in params.values():
        for each in value if type(value) is tuple else (value,):
            if isinstance(each, Tape):
                found.append(each)
    return found


def is_effectful(equation: Equation) -> bool:
    """Whether the equation, or a tape among its parameters, must run even if its results are unused."""
    if equation.primitive.effectful:
        return True
    return bool(equation.params) and any(tape.effectful for tape in tapes_in(equation.params))


def users_line() -> SourceLine | None:
    """Where the primitive that is being recorded comes from: the user's code, or an equation in replay."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if code is Equation.apply.__code__:
            replayed: Equation = frame.f_locals["self"]
            return replayed.line
        if code is record.__code__ and frame.f_locals["transform"] == "jit":
            break  # The tape is kept for calls from other lines.
        if not is_library(code.co_filename):
            return SourceLine(code.co_filename, frame.f_lineno, code.co_name)
        frame = frame.f_back
    return None


class TapeTracer(Tracer):
    __slots__ = ("var",)
    trace: TapeTrace

    def __init__(self, trace: TapeTrace, var: Var) -> None:
        self.trace, self.var, self.shape, self.dtype = trace, var, var.shape, var.dtype

    def concrete(self, conversion: str, keeps_derivative: bool) -> Value:
        fix = "mark the argument that it depends on as static (static_argnums)"
        raise unknown_value(self, conversion, "they are not known until the function runs", fix)


class TapeTrace(LocatedTrace):
    """Records primitives without running them. Those on constants alone run at once.

    With `capture`, primitives on the values of enclosing traces are recorded too, so that work inside a
    compiled function or a branch stays inside it.
    """

    def __init__(self, transform: str, *, capture: bool = True) -> None:
        super().__init__(transform)
        self.inputs: list[Var] = []
        self.equations: list[Equation] = []
        self.constants: dict[Var, Value] = {}
        # For `interpreters/squares/numbering.py`: the value numbers from the first `numbered` equations.
        self.numbers: dict[Var, int] = {}
        self.numbered = 0
        self.loops: dict[LoopNote, None] = {}
        self._interned: dict[Any, Var] = {}
        self.keep = Snapshots()
        self._diverted = [(trace, trace.handle) for trace in open_traces()] if capture else []
        self.epoch = start_epoch() if capture else 0

    def __enter__(self) -> Self:
        for trace, _ in self._diverted:
            trace.handle = self.process
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        for trace, handle in self._diverted:
            trace.handle = handle
        self._diverted = []
        super().__exit__(*exception)

    def new_input(self, like: Value) -> TapeTracer:
        self.inputs.append(Var(like))
        return TapeTracer(self, self.inputs[-1])

    def var_of(self, value: Value) -> Var:
        if type(value) is TapeTracer and value.trace is self:
            return value.var
        check_live(self.transform, value)
        if self.location == CPU:
            self.location = device_of(value)  # A function follows the arrays that it closes over.
        value = self.keep(value.elements if type(value) is DeviceConstant else value)
        if isinstance(value, Tracer) or value.size > 1:
            key: Any = id(value)
        else:
            value = np.asarray(value)
            key = (value.dtype, value.shape, value.tobytes())
        if key not in self._interned:
            self._interned[key] = Var(value)
            self.constants[self._interned[key]] = value
        return self._interned[key]

    def process(self, primitive: Primitive, args: tuple[Value, ...], params: Params) -> Any:
        specs = primitive.infer(*args, **params)
        outputs = tuple(map(Var, specs)) if primitive.multiple else (Var(specs),)
        line = users_line() if primitive.can_fail else None
        self.equations.append(Equation(primitive, tuple(map(self.var_of, args)), outputs, params, line))
        results = [TapeTracer(self, var) for var in outputs]
        if primitive.multiple:
            return results
        if self.location != CPU:
            placement.check_step(self.location, primitive, args, specs)
        return results[0]

    def finish(self, outputs: Iterable[Value]) -> tuple[Tape, list[Value]]:
        """The tape, and the values of enclosing traces that it uses. It takes those as its first inputs."""
        results = list(map(self.var_of, outputs))
        captured = {var: value for var, value in self.constants.items() if isinstance(value, Tracer)}
        constants = {var: value for var, value in self.constants.items() if var not in captured}
        tape = Tape([*captured, *self.inputs], constants, self.equations, results, reusable=self.reusable)
        tape.loops = tuple(self.loops)
        return tape, list(captured.values())


def record(
    transform: str, function: Callable[..., Iterable[Value]], inputs: Iterable[Value]
) -> tuple[Tape, list[Value]]:
    """Traces a function of values at the shapes and dtypes of `inputs`. See `TapeTrace.finish`."""
    with TapeTrace(transform) as trace:
        return trace.finish(function(*map(trace.new_input, inputs)))


@contextmanager
def recording_under(depth: int) -> Iterator[None]:
    """Sets aside all but the first `depth` open traces, so that work goes where it did before they opened."""
    traces = open_traces()
    later, handles = traces[depth:], [(trace, trace.handle) for trace in traces]
    for inner in reversed(later):
        for trace, handle in inner._diverted if isinstance(inner, TapeTrace) else ():
            trace.handle = handle
    del traces[depth:]
    try:
        yield
    finally:
        traces += later
        for trace, handle in handles:
            trace.handle = handle


class Collective(Linear):
    """No pass may drop, merge, move or repeat one for a reason that could hold in one process alone."""

    effectful = True


def communicates(primitive: Primitive, params: Params) -> bool:
    """Whether a primitive is a collective, or holds a tape that has one."""
    if not primitive.multiple:
        return isinstance(primitive, Collective)
    return any(tape.has_collectives for tape in tapes_in(params))


class SideEffect(Primitive):
    """It runs exactly once each time that the user's code would, and in that order.

    So it goes on a tape even if its operands are constants, no pass merges or moves it, and whatever runs a
    tape again, as reverse mode does, runs the `silenced` one.
    """

    multiple = effectful = True
    differentiable = False
    # Whether, under `vmap`, it must run for the active examples and no others.
    each_example = True


def acts(primitive: Primitive, params: Params) -> bool:
    """Whether a primitive is a `SideEffect`, or holds a tape or a custom rule that has one."""
    if not primitive.multiple:
        return False
    if isinstance(primitive, SideEffect) or getattr(params.get("rule"), "has_side_effects", False):
        return True
    return any(tape.has_side_effects for tape in tapes_in(params))


def is_observable(primitive: Primitive, params: Params) -> bool:
    """Whether the user's code, or another process, would notice if it ran twice."""
    return communicates(primitive, params) or acts(primitive, params)


def silenced_params(params: Params) -> Params:
    def silenced(value: Any) -> Any:
        return tuple(map(silenced, value)) if type(value) is tuple else getattr(value, "silenced", value)

    return {name: silenced(value) for name, value in params.items()}


def silenced_equations(equations: Iterable[Equation]) -> list[Equation]:
    return [
        replace(each, params=silenced_params(each.params)) if acts(each.primitive, each.params) else each
        for each in equations
        if not isinstance(each.primitive, SideEffect)
    ]

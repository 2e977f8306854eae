"""`jit`: trace a function once for each signature, compile its tape, and call that."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    NamedTuple,
    ParamSpec,
    Self,
    TypedDict,
    TypeVar,
    Unpack,
    cast,
    overload,
)

import numpy as np

from fandhe.backends import executable, lowered
from fandhe.control.call import call_p
from fandhe.core import dtypes, foreign, pytree
from fandhe.core.array import Array, WeakScalar
from fandhe.core.devices import CPU, DeviceTrace, common_device, full_name, gpu_in_use, is_traced
from fandhe.core.dispatch import WATCHERS
from fandhe.core.errors import ArgumentError, DTypeError
from fandhe.core.placement import device_for, gpu_for_call
from fandhe.core.precision import in_double, narrowed
from fandhe.core.primitive import watcher
from fandhe.core.settings import settings
from fandhe.core.spec import Shape, Value
from fandhe.core.tape import Tape
from fandhe.core.trace import Tracer, open_traces
from fandhe.core.tracebacks import entry_point, hide_frames
from fandhe.interpreters.jvp import recording
from fandhe.numpy.memory_order import axis_orders
from fandhe.transforms import boundary, static_args
from fandhe.transforms.boundary import Flat, P, R
from fandhe.transforms.donation import DonatingCall, call_on_gpu, donated_leaves
from fandhe.transforms.recompile_warning import Recompilations
from fandhe.transforms.tracing import stand_in, trace_for
from fandhe.transforms.wrappers import Bindable, with_decorator_form

if TYPE_CHECKING:
    from fandhe.backends import Lowered

# How many signatures one function keeps compiled. The oldest goes first.
_CACHE_SIZE = 256
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_COMPILED: weakref.WeakSet[Compiled[Any, Any]] = weakref.WeakSet()

Q = ParamSpec("Q")
Owner = TypeVar("Owner")


class _Traced(NamedTuple):
    tape: Tape
    captured: list[Value]
    out: Flat
    # The `axis_orders` of the arguments, if the tape depends on them, as only one with an assignment can.
    orders: dict[int, Shape] | None
    # The static values that the signature may not tell from others: see `static_args.ambiguous`.
    ambiguous: Any = None


@functools.cache
def _flat_call_structure(count: int) -> pytree.Structure:
    """The pytree structure of a call with `count` arrays. Flattening would cost more than a small kernel."""
    return pytree.flatten_ordered(((0,) * count, {}))[1]


def _handle(leaf: Any, structure: pytree.Structure, i: int) -> Array:
    return boundary.as_handle("jit", "value", leaf, lambda: f" of {boundary.argument_name(structure, i)}")


def _operands(leaves: Sequence[Any], values: Sequence[Value]) -> list[Value]:
    """The values of the arguments, with NumPy arrays borrowed, which is how a GPU tells them from ours."""
    return [foreign.borrow("jit", x) if x is leaf else x for leaf, x in zip(leaves, values, strict=True)]


def _add_device(
    key: list[Any], leaves: Sequence[Any], values: Sequence[Value], has_tracer: bool
) -> DeviceTrace | None:
    """Adds a call's device to its key, unless that is the CPU. Returns the GPU if no transform is open."""
    gpu = gpu_for_call(leaves, values) if has_tracer and not open_traces() else None
    if gpu is not None:
        key.append(gpu.location)
    elif gpu_in_use() and (device := device_for("jit", _operands(leaves, values))) != CPU:
        key.append(device)
    return gpu


def _parameters(
    fun: Callable[..., Any], numbers: int | Iterable[int] | None, names: str | Iterable[str] | None, use: str
) -> tuple[frozenset[int], frozenset[str]]:
    """The positions and names of some parameters, each completed from the other."""
    places = set([numbers] if isinstance(numbers, int) else numbers or ())
    keywords = set([names] if isinstance(names, str) else names or ())
    try:
        parameters = inspect.signature(fun).parameters if places or keywords else {}
    except ValueError:
        return frozenset(places), frozenset(keywords)
    kinds = {parameter.kind for parameter in parameters.values()}
    positional = [name for name, parameter in parameters.items() if parameter.kind in _POSITIONAL]
    takes_any_name = inspect.Parameter.VAR_KEYWORD in kinds
    unknown: list[Any] = [] if takes_any_name else sorted(keywords - parameters.keys())
    if inspect.Parameter.VAR_POSITIONAL not in kinds:
        unknown += [i for i in places if not -len(positional) <= i < len(positional)]
        places = {i + len(positional) if i < 0 else i for i in places}
    if unknown:
        raise ArgumentError(f"jit: there is no parameter {unknown[0]!r} to {use} among {list(parameters)}.")
    both = [(i, name) for i, name in enumerate(positional) if i in places or name in keywords]
    return frozenset(places | {i for i, _ in both}), frozenset(keywords | {name for _, name in both})


class Compiled(Bindable, Generic[P, R]):
    """A compiled function, as returned by `jit`. It keeps one trace for each signature."""

    _transient = ("_traces", "_recompilations")
    # The donated positions and names. Pickles of earlier releases have none.
    _donation: tuple[frozenset[int], frozenset[str]] | None = None

    def __init__(
        self,
        fun: Callable[P, R],
        static_argnums: int | Iterable[int] | None,
        static_argnames: str | Iterable[str] | None,
        donate_argnums: int | Iterable[int] | None = None,
        donate_argnames: str | Iterable[str] | None = None,
    ) -> None:
        super().__init__("jit", fun)
        self._places, self._names = _parameters(fun, static_argnums, static_argnames, "make static")
        places, names = _parameters(fun, donate_argnums, donate_argnames, "donate")
        if both := [*(names & self._names), *(places & self._places)]:
            raise ArgumentError(f"jit: parameter {both[0]!r} cannot be both static and donated.")
        self._donation = (places, names) if places or names else None
        self._reset()

    def _reset(self) -> None:
        self._traces: dict[Any, _Traced] = {}
        self._recompilations = Recompilations(self._fun)
        _COMPILED.add(self)

    if TYPE_CHECKING:

        @overload
        def __get__(self, instance: None, owner: type | None = None) -> Self: ...
        @overload
        def __get__(
            self: Callable[Concatenate[Owner, Q], R], instance: Owner, owner: type | None = None
        ) -> Callable[Q, R]: ...
        @overload
        def __get__(self, instance: object, owner: type | None = None) -> Self: ...
        def __get__(self, instance: Any, owner: type | None = None) -> Any: ...

    def __repr__(self) -> str:
        return f"jit({self._fun!r})"

    def _split_static(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, dict[Any, Any]]:
        """The traced arguments, with None in place of the static ones, and those by position or name."""
        static: dict[Any, Any] = {
            i: arg for i, arg in enumerate(args) if i in self._places or i - len(args) in self._places
        }
        static |= {name: arg for name, arg in kwargs.items() if name in self._names}
        for name, arg in static.items():
            try:
                hash(arg)
            except TypeError:
                raise DTypeError(
                    f"jit: static argument {name} must be hashable, and {type(arg).__name__} is not. "
                    "Pass a tuple rather than a list, and leave arrays traced."
                ) from None
        traced = tuple(None if i in static else arg for i, arg in enumerate(args))
        return (traced, {name: None if name in static else arg for name, arg in kwargs.items()}), static

    def _apply(self, static: dict[Any, Any], given: Any) -> Any:
        merged = [static.get(i, arg) for i, arg in enumerate(given[0])]
        return self._fun(*merged, **{name: static.get(name, arg) for name, arg in given[1].items()})

    def _trace_call(
        self, args: Sequence[Any], kwargs: dict[str, Any], device: str | None = None
    ) -> tuple[_Traced, Flat]:
        """Traces the function, bypassing the cache. Also returns the arguments that are not static."""
        traced, static = self._split_static(args, kwargs)
        leaves, structure = pytree.flatten_ordered(traced)
        handles = [_handle(stand_in(leaf), structure, i) for i, leaf in enumerate(leaves)]
        arguments = Flat("jit", "argument", handles, structure)
        arguments.orders, traces = axis_orders(leaves), []

        def apply(given: Any) -> Any:
            traces.append(open_traces()[-1])
            return self._apply(static, given)

        found = trace_for(device, apply, arguments)
        depends = traces[-1].saw_assignment and any(len(x.shape) > 1 for x in arguments.values)
        return _Traced(*found, arguments.orders if depends else None), arguments

    def _run_as_python(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """The call under `disable_jit`. Arguments and results are converted as usual."""
        traced, static = self._split_static(args, kwargs)

        def run(given: Any) -> Any:
            arguments = Flat("jit", "argument", *pytree.flatten_ordered(given))
            call = boundary.Call(functools.partial(self._apply, static), arguments)
            outs = call(*arguments.values)
            return call.out.rebuild(outs)

        return boundary.outermost("jit", run)(traced)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if (single := settings.single) and self._is_adapted:
            with in_double():
                return self(*args, **kwargs)
        if settings.jit_disabled:
            return cast(R, self._run_as_python(args, kwargs))
        try:
            static = None
            if self._places or self._names:
                traced, static = self._split_static(args, kwargs)
                leaves, structure = pytree.flatten_ordered(traced)
                key = [structure, *static, *map(static_args.key, static.values())]
            elif kwargs or not pytree.LEAVES.issuperset(map(type, args)):
                leaves, structure = pytree.flatten_ordered((args, kwargs))
                key = [structure]
            else:
                leaves, structure, key = list(args), _flat_call_structure(len(args)), []
            values: list[Value] = []
            has_array = has_tracer = False
            for leaf in leaves:
                if type(leaf) is Array:
                    value, has_array = leaf._value, True
                elif type(leaf) is np.ndarray and leaf.dtype in dtypes.SUPPORTED and leaf.flags.aligned:
                    value = narrowed(leaf) if single else leaf
                else:
                    handle = _handle(leaf, structure, len(values))
                    value = handle._value
                    key += [WeakScalar] * (type(handle) is WeakScalar)
                if not has_tracer and type(value) is not np.ndarray and isinstance(value, Tracer):
                    has_tracer = True
                values.append(value)
                key += value.shape, value.dtype
            if single:
                key.append(dtypes.FLOAT32)
            value = None  # A reference from here would keep the last argument from being donated.
            nested = has_tracer or open_traces()
            gpu = _add_device(key, leaves, values, has_tracer) if nested else None
            if WATCHERS and watcher():
                return cast(R, self._run_watched(args, kwargs, leaves))
            signature = tuple(key)
            found = self._traces.get(signature)
            if found and (found.ambiguous or found.orders is not None):
                signature, found = self._search_chain(signature, static, structure, leaves)
            found = found or self._trace_and_cache(signature, args, kwargs)
            tape, captured, out, _, _ = found
            result: Any
            if nested or captured:
                result = out.rebuild(self._call_with_tracers(found, gpu, structure, leaves, values))
            elif not has_array and (library := boundary.library_for(leaves)) is not None:
                outs = executable(tape)(values)
                result = out.structure.unflatten([foreign.hand_over(y, library) for y in outs])
            elif self._donation:
                result = out.rebuild(self._donating_call(tape, structure)(leaves, values))
            else:
                result = out.rebuild(executable(tape)(values))
        except Exception as error:
            hide_frames(error)
            raise error  # Set FANDHE_TRACEBACK=full to see fandhe's own frames.
        return result  # type: ignore[no-any-return]

    def _run_watched(self, args: Sequence[Any], kwargs: dict[str, Any], leaves: Sequence[Any]) -> Any:
        """The watcher's checks go on the tape, so this bypasses the cache."""
        (tape, captured, out, *_), given = self._trace_call(args, kwargs)
        library = boundary.library_for(leaves)
        return boundary.export(lambda: out.rebuild(tape(*captured, *given.values)), library)

    def _search_chain(
        self, signature: tuple[Any, ...], static: Any, structure: pytree.Structure, leaves: Sequence[Any]
    ) -> tuple[tuple[Any, ...], _Traced | None]:
        """The key for a call, and its trace if it has one.

        Traces that differ only in the types inside static values, or in memory order, form a chain of keys.
        """
        while (found := self._traces.get(signature)) and (
            (found.ambiguous and static_args.differs(found.ambiguous, static, structure))
            or (found.orders is not None and found.orders != axis_orders(leaves))
        ):
            signature += (None,)
        return signature, found

    def _call_with_tracers(
        self,
        traced: _Traced,
        gpu: DeviceTrace | None,
        structure: pytree.Structure,
        leaves: Sequence[Any],
        values: list[Value],
    ) -> Sequence[Value]:
        """The results of a call that runs on a GPU, or is one primitive of an enclosing transform."""
        tape, captured, _, orders, _ = traced
        if captured and not open_traces():
            gpu = gpu_for_call([*[None] * len(captured), *leaves], [*captured, *values])
        if gpu is not None:
            values[:0] = captured
            if self._donation:
                return call_on_gpu(gpu, self._label, tape, self._donated(tape, structure), leaves, values)
            return gpu.call(tape, values)
        for trace in open_traces() if orders is not None else ():
            trace.saw_assignment = True
        if captured and gpu_in_use():
            device_for("jit", [*captured, *_operands(leaves, values)])
        operands = Flat("jit", "argument", leaves, structure).values
        return cast("Sequence[Value]", call_p(*captured, *operands, tape=tape))

    def _donated(self, tape: Tape, structure: pytree.Structure) -> list[int]:
        found: list[int] | None = tape.derived.get(donated_leaves) if self._donation else []
        if found is None and self._donation:
            found = tape.derived[donated_leaves] = donated_leaves(tape, structure, *self._donation)
        return found or []

    @property
    def _label(self) -> str:
        return getattr(self, "__name__", "a compiled function")

    def _donating_call(self, tape: Tape, structure: pytree.Structure) -> DonatingCall:
        call: DonatingCall | None = tape.derived.get(DonatingCall)
        if call is None:
            call = tape.derived[DonatingCall] = DonatingCall(
                self._label, tape, self._donated(tape, structure)
            )
        return call

    def _trace_and_cache(self, signature: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> _Traced:
        traced, arguments = self._trace_call(args, kwargs)
        # Values that it captured from an enclosing transform are good for this call only.
        if traced.tape.reusable and not any(map(is_traced, traced.captured)):
            for old in list(self._traces)[: 1 - _CACHE_SIZE]:
                self._traces.pop(old, None)
            is_new = signature not in self._traces  # Threads may have traced it together.
            static = self._split_static(args, kwargs)[1]
            ambiguous = static_args.ambiguous(static, arguments.structure)
            self._traces[signature] = traced._replace(ambiguous=ambiguous)
            if is_new and not recording():
                self._recompilations.note(arguments, static)
        return traced

    @entry_point
    def lower(self, *args: Any, device: Any = None, **kwargs: Any) -> Lowered:
        """The function at these arguments, not yet compiled: its `tape`, loop `program` and `source`.

        `device` need not be present. By default it is the one that a call would run on.
        """
        name = None if device is None else full_name("lower", device)
        (tape, captured, *_), arguments = self._trace_call(args, kwargs, name)
        donated = self._donated(tape, arguments.structure)
        return lowered(tape, name or common_device(captured + arguments.values), donated)

    def clear_cache(self) -> None:
        """Forgets every trace, and with them the closed-over arrays that they captured."""
        self._reset()


def clear_caches() -> None:
    """Has every compiled function forget its traces. The compiled code on disk stays."""
    for function in list(_COMPILED):
        function.clear_cache()


class _Options(TypedDict, total=False):
    static_argnums: int | Iterable[int] | None
    static_argnames: str | Iterable[str] | None
    donate_argnums: int | Iterable[int] | None
    donate_argnames: str | Iterable[str] | None


@overload
def jit(fun: Callable[P, R], **options: Unpack[_Options]) -> Compiled[P, R]: ...
@overload
def jit(**options: Unpack[_Options]) -> Callable[[Callable[P, R]], Compiled[P, R]]: ...
@with_decorator_form
def jit(
    fun: Callable[P, R],
    *,
    static_argnums: int | Iterable[int] | None = None,
    static_argnames: str | Iterable[str] | None = None,
    donate_argnums: int | Iterable[int] | None = None,
    donate_argnames: str | Iterable[str] | None = None,
) -> Compiled[P, R]:
    """`fun`, compiled to one C function for each combination of shapes, dtypes and static arguments.

    Python scalars are traced, so a new value does not recompile. Static arguments are passed as they are,
    and must be hashable. Arrays that `fun` closes over are captured when it is traced. The memory of a
    donated argument may be reused for a result, and using that argument afterwards then raises an error. With
    options alone it returns a decorator: `@jit(static_argnums=1)`.

    >>> jit(lambda x, a: a * x + 1)(np.arange(3.0), 2.0)
    array([1., 3., 5.])
    """
    return Compiled(fun, static_argnums, static_argnames, donate_argnums, donate_argnames)

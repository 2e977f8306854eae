"""A primitive is an operation together with every rule that the transforms need for it."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, TypeVar, cast

import numpy as np

from fandhe.core import dispatch
from fandhe.core.dispatch import WATCHERS
from fandhe.core.errors import UnsupportedError
from fandhe.core.lowering import Composition, Lowering
from fandhe.core.ownership import Snapshots
from fandhe.core.spec import Spec, Value, describe, spec_of
from fandhe.core.trace import Params, Tracer

Flags = tuple[bool, ...]
Pullback = Callable[[Any], Sequence[Any]]
Watcher = Callable[["Primitive", tuple[Value, ...], Params], Any]

PRIMITIVES: dict[str, Primitive] = {}

# Compiled code makes infinities and NaNs silently, and so does op-by-op code. Running in a copy of
# this context does what `np.errstate` does, at a tenth of the cost.
QUIET = dispatch.QUIET
QUIET.run(np.seterr, all="ignore")
# NumPy's allocator belongs to the context too, so the user's own arrays are not affected.
QUIET.run(dispatch.recycle_buffers)


F = TypeVar("F", bound=Callable[..., Any])


def accelerated(native: object) -> Callable[[F], F]:
    """Replaces a function that every operation runs with its C version, from native/python.

    With `FANDHE_DISPATCH=python` the function stays, so that a debugger can step through it.
    """

    def choose(function: F) -> F:
        return function if os.environ.get("FANDHE_DISPATCH") == "python" else cast(F, native)

    return choose


@accelerated(dispatch.unwatched)
def unwatched(primitive: Primitive, /, *args: Value, **params: Any) -> Any:
    """Gives a primitive to the innermost trace among its operands, or with none to its kernel."""
    if traces := [x.trace for x in args if isinstance(x, Tracer)]:
        return max(traces, key=lambda trace: trace.level).handle(primitive, args, params)
    try:
        return QUIET.copy().run(primitive.kernel, *args, **params)
    except (TypeError, ValueError) as error:
        failure = error
    # Shapes are checked only once NumPy has objected, so that the usual case pays nothing.
    primitive.infer(*args, **params)
    raise failure


class Primitive(dispatch.Dispatcher):
    """Subclass this once for each operation. Calling an instance applies it to values.

    Operands are values with exact dtypes (promotion is `fandhe.numpy`'s job), and parameters are
    hashable keywords. Rules are written in primitives, which gives higher orders for free. In them
    `None` is a tangent or cotangent that is zero.
    """

    # Whether it returns a sequence. Its `out`, tangent and cotangent are then sequences too.
    multiple: ClassVar[bool] = False
    # Whether it must run even if its result is unused.
    effectful: ClassVar[bool] = False
    # Whether some elements make it raise. A tape then keeps the user's line, for the message.
    can_fail: ClassVar[bool] = False
    # Whether it returns its first operand with some elements changed, and so can work in place.
    updates: ClassVar[bool] = False
    # Whether each element of its result is one of its first operand. Any other operands are indices.
    moves: ClassVar[bool] = False
    # Whether it takes the dtype of its result as a parameter, and so can widen floats.
    widens: ClassVar[bool] = False
    # Whether its `push` and `pull` take and give the derivatives of half-precision values in float32.
    wide_rules: ClassVar[bool] = False
    # False if it is piecewise constant: derivative transforms then do not trace its result.
    differentiable: bool = True
    # Whether a result may be a square root, which derivative transforms note in case it is squared.
    makes_roots: bool = False

    def __init__(self, name: str) -> None:
        self.name = name
        # What runs op by op. A back end may replace it with something faster.
        self.kernel: Callable[..., Any] = self.evaluate
        PRIMITIVES[name] = self

    @accelerated(dispatch.Dispatcher.__call__)
    def __call__(self, *args: Value, **params: Any) -> Any:
        if found := WATCHERS.get(threading.get_ident()):
            return found(self, args, params)
        return unwatched(self, *args, **params)

    def __repr__(self) -> str:
        return self.name

    def __deepcopy__(self, memo: dict[int, Any]) -> Primitive:
        """Primitives are told apart by identity, so a copy of a tape holds the same ones."""
        return self

    def evaluate(self, *args: Any, **params: Any) -> Any:
        """The NumPy reference. It may return a view of an operand, and must not write to one."""
        raise NotImplementedError

    def infer(self, *args: Any, **params: Any) -> Any:
        """The `Spec` of the result, from the shapes and dtypes alone. Raises if they do not fit."""
        raise NotImplementedError

    def jvp(self, *args: Any, **params: Any) -> Any:
        """`(tangents, out, *operands)` to the tangent of the result. Some tangent is not None."""
        raise UnsupportedError(f"{self.name} has no forward-mode derivative.")

    def vjp(self, *args: Any, **params: Any) -> Sequence[Any]:
        """`(cotangent, needs, out, *operands)` to a cotangent for each operand that `needs` one.

        For complex values this is the conjugate transpose of `jvp`.
        """
        raise UnsupportedError(f"{self.name} has no reverse-mode derivative.")

    def saves(self, needs: Flags) -> Flags:
        """Which of `(out, *operands)` `jvp` and `vjp` read. They may get a `Spec` in place of the others."""
        return (True,) * (1 + len(needs))

    def batch(self, *args: Any, **params: Any) -> Any:
        """`(batched, *operands)` to the batched result. The batch axis always comes first.

        With `multiple`, it returns the results and a flag for each that says if it is batched.
        """
        raise UnsupportedError(f"{self.name} has no batching rule.")

    def lower(self, *args: Any, **params: Any) -> Lowering:
        """How it is compiled, from the operands' shapes and dtypes. By default, as `expand`."""
        return Composition(self.expand)

    def expand(self, *args: Any, **params: Any) -> Any:
        """The result from other primitives."""
        raise UnsupportedError(
            f"jit: {self.name} states no lowering for {', '.join(map(describe, args))}. Give the primitive "
            "a `lower` method that returns one of the classes in fandhe.core.lowering, or an `expand` method."
        )

    def push(self, args: Sequence[Value], tangents: Sequence[Any], params: Params) -> tuple[Any, Any]:
        """The result and its tangent. Override this rather than `jvp` to compute them together."""
        out = self(*args, **params)
        return out, QUIET.copy().run(self.jvp, tangents, out, *args, **params)

    def pull(
        self, args: Sequence[Value], needs: Flags, params: Params, keep: Snapshots
    ) -> tuple[Any, Pullback]:
        """The result and its pullback. Override this rather than `vjp` to choose other residuals.

        A value that the pullback holds must pass through `keep`.
        """
        out = self(*args, **params)
        saves = self.saves(needs)
        saved = [keep(arg) if saves[i] else Spec(arg.shape, arg.dtype) for i, arg in enumerate(args, 1)]
        hold = keep if saves[0] else spec_of
        result = list(map(hold, out)) if self.multiple else hold(out)
        return out, lambda cotangent: self.vjp(cotangent, needs, result, *saved, **params)


class Linear(Primitive):
    """A primitive that is linear in its one operand. It states only its adjoint."""

    def adjoint(self, *args: Any, **params: Any) -> Any:
        """`(cotangent, spec of the operand)` to the operand's cotangent."""
        raise NotImplementedError

    def jvp(self, tangents: Sequence[Value], out: Value, x: Value, **params: Any) -> Value:
        return self(tangents[0], **params)

    def vjp(self, cotangent: Value, needs: Flags, out: Spec, x: Spec, **params: Any) -> list[Any]:
        return [self.adjoint(cotangent, x, **params)]

    def saves(self, needs: Flags) -> Flags:
        return False, False

    def pull(
        self, args: Sequence[Value], needs: Flags, params: Params, keep: Snapshots
    ) -> tuple[Value, Pullback]:
        (x,) = args
        spec = Spec(x.shape, x.dtype)
        return self(x, **params), lambda cotangent: [self.adjoint(cotangent, spec, **params)]


class Pointwise(Linear):
    """A linear primitive that acts on each element by itself, and by default keeps its dtype."""

    def infer(self, *args: Any, **params: Any) -> Spec:
        return spec_of(args[0])

    def batch(self, batched: Flags, x: Value, **params: Any) -> Value:
        return self(x, **params)


class Observer:
    """Shows this thread's calls of primitives to `note`, with their results. `watcher()` looks past it."""

    def __init__(
        self, note: Callable[[Primitive, tuple[Value, ...], Params, Any], Any], ids: Container[int]
    ) -> None:
        """`ids` are those of the values that it must not lose sight of."""
        self._note, self._thread, self._is_closed = note, threading.get_ident(), False
        self.ids = ids
        self.under: Watcher | None = None

    def __call__(self, primitive: Primitive, args: tuple[Value, ...], params: Params) -> Any:
        out = self.under(primitive, args, params) if self.under else unwatched(primitive, *args, **params)
        return out if self._is_closed else self._note(primitive, args, params, out)

    def start(self) -> None:
        """Does nothing in another thread, or if it has started. The end of a `watching` block stops it."""
        found = top = WATCHERS.get(self._thread)
        while isinstance(found, Observer) and found is not self:
            found = found.under
        if found is not self and threading.get_ident() == self._thread:
            self.under, WATCHERS[self._thread] = top, self

    def close(self) -> None:
        self._is_closed = True
        while isinstance(top := WATCHERS.get(self._thread), Observer) and top._is_closed:
            set_watcher(top.under)


def is_observed(value: Value) -> bool:
    """Whether an `Observer` needs this very value to be used, and not a copy."""
    found = WATCHERS.get(threading.get_ident())
    while isinstance(found, Observer):
        if id(value) in found.ids:
            return True
        found = found.under
    return False


def watcher() -> Watcher | None:
    """This thread's watcher."""
    found = WATCHERS.get(threading.get_ident()) if WATCHERS else None
    while isinstance(found, Observer):
        found = found.under
    return found


def set_watcher(new: Watcher | None) -> None:
    if new is None:
        WATCHERS.pop(threading.get_ident(), None)
    else:
        WATCHERS[threading.get_ident()] = new


@contextmanager
def watching(new: Watcher | None) -> Iterator[None]:
    """Sends this thread's calls of primitives to `new`, such as a debugger, which can call `unwatched`."""
    before = WATCHERS.get(threading.get_ident())
    set_watcher(new)
    try:
        yield
    finally:
        set_watcher(before)

"""Speculative tracing: runs a body once on a tape, stops it before any side effect, and undoes its writes."""

from __future__ import annotations

import functools
import gc
import sys
import traceback
import weakref
from collections.abc import Callable
from types import CodeType
from typing import Any, NoReturn

import numpy as np

from fandhe.adapt import escapes, refusals, staging
from fandhe.adapt.control.speculation import recursion
from fandhe.adapt.control.speculation.aliases import is_lent
from fandhe.adapt.control.speculation.slots import Elements, Slot
from fandhe.adapt.control.speculation.texts import Texts
from fandhe.adapt.shadows import Shadow, owner_of
from fandhe.adapt.staging import thread
from fandhe.adapt.values import ARRAYS, ATOMS, root_of
from fandhe.core import errors
from fandhe.core.array import EPOCH_LENGTH, Array, Origin, Shared
from fandhe.core.tape import TapeTrace
from fandhe.core.trace import check_live, open_traces
from fandhe.core.tracebacks import SourceLine, is_library

# How often a statement may be inside itself. A recursion that only traced values would end goes deeper.
_DEEPEST = 12
# What an attempt costs besides its operations, in operations.
_OVERHEAD = 4


def users_line(frames: Any = None) -> SourceLine | None:
    """The innermost line that is not a library's, of the stack or of some frames with their line numbers."""
    for frame, number in traceback.walk_stack(sys._getframe()) if frames is None else frames:
        if not is_library(frame.f_code.co_filename):
            return SourceLine(frame.f_code.co_filename, number, frame.f_code.co_name)
    return None


def callers_code() -> CodeType:
    """A code object that has only the user's line, for a loop or a branch that has no body of the user's."""
    line = users_line() or SourceLine("", 0, "")
    return line_of.__code__.replace(co_filename=line.file, co_firstlineno=line.number, co_name=line.function)


def line_of(error: BaseException) -> SourceLine | None:
    return users_line(reversed(list(traceback.walk_tb(error.__traceback__))))


class Unrollable(BaseException):
    """Why a body cannot be traced once for all of its runs. The user's `except Exception` does not see it.

    With `may_pass`, it may be true only of a loop's first step.
    """

    def __init__(self, reason: str, line: SourceLine | None = None, may_pass: bool = False) -> None:
        self.reason, self.line, self.may_pass = reason, line, may_pass
        self.cause: Exception | None = None
        # What to raise if no enclosing loop can be unrolled either.
        self.error: Exception | None = None
        # The function whose recursion has no end, if that is the reason.
        self.recursive: CodeType | None = None

    @classmethod
    def endless(cls, frames: Any) -> Unrollable:
        """For a recursion in these frames. A loop's first step shows whether the index alone ends it."""
        found = cls("it is in a recursion whose depth depends on traced values", users_line(frames), True)
        found.recursive = recursion.repeated(frames)
        return found

    @classmethod
    def caused_by(cls, error: Exception) -> Unrollable:
        if isinstance(error, RecursionError):
            found = cls.endless(list(traceback.walk_tb(error.__traceback__))[::-1])
            if found.recursive is not None:
                return found
        error = refusals.explained(error)
        summary = str(error).partition("\n")[0].rstrip(".")
        found = cls(f"tracing it raised {type(error).__name__}: {summary}", line_of(error))
        found.cause, found.may_pass = error, isinstance(error, errors.AliasingError)
        return found

    def may_retry(self) -> bool:
        """Bounds a recursion, once there is no loop left to unroll, which might have made its depth known."""
        return thread.attempt is None and recursion.shorten(self.recursive)

    def give_up(self, statement: str, line: SourceLine | None, kind: type[Exception]) -> NoReturn:
        """Raises for a `statement` that Python cannot run. Unrolling a loop round it may change that."""
        if self.error is None:
            where = "" if self.line in (None, line) else f"\n{self.line}"
            self.error = (errors.AliasingError if isinstance(self.cause, errors.AliasingError) else kind)(
                f"adapt: {statement} is traced, so it has to be compiled:\n{line}\nIt cannot be, since "
                f"{self.reason}.{where}\nKeep what it changes in arrays and numbers of fixed shapes, or mark "
                "the argument that it depends on as static. docs/loops.md has the ways to mend each case."
            )
        if thread.attempt is None:
            raise self.error from self.cause
        thread.attempt.stopped = thread.attempt.stopped or self
        raise self


class Retrace(BaseException):
    """Has the attempt that is its first argument start again, after any functions that follow it."""


class Attempt(TapeTrace):
    """One run of a loop's body or of a branch. `loop` is None for a branch."""

    def __init__(self, code: CodeType, loop: Any) -> None:
        names = (x.transform for x in reversed(open_traces()) if x.epoch or x.transform == "vmap")
        super().__init__(next(names, "jit"))
        self.parent: Attempt | None = thread.attempt
        self.codes: tuple[int, ...] = (*(self.parent.codes if self.parent else ()), id(code))
        self.loop = loop
        # The innermost attempt at a loop, which may be this one.
        self.in_loop: Attempt | None = self if loop is not None else self.parent and self.parent.in_loop
        # The old value of each slot that has been assigned to, and what else there is to undo.
        self.saved: dict[Slot, Any] = {}
        self.cleanups: list[Callable[[], None]] = []
        # The objects that were made during the attempt, by id.
        self.new: dict[int, Any] = {}
        # The NumPy arrays that were read at a traced index: the handle that shows each, and the reader.
        self.borrowed: list[tuple[weakref.ref[Shared], Any]] = []
        self.texts = Texts()
        self.calls_transform = False
        # For a branch, its condition and whether that holds on this side.
        self.flag: Any = None
        self.holds = True
        self.stopped: Unrollable | None = None
        # What the body raised, as Python would have.
        self.raised: Exception | None = None

    @property
    def records_loop(self) -> bool:
        return bool(self.in_loop)

    def stop(self, reason: str, may_pass: bool = False) -> NoReturn:
        self.stopped = self.stopped or Unrollable(reason, users_line(), may_pass)
        raise self.stopped

    def save(self, slot: Slot) -> None:
        if slot not in self.saved:
            self.saved[slot] = slot.get()

    def write_outside(self, handle: Array) -> None:
        if thread.attempt is not self:
            return
        if type(handle) is Origin:
            self.stop("it changes a sparse matrix from outside it")
        if type(handle) is Shared:
            check_borrowed(owner_of(handle._buffer))
            self.stop("it writes to another library's buffer")
        if is_lent(handle._value):
            check_live("assignment", handle._value)
        self.save(Elements(handle))

    def made(self, x: Any) -> bool:
        """Whether `x`, or the memory that it shows, is known to be younger than the attempt."""
        if type(x) in ARRAYS:
            return root_of(x)._version >= self.epoch
        return id(owner_of(x) if isinstance(x, np.ndarray) else x) in self.new

    def made_within(self, x: Any) -> bool:
        """`made`, by this attempt or by one that is open inside it."""
        inner = thread.attempt
        while inner is not self and not inner.made(x):
            inner = inner.parent
        return bool(inner.made(x))

    def adopt(self, x: Any) -> None:
        """Records that `x` is new, and so is whatever only it refers to."""
        self.new[id(x)] = x
        if isinstance(x, np.ndarray):
            if x.base is not None and sys.getrefcount(x.base) <= _SOLE_BASE:
                self.adopt(x.base)
        elif type(x) in (tuple, list, dict):
            for part in _sole_parts(x):
                self.adopt(part)
        elif type(x).__dictoffset__ and not isinstance(x, type) and type(x) not in ARRAYS:
            members = object.__getattribute__(x, "__dict__")
            self.new[id(members)] = members

    def forget_steps(self) -> None:
        """Drops what depends on a loop's carry, once it has raised: checks, and values in the message."""
        self.inputs, self.equations, self.texts.values = [], [], []

    def run(self, function: Callable[[], Any]) -> Any:
        """`function()`, or None if it has `raised`. Either way, all is then as it was before."""
        if self.codes.count(self.codes[-1]) > _DEEPEST:
            raise Unrollable.endless(list(traceback.walk_stack(sys._getframe())))
        recursions = recursion.enter(Attempt.run.__code__)
        record = escapes.current()
        assert record is not None
        cached, refused = dict(record.cached), [(trace, trace.refused) for trace in open_traces()]
        self.on_exit = record  # What it stores outlives it, as if it were no trace.
        thread.attempt, copies, thread.copies = self, thread.copies, 1
        self.__enter__()
        try:
            result = function()
            if self.texts.parts or not self.reusable:
                what = "makes text of a traced value" if self.texts.parts else "changes the state of a layer"
                self.stopped = self.stopped or Unrollable(f"it {what}", self.texts.line)
            if recursion.outgrows(recursions, len(self.equations) + _OVERHEAD):
                restart()
        except staging.PathError as cut:
            result, self.raised = None, cut.args[0].with_traceback(cut.__traceback__)
        except Exception as error:
            was_refused = self.refused or any(trace.refused is not old for trace, old in refused)
            is_ours = isinstance(error, RecursionError) or (
                type(error) is TypeError and "Tracer" in str(error)
            )
            if was_refused or is_ours or refusals.is_refusal(error):
                self.stopped = self.stopped or Unrollable.caused_by(error)
            result, self.raised = None, error
        finally:
            for slot, old in self.saved.items():
                slot.set(old)
            for cleanup in reversed(self.cleanups):
                cleanup()
            for trace, old in refused:
                trace.refused = old
            self.saved, self.cleanups = {}, []  # Its tracers outlive it, and must keep no array alive.
            self.new, self.on_exit, self.refused, record.cached = {}, None, None, cached
            thread.attempt, thread.copies = self.parent, copies
            self.__exit__(None, None, None)
        if self.stopped is not None:
            raise self.stopped
        return result


def attempted(function: Callable[[Attempt], Any], code: CodeType, loop: Any = None) -> tuple[Attempt, Any]:
    """A finished attempt at `function`, and its result."""
    while True:
        attempt = Attempt(code, loop)
        try:
            return attempt, attempt.run(lambda: function(attempt))  # noqa: B023
        except Retrace as retrace:
            if retrace.args[0] is not attempt:
                raise
            actions = retrace.args[1:]
        try:
            for action in actions:
                action()
        except errors.TracerConversionError as error:
            raise Unrollable.caused_by(error) from None


def outside(x: Any, action: Callable[[], None]) -> None:
    """Runs `action`, which changes `x` for good, after undoing the attempts that began since `x` was made."""
    attempt, oldest = thread.attempt, None
    while attempt is not None and not attempt.made(x):
        attempt, oldest = attempt.parent, attempt
    if oldest is not None:
        raise Retrace(oldest, action)
    action()


def restart(*actions: Callable[[], None]) -> NoReturn:
    """Undoes all the open attempts, runs `actions`, and starts the outermost again."""
    attempt = thread.attempt
    while attempt.parent is not None:
        attempt = attempt.parent
    raise Retrace(attempt, *actions)


def at_end(action: Callable[[], None]) -> None:
    """Has `settle` run `action`."""
    thread.memory.setdefault(settle, []).append(action)


def settle() -> None:
    """Follows a loop or a branch. Once no attempt is open, lists and arrays get their own items back."""
    for action in thread.memory.pop(settle, ()) if thread.attempt is None else ():
        action()


def _counts(x: Any) -> list[tuple[Any, int]]:
    return [(part, sys.getrefcount(part)) for part in gc.get_referents(x) if type(part) not in ATOMS]


def _sole_parts(x: Any) -> list[Any]:
    return [part for part, count in _counts(x) if count <= _SOLE_PART and type(part) not in ARRAYS]


def born(x: Any) -> Any:
    """Returns `x`, the value of an expression. If nothing else refers to it, it is new."""
    if thread.attempt is not None and type(x) not in _UNTRACKED and sys.getrefcount(x) <= _SOLE:
        thread.attempt.adopt(x)
    return x


def _references(x: Any) -> int:
    return sys.getrefcount(x)


_UNTRACKED = ATOMS | ARRAYS
_SOLE, _SOLE_PART = _references([]), _counts([[]])[0][1]
_VIEW = np.zeros(2)[1:]
_SOLE_BASE = sys.getrefcount(_VIEW.base)


def borrow(x: np.ndarray[Any, Any], reader: Any) -> Shared:
    """A handle for reading `x` at a traced index."""
    handle = Shared(x)
    handle._version = thread.attempt.epoch - EPOCH_LENGTH  # So that the attempt hears of a write.
    thread.attempt.borrowed.append((weakref.ref(handle), reader))
    return handle


def needs_shadow(reader: Any) -> bool:
    """Whether an earlier attempt found that what `reader` reads must stay an alias of the array."""
    return (needs_shadow, reader) in thread.memory


def check_untransformed(x: Any) -> None:
    """Comes before a write to `x`. One made under a transform that an attempt called cannot be undone."""
    attempt = thread.attempt
    while attempt is not None:
        is_under = attempt.calls_transform and any(
            type(trace) is not Attempt and trace.level > attempt.level for trace in open_traces()
        )
        if is_under and not attempt.made_within(x):
            thread.attempt.stop(f"it changes a {type(x).__name__} from inside a transformed function")
        attempt = attempt.parent


def check_borrowed(owner: Any) -> None:
    """Comes before a write to `owner`, which a view at a traced index would miss unless it is of a shadow."""
    attempt, oldest = thread.attempt, None
    while attempt is not None:
        for reference, reader in attempt.borrowed:
            if (handle := reference()) is not None and owner_of(handle._buffer) is owner:
                thread.memory[needs_shadow, reader], oldest = True, attempt
        attempt = attempt.parent
    if oldest is not None:
        raise Retrace(oldest)


def _note_shadow(shadow: Shadow) -> None:
    """A shadow is as old as its array."""
    attempt, owner = thread.attempt, shadow.owner()
    if attempt is None:
        return
    while attempt is not None and not attempt.made(owner):
        shadow.root._version, attempt = attempt.epoch - EPOCH_LENGTH, attempt.parent
    thread.memory[Shadow, id(shadow.root)] = shadow
    at_end(functools.partial(_release_if_known, shadow, escapes.current()))
    check_borrowed(owner)


def _release_if_known(shadow: Shadow, record: Any) -> None:
    del thread.memory[Shadow, id(shadow.root)]
    if isinstance(shadow.root._value, np.ndarray) and shadow in record.shadows:
        record.shadows.remove(shadow)
        shadow.release(shadow.root._value)


def is_orphan(root: Array) -> bool:
    """Whether `root` is the shadow of a NumPy array that an attempt made, and that no longer exists."""
    shadow = thread.memory.get((Shadow, id(root)))
    return shadow is not None and shadow.owner() is None


staging.ON_SHADOW.append(_note_shadow)

"""`for` and `while`: decides whether to roll a loop, and otherwise has Python run its steps."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from fandhe.adapt import staging
from fandhe.adapt.control import bisection, effects, report, sources
from fandhe.adapt.control.branches import nothing, traced_branch
from fandhe.adapt.control.raising import raise_where
from fandhe.adapt.control.rolling import LeavesViewError, Raised, Rolling
from fandhe.adapt.control.sources import Steps
from fandhe.adapt.control.speculation.attempts import Unrollable, settle
from fandhe.adapt.control.speculation.clocks import USES_TIME
from fandhe.adapt.control.speculation.hints import nearby
from fandhe.adapt.control.speculation.state import Site, Variables
from fandhe.adapt.shadows import has_shadow
from fandhe.adapt.staging import thread
from fandhe.adapt.values import is_traced
from fandhe.core.errors import TracerBoolError, TracerConversionError
from fandhe.core.tape import LoopNote
from fandhe.core.trace import Tracer
from fandhe.interpreters.affine import form_of
from fandhe.numpy.regions import plus

# Loops are unrolled while that makes no more copies of a body than this.
_SHORT = 8
# The steps on known values that Python is left to run. They take about as long as the C compiler.
_PATIENCE = 20_000
# How many first steps Python may run, for the types of the variables to settle.
_MOST_PEELED = 2
# Unrolling is costly from any of these numbers of steps and of recorded operations.
_COSTLY = (100, 200), (32, 5000)
_END: Any = object()


class _Loop:
    def __init__(
        self, items: Any, body: Callable[[Any], None], variables: Variables, steps: Steps | None
    ) -> None:
        self.body, self.variables, self.steps = body, variables, steps
        self.going = variables.slots([variables.site.going])[0] if variables.site.going else None
        count = None if steps is None else steps.count()
        self.has_traced_count = isinstance(count, Tracer)
        if steps is None:
            self.items = iter(effects.iterable(items))
        else:
            self.items = map(steps.at, itertools.count()) if self.has_traced_count else steps.iterate()
        self.position = self.peeled = 0
        self.failure: Unrollable | None = None
        self.first_step, self.first_equation = thread.steps, report.recorded()
        is_simple = type(count) is int and not variables.site.has_loops
        self.is_short = type(count) is int and (count <= 1 or (is_simple and count * thread.copies <= _SHORT))
        self.copies = count if self.is_short and count else 1
        self.is_recording = staging.is_recording()

    def _remaining(self) -> Any:
        assert self.steps is not None
        return None if (count := self.steps.count()) is None else plus(count, -self.position)

    def _sees_traced(self) -> bool:
        assert self.steps is not None
        cells = [self.variables.cells[name] for name in self.variables.site.reads]
        return any(is_traced(x) or has_shadow(x) for x in nearby([*self.steps.holds, *cells]))

    def _is_worth_rolling(self, is_going: bool) -> bool:
        if (
            self.is_short
            or (is_going and self.variables.site.is_lazy)
            or self.peeled > _MOST_PEELED
            or not (self.is_recording or self.variables.site.halves or not is_going)
        ):
            return False
        is_busy = thread.steps - self.first_step > _PATIENCE or report.recorded() > self.first_equation
        if is_busy or self.peeled or not is_going or (not self.position and self._sees_traced()):
            return (left := self._remaining()) is None or left > 1
        return False

    def _record(self, left: Any, runs: bool, may_peel: bool) -> tuple[Callable[[], None], int]:
        """Returns what is left for Python to run, and `Rolling.copied`."""

        def step(k: Any) -> None:
            self.body(self.steps.at(plus(k, self.position)))  # type: ignore[union-attr]

        rolling = Rolling(self.variables, step, left, runs, may_peel)
        rolling.may_keep_last = type(left) is int and left > 1 and self.going is None
        try:
            rolling.run()
            return nothing, rolling.copied
        except LeavesViewError:
            (rolling := Rolling(self._between_steps(), step, left - 1, runs, may_peel)).run()
        return functools.partial(step, left - 1), rolling.copied

    def _between_steps(self) -> Variables:
        """The variables, for when another step follows."""
        site = self.variables.site
        outputs = {*site.outputs, *site.inputs, site.going} - {""}
        variables = Variables(site._replace(outputs=tuple(sorted(outputs))), [], self.variables.code)
        variables.cells = self.variables.cells
        return variables

    def _roll(self, is_going: bool, must: bool) -> bool:
        """Whether the rest of the loop has been recorded. If not, Python is to run the next step."""
        assert self.steps is not None
        position, left = self.position, self._remaining()
        runs = is_going and (left is None or form_of(left).lowest() > 0)
        may_peel = runs and self.peeled < _MOST_PEELED
        try:
            rest, copied = self._record(left, runs, may_peel)
        except Unrollable as failure:
            self.failure = failure
            self.peeled = self.peeled + 1 if failure.may_pass and may_peel else _MOST_PEELED + 1
            if not must or (runs and isinstance(failure, Raised)) or (may_peel and failure.may_pass):
                return False
            if failure.may_retry():
                settle()
                return self._roll(is_going, must)
            if not isinstance(failure, Raised):
                what = (
                    "the number of steps of this loop" if self.has_traced_count else "this loop's condition"
                )
                kind = TracerConversionError if self.has_traced_count else TracerBoolError
                failure.give_up(what, self.variables.line, kind)
            failure.attempt.forget_steps()
            entered = np.True_ if left is None else left > 0
            raise_where(entered if is_going else entered & self.going.get()._value, failure.attempt)  # type: ignore[union-attr]
            return True
        finally:
            settle()
        peeled = f"after {position} of its steps" if position else ""
        copying = f"with a copy of an array of {copied} elements in each step" if copied else ""
        report.note(LoopNote(self.variables.line, True, f"{peeled} {copying}".strip(), bool(copied)))
        rest()
        return True

    def _guarded(self, flag: Any, item: Any) -> None:
        """Runs one step of a loop that a traced condition may have ended."""
        if self.steps is None:
            failure = Unrollable("it goes over an iterator, whose remaining items Python would not take")
            failure.give_up("the condition that ends this loop", self.variables.line, TracerBoolError)
        traced_branch(flag, lambda: self.body(item), nothing, self._between_steps())()

    def _reason(self) -> str:
        if self.failure is not None:
            line = self.failure.line
            is_elsewhere = line is not None and line != self.variables.line
            return self.failure.reason + (
                f" (line {line.number} of {line.function})" if line and is_elsewhere else ""
            )
        if self.steps is None:
            return "it goes over an iterator"
        return (
            "it is short" if report.recorded() > self.first_equation else "it computes only with known values"
        )

    def _is_costly(self) -> bool:
        if self.failure is not None and self.failure.reason.endswith(USES_TIME):
            return self.is_recording
        steps = thread.steps - self.first_step
        if (
            steps < _COSTLY[-1][0]
            or not self.is_recording
            or (self.failure is None and self.steps is not None)
        ):
            return False
        size = report.recorded() - self.first_equation
        return any(steps >= a and size >= b for a, b in _COSTLY)

    def run(self, is_quiet: bool) -> None:
        has_warned, watch = False, bisection.UnrolledWatch(self.variables)
        while (flag := True if self.going is None else self.going.get()) is not False:
            if self.steps is not None:
                must = self.has_traced_count or (flag is not True and self.steps.count() is None)
                if (must or self._is_worth_rolling(flag is True)) and self._roll(flag is True, must):
                    return
            if (item := next(self.items, _END)) is _END:
                break
            watch.before_step()
            self.body(item) if flag is True else self._guarded(flag, item)
            self.position += 1
            thread.steps += 1
            if not has_warned and self._is_costly():
                has_warned = True
                report.note(LoopNote(self.variables.line, False, self._reason(), True))
        watch.after_loop()
        if self.position and not (has_warned or is_quiet):
            report.note(LoopNote(self.variables.line, False, self._reason()))


def run_loop(items: Any, body: Callable[[Any], None], variables: Variables, is_quiet: bool = False) -> None:
    """With `is_quiet`, a loop that is unrolled at little cost is not reported."""
    loop = _Loop(items, body, variables, sources.steps_of(items))
    copies, thread.copies = thread.copies, thread.copies * loop.copies
    try:
        loop.run(is_quiet)
    finally:
        thread.copies = copies


def for_(items: Any, body: Callable[[Any], None], site: tuple[Any, ...]) -> None:
    run_loop(items, body, Variables(Site(*site), [body], body.__code__))


def while_(body: Callable[[Any], None], site: tuple[Any, ...]) -> None:
    """The body ends by evaluating the condition again."""
    for_(sources.FOREVER, body, site)

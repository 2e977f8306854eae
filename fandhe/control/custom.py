"""The primitives under `custom_jvp` and `custom_vjp`: a function of flat values, and its user's rule.

Like a built-in fused operation, each is a `Primitive` that `expand`s to a composition for the compiler, and
has derivative rules that replace the composition's. Here both are parameters of the call.

Op by op, function and rule are Python's. Compiled or batched they are tapes, and the values that they
close over come first among the operands. A rule says nothing of those, so the derivative in them is taken
through the function itself.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from fandhe.core import dtypes
from fandhe.core.errors import EscapedTracerError, UnsupportedError
from fandhe.core.ownership import Snapshots, snapshot
from fandhe.core.primitive import Flags, Primitive, Pullback
from fandhe.core.spec import Spec, Value, spec_of
from fandhe.core.tape import Tape, TapeTrace, record
from fandhe.core.trace import Params, Tracer
from fandhe.interpreters import half_rules, tape_edits
from fandhe.interpreters.batch import BatchTrace, with_batch_axis
from fandhe.interpreters.flags import Values, groups, present
from fandhe.interpreters.jvp import ForwardTrace
from fandhe.interpreters.transpose import transpose
from fandhe.interpreters.vjp import ReverseTrace
from fandhe.primitives import layout, reduction
from fandhe.primitives.elementwise import plus


class Saved(NamedTuple):
    """What the forward half of a `custom_vjp` gives."""

    outs: Values
    residuals: Values
    # From the residuals followed by the results' cotangents, to the arguments' cotangents.
    backward: Callable[..., list[Value]]


@dataclass(frozen=True)
class _Replay:
    """The rule of a `custom_vjp`, as tapes. `forward` gives the `results`, and then the residuals."""

    forward: Tape
    backward: Tape
    results: int

    def __call__(self, *values: Value) -> Saved:
        outs, residuals = groups(self.forward(*values), self.results)
        return Saved(outs, residuals, self.backward)

    @property
    def has_side_effects(self) -> bool:
        return self.forward.has_side_effects or self.backward.has_side_effects

    @property
    def silenced(self) -> _Replay:
        return _Replay(self.forward.silenced, self.backward, self.results)


class Rule(NamedTuple):
    name: str
    # For `custom_jvp`, from the operands and the arguments' tangents to the results and theirs. For
    # `custom_vjp`, from the operands to `Saved`.
    run: Callable[..., Any]
    num_captured: int = 0
    # For a rule in Python, the level of the innermost trace among the operands.
    level: int | None = None
    # If `run` has side effects, the same with none but those of the backward rule.
    quiet: Callable[..., Any] | None = None

    @property
    def has_side_effects(self) -> bool:
        return self.quiet is not None

    @property
    def silenced(self) -> Rule:
        return self if self.quiet is None else self._replace(run=self.quiet, quiet=None)

    def __repr__(self) -> str:
        return self.name

    def check(self, values: Iterable[Value]) -> None:
        levels = (x.trace.level for x in values if isinstance(x, Tracer))
        if self.level is not None and any(level >= self.level for level in levels):
            raise ClosureFound


class ClosureFound(Exception):
    """A rule in Python used a traced value that is not an operand, so it has to be made a tape."""


def closure_error(operation: str, name: str) -> UnsupportedError:
    return UnsupportedError(
        f"{operation}: the rule of {name} closes over a traced value that is gone by the time the rule runs. "
        "Pass that value as an argument, and for a backward rule return it among the residuals."
    )


def _affects(function: Any, captured: Flags, count: int) -> bool:
    if not any(captured):
        return False
    found = tape_edits.dependents(function, captured + (False,) * (count - len(captured)), smooth=True)
    return not found.isdisjoint(function.outputs)


def _over_batch(function: Callable[..., Values], values: Values, batched: Flags, size: int) -> list[Value]:
    outs, found = BatchTrace("vmap").run(function, values, batched)
    return [with_batch_axis(out, flag, size) for out, flag in zip(outs, found, strict=True)]


class CustomCall(Primitive):
    """A function with a rule of its own. A subclass says how its kind of rule serves each transform."""

    multiple = wide_rules = True

    def evaluate(self, *args: Value, function: Callable[..., list[Value]], rule: Rule) -> list[Value]:
        return function(*args)

    expand = evaluate

    def infer(self, *args: Spec, function: Any, rule: Rule) -> list[Spec]:
        return list(map(spec_of, function.outputs)) if isinstance(function, Tape) else []

    def push_arguments(self, rule: Rule, args: Values, tangents: Values) -> tuple[Values, Values]:
        raise NotImplementedError

    def pull_arguments(
        self, rule: Rule, args: Values, needs: Flags, keep: Snapshots
    ) -> tuple[Values, Pullback]:
        raise NotImplementedError

    def batch_rule(self, rule: Rule, batched: Flags, size: int) -> Callable[..., Any]:
        raise NotImplementedError

    def record_rule(self, run: Callable[..., Any], args: Values) -> tuple[Callable[..., Any], list[Value]]:
        """`Rule.run` as a replay of tapes, and the outer values that it captured, which it takes first."""
        raise NotImplementedError

    def push(self, args: Values, tangents: Values, params: Params) -> tuple[Any, Any]:
        function, rule = params["function"], params["rule"]
        captured, own = groups(tangents, rule.num_captured)
        if any(present(own)):
            outs, slopes = self.push_arguments(rule, args, own)
            rule.check([*outs, *slopes])
        else:
            # An outer transform may still need the rule.
            outs, slopes = self(*args, **params), [None] * len(function.outputs)
        if _affects(function, present(captured), len(args)):
            trace = ForwardTrace(self.name, wide=True)
            others = trace.run(function.silenced, args, captured + (None,) * len(own))[1]
            slopes = list(map(plus, slopes, others))
        return outs, slopes

    def pull(self, args: Values, needs: Flags, params: Params, keep: Snapshots) -> tuple[Any, Pullback]:
        function, rule = params["function"], params["rule"]
        captured, own = groups(needs, rule.num_captured)

        def through_function(wanted: Flags) -> Pullback:
            return ReverseTrace(self.name, wide=True).run(function.silenced, args, wanted)[1]

        if not any(own):
            return self(*args, **params), through_function(needs)
        outs, pullback = self.pull_arguments(rule, args, own, keep)
        if not _affects(function, captured, len(args)):
            return outs, lambda cotangents: [*(None for _ in captured), *pullback(cotangents)]
        others = through_function(captured + (False,) * len(own))
        return outs, lambda cotangents: [*others(cotangents)[: len(captured)], *pullback(cotangents)]

    def batch(self, batched: Flags, *args: Value, function: Tape, rule: Rule) -> tuple[list[Value], Flags]:
        size = layout.batch_size(batched, args)
        mapped = record("vmap", lambda *values: _over_batch(function, values, batched, size), args)[0]
        run = self.batch_rule(rule, batched, size)
        quiet = self.batch_rule(rule.silenced, batched, size) if rule.has_side_effects else None
        outs = self(*args, function=mapped, rule=rule._replace(run=run, quiet=quiet))
        return outs, (True,) * len(outs)


class CustomJvp(CustomCall):
    def push_arguments(self, rule: Rule, args: Values, tangents: Values) -> tuple[Values, Values]:
        given = half_rules.rounded(tangents, own := args[rule.num_captured :])
        both = rule.run(*args, *map(layout.or_zeros, given, own))
        return both[: len(both) // 2], half_rules.restored(both[len(both) // 2 :], tangents, given)

    def pull_arguments(
        self, rule: Rule, args: Values, needs: Flags, keep: Snapshots
    ) -> tuple[Values, Pullback]:
        complaint = (
            f"custom_jvp: reverse mode needs the rule of {rule.name} to be linear in the tangents, and it "
            "applies {} to one. Make it linear, or use fd.custom_vjp."
        )
        linear = partial(rule.run, *args)
        both, adjoint = transpose(self.name, linear, args[rule.num_captured :], needs, complaint, wide=True)
        rule.check(both)

        def pullback(cotangents: Values) -> list[Any]:
            try:
                return adjoint([*(None for _ in cotangents), *cotangents])
            except EscapedTracerError as error:
                raise closure_error(self.name, rule.name) from error

        return both[: len(both) // 2], pullback

    def batch_rule(self, rule: Rule, batched: Flags, size: int) -> Callable[..., Any]:
        return lambda *values: _over_batch(rule.run, values, batched + batched[rule.num_captured :], size)

    def record_rule(self, run: Callable[..., Any], args: Values) -> tuple[Callable[..., Any], list[Value]]:
        return record(self.name, run, [*args, *args])


class CustomVjp(CustomCall):
    def push_arguments(self, rule: Rule, args: Values, tangents: Values) -> tuple[Values, Values]:
        complaint = (
            f"custom_vjp: forward mode needs the backward rule of {rule.name} to be linear in the cotangent, "
            "and it applies {} to it. Use reverse mode, or fd.custom_jvp."
        )
        outs, residuals, backward = rule.run(*args)
        residuals = list(map(snapshot, residuals))
        needs = tuple(dtypes.is_inexact(out.dtype) for out in outs)
        gradients, adjoint = transpose(
            self.name, partial(backward, *residuals), outs, needs, complaint, wide=True
        )
        rule.check(gradients)
        return outs, adjoint(tangents, last=True)

    def pull_arguments(
        self, rule: Rule, args: Values, needs: Flags, keep: Snapshots
    ) -> tuple[Values, Pullback]:
        outs, residuals, backward = rule.run(*args)
        rule.check([*outs, *residuals])
        kept, specs = list(map(keep, residuals)), list(map(spec_of, outs))

        def pullback(cotangents: Values) -> Any:
            return backward(*kept, *map(layout.or_zeros, cotangents, specs))

        return outs, half_rules.rounding(pullback, outs) if half_rules.any_half([*args, *outs]) else pullback

    def batch_rule(self, rule: Rule, batched: Flags, size: int) -> Callable[..., Any]:
        def forward(*values: Value) -> Saved:
            with BatchTrace("vmap") as trace:
                outs, residuals, inner = rule.run(*map(trace.wrap, values, batched))
            saved, mapped = trace.unwrap(residuals)
            mapped += (True,) * len(outs)

            def backward(*given: Value) -> list[Value]:
                gradients = _over_batch(inner, given, mapped, size)
                pairs = zip(gradients, batched[rule.num_captured :], strict=True)
                return [each if flag else reduction.total(each, (0,)) for each, flag in pairs]

            results = zip(*trace.unwrap(outs), strict=True)
            return Saved([with_batch_axis(out, flag, size) for out, flag in results], saved, backward)

        return forward

    def record_rule(self, run: Callable[..., Any], args: Values) -> tuple[Callable[..., Any], list[Value]]:
        with TapeTrace(self.name) as trace:
            outs, residuals, inner = run(*map(trace.new_input, args))
            residuals = list(map(snapshot, residuals))
            backward, saved = record(self.name, partial(inner, *residuals), outs)
            forward, captured = trace.finish([*outs, *saved])
        return _Replay(forward, backward, len(outs)), captured


custom_jvp_p = CustomJvp("custom_jvp")
custom_vjp_p = CustomVjp("custom_vjp")

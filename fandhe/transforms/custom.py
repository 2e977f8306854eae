"""`custom_jvp` and `custom_vjp`: functions with user-defined derivative rules."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import Any, ClassVar, Generic, cast

from fandhe.control import custom, custom_tracing
from fandhe.control.custom import ClosureFound, CustomCall, Rule, Saved, closure_error
from fandhe.core import devices, errors, foreign, pytree
from fandhe.core.array import Array
from fandhe.core.errors import ArgumentError, DTypeError, TreeError, UnsupportedError
from fandhe.core.ownership import snapshot
from fandhe.core.pytree import Tree
from fandhe.core.spec import Value, spec_of
from fandhe.core.thread_stack import stack
from fandhe.core.trace import DerivativeTracer, Tracer
from fandhe.interpreters.flags import merged
from fandhe.interpreters.jvp import recording
from fandhe.primitives import layout
from fandhe.transforms import boundary, options, saved_objects, tracing
from fandhe.transforms.boundary import Flat, Function, P, R
from fandhe.transforms.wrappers import Wrapper

# A stack overflow with this many rules running inside each other is reported as endless recursion.
_RECURSION_DEPTH = 4
# On a small stack, this little room counts as an overflow. Each level of rules takes 10 to 20 KiB.
_STACK_MARGIN = 40 << 10


def _depth() -> int:
    return sum(frame.f_code is _Call.run.__code__ for frame, _ in traceback.walk_stack(sys._getframe()))


def _is_concrete(value: Value) -> bool:
    """Whether Python can see the elements, as it can under derivative transforms alone."""
    while isinstance(value, DerivativeTracer):
        value = value.primal
    return not devices.is_traced(value)


def _zeros(flat: Flat) -> Tree:
    return flat.rebuild(map(layout.zeros, flat.values))


def _derivatives(flat: Flat, name: str, given: Tree) -> list[Value]:
    """The values of the tangents or cotangents of `flat` that a rule returned. None stands for zeros."""
    entries, structure = pytree.flatten(given, lambda node: node is None)
    if any(entry is None for entry in entries):
        # If the structures differ, `matching` says how.
        with contextlib.suppress(ValueError):
            pairs = zip(entries, structure.flatten_up_to(_zeros(flat)), strict=True)
            given = structure.unflatten(zeros if entry is None else entry for entry, zeros in pairs)
    return list(map(snapshot, flat.matching(flat.operation, name, given)))


def _isolated(tree: Tree) -> Tree:
    """A copy of `tree` whose arrays do not alias the original's, so that writes to either stay there."""
    return boundary.map_arrays(snapshot, tree)


def _sum_of_terms(
    f: custom_jvp[..., Any],
    jvps: Sequence[Callable[..., Any] | None],
    primals: Sequence[Any],
    tangents: Sequence[Any],
) -> tuple[Tree, Tree]:
    """The rule that `defjvps` sets."""
    if len(jvps) != len(primals):
        raise ArgumentError(
            f"custom_jvp: defjvps has {len(jvps)} terms for the {len(primals)} arguments of "
            f"{f._name}. Give None for an argument that has none."
        )
    out = f(*primals)
    flat, terms = Flat.of("custom_jvp", "result", out), []
    for jvp, tangent in zip(jvps, tangents, strict=True):
        if jvp is not None:
            term = _isolated(boundary.adopt_tree("custom_jvp", jvp(tangent, *_isolated((out, *primals))))[0])
            terms.append(pytree.leaves_like("custom_jvp", "tangent", term, "result", flat.structure))
    sums = (sum(others, first) for first, *others in zip(*terms, strict=True))
    return out, flat.structure.unflatten(sums) if terms else _zeros(flat)


class _Call:
    """One call, seen as a function of its traced values. The other arguments are constants in it."""

    def __init__(self, operation: str, name: str, args: Sequence[Any], fixed: Sequence[int]) -> None:
        self.operation, self.name, self.count = operation, name, len(args)
        self.static = {i: _isolated(args[i]) for i in fixed}
        free = tuple(arg for i, arg in enumerate(args) if i not in fixed)
        for leaf in pytree.flatten(free)[0]:
            if not boundary.is_array(leaf):
                raise DTypeError(
                    f"{operation}: {name} was given a {type(leaf).__name__}, which has no derivative. "
                    "List that argument in nondiff_argnums."
                )
        self.flat = Flat.of(operation, f"arguments of {name}", free)
        self.traced = tuple(isinstance(value, Tracer) for value in self.flat.values)
        self.out: Flat | None = None

    def take_operands(self) -> list[Value]:
        """The traced values. A rule may outlive them, so this keeps only their shapes."""
        operands = list(compress(self.flat.values, self.traced))
        self.flat.values = merged(self.traced, map(spec_of, operands), self.flat.values)
        return operands

    def primals(self, values: Iterable[Value]) -> Any:
        return self.flat.rebuild(merged(self.traced, values, self.flat.values))

    def tangents(self, values: Iterable[Value]) -> Any:
        return self.flat.rebuild(merged(self.traced, values, map(layout.zeros, self.flat.values)))

    def all_arguments(self, values: Iterable[Value]) -> list[Any]:
        free = iter(self.primals(values))
        return [_isolated(self.static[i]) if i in self.static else next(free) for i in range(self.count)]

    def results(self, tree: Tree) -> tuple[Flat, list[Value]]:
        """The layout and values of a result. The function's and the rule's must agree."""
        if self.out is not None:
            values = self.out.matching(self.operation, "result of the rule", tree)
        else:
            self.out = Flat.of(self.operation, f"result of {self.name}", tree)
            values, self.out.values = self.out.values, list(map(spec_of, self.out.values))
        return self.out, list(map(snapshot, values))

    def run(self, rule: Callable[..., Any], *args: Any) -> Any:
        """Calls the user's function or rule, and explains endless recursion."""
        try:
            if stack.room() < _STACK_MARGIN and _depth() >= _RECURSION_DEPTH:
                raise RecursionError
            return rule(*args)
        except RecursionError as error:
            if isinstance(error, errors.FandheError) or _depth() < _RECURSION_DEPTH:
                raise
            raise errors.RuleRecursionError(
                f"{self.operation}: the body or the rule of {self.name} calls itself without end. The rule "
                f"may call {self.name}, but to differentiate {self.name} runs the rule again. Differentiate "
                "the plain function under it instead."
            ) from None

    def pair(self, given: Any, wanted: str) -> Sequence[Any]:
        if not isinstance(given, (tuple, list)) or len(given) != 2:
            raise TreeError(
                f"{self.operation}: the rule of {self.name} must return a pair {wanted}, not "
                f"{pytree.show(pytree.flatten(given)[1])}."
            )
        return given


class _Custom(Wrapper, Generic[P, R]):
    _primitive: ClassVar[CustomCall]

    def __init__(
        self,
        fun: Callable[P, R],
        nondiff_argnums: int | Sequence[int] = (),
        nondiff_argnames: str | Sequence[str] = (),
    ) -> None:
        operation = self._primitive.name
        super().__init__(operation, fun)
        self._name = getattr(fun, "__name__", "the function")
        self._rules: tuple[Callable[..., Any], ...] = ()
        self._signature = None
        with contextlib.suppress(ValueError):
            self._signature = inspect.signature(fun)
        names = list(self._signature.parameters) if self._signature else []
        self._fixed = [nondiff_argnums] if isinstance(nondiff_argnums, int) else list(nondiff_argnums)
        for name in [nondiff_argnames] if isinstance(nondiff_argnames, str) else nondiff_argnames:
            if name not in names:
                raise ArgumentError(
                    f"{operation}: nondiff_argnames has {name!r}, which is not among {names}."
                )
            self._fixed.append(names.index(name))

    def _define(self, *rules: Callable[..., Any]) -> None:
        for rule in rules:
            boundary.check_callable(self._primitive.name, rule)
        self._rules = rules

    def _run_rule(self, call: _Call, *values: Value) -> Any:
        raise NotImplementedError

    def _checked_rule(self, call: _Call, *values: Value) -> Any:
        if not self._rules:
            method = call.operation.replace("custom_", "def")
            raise UnsupportedError(
                f"{call.operation}: {self._name} has no rule yet. Give it one with .{method}."
            )
        return self._run_rule(call, *values)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = boundary.outermost(self._primitive.name, self._apply)(*self._by_position(args, kwargs))
        return result

    def _by_position(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
        operation = self._primitive.name
        if self._signature and (kwargs or len(args) != len(self._signature.parameters)):
            try:
                bound = self._signature.bind(*args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{self._name}(): {error}") from None
            bound.apply_defaults()
            passed = {name: arg for name, arg in bound.kwargs.items() if name in kwargs}
            args, kwargs = bound.args, passed
        if kwargs:
            raise ArgumentError(
                f"{operation}: a rule takes arguments by position, and {self._name} has {', '.join(kwargs)} "
                "only by keyword. Make it positional, or bind it with functools.partial first."
            )
        return args

    def _apply(self, *args: Any) -> Any:
        operation = self._primitive.name
        fixed = sorted(options.positions(operation, "nondiff_argnums", self._fixed, len(args)))
        call = _Call(operation, self._name, args, fixed)
        operands = call.take_operands()
        if not operands:
            return boundary.copy_foreign(call.run(self._fun, *args))

        def function(*values: Value) -> list[Value]:
            return call.results(call.run(self._fun, *call.all_arguments(values)))[1]

        rule, outs = Rule(self._name, functools.partial(self._checked_rule, call)), None
        if all(map(_is_concrete, operands)) and not recording():
            with contextlib.suppress(ClosureFound):
                level = max(operand.trace.level for operand in operands)
                outs = self._primitive(*operands, function=function, rule=rule._replace(level=level))
        if outs is None:
            call.flat.values = list(map(snapshot, call.flat.values))
            outs = custom_tracing.call_as_tapes(self._primitive, function, rule, operands)
        assert call.out is not None
        return call.out.rebuild(outs)


class custom_jvp(_Custom[P, R]):
    """`fun` with a forward-mode rule, given by `defjvp`, which then serves reverse mode too.

    The arguments at `nondiff_argnums` may be any objects. The rule gets them first, and no tangents.

    >>> import fandhe as fd
    >>> import fandhe.numpy as xp
    >>> straight_through = custom_jvp(lambda x: xp.round(x))
    >>> @straight_through.defjvp
    ... def _(primals, tangents):
    ...     return straight_through(*primals), tangents[0]
    >>> fd.value_and_grad(straight_through)(1.7)
    (Array(2., dtype=float64), Array(1., dtype=float64))
    """

    _primitive = custom.custom_jvp_p

    def defjvp(self, jvp: Function) -> Function:
        """Sets the rule, `jvp(*nondiff, primals, tangents) -> (result, its tangent)`, and returns it."""
        self._define(jvp)
        return jvp

    def defjvps(self, *jvps: Callable[..., Any] | None) -> None:
        """Sets the rule as a sum with a term for each argument: `jvp(tangent, result, *primals)`, or None."""
        if self._fixed:
            raise ArgumentError("custom_jvp: defjvps does not go with nondiff_argnums. Use defjvp.")
        self._define(functools.partial(_sum_of_terms, self, jvps))

    def _run_rule(self, call: _Call, *values: Value) -> list[Value]:
        half, statics = len(values) // 2, map(_isolated, call.static.values())
        given = call.run(self._rules[0], *statics, call.primals(values[:half]), call.tangents(values[half:]))
        result, tangent = call.pair(given, "(result, tangent)")
        out, outs = call.results(result)
        return [*outs, *_derivatives(out, "tangent from the rule", tangent)]


class custom_vjp(_Custom[P, R]):
    """`fun` with a reverse-mode rule, given by `defvjp`. If that is linear, it serves forward mode too.

    The arguments at `nondiff_argnums` may be any objects. The backward rule gets them first.

    >>> import fandhe as fd
    >>> import fandhe.numpy as xp
    >>> clipped = custom_vjp(lambda x: x)
    >>> clipped.defvjp(lambda x: (x, None), lambda _, g: (xp.clip(g, -1, 1),))
    >>> fd.grad(lambda x: 5 * clipped(x))(2.0)
    Array(1., dtype=float64)
    """

    _primitive = custom.custom_vjp_p

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """Sets the rule: `fwd(*args) -> (result, residuals)`, and `bwd(*nondiff, residuals, cotangent)`.

        `bwd` returns a tuple with a cotangent, or None for zeros, for each of the other arguments.
        """
        self._define(fwd, bwd)

    def _run_rule(self, call: _Call, *values: Value) -> Saved:
        fwd, bwd = self._rules
        result, residuals = call.pair(call.run(fwd, *call.all_arguments(values)), "(result, residuals)")
        out, outs = call.results(result)
        leaves, structure = pytree.flatten(residuals)
        numeric = tuple(map(foreign.has_buffer, leaves))
        saved = Flat.of(call.operation, "residuals", list(compress(leaves, numeric)))
        others = merged(numeric, (None for _ in leaves), leaves)
        restores = [None if x is None else saved_objects.saved(x) for x in others]
        kept, saved.values, count = saved.values, [], len(saved.values)

        def backward(*given: Value) -> list[Value]:
            objects = [restore() if restore else x for x, restore in zip(others, restores, strict=True)]
            rebuilt = structure.unflatten(merged(numeric, saved.rebuild(given[:count]), objects))
            try:
                statics = map(_isolated, call.static.values())
                gradients = call.run(bwd, *statics, rebuilt, out.rebuild(given[count:]))
                if not isinstance(gradients, (tuple, list)):
                    raise TreeError(
                        f"custom_vjp: the backward rule of {call.name} must return a tuple with an entry for "
                        f"each argument, not {type(gradients).__name__}. For one argument write (g,)."
                    )
                found = _derivatives(call.flat, "cotangents from the backward rule", tuple(gradients))
            except errors.EscapedTracerError as error:
                raise closure_error(call.operation, call.name) from error
            return list(compress(found, call.traced))

        return Saved(outs, kept, backward)


def custom_gradient(fun: Callable[P, tuple[R, Callable[..., Any]]]) -> custom_vjp[P, R]:
    """A `custom_vjp` from one function, which returns its result and a closure for the backward rule.

    The closure takes the result's cotangent, and returns a tuple with one for each argument, or for a
    function of one argument just that one.

    >>> import fandhe as fd
    >>> fd.grad(custom_gradient(lambda x: (x * x, lambda g: 10 * g * x)))(3.0)
    Array(30., dtype=float64)
    """
    boundary.check_callable("custom_gradient", fun)

    def forward(*args: Any) -> tuple[Any, Any]:
        result, rule = cast(Any, fun)(*args)
        # On a tape, the traced values that the rule closes over can be residuals.
        tape, captured, out = tracing.trace_tree(rule, Flat.of("custom_gradient", "result", result))
        leaves, structure = pytree.flatten(args)

        def pull(saved: Any, cotangent: Tree) -> Tree:
            values = Flat.of("custom_gradient", "cotangent", (saved, cotangent)).values
            return structure.unflatten(pytree.flatten(out.rebuild(tape(*values)))[0])

        if len(out.values) != len(leaves):
            raise TreeError(
                f"custom_gradient: the rule returns {pytree.show(out.structure)} for the arguments "
                f"{pytree.show(structure)}. Return a cotangent for each."
            )
        return result, (list(map(Array, captured)), pull)

    function = custom_vjp(functools.wraps(fun)(lambda *args: cast(Any, fun)(*args)[0]))
    function.defvjp(forward, lambda residuals, cotangent: residuals[1](residuals[0], cotangent))
    return cast("custom_vjp[P, R]", function)

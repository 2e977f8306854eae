"""Reverse mode: record a pullback for each primitive, then run them backwards."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any, cast

import numpy as np

from fandhe.core import dispatch
from fandhe.core.devices import gpu_in_use
from fandhe.core.dtypes import DType, is_half
from fandhe.core.ownership import Snapshots, overwrite
from fandhe.core.primitive import QUIET, Flags, Primitive, Pullback, accelerated, watcher
from fandhe.core.spec import Value
from fandhe.core.trace import DerivativeTracer, Params, Trace
from fandhe.interpreters import half_rules
from fandhe.interpreters.half_rules import Node, Slots, any_half
from fandhe.interpreters.squares.trace import DerivativeTrace, is_zero
from fandhe.primitives import layout
from fandhe.primitives.casts import convert, derivative_dtype, widen
from fandhe.primitives.elementwise import plus
from fandhe.primitives.indexing import Patch

_RECENT_NODES = 32
_SLOPE_NODES = 10


@dataclass(frozen=True, slots=True)
class Selective:
    """The pullback of several results, of which only the `affected` ones have a derivative."""

    pullback: Pullback
    affected: Sequence[bool]

    def __call__(self, cotangents: Sequence[Any]) -> Sequence[Any]:
        return self.pullback(cotangents)


class RoundingSelective(Selective):
    """One that rounds the cotangents of the operands flagged as `ends`, at less cost than a later pass."""

    __slots__ = ()

    def __call__(self, cotangents: Sequence[Any], ends: Flags = ()) -> Sequence[Any]:
        return cast(Callable[..., Sequence[Any]], self.pullback)(cotangents, ends)


class ReverseTracer(DerivativeTracer):
    __slots__ = ("slot",)
    parts = ("primal",)

    def __init__(self, trace: Trace, primal: Value, slot: int) -> None:
        self.trace, self.primal, self.slot = trace, primal, slot
        self.shape, self.dtype = primal.shape, primal.dtype


class ReverseTrace(DerivativeTrace):
    """Each traced value has a numbered slot, where the backward pass gathers its cotangent.

    With `wide`, that pass leaves the cotangents of half-precision primals in float32.
    """

    tracer = ReverseTracer

    def __init__(self, transform: str, *, wide: bool = False) -> None:
        super().__init__(transform)
        self.wide = wide
        # The slots whose cotangents will only be summed and rounded.
        self.ends: set[int | None] = set()
        self.nodes: list[Node] = []
        self.slots = 0
        self.keep = Snapshots()

    def wrap(self, primal: Value) -> Value:
        self.slots += 1
        return ReverseTracer(self, primal, self.slots - 1) if primal.dtype.kind in "fcV" else primal

    def primal(self, value: Value) -> Value:
        return value.primal if type(value) is ReverseTracer and value.trace is self else value

    def slot(self, value: Value) -> int | None:
        return value.slot if type(value) is ReverseTracer and value.trace is self else None

    def has_same_slopes(self, x: Value, y: Value) -> bool:
        """Whether opposite cotangents cancel within the last few operations."""
        if not self.owns(y):
            return False
        sums: list[Any] = [None] * self.slots
        probe = np.asarray(np.random.default_rng(0).uniform(1, 2, x.shape), derivative_dtype(x.dtype))
        accumulate(sums, x.slot, probe)
        accumulate(sums, y.slot, np.negative(probe))
        # A node with several results may be a user's rule, which must run only once.
        nodes = [node for node in self.nodes[-_RECENT_NODES:] if type(node[2]) is int]
        QUIET.copy().run(sweep, nodes, sums, accumulate)
        return all(is_zero(take(sums, slot)) for slot, term in enumerate(sums) if term is not None)

    def slope_test(self, x: Value) -> Callable[[], bool]:
        """Whether a cotangent at its zeros survives the last few operations. None survives a square."""
        nodes = self.nodes[-_SLOPE_NODES:]

        def test() -> bool:
            sums: Any = defaultdict(lambda: None)
            probe = np.linspace(1, 2, x.size, dtype=derivative_dtype(x.dtype)).reshape(x.shape)
            sums[x.slot] = convert(x.primal == 0, probe.dtype) * probe
            for pullback, parents, slot in reversed(nodes):
                if type(slot) is int and (given := take(sums, slot)) is not None and not is_zero(given):
                    for parent, term in zip(parents, pullback(given), strict=False):
                        if parent is not None and term is not None:
                            accumulate(sums, parent, term)
            return not all(term is None or (not callable(term) and is_zero(term)) for term in sums.values())

        # A debugger's checks are in the nodes, and are not for this cotangent.
        return lambda: watcher() is not None or QUIET.copy().run(test)

    def map_cotangent(self, x: Value, change: Callable[[Value], Value]) -> Value:
        self.nodes.append((lambda cotangent: [change(cotangent)], (x.slot,), self.slots))
        return self.wrap(x.primal)

    @accelerated(dispatch.record)
    def process(self, primitive: Primitive, args: tuple[Value, ...], params: Params) -> Any:
        """Applies a primitive to the values under this trace's tracers, and records its pullback."""
        primals, parents = tuple(map(self.primal, args)), tuple(map(self.slot, args))
        if not primitive.differentiable:
            return primitive(*primals, **params)
        needs = tuple(slot is not None for slot in parents)
        if primitive.multiple or any_half(list(compress(args, needs))):
            out, pullback = self.pull(primitive, primals, parents, params)
        else:
            out, pullback = primitive.pull(primals, needs, params, self.keep)
        if primitive.multiple:
            out = self.record_several(out, pullback, parents)
        else:
            self.nodes.append((pullback, parents, self.slots))
            out = self.wrap(out)
        if primitive.makes_roots:
            self.note_roots(primitive, args, params, out)
        return out

    def pull(
        self, primitive: Primitive, primals: Sequence[Value], parents: Slots, params: Params
    ) -> tuple[Any, Pullback]:
        """`primitive.pull`, for where a value may be in half precision, and so have a float32 cotangent."""
        needs = tuple([slot is not None for slot in parents])
        if not primitive.wide_rules and half_rules.has_plain_rules(primitive) and any_half(primals):
            return half_rules.pull_in_float32(primitive, primals, needs, params, self.keep)
        out, pullback = primitive.pull(primals, needs, params, self.keep)
        if type(pullback) is RoundingSelective and self.ends:
            ends = tuple(slot in self.ends for slot in parents)
            return out, Selective(partial(pullback, ends=ends), pullback.affected)
        if primitive.wide_rules or not (any_half(primals) or any_half(out)):
            return out, pullback
        affected = getattr(pullback, "affected", (True,) * len(out))
        return out, Selective(half_rules.rounding(pullback, out), affected)

    def record_several(self, outs: Sequence[Value], pullback: Pullback, parents: Slots) -> list[Value]:
        self.nodes.append((pullback, parents, range(self.slots, self.slots + len(outs))))
        results = list(map(self.wrap, outs))
        if isinstance(pullback, (Selective, Backward)):
            return [pair[flag] for *pair, flag in zip(outs, results, pullback.affected, strict=True)]
        return results

    def run(
        self, function: Callable[..., Sequence[Value]], primals: Sequence[Value], needs: Flags | None = None
    ) -> tuple[list[Value], Backward]:
        """The results of a function of flat values, and their backward pass to the primals that need it."""
        wanted = (True,) * len(primals) if needs is None else needs
        with self:
            inputs = [self.wrap(x) if need else x for x, need in zip(primals, wanted, strict=True)]
            sources = tuple(map(self.slot, inputs))
            halves = {i: x.dtype for i, x in enumerate(primals) if is_half(x.dtype) and not self.wide}
            self.ends = {sources[i] for i in halves} - {None}
            outs = function(*inputs)
            self.check_results(outs)
        backward = Backward(self.nodes, self.slots, sources, tuple(map(self.slot, outs)), halves)
        self.nodes, self.keep = [], Snapshots()
        return list(map(self.primal, outs)), backward


class Backward:
    """A function from the cotangents of the results to those of the primals. None is zero in both."""

    def __init__(
        self, nodes: list[Node], slots: int, sources: Slots, sinks: Slots, halves: dict[int, DType]
    ) -> None:
        """`halves` has the positions of the primals whose cotangents are to be rounded, and their dtypes."""
        self.nodes, self.slots, self.sources, self.sinks, self.halves = nodes, slots, sources, sinks, halves

    @property
    def affected(self) -> Flags:
        return tuple(slot is not None for slot in self.sinks)

    def __call__(self, cotangents: Sequence[Any], *, last: bool = False) -> list[Any]:
        """With `last`, each saved value is freed as soon as it has been used."""
        sums: list[Any] = [None] * self.slots
        # The pass starts at one more node, which hands the cotangents to the results.
        sums.append(cotangents)
        nodes = self.nodes if last else self.nodes.copy()
        if gpu_in_use():
            nodes[:] = half_rules.for_tensor_cores(nodes, self.sinks)
        nodes.append((half_rules.widened, self.sinks, self.slots))
        QUIET.copy().run(sweep, nodes, sums, accumulate)
        gradients = [None if slot is None else take(sums, slot) for slot in self.sources]
        for i, dtype in self.halves.items():
            gradients[i] = None if gradients[i] is None else convert(gradients[i], dtype)
        return gradients


@accelerated(dispatch.sweep)
def sweep(nodes: list[Node], sums: list[Any], accumulate: Callable[[list[Any], int, Any], None]) -> None:
    """The backward pass. It empties `nodes`, so that what they saved is freed as it goes."""
    while nodes:
        pullback, parents, slots = nodes.pop()
        cotangent = take(sums, slots)
        if cotangent is not None:
            terms = pullback(cotangent)
            del cotangent  # A patch works in place only if nothing else refers to its base.
            for slot, term in zip(parents, terms, strict=False):
                if slot is not None and term is not None:
                    accumulate(sums, slot, term)


def take(sums: list[Any], slots: int | range) -> Any:
    """Removes the cotangent of a slot from `sums`, or those of several. None if there is none."""
    if isinstance(slots, range):
        each = [take(sums, slot) for slot in slots]
        return each if any(x is not None for x in each) else None
    total, sums[slots] = sums[slots], None
    return total() if callable(total) else total


def accumulate(sums: list[Any], slot: int, term: Any) -> None:
    """Adds a term to the cotangent of a slot."""
    if sums[slot] is None and type(term) is not Patch:
        sums[slot] = term
    elif callable(sums[slot]):
        accumulate(sums[slot].others, 0, term)
    elif callable(term):
        term.others[0], sums[slot] = sums[slot], term
    else:
        # A `RoundingSelective` may have given either in half precision.
        if sums[slot] is not None and sums[slot].dtype.itemsize == 2:
            sums[slot] = widen(sums[slot])
        if type(term) is Patch:
            term = applied(term, sums, slot)
        sums[slot] = plus(sums[slot], widen(term) if term.dtype.itemsize == 2 else term)


def applied(patch: Patch, sums: list[Any], slot: int) -> Value:
    """The term that a patch stands for. If it has no base, it takes in the sum so far."""
    if patch.base is None:
        patch.base, sums[slot] = layout.or_zeros(sums[slot], patch.spec), None
    return overwrite(patch, "base", patch.edit)


class WatchedSum:
    """A term that a debugger has put in the backward pass, to see what the `others` add to it."""

    def __init__(self, term: Value, check: Callable[[Value, Value], None]) -> None:
        self._term, self._check = term, check
        self.others: list[Any] = [None]

    def __call__(self) -> Value:
        if (others := take(self.others, 0)) is None:
            return self._term
        total = plus(self._term, others := widen(others))
        self._check(total, others)
        return total

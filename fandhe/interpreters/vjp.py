"""Reverse mode: record a pullback for each primitive, then run them backwards."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fandhe.core import dispatch
from fandhe.core.devices import gpu_in_use
from fandhe.core.dtypes import FLOAT32, DType
from fandhe.core.ownership import Snapshots, overwrite
from fandhe.core.primitive import QUIET, Flags, Primitive, Pullback, accelerated, watcher
from fandhe.core.spec import Spec, Value
from fandhe.core.trace import DerivativeTracer, Params, Trace
from fandhe.interpreters.squares import DerivativeTrace, is_zero
from fandhe.primitives import layout
from fandhe.primitives.casts import RoundingPullback, Unrounded, WidePullback, convert, widen
from fandhe.primitives.elementwise import plus
from fandhe.primitives.indexing import Patch

# None stands for a constant.
Slots = tuple[int | None, ...]
# A pullback, the slots of its operands, and the slot or slots of its result.
Node = tuple[Pullback, Slots, int | range]

_RECENT_NODES = 32


@dataclass(frozen=True, slots=True)
class Selective:
    """The pullback of several results, of which only the `affected` ones have a derivative."""

    pullback: Pullback
    affected: Sequence[bool]

    def __call__(self, cotangents: Sequence[Any]) -> Sequence[Any]:
        return self.pullback(cotangents)


class WideSelective(Selective):
    """One that takes the cotangents of results in half precision in float32 too."""

    __slots__ = ()


class ReverseTracer(DerivativeTracer):
    __slots__ = ("slot",)
    parts = ("primal",)

    def __init__(self, trace: Trace, primal: Value, slot: int) -> None:
        self.trace, self.primal, self.slot = trace, primal, slot
        self.shape, self.dtype = primal.shape, primal.dtype


class ReverseTrace(DerivativeTrace):
    """Each traced value has a numbered slot, where the backward pass gathers its cotangent."""

    tracer = ReverseTracer

    def __init__(self, transform: str) -> None:
        super().__init__(transform)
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
        probe = np.asarray(np.random.default_rng(0).uniform(1, 2, x.shape), x.dtype)
        accumulate(sums, x.slot, probe)
        accumulate(sums, y.slot, np.negative(probe))
        # A node with several results may be a user's rule, which must run only once.
        nodes = [node for node in self.nodes[-_RECENT_NODES:] if type(node[2]) is int]
        QUIET.copy().run(sweep, nodes, sums, accumulate)
        return all(is_zero(take(sums, slot)) for slot, term in enumerate(sums) if term is not None)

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
        out, pullback = primitive.pull(primals, needs, params, self.keep)
        if primitive.multiple:
            out = self.record_several(out, pullback, parents)
        else:
            self.nodes.append((pullback, parents, self.slots))
            out = self.wrap(out)
        if primitive.makes_roots:
            self.note_roots(primitive, args, params, out)
        return out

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
            outs = function(*inputs)
            self.check_results(outs)
        backward = Backward(self.nodes, self.slots, sources, tuple(map(self.slot, outs)))
        self.nodes, self.keep = [], Snapshots()
        return list(map(self.primal, outs)), backward


class Backward:
    """A function from the cotangents of the results to those of the primals. None is zero in both."""

    def __init__(self, nodes: list[Node], slots: int, sources: Slots, sinks: Slots) -> None:
        self.nodes, self.slots, self.sources, self.sinks = nodes, slots, sources, sinks

    @property
    def affected(self) -> Flags:
        return tuple(slot is not None for slot in self.sinks)

    def __call__(self, cotangents: Sequence[Any], *, last: bool = False) -> list[Any]:
        """With `last`, each saved value is freed as soon as it has been used."""
        sums: list[Any] = [None] * self.slots
        # The pass starts at one more node, which hands the cotangents to the results.
        sums.append(cotangents)
        nodes = self.nodes if last else self.nodes.copy()
        nodes.append((list, self.sinks, self.slots))
        QUIET.copy().run(sweep, nodes, sums, accumulate)
        return [None if slot is None else take(sums, slot) for slot in self.sources]


@accelerated(dispatch.sweep)
def sweep(nodes: list[Node], sums: list[Any], accumulate: Callable[[list[Any], int, Any], None]) -> None:
    """The backward pass. It empties `nodes`, so that what they saved is freed as it goes."""
    while nodes:
        pullback, parents, slots = nodes.pop()
        cotangent = take(sums, slots, pullback)
        if cotangent is not None:
            terms = pullback(cotangent)
            del cotangent  # A patch works in place only if nothing else refers to its base.
            for slot, term in zip(parents, terms, strict=False):
                if slot is not None and term is not None:
                    accumulate(sums, slot, term)


def take(sums: list[Any], slots: int | range, pullback: Pullback | None = None) -> Any:
    """Removes the cotangent of a slot from `sums`, or those of several. None if there is none."""
    if isinstance(slots, range):
        each = [take(sums, slot, pullback) for slot in slots]
        return each if any(x is not None for x in each) else None
    total, sums[slots] = sums[slots], None
    return total(pullback) if callable(total) else total


def accumulate(sums: list[Any], slot: int, term: Any) -> None:
    """Adds a term to the cotangent of a slot."""
    if type(term) is Unrounded or (sums[slot] is not None and sums[slot].dtype.itemsize == 2):
        if not isinstance(sums[slot], HalfSum):
            kind = getattr(watcher(), "half_sum", HalfSum)
            sums[slot] = kind(sums[slot], (term if sums[slot] is None else sums[slot]).dtype)
        sums[slot].add(term)
    else:
        term = applied(term, sums, slot) if type(term) is Patch else term
        sums[slot] = plus(sums[slot], term)


def applied(patch: Patch, sums: list[Any], slot: int) -> Value:
    """The term that a patch stands for. If it has no base, it takes in the sum so far."""
    if patch.base is None:
        patch.base, sums[slot] = layout.or_zeros(sums[slot], patch.spec), None
    return overwrite(patch, "base", patch.edit)


class HalfSum:
    """The cotangent of a float16 or bfloat16 value, summed in float32 if it has many terms."""

    def __init__(self, first: Value | None, dtype: DType) -> None:
        self.dtype, self._count = dtype, int(first is not None)
        self._total: list[Any] = [first]

    def add(self, term: Any) -> None:
        self._count += 1
        if type(term) is Unrounded:
            self._total[0], term = None if self._total[0] is None else widen(self._total[0]), term.value
            if type(term) is Patch:
                term.spec = Spec(term.spec.shape, FLOAT32)
                term = applied(term, self._total, 0)
            self._total[0] = plus(self._total[0], term)
            return
        # Widening takes a pass over the array, which the few patches of one step of a loop are not worth.
        if self._count > (8 if type(term) is Patch else 2):
            self._total[0] = widen(self._total[0])
        dtype = self._total[0].dtype
        term = applied(term, self._total, 0) if type(term) is Patch else term
        self._total[0] = plus(self._total[0], convert(term, dtype))

    def __call__(self, pullback: Pullback | None) -> Value:
        """The sum, as `pullback` takes it. A GPU rounds what it can, so that a matmul's rule stays narrow."""
        total = self._total.pop()
        if gpu_in_use():
            stays_wide = self._count > 1 and type(pullback) is RoundingPullback
        else:
            stays_wide = type(pullback) in (RoundingPullback, WidePullback, WideSelective)
        return total if stays_wide else convert(total, self.dtype)

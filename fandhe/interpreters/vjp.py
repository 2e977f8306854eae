"""Reverse mode: record a pullback for each primitive, then run them backwards."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fandhe.core import dispatch
from fandhe.core.ownership import Snapshots, overwrite
from fandhe.core.primitive import QUIET, Flags, Pullback
from fandhe.core.spec import Value
from fandhe.core.trace import DerivativeTracer, Trace
from fandhe.interpreters.squares import DerivativeTrace
from fandhe.primitives import layout
from fandhe.primitives.elementwise import plus
from fandhe.primitives.indexing import Patch

# None stands for a constant.
Slots = tuple[int | None, ...]
# A pullback, the slots of its operands, and the slot or slots of its result.
Node = tuple[Pullback, Slots, int | range]


@dataclass(frozen=True, slots=True)
class Selective:
    """The pullback of several results, of which only the `affected` ones have a derivative."""

    pullback: Pullback
    affected: Sequence[bool]

    def __call__(self, cotangents: Sequence[Any]) -> Sequence[Any]:
        return self.pullback(cotangents)


class ReverseTracer(DerivativeTracer):
    __slots__ = ("slot",)
    parts = ("primal",)

    def __init__(self, trace: Trace, primal: Value, slot: int) -> None:
        self.trace, self.primal, self.slot = trace, primal, slot
        self.shape, self.dtype = primal.shape, primal.dtype


class ReverseTrace(DerivativeTrace):
    """Each traced value has a numbered slot, where the backward pass gathers its cotangent."""

    tracer = ReverseTracer
    process = dispatch.record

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
        QUIET.copy().run(dispatch.sweep, nodes, sums, accumulate)
        return [None if slot is None else sums[slot] for slot in self.sources]


def accumulate(sums: list[Any], slot: int, term: Any) -> None:
    if type(term) is Patch:
        if term.base is None:
            term.base, sums[slot] = layout.or_zeros(sums[slot], term.spec), None
        term = overwrite(term, "base", term.edit)
    sums[slot] = plus(sums[slot], term)

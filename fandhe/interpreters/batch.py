"""Batching: each value carries a hidden batch axis, always the first."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from fandhe.core.errors import ShapeError
from fandhe.core.primitive import Flags, Primitive
from fandhe.core.spec import Value
from fandhe.core.trace import Params, Trace, Tracer, unknown_value
from fandhe.primitives import layout


class BatchTracer(Tracer):
    __slots__ = ("batch",)
    parts = ("batch",)

    def __init__(self, trace: Trace, batch: Value) -> None:
        self.trace, self.batch, self.shape, self.dtype = trace, batch, batch.shape[1:], batch.dtype

    def concrete(self, conversion: str, keeps_derivative: bool) -> Value:
        fix = "leave the argument that it depends on unbatched (in_axes=None)"
        raise unknown_value(self, conversion, "they differ from one example to the next", fix)


class NamedAxis(NamedTuple):
    """A batch axis that collectives can find. `position` is each example's place along it."""

    name: Hashable
    size: int
    position: Value


class BatchTrace(Trace):
    axis: NamedAxis | None = None

    def wrap(self, value: Value, batched: bool) -> Value:
        return BatchTracer(self, value) if batched else value

    def unwrap(self, values: Sequence[Value]) -> tuple[list[Value], Flags]:
        batched = tuple(type(x) is BatchTracer and x.trace is self for x in values)
        return [x.batch if flag else x for x, flag in zip(values, batched, strict=True)], batched

    def process(self, primitive: Primitive, args: tuple[Value, ...], params: Params) -> Any:
        values, batched = self.unwrap(args)
        try:
            out = primitive.batch(batched, *values, **params)
        except ShapeError as error:
            failure = error
        else:
            return list(map(self.wrap, *out)) if primitive.multiple else BatchTracer(self, out)
        # The shapes of one example are those that the user wrote.
        primitive.infer(*args, **params)
        raise failure

    def run(
        self, function: Callable[..., Sequence[Value]], values: Sequence[Value], batched: Sequence[bool]
    ) -> tuple[list[Value], Flags]:
        """The results of a function of flat values, and which of them are batched."""
        with self:
            outs = function(*map(self.wrap, values, batched))
        return self.unwrap(outs)


def with_batch_axis(value: Value, batched: bool, size: int) -> Value:
    return value if batched else layout.broadcast(value, (size, *value.shape))


def with_batch_axes(values: Sequence[Value], batched: Flags, wanted: Flags, size: int) -> list[Value]:
    """`values`, with a batch axis given to those that lack one and are `wanted` with one."""
    triples = zip(values, batched, wanted, strict=True)
    return [with_batch_axis(value, has or not wants, size) for value, has, wants in triples]
